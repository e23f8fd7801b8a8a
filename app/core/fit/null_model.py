"""The model that is only a constant, on a sample: it starts fits, and sets their scale."""

import math
from dataclasses import dataclass
from functools import cached_property

from app.core.data.batches import Sample
from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.families.family import Family
from app.core.families.fitted import Fitted, FittedValues


@dataclass(frozen=True)
class NullModel:
    response: Response
    # `sampled` holds the same rows as the `sample`, in the form that passes run over.
    sampled: Rows
    sample: Sample

    @cached_property
    def constant(self) -> float:
        """The linear predictor, less the offset."""
        return self.response.family.start(self._at(0))

    @cached_property
    def rows(self) -> Fitted:
        return self._at(self.constant)

    @cached_property
    def family(self) -> Family:
        """The response's family, with a first guess at any parameter that it has to estimate."""
        family, rows = self.response.family, self.rows
        if not family.estimates:
            return family
        return family.with_parameter(family.estimate(FittedValues.of(rows, self.sampled), None))

    @cached_property
    def curvature(self) -> float:
        """About how much a row's loss curves in its linear predictor."""
        return self.family.typical_curvature(self.rows)

    @cached_property
    def cost(self) -> float:
        eta = self.rows.eta.repeat(self.family.outputs(), axis=0)
        return self.rows.mean(self.family.for_rows(self.rows).loss(self.rows.y, eta)[0])

    @property
    def rounding(self) -> float:
        """A difference in cost that is only the rounding of η."""
        # Under a log or logit link η has no units, and one far offset may make up all of the cost.
        size = self.cost if self.family.link == "identity" else self.curvature
        return 1e-26 * size + 1e-30 * self.constant * self.constant * self.curvature

    @property
    def ridge_unit(self) -> float:
        """The scale of a ridge's strength. Some losses curve in the target's own units."""
        return 1.0 if math.isfinite(self.family.max_curvature) else self.curvature

    def _at(self, constant: float) -> Fitted:
        return self.response.fitted_at(constant, self.sample.frame, self.sample.rows)
