"""What to make of collinear features: which to leave out, and when the data only seem so."""

from collections.abc import Sequence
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

# A column's last digit counts as rounding if it is no more than this share of its spread. Coarser
# digits may be all that there is to the value.
_FINE = 1e-4
# That for parts which add up to a whole, as no chance makes them do so.
_FINE_IN_PARTS = 0.03


def linear_dependencies(r_factor: RFactor) -> Floats:
    """For each feature that is left out, a row c with c·h = 0 in every training row."""
    left_out = np.flatnonzero(~r_factor.kept & np.isfinite(r_factor.noise))
    found = -(r_factor.inverse @ r_factor.r[:, left_out]).T
    found[np.arange(len(left_out)), left_out] = 1
    sizes = np.abs(found) * lengths_of(r_factor.r, 0)
    found[sizes < 1e-7 * sizes.max(axis=1, initial=0, keepdims=True)] = 0
    return found


def categories_first(terms: Sequence[Term], r_factor: RFactor) -> list[Term]:
    """The later of collinear features is left out, and that should not be some of a category's
    levels: what the category spans is moved behind it. Of two categories, the finer stays whole.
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


def rounded_inputs(basis: Basis, r_factor: RFactor, sample: Sample) -> dict[str, float]:
    """The inputs that are collinear but for the digits that their file kept, such as shares that
    add up to 0.9999999999. With each, its last digit as a share of its spread.
    """
    starts, seen = accumulate((term.width for term in basis.terms), initial=0), set[str]()
    plain: dict[int, Number] = {}
    for start, term in zip(starts, basis.terms, strict=False):
        names = term.inputs
        match term.factors:
            case (Number() as number,) if len(names) == 1 and names[0] not in seen:
                plain[start] = number
        seen.update(names)
    leftovers, spare = np.abs(r_factor.r.diagonal()), r_factor.rows - r_factor.kept.cumsum()
    spreads = lengths_of(r_factor.r[basis.terms[0] == INTERCEPT :], 0)
    found: dict[str, float] = {}
    # In powers and products, coarse digits would blur sound features too.
    is_linear = all(len(term.factors) < 2 for term in basis.terms)
    last_digit = cache(lambda i: _last_digit(plain[i].of, sample))
    for j in plain:
        if not (r_factor.kept[j] and spare[j] > 2 and leftovers[j] < 0.1 * spreads[j]):
            continue
        signed = r_factor.inverse[:, j] * leftovers[j]
        combination = np.abs(signed)
        counts = combination * spreads > leftovers[j]
        involved = {i: one for i, one in plain.items() if counts[i]}
        units = np.array([signed[i] * one.scale for i, one in involved.items()])
        are_parts = len(units) > 2 and np.allclose(units, units[-1], 0.05, 0)
        fine = _FINE_IN_PARTS if are_parts and is_linear else _FINE
        if leftovers[j] >= 10 * fine * spreads[j]:
            continue
        # The length that a column of nothing but each one's last digit would have.
        digits = {
            i: last_digit(i) * one.scale * r_factor.weight**0.5 for i, one in involved.items()
        }
        digits = {i: digit for i, digit in digits.items() if 0 < digit <= fine * spreads[i]}
        # Rounding leaves 0.29 of a digit, in the root mean square.
        rounding = np.hypot.reduce([0, *(combination[i] * digit for i, digit in digits.items())])
        if leftovers[j] <= 0.6 * rounding * (spare[j] / r_factor.rows) ** 0.5:
            found |= {column_names(plain[i].of)[0]: d / spreads[i] for i, d in digits.items()}
    return found


def _last_digit(of: Expression, sample: Sample) -> float:
    """The step between values that the largest ones were written with; 0 if they are exact."""
    sizes = np.abs(numbers(of, sample.frame))
    largest = np.unique(sizes)[-20:]
    if (sizes == np.rint(sizes)).all():
        return 0.0
    top = int(np.floor(np.log10(largest[-1])))
    largest = largest[largest >= 10.0**top]
    digits = max(len(f"{one:.14e}"[:16].rstrip("0")) - 2 for one in largest)
    step, singles = 10.0 ** (top - digits), largest.astype(np.float32)
    # Singles are written in full, or with just the digits that tell them apart.
    if any(
        np.allclose(one, largest, 1e-14, 0) for one in (singles, singles.astype(str).astype(float))
    ):
        return max(step, float(np.spacing(singles[-1])))
    return step
