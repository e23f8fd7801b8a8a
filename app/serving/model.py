"""A model version that is ready to serve, whichever protocol asks."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.cancellation import CancellableFrame
from app.core.errors import InvalidError
from app.core.model.explain import Explaining
from app.core.model.predict import Predicting, Predictions
from app.core.model.predict_one import PredictingOne
from app.core.model.predictor import Predictor
from app.core.reports import Input
from app.serving.cells import CellError
from app.serving.explanations import Explanation
from app.serving.footprint import Cost, Footprint, cost_by_effect, footprint
from app.serving.inputs import served_inputs
from app.serving.row_warnings import Checks, Finding
from app.serving.rows import Reader, Rows

# Intervals need a copy of the covariance's root. A large one is copied only when a request first
# asks for them.
MAX_WARM_ROOT_VALUES = 2**22


@dataclass(slots=True)
class Options:
    interval: float | None = None
    threshold: float | None = None
    explain: bool | Literal["inputs"] = False
    reasons: int | None = None

    @property
    def needs_effects(self) -> bool:
        return self.explain == "inputs" or self.reasons is not None


class ServedModel:
    """A model version that does its slow preparation when built, so that requests need not."""

    def __init__(self, ref: str, predictor: Predictor) -> None:
        self.ref = ref
        self.name = ref.partition(":")[0]
        self.predictor = predictor
        self.labels = predictor.response.labels
        self.label_array = np.array(self.labels, object)
        self.label_names = predictor.response.label_names
        self.predicting = Predicting(predictor)
        self.predicting_one = PredictingOne(self.predicting)
        self.footprint: Footprint = footprint(predictor)
        names = self.predicting.contribution_names
        names = names if "intercept" in names else ["intercept", *names]
        self._by_feature = Explanation(self.predicting, names, self.footprint.by_feature)
        # `prepare_effects` sets `explaining` and `_by_effect` when a request first needs them.
        self.explaining: Explaining | None = None
        self._by_effect: Explanation | None = None
        self._preparing = threading.Lock()
        inputs, response = served_inputs(predictor), predictor.response
        self._reader = self._interval_reader = Reader(inputs, allows_gaps=predictor.imputes)
        if (name := response.precision_column) and all(one.name != name for one in inputs):
            weight = Input(name=name, type="number", reading=response.weights_reading)
            self._interval_reader = Reader([*inputs, weight], allows_gaps=predictor.imputes)
        self._checks = {
            reader: Checks(reader.inputs, predictor)
            for reader in {self._reader, self._interval_reader}
        }
        uncertainty = predictor.uncertainty
        self.has_warm_intervals = not uncertainty or uncertainty.root.size <= MAX_WARM_ROOT_VALUES
        self._warm_up()

    def prepare_effects(self, restate: Callable[[], Predictor]) -> None:
        """`restate` adds the training statistics to a model that was stored without them."""
        with self._preparing:
            if self.explaining is None:
                self.predictor = self.predictor if self.predictor.effects else restate()
                explaining = Explaining(self.predictor)
                cost = cost_by_effect(
                    self.footprint, explaining.contribution_names, len(self.labels)
                )
                self._by_effect = Explanation(explaining, explaining.contribution_names, cost)
                self.explaining = explaining

    def explanation(self, kind: bool | Literal["inputs"]) -> Explanation:
        found = self._by_effect if kind == "inputs" else self._by_feature
        assert found is not None, "`prepare_effects` comes first"
        return found

    def row_cost(self, options: Options) -> Cost:
        nanoseconds, size = self.footprint.row_time, self.footprint.row_bytes
        if options.interval is not None:
            nanoseconds += self.footprint.interval_row_time
        if options.explain:
            cost = self.explanation(options.explain).cost
            nanoseconds, size = nanoseconds + cost.nanoseconds, size + cost.answer_bytes
        if options.reasons:
            effects = self.explanation("inputs")
            nanoseconds += effects.cost.nanoseconds
            size += options.reasons * effects.reason_bytes
        return Cost(nanoseconds, size)

    def reader(self, options: Options) -> Reader:
        """Checks the options, and returns the reader of the inputs that they need."""
        if options.threshold is not None and len(self.labels) != 2:
            kind = f"has {len(self.labels)} classes" if self.labels else "is a regression"
            detail = f"`threshold` is for a model of two classes, and {self.ref} {kind}."
            raise InvalidError("no_threshold", detail, "threshold")
        if options.interval is None:
            return self._reader
        self.predicting.check_interval()
        return self._interval_reader

    def predict(self, rows: Rows, options: Options) -> Predictions:
        """Predicts for every row, or raises an error that names the first row without an answer."""
        interval, threshold = options.interval, options.threshold
        if rows.size == 1 and (one := self.predicting_one.predict(rows.first, interval, threshold)):
            return one
        is_long = rows.size > self.predictor.design.block_rows
        frame = CancellableFrame(rows.frame) if is_long else rows.frame
        result = self.predicting.predict(frame, rows.size, interval, threshold)
        if count := np.count_nonzero(result.bad):
            row = int(result.bad.argmax())
            fault = self.predicting.fault(rows.frame, row, options.interval is not None)
            more = f" {count:,} of the {rows.size:,} rows have no answer." if count > 1 else ""
            if fault.column is not None:
                raise CellError(fault.code, f"{fault.detail}.{more}", row, fault.column)
            raise InvalidError(fault.code, f"In row {row}, {fault.detail}.{more}")
        return result

    def findings(self, rows: Rows, options: Options) -> list[Finding]:
        reader = self._reader if options.interval is None else self._interval_reader
        return self._checks[reader].findings(rows)

    def _warm_up(self) -> None:
        """Runs a row of gaps through every path, which fills the predictor's cached properties."""
        blank = self._interval_reader.with_gaps({}, 1)
        interval = 0.95 if self.predictor.intervals and self.has_warm_intervals else None
        self.predicting.predict(blank.frame, 1, interval)
        self.predicting.contributions(blank.frame, 1)
        for table in self.predictor.level_effects:
            table.warm_up()
        self.predicting.fault(blank.frame, 0, interval is not None)
