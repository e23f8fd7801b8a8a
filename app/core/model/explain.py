"""Splits each row's linear predictor into a baseline, its effects and any offset."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from app.core.design.block import Block, Coded, Corners
from app.core.design.design import Design
from app.core.design.program import Codes
from app.core.design.single_row import SingleRow
from app.core.formula.scalars import Row, evaluator
from app.core.model.effects import Decomposition, RowEffects
from app.core.model.predictor import Predictor
from app.core.table import Floats, Frame


class Explaining:
    """Splits predictions by effect. The effects are centred if the predictor has its `effects`."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        means = predictor.effects.means[0] if predictor.effects else _constants(predictor)
        self.decomposition = Decomposition(predictor.design, predictor.shifted_coefficients, means)
        self._effects = RowEffects(predictor.design, self.decomposition)
        self._single_row = SingleRow(predictor.design)
        self._coded_slots = predictor.design.coded_slots
        offset = predictor.response.offset
        self._offset_of_one = evaluator(offset) if offset else None
        offset_name = ["offset"] * bool(offset)
        taken = dict.fromkeys(["baseline", *offset_name])
        for group in self.decomposition.groups:
            # An input may itself be called `baseline`, or `a, b`.
            name, copies = ", ".join(group.inputs), 1
            while (unique := name if copies == 1 else f"{name} ({copies})") in taken:
                copies += 1
            taken[unique] = None
        self.effect_names = [*taken][1 + len(offset_name) :]
        self.share_names = ["baseline", *self.effect_names, *offset_name]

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
        """Returns an array of the shape (outputs × `share_names` × rows)."""
        offset = self.predictor.response.offset_of(frame, size)
        return self._with_baseline(self._effects(frame, size), offset)

    @np.errstate(all="ignore")
    def contributions_of_one(self, row: Row) -> Floats:
        """Returns what `contributions` does for a single row, in far fewer numpy calls."""
        codes, tables = self._single_row.codes(row), self.predictor.level_effects
        by_table: Codes = {
            table: np.array([code]) for table, code in zip(tables[::-1], codes[::-1], strict=False)
        }
        effects = self._effects.of_block(self._block_of_one(row, codes), by_table)
        offset = self._offset_of_one(row) if self._offset_of_one else None
        return self._with_baseline(effects, offset)

    def _block_of_one(self, row: Row, codes: list[int]) -> Block:
        """The row's block, with its wide categories taken back out of its corners."""
        block = self._single_row.block(row, codes)
        if self._coded_slots and (both := block.corners):
            block.coded = [
                Coded(own, slot - own.start, value)
                for own, slot, value in zip(
                    self._coded_slots, both.places, both.values, strict=False
                )
            ]
            rest = slice(len(self._coded_slots), None)
            smooths = Corners(both.slots, both.places[rest], both.values[rest])
            block.corners = smooths if len(smooths.places) else None
        return block

    def _with_baseline(self, effects: Floats, offset: Floats | float | None) -> Floats:
        baselines, count = self.decomposition.baselines, len(self.effect_names)
        outputs, size = len(baselines), effects.shape[1]
        result = np.empty((outputs, len(self.share_names), size))
        result[:, 0] = baselines[:, None]
        # Adding 0 turns −0 into 0.
        np.add(effects.reshape(outputs, count, size), 0.0, result[:, 1 : count + 1])
        if offset is not None:
            result[:, -1] = offset
        return result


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
