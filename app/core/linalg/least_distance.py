"""The shortest vector that satisfies some linear inequalities."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr, qr_delete, solve_triangular

from app.core.linalg.matrices import length, lengths_of
from app.core.table import Floats

# A unit normal that is this close to the span of the active normals is taken to lie in it.
_DEPENDENCE_TOLERANCE = 1e-10
# A constraint waits for a later round if it is broken by less than this share of the worst one.
_DEFERRED_SHARE = 0.1
_MAX_IDLE_ROUNDS = 30


def least_distance(
    centre: Floats, root: Floats, violated: Callable[[Floats, float], Floats], likely: Floats
) -> tuple[Floats, Floats]:
    """The shortest x for which z = `centre` + `root`·x satisfies every constraint a·z ≥ 0.

    This is the dual active-set method of Goldfarb and Idnani (1983). It starts at x = 0, and adds
    one broken constraint at a time. `violated(z, ‖x‖)` reveals some rows a that z breaks, and the
    `likely` rows are a first guess at the active ones.

    It returns x, and the rows that hold as equalities.
    """
    active = _ActiveSet(likely, root, centre)
    # Each round lengthens x. If several do not, rounding is making the method go in circles.
    farthest, idle = 0.0, 0
    while idle < _MAX_IDLE_ROUNDS:
        distance = length(active.x)
        farthest, idle = max(distance, farthest), (idle + 1) * (distance <= farthest * (1 + 1e-15))
        rows = violated(centre + root @ active.x, distance)
        (normals, bounds), added = _unit_constraints(rows, root, centre), False
        # Adding one constraint often mends its neighbours, so the worst is looked for each time.
        # Slight ones are left to a later round, as most of them would soon be dropped again.
        least_shortfall = _DEFERRED_SHARE * (bounds - normals @ active.x).max(initial=0)
        while (
            len(rows)
            and (shortfalls := bounds - normals @ active.x).max() > least_shortfall * added
        ):
            worst = int(shortfalls.argmax())
            added |= active.add(normals[worst], float(bounds[worst]), rows[worst].copy())
            bounds[worst] = -np.inf
        if not added:
            break
    return active.x, np.reshape(active.rows, (len(active.rows), len(centre)))


def _unit_constraints(rows: Floats, root: Floats, centre: Floats) -> tuple[Floats, Floats]:
    """The constraints as normals·x ≥ bounds, with normals of unit length."""
    normals = rows @ root
    lengths = lengths_of(normals, 1).clip(1e-300)
    return normals / lengths[:, None], -rows @ centre / lengths


class _ActiveSet:
    """The constraints that hold as equalities at `x`. Their normals are the columns of Q·R."""

    def __init__(self, rows: Floats, root: Floats, centre: Floats) -> None:
        """Starts with those of the `rows` that are independent and have positive multipliers."""
        size = root.shape[1]
        normals, bounds = _unit_constraints(rows[:size], root, centre)
        q, self.r = qr(normals.T, mode="economic", check_finite=False)
        self.rows, self._multipliers = [*rows[:size]], np.zeros(len(bounds))
        self._columns = np.empty((size, size), order="F")
        self._columns[:, : len(bounds)] = q
        while True:
            if not (must_drop := np.abs(self.r.diagonal()) < _DEPENDENCE_TOLERANCE).any():
                in_span = solve_triangular(self.r, bounds, trans="T", check_finite=False)
                self._multipliers = solve_triangular(self.r, in_span, check_finite=False)
                if not (must_drop := self._multipliers < 0).any():
                    break
            place = int(np.where(must_drop, self._multipliers, np.inf).argmin())
            self._drop(place)
            bounds = np.delete(bounds, place)
        self.x: Floats = self.q @ in_span

    @property
    def q(self) -> Floats:
        return self._columns[:, : len(self.r)]

    def add(self, normal: Floats, bound: float, row: Floats) -> bool:
        """Moves `x` onto the constraint, and drops those whose multipliers fall to 0 on the way.

        Returns False if it cannot, which happens only to a constraint that rounding has broken.
        """
        multiplier = 0.0
        while True:
            in_span, orthogonal = self._split(normal)
            size = length(orthogonal)
            # A step t raises the new multiplier by t, lowers the others by t·rates, and moves x by
            # t·orthogonal. A full step meets the constraint, and a partial one ends where a
            # multiplier reaches 0.
            rates = (
                solve_triangular(self.r, in_span, check_finite=False) if len(in_span) else in_span
            )
            falling = np.flatnonzero(rates > _DEPENDENCE_TOLERANCE)
            limits = self._multipliers[falling] / rates[falling]
            partial_step = float(limits.min(initial=np.inf))
            full_step = (
                (bound - float(normal @ self.x)) / size**2
                if size > _DEPENDENCE_TOLERANCE
                else np.inf
            )
            if (step := min(full_step, partial_step)) == np.inf:
                return False
            self.x = self.x + step * orthogonal * (size > _DEPENDENCE_TOLERANCE)
            self._multipliers = np.maximum(self._multipliers - step * rates, 0)
            multiplier += step
            if full_step <= partial_step:
                self._append(in_span, orthogonal, size, multiplier)
                self.rows.append(row)
                return True
            self._drop(int(falling[limits.argmin()]))

    def _split(self, normal: Floats) -> tuple[Floats, Floats]:
        """The normal's coordinates in Q, and its part outside Q, by Gram–Schmidt done twice."""
        in_span = normal @ self.q
        orthogonal = normal - self.q @ in_span
        correction = orthogonal @ self.q
        return in_span + correction, orthogonal - self.q @ correction

    def _append(self, in_span: Floats, orthogonal: Floats, size: float, multiplier: float) -> None:
        count = len(self.r)
        self._columns[:, count] = orthogonal / size
        r = np.zeros((count + 1, count + 1), order="F")
        r[:count, :count], r[:count, count], r[count, count] = self.r, in_span, size
        self.r, self._multipliers = r, np.append(self._multipliers, multiplier)

    def _drop(self, place: int) -> None:
        q, r = qr_delete(self.q, self.r, place, which="col", overwrite_qr=True, check_finite=False)
        count = len(self.r) - 1
        self._columns[:, :count], self.r = q[:, :count], np.asarray(r[:count], float)
        self._multipliers = np.delete(self._multipliers, place)
        del self.rows[place]
