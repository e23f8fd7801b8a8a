"""Warnings about a model of logs that converged, but is surely not what its user meant."""

import re

import numpy as np

from app.core.design.model_matrix import ModelBlock, ModelMatrix
from app.core.errors import Note, listed, quoted
from app.core.families.fitted import joined
from app.core.fit.result import Fit
from app.core.formula.expressions import spell
from app.core.formula.terms import owners
from app.core.table import Floats

# No training row should be predicted above this many times the largest target.
_MOST_PLAUSIBLE = 10
# An offset whose text matches this has had its log taken, in the expression or in the column.
_LOGGED = re.compile(r"log|(?<![a-z])ln", re.IGNORECASE)


def exposure_not_logged(fit: Fit) -> list[Note]:
    """Notes an offset that is never negative, and whose log would fit the rows better."""
    response, family = fit.problem.response, fit.family
    if not response.log_exposure:
        return []
    name, rows = spell(response.log_exposure), joined(fit.fitted.sample)
    if _LOGGED.search(name) or np.min(rows.offset) < 0 or np.ptp(rows.offset) == 0:
        return []
    rows = rows.take(np.asarray(rows.offset) > 0)
    given, family = np.asarray(rows.offset), family.for_rows(rows)

    def loss(eta: Floats) -> float:
        """The mean loss after the intercept has been fitted again."""
        if response.log:
            constant = rows.mean(rows.y - eta)
        else:
            constant = np.log(rows.total(rows.y) / rows.total(np.exp(eta)))
        return rows.mean(family.loss(rows.y, eta[None] + constant)[0])

    # Features may have made up for the wrong offset, so its log is tried without them too.
    as_given = min(loss(rows.eta[0]), rows.mean(family.loss(rows.y, rows.eta)[0]))
    logged = min(loss(rows.eta[0] - given + np.log(given)), loss(np.log(given)))
    # The gain must be about one unit of log likelihood.
    if not logged < as_given * (1 - 2 / len(given)):
        return []
    detail = (
        f"The offset {quoted(name)} is added to the log of the prediction as it is, but it looks "
        f'like an exposure, and its log fits the rows better. Set "offset": "log({name})".'
    )
    return [Note("exposure_not_logged", detail)]


def implausible_fit(fit: Fit) -> list[Note]:
    """Notes a training row that is predicted far above every target, and names the cause."""
    response = fit.problem.response
    if not response.exponentiates:
        return []
    eta, y = np.max(fit.fitted.map(lambda rows: (rows.eta.max(), rows.y.max())), axis=0)
    largest = np.exp(y) if response.log else y
    if not np.exp(eta) > _MOST_PLAUSIBLE * largest > 0:
        return []
    names = _largest_contributors(fit)
    cause = "the offset or an absorbed effect is extreme. Check that the offset is a log"
    if names:
        cause = (
            f"{listed([*map(quoted, names)])} is far from its usual values, and its effect is "
            f"exponential. Use a feature such as `log({names[0]})` or `log1p({names[0]})`, or the "
            "featurizer `auto`"
        )
    detail = (
        f"The model predicts {np.exp(eta):.3g} for one of its own training rows, though the "
        f"largest target is {largest:.3g}. In that row, {cause}."
    )
    return [Note("implausible_fit", detail)]


def _largest_contributors(fit: Fit) -> list[str]:
    """The inputs of the term that adds the most to the largest fitted value."""
    design = fit.design
    matrix = ModelMatrix(design, fit.problem.response, fit.problem.rows)
    linear, features = matrix.linear(fit.shifted), design.picking(range(design.width))

    def highest(block: ModelBlock) -> tuple[float, Floats]:
        row = (eta := block.eta(linear)[0]).argmax(keepdims=True)
        return eta.max(), features(block.features.take(row))[:, 0]

    _, values = max(matrix.map(highest), key=lambda found: found[0])
    # The numbers are centred, so each term's contribution is measured from a typical row.
    by_term = np.bincount(owners(design.terms), fit.shifted[0] * values)[fit.problem.intercept :]
    if not by_term.max(initial=0) > 1:
        return []
    return design.terms[fit.problem.intercept + int(by_term.argmax())].inputs
