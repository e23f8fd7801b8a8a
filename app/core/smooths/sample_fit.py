"""Fits a set of smooths to a sample of the rows, by IRLS, with their penalties chosen by REML.

This is performance iteration (Gu, 1992): XᵀWX is computed once for each fit, and the variances are
updated several times on that working model. Each fit starts from the last one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import cast

import numpy as np

from app.core.data.batches import Sample
from app.core.design.dense_matrix import DenseMatrix
from app.core.design.panel import Panel
from app.core.families.family import Family, RowCurvature
from app.core.families.fitted import Fitted, FittedValues
from app.core.fit.irls import irls
from app.core.fit.objective import MeanLoss, Objective
from app.core.fit.problem import Problem
from app.core.fit.steps import Step
from app.core.formula.terms import categories
from app.core.request.spec import Automatic, RunSpec
from app.core.smooths import tuning
from app.core.smooths.groups import Groups
from app.core.smooths.monotone import constraint_on
from app.core.smooths.reml import Posterior, VarianceComponents
from app.core.smooths.terms import SmoothTerm
from app.core.smooths.truncation import choose_features, feature_budget, split_categories
from app.core.smooths.working_rows import WorkingRows
from app.core.table import Floats, Ints

# A smooth need only be near its minimum compared with its joint sampling error, but a plain
# coefficient is read by itself. This gap in log likelihood leaves such a coefficient about a
# hundredth of a standard error off.
PLAIN_TOLERANCE = 5e-5


@dataclass(frozen=True)
class SampleFit:
    """The result of one fit: its terms, the columns of each, and its coefficients."""

    # The categories that are too wide to be dense come last.
    terms: list[SmoothTerm]
    columns: list[slice]
    # Each output has the whitened parametric columns, then each term's, then any absorbed levels.
    coefficients: Floats
    posterior: Posterior
    # The cost is J, and the gap estimates how far that is above its minimum.
    cost: float
    gap: float
    converged: bool = True


class SampleFitter:
    """Fits one set of terms after another to a sample, and holds the state of the latest fit.

    `refit` sets `fit`, `matrix`, `constraint` and `dispersion`, and three views of the rows.
    `working` has the fit's η, `gram_rows` has the earlier η whose weights built XᵀWX, and
    `out_of_fold` has the η of fits that left each row's group out.
    """

    def __init__(
        self, problem: Problem, sample: Sample, panel: Panel, max_features: int, spec: RunSpec
    ) -> None:
        """The `panel` has the `sample`'s rows."""
        r_factor, design, family = problem.reduced, problem.design, problem.response.family
        self.problem, self.sample, self._spec = problem, sample, spec
        # A term that the run names keeps at least one feature, while the search may drop a term.
        self.keeps_all = not isinstance(spec.featurizer, Automatic)
        self.groups = Groups.of(spec, sample, categories(problem.basis.terms))
        # A postponed term has columns, but no effect until `with_group_effects` fits it.
        self.postponed: list[SmoothTerm] = []
        self.to_shifted = r_factor.inverse[:, r_factor.kept] * r_factor.weight**0.5
        whitened = design.linear(self.to_shifted.T)
        self._parametric = np.hstack([whitened(one) for one, _ in design.blocks(sample.batch())])
        self._absorbed = problem.absorption.source.names if problem.absorption else []
        self._absorbed_df = sum(
            np.count_nonzero(panel.groupings[name].counts) - 1 for name in self._absorbed
        )
        if self._absorbed:
            self._parametric[0] = 0

        # A loss with a kink, such as a quantile's, is fitted in a smoothed form. The constant goes
        # into the offset, so that a large mean costs no digits.
        smoothed, self._constant = family.smoothed(problem.rows.size), problem.null.constant
        if family.quadratic:
            self._constant = float(problem.r_factor.z[0] / problem.r_factor.r[0, 0])
        elif not family.smooth:
            self._constant = smoothed.start(problem.null.rows)
        rows = problem.response.fitted_at(self._constant, sample.frame, sample.rows)
        self._origin, self._outputs = rows.eta[0], family.outputs(penalized=True)
        self._panel = replace(panel, offset=self._origin)
        self.working = WorkingRows(smoothed, replace(rows, eta=rows.eta.repeat(self._outputs, 0)))
        self._estimates_parameter = smoothed.estimates
        self._estimate_parameter()

        self.dispersion = self._null_dispersion = self.working.dispersion(0) or 1.0
        self._min_dispersion = self.working.family.least_dispersion(rows, self.dispersion)
        # Prior variances are measured in a `unit` of about the variance of η that there is to
        # explain.
        self.unit = float(self.dispersion / self.working.curvatures.mean())
        if family.link != "identity":
            self.unit = min(self.unit, 4.0)
        self._budget = feature_budget(sample.rows, self._outputs, max_features - design.width)
        self._shared: dict[str, float] = {}
        # The next fit starts from the last one's coefficients. `_last` has each term's features and
        # coefficients, and `_last_others` has the parametric columns' and absorbed levels'.
        self._last: dict[SmoothTerm, tuple[Ints, Floats]] = {}
        self._last_others: tuple[Floats, Floats] | None = None
        self.fit = self.refit([], 0)

    def refit(
        self,
        terms: Sequence[SmoothTerm],
        updates: int,
        final: bool = False,
        max_features: int = tuning.MAX_FEATURES,
    ) -> SampleFit:
        """Fits the terms, with at most this many REML `updates` of their penalties.

        Each update solves (XᵀWX + S)·θ = XᵀWz for the working response z, and then changes S by
        `VarianceComponents.update`. A fit that is not `final` is a draft, with fewer features and
        no constraints. `max_features` caps the number of features in the curves and interactions.
        """
        dense, wide = self._truncate(terms, final, max_features)
        terms, parametric, working = [*dense, *wide], len(self._parametric), self.working
        ends = [*accumulate((len(term.used) for term in terms), initial=parametric)]
        columns = [*map(slice, ends, ends[1:])]
        is_float32 = self._allows_single_precision(ends[len(dense)])
        self.matrix, self.gram_rows = self._matrix(dense, wide, columns, is_float32), working
        matrix, weight = self.matrix, self._panel.weight
        loss = MeanLoss(working.family, matrix, self._outputs)
        gram = matrix.weighted_gram(working.curvatures * working.coupling)
        components = VarianceComponents(
            terms, parametric, self._shared, self.unit, self.sample.rows
        )
        min_dispersion = max(
            self._null_dispersion * (1e-6 if is_float32 else 1e-14), self._min_dispersion
        )
        # The right side is XᵀWz, for the working response z = η − slope/curvature.
        weighted_z = working.curvatures * (working.rows.eta - self._origin) - working.slopes
        right_side = matrix.transposed_times(weighted_z).ravel() / weight

        self.constraint = None
        if final:
            self.constraint = constraint_on(self._spec, self.problem, self.to_shifted, dense, wide)
        theta = previous = self._warm_start(terms, columns, matrix.width)
        edf = np.full(ends[-1], np.inf)
        # Each round solves for θ under the present penalties, and REML then updates those.
        for update in range(updates + 1):
            self.problem.rows.progress(0)
            posterior = Posterior(gram, components.prior, self.dispersion, weight, working.coupling)
            system, total_edf = posterior.system, posterior.edf.sum() + components.edf
            edf_change, edf = np.abs(posterior.edf - edf).sum(), posterior.edf
            is_last = update == updates or edf_change < tuning.SETTLED * total_edf
            # An exact system solves the working model with no pass over the rows.
            theta = theta if system.is_approximate else system.solve(right_side)
            if is_last or system.is_approximate or self.constraint:
                tolerance = 0.01 + total_edf / (1_000 if is_last else 100)
                if is_last and final and self.has_plain_terms:
                    tolerance = PLAIN_TOLERANCE
                step = _minimize(
                    Objective(loss, system.ridge, constraint=self.constraint),
                    posterior,
                    theta,
                    previous,
                    tolerance,
                )
                theta = step.theta
            if is_last:
                break
            components.update(theta.reshape(self._outputs, -1)[:, : ends[-1]], edf)
            if working.family.quadratic:
                at_theta = self._working_at(theta)
                self.dispersion = max(
                    at_theta.dispersion(total_edf + self._absorbed_df), min_dispersion
                )

        self.working = self._working_at(theta)
        constant = self._update_family(edf.sum())
        self.dispersion = max(
            self.working.dispersion(total_edf + self._absorbed_df), min_dispersion
        )

        # With groups, `out_of_fold` has the η of fits that left each row's group out. Those fits
        # are skipped beside absorbed levels, which have no effect to give to such a group.
        self.out_of_fold = self.working
        if self.groups and not self._absorbed:
            self.out_of_fold = self.groups.out_of_fold(matrix, system, self.gram_rows, self.working)

        coefficients = theta.reshape(self._outputs, -1)
        self._last_others = coefficients[:, :parametric], coefficients[:, ends[-1] :]
        self._last = {
            term: (term.used, coefficients[:, term_columns])
            for term, term_columns in zip(terms, columns, strict=True)
        }
        for term, term_columns in zip(dense, columns, strict=False):
            term.importance = posterior.spread(term_columns, coefficients[:, term_columns])

        # The constant was fitted as an offset, and now joins the intercept or the absorbed levels.
        coefficients = coefficients.copy()
        if self._absorbed:
            coefficients[:, ends[-1] :][:, : matrix.groupings[0].size] += constant
        else:
            coefficients[:, 0] += constant / self.to_shifted[0, 0]
        gap = step.gap or 0.0
        # A gap is harmless up to about the cost of sampling error, edf/2 in log likelihood.
        converged = not gap > (5 + total_edf) * posterior.scale
        self.fit = SampleFit(terms, columns, coefficients, posterior, step.cost, gap, converged)
        return self.fit

    @property
    def has_plain_terms(self) -> bool:
        """Whether the model has unpenalized coefficients, apart from the intercept."""
        return len(self._parametric) > 1

    @property
    def loss(self) -> float:
        """The summed loss that more terms could still reduce. With groups, it is out of fold."""
        return self.out_of_fold.reducible_loss(self.dispersion)

    @property
    def family(self) -> Family:
        """The run's own family, with any parameter as it is now estimated."""
        asked = self.problem.response.family
        return self.working.family if asked.smooth else asked

    @property
    def row_information(self) -> RowCurvature:
        """The W of the covariance. If the family has none for each row, it is the sample's mean."""
        mean = float(self.gram_rows.curvatures.sum() / self.gram_rows.rows.weight)
        return self.family.row_information() or (lambda rows: [np.full(len(rows.y), mean)])

    def _truncate(
        self, terms: Sequence[SmoothTerm], final: bool, max_features: int
    ) -> tuple[list[SmoothTerm], list[SmoothTerm]]:
        """Chooses the features, and gives the dense terms and the wide categories."""
        wide, room = split_categories(terms, self._budget)
        # The final fit of a long table uses all its rows, which support more detail than the
        # sample.
        signal_factor = (
            min(self.problem.rows.size / self.sample.rows, 2)
            if final
            else tuning.DRAFT_SIGNAL_FACTOR
        )
        # A draft has fewer features, but room for two in every term.
        room = min(
            room, max_features if final else max(int(tuning.DRAFT_SHARE * room), 2 * len(terms))
        )
        precision = signal_factor / self.dispersion
        self._measure_inflation(terms)
        monotone = self._spec.signs.keys() if final else set[str]()
        choose_features(
            terms, room, self.working, precision, self._shared, self._last, self.keeps_all, monotone
        )
        return [term for term in terms if len(term.used) and term not in wide], wide

    def _measure_inflation(self, terms: Sequence[SmoothTerm]) -> None:
        """Sets each term's variance inflation, from its design effects or from uneven noise."""
        working = self.working
        for term in terms:
            if self.groups:
                term.inflation = self.groups.design_effects(term, self.out_of_fold, self.dispersion)
            elif self._last and working.family.link != "logit" and not term.category:
                term.inflation = working.variance_inflation(term)
        for term in self.postponed:
            # A huge inflation makes a postponed term's prior variance all but zero, and so its
            # effect.
            term.inflation *= 1e12

    def _matrix(
        self,
        dense: list[SmoothTerm],
        wide: list[SmoothTerm],
        columns: list[slice],
        is_float32: bool,
    ) -> DenseMatrix:
        vars(self).pop("matrix", None)  # The last matrix is freed before the next is written.
        width = len(self._parametric) + sum(len(term.used) for term in dense)
        written: Floats = np.empty(
            (width, self.sample.rows), np.float32 if is_float32 else np.float64
        )
        written[: len(self._parametric)] = self._parametric

        def write(place: int) -> None:
            places = [basis.place for basis in dense[place].bases]
            dense[place].smooth().write_at(places, written[columns[place]])

        list(self.problem.rows.workers.each(self.sample.rows * 25)(write, range(len(dense))))
        codes, sizes = [term.cells() for term in wide], [len(term.used) for term in wide]
        return DenseMatrix(
            self._panel, lambda _: (written, codes), width, sizes, self._absorbed, True
        )

    def _working_at(self, theta: Floats) -> WorkingRows:
        eta = self.matrix.eta(self.matrix.linear(theta.reshape(self._outputs, -1)))
        return WorkingRows(self.working.family, replace(self.working.rows, eta=eta))

    def _update_family(self, edf: float) -> float:
        """Estimates any parameter of the family after a fit, and returns the model's constant."""
        if (asked := self.problem.response.family).smooth:
            self._estimate_parameter()
            return self._constant
        # The fit draws rows onto the loss's kink, so its own errors show far too little noise, and
        # too few of them lie in the tail. Leave-one-out errors are used instead.
        loo_rows = self.working.leave_one_out(edf, self.gram_rows.curvatures.mean())
        centred = loo_rows.eta + _best_shift(self.gram_rows.family, loo_rows)
        self._estimate_parameter(replace(loo_rows, eta=centred))
        return self._constant + _best_shift(asked, loo_rows)

    def _estimate_parameter(self, loo_rows: Fitted | None = None) -> None:
        if self._estimates_parameter:
            family, rows = self.working.family, self.working.rows
            value = family.estimate(FittedValues.of(loo_rows or rows, self._panel.rows), None)
            self.working = WorkingRows(family.with_parameter(value), rows, loo_rows)

    def _allows_single_precision(self, features: int) -> bool:
        """Whether single precision, which is twice as quick, loses nothing beside the noise."""
        return (
            self.sample.rows * features**2 > 1e8
            and len(self._parametric) == 1
            and not self._absorbed
            and self.dispersion > 1e-4 * self._null_dispersion
            and all(1e-20 < size < 1e20 for size in (self.unit, self.dispersion))
        )

    def _warm_start(self, terms: Sequence[SmoothTerm], columns: list[slice], width: int) -> Floats:
        """The last fit's coefficients, for the columns that this fit shares with it."""
        coefficients = np.zeros((self._outputs, width))
        if self._last_others is not None:
            parametric, levels = self._last_others
            coefficients[:, : parametric.shape[1]] = parametric
            coefficients[:, width - levels.shape[1] :] = levels
        for term, term_columns in zip(terms, columns, strict=True):
            if term in self._last:
                used, values = self._last[term]
                _, before, now = np.intersect1d(used, term.used, True, return_indices=True)
                coefficients[:, term_columns.start + now] = values[:, before]
        return coefficients.ravel()


def _minimize(
    objective: Objective, posterior: Posterior, theta: Floats, previous: Floats, tolerance: float
) -> Step:
    """Runs IRLS on the posterior's system, to within `tolerance` of the best log likelihood.

    The working model's solution θ can overshoot, and by far under a log link. So IRLS starts from
    the best of θ, the `previous` fit and the constant.
    """
    starts = [np.zeros_like(theta), previous, theta]
    if not cast(MeanLoss, objective.loss).family.quadratic:
        theta = min(starts, key=lambda one: np.nan_to_num(objective.evaluate(one)[0], nan=np.inf))
    for done, step in enumerate(
        islice(irls(objective, theta, posterior.system, reweights=False), 30)
    ):
        if (step.gap or 0) < (tolerance if done else 0.01) * posterior.scale:
            break
    return step


def _best_shift(family: Family, rows: Fitted) -> float:
    """The constant that is best added to every row's η."""
    return family.start(replace(rows, offset=rows.eta[0]))
