"""The covariance of the coefficients, from a fit's working model.

The bread is B = (XᵀWX + S)⁻¹, and the model-based covariance is φ·B. The sandwich estimator (Huber,
1967; White, 1980) is B·M·B. Its meat M = Σ s·sᵀ sums the outer products of the scores s, which are
gradients of the loss. It holds even if the family is wrong about the noise. `row_scores` takes a
score for each row, and `clusters` takes one for each cluster.

Beside smooths, M also gets φ·S, which allows for the penalty's bias as the posterior does. Every
covariance is kept as a square root, which loses half as many digits. With B = R·Rᵀ for the working
model's root R, the meat is computed as RᵀMR, and `_sandwich` returns R·(RᵀMR)^½.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.errors import InvalidError, quoted
from app.core.families.fitted import Fitted
from app.core.fit.result import Fit
from app.core.fit.working_model import WorkingModel
from app.core.formula.factors import Category, Number
from app.core.formula.terms import owners
from app.core.inference.clusters import cluster_sums
from app.core.inference.few_clusters import correction
from app.core.inference.row_scores import row_meat
from app.core.linalg.matrices import lengths_of, product_lengths
from app.core.request.spec import RunSpec
from app.core.table import Floats, Mask

# Levels of wide categories are checked for few clusters only up to this many rows × coefficients.
_MAX_CHECKED_VALUES, _WIDE_TERM = 30_000_000, 50


@dataclass(frozen=True)
class Covariance:
    """The shifted coefficients' covariance is `scale`²·root·rootᵀ."""

    # The root is (outputs × features × any). It leaves out the levels of wide shrunk categories.
    root: Floats
    scale: float
    # The standard errors are the named coefficients', as (outputs × features). NaN means none.
    errors: Floats
    # The degrees of freedom are those of Student's t, and are infinite for the normal distribution.
    degrees_of_freedom: float
    # Only a cluster-robust covariance has a number of clusters.
    clusters: int | None = None
    # A coefficient that `few_clusters` corrected has degrees of freedom of its own, and an error
    # that grew by its `inflation`. Both have the shape of `errors`, and the degrees of freedom are
    # NaN where nothing was corrected.
    own_degrees: Floats | None = None
    inflation: Floats | None = None

    def correction_of(self, features: Mask | list[int]) -> tuple[float, float]:
        """The factor for the root of these features, and their degrees of freedom.

        A test or a band of several coefficients takes the most cautious of their corrections.
        """
        if self.own_degrees is None or self.inflation is None:
            return 1.0, self.degrees_of_freedom
        degrees, inflation = self.own_degrees[:, features], self.inflation[:, features]
        if not (corrected := np.isfinite(degrees)).any():
            return 1.0, self.degrees_of_freedom
        return np.where(corrected, inflation, 1).max(), degrees[corrected].min()


def covariance_of(fit: Fit, spec: RunSpec) -> Covariance | None:
    """The covariance that the run asks for, or None if the rows cannot estimate it."""
    family, scale = fit.family, fit.root_dispersion()
    if not math.isfinite(scale):
        return None
    # The pinball loss weighs a row by w, while the density of its noise grows only as √w.
    has_precisions = bool(fit.problem.response.precision_column)
    is_weighted_quantile = has_precisions and not (family.smooth or fit.smooths)
    curvature = family.sensitivity(fit.fitted) if spec.robust else family.row_information()
    if is_weighted_quantile and not spec.robust:
        curvature = _root_precisions
    working = fit.working_model(curvature)
    if working.is_singular or (spec.robust and working.is_approximate):
        return None

    # The scores of least squares are divided by √φ, so that their squares do not overflow.
    unit = scale if family.quadratic and scale else 1.0
    dispersion, untested = (scale / unit) ** 2, fit.untested
    if spec.clusters:
        return _clustered(fit, working, spec.clusters, unit, dispersion)
    if spec.robust or is_weighted_quantile:
        # The covariance is the sandwich B·M·B, with a score for each row.
        kind = "constant" if spec.standard_errors == "classical" else spec.standard_errors
        meat = row_meat(fit, working, unit, kind)
        if not np.isfinite(meat.matrix).all():
            return None
        root = _sandwich(working, meat.matrix, dispersion)
        untested = untested | _depends_on_unit_leverage(fit, working, meat.unit_leverage)
        if spec.robust:
            scale = unit  # The meat has measured the noise, so φ is not needed.
    else:
        # The covariance is the model-based φ·B.
        bread_root = working.root if working.marginal_root is None else working.marginal_root
        root = working.on_shifted(bread_root)

    errors = np.where(untested, np.nan, scale * _standard_errors(fit, root))
    # Smooths keep at least one residual degree of freedom.
    residual_df = fit.fitted.residual_df or (1 if fit.smooths else 0)
    return Covariance(
        root, scale, errors, float(residual_df if family.estimates_dispersion else math.inf)
    )


