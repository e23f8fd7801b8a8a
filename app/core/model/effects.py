"""The linear predictor as a baseline plus one effect for each set of inputs that features read.

In a product, each input's part is measured from its mean, as in (a − ā)·(b − b̄), and what that
takes out goes to the effects of a and of b. So no effect depends on an origin or a reference level,
and an input's own effect is the prediction averaged over the other inputs.

Centring a product in this way gives its functional ANOVA decomposition for independent inputs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, compress, islice, product
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field
from scipy import sparse

from app.core.design.design import Design
from app.core.design.program import Codes
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.stored import StoredMatrix
from app.core.formula.terms import Factor, Term, input_names
from app.core.table import Floats, Frame

# A feature is identified by the (factor, row) pairs that it multiplies, grouped by their inputs.
_Parts: TypeAlias = tuple[tuple[tuple[int, int], ...], ...]


@dataclass(frozen=True, eq=False)
class EffectStatistics:
    """The effects' statistics that need the training rows. The rest is computed on request."""

    # `means` has one row, with each shifted feature's weighted mean. Effects are centred on it.
    means: StoredMatrix
    # `spreads` has each effect's standard deviation, its importance, as (outputs × effects).
    spreads: StoredMatrix
    # A `classical` covariance is in the predictor's `uncertainty`, so it is not stored again.
    classical: bool = False
    # Each output's row has a square root of each effect's covariance in turn, or zeros for none.
    roots: StoredMatrix | None = None
    # Bands use Student's t with these degrees of freedom, or the normal distribution for None.
    degrees_of_freedom: Annotated[float, Field(gt=0)] | None = None
    # Only a model with smooths has `level_errors` and `freedoms`. `level_errors` has the standard
    # errors of the last features, which `roots` leaves out. `freedoms` has each effect's effective
    # degrees of freedom, or 0 if the effect has no valid test.
    level_errors: StoredMatrix | None = None
    freedoms: StoredMatrix | None = None
    # A cluster-robust covariance has the number of clusters, and one row with each effect's own
    # `degrees_of_freedom`, in which 0 stands for the normal distribution.
    clusters: Annotated[int, Field(ge=2)] | None = None
    effect_degrees: StoredMatrix | None = None

    def degrees_of(self, place: int) -> float:
        """The degrees of freedom of an effect's band and test."""
        by_effect = self.effect_degrees
        degrees = self.degrees_of_freedom if by_effect is None else float(by_effect[0, place])
        return degrees or np.inf

    def rooted(self, group: "Group") -> list[int]:
        """The group's features that its root covers."""
        if self.level_errors is None:
            return group.features
        return [j for j in group.features if j < self.means.size - self.level_errors.shape[1]]


class Group(NamedTuple):
    inputs: list[str]
    features: list[int]
    tables: list[LevelEffects]


def groups_of(design: Design) -> list[Group]:
    """Groups the features by the inputs that they read. The baseline has those that read none."""
    groups: dict[frozenset[str], Group] = {}

    def group(inputs: list[str]) -> Group:
        return groups.setdefault(frozenset(inputs), Group(inputs, [], []))

    for term, stop in zip(design.terms, accumulate(t.width for t in design.terms), strict=True):
        if inputs := term.inputs:
            group(inputs).features.extend(range(stop - term.width, stop))
    for table in design.level_effects:
        group(table.inputs).tables.append(table)
    return list(groups.values())


class Decomposition:
    """The coefficients of a model's effects, on centred features.

    Effect g is Σ `coefficients`[j]·(centred feature j − its mean) over its features j, plus the
    effects of its tables, whose means are zero.
    """

    def __init__(self, design: Design, shifted: Floats, means: Floats) -> None:
        self.groups, self.means = groups_of(design), means
        self.baselines: Floats = shifted @ means
        has_products = any(len(group.inputs) > 1 for group in self.groups)
        entries = [*_lower_order_terms(design.terms, means)] if has_products else []
        # `centring` has each centred feature as a column over the shifted ones, and `_uncentring`
        # converts coefficients the other way.
        self.centring = self._uncentring = None
        if entries:
            margins, features, shares, signs = zip(*entries, strict=True)
            self.centring, self._uncentring = (
                sparse.csc_array((values, (margins, features)), (len(means),) * 2)
                + sparse.eye_array(len(means), format="csc")
                for values in (np.multiply(shares, signs), shares)
            )
        self.coefficients = self.centred(shifted.T).T

    def centred(self, shifted: Floats) -> Floats:
        """Converts columns of coefficients from the shifted features to the centred ones."""
        if self._uncentring is None:
            return shifted
        # The columns may stop short of the last features, which are in no product.
        return np.asarray(self._uncentring[: len(shifted), : len(shifted)] @ shifted)

    @cached_property
    def matrix(self) -> sparse.csc_array:
        """Each effect of each output, as a column of coefficients on the shifted features."""
        features = np.fromiter(chain.from_iterable(one.features for one in self.groups), np.intp)
        outputs, width = self.coefficients.shape
        ends = np.cumsum([0, *[len(one.features) for one in self.groups] * outputs])
        entries = self.coefficients[:, features].ravel(), np.tile(features, outputs), ends
        matrix = sparse.csc_array(entries, (width, len(ends) - 1))
        return matrix if self.centring is None else sparse.csc_array(self.centring @ matrix)


