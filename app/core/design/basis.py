"""The shifted basis, whose features span the same models as the named ones but lose no digits.

Powers of a year are almost collinear, and powers of (year − 2000) are not. Centring a variable
keeps the model the same only if the model has every lower-order term (the marginality principle).
So each term is shifted only as far as its lower terms allow. The binomial theorem gives the matrix
T that maps coefficients back to the named features, in 34-digit arithmetic.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal, localcontext
from functools import cached_property
from itertools import accumulate, islice, product
from typing import NamedTuple, TypeAlias, cast

import numpy as np
from scipy import sparse

from app.core.design.linear_terms import Entries, LinearTerms, linear_places
from app.core.design.variables import Variable, locate
from app.core.errors import InvalidError
from app.core.formula.expressions import Expression
from app.core.formula.factors import Category, Number
from app.core.formula.terms import Factor, Term
from app.core.table import Floats, Frame, Mask

# Refined coefficients are sums of two doubles, which hold 32 digits, so 34 lose none of them.
_DIGITS = 34
_ONE = Decimal(1)

# `Combinations` write each feature as a weighted sum of the other basis's features. A feature that
# is the same in both bases has no entry.
Combinations: TypeAlias = dict[int, dict[int, Decimal]]
# The powers of a monomial are keyed by the number of each variable.
_Powers: TypeAlias = dict[int, int]
# A key identifies a term by its powers and its other factors, whatever its name is.
_Key: TypeAlias = tuple[frozenset[tuple[int, int]], tuple[Factor, ...]]
_CONSTANT: _Key = frozenset(), ()


@dataclass(frozen=True)
class Basis:
    terms: list[Term]
    width: int
    linear: LinearTerms = field(default_factory=LinearTerms)
    # The remaining fields cover only the features outside the `linear` block. `in_named` writes
    # each shifted feature in terms of the named ones.
    in_named: Combinations = field(default_factory=dict)
    # An entry (j, i, f) says that rounding in the inputs moves feature j by about f·ε·‖feature i‖.
    hidden_rounding: list[tuple[int, int, float]] = field(default_factory=list)
    _lower_first: Sequence[int] = ()

    @cached_property
    def to_named(self) -> sparse.csc_array:
        """The matrix T in β = T·w, which turns shifted coefficients w into the named ones β."""
        return _matrix(self.linear.to_named(), self.in_named, self.width)

    @cached_property
    def from_named(self) -> sparse.csc_array:
        """The inverse of T."""
        inverse: Combinations = {}
        with localcontext(prec=_DIGITS):
            for feature in self._lower_first:
                combination = self.in_named[feature]
                unscale = 1 / combination[feature]
                inverse[feature] = total = {feature: unscale}
                for lower in combination.keys() - {feature}:
                    share = combination[lower] * unscale
                    for index, value in inverse.get(lower, {lower: _ONE}).items():
                        total[index] = total.get(index, 0) - share * value
        return _matrix(self.linear.from_named(), inverse, self.width)

    def named(self, shifted: Floats, remainders: Floats) -> Floats:
        """Returns T·(`shifted` + `remainders`), rounded to doubles only at the end."""
        linear = self.linear

        def exact(feature: int) -> Decimal:
            return Decimal(shifted.item(feature)) + Decimal(remainders.item(feature))

        with localcontext(prec=_DIGITS):
            moved = linear.constant_part(shifted, remainders)
            sums = {feature: exact(feature) + moved for feature in linear.constant}
            for feature, combination in self.in_named.items():
                coefficient = exact(feature)
                for named, share in combination.items():
                    if named not in sums:
                        sums[named] = Decimal(0) if named in self.in_named else exact(named)
                    sums[named] += share * coefficient
        result = shifted + remainders
        result[linear.features] *= linear.scales
        result[list(sums)] = [*map(float, sums.values())]
        return result

    def rounding(self, sizes: Floats) -> Floats:
        """Returns the size that each feature's rounding error is proportional to.

        That can exceed the feature's own size, because a shift shrinks a value but not its error.
        """
        noise, linear = sizes.copy(), self.linear
        constant = sizes[[*linear.constant]].sum()
        noise[linear.features] += linear.rounding_sizes * linear.scales * constant
        for feature, lower, factor in self.hidden_rounding:
            noise[feature] += factor * sizes[lower]
        return noise

    def aliased_but_needed(self, kept: Mask) -> set[int]:
        """Returns the features that are not `kept`, although a kept feature's shift needs them."""
        left_out = set(np.flatnonzero(~kept).tolist())
        shifts: list[Collection[int]] = [
            lower for feature, lower in self.in_named.items() if feature not in left_out
        ]
        if self.linear.centres[kept[self.linear.features]].any():
            shifts.append(self.linear.constant)
        return {lower for terms in shifts for lower in terms if lower in left_out}


