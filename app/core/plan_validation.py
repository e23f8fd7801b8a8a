"""A run's validation checked against the table's columns, with its default."""

from collections.abc import Sequence

from app.core.errors import InvalidError, Note, blaming, quoted
from app.core.formula.binding import Columns, find_column, refuse_strays
from app.core.formula.terms import Term
from app.core.formula.trends import trends
from app.core.spec import RunSpec, Validation

DEFAULT_FOLDS = 5


def plan_validation(
    request: RunSpec, terms: Sequence[Term], columns: Columns
) -> tuple[Validation | None, list[Note]]:
    asked = request.validation
    if asked is None:
        if not request.searches:
            return None, []
        return Validation(folds=DEFAULT_FOLDS, time=_trend(terms, columns)), []
    if asked.by:
        way = "time" if asked.time else "group"
        return asked.model_copy(update={way: _key(asked.by, way, columns)}), []
    if asked.dataset is not None or (trend := _trend(terms, columns)) is None:
        return asked, []
    detail = (
        f"The model has a trend in {quoted(trend)}, and rows chosen at random judge it on times "
        "that lie among those it was fitted to. Its error on later rows can be far larger. Add "
        f'"time": "{trend}" to `validation`.'
    )
    return asked, [Note("random_folds_in_time", detail)]


def _trend(terms: Sequence[Term], columns: Columns) -> str | None:
    """Of several, the one that runs the latest: a date of sale, and not one of birth."""
    ends = {
        name: column.max or 0
        for name, column in columns.items()
        if column.type == "timestamp" and column.min != column.max
    }
    return max(trends(terms, ends), key=ends.__getitem__, default=None) if ends else None


def _key(name: str, way: str, columns: Columns) -> str:
    with blaming(f"validation.{way}"):
        column = find_column(name, columns)
        if way == "time" and column.type not in ("timestamp", "number"):
            refuse_strays(column)
            raise InvalidError(
                "wrong_type",
                f"`time` needs a timestamp or a number, but {quoted(column.name)} is "
                f"{column.type}. To keep the rows of each level together, use `group`.",
            )
    return column.name
