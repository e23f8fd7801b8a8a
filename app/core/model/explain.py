"""Splits each row's linear predictor into a baseline, its effects and any offset."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from app.core.design.block import Linear
from app.core.design.design import Design
from app.core.design.single_row import SingleRow
from app.core.formula.scalars import Row
from app.core.model.effects import Decomposition, RowEffects
from app.core.model.predictor import Predictor
from app.core.table import Floats, Frame

MAX_DENSE_VALUES = 2**20


class Explaining:
    """Splits predictions by effect. The effects are centred if the predictor has its `effects`."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        means = predictor.effects.means[0] if predictor.effects else _constants(predictor)
        self.decomposition = Decomposition(predictor.design, predictor.shifted_coefficients, means)
        self._effects = RowEffects(predictor.design, self.decomposition)
        offset_name = ["offset"] * bool(predictor.response.offset)
        taken = dict.fromkeys(["baseline", *offset_name])
        for group in self.decomposition.groups:
            # An input may itself be called `baseline`, or `a, b`.
            name, copies = ", ".join(group.inputs), 1
            while (unique := name if copies == 1 else f"{name} ({copies})") in taken:
                copies += 1
            taken[unique] = None
        self.effect_names = [*taken][1 + len(offset_name) :]
        self.contribution_names = ["baseline", *self.effect_names, *offset_name]
        # Dense weights for every effect are worth their memory only if they are few.
        values = self.decomposition.matrix.shape[1] * predictor.design.slots
        self.of_one = _of_one_row(self) if values <= MAX_DENSE_VALUES else None

    def by_class(self) -> list[tuple[float, sparse.csc_array]]:
        """Each class's baseline, and its effects as columns of weights on the shifted features.

        A regression has one such entry. So has a model of two classes, for the log odds.
        """
        matrix, count = self.decomposition.matrix, len(self.effect_names)
        outputs = [
            (baseline, matrix[:, output * count : (output + 1) * count])
            for output, baseline in enumerate(self.decomposition.baselines.tolist())
        ]
        classes = len(self.predictor.response.labels)
        if classes > 2:
            # The first class's score is 0, unless it has coefficients of its own.
            return [(0.0, 0 * outputs[0][1])] * (classes - len(outputs)) + outputs
        return outputs

    @np.errstate(all="ignore")
    def contributions(self, frame: Frame, size: int) -> Floats:
        """Returns an array of the shape (outputs × `contribution_names` × rows)."""
        baselines, count = self.decomposition.baselines, len(self.effect_names)
        result = np.empty((len(baselines), len(self.contribution_names), size))
        result[:, 0] = baselines[:, None]
        # Adding 0 turns −0 into 0.
        effects = self._effects(frame, size).reshape(len(baselines), count, size)
        np.add(effects, 0.0, result[:, 1 : count + 1])
        if (offset := self.predictor.response.predicted_offset_of(frame, size)) is not None:
            result[:, -1] = offset
        return result


def _of_one_row(explaining: Explaining) -> Callable[[Row], list[float]]:
    """A function that gives one row's effects, output by output, in very few numpy calls."""
    design, decomposition = explaining.predictor.design, explaining.decomposition
    by_slot = design.to_slots(decomposition.matrix.T.toarray())
    # The first slot is always 1.
    by_slot[:, 0] -= decomposition.means @ decomposition.matrix
    single = SingleRow(design)
    times = single.times(Linear(by_slot))
    tables = [
        (effect, single.leveled.index(table), table.by_code.data)
        for effect, group in enumerate(decomposition.groups)
        for table in group.tables
    ]

    def effects(row: Row) -> list[float]:
        codes = single.codes(row)
        values = times(row, codes)
        for effect, place, by_code in tables:
            values[effect] += by_code[codes[place]]
        return values

    return effects


def _constants(predictor: Predictor) -> Floats:
    """The values of the features that read no input, with 0 for all others."""
    values = [
        np.zeros(term.width) if term.inputs else Design([term]).matrix({}, 1)[:, 0]
        for term in predictor.terms
    ]
    return np.concatenate(values)


def contribution_columns(names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """The columns of a file or a query that hold these contributions, class by class past two."""
    prefixes = [f"{name}_" for name in classes] if len(classes) > 2 else [""]
    return [f"contribution_{prefix}{name}" for prefix in prefixes for name in names]
