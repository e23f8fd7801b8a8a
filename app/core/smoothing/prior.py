"""The variances of the smooths' parts, moved to where the rows are likeliest (REML)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from app.core.smoothing.terms import SmoothTerm
from app.core.table import Floats

# In degrees of freedom: what a term's own variance must earn, beyond the one that it shares. It
# rises to 1 as the terms come to outnumber the rows, when some would fit the noise by chance.
_LEAST_HANDICAP = 0.03

# In the prior's unit: the range of a part's variance, and the variance of a plain feature.
_LEAST, _MOST, _FLAT = 1e-18, 1e3, 1e4
# Those of the inputs' own terms. What a search finds is no guide to what else it might.
_SHARED = ("line", "inner line", "rough", "bend", "gap", "level")


class Prior:
    """Every term has a variance for each of its parts, and like parts share one more.

    The shared one lets many inputs that each say little be shrunk alike, as in a ridge.
    """

    def __init__(
        self,
        terms: Sequence[SmoothTerm],
        plain: int,
        shared: dict[str, float],
        unit: float,
        rows: int,
    ) -> None:
        """The `plain` features come first. `shared` is updated, as the terms' `variances` are."""
        self._terms, self._shared, self._plain, self._unit = terms, shared, plain, unit
        parts = [part for term in terms for part in term.parts]
        own = np.concatenate([[], *(term.variances for term in terms)])
        self._names = [name for name in _SHARED if name in parts]
        members = np.array([[part == name for part in parts] for name in self._names], float)
        members = members.reshape(len(self._names), len(parts))
        for name, among in zip(self._names, members, strict=True):
            shared.setdefault(name, float(np.median(own[among > 0])) / 2)
        blocks = [np.empty((0, plain)), *(term.shapes[:, term.used] for term in terms)]
        shapes = sparse.csr_array(sparse.block_diag(blocks))
        self._shapes = sparse.csr_array(sparse.vstack([shapes, sparse.csr_array(members) @ shapes]))
        self._variances = np.append(own, [shared[name] for name in self._names])
        # How many variances the rows decide.
        self.freedom = 0.0
        handicap = np.clip(3 * len(terms) / rows, _LEAST_HANDICAP, 1)
        self._handicaps = handicap * (np.arange(len(self._variances)) < len(own))
        self._noise = np.concatenate([np.ones(plain), *(term.noise[term.used] for term in terms)])
        self._spread()

    @property
    def allowed(self) -> Floats:
        """Each feature's variance, less where its rows are noisier than the loss supposes."""
        return self._features / self._noise

    def update(self, coefficients: Floats, freedom: Floats) -> None:
        """Fellner and Schall's step: each part's squared coefficients, over its freedom."""
        variances, features = self._variances, self._features
        squares = variances * (self._shapes @ ((coefficients / features) ** 2).sum(axis=0))
        spent = variances * (self._shapes @ (freedom / features))
        self.freedom = float(np.minimum(spent, 1).sum())
        spent += self._handicaps * np.minimum(10 * spent, 1)
        likelier = variances * np.nan_to_num(squares / spent)
        self._variances = likelier.clip(_LEAST * self._unit, _MOST * self._unit)
        self._spread()
        start = 0
        for term in self._terms:
            term.variances = self._variances[start : (start := start + len(term.parts))]
        self._shared.update(zip(self._names, self._variances[start:].tolist(), strict=True))

    def _spread(self) -> None:
        self._features: Floats = self._variances @ self._shapes + _LEAST * self._unit
        self._features[: self._plain] = _FLAT * self._unit
