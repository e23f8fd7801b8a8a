"""The factors that features are products of. Each writes `width` rows of values for a block.

A featurizer makes blank factors, and `learning` fills in their levels, knots and layers.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat
from typing import Annotated, ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import Field
from scipy import sparse

from app.core.formula.expressions import (
    MILLISECONDS_PER_DAY,
    band_names,
    count_at_or_below,
    evaluate,
    numbers,
    spell_number,
)
from app.core.formula.knots import Knots
from app.core.formula.stored import StoredExpression, StoredMatrix
from app.core.reports import Label
from app.core.table import ColumnType, Floats, Frame, Ints, Labels

MAX_DEGREE = 30
MAX_SPLINE_FEATURES = 200
MAX_HARMONICS = 500
# sin(π) must be 0, or a wave that is zero on every row would be fitted as a feature.
ZERO_WAVE = 1e-14
# None is the level of the gaps, in a model that imputes.
Level: TypeAlias = str | float | None


@dataclass(frozen=True)
class Number:
    """A numeric factor, with the value (`of` − `centre`) · `scale`."""

    of: StoredExpression
    centre: float = 0.0
    scale: float = 1.0
    kind: Literal["number"] = "number"
    width: ClassVar[int] = 1

    def write(self, frame: Frame, out: Floats) -> None:
        np.subtract(numbers(self.of, frame), self.centre, out)
        if self.scale != 1:
            out *= self.scale


@dataclass(frozen=True)
class Category:
    """An indicator for each level.

    For an unknown level, each indicator is its level's share of the rows, which gives the mean
    effect.
    """

    of: StoredExpression
    type: ColumnType
    levels: tuple[Level, ...] = ()
    shares: tuple[float, ...] = ()
    # With `skip_first`, the reference level has no feature (treatment coding). That level is
    # `reference`, or else the first one.
    skip_first: bool = False
    reference: str | float | None = None
    kind: Literal["category"] = "category"

    def __post_init__(self) -> None:
        if len(self.shares) != len(self.levels) or len(self.code_of) != len(self.levels):
            raise ValueError("a category needs distinct levels, each with its share")
        if any(isinstance(level, str) != (self.type == "text") for level in self.known):
            raise ValueError("a category's levels must be of its type")
        if self.levels != (*sorted(self.known), *[None] * (None in self.code_of)):
            raise ValueError("a category's levels must be sorted, with null last")
        if self._band_names and not {*self.known} <= {*range(len(self._band_names))}:
            raise ValueError("the levels of a cut must be the numbers of its bands")
        if self.levels and self.reference is not None and self.reference not in self.code_of:
            raise ValueError("a category's reference must be one of its levels")

    @property
    def width(self) -> int:
        return max(len(self.levels) - self.skip_first, 0)

    @property
    def nodes(self) -> int:
        """As a margin of a smooth, it has a node for each level and one for an unknown level."""
        return self.width + 1

    @cached_property
    def featured(self) -> Ints:
        """The codes of the levels that have a feature."""
        skipped = 0 if self.reference is None else self.code_of[self.reference]
        return np.flatnonzero((np.arange(len(self.levels)) != skipped) | (not self.skip_first))

    @property
    def unknown(self) -> int:
        """The code of a level that training never saw."""
        return len(self.levels)

    @cached_property
    def known(self) -> list[str | float]:
        return [level for level in self.levels if level is not None]

    @cached_property
    def code_of(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _sorted(self) -> Floats:
        return np.array(self.known or [np.nan])

    def codes(self, frame: Frame) -> Ints:
        """Each row's place in `levels`, or `unknown`."""
        values = evaluate(self.of, frame)
        code_of, unknown = self.code_of.get, self.unknown
        if isinstance(values, Labels):
            places = map(code_of, (*values.levels, None), repeat(unknown))
            return np.fromiter(places, np.intp).take(values.codes)
        codes = count_at_or_below(self._sorted[1:], values)
        if np.count_nonzero(unmatched := self._sorted.take(codes) != values):
            codes[unmatched] = np.where(
                np.isnan(values[unmatched]), code_of(None, unknown), unknown
            )
        return codes

    @cached_property
    def coding(self) -> sparse.coo_array:
        """The sparse matrix that has a row of feature values for each code."""
        features = np.arange(self.width)
        codes = np.concatenate([self.featured, np.full(self.width, self.unknown)])
        values = np.concatenate([np.ones(self.width), np.take(self.shares, self.featured)])
        shape = (self.unknown + 1, self.width)
        return sparse.coo_array((values, (codes, np.tile(features, 2))), shape=shape)

    @cached_property
    def indicators(self) -> Floats:
        return np.ascontiguousarray(self.coding.toarray().T)

    def write_codes(self, codes: Ints, out: Floats) -> None:
        self.indicators.take(codes, axis=1, out=out, mode="clip")

    def write(self, frame: Frame, out: Floats) -> None:
        self.write_codes(self.codes(frame), out)

    @cached_property
    def _band_names(self) -> list[str]:
        return band_names(self.of)

    def spell_level(self, level: Level) -> str:
        if level is None or isinstance(level, str):
            return "(missing)" if level is None else level
        if self._band_names:
            return self._band_names[int(level)]
        if self.type == "timestamp":
            moment = np.datetime64(round(level * MILLISECONDS_PER_DAY), "ms")
            return str(np.datetime_as_string(moment, "auto"))
        if self.type == "boolean" and level in (0, 1):
            return str(bool(level)).lower()
        return spell_number(level)

    @cached_property
    def labels(self) -> list[Label]:
        """The known levels in their column's own type."""

        def label(level: str | float) -> Label:
            if isinstance(level, str) or self.type == "timestamp" or self._band_names:
                return self.spell_level(level)
            if self.type == "boolean":
                return bool(level)
            return int(level) if level == int(level) and abs(level) <= 2**53 else level

        return [label(level) for level in self.known]

    def suffixes(self) -> list[str]:
        return [f"={self.spell_level(self.levels[code])}" for code in self.featured.tolist()]


