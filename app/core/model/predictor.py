"""A fitted model: all that predicting, judging and exporting need, as plain JSON."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from scipy import special

from app.core.design.block import Linear
from app.core.design.design import Design
from app.core.design.response import Response
from app.core.families.family import Family
from app.core.formula.expressions import column_names, spell
from app.core.formula.extrapolation import Extrapolation
from app.core.formula.factors import Category
from app.core.formula.level_effects import Components, LevelEffects
from app.core.formula.stored import StoredMatrix
from app.core.formula.terms import (
    INTERCEPT,
    Term,
    categories,
    feature_names,
    input_names,
    unshifted,
)
from app.core.model.calibration import Calibration
from app.core.model.distributions import Distributions
from app.core.model.effects import EffectStatistics
from app.core.model.formats import upgraded
from app.core.reports import Diagnostics, Input, Intervals, ModelReport
from app.core.table import Floats


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The classical prediction interval of least squares.

    The error of a new row h with weight v has the variance sd²·(1/v + ‖root·h‖²).
    """

    root: StoredMatrix
    sd: Annotated[float, Field(ge=0)]
    degrees_of_freedom: Annotated[int, Field(ge=1)]

    def multiplier(self, level: float) -> float:
        """The t quantile for a two-sided interval that has the probability `level`."""
        return _t_multiplier(self.degrees_of_freedom, level)

    def reach(self, level: float, weights: Floats | float, widening: Floats | float) -> Any:
        """Half of an interval's width. `widening` is √(1 + v·‖root·h‖²)."""
        return self.sd * self.multiplier(level) * widening / weights**0.5

    def bounds(
        self,
        family: Family,
        eta: Floats,
        level: float,
        weights: Floats | float,
        widening: Floats | float,
    ) -> tuple[Floats, Floats]:
        reach = self.reach(level, weights, widening)
        return eta[0] - reach, eta[0] + reach


@lru_cache(maxsize=256)
def _t_multiplier(degrees_of_freedom: int, level: float) -> float:
    return float(-special.stdtrit(degrees_of_freedom, (1 - level) / 2))


@dataclass(frozen=True, eq=False)
class Identities:
    """Linear identities of the training rows: every entry of `combinations`·h lay within ±1.

    The data do not determine the prediction of a row that breaks one.
    """

    combinations: StoredMatrix
    # Each identity made one feature collinear. `features` lists those, which the fit left out.
    features: tuple[Annotated[int, Field(ge=0)], ...]


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, eq=False)
class Predictor:
    """The linear predictor η is `shifted_coefficients`·h plus the offset and the `level_effects`.

    The features h are those of `terms`, whose numbers are centred. `coefficients` are the same
    model on the uncentred features that the names describe. Both have a row for each of the
    family's outputs.
    """

    response: Response
    inputs: tuple[Input, ...]
    terms: tuple[Term, ...]
    shifted_coefficients: StoredMatrix
    coefficients: StoredMatrix
    uncertainty: Uncertainty | None
    unknown_category: Literal["error", "average"]
    imputes: bool = False
    level_effects: tuple[LevelEffects, ...] = ()
    components: tuple[Components, ...] = ()
    # A model of format 1 has no `effects` and no `distributions`.
    effects: EffectStatistics | None = None
    distributions: Distributions | None = None
    identities: Identities | None = None
    # If there is a calibration, it gives the intervals, and `uncertainty` only widens them.
    calibration: Calibration | None = None
    # `table_shares` has one row, with the shares of the training weight that `lookup_shares`
    # measures for the table export.
    table_shares: StoredMatrix | None = None
    # `level_spreads` has the standard deviation that a new level adds to η, by the name of each
    # shrunk category.
    level_spreads: dict[str, Annotated[float, Field(ge=0)]] = field(default_factory=dict)
    # `extrapolation` widens the intervals of rows that lie beyond the training rows.
    extrapolation: Extrapolation | None = None
    format: Literal[2, 3] = 3

    def to_json(self) -> bytes:
        return _AS_JSON.dump_json(self)

    @staticmethod
    def from_json(document: bytes) -> "Predictor":
        return _AS_JSON.validate_json(upgraded(document))

    @property
    def intercept(self) -> bool:
        return self.terms[0] == INTERCEPT

    @property
    def intervals(self) -> Intervals | None:
        return "calibrated" if self.calibration else "classical" if self.uncertainty else None

    @cached_property
    def required(self) -> list[str]:
        """The inputs in which a gap leaves a row without a prediction."""
        read = set(self.response.offset_inputs)
        if not self.imputes:
            read.update(input_names(self.terms))
            read.update(name for table in self.level_effects for name in column_names(table.of))
        return [one.name for one in self.inputs if one.name in read]

    @cached_property
    def averaging(self) -> list[Category | LevelEffects]:
        """The categories and tables that accept a level that training never saw."""
        if self.unknown_category == "average":
            return [*categories(self.terms), *self.level_effects]
        return [table for table in self.level_effects if table.takes_any]

    @cached_property
    def spreading(self) -> list[tuple[Category, float]]:
        """The categories in which a new level widens an interval, with their spreads."""
        spreads = ((one, self.level_spreads.get(spell(one.of))) for one in categories(self.terms))
        return [(category, spread) for category, spread in spreads if spread]

    @cached_property
    def names(self) -> list[str]:
        return feature_names(self.terms)

    @cached_property
    def design(self) -> Design:
        return Design(self.terms, level_effects=self.level_effects)

    @cached_property
    def named_design(self) -> Design:
        return Design(unshifted(self.terms))

    @cached_property
    def linear(self) -> Linear:
        """The features' part of η, as a function of a block of `design`."""
        return self.design.linear(self.shifted_coefficients)

    @cached_property
    def uncertainty_root(self) -> Linear:
        """`uncertainty.root`·h, as a function of a block of `design`."""
        assert self.uncertainty is not None
        return self.design.linear(self.uncertainty.root)


_AS_JSON = TypeAdapter(Predictor)


@dataclass(frozen=True)
class FittedModel:
    report: ModelReport
    predictor: Predictor
    diagnostics: Diagnostics | None
