"""JSON exports, and imports of sound, old and damaged ones."""

import copy
import json
import random

import pytest

from tests.serving.homes import NEW, SPECS
from tests.support import body, predict, problem, unique


def export(api, ref):
    return body(api.get(f"/models/{ref}/export?format=json"))


def post(api, document, name=None, headers=None, **options):
    options = {"name": name or unique(), **options}
    return api.post("/models", params=options, content=json.dumps(document), headers=headers)


@pytest.mark.parametrize("kind", SPECS)
def test_an_import_is_the_same_model(api, model, kind):
    original = export(api, model(kind))
    imported = body(post(api, original), 201)
    assert (imported["version"], imported["live"], imported["run"]) == (1, True, None)
    assert export(api, imported["name"]) == original | {"name": imported["name"]}
    options = {"explain": True, "interval": 0.9 if imported["task"] == "regression" else None}
    expected = predict(api, model(kind), NEW, **options) | {"model": f"{imported['name']}:1"}
    assert predict(api, imported["name"], NEW, **options) == expected


@pytest.mark.parametrize(
    ("path", "value", "code"),
    [
        (("predictor", "calibration", "knots"), [1.0] * 40, "invalid_model"),
        (("predictor", "calibration", "weight_power"), -1, "invalid_model"),
        (("predictor", "calibration", "quantiles", "shape"), [10**12, 0], "too_many_features"),
        (("report", "intervals"), "classical", "invalid_model"),
    ],
    ids=str,
)
def test_an_unsound_calibration_is_refused(api, model, path, value, code):
    problem(post(api, changed(export(api, model("ridge")), path, value)), 422, code)


def test_an_export_holds_training_rows_only_if_asked(api, model):
    name = model("weighted")
    assert export(api, name)["diagnostics"] is None
    whole = body(api.get(f"/models/{name}/export?diagnostics=true"))
    copy = body(post(api, whole), 201)["name"]
    assert body(api.get(f"/models/{copy}/diagnostics")) == body(
        api.get(f"/models/{name}/diagnostics")
    )


def test_an_import_adds_a_version_like_a_run(api, model):
    name, document = unique(), export(api, model("weighted"))
    assert [body(post(api, document, name), 201)["live"] for _ in range(2)] == [True, False]
    once = {"Idempotency-Key": unique()}
    for _ in range(2):
        assert body(post(api, document, name, once, promote=True), 201)["version"] == 3
    assert predict(api, name, NEW)["model"] == f"{name}:3"
    document["report"]["warnings"] = [{"code": "not_converged", "detail": "Far off."}]
    assert not body(post(api, document, name, promote=True), 201)["live"]


def changed(document, path, value):
    document = holder = copy.deepcopy(document)
    for step in path[:-1]:
        holder = holder[step]
    if value is ...:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return document


FACTOR = ("predictor", "terms", 1, "factors", 0)
WAVES = {"kind": "fourier", "of": "sqft", "period": 1, "harmonics": 500}


@pytest.mark.parametrize(
    ("path", "value", "code"),
    [
        (("format",), 4, "unknown_format"),
        (("extra",), 1, "invalid_model"),
        ((*FACTOR, "of"), "__import__('os').getpid()", "invalid_model"),
        ((*FACTOR, "of"), "other", "invalid_model"),
        ((*FACTOR, "of"), "(" * 5_000 + "sqft" + ")" * 5_000, "invalid_model"),
        ((*FACTOR, "centre"), float("nan"), "invalid_model"),
        (("report", "target"), "other", "invalid_model"),
        (("report", "coefficients", 1, "estimate"), 1.5, "invalid_model"),
        (("predictor", "shifted_coefficients", "shape"), [1, 10**9], "too_many_features"),
        (("predictor", "uncertainty", "root", "shape"), [10**12, 0], "too_many_features"),
        (FACTOR[:-1], [WAVES] * 5, "too_many_features"),
        (FACTOR[:-1], [{"kind": "number", "of": "sqft"}] * 20_000, "too_many_features"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_an_import_refuses(api, model, path, value, code):
    name = unique()
    problem(post(api, changed(export(api, model("weighted")), path, value), name), 422, code)
    problem(api.get(f"/models/{name}"), 404)


def paths_in(value, path=()):
    steps = range(min(len(value), 3)) if isinstance(value, list) else value
    for step in steps if isinstance(value, list | dict) else ():
        yield (*path, step)
        yield from paths_in(value[step], (*path, step))


JUNK = [..., None, True, 0, -1, 2, 10**30, 1e308, 5e-324, "", "beds", "text", "\0", [], [[]], {}]


@pytest.mark.parametrize("kind", ["lenient", "curves", "learned", "binary", "weighted"])
def test_a_damaged_export_is_refused_or_works(api, homes, model, kind):
    document, generator = export(api, model(kind)) | {"diagnostics": None}, random.Random(kind)
    paths = list(paths_in(document["predictor"], ("predictor",)))
    statuses = set()
    for _ in range(60):
        name, path, value = unique(), generator.choice(paths), generator.choice(JUNK)
        responses = [post(api, changed(document, path, value), name)]
        statuses.add(responses[0].status_code)
        if responses[0].is_success:
            responses += [
                api.post("/predict", json={"model": name, "rows": NEW[:2], "explain": True}),
                api.post(f"/models/{name}/evaluate", json={"dataset": homes["id"]}),
                api.get(f"/models/{name}/export?format=sql&dialect=postgresql"),
            ]
        assert {one.status_code for one in responses} <= {200, 201, 422}, (path, value)
    assert statuses == {201, 422}


def test_options_that_do_not_fit(api, model):
    path = f"/models/{model('plain')}/export"
    for query in ("format=onnx", "dialect=sqlite", "format=sql&dialect=mysql", "format=sql&table="):
        problem(api.get(f"{path}?{query}"), 422)
    problem(api.get("/models/nothing/export"), 404)
    problem(post(api, export(api, model("plain")), "bad name"), 422)
