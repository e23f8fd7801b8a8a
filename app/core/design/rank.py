"""Decides which collinear features are aliased, and finds collinearity that rounding hides."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

import numpy as np

from app.core.data.batches import Sample
from app.core.design.basis import Basis
from app.core.design.r_factor import RFactor
from app.core.formula.expressions import Expression, column_names, numbers, spell
from app.core.formula.factors import Category, Number
from app.core.formula.terms import INTERCEPT, Term, owners
from app.core.linalg.matrices import lengths_of
from app.core.table import Floats

# A column's last digit counts as rounding if it is at most this share of the column's spread. A
# coarser digit may be the true resolution of the values.
_ROUNDING_SHARE = 1e-4
# Compositional columns, such as shares that sum to 1, get a looser tolerance, because columns do
# not add up to a constant by chance.
_COMPOSITIONAL_ROUNDING_SHARE = 0.03


def linear_dependencies(r_factor: RFactor) -> Floats:
    """Returns a null vector c for each aliased feature, so that c·h = 0 in every training row."""
    left_out = np.flatnonzero(~r_factor.kept & np.isfinite(r_factor.noise))
    null_vectors = -(r_factor.inverse @ r_factor.r[:, left_out]).T
    null_vectors[np.arange(len(left_out)), left_out] = 1
    sizes = np.abs(null_vectors) * lengths_of(r_factor.r, 0)
    null_vectors[sizes < 1e-7 * sizes.max(axis=1, initial=0, keepdims=True)] = 0
    return null_vectors


def categories_first(terms: Sequence[Term], r_factor: RFactor) -> list[Term]:
    """Reorders the terms so that a category is kept whole, and what it spans is aliased instead.

    Of collinear features, the later one is left out. So a term that a category spans is moved
    behind that category. Of two nested categories, the finer one stays whole.
    """
    if r_factor.kept.all() or r_factor.kept.sum() >= r_factor.rows:
        return list(terms)
    places = owners(terms)

    def fineness(place: int) -> tuple[int, str]:
        match terms[place].factors:
            case (Category() as category,):
                return len(category.levels), spell(category.of)
        return 0, ""

    behind: dict[int, int] = {}
    for dependency in linear_dependencies(r_factor):
        *earlier, last = np.unique(places[dependency != 0]).tolist()
        for place in earlier:
            if terms[place] != INTERCEPT and fineness(place) < fineness(last):
                behind[place] = max(last, behind.get(place, 0))
    order = sorted(range(len(terms)), key=lambda at: (behind.get(at, at), at in behind))
    return [terms[at] for at in order]


def without_spanned_references(
    terms: Sequence[Term], r_factor: RFactor, only_named: bool
) -> list[Term]:
    """Leaves out the first reference level that the rows show to be redundant.

    The formula alone cannot show that absorbed states span `treated`, and so the sum of all the
    levels of `treated*category(quarter)`. Left to the rank, the last level would be the reference.
    """
    if r_factor.kept.all() or r_factor.kept.sum() >= r_factor.rows:
        return list(terms)
    places, dependencies = owners(terms), cache(lambda: linear_dependencies(r_factor))
    for place in np.unique(places[~r_factor.kept]).tolist():
        term, features = terms[place], np.flatnonzero(places == place)
        for axis, factor in enumerate(term.factors):
            if not isinstance(factor, Category) or factor.skip_first or factor.width < 2:
                continue
            if only_named and factor.reference is None:
                continue
            skipping = replace(factor, skip_first=True)
            by_level = features.reshape([one.width for one in term.factors])
            reference = np.delete(by_level, skipping.featured, axis).ravel()
            involved = dependencies()[:, reference]
            # Leaving them out loses nothing if the dependencies determine each of them.
            sizes = np.abs(involved).max(axis=0, initial=0)
            if sizes.all() and np.linalg.matrix_rank(involved / sizes, 1e-9) == len(reference):
                factors = (*term.factors[:axis], skipping, *term.factors[axis + 1 :])
                return [*terms[:place], Term(factors, term.labels), *terms[place + 1 :]]
    return list(terms)


def rounded_inputs(basis: Basis, r_factor: RFactor, sample: Sample) -> dict[str, float]:
    """Finds inputs that are collinear apart from rounding, as shares that sum to 0.9999999999 are.

    Returns the last digit of each such input, as a share of its spread. An input qualifies if its
    residual on the earlier features is no larger than rounding to those digits would leave.
    """
    starts, seen = accumulate((term.width for term in basis.terms), initial=0), set[str]()
    plain: dict[int, Number] = {}
    for start, term in zip(starts, basis.terms, strict=False):
        names = term.inputs
        match term.factors:
            case (Number() as number,) if len(names) == 1 and names[0] not in seen:
                plain[start] = number
        seen.update(names)
    residual_norms = np.abs(r_factor.r.diagonal())
    residual_df = r_factor.rows - r_factor.kept.cumsum()
    spreads = lengths_of(r_factor.r[basis.terms[0] == INTERCEPT :], 0)
    precisions: dict[str, float] = {}
    # With powers and products, the loose tolerance would also alias features that are sound.
    is_linear = all(len(term.factors) < 2 for term in basis.terms)
    last_digit = cache(lambda i: _last_digit(plain[i].of, sample))
    for j in plain:
        if not (r_factor.kept[j] and residual_df[j] > 2 and residual_norms[j] < 0.1 * spreads[j]):
            continue
        signed = r_factor.inverse[:, j] * residual_norms[j]
        combination = np.abs(signed)
        matters = combination * spreads > residual_norms[j]
        involved = {i: one for i, one in plain.items() if matters[i]}
        units = np.array([signed[i] * one.scale for i, one in involved.items()])
        is_compositional = len(units) > 2 and np.allclose(units, units[-1], 0.05, 0)
        share = _COMPOSITIONAL_ROUNDING_SHARE if is_compositional and is_linear else _ROUNDING_SHARE
        if residual_norms[j] >= 10 * share * spreads[j]:
            continue
        # Each input's last digit is measured as the norm of a column with that unit in every row,
        # so that it can be compared with the residual norms.
        digits = {
            i: last_digit(i) * one.scale * r_factor.weight**0.5 for i, one in involved.items()
        }
        digits = {i: digit for i, digit in digits.items() if 0 < digit <= share * spreads[i]}
        # A rounding error has a standard deviation of 1/√12 = 0.29 digits, and twice that is
        # allowed.
        rounding = np.hypot.reduce([0, *(combination[i] * digit for i, digit in digits.items())])
        if residual_norms[j] <= 0.6 * rounding * (residual_df[j] / r_factor.rows) ** 0.5:
            precisions |= {column_names(plain[i].of)[0]: d / spreads[i] for i, d in digits.items()}
    return precisions


def _last_digit(of: Expression, sample: Sample) -> float:
    """Returns the unit of the last digit that the largest values have, or 0 for whole numbers."""
    sizes = np.abs(numbers(of, sample.frame))
    largest = np.unique(sizes)[-20:]
    if (sizes == np.rint(sizes)).all():
        return 0.0
    top = int(np.floor(np.log10(largest[-1])))
    largest = largest[largest >= 10.0**top]
    digits = max(len(f"{one:.14e}"[:16].rstrip("0")) - 2 for one in largest)
    step, singles = 10.0 ** (top - digits), largest.astype(np.float32)
    # A 32-bit float is written either in full, or with the fewest digits that identify it.
    if any(
        np.allclose(one, largest, 1e-14, 0) for one in (singles, singles.astype(str).astype(float))
    ):
        return max(step, float(np.spacing(singles[-1])))
    return step
