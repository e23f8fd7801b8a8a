"""Chooses the smooths' penalties by restricted maximum likelihood (REML).

A penalty is a normal prior. Coefficient j has the variance σⱼ² = Σₖ τₖ·shapeₖⱼ, with one variance
τₖ for each part of each term, so the penalty S is diagonal with Sⱼⱼ = φ/σⱼ². For the summed loss L
and the dispersion φ, the Laplace approximation to the log marginal likelihood is

    V(τ) = −(L(θ) + θᵀSθ/2)/φ + log|S|/2 − log|XᵀWX + S|/2

at the θ that minimizes the penalized loss. The generalized Fellner–Schall update (Wood and Fasiolo,
2017) climbs V by

    τₖ ← τₖ · (Σⱼ shapeₖⱼ·θⱼ²/σⱼ⁴) / (Σⱼ shapeₖⱼ·edfⱼ/σⱼ²)

where edfⱼ is coefficient j's effective degrees of freedom. For a part that stands alone, that is
its sum of squared coefficients over its degrees of freedom. A weak hyperprior adds a little to the
denominator of a term's own variances, which matters when terms are many and rows are few.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from app.core.design.gram import Gram
from app.core.fit.system import System
from app.core.smooths import tuning
from app.core.smooths.terms import SmoothTerm
from app.core.table import Floats

# A part's variance is kept between the first two limits. A parametric column has the variance
# _FLAT, which leaves it all but unpenalized. All three are in units of `SampleFitter.unit`.
_MIN_VARIANCE, _MAX_VARIANCE, _FLAT = 1e-18, 1e3, 1e4


class VarianceComponents:
    """Every term has a variance for each of its parts, and parts of one kind share one more.

    The shared variance lets many inputs that each say little be shrunk alike, as in a ridge.
    """

    def __init__(
        self,
        terms: Sequence[SmoothTerm],
        parametric: int,
        shared: dict[str, float],
        unit: float,
        rows: int,
    ) -> None:
        """The `parametric` columns come first. Updates are written to `shared` and to the terms."""
        self._terms, self._shared, self._parametric, self._unit = terms, shared, parametric, unit
        parts = [part for term in terms for part in term.parts]
        term_variances = np.concatenate([[], *(term.variances for term in terms)])
        self._names = [name for name in tuning.SHARED_PARTS if name in parts]
        members = np.array([[part == name for part in parts] for name in self._names], float)
        members = members.reshape(len(self._names), len(parts))
        for name, is_member in zip(self._names, members, strict=True):
            shared.setdefault(name, float(np.median(term_variances[is_member > 0])) / 2)
        blocks = [np.empty((0, parametric)), *(term.shapes[:, term.used] for term in terms)]
        shapes = sparse.csr_array(sparse.block_diag(blocks))
        # The shapes have a row for each term's own part, and then one for each shared variance.
        self._shapes = sparse.csr_array(sparse.vstack([shapes, sparse.csr_array(members) @ shapes]))
        self._variances = np.append(term_variances, [shared[name] for name in self._names])
        # A variance that the rows determine uses up to one degree of freedom too, which `edf`
        # counts.
        self.edf = 0.0
        hyperprior = np.clip(
            tuning.HYPERPRIOR_PER_TERM * len(terms) / rows, tuning.MIN_HYPERPRIOR, 1
        )
        self._hyperpriors = hyperprior * (np.arange(len(self._variances)) < len(term_variances))
        self._inflation = np.concatenate(
            [np.ones(parametric), *(t.inflation[t.used] for t in terms)]
        )
        self._by_column = self._column_variances()

    @property
    def prior(self) -> Floats:
        """Each column's σ², divided by its variance inflation. See `SmoothTerm.inflation`."""
        return self._by_column / self._inflation

    def update(self, coefficients: Floats, edf: Floats) -> None:
        """Makes one Fellner–Schall update of every part's variance τₖ.

            τₖ ← τₖ · squaresₖ / edfₖ
            squaresₖ = τₖ · Σⱼ shapeₖⱼ·θⱼ²/σⱼ⁴
            edfₖ     = τₖ · Σⱼ shapeₖⱼ·edfⱼ/σⱼ²

        Part k makes up the share τₖ·shapeₖⱼ/σⱼ² of column j's variance, so edfₖ is its share of the
        degrees of freedom. The `coefficients` θ are (outputs × columns), and `edf` is by column.
        """
        variances, column_variances = self._variances, self._by_column
        scaled_squares = ((coefficients / column_variances) ** 2).sum(axis=0)
        squares = variances * (self._shapes @ scaled_squares)
        part_edf = variances * (self._shapes @ (edf / column_variances))
        self.edf = float(np.minimum(part_edf, 1).sum())
        # A hyperprior charges a term's own variance a little more, which favours the shared one.
        part_edf += self._hyperpriors * np.minimum(10 * part_edf, 1)
        updated = variances * np.nan_to_num(squares / part_edf)
        self._variances = updated.clip(_MIN_VARIANCE * self._unit, _MAX_VARIANCE * self._unit)
        self._by_column = self._column_variances()
        start = 0
        for term in self._terms:
            stop = start + len(term.parts)
            term.variances, start = self._variances[start:stop], stop
        self._shared.update(zip(self._names, self._variances[start:].tolist(), strict=True))

    def _column_variances(self) -> Floats:
        """Each column's prior variance σⱼ² = Σₖ τₖ·shapeₖⱼ."""
        columns: Floats = self._variances @ self._shapes + _MIN_VARIANCE * self._unit
        columns[: self._parametric] = _FLAT * self._unit
        return columns


@dataclass(frozen=True)
class Posterior:
    """The coefficients' normal posterior, whose covariance is φ·(XᵀWX + S)⁻¹."""

    gram: Gram
    # The prior has a variance for each column, except those of absorbed levels.
    prior: Floats
    dispersion: float
    # The `gram` has been divided by the rows' total weight, so the penalty must be as well.
    weight: float
    # The `gram` includes the coupling of the classes. See `WorkingRows.coupling`.
    coupling: float

    @property
    def scale(self) -> float:
        """A difference in J divided by this is a difference in log likelihood."""
        return self.dispersion / self.weight

    @cached_property
    def system(self) -> System:
        strengths = self.scale / self.prior
        strengths[0] = 0  # The intercept is not penalized.
        if self.gram.demeaning:
            strengths = np.pad(strengths, (0, self.gram.demeaning.tables.shape[1]))
        return System(self.gram, np.tile(strengths, len(self.gram.dense)))

    @property
    def variances(self) -> Floats:
        """Each coefficient's posterior variance: (outputs × columns)."""
        return self.scale * self.system.variances

    @cached_property
    def edf(self) -> Floats:
        """Each column's effective degrees of freedom, summed over the outputs."""
        return np.asarray(self.system.edf.sum(axis=0) / self.coupling)

    def spread(self, columns: slice, coefficients: Floats) -> float:
        """The standard deviation of some dense columns' effect, with the rows weighted by W."""
        squares = (
            w @ gram[columns, columns] @ w - (w @ gram[columns, 0]) ** 2 / gram[0, 0]
            for w, gram in zip(coefficients, self.gram.dense, strict=True)
        )
        return float(max(sum(squares), 0) ** 0.5)
