"""The shifted basis: features that span the same models as the named ones, but lose no digits.

Powers of a year are almost collinear; powers of (year − 2000) are not. Swapping one for the other
keeps the model the same only when every lower-order term is in it, so each term is shifted just
as far as its lower terms allow. The way back is kept in exact fractions.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, product
from typing import TypeAlias

import numpy as np
from scipy import sparse

from app.core.errors import InvalidError
from app.core.features.expressions import Expression, numbers
from app.core.features.factors import Category, Factor, Number
from app.core.features.terms import Term
from app.core.table import Floats, Frame, Mask

# Each feature as a combination of the features of the other basis; those left out equal their own.
Combinations: TypeAlias = dict[int, dict[int, Fraction]]
# A term apart from its name: the power of each variable, and the other factors.
_Key: TypeAlias = tuple[frozenset[tuple[int, int]], tuple[Factor, ...]]


@dataclass(frozen=True)
class Variable:
    """A number with its two forms: only scaled, and shifted near zero as well."""

    plain: Number
    shifted: Number
    # The size that its rounding in the file goes by, which the shift hides.
    blur: float


def locate(of: Sequence[Expression], sample: Frame, size: int, degree: int) -> list[Variable]:
    """Centres with few bits and scales that are powers of two, so that both are mostly exact."""
    values = np.empty((len(of), size))
    for row, expression in zip(values, of, strict=True):
        row[:] = numbers(expression, sample)
    values[~np.isfinite(values)] = 0
    values.sort(axis=1)
    whole = (values == np.rint(values)).all(axis=1).tolist()
    quantiles = values[:, [0, size // 4, size // 2, size * 3 // 4, -1]].tolist()
    return [_variable(*each, degree) for each in zip(of, quantiles, whole, strict=True)]


def _variable(of: Expression, quantiles: list[float], whole: bool, degree: int) -> Variable:
    low, lower, median, upper, high = quantiles
    # The median, as a mean that one wild row drags away would cost every other row its digits.
    grain = math.ulp(upper / 2 - lower / 2) * 2.0**48
    centre = median - math.remainder(median, grain)
    size, reach = max(-low, high), high / 2 - low / 2

    def scale(magnitude: float) -> float:
        # Scaling costs a multiplication, and is needed only where a square could overflow.
        exponent = max(min(math.frexp(magnitude)[1], 1000), -1000)
        return 1.0 if abs(exponent) * degree <= 150 else 2.0**-exponent

    # Whole numbers are exact, and values that differ by more than their last bits do differ.
    blur = 0.0 if whole and size <= 2**53 else abs(centre)
    if reach > 4 * math.ulp(size):
        blur = min(blur, 1e12 * reach)
    return Variable(Number(of, 0.0, scale(size)), Number(of, centre, scale(reach or size)), blur)


@dataclass(frozen=True)
class Basis:
    terms: list[Term]
    width: int
    in_named: Combinations
    # (j, i, f): rounding in the inputs moves feature j by about f · ε · (the size of feature i).
    blurs: list[tuple[int, int, float]]
    _lower_first: list[int]

    @cached_property
    def to_named(self) -> sparse.csr_array:
        """T, with β = T·w: weights on this basis give the coefficients of the named features."""
        return _matrix(self.in_named, self.width)

    @cached_property
    def from_named(self) -> sparse.csr_array:
        """The inverse of T."""
        inverse: Combinations = {}
        for feature in self._lower_first:
            own = self.in_named[feature]
            inverse[feature] = total = {feature: 1 / own[feature]}
            for lower in own.keys() - {feature}:
                share = own[lower] / own[feature]
                for index, value in inverse.get(lower, {lower: Fraction(1)}).items():
                    total[index] = total.get(index, 0) - share * value
        return _matrix(inverse, self.width)

    def coefficients(self, weights: Floats, remainders: Floats) -> Floats:
        """T·(`weights` + `remainders`), rounded once at the end."""
        sums: dict[int, Fraction] = {}

        def weight(feature: int) -> Fraction:
            return Fraction(weights[feature]) + Fraction(remainders[feature])

        for feature, combination in self.in_named.items():
            own = weight(feature)
            for named, share in combination.items():
                if named not in sums:
                    sums[named] = Fraction(0) if named in self.in_named else weight(named)
                sums[named] += share * own
        result = weights + remainders
        result[list(sums)] = [_rounded(value) for value in sums.values()]
        return result

    def rounding(self, sizes: Floats) -> Floats:
        """Each feature's size as rounding sees it: a shift shrinks a value, but not its error."""
        blurred = sizes.copy()
        for feature, lower, factor in self.blurs:
            blurred[feature] += factor * sizes[lower]
        return blurred

    def leaned_on(self, kept: Mask) -> set[int]:
        """The features that are left out, though a kept one's shift needs them."""
        needed = {i for feature, terms in self.in_named.items() if kept[feature] for i in terms}
        return {feature for feature in needed if not kept[feature]}


