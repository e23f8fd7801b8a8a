"""Each family against finite differences, statsmodels, glum and a linear program."""

from itertools import combinations_with_replacement
from types import SimpleNamespace
from typing import get_args

import glum
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, stats

from app.core.errors import InvalidError
from app.core.families import NamedFamily, family_of_classes
from app.core.families.fitted import Fitted
from app.core.families.negative_binomial import NegativeBinomial
from app.core.model.predict import Predicting
from tests.core.in_process import Recorder, column, columns, fitted, frame_of

LOG = sm.families.links.Log()
PEERS = {
    "poisson": ({}, sm.families.Poisson()),
    "negative_binomial": ({"theta": 2.5}, sm.families.NegativeBinomial(alpha=0.4)),
    "gamma": ({}, sm.families.Gamma(LOG)),
    "tweedie": ({"power": 1.3}, sm.families.Tweedie(LOG, 1.3)),
}
KINDS = [*PEERS, "quantile", "huber"]


def sample(kind, rows=400, level=1.0, seed=0):
    """Badly scaled inputs, and a target of that kind whose mean is about exp(`level`)."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(rows, 3))
    eta = z @ [0.5, -0.3, 0] + level
    mean = np.exp(eta)
    y = {
        "poisson": lambda: random.poisson(mean),
        "negative_binomial": lambda: random.poisson(mean * random.gamma(2.5, 0.4, rows)),
        "gamma": lambda: mean * random.gamma(2, 0.5, rows),
        "tweedie": lambda: random.gamma(random.poisson(mean**0.7) * 2, mean**0.3 / 2),
    }.get(kind, lambda: 10 * eta + random.standard_t(2, rows) * (2 + z[:, 0] / 2))()
    return z * [1e-4, 1, 1e4] + [0, 100, 0], y * 1.0


def family(kind):
    return {"kind": kind, **PEERS.get(kind, [{}])[0]}


def every_family():
    named = [kind() for kind in get_args(NamedFamily)]
    return [one.with_parameter(1.7) if one.estimates else one for one in named] + [
        family_of_classes(count) for count in (2, 4)
    ]


@pytest.mark.parametrize("one", every_family(), ids=lambda one: one.kind)
def test_derivatives_match_finite_differences(one):
    random = np.random.default_rng(0)
    y = random.integers(0, one.outputs() + 1, 50) * (1.0 if one.link == "logit" else 2.7)
    y = np.where(one.takes(y), y, 0.3)
    eta = random.normal(0, 2, (one.outputs(), len(y)))
    nudges = 1e-6 * np.eye(len(eta))[..., None]
    up, down = ([one.loss(y, eta + sign * h) for h in nudges] for sign in (1, -1))
    slopes = [(a[0] - b[0]) / 2e-6 for a, b in zip(up, down, strict=True)]
    np.testing.assert_allclose(one.loss(y, eta)[1], slopes, atol=1e-7, rtol=1e-7)
    np.testing.assert_allclose(one.slopes(y, eta), slopes, atol=1e-7, rtol=1e-7)
    pairs = combinations_with_replacement(range(len(eta)), 2)
    curves = [(up[k][1][other] - down[k][1][other]) / 2e-6 for k, other in pairs]
    np.testing.assert_allclose([*one.curvature(y, eta)], curves, atol=1e-7, rtol=1e-7)
    assert np.max(curves) <= one.max_curvature + 1e-7


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize(
    ("rows", "level", "extras"),
    [(300, 1, False), (300, 1, True), (300, 15, True), (3_000, -4, False), (30_000, 0, True)],
    ids=["plain", "weights and offset", "millions", "mostly zeros", "long"],
)
def test_log_links_match_statsmodels(kind, rows, level, extras):
    x, y = sample(kind, rows, level)
    w, exposure = np.random.default_rng(1).uniform(0.5, 2, (2, rows))
    data, spec, given = columns(x, y), {}, {}
    if extras:
        data, spec = data | {"w": w, "e": exposure}, {"weights": "w", "offset": "log(e)"}
        spec |= {"weight_kind": "precision", "standard_errors": "classical"}
        given = {"var_weights": w, "offset": np.log(exposure)}
    spreads = np.append(1, x.std(axis=0))
    h = sm.add_constant(x) / spreads
    right = sm.GLM(y, h, PEERS[kind][1], **given).fit(tol=1e-13, tol_criterion="params", atol=1e-11)
    observer = Recorder()
    ours = fitted(data, family=family(kind), observer=observer, threads=2, **spec)
    assert ours.converged
    assert column(ours) * spreads == pytest.approx(right.params, rel=1e-7, abs=1e-9)
    assert column(ours, "std_error") * spreads == pytest.approx(right.bse, rel=1e-7)
    assert column(ours, "ratio")[2] == pytest.approx(np.exp(right.params[2] / spreads[2]))
    metrics = ours.model.report.metrics
    assert (metrics.deviance, metrics.null_deviance, metrics.dispersion) == pytest.approx(
        (right.deviance, right.null_deviance, right.scale), rel=1e-6
    )
    assert ours.cost == pytest.approx(right.deviance / 2 / (w.sum() if extras else rows), rel=1e-6)
    assert metrics.mae == pytest.approx(
        np.average(abs(y - right.mu), weights=w if extras else None)
    )
    answer = Predicting(ours.model.predictor).predict(frame_of(data), rows)
    np.testing.assert_allclose(answer.values, right.mu, rtol=1e-7)
    costs = np.array([point["cost"] for point in observer.points])
    assert len(costs) < 15
    assert (np.diff(costs) <= 1e-10 * costs[1:]).all()


@pytest.mark.parametrize("kind", [*PEERS, "binomial"])
def test_hc3_matches_the_written_out_sandwich(kind):
    x, y = sample(kind.replace("binomial", "poisson") if kind == "binomial" else kind, 200)
    y = (y > 2) * 1.0 if kind == "binomial" else y
    w, h = np.random.default_rng(1).uniform(0.5, 2, 200), sm.add_constant(x)
    peer = PEERS[kind][1] if kind in PEERS else sm.families.Binomial()
    right = sm.GLM(y, h, peer, var_weights=w).fit(tol=1e-13, tol_criterion="params", atol=1e-10)
    working = w * peer.weights(right.mu)
    bread = np.linalg.inv(h.T * working @ h)
    scores = working * right.resid_working / (1 - working * np.einsum("ij,jk,ik->i", h, bread, h))
    spec = {"family": family(kind)} if kind in PEERS else {}
    ours = fitted(columns(x, y, w=w), weights="w", standard_errors="hc3", **spec)
    variances = (bread @ (h.T * scores**2 @ h) @ bread).diagonal()
    assert column(ours, "std_error") == pytest.approx(variances**0.5, rel=1e-6)


def test_hc3_for_several_classes_is_the_one_step_jackknife():
    random = np.random.default_rng(0)
    x = random.normal(size=(150, 1))
    y = (x * [0, 1, -1] + random.gumbel(size=(150, 3))).argmax(axis=1)
    h = sm.add_constant(x)
    ours = fitted(columns(x, y), task="classification", standard_errors="hc3")
    right, moves = sm.MNLogit(y, h).fit(disp=0).params.T.ravel(), []
    for row in range(150):
        others = sm.MNLogit(np.delete(y, row), np.delete(h, row, 0))
        moves.append(np.linalg.solve(others.hessian(right), others.score(right)))
    assert column(ours, "std_error") == pytest.approx(np.linalg.norm(moves, axis=0))


@pytest.mark.parametrize(("rows", "level"), [(300, 1), (300, 14), (4_000, -2), (24_000, 1)])
def test_theta_is_the_likeliest(rows, level):
    x, y = sample("negative_binomial", rows, level)
    ours = fitted(columns(x, y), family={"kind": "negative_binomial"})
    theta = ours.model.report.metrics.theta
    peer = sm.GLM(y, sm.add_constant(x), sm.families.NegativeBinomial(alpha=1 / theta))
    right = peer.fit(tol=1e-13)
    assert column(ours) == pytest.approx(right.params, rel=1e-6)
    assert column(ours, "std_error") == pytest.approx(right.bse, rel=1e-6)
    below, at, above = (
        stats.nbinom.logpmf(y, one, one / (one + right.mu)).sum()
        for one in theta * np.exp([-1e-3, 0, 1e-3])
    )
    assert 1e-3 * abs(above - below) / 2 / (2 * at - above - below) < 1e-4


def test_counts_that_vary_too_little_get_poissons_fit():
    x, y = sample("poisson", level=3)
    y = np.rint(np.exp(3 + 5e3 * x[:, 0]))
    ours = fitted(columns(x, y), family={"kind": "negative_binomial"})
    assert ours.converged
    assert column(ours) == pytest.approx(column(fitted(columns(x, y), family=family("poisson"))))


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalized_fits_match_glum(kind, l1_ratio):
    x, y = sample(kind)
    offset = np.random.default_rng(1).normal(0, 0.3, len(y))
    name = {"negative_binomial": "negative.binomial(0.4)", "tweedie": "tweedie(1.3)"}.get(
        kind, kind
    )
    peer = glum.GeneralizedLinearRegressor(
        family=name, link="log", alpha=0.05, l1_ratio=l1_ratio, gradient_tol=1e-8
    ).fit((x - x.mean(axis=0)) / x.std(axis=0), y, offset=offset)
    penalty = {"strength": 0.05, "l1_ratio": l1_ratio}
    ours = fitted(columns(x, y, o=offset), family=family(kind), offset="o", penalty=penalty)
    assert column(ours)[1:] * x.std(axis=0) == pytest.approx(peer.coef_, abs=1e-7)


@pytest.mark.parametrize("kind", [*PEERS, "huber"])
@pytest.mark.parametrize(
    "solver",
    [{}, {"learning_rate": 0.1}, {"batch_size": 100}],
    ids=["self-tuning", "textbook", "mini-batches"],
)
def test_descent_reaches_newtons_minimum(kind, solver):
    data = columns(*sample(kind))
    exact = fitted(data, family={"kind": kind})
    ours = fitted(data, family={"kind": kind}, solver={"kind": "gradient_descent", **solver})
    assert ours.converged
    assert column(ours) == pytest.approx(column(exact), rel=1e-4)
    assert column(ours, "std_error") == pytest.approx(column(exact, "std_error"), rel=1e-5)


def test_descent_tunes_itself_to_counts_in_the_millions():
    data, poisson = columns(*sample("poisson", level=15)), family("poisson")
    ours = fitted(data, family=poisson, solver={"kind": "gradient_descent"})
    assert ours.converged
    assert column(ours) == pytest.approx(column(fitted(data, family=poisson)), rel=1e-5)
    with pytest.raises(InvalidError, match=r"diverged.* near the minimum.* is \d.\d+e-07"):
        fitted(data, family=poisson, solver={"kind": "gradient_descent", "learning_rate": 0.1})


def least_pinball(h, y, q, w, l1):
    rows, width = h.shape
    matrix = sparse.hstack([h, -h, sparse.eye(rows), -sparse.eye(rows)])
    costs = np.concatenate([l1, l1, q * w / w.sum(), (1 - q) * w / w.sum()])
    found = optimize.linprog(costs, A_eq=matrix, b_eq=y, method="highs-ipm")
    return found.fun, found.x[:width] - found.x[width : 2 * width]


@pytest.mark.parametrize("q", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("strength", [0, 0.03])
@pytest.mark.parametrize("target", ["plain", "mostly zeros", "whole"])
def test_quantiles_reach_the_linear_programs_minimum(q, strength, target):
    x, y = sample("quantile", 301)
    y = {"plain": y, "mostly zeros": np.maximum(y - 14, 0), "whole": np.rint(y / 5)}[target]
    w = np.random.default_rng(2).uniform(0.5, 2, len(y))
    mean = np.average(x, axis=0, weights=w)
    spreads = np.average((x - mean) ** 2, axis=0, weights=w) ** 0.5
    l1 = strength * np.array([0, 1, 1, 1])
    cost, right = least_pinball(sm.add_constant((x - mean) / spreads), y, q, w, l1)
    observer = Recorder()
    ours = fitted(
        columns(x, y, w=w),
        family={"kind": "quantile", "quantile": q},
        weights="w",
        penalty={"strength": strength, "l1_ratio": 1},
        observer=observer,
    )
    assert ours.converged
    assert ours.cost == pytest.approx(cost, rel=1e-10)
    assert column(ours)[1:] * spreads == pytest.approx(right[1:], abs=1e-8)
    if strength:
        assert (column(ours)[1:] == 0).tolist() == (np.abs(right[1:]) < 1e-12).tolist()
    assert (np.diff([point["cost"] for point in observer.points]) < 1e-13).all()


@pytest.mark.parametrize("q", [0.05, 0.5])
@pytest.mark.parametrize("strength", [0, 0.01])
def test_a_long_tables_quantile_meets_the_conditions_for_a_minimum(q, strength):
    x, y = sample("quantile", 60_000)
    g = np.random.default_rng(3).integers(0, 30, len(y)) * 1.0
    g[:3] = 30
    y += g
    features = {"kind": "custom", "features": ["x0", "x1", "category(g)"]}
    data, quantile = columns(x, y, g=g), {"kind": "quantile", "quantile": q}
    ours = fitted(data, family=quantile, featurizer=features, penalty={"strength": strength})
    assert ours.converged
    residuals = y - Predicting(ours.model.predictor).predict(data, len(y)).values
    on_plane = np.abs(residuals) < 1e-7
    h = np.column_stack(
        [np.ones(len(y)), (x[:, :2] - x[:, :2].mean(axis=0)) / x[:, :2].std(axis=0)]
    )
    pull = len(y) * strength * np.append(0, column(ours)[1:3] * x[:, :2].std(axis=0))
    if not strength:
        h, pull = np.column_stack([h, np.eye(31)[g.astype(int), 1:]]), np.zeros(33)
    # Some slopes between q − 1 and q for the rows on the plane must make the gradient zero.
    rest = pull - (q - (residuals < 0))[~on_plane] @ h[~on_plane]
    assert optimize.lsq_linear(h[on_plane].T, rest, (q - 1, q), "bvls").cost < 1e-12


@pytest.mark.parametrize("q", [0.25, 0.5])
def test_quantile_errors_match_statsmodels(q):
    x, y = sample("quantile", 501)
    spreads, quantile = np.append(1, x.std(axis=0)), {"kind": "quantile", "quantile": q}
    peer = sm.QuantReg(y, sm.add_constant(x) / spreads)
    right = peer.fit(q, vcov="iid", p_tol=1e-10, max_iter=5_000)
    ours = fitted(columns(x, y), family=quantile)
    assert column(ours, "std_error") * spreads == pytest.approx(right.bse, rel=1e-5)
    assert ours.model.report.metrics.d2 == pytest.approx(right.prsquared, rel=1e-4)


@pytest.mark.parametrize("kind", ["quantile", "huber"])
def test_robust_errors_follow_noise_that_varies(kind):
    random, slopes, errors = np.random.default_rng(0), [], []
    for _ in range(60):
        x = random.normal(size=400)
        data = {"x": x, "y": x + random.normal(size=400) * (0.3 + abs(x))}
        ours = fitted(data, family={"kind": kind}, standard_errors="hc3")
        slopes.append(column(ours)[1])
        errors.append(column(ours, "std_error")[1])
    assert np.mean(errors) == pytest.approx(np.std(slopes), rel=0.2)


@pytest.mark.parametrize("rows", [25, 400, 24_000])
def test_huber_matches_statsmodels(rows):
    x, y = sample("huber", rows)
    y[:2] += 1e4
    spreads = np.append(1, x.std(axis=0))
    right = sm.RLM(y, sm.add_constant(x) / spreads).fit(
        scale_est=lambda *given: np.median(abs(given[-1])) / 0.6745,
        conv="coefs",
        tol=1e-12,
        maxiter=500,
    )
    ours = fitted(columns(x, y), family={"kind": "huber"})
    assert ours.converged
    assert ours.model.report.metrics.scale == pytest.approx(right.scale, rel=1e-7)
    assert column(ours) * spreads == pytest.approx(right.params, rel=1e-6)
    assert column(ours, "std_error") * spreads == pytest.approx(right.bse, rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_weights_fit_as_repeated_rows(kind):
    x, y = sample(kind, 200)
    w = np.random.default_rng(0).integers(1, 4, len(y))
    ours = fitted(columns(x, y, w=w), family={"kind": kind}, weights="w", weight_kind="frequency")
    repeated = fitted(columns(x.repeat(w, axis=0), y.repeat(w)), family={"kind": kind})
    assert column(ours) == pytest.approx(column(repeated), rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_fits_every_row_converges(kind):
    data = {"a": list("pqpq"), "b": list("rrss"), "y": [10, 20, 30, 45]}
    features = {"kind": "custom", "features": ["a", "b", "a*b"]}
    ours = fitted(data, family={"kind": kind}, featurizer=features)
    assert ours.converged
    assert ours.iterations < 30
    values = Predicting(ours.model.predictor).predict(frame_of(data), 4).values
    assert values == pytest.approx(data["y"])


@pytest.mark.parametrize("kind", KINDS)
def test_searches_and_networks_find_a_curve(kind):
    x, y = sample(kind, 300)
    data = {"x": np.cbrt(x[:, 0] * 1e4), "y": y}
    spec = {"family": {"kind": kind}, "validation": {"folds": 3}}
    cubic = fitted(data, featurizer={"kind": "polynomial", "degree": [1, 3]}, **spec)
    assert len(column(cubic)) == 4
    lasso = fitted(columns(x, y), penalty={"strength": "auto", "l1_ratio": 1}, **spec)
    costs = [one.validation_cost for one in lasso.candidates]
    assert min(costs) < 0.95 * costs[0]
    network = fitted(data, featurizer={"kind": "learned", "hidden": [4]}, family={"kind": kind})
    assert network.model.report.metrics.mae < 1.03 * cubic.model.report.metrics.mae


def test_an_offset_in_least_squares_and_for_classes():
    x, y = sample("huber")
    offset, h = np.random.default_rng(0).normal(size=len(y)), sm.add_constant(x)
    ours = fitted(columns(x, y, o=offset), offset="2*o", validation={"folds": 4})
    shifted = fitted(columns(x, y - 2 * offset), validation={"folds": 4})
    assert column(ours) == pytest.approx(sm.OLS(y - 2 * offset, h).fit(method="qr").params)
    for name in ("metrics", "validation_metrics"):
        own, right = (getattr(one.model.report, name).model_dump() for one in (ours, shifted))
        # The Gini index orders whole predictions, with their offsets.
        assert own == pytest.approx(right | {"gini": own["gini"]})
    right = sm.GLM(y > 10, h, sm.families.Binomial(), offset=offset).fit(tol=1e-13)
    ours = fitted(columns(x, (y > 10) * 1, o=offset), offset="o")
    assert column(ours, "std_error") == pytest.approx(right.bse)
    assert column(ours) == pytest.approx(right.params)


@pytest.mark.parametrize("kind", ["gaussian", "quantile"])
def test_an_exposure_of_zero_is_named(kind):
    data = {"x": [1, 2, 3, 4], "e": [1, 2, 0, 1], "y": [1, 2, 0, 5]}
    with pytest.raises(InvalidError, match=r"log\(e\) is not finite in 1 row \(the first is row 2"):
        fitted(data, family={"kind": kind}, offset="log(e)")


@pytest.mark.parametrize("kind", ["poisson", "negative_binomial", "tweedie"])
def test_a_number_that_separates_the_zeros_is_named(kind):
    x, y = sample(kind)
    dose = np.where((y == 0) & (np.arange(len(y)) % 2), np.abs(x[:, 2]), 0) + 5
    with pytest.raises(InvalidError, match=r"zeros of y are separated.* by dose,"):
        fitted(columns(x, y, dose=dose), family={"kind": kind})


@pytest.mark.parametrize("level", [-2, 1, 8])
def test_overdispersion_is_told_only_where_it_is(level):
    def warnings(kind, **spec):
        ours = fitted(columns(*sample(kind, 8_000, level)), family={"kind": "poisson"}, **spec)
        return ours.model.report.warnings

    assert not warnings("poisson")
    if level > 0:
        [warning] = warnings("negative_binomial")
        assert (warning.code, "`negative_binomial`" in warning.detail) == ("overdispersed", True)
        assert not warnings("negative_binomial", standard_errors="hc3")


@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_target_gets_no_tests(kind):
    x, y = sample(kind, 40)
    report = fitted(columns(x, y * 0 + 3), family={"kind": kind}).model.report
    assert [one.code for one in report.warnings] == ["perfect_fit"]
    assert {one.p_value for one in report.coefficients} == {None}


@pytest.mark.parametrize("kind", ["quantile", "huber"])
def test_robust_errors_need_noise_in_most_rows_and_ignore_an_outliers_size(kind):
    x, y = sample(kind, 60)

    def table(y):
        return fitted(columns(x, y), family={"kind": kind}).model.report.coefficients

    assert {one.p_value for one in table(np.where(np.arange(60) < 50, 0, y))} == {None}
    near, far = (table(np.r_[size, y[1:]]) for size in (1e4, 1e12))
    assert [one.std_error for one in far] == pytest.approx([one.std_error for one in near], 1e-3)


def test_huge_counts_have_the_negative_binomial_fit_of_a_gamma():
    x, y = sample("gamma", 100, level=35)
    counts, amounts = (fitted(columns(x, y), family=family(kind)) for kind in KINDS[1:3])
    assert counts.converged
    assert column(counts) == pytest.approx(column(amounts))
    assert counts.cost == pytest.approx(2.5 * amounts.cost, 1e-10)


def test_a_fill_value_in_the_target_does_not_move_a_quantile_and_is_named_by_huber():
    x, y = sample("quantile", 60)
    near, far = (columns(x, np.r_[size, y[1:]]) for size in (1e3, 9.97e36))
    right = column(fitted(near, family={"kind": "quantile"}))
    assert column(fitted(far, family={"kind": "quantile"})) == pytest.approx(right)
    with pytest.raises(InvalidError, match=r"A target of 9.97e\+36"):
        fitted(far, family={"kind": "huber"})


def test_a_quantile_reaches_far_targets_that_a_level_explains():
    data = {"k": ["a"] * 41 + ["b"] * 3, "y": [*range(41), 1e9, 2e9, 7e9]}
    assert column(fitted(data, family={"kind": "quantile"})) == pytest.approx([20, 2e9 - 20], 1e-3)


@pytest.mark.parametrize("kind", PEERS)
def test_an_exposure_without_its_log_is_named(kind):
    x, y = sample(kind, 50)
    with pytest.raises(InvalidError, match="For an exposure, give its log"):
        fitted(columns(x, y, days=np.arange(50.0) * 7), family={"kind": kind}, offset="days")


def test_theta_of_nothing_but_zeros_is_poissons():
    data = {"t": [*range(20)], "y": [0] * 18 + [1, 3]}
    spec = {"family": {"kind": "negative_binomial"}, "validation": {"holdout": 0.2, "time": "t"}}
    assert fitted(data, **spec).model.report.metrics.theta == pytest.approx(1e8)


def test_a_few_rows_with_no_claim_say_little_where_claims_are_rare():
    y = np.zeros(5_000)
    y[10::500] = 3_000
    data = {"k": ["rare"] * 8 + ["common"] * 4_992, "y": y}
    assert -0.2 < column(fitted(data, family={"kind": "tweedie"}))[1] < 0


def test_theta_outlasts_a_rare_level_that_overshoots():
    rows = Fitted(np.array([1.0, 5.0]), np.array([[0.0, 640.0]]))
    scores = SimpleNamespace(totals=lambda measure: [2.0, *map(rows.total, measure(rows))])
    with np.errstate(over="ignore"):
        assert NegativeBinomial(theta=0.3).estimate(scores, None) == 0.3


@pytest.mark.parametrize("kind", ["gamma", "negative_binomial"])
def test_one_row_with_a_far_offset_does_not_end_the_fit_early(kind):
    x, y = sample(kind)
    offset = np.append(70, np.zeros(len(y) - 1))
    data = columns(x, y, o=offset)
    ours = fitted(data, family=family(kind), offset="o")
    mean = Predicting(ours.model.predictor).predict(frame_of(data), len(y)).values
    slopes = (mean - y) * mean / PEERS[kind][1].variance(mean)
    assert slopes @ sm.add_constant(x / x.std(axis=0)) == pytest.approx(np.zeros(4), abs=1e-5)