@dataclass(frozen=True)
class Spline:
    """A cubic B-spline basis without its first function.

    Beyond the end knots, the functions are constant if `flat`, and otherwise linear.
    """

    of: StoredExpression
    width: Annotated[int, Field(ge=3, le=MAX_SPLINE_FEATURES)]
    knots: tuple[float, ...] = ()
    # `flat` is false by default, because the stored models of fitline 0.1 extrapolate linearly.
    flat: bool = False
    kind: Literal["spline"] = "spline"

    def __post_init__(self) -> None:
        rising = all(left < right for left, right in pairwise(self.knots))
        if self.knots and not (rising and len(self.knots) == self.width - 1):
            raise ValueError("a spline needs rising knots, one fewer than its features")

    @property
    def span(self) -> float:
        return self.knots[-1] - self.knots[0]

    @cached_property
    def origins(self) -> Floats:
        """The origin of each polynomial piece. Piece i covers knots[i − 1] ≤ x < knots[i]."""
        return np.array([self.knots[0], *self.knots])

    @cached_property
    def pieces(self) -> Floats:
        """The coefficients of the polynomial pieces, as (powers × features × pieces).

        Entry [d, j, i] multiplies ((x − origins[i]) / span)^d in feature j on piece i.
        """
        from scipy.interpolate import BSpline  # Slow to import, and few models need it.

        at = (self.origins - self.knots[0]) / self.span
        curves = BSpline(np.pad(at[1:], 3, mode="edge"), np.eye(self.width + 1)[:, 1:], 3)
        pieces = np.array([curves(at, power).T / math.factorial(power) for power in range(4)])
        pieces[1 if self.flat else 2 :, :, [0, -1]] = 0
        return pieces

    def write(self, frame: Frame, out: Floats) -> None:
        values = numbers(self.of, frame)
        piece = count_at_or_below(self.origins[1:], values)
        along = (values - self.origins.take(piece)) / self.span
        self.pieces[3].take(piece, axis=1, out=out, mode="clip")
        for power in (2, 1, 0):
            out *= along
            out += self.pieces[power].take(piece, axis=1)

    def suffixes(self) -> list[str]:
        return numbered_suffixes(self.width)


@dataclass(frozen=True)
class Fourier:
    """The sine and cosine of 2π·k·x / `period`, for k from 1 to `harmonics`."""

    of: StoredExpression
    period: Annotated[float, Field(gt=0)]
    harmonics: Annotated[int, Field(ge=1, le=MAX_HARMONICS)]
    kind: Literal["fourier"] = "fourier"

    @property
    def width(self) -> int:
        return 2 * self.harmonics

    def write(self, frame: Frame, out: Floats) -> None:
        phase = numbers(self.of, frame) % self.period
        turns = np.outer(np.arange(1, self.harmonics + 1), phase) / self.period
        angles = 2 * np.pi * (turns - np.rint(turns))
        np.sin(angles, out[0::2])
        np.cos(angles, out[1::2])
        out[np.abs(out) < ZERO_WAVE] = 0

    def suffixes(self) -> list[str]:
        return [f"[{wave}{k + 1}]" for k in range(self.harmonics) for wave in ("sin", "cos")]


@dataclass(frozen=True, eq=False)
class Network:
    """The last hidden layer of a tanh network. A layer's last column holds its biases."""

    inputs: tuple[Annotated[Number | Category, Field(discriminator="kind")], ...]
    hidden: Annotated[tuple[int, ...], Field(min_length=1)]
    layers: tuple[StoredMatrix, ...] = ()
    kind: Literal["network"] = "network"

    def __post_init__(self) -> None:
        shapes = [(after, before + 1) for before, after in pairwise((self.fan_in, *self.hidden))]
        if self.layers and [layer.shape for layer in self.layers] != shapes:
            raise ValueError("a network's layers must fit its inputs and its hidden widths")

    @property
    def width(self) -> int:
        return self.hidden[-1]

    @property
    def fan_in(self) -> int:
        return sum(factor.width for factor in self.inputs)

    def encode(self, frame: Frame, size: int) -> Floats:
        encoded, row = np.empty((self.fan_in, size)), 0
        for factor in self.inputs:
            factor.write(frame, encoded[row : row + factor.width])
            row += factor.width
        return encoded

    def write(self, frame: Frame, out: Floats) -> None:
        out[:] = self.units(self.encode(frame, out.shape[1]))

    def units(self, values: Floats) -> Floats:
        for layer in self.layers:
            values = np.tanh(affine(layer, values))
        return values

    def suffixes(self) -> list[str]:
        return numbered_suffixes(self.width)


def numbered_suffixes(width: int) -> list[str]:
    """The endings of the names of a basis's features: [1], [2] and so on."""
    return [f"[{number + 1}]" for number in range(width)]


def affine(layer: Floats, values: Floats) -> Floats:
    result = layer[:, :-1] @ values
    result += layer[:, -1:]
    return result


# A simple factor reads one expression. Networks and smooths are built from simple factors.
Simple: TypeAlias = Number | Category | Spline | Fourier | Knots