def shift(terms: Sequence[Term], sample: Frame, size: int, without: Collection[int] = ()) -> Basis:
    """No shift leans on the features `without`."""
    number_of: dict[Expression, int] = {}
    powers = [
        Counter(
            number_of.setdefault(f.of, len(number_of))
            for f in term.factors
            if isinstance(f, Number)
        )
        for term in terms
    ]
    degree = max(1, *(own.total() for own in powers))
    variables = locate(list(number_of), sample, size, degree)
    others = [tuple(f for f in term.factors if not isinstance(f, Number)) for term in terms]
    starts = [0, *accumulate(term.width for term in terms)]
    present = _present(powers, others, starts, without)

    shifted_terms, in_named, blurs = [], {}, []
    for term, own, rest, start in zip(terms, powers, others, starts, strict=False):
        shifts = _shifts(own, rest, variables, present)
        factors = [variables[v].shifted for v in own for _ in range(shifts[v])]
        factors += [variables[v].plain for v in own for _ in range(own[v] - shifts[v])]
        shifted_terms.append(Term((*factors, *rest), term.labels))
        if all(factor.centre == 0 and factor.scale == 1 for factor in factors):
            continue
        scale = math.prod((Fraction(f.scale) for f in factors if f.scale != 1), start=Fraction(1))
        if not 0 < _rounded(scale) < math.inf or not 0 < _rounded(1 / scale) < math.inf:
            raise _out_of_range(term)
        combination = {start: scale}
        for drops, key in _lower(own, shifts, rest):
            # The binomial theorem, for each variable in turn.
            share = scale
            for v, drop in drops.items():
                share *= math.comb(shifts[v], drop) * Fraction(-variables[v].shifted.centre) ** drop
            combination |= dict.fromkeys(present[key], share)
            if sum(drops.values()) == 1 and variables[v].blur:
                blur = shifts[v] * variables[v].blur * variables[v].shifted.scale
                blurs += [(start + k, i + k, blur) for i in present[key] for k in range(term.width)]
        for k in range(term.width):
            in_named[start + k] = {first + k: share for first, share in combination.items()}

    by_degree = sorted(range(len(terms)), key=lambda t: powers[t].total())
    order = [j for t in by_degree for j in range(starts[t], starts[t + 1]) if j in in_named]
    return Basis(shifted_terms, starts[-1], in_named, blurs, order)


def _present(
    powers: Sequence[Counter[int]],
    others: Sequence[tuple[Factor, ...]],
    starts: Sequence[int],
    without: Collection[int],
) -> dict[_Key, Sequence[int]]:
    """For each term to lean on, the first features of the terms that add up to it."""
    present: dict[_Key, Sequence[int]] = {}
    for own, rest, start, stop in zip(powers, others, starts, starts[1:], strict=False):
        if not any(start <= feature < stop for feature in without):
            present.setdefault((frozenset(own.items()), rest), [start])
            match rest:
                case (Category(skip_first=False),) if not own:
                    # Without an intercept, all of a category's indicators add up to one.
                    present.setdefault((frozenset(), ()), range(start, stop))
    return present


def _shifts(
    own: Counter[int],
    rest: tuple[Factor, ...],
    variables: Sequence[Variable],
    present: Collection[_Key],
) -> dict[int, int]:
    """How many of each variable's powers can be shifted."""

    def allowed(shifts: dict[int, int]) -> bool:
        return all(key in present for _, key in _lower(own, shifts, rest))

    most = {v: power if variables[v].shifted.centre else 0 for v, power in own.items()}
    if allowed(most):
        return most
    shifts = dict.fromkeys(own, 0)
    for v in own:
        while shifts[v] < most[v] and allowed(shifts | {v: shifts[v] + 1}):
            shifts[v] += 1
    return shifts


def _lower(
    own: Counter[int], shifts: dict[int, int], rest: tuple[Factor, ...]
) -> Iterator[tuple[dict[int, int], _Key]]:
    """The lower terms that multiplying out the shifts gives, each with the powers that it drops."""
    for choice in product(*(range(count + 1) for count in shifts.values())):
        if drops := {v: drop for v, drop in zip(shifts, choice, strict=True) if drop}:
            left = ((v, power - drops.get(v, 0)) for v, power in own.items())
            yield drops, (frozenset(pair for pair in left if pair[1]), rest)


def _matrix(combinations: Combinations, width: int) -> sparse.csr_array:
    entries = [(i, j, _rounded(x)) for j, column in combinations.items() for i, x in column.items()]
    entries += [(j, j, 1.0) for j in range(width) if j not in combinations]
    rows, columns, values = zip(*entries, strict=True)
    return sparse.csr_array((np.array(values), (np.array(rows), np.array(columns))), (width, width))


def _rounded(value: Fraction) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _out_of_range(term: Term) -> InvalidError:
    return InvalidError(
        "non_finite_feature",
        f"The feature {term.names()[0]} is too large or too small for a floating-point number. "
        "Change its inputs' units, or lower the degree.",
    )
