"""The families. Each one defines a row's loss from its linear predictor and its target."""

from typing import Annotated, TypeAlias

from pydantic import Field

from app.core.families.binomial import Binomial
from app.core.families.gamma import Gamma
from app.core.families.gaussian import Gaussian
from app.core.families.huber import Huber
from app.core.families.multinomial import Multinomial
from app.core.families.negative_binomial import NegativeBinomial
from app.core.families.poisson import Poisson
from app.core.families.proportion import Proportion
from app.core.families.quantile import Quantile
from app.core.families.tweedie import Tweedie

# A run may name these families, which are all regressions.
NamedFamily: TypeAlias = (
    Gaussian | Poisson | NegativeBinomial | Gamma | Tweedie | Proportion | Quantile | Huber
)
# Two classes and proportions are both stored as `binomial`. `Response` tells them apart.
AnyFamily: TypeAlias = Annotated[NamedFamily, Field(discriminator="kind")] | Binomial | Multinomial


def family_of_classes(count: int, threshold: float | None = None) -> Binomial | Multinomial:
    return Binomial(threshold=threshold) if count <= 2 else Multinomial(classes=count)
