"""The families. Each says how a row's linear predictor and its target make a loss."""

from typing import Annotated, TypeAlias

from pydantic import Field

from app.core.families.binomial import Binomial
from app.core.families.gamma import Gamma
from app.core.families.gaussian import Gaussian
from app.core.families.huber import Huber
from app.core.families.multinomial import Multinomial
from app.core.families.negative_binomial import NegativeBinomial
from app.core.families.poisson import Poisson
from app.core.families.quantile import Quantile
from app.core.families.tweedie import Tweedie

# Those that a run may name.
NamedFamily: TypeAlias = Gaussian | Poisson | NegativeBinomial | Gamma | Tweedie | Quantile | Huber
AnyFamily: TypeAlias = Annotated[NamedFamily | Binomial | Multinomial, Field(discriminator="kind")]


def family_of_classes(count: int, threshold: float | None = None) -> Binomial | Multinomial:
    return Binomial(threshold=threshold) if count <= 2 else Multinomial(classes=count)
