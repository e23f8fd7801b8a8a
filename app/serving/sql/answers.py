"""The SQL that turns a row's scores into its prediction, probabilities and contributions.

A subquery gives one value, so several are packed into an array, and a join unpacks them.
"""

from app.core.errors import InvalidError
from app.core.model.predictor import Predictor
from app.core.reports import Label
from app.serving.sql.dialects import (
    DOUBLE,
    SQLITE,
    Dialect,
    identifier,
    not_expressible,
    number_literal,
    text_literal,
)
from app.serving.sql.expressions import chain

_POSTGRES_NAME_BYTES = 63


def score_names(predictor: Predictor) -> list[str]:
    return [f"score_{place}" for place in range(len(predictor.shifted_coefficients))]


def contribution_names(count: int) -> list[str]:
    return [f"contribution_{place}" for place in range(count)]


def answer_stages(
    predictor: Predictor, dialect: Dialect, probabilities: bool, contributions: int
) -> list[list[str]]:
    """The stages that follow the one with the scores. The last has a single column."""
    response, scores = predictor.response, score_names(predictor)
    carried = contribution_names(contributions)
    finite = chain([f"abs({score}) < 1.79e308" for score in scores], " AND ")
    stages: list[list[str]] = []
    if not response.labels:
        if probabilities:
            detail = "`probabilities` is for a classifier, and this model is a regression."
            raise InvalidError("invalid_request", detail, "probabilities")
        value = scores[0]
        for limit, beyond in ((response.minimum, "<"), (response.maximum, ">")):
            if limit is not None:
                literal = number_literal(limit)
                value = f"(CASE WHEN {value} {beyond} {literal} THEN {literal} ELSE {value} END)"
        if response.exponentiates:
            finite += f" AND {value} < 709.78"
            value = f"CASE WHEN {value} < -740 THEN 0.0 ELSE exp({value}) END"
        elif response.family.link == "logit":
            # PostgreSQL raises where a power overflows or underflows.
            ends = f"WHEN {value} < -700 THEN 0.0 WHEN {value} > 700 THEN 1.0"
            value = f"CASE {ends} ELSE 1 / (1 + exp(-{value})) END"
        values = [f"CAST({value} AS {DOUBLE})", *carried]
    else:
        every = ["0.0"] * (len(response.labels) - len(scores)) + scores
        # A score orders the classes as its probability does, so the softmax is often not needed.
        ranks, cutoff = every, every[0]
        if probabilities or response.threshold not in (None, 0.5):
            stages, ranks = _softmax(every, finite, dialect)
            finite, cutoff = "total IS NOT NULL", number_literal(response.threshold or 0)
        choices = [_label(label, dialect) for label in response.labels]
        if probabilities or contributions:
            # An array holds only numbers, so `select_answer` turns the place into a label.
            choices = [str(place) for place in range(len(choices))]
        if len(choices) == 2:
            value = f"CASE WHEN {ranks[1]} >= {cutoff} THEN {choices[1]} ELSE {choices[0]} END"
        else:
            value = _case(chain(ranks, ", ", dialect.greatest), ranks, choices)
        values = [value, *ranks * probabilities, *carried]
    value = _packed(values, dialect) if len(values) > 1 else values[0]
    return [*([*stage, *carried] for stage in stages), [f"CASE WHEN {finite} THEN {value} END"]]


def select_answer(
    answer: str,
    predictor: Predictor,
    dialect: Dialect,
    table: str,
    probabilities: bool,
    contributions: list[str],
) -> str:
    """The whole query. `answer` is the subquery that ends in `answer_stages`."""
    source, response = f"FROM {identifier(table)} AS input", predictor.response
    names = [f"probability_{name}" for name in response.label_names * probabilities]
    names = ["prediction", *names, *contributions]
    if len(names) == 1:
        return f"SELECT input.*, {answer} AS prediction\n{source}\n"
    places = range(len(names))
    if dialect is SQLITE:
        # Only the arguments of a table-valued function can see the row.
        join = f"json_each({answer})"
        values = [f"json_extract(answer.value, '$[{place}]')" for place in places]
    else:
        if len({name.encode()[:_POSTGRES_NAME_BYTES] for name in names}) < len(names):
            raise not_expressible("PostgreSQL would cut two long column names to the same one")
        join = f"LATERAL (SELECT {answer} AS value {dialect.fence})"
        values = [f"answer.value[{place + 1}]" for place in places]
    if labels := [_label(label, dialect) for label in response.labels]:
        values[0] = _case(values[0], [*map(str, range(len(labels)))], labels)
    columns = (f"{value} AS {identifier(name)}" for value, name in zip(values, names, strict=True))
    select = ",\n  ".join(["SELECT input.*", *columns])
    return f"{select}\n{source} LEFT JOIN {join} AS answer ON TRUE\n"


def _softmax(scores: list[str], finite: str, dialect: Dialect) -> tuple[list[list[str]], list[str]]:
    """The softmax's stages and each class's probability. `total` is NULL unless `finite`."""
    largest = f"CASE WHEN {finite} THEN {chain(scores, ', ', dialect.greatest)} END AS largest"
    odds = [f"odds_{place}" for place in range(len(scores))]
    # PostgreSQL raises where a difference overflows, or a power or a quotient underflows.
    powers = [
        f"CASE WHEN {score} / 2 - largest / 2 < -350 THEN 0.0 ELSE exp({score} - largest) END"
        f" AS {name}"
        for score, name in zip(scores, odds, strict=True)
    ]
    stages = [
        [*(score for score in scores if score != "0.0"), largest],
        powers,
        [*odds, f"{chain(odds, ' + ')} AS total"],
    ]
    return stages, [f"{name} / total" for name in odds]


def _packed(values: list[str], dialect: Dialect) -> str:
    if dialect is not SQLITE:
        return f"ARRAY[{', '.join(values)}]"
    # The array is joined as text, because SQLite's `json_array` rounds numbers to 15 digits and
    # limits the number of its arguments.
    listed = chain([f"quote({value})" for value in values], " || ',' || ")
    return f"'[[' || {listed} || ']]'"


def _case(subject: str, keys: list[str], values: list[str]) -> str:
    branches = " ".join(f"WHEN {a} THEN {b}" for a, b in zip(keys, values, strict=True))
    return f"CASE {subject} {branches} END"


def _label(label: Label, dialect: Dialect) -> str:
    if isinstance(label, str):
        return text_literal(label, dialect)
    return str(label).upper() if isinstance(label, int) else number_literal(label)
