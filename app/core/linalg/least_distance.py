"""The shortest vector that satisfies some linear inequalities."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr_delete, solve_triangular

from app.core.linalg.matrices import length, lengths_of
from app.core.table import Floats

# A unit normal that is this close to the span of the active normals is taken to lie in it.
_DEPENDENT = 1e-10
_MAX_ROUNDS = 5_000


def least_distance(
    centre: Floats, root: Floats, violated: Callable[[Floats, float], Floats], likely: Floats
) -> tuple[Floats, Floats]:
    """The shortest x for which z = `centre` + `root`·x satisfies every constraint a·z ≥ 0.

    This is the dual active-set method of Goldfarb and Idnani (1983). It starts at x = 0, and adds
    one broken constraint at a time. `violated(z, ‖x‖)` reveals some rows a that z breaks, and the
    `likely` rows are tried before those. It returns x, and the rows that hold as equalities.
    """
    active = _ActiveSet(root.shape[1])
    for done in range(_MAX_ROUNDS):
        rows = violated(centre + root @ active.x, length(active.x)) if done else likely
        normals = rows @ root
        lengths = lengths_of(normals, 1).clip(1e-300)
        normals, bounds, added = normals / lengths[:, None], -rows @ centre / lengths, False
        # Adding one constraint often mends its neighbours, so the worst is looked for each time.
        while len(bounds) and (shortfalls := bounds - normals @ active.x).max() > 0:
            worst = int(shortfalls.argmax())
            added |= active.add(normals[worst], float(bounds[worst]), rows[worst].copy())
            bounds[worst] = -np.inf
        if done and not added:
            return active.x, np.reshape(active.rows, (len(active.rows), len(centre)))
    raise ArithmeticError("The active-set method did not end.")


class _ActiveSet:
    """The constraints that hold as equalities at `x`. Their normals are the columns of Q·R."""

    def __init__(self, size: int) -> None:
        self.x, self._multipliers = np.zeros(size), np.empty(0)
        self._columns = np.empty((size, size), order="F")
        self.r: Floats = np.empty((0, 0))
        self.rows: list[Floats] = []

    @property
    def q(self) -> Floats:
        return self._columns[:, : len(self.r)]

    def add(self, normal: Floats, bound: float, row: Floats) -> bool:
        """Moves `x` onto the constraint, and drops those whose multipliers fall to 0 on the way.

        Returns False if it cannot, which happens only to a constraint that rounding has broken.
        """
        multiplier = 0.0
        while True:
            inside, outside = self._split(normal)
            size = length(outside)
            # The new multiplier grows by t as the others fall by t·rates and x moves by t·outside.
            rates = solve_triangular(self.r, inside, check_finite=False) if len(inside) else inside
            falling = np.flatnonzero(rates > _DEPENDENT)
            limits = self._multipliers[falling] / rates[falling]
            to_drop = float(limits.min(initial=np.inf))
            to_reach = (bound - float(normal @ self.x)) / size**2 if size > _DEPENDENT else np.inf
            if (step := min(to_reach, to_drop)) == np.inf:
                return False
            self.x = self.x + step * outside * (size > _DEPENDENT)
            self._multipliers = np.maximum(self._multipliers - step * rates, 0)
            multiplier += step
            if to_reach <= to_drop:
                self._append(inside, outside, size, multiplier)
                self.rows.append(row)
                return True
            self._drop(int(falling[limits.argmin()]))

    def _split(self, normal: Floats) -> tuple[Floats, Floats]:
        """The normal's coordinates in Q, and its part outside Q, by Gram–Schmidt done twice."""
        inside = normal @ self.q
        outside = normal - self.q @ inside
        again = outside @ self.q
        return inside + again, outside - self.q @ again

    def _append(self, inside: Floats, outside: Floats, size: float, multiplier: float) -> None:
        count = len(self.r)
        self._columns[:, count] = outside / size
        r = np.zeros((count + 1, count + 1), order="F")
        r[:count, :count], r[:count, count], r[count, count] = self.r, inside, size
        self.r, self._multipliers = r, np.append(self._multipliers, multiplier)

    def _drop(self, place: int) -> None:
        q, r = qr_delete(self.q, self.r, place, which="col", overwrite_qr=True, check_finite=False)
        count = len(self.r) - 1
        self._columns[:, :count], self.r = q[:, :count], np.asarray(r[:count], float)
        self._multipliers = np.delete(self._multipliers, place)
        del self.rows[place]
