"""What a fit with absorbed effects knows of its rows that no pass over the features could tell."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from app.core.design.r_factor import RFactor
from app.core.errors import Note
from app.core.families.fitted import Fitted, FittedValues
from app.core.formula.level_effects import Components
from app.core.table import Floats, Mask


@dataclass(frozen=True)
class Absorbed:
    # Of what the levels leave of the features, with each row weighted by its curvature too.
    summary: RFactor
    # The rows that were fitted. Their `fitted` counts the effects.
    scores: FittedValues
    # The features that the levels span, and the named ones whose estimate has no bound.
    spanned: Mask
    unbounded: Mask
    # How many effects are of levels that each lie in one cluster.
    nested: int
    # From a bread and a unit, as `cluster_products` answers.
    cluster_products: Callable[[Floats, float], tuple[Floats, int]]
    # A sample of the fitted rows, and about how much leverage each has.
    sample: Fitted
    leverages: Floats
    # Only the model that is published needs them.
    components: Callable[[], Iterable[Components]]
    warnings: list[Note]

    @property
    def within_r2(self) -> float | None:
        spread = self.summary.spread(centred=True)
        return 1 - (self.summary.rest / spread) ** 2 if spread else None
