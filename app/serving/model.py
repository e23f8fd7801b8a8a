"""A model version made ready to serve, and the prediction that every protocol asks of it."""

from dataclasses import dataclass
from operator import gt, lt

import numpy as np

from app.core.errors import InvalidError, Note, quoted
from app.core.features.expressions import spell_number
from app.core.model import Predictor
from app.core.predict import Predicting, Predictions
from app.core.reports import Input
from app.core.table import Floats
from app.serving.cells import CellError
from app.serving.footprint import Footprint, footprint
from app.serving.json_text import object_maker
from app.serving.rows import Reader, Rows
from app.tables import format_timestamp

MAX_RANGE_WARNINGS = 20


@dataclass(slots=True)
class Options:
    interval: float | None = None
    threshold: float | None = None
    explain: bool = False


class ServedModel:
    """Building one is slow for a large model, and leaves nothing for a request to build."""

    def __init__(self, ref: str, predictor: Predictor) -> None:
        self.ref = ref
        self.predictor = predictor
        self.labels = predictor.goal.labels
        self.label_names = predictor.goal.label_names
        names = predictor.names
        self.share_names = names if "intercept" in names else ["intercept", *names]
        self.shares = object_maker(self.share_names)
        self.predicting = Predicting(predictor)
        self.footprint: Footprint = footprint(predictor)
        inputs, goal = predictor.inputs, predictor.goal
        self._reader = self._interval_reader = Reader(inputs, allows_gaps=goal.imputes)
        if goal.weights is not None and all(one.name != goal.weights for one in inputs):
            weight = Input(name=goal.weights, type="number")
            self._interval_reader = Reader([*inputs, weight], allows_gaps=goal.imputes)
        self._ranges = {one: _ranges(one) for one in (self._reader, self._interval_reader)}
        self._warm_up()

    def reader(self, options: Options) -> Reader:
        """Checks the options, and gives what reads the inputs that they need."""
        if options.threshold is not None and len(self.labels) != 2:
            kind = f"has {len(self.labels)} classes" if self.labels else "is a regression"
            detail = f"`threshold` is for a model of two classes, and {self.ref} {kind}."
            raise InvalidError("no_threshold", detail, "threshold")
        if options.interval is None:
            return self._reader
        self.predicting.check_interval()
        return self._interval_reader

    def predict(self, rows: Rows, options: Options) -> Predictions:
        """An answer for every row, or an error that names the first row without one."""
        result = self.predicting.predict(rows.frame, rows.size, options.interval, options.threshold)
        if count := np.count_nonzero(result.bad):
            row = int(result.bad.argmax())
            fault = self.predicting.fault(rows.frame, row, options.interval is not None)
            more = f" {count:,} of the {rows.size:,} rows have no answer." if count > 1 else ""
            if fault.column is not None:
                raise CellError(fault.code, f"{fault.detail}.{more}", row, fault.column)
            raise InvalidError(fault.code, f"In row {row}, {fault.detail}.{more}")
        return result

    def warnings(self, rows: Rows, options: Options) -> list[Note]:
        """One for each input that lies outside the range seen in training."""
        reader = self._reader if options.interval is None else self._interval_reader
        least, most = self._ranges[reader]
        if rows.size == 1:  # Quicker without numpy.
            values = rows.floats.ravel().tolist()
            if not any(map(lt, values, least)) and not any(map(gt, values, most)):
                return []
        outside = ((least > rows.floats.T) | (most < rows.floats.T)).T
        return [
            _out_of_range(reader.floats[place], rows.floats[place], np.flatnonzero(outside[place]))
            for place in np.flatnonzero(outside.any(axis=1))[:MAX_RANGE_WARNINGS]
        ]

    def _warm_up(self) -> None:
        """Takes a row of gaps down every path, which fills the predictor's lazy properties."""
        blank = Reader(self._interval_reader.inputs, allows_gaps=True).columns({"": [[None]]})
        interval = 0.95 if self.predictor.uncertainty else None
        self.predicting.predict(blank.frame, 1, interval)
        self.predicting.contributions(blank.frame, 1)
        self.predicting.fault(blank.frame, 0, interval is not None)


def _ranges(reader: Reader) -> tuple[list[float], list[float]]:
    least = [-np.inf if one.min is None else one.min for one in reader.floats]
    most = [np.inf if one.max is None else one.max for one in reader.floats]
    return least, most


def _out_of_range(wanted: Input, values: Floats, rows: np.ndarray) -> Note:
    spell = format_timestamp if wanted.type == "timestamp" else spell_number
    seen = " to ".join("any" if end is None else spell(end) for end in (wanted.min, wanted.max))
    more = f" So it is in {len(rows):,} rows in all." if len(rows) > 1 else ""
    return Note(
        "out_of_range",
        f"In row {rows[0]}, {quoted(wanted.name)} is {spell(values[rows[0]])}, outside the range "
        f"seen in training ({seen}), so the prediction is an extrapolation.{more}",
    )
