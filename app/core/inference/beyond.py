"""What a model does beyond its training rows: its continued curves, and its wider intervals."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from app.core.fit.result import Fit
from app.core.forecasts.tables import fitted_terms
from app.core.formula.expressions import Name, spell
from app.core.formula.extrapolation import Edges, Extrapolation
from app.core.formula.factors import Spline
from app.core.formula.knots import Knots
from app.core.formula.smooth import Smooth
from app.core.formula.terms import simple_factors
from app.core.formula.trends import trends
from app.core.model.calibration import SCORES, Calibration
from app.core.model.effects import groups_of
from app.core.model.predictor import Predictor
from app.core.request.spec import RunSpec

# Beyond the rows, the error grows by this many of the effect's standard deviations for each of the
# input's ranges. A line over evenly spread rows rises by 3.5, and a curve may end more steeply.
_GROWTH = 5.0
# The error stops growing after this many of the input's ranges, or at this size on a log scale.
_MAX_RANGES, _MAX_LOG = 100, 2.0
_ENDLESS = sys.float_info.max


def continued(predictor: Predictor, fit: Fit, spec: RunSpec) -> Predictor:
    """The `predictor` of the fit's training rows, made ready for rows beyond them."""
    edges, later = tuple(_edges(predictor, fit)), fit.later
    if later and fit.smooths and not predictor.intervals and fit.family.link == "identity":
        # The curve passes through every row, so only the forecast's first step shows the noise.
        noise = Calibration((0.0,), SCORES[None] * later.sds[:, 1].mean())
        predictor, later = replace(predictor, calibration=noise), replace(later, narrowing=0.0)
    if (edges or later) and predictor.intervals and spec.intervals != "classical":
        predictor = replace(predictor, extrapolation=Extrapolation(later, edges))
    if fit.later:
        # Every later time is a new level, and the forecast's own error allows for that.
        time = spell(fit.later.knots.of)
        spreads = {name: one for name, one in predictor.level_spreads.items() if name != time}
        predictor = replace(predictor, level_spreads=spreads)
    if fit.continued is None:
        return predictor
    design, added = fit.continued.design_for(fit.problem), fit.continued.shifted[:, len(fit.used) :]
    effects, zeros = predictor.effects, np.zeros_like(added)
    assert effects is not None
    assert effects.level_errors is not None
    assert effects.freedoms is not None
    # The added features are 0 in every training row, so they change no mean and no spread.
    places = {frozenset(one.inputs): place for place, one in enumerate(groups_of(fit.design))}
    order = [places.get(frozenset(one.inputs), -1) for one in groups_of(design)]
    degrees = effects.effect_degrees
    effects = replace(
        effects,
        effect_degrees=None if degrees is None else np.append(degrees, 0)[None, order],
        means=np.hstack([effects.means, zeros]),
        spreads=np.append(effects.spreads, 0)[None, order],
        level_errors=np.hstack([effects.level_errors, zeros]),
        freedoms=np.append(effects.freedoms, 0)[None, order],
    )
    if (identities := predictor.identities) is not None:
        combinations = np.pad(identities.combinations, [(0, 0), (0, added.size)])
        predictor = replace(predictor, identities=replace(identities, combinations=combinations))
    response = predictor.response
    if fit.later and response.maximum is not None:
        response = replace(response, maximum=response.maximum + _forecast_rise(fit))
    return replace(
        predictor,
        response=response,
        terms=tuple(design.terms),
        shifted_coefficients=fit.continued.shifted,
        coefficients=np.hstack([predictor.coefficients, added]),
        effects=effects,
    )


def _forecast_rise(fit: Fit) -> float:
    """The most that the forecast adds to η. A trend may pass the usual limit by this much."""
    assert fit.continued is not None
    added = fit.continued.smooths[len(fit.smooths) :]
    terms = fitted_terms(added, fit.continued.shifted[0, len(fit.used) :])
    return sum(max(one.smooth.at_nodes(one.coefficients[None]).max(), 0.0) for one in terms)


def _edges(predictor: Predictor, fit: Fit) -> Iterator[Edges]:
    """Yields, for each numeric input, its range and how fast the error grows beyond that range.

    A plain least-squares term adds nothing here, because its leverage already widens the interval.
    """
    if predictor.response.classes or predictor.effects is None:
        return
    inputs = {one.name: one for one in predictor.inputs if one.type in ("number", "timestamp")}
    curves = [
        term
        for term in predictor.terms
        for one in term.factors
        if isinstance(one, (Smooth, Spline))
    ]
    followed = dict.fromkeys(trends(curves, inputs), 0.0)
    for one in simple_factors(fit.served.smooths):
        if isinstance(one, Knots) and isinstance(one.of, Name) and one.of.name in followed:
            # A curve that goes on has knots below the rows, and is straight for half of the way.
            reach = ((inputs[one.of.name].min or 0) - one.knots[0]) / 2
            followed[one.of.name] = max(followed[one.of.name], reach)
    variances = dict.fromkeys(
        trends(curves if predictor.uncertainty else predictor.terms, inputs), 0.0
    )
    groups = groups_of(fit.design) if variances else []
    for group, spread in zip(groups, predictor.effects.spreads[0].tolist(), strict=False):
        for name in group.inputs:
            if name in variances:
                variances[name] += spread * spread / len(group.inputs)
    exponentiates = predictor.response.exponentiates
    for name, variance in variances.items():
        low, high = inputs[name].min, inputs[name].max
        if low is None or high is None or not (low < high and 0 < variance < np.inf):
            continue
        height = _GROWTH * variance**0.5
        most = _MAX_LOG if exponentiates else _MAX_RANGES * height
        has_forecast = fit.later and (fit.later.knots.of == Name(name) or name in fit.later.aliases)
        if math.isfinite(rate := height / (high - low)):
            high = _ENDLESS if has_forecast else high
            yield Edges(name, low, high, rate, most, followed.get(name, _ENDLESS))
