"""Cluster-robust errors and joint tests, against statsmodels and a literal sum."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from app.core.data import chunks
from app.core.errors import InvalidError
from app.core.inference import clusters, few_clusters
from tests.core.in_process import column, fitted

ROWS = 600


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    store, kind = rng.integers(0, 40, ROWS), rng.integers(0, 30, ROWS)
    x = rng.normal(size=40)[store] + rng.normal(size=ROWS)
    year = rng.uniform(2000, 2020, ROWS)
    eta = 0.3 * x + 0.4 * rng.normal(size=40)[store]
    return {
        "store": store,
        "name": [f"store {one}" for one in store],
        "kind": [f"kind {one:02}" for one in kind],
        "x": x,
        "year": year,
        "w": rng.uniform(0.5, 2, ROWS),
        "y": eta + rng.normal(size=ROWS),
        "count": rng.poisson(np.exp(eta + 1)),
        "size": rng.gamma(3, np.exp(eta)),
        "yes": eta + rng.logistic(size=ROWS) > 0,
        "grade": np.array(list("abc"))[np.digitize(eta + rng.logistic(size=ROWS), [-1, 1])],
    }


def features(data):
    return sm.add_constant(np.column_stack([data["x"], data["year"]]))


def clustered(model, data, **options):
    return model.fit(cov_type="cluster", cov_kwds={"groups": data["store"]}, **options)


@pytest.mark.parametrize("cluster", ["store", "name"])
def test_least_squares_with_weights_and_a_wide_category(data, cluster):
    kinds = np.array(data["kind"])[:, None] == np.unique(data["kind"])[1:]
    model = sm.WLS(data["y"], np.hstack([features(data), kinds]), data["w"])
    expected = clustered(model, data, use_t=True)
    inputs = ["x", "year", "kind"]
    outcome = fitted(data, inputs=inputs, weights="w", cluster=cluster, part_rows=70, threads=2)
    report = outcome.model.report
    assert column(outcome, "std_error") == pytest.approx(expected.bse, rel=1e-7)
    assert column(outcome, "p_value") == pytest.approx(expected.pvalues, rel=1e-6)
    assert report.metrics.f_statistic == pytest.approx(expected.fvalue, rel=1e-6)
    # statsmodels' F(31, 39) would reject most true nulls, so the p-value is Hotelling's.
    hotelling = stats.f.sf(expected.fvalue * 9 / 39, 31, 9)
    assert report.metrics.f_p_value == pytest.approx(hotelling, rel=1e-5)
    assert (report.cluster, report.clusters) == (cluster, 40)


def test_the_f_test_under_hc3(data):
    expected = sm.OLS(data["y"], features(data)).fit(cov_type="HC3", use_t=True)
    metrics = fitted(data, inputs=["x", "year"], standard_errors="hc3").model.report.metrics
    assert metrics.f_statistic == pytest.approx(expected.fvalue, rel=1e-8)
    assert metrics.f_p_value == pytest.approx(expected.f_pvalue, rel=1e-6)


@pytest.mark.parametrize(
    ("target", "family", "model"),
    [
        ("count", {"kind": "poisson"}, sm.Poisson),
        ("yes", None, sm.Logit),
        ("grade", None, sm.MNLogit),
    ],
)
def test_other_families(data, target, family, model, monkeypatch):
    monkeypatch.setattr(few_clusters, "MAX_SIZE", 1)
    y = np.unique(data[target], return_inverse=True)[1] if family is None else data[target]
    expected = clustered(model(y, features(data)), data, disp=0, method="newton")
    outcome = fitted(data, target, inputs=["x", "year"], family=family, cluster="store")
    assert column(outcome, "std_error") == pytest.approx(expected.bse.T.ravel(), rel=1e-6)
    assert column(outcome, "p_value") == pytest.approx(expected.pvalues.T.ravel(), rel=1e-5)


@pytest.mark.parametrize("kind", ["gamma", "tweedie", "negative_binomial", "quantile", "huber"])
def test_repeating_every_row_within_its_cluster_adds_no_information(data, kind):
    target = "count" if kind == "negative_binomial" else "size"
    spec = {"inputs": ["x"], "family": {"kind": kind}, "cluster": "store"}
    fourfold = {name: np.tile(values, 4) for name, values in data.items()}
    once, repeated = (column(fitted(one, target, **spec), "std_error") for one in (data, fourfold))
    # A quantile's density is taken over a band that narrows with the number of rows.
    assert repeated == pytest.approx(once, rel=0.2 if kind == "quantile" else 0.01)


def test_many_clusters_are_joined_on_the_way(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", (24_576, 24_576))
    rng, joins, join = np.random.default_rng(1), [], clusters._joined
    monkeypatch.setattr(clusters, "_joined", lambda sums: joins.append(1) or join(sums))
    ids, x, y = rng.integers(0, 200_000, 400_000), *rng.normal(size=(2, 400_000))
    outcome = fitted({"id": ids / 7, "x": x, "y": y}, cluster="id", intercept=False)
    sums, count = np.bincount(ids, x * (y - x * (x @ y) / (x @ x))), len(np.unique(ids))
    expected = (sums @ sums * count / (count - 1)) ** 0.5 / (x @ x)
    assert column(outcome, "std_error") == pytest.approx([expected], rel=1e-9)
    assert len(joins) > 1


def test_too_few_clusters_leave_no_joint_test(data):
    two = data | {"half": data["store"] % 2}
    outcome = fitted(two, inputs=["x", "year"], cluster="half")
    assert np.isfinite(column(outcome, "std_error")).all()
    assert outcome.model.report.metrics.f_statistic is None
    with pytest.raises(InvalidError, match="at least two clusters"):
        fitted(two, inputs=["x"], cluster="half", filter="half == 1")


def test_a_row_with_no_cluster_is_left_out_and_the_column_is_no_input(data):
    store = np.where(np.arange(ROWS) < 7, np.nan, data["store"])
    table = {"x": data["x"], "y": data["y"], "store": store}
    report = fitted(table, cluster="STORE", missing="impute").model.report
    assert [one.name for one in report.inputs] == ["x"]
    assert report.metrics.rows == ROWS - 7
    assert "'store' (7)" in report.warnings[0].detail
