"""Chooses robust standard errors where the classical ones would be wrong and none were stated."""

from dataclasses import replace

import numpy as np

from app.core.errors import Note, quoted
from app.core.families.fitted import joined
from app.core.families.proportion import Proportion
from app.core.fit.result import Fit
from app.core.request.plan import Plan
from app.core.request.spec import Automatic

# Weights are not precisions if the classical variance is too small by the factor _DESIGN_EFFECT, at
# which a 5% test rejects 9% of true nulls. Their rank correlation with the squared residuals must
# also have a z score above _DESIGN_Z.
_DESIGN_EFFECT, _DESIGN_Z = 1.35, 3


def with_default_errors(plan: Plan, fit: Fit) -> Plan:
    """The plan with the standard errors that the fit calls for, and a warning that says why."""
    spec = plan.spec
    if spec.robust or fit.not_converged:
        return plan
    reason = None
    if spec.weight_kind != "sampling":
        reason = _overdispersion(fit) or _missing_trials(fit) or _weights_not_precisions(plan, fit)
        if reason is None:
            return plan
    # `auto` tests no coefficient, and the bands of smooths use a dispersion that allows for this.
    keeps_posterior = fit.posterior is not None and (
        isinstance(spec.featurizer, Automatic) or fit.posterior.is_approximate
    )
    if not fit.is_testable:
        consequence = ""
    elif plan.request.states_errors and not fit.posterior:
        consequence = (
            " The classical standard errors that were asked for are therefore wrong. Leave "
            "`standard_errors` out to get robust ones."
        )
    elif plan.request.states_errors or keeps_posterior:
        consequence = " The standard errors and bands use the estimated dispersion."
    else:
        kind = "hc1" if spec.absorb else "hc3"
        spec = spec.model_copy(update={"standard_errors": kind})
        consequence = f" The standard errors are therefore the robust ones, `{kind}`."
    notes = [Note(reason.code, reason.detail + consequence)] if reason else []
    return replace(plan, spec=spec, warnings=[*plan.warnings, *notes])


def _overdispersion(fit: Fit) -> Note | None:
    if (dispersion := fit.family.overdispersion(fit.fitted)) is None:
        return None
    detail = (
        f"The target varies {dispersion:.3g} times as much as the family `{fit.family.kind}` allows"
    )
    other = ", so `negative_binomial` may suit it better" * (fit.family.link == "log")
    return Note("overdispersed", f"{detail}{other}.")


def _missing_trials(fit: Fit) -> Note | None:
    """Shares without their trials are a fractional logit (Papke and Wooldridge, 1996)."""
    if not isinstance(fit.family, Proportion) or fit.problem.response.weights:
        return None
    if not fit.fitted.totals(lambda rows: [rows.y * (1 - rows.y)])[1]:
        return None
    detail = "No `weights` give the numbers of trials, so the variance of a share is not known."
    return Note("unknown_trials", detail)


def _weights_not_precisions(plan: Plan, fit: Fit) -> Note | None:
    """Notes weights that were taken as precisions, though heavy rows are no less noisy."""
    family, name = fit.family, fit.problem.response.precision_column
    if (
        not name
        or plan.request.weight_kind
        or not (family.estimates_dispersion or family.link == "identity")
    ):
        return None
    rows = joined(fit.fitted.sample)
    squares = family.residuals(rows).standardized ** 2
    if not rows.mean(squares) > _DESIGN_EFFECT * squares.mean():
        return None
    # Spearman's correlation is 0 if the standardized residuals all have one variance.
    order = np.random.default_rng(0).permutation(len(squares))
    ranks = np.array([rows.weights, squares])[:, order].argsort().argsort()
    if not np.asarray(np.corrcoef(ranks))[0, 1] * len(squares) ** 0.5 > _DESIGN_Z:
        return None
    detail = (
        f"Rows with a large weight in {quoted(name)} are noisier than precision weights imply. If "
        'they are survey weights, set "weight_kind": "sampling".'
    )
    return Note("weights_not_precisions", detail)