def _lower_order_terms(
    terms: Sequence[Term], means: Floats
) -> Iterator[tuple[int, int, float, int]]:
    """Multiplies out each centred product, and yields (lower feature, product, share, sign).

    For example, (a − ā)·(b − b̄) = a·b − b̄·a − ā·b + a constant, so the lower feature a has the
    share b̄ and the sign −1. A product is left as it is unless the model has all of its lower
    features.
    """
    features = [*_as_parts(terms)]
    place_of = {parts: place for place, parts in reversed([*enumerate(features)])}
    for place, parts in enumerate(features):
        entries = []
        # The first choice keeps no part, and is a constant. The last is the product itself.
        for keeps in islice(product((False, True), repeat=len(parts)), 1, 2 ** len(parts) - 1):
            lower = place_of.get(tuple(compress(parts, keeps)))
            dropped = [place_of.get((part,), -1) for i, part in enumerate(parts) if not keeps[i]]
            if lower is None or -1 in dropped:
                break
            share = math.prod([means[one] for one in dropped])
            entries.append((lower, place, share, (-1) ** len(dropped)))
        else:
            yield from entries


def _as_parts(terms: Sequence[Term]) -> Iterator[_Parts]:
    known: dict[object, tuple[int, frozenset[str]]] = {}

    def rows_of(factor: Factor) -> tuple[frozenset[str], list[tuple[int, int]]]:
        """A level has the same row whether or not its category leaves a reference level out."""
        key: object = factor
        rows: Iterable[int] = range(factor.width)
        if isinstance(factor, Category):
            key, rows = factor.of, factor.featured.tolist()
        if (identity := known.get(key)) is None:
            identity = known[key] = len(known), frozenset(input_names([Term((factor,), ())]))
        return identity[1], [(identity[0], row) for row in rows]

    for term in terms:
        factors = [*map(rows_of, term.factors)]
        for choice in product(*[rows for _, rows in factors]):
            parts = defaultdict(list)
            for (inputs, _), row in zip(factors, choice, strict=True):
                parts[inputs].append(row)
            yield tuple(sorted([tuple(sorted(part)) for part in parts.values()]))


class RowEffects:
    """Computes rows' effects, as a matrix of (outputs · effects) × rows."""

    def __init__(self, design: Design, decomposition: Decomposition) -> None:
        self._design, self._groups = design, decomposition.groups
        self._tabled = [place for place, group in enumerate(self._groups) if group.tables]
        by_slot = sparse.csr_array(decomposition.matrix.T @ design.expansion.T)
        self._means: Floats = (decomposition.means @ decomposition.matrix)[:, None]
        self._dense = by_slot[:, : design.dense_slots]
        # Few effects read each wide category, so only their values are kept, by code.
        self._coded = []
        for slots in design.coded_slots:
            reading = np.flatnonzero(np.diff((own := by_slot[:, slots]).indptr))
            self._coded.append((reading, own[reading].toarray()))
        # Smooths are interpolated in each output's tables, and each corner adds to one effect.
        if design.interpolation is not None:
            groups, owners = decomposition.groups, design.interpolation.owners
            place_of = {j: place for place, group in enumerate(groups) for j in group.features}
            places = np.array([place_of[own.start] for _, own in design.smooths])[owners]
            entries = np.ones(len(owners)), (places, np.arange(len(owners)))
            self._adding = sparse.csr_array(entries, (len(groups), len(owners)))
            self._tables = design.to_slots(decomposition.coefficients)

    def __call__(self, frame: Frame, size: int) -> Floats:
        codes: Codes = {}
        block = self._design.block(frame, size, codes)
        effects: Floats = self._dense @ block.dense - self._means
        for coded, (reading, by_code) in zip(block.coded, self._coded, strict=True):
            picked = by_code.take(coded.codes, axis=1)
            effects[reading] += picked if coded.values is None else picked * coded.values
        for place in self._tabled:
            for table in self._groups[place].tables:
                effects[place :: len(self._groups)] += table.by_code.take(codes[table])
        if (corners := block.corners) is not None:
            for of_output, table in zip(
                np.split(effects, len(self._tables)), self._tables, strict=True
            ):
                of_output += self._adding @ (table.take(corners.places) * corners.values)
        return effects
