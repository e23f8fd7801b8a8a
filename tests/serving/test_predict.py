"""What /predict answers, against fits made by statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formulas
from scipy.special import softmax

from tests.serving.homes import HOMES, NEW, ROW, SPECS
from tests.support import body, estimates, predict, train, upload


def table(data):
    frame = pd.DataFrame(data)
    since = pd.to_datetime(frame["sold"]) - pd.Timestamp("1970-01-01")
    return frame.assign(days=since / pd.Timedelta(days=1), dear=frame["dear"].astype(int))


@pytest.mark.parametrize(
    ("kind", "formula", "undo"),
    [
        ("plain", "price ~ sqft + beds + frame + pool + days", np.asarray),
        ("logged", "np.log(price) ~ np.log(sqft) + beds", np.exp),
    ],
)
def test_predictions_and_intervals(api, model, kind, formula, undo):
    expected = formulas.ols(formula, table(HOMES)).fit().get_prediction(table(NEW))
    expected = expected.summary_frame(alpha=0.1)
    answer = predict(api, model(kind), NEW, interval=0.9)
    for ours, theirs in [("predictions", "mean"), ("lower", "obs_ci_lower")]:
        np.testing.assert_allclose(answer[ours], undo(expected[theirs]), 1e-9)
    np.testing.assert_allclose(answer["upper"], undo(expected["obs_ci_upper"]), 1e-9)
    assert answer["model"] == model(kind)


def test_a_weighted_interval_reads_each_rows_weight(api, model):
    fit = formulas.wls("price ~ sqft", table(HOMES), weights=HOMES["trust"]).fit()
    expected = fit.get_prediction(table(NEW), weights=table(NEW)["trust"]).summary_frame()
    answer = predict(api, model("weighted"), NEW, interval=0.95)
    np.testing.assert_allclose(answer["upper"], expected["obs_ci_upper"], 1e-9)
    assert set(predict(api, model("weighted"), [{"sqft": 2000}])) == {"model", "predictions"}


def test_two_classes_and_their_threshold(api, model):
    expected = formulas.logit("dear ~ sqft + frame", table(HOMES)).fit(disp=0).predict(table(NEW))
    for options, least in [({}, 0.5), ({"threshold": 0.9}, 0.9), ({"threshold": 0}, 0)]:
        answer = predict(api, model("binary"), NEW, **options)
        assert json.dumps(answer["predictions"]) == json.dumps((expected >= least).tolist())
    assert json.dumps(answer["classes"]) == "[false, true]"
    np.testing.assert_allclose(answer["probabilities"], np.c_[1 - expected, expected], 1e-6)


@pytest.mark.parametrize("kind", SPECS)
def test_a_row_predicts_the_same_however_it_is_sent(api, model, kind):
    field = "probabilities" if "classes" in predict(api, model(kind), [ROW]) else "predictions"
    together = predict(api, model(kind), NEW)[field]
    alone = [predict(api, model(kind), [row])[field][0] for row in NEW[:5]]
    np.testing.assert_allclose(alone, together[:5], 1e-11)
    columns = {name: [row[name] for row in NEW] for name in ROW}
    assert body(api.post("/predict", json={"model": model(kind), "columns": columns}))[field] == (
        together
    )
    untidy = [{f" {name.upper()}": str(value) for name, value in row.items()} for row in NEW]
    assert predict(api, model(kind), untidy)[field] == together


@pytest.mark.parametrize("kind", ["plain", "ridge", "zips", "curves", "learned"])
def test_contributions_sum_to_the_prediction(api, model, kind):
    answer = predict(api, model(kind), NEW, explain=True)
    names = {"intercept", *estimates(body(api.get(f"/models/{model(kind)}")))}
    for shares, prediction in zip(answer["contributions"], answer["predictions"], strict=True):
        assert set(shares) == names
        assert sum(shares.values()) == pytest.approx(prediction, rel=1e-8)


def test_a_contribution_is_its_coefficient_times_its_feature(api, model):
    weights = estimates(body(api.get(f"/models/{model('logged')}")))
    (shares,) = predict(api, model("logged"), [ROW], explain=True)["contributions"]
    features = {"intercept": 1, "log(sqft)": np.log(ROW["sqft"]), "beds": ROW["beds"]}
    assert shares == pytest.approx({name: weights[name] * features[name] for name in features})


@pytest.mark.parametrize("kind", ["binary", "classes", "penalized classes"])
def test_contributions_give_back_the_probabilities(api, model, kind):
    answer = predict(api, model(kind), NEW, explain=True)
    for shares, probabilities in zip(answer["contributions"], answer["probabilities"], strict=True):
        by_class = [{}, shares] if kind == "binary" else map(shares.get, answer["classes"])
        assert softmax([sum(one.values()) for one in by_class]) == pytest.approx(probabilities)


def test_other_spellings_of_the_same_values(api, model):
    row = ROW | {"zip": 98001, "frame": "crépi", "pool": True, "sold": "2021-03-04"}
    spellings = [
        {"zip": 98001.0},
        {"zip": " 98001 "},
        {"frame": " cre\u0301pi "},
        {"pool": "TRUE"},
        {"pool": 1},
        {"sold": "2021-03-04T02:00:00+02:00"},
        {"note": {"any": [None, float("nan")]}},
    ]
    request = {"model": model("lenient"), "rows": [row, *(row | one for one in spellings)]}
    content = b"\xef\xbb\xbf" + json.dumps(request).encode()
    answer = body(api.post("/predict", content=content, headers={"content-type": "text/plain"}))
    assert answer["predictions"] == pytest.approx(answer["predictions"][:1] * 8, rel=1e-13)


def test_gaps_and_new_levels_in_a_lenient_model(api, model):
    def predicted(*rows):
        return predict(api, model("lenient"), rows)["predictions"]

    without = {name: value for name, value in ROW.items() if name != "beds"}
    at_mean = predicted(ROW | {"beds": np.mean(HOMES["beds"])})
    assert predicted(without, ROW | {"beds": None}, ROW | {"beds": ""}) == pytest.approx(
        at_mean * 3
    )
    average = np.mean(predicted(*(ROW | {"frame": frame} for frame in HOMES["frame"])))
    assert predicted(ROW | {"frame": "straw"}) == pytest.approx([average])
    columns = {name: [value] for name, value in without.items()}
    answer = body(api.post("/predict", json={"model": model("lenient"), "columns": columns}))
    assert answer["predictions"] == pytest.approx(at_mean)


def test_names_that_differ_by_case_or_hold_quotes(api):
    a, upper, odd = [1, 2, 3, 4, 5, 7], [2, 1, 5, 3, 9, 4], [0, 1, 1, 0, 3, 2]
    y = [p + 10 * q + 100 * r for p, q, r in zip(a, upper, odd, strict=True)]
    name = train(api, upload(api, {"a": a, "A": upper, '6" \\': odd, "y": y}), "y")["model"]
    answer = predict(api, name, [{"A": 2, "a": 3, '6" \\': 1}], explain=True)
    assert answer["predictions"] == pytest.approx([123])
    shares = {"intercept": 0, "a": 3, "A": 20, '6" \\': 100}
    assert answer["contributions"] == [pytest.approx(shares, abs=1e-9)]
    refused = api.post("/predict", json={"model": name, "rows": [{"a": 3, '6" \\': 1}]})
    assert "'A' is missing" in body(refused, 422)["detail"]


def test_a_warning_outside_the_training_range(api, model):
    inside = ROW | {"sqft": max(HOMES["sqft"]), "sold": min(HOMES["sold"])}
    assert "warnings" not in predict(api, model("plain"), [inside])
    for sqft in (min(HOMES["sqft"]) - 0.1, max(HOMES["sqft"]) + 0.1):
        assert len(predict(api, model("plain"), [inside | {"sqft": sqft}])["warnings"]) == 1
    rows = [inside, inside | {"sold": "1999-01-01"}, inside | {"sqft": 9e3}]
    sqft, sold = predict(api, model("plain"), rows)["warnings"]
    assert sqft["code"] == sold["code"] == "out_of_range"
    assert "row 2, 'sqft' is 9000" in sqft["detail"]
    assert "row 1, 'sold' is 1999-01-01" in sold["detail"]


@pytest.mark.parametrize("inputs", [{"rows": []}, {"columns": {}}])
@pytest.mark.parametrize("kind", ["zips", "classes", "learned"])
def test_an_empty_batch(api, model, kind, inputs):
    answer = body(api.post("/predict", json={"model": model(kind), "explain": True, **inputs}))
    assert answer["predictions"] == answer["contributions"] == []


def test_a_large_batch_keeps_its_rows_in_order(api, model):
    # Text that looks like the end of a row must not be taken for a place to cut.
    rows = [row | {"note": '"}, {"sqft": 1}, ', "more": [{}, {}]} for row in NEW] * 500
    rows[15_000] = rows[15_000] | {"sqft": str(ROW["sqft"])}
    few = predict(api, model("plain"), NEW, interval=0.9, explain=True)
    many = predict(api, model("plain"), rows, interval=0.9, explain=True)
    np.testing.assert_allclose(many["upper"], few["upper"] * 500, 1e-12)
    assert many["contributions"] == few["contributions"] * 500
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    answer = body(api.post("/predict", json={"model": model("plain"), "columns": columns}))
    assert answer["predictions"] == many["predictions"]


@pytest.mark.parametrize("copies", [1, 100], ids=["one piece", "several"])
def test_brackets_elsewhere_in_a_batch_do_not_mislead(api, model, copies):
    rows, expected = json.dumps(NEW * copies), predict(api, model("plain"), NEW * copies)
    head = f'{{"model": "{model("plain")}", "rows": '
    assert len(rows) > 4_096
    assert body(api.post("/predict", content=f'{head}[{{}}], "rows": {rows}}}')) == expected
    for tail in (', "columns": {"a": [1]}}', ', "typo": [1]}', "]}", ", [1]}"):
        assert api.post("/predict", content=head + rows + tail).status_code == 422
    for broken in (f"{rows[:-1]},]", rows.replace("}, ", "} ", 1), f"{rows[:-1]}, {rows}"):
        assert (
            body(api.post("/predict", content=f"{head}{broken}}}"), 422)["code"] == "invalid_json"
        )


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_a_large_batch_of_labels(api, model, kind):
    few = predict(api, model(kind), NEW)
    many = predict(
        api, model(kind), [{k: row[k] for k in SPECS[kind]["inputs"]} for row in NEW] * 250
    )
    assert many["predictions"] == few["predictions"] * 250
    np.testing.assert_allclose(many["probabilities"], few["probabilities"] * 250, 1e-12)


def test_a_model_of_a_constant_reads_no_input(api):
    constant = {"kind": "custom", "features": ["1"]}
    dataset = upload(api, {"x": [1, 2, 3], "y": [1, 2, 6]})
    name = train(api, dataset, "y", featurizer=constant, intercept=False)["model"]
    assert predict(api, name, [{}, {"x": 1}])["predictions"] == pytest.approx([3, 3])
    assert predict(api, name, [{}])["predictions"] == pytest.approx([3])