def _root_precisions(rows: Fitted) -> list[Floats]:
    return [np.asarray(rows.root_precisions)]


def _clustered(
    fit: Fit, working: WorkingModel, names: Sequence[str], unit: float, dispersion: float
) -> Covariance | None:
    """The cluster-robust covariance CR1, corrected for the coefficients that rest on few clusters.

    As in fixest and Stata, the meat is multiplied by G/(G − 1)·(n − 1)/(n − K). There are G
    clusters, n cases, and K coefficients and absorbed effects.
    """
    checked = _checked_coefficients(fit)
    contrasts = _named(fit, working.on_shifted(working.root))[np.nonzero(checked)]
    lengths = lengths_of(contrasts, 1)
    contrasts = contrasts.T / lengths
    meat, clusterings = cluster_sums(fit, working, names, unit, contrasts)
    count = min(one.count for one in clusterings)
    if count < 2:
        raise InvalidError(
            "too_few_clusters",
            f"Every row that is fitted has the same {' or '.join(map(quoted, names))}, and "
            "`cluster` needs at least two clusters. Name another column, or leave `cluster` out.",
            "cluster",
        )
    cases = fit.fitted.cases
    residual_df = cases - len(fit.shifted) * fit.parameters(names)
    if residual_df <= 0 or not np.isfinite(meat).all():
        return None
    factor = count / (count - 1) * (cases - 1) / residual_df
    # At the minimum the scores add up to zero, so G clusters span only G − 1 directions.
    rank = count - 1 if len(names) == 1 else None
    root = _sandwich(working, factor * meat, dispersion, rank, fit if len(names) == 2 else None)
    errors = np.where(fit.untested, np.nan, unit * _standard_errors(fit, root))
    degrees = count - 1 if fit.family.estimates_dispersion else math.inf
    own_degrees, inflation = np.full((2, *errors.shape), np.nan)
    if checked.any():
        usual = (errors[checked] / unit / lengths) ** 2
        cr2 = correction(fit, working, clusterings, contrasts, usual, factor, unit)
        own_degrees[checked] = np.where(cr2.is_needed, cr2.degrees, np.nan)
        inflation[checked] = np.sqrt(cr2.variance / usual)
        corrected_errors = unit * lengths * np.sqrt(cr2.variance)
        errors[checked] = np.where(cr2.is_needed, corrected_errors, errors[checked])
    return Covariance(root, unit, errors, degrees, count, own_degrees, inflation)


def _checked_coefficients(fit: Fit) -> Mask:
    """The coefficients that have tests, as far as it is affordable to check their clusters."""
    outputs, terms = len(fit.shifted), fit.design.terms
    checked = fit.used & ~fit.untested
    if fit.fitted.rows * outputs**2 * np.count_nonzero(checked) > _MAX_CHECKED_VALUES:
        checked &= np.array([term.width <= _WIDE_TERM for term in terms])[owners(terms)]
    return np.tile(checked, (outputs, 1))


