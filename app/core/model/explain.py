"""A row's linear predictor, taken apart by effect."""

import numpy as np

from app.core.model.effects import Decomposition, RowEffects
from app.core.model.predictor import Predictor
from app.core.table import Floats, Frame


class Explaining:
    """For a predictor that has its `effects`."""

    def __init__(self, predictor: Predictor) -> None:
        assert predictor.effects is not None
        self.predictor = predictor
        self.decomposition = Decomposition(
            predictor.design, predictor.shifted_coefficients, predictor.effects.means[0]
        )
        self._effects = RowEffects(predictor.design, self.decomposition)
        offset = ["offset"] * bool(predictor.response.offset)
        taken = dict.fromkeys(["baseline", *offset])
        for group in self.decomposition.groups:
            # An input may itself be called `baseline`, or `a, b`.
            name, copies = ", ".join(group.inputs), 1
            while (unique := name if copies == 1 else f"{name} ({copies})") in taken:
                copies += 1
            taken[unique] = None
        self.share_names = ["baseline", *[*taken][1 + len(offset) :], *offset]

    @np.errstate(all="ignore")
    def contributions(self, frame: Frame, size: int) -> Floats:
        """(outputs × `share_names` × rows)"""
        baselines, count = self.decomposition.baselines, len(self.decomposition.groups)
        shares = np.empty((len(baselines), len(self.share_names), size))
        shares[:, 0] = baselines[:, None]
        effects = self._effects(frame, size)
        shares[:, 1 : count + 1] = effects.reshape(len(baselines), count, size) + 0.0
        if (offset := self.predictor.response.offset_of(frame, size)) is not None:
            shares[:, -1] = offset
        return shares
