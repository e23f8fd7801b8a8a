"""What every solver returns: a `Fit`, from which all inference is computed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from app.core.design.block import Linear
from app.core.design.dense_matrix import AnyMatrix
from app.core.design.design import Design
from app.core.design.gram import Gram
from app.core.design.model_matrix import ModelBlock
from app.core.errors import Note
from app.core.families.family import Family, RowCurvature
from app.core.families.fitted import Fitted, FittedValues, Squares
from app.core.fit.constraint import Constraint
from app.core.fit.parametrization import Parametrization, parametrize
from app.core.fit.penalty import Penalty
from app.core.fit.problem import Problem
from app.core.fit.system import System
from app.core.fit.working_model import WorkingModel
from app.core.formula.extrapolation import LaterError
from app.core.formula.factors import Category
from app.core.formula.level_effects import LevelEffects
from app.core.formula.terms import Term, feature_names, networks_in
from app.core.linalg.matrices import (
    dense,
    inverse_of,
    padded,
    principal_submatrix,
    stacked_r_factor,
    times_triangle,
)
from app.core.request.spec import Auto
from app.core.table import Floats, Mask


@dataclass(frozen=True)
class Estimate:
    """All that is needed, beside the problem's own terms, to predict a row."""

    family: Family
    # Each output has a row with the coefficients on the shifted basis, and then those of the
    # smooths.
    shifted: Floats
    smooths: tuple[Term, ...] = ()
    level_effects: tuple[LevelEffects, ...] = ()

    def design_for(self, problem: Problem) -> Design:
        if not (self.smooths or self.level_effects):
            return problem.design
        return Design([*problem.basis.terms, *self.smooths], level_effects=self.level_effects)


