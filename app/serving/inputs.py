"""The inputs of a model, with the rules by which every route reads them."""

from app.core.formula.expressions import Call, column_names, walk
from app.core.formula.factors import Fourier
from app.core.formula.terms import simple_factors
from app.core.model.predictor import Predictor
from app.core.reports import Input


def served_inputs(predictor: Predictor) -> list[Input]:
    """Returns the model's inputs, with a more lenient rule for time zones.

    If the training times had no zone, they are taken as UTC, and a request may give an offset. They
    may have been local times, which hardly affects a trend but shifts every hour. So an input whose
    time of day matters still refuses offsets.
    """
    clocks = _clock_inputs(predictor)

    def served(one: Input) -> Input:
        if one.reading and one.reading.zone == "none" and one.name not in clocks:
            return one.model_copy(update={"reading": one.reading.model_copy(update={"zone": None})})
        return one

    return [*map(served, predictor.inputs)]


def _clock_inputs(predictor: Predictor) -> set[str]:
    factors = set(simple_factors(predictor.terms))
    daily = [f.of for f in factors if isinstance(f, Fourier) and f.period <= f.harmonics]
    nodes = (node for factor in factors for node in walk(factor.of))
    hours = [node for node in nodes if isinstance(node, Call) and node.function == "hour"]
    return {name for expression in [*daily, *hours] for name in column_names(expression)}