class _Monomial(NamedTuple):
    powers: _Powers
    others: tuple[Factor, ...]
    features: range


class _Lower(NamedTuple):
    """A lower-order term in the expansion of a shifted term. `drops` are the powers it lacks."""

    drops: _Powers
    key: _Key


def shift(terms: Sequence[Term], sample: Frame, size: int, without: Collection[int] = ()) -> Basis:
    """Builds the shifted basis of the terms. No shift may rely on the features in `without`."""
    ends = [0, *accumulate([term.width for term in terms])]
    in_block = linear_places(terms)
    others = sorted({*range(len(terms))}.difference(in_block))
    expressions, monomials = _as_monomials([(terms[at], ends[at]) for at in others])
    degrees = [sum(one.powers.values()) for one in monomials]
    block = [cast(Number, terms[at].number).of for at in in_block]
    located = locate([*block, *expressions], sample, size, max([1, *degrees]))
    variables = [located[len(block) + v] for v in range(len(expressions))]
    present = _present(monomials, without)

    linear = LinearTerms.of(np.array(ends)[in_block], located, present.get(_CONSTANT, ()))
    shifted_terms, in_named, hidden_rounding = list(terms), {}, []
    numbers = map(Number, block, linear.centres.tolist(), linear.scales.tolist())
    for at, number in zip(in_block, numbers, strict=True):
        shifted_terms[at] = Term((number,), terms[at].labels)
    with localcontext(prec=_DIGITS):
        for at, monomial in zip(others, monomials, strict=True):
            shifts, lower = _shifts(monomial, variables, present)
            factors: list[Number] = []
            for v, power in monomial.powers.items():
                variable = variables[v]
                factors += [variable.shifted] * shifts[v]
                if power > shifts[v]:
                    factors += [variable.plain] * (power - shifts[v])
            shifted_terms[at] = Term((*factors, *monomial.others), terms[at].labels)
            scales = [Decimal(factor.scale) for factor in factors if factor.scale != 1]
            if not lower and not scales:
                continue
            scale = math.prod(scales, start=_ONE)
            if scales and not (0 < float(scale) < math.inf and 0 < float(1 / scale) < math.inf):
                raise _out_of_range(terms[at])
            start, offsets = monomial.features.start, range(len(monomial.features))
            combination = {start: scale}
            for drops, key in lower:
                # By the binomial theorem, (x − c)ⁿ has the term C(n, k)·(−c)ᵏ·xⁿ⁻ᵏ.
                share = scale
                for v, drop in drops.items():
                    centre = Decimal(variables[v].shifted.centre)
                    share *= math.comb(shifts[v], drop) * (-centre) ** drop
                combination |= dict.fromkeys(present[key], share)
                v = next(iter(drops))
                if drops == {v: 1} and variables[v].rounding_size:
                    rounding_size = (
                        shifts[v] * variables[v].rounding_size * variables[v].shifted.scale
                    )
                    hidden_rounding += [
                        (start + k, i + k, rounding_size) for i in present[key] for k in offsets
                    ]
            for k in offsets:
                in_named[start + k] = {first + k: share for first, share in combination.items()}

    by_degree = sorted(range(len(monomials)), key=degrees.__getitem__)
    order = [j for t in by_degree for j in monomials[t].features if j in in_named]
    return Basis(shifted_terms, ends[-1], linear, in_named, hidden_rounding, order)