@dataclass(frozen=True, kw_only=True)
class Fit(Estimate):
    problem: Problem
    penalty: Penalty
    # `named` holds the named features' coefficients, and `used` marks the features that have one.
    named: Floats
    used: Mask
    # The cost is the final J, which includes the penalty.
    cost: float
    # `matrix` holds the rows that were fitted, and `linear` gives η from one of their blocks.
    matrix: AnyMatrix
    linear: Linear
    # `untested` marks the features whose coefficients have no standard error, such as those that a
    # prior decides.
    untested: Mask
    # The exact solver keeps its parametrization, and its last system if that was at the minimum.
    form: Parametrization | None = None
    system: System | None = None
    # `constraint` holds the monotone constraints, if some of them hold a fit without smooths back.
    constraint: Constraint | None = None
    # REML leaves its working model, each feature's effective degrees of freedom, and φ.
    posterior: WorkingModel | None = None
    edf: Floats | None = None
    dispersion: float | None = None
    # A new level of a shrunk category adds an error to η, whose standard deviation is its spread.
    level_spreads: Mapping[Category, float] = field(default_factory=dict)
    # If the run's groups have effects of their own, the other terms are the model for a new group.
    has_group_effects: bool = False
    # `groups_left_out` is a sample of the rows, each with the η of a fit that left its group out.
    groups_left_out: Fitted | None = None
    # The sums of squares are kept if the R factor holds them more exactly than a pass would.
    squares: Squares | None = None
    not_converged: Note | None = None
    warnings: Sequence[Note] = ()
    # `continued` has the curves carried on beyond the rows, and `later` is the error that time
    # adds.
    continued: Estimate | None = None
    later: LaterError | None = None

    @property
    def served(self) -> Estimate:
        """The estimate that predicts new rows. Any features that it adds come last."""
        return self.continued or self

    @cached_property
    def design(self) -> Design:
        return self.design_for(self.problem)

    @cached_property
    def names(self) -> list[str]:
        return feature_names(self.design.terms) if self.smooths else self.problem.names

    @property
    def is_testable(self) -> bool:
        """Standard errors need a minimum, no given penalty, and no features that were learned."""
        biased = self.penalty.shrinks or self.penalty.splines
        return not (biased or self.not_converged or networks_in(self.problem.basis.terms))

    def parameters(self, clusters: Sequence[str] = ()) -> int:
        """The degrees of freedom that an output uses, less any effects nested in `clusters`."""
        problem = self.problem
        if self.edf is not None:
            count = round(float(self.edf.sum()) / len(self.shifted))
        else:
            count = int(problem.reduced.kept.sum())
            count -= len(self.constraint.active) if self.constraint else 0
            if not self.is_testable:
                count = min(count, int(np.count_nonzero(self.named)))
        return count + (problem.absorption.source.parameters(clusters) if problem.absorption else 0)

    @cached_property
    def fitted(self) -> FittedValues:
        """The fitted values of the training rows."""
        fitted = replace(
            self.matrix.fitted(self.linear),
            parameters=self.parameters(),
            squares=self.squares,
            log_target=self.problem.response.log,
            weight_kind=self.problem.response.weight_kind,
            total_weight=self.problem.reduced.weight,
        )
        return fitted if self.squares else fitted.kept(len(self.shifted))

    def root_dispersion(self) -> float:
        """√φ, or NaN if the rows cannot tell it."""
        if self.dispersion is None:
            return self.family.root_dispersion(self.fitted)
        return float(self.dispersion**0.5)

    def working_model(self, curvature: RowCurvature | None) -> WorkingModel:
        """The weighted least-squares problem at the minimum, with this curvature in its W."""
        working = self.posterior or self._free_working_model(curvature)
        if self.constraint is None:
            return working
        root = working.on_shifted(working.root)[0, self.constraint.monotone.features]
        fixed = self.constraint.fixed_directions(root)
        return replace(working, root=working.root - working.root @ fixed @ fixed.T)

    def _free_working_model(self, curvature: RowCurvature | None) -> WorkingModel:
        problem, absorption = self.problem, self.problem.absorption
        if curvature is None and self.matrix is problem.fitted_matrix:
            # W is then just the rows' weights, as it is in the R factor.
            root, by_level = self._ridge_root() if self.penalty else problem.reduced.inverse, None
            if absorption:
                by_level = absorption.matrix.by_grouping(absorption.demeaning.equations.variances)
            return WorkingModel(self.matrix, None, root[None], level_variances=by_level)

        def weigh(block: ModelBlock) -> Iterable[Floats]:
            return [np.ones(len(block.y))] if curvature is None else curvature(block.fitted(linear))

        form, linear, weight = self._exact_form, self.linear, problem.reduced.weight
        system = self.system if curvature == self.family.row_curvature else None
        system = system or System(form.matrix.gram(weigh, form.outputs), form.objective.ridge)
        working = WorkingModel.of(system, form.matrix, curvature, weight, form.outputs)
        if not (active := self._active).all():
            [root] = System(Gram([principal_submatrix(system.matrix, active)])).roots
            working = replace(working, root=padded(root, active)[None] / weight**0.5)
        return replace(working, to_shifted=form.coordinates.to_shifted)

    @cached_property
    def _exact_form(self) -> Parametrization:
        return self.form or parametrize(self.problem, Auto(), self.penalty).replaced(
            family=self.family
        )

    @property
    def _active(self) -> Mask:
        """The coordinates that a lasso has not set to zero. Leaving one row out changes no zero."""
        form = self._exact_form
        if not self.penalty.l1:
            return np.ones(form.outputs * form.columns, np.bool_)
        return np.asarray(self.named[:, form.coordinates.used] != 0).ravel()

    def _ridge_root(self) -> Floats:
        """A root of (HᵀH + S)⁻¹ on the shifted basis. QR keeps a slight ridge's digits."""
        form, active = self._exact_form, self._active
        to_shifted, ridge, size = form.coordinates.to_shifted, form.ridge_rows, int(active.sum())
        if not size:
            return np.zeros((to_shifted.shape[0], 1))
        if ridge is not None and active.all():
            triangle = form.ridge_factor[:-1, :-1]
        else:
            penalty_rows = 1e-9 * np.eye(size) if ridge is None else dense(ridge)[:, active]
            triangle = stacked_r_factor(form.squared_error.a[:, active], penalty_rows)
        inverse = inverse_of(triangle, np.ones(size, np.bool_)) / self.problem.reduced.weight**0.5
        return times_triangle(to_shifted if active.all() else to_shifted[:, active], inverse)