def _sandwich(
    working: WorkingModel,
    meat: Floats,
    dispersion: float,
    rank: int | None = None,
    two_way: Fit | None = None,
) -> Floats:
    """A root of the sandwich B·M·B, on the shifted basis.

    The `meat` is RᵀMR, where B = R·Rᵀ. With its eigendecomposition U·Λ·Uᵀ, the root is R·U·√Λ.
    Eigenvalues that are only rounding are dropped, as are any beyond the meat's known `rank`. A
    meat that is clustered two ways can have negative ones, and mending those needs its fit,
    `two_way`.
    """
    bread_root = working.on_shifted(working.root)
    if working.penalty_root is not None:
        meat, rank = meat + dispersion * working.penalty_root.T @ working.penalty_root, None
    eigenvalues, eigenvectors = np.linalg.eigh(meat)
    if two_way and eigenvalues[0] < -1e-12 * eigenvalues[-1]:
        return _nearest_semidefinite(two_way, bread_root, meat)
    kept = eigenvalues > 1e-15 * eigenvalues.max(initial=0)
    kept[: max(len(eigenvalues) - (rank or len(eigenvalues)), 0)] = False
    return np.asarray(bread_root @ (eigenvectors[:, kept] * np.sqrt(eigenvalues[kept])))


def _nearest_semidefinite(fit: Fit, bread_root: Floats, meat: Floats) -> Floats:
    """A root of a two-way covariance whose negative eigenvalues are set to zero, as fixest does.

    The result depends on the basis, and fixest's is that of the named coefficients.
    """
    named, width = _named(fit, bread_root), fit.problem.basis.width
    if fit.level_effects:
        named[:, 0] = 0  # fixest has no intercept beside absorbed effects.
    stacked = np.vstack([*named])
    eigenvalues, eigenvectors = np.linalg.eigh(stacked @ meat @ stacked.T)
    positive = eigenvalues > 0
    root = eigenvectors[:, positive] * np.sqrt(eigenvalues[positive])
    root = root.reshape(*named.shape[:2], -1)
    for output_root in root:
        output_root[:width] = fit.problem.basis.from_named @ output_root[:width]
    return np.asarray(root)


def _depends_on_unit_leverage(fit: Fit, working: WorkingModel, unit_leverage: Floats) -> Mask:
    """The coefficients that depend on a row of leverage 1, such as a level's only row."""
    named = _named(fit, working.on_shifted(working.root))
    named /= np.array([lengths_of(one, 1) for one in named])[..., None]
    return np.asarray(np.einsum("kij,kij->ki", named @ unit_leverage, named) > 1e-9)


def _named(fit: Fit, root: Floats) -> Floats:
    """Converts a root of the shifted coefficients' covariance into one of the named ones'."""
    basis = fit.problem.basis
    if root.shape[1] == basis.width:
        return np.array([basis.to_named @ one for one in root])
    return np.concatenate([_named(fit, root[:, : basis.width]), root[:, basis.width :]], axis=1)


def _standard_errors(fit: Fit, root: Floats) -> Floats:
    """The lengths of the parametric coefficients' rows of a root. A smooth's are left as NaN."""
    basis, errors = fit.problem.basis, np.full_like(fit.shifted, np.nan)
    for output_errors, rows in zip(errors, root, strict=True):
        output_errors[: basis.width] = product_lengths(basis.to_named, rows[: basis.width])
    return errors


def variance_root(fit: Fit) -> Floats:
    """A sparse matrix F with FᵀF = (XᵀX)⁻¹ on the shifted basis, for prediction intervals.

    R⁻ᵀ would do, but for a category of 1,000 levels it has half a million entries. No row has two
    levels, so given the other coefficients the levels' are independent: their part of F is
    diagonal.
    """
    if fit.constraint:
        return np.asarray(fit.working_model(None).root[0].T)
    r_factor, terms = fit.problem.r_factor, fit.problem.basis.terms
    disjoint = [
        term.width * all(isinstance(f, Number | Category) for f in term.factors) for term in terms
    ]
    widest = int(np.argmax(disjoint))
    if disjoint[widest] < 100:
        return r_factor.inverse.T
    levels = np.repeat(np.arange(len(terms)) == widest, [term.width for term in terms])
    others = np.linalg.qr(r_factor.inverse[r_factor.kept & ~levels].T)[0]
    places = np.flatnonzero(r_factor.kept & levels)
    root = np.zeros((np.count_nonzero(r_factor.kept), len(levels)))
    root[np.arange(len(places)), places] = 1 / lengths_of(r_factor.r, 0)[places]
    root[len(places) :] = (r_factor.inverse @ others).T
    return root