def _as_monomials(terms: Sequence[tuple[Term, int]]) -> tuple[list[Expression], list[_Monomial]]:
    """Returns the distinct numeric variables, and each term as a product of their powers.

    Each of the `terms` comes with its first feature.
    """
    number_of: dict[Expression, int] = {}
    monomials = []
    for term, start in terms:
        powers: _Powers = {}
        others = []
        for factor in term.factors:
            if isinstance(factor, Number):
                v = number_of.setdefault(factor.of, len(number_of))
                powers[v] = powers.get(v, 0) + 1
            else:
                others.append(factor)
        monomials.append(_Monomial(powers, tuple(others), range(start, start + term.width)))
    return list(number_of), monomials


def _present(monomials: Sequence[_Monomial], without: Collection[int]) -> dict[_Key, Sequence[int]]:
    """Maps each term that a shift may use to the first features of the terms that sum to it."""
    present: dict[_Key, Sequence[int]] = {}
    for powers, others, features in monomials:
        if not (without and any(map(features.__contains__, without))):
            present.setdefault((frozenset(powers.items()), others), [features.start])
            match others:
                case (Category(skip_first=False) as category,) if not powers:
                    later = (replace(category, skip_first=True, reference=None),)
                    present.setdefault((frozenset(), later), [features.start + 1])
                    # Without an intercept, all of a category's indicators add up to one.
                    present.setdefault(_CONSTANT, features)
    return present


def _shifts(
    monomial: _Monomial, variables: Sequence[Variable], present: Collection[_Key]
) -> tuple[_Powers, list[_Lower]]:
    """Returns how many powers of each variable can be shifted, and the lower terms this needs."""

    def needed(shifts: _Powers) -> list[_Lower] | None:
        """Returns the lower terms of these shifts, or None if the model lacks one of them."""
        lower_terms = []
        for lower in _lower(monomial, shifts):
            if lower.key not in present:
                return None
            lower_terms.append(lower)
        return lower_terms

    most = {v: power if variables[v].shifted.centre else 0 for v, power in monomial.powers.items()}
    if (lower := needed(most)) is not None:
        return most, lower
    shifts, lower = dict.fromkeys(most, 0), []
    for v in most:
        while shifts[v] < most[v] and (more := needed(shifts | {v: shifts[v] + 1})):
            shifts[v], lower = shifts[v] + 1, more
    return shifts, lower


def _lower(monomial: _Monomial, shifts: _Powers) -> Iterator[_Lower]:
    choices = product(*[range(count + 1) for count in shifts.values()])
    # The first choice drops nothing, and is the term itself.
    for choice in islice(choices, 1, None):
        drops, left = {}, []
        for (v, power), drop in zip(monomial.powers.items(), choice, strict=True):
            if drop:
                drops[v] = drop
            if drop < power:
                left.append((v, power - drop))
        yield _Lower(drops, (frozenset(left), monomial.others))


def _matrix(block: Entries, combinations: Combinations, width: int) -> sparse.csc_array:
    """Joins the linear block's columns with those of the other features."""
    is_other = np.ones(width, np.bool_)
    is_other[block[2]] = False
    others = {j: combinations.get(j) or {j: _ONE} for j in np.flatnonzero(is_other).tolist()}
    entries = [(float(x), i, j) for j, column in others.items() for i, x in column.items()]
    values, rows, columns = np.hstack([block, np.reshape(entries, (-1, 3)).T])
    order = columns.argsort(kind="stable")
    ends = columns[order].searchsorted(np.arange(width + 1))
    return sparse.csc_array((values[order], rows[order].astype(np.intp), ends), (width, width))


def _out_of_range(term: Term) -> InvalidError:
    return InvalidError(
        "non_finite_feature",
        f"The feature {term.names()[0]} is too large or too small for a floating-point number. "
        "Change its inputs' units, or lower the degree.",
    )
