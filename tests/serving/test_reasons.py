"""Reasons and contributions by effect: in `/predict`, in files and in SQL."""

import csv
import io
import json

import numpy as np
import pytest

from tests.serving.homes import NEW, ROW, SPECS
from tests.serving.lookup import exported_table
from tests.serving.test_sql import TYPES
from tests.support import predict, problem, train

ROWS = NEW[:8]
BAD = ROW | {"sqft": "large", "year": "late"}


def expected_reasons(contributions, predicted, most):
    if "baseline" not in contributions:
        contributions = {
            name: value - np.mean([each[name] for each in contributions.values()])
            for name, value in contributions[str(predicted)].items()
        }
    raising = [
        name for name in contributions.keys() - {"baseline", "offset"} if contributions[name] > 0
    ]
    return sorted(raising, key=lambda name: -contributions[name])[:most]


def as_columns(contributions):
    by_class = {"": contributions}
    if "baseline" not in contributions:
        by_class = {f"{label}_": own for label, own in contributions.items()}
    return {
        f"contribution_{prefix}{name}": value
        for prefix, own in by_class.items()
        for name, value in own.items()
    }


@pytest.mark.parametrize("kind", SPECS)
def test_reasons_are_the_largest_positive_effects_alone_in_a_batch_and_in_a_file(api, model, kind):
    answer = predict(api, model(kind), ROWS, explain="inputs", reasons=3)
    pairs = zip(answer["contributions"], answer["predictions"], strict=True)
    assert answer["reasons"] == [expected_reasons(*pair, 3) for pair in pairs]
    options = {"model": model(kind), "explain": "inputs", "reasons": 3}
    scored = api.post("/predict/file", params=options, content=json.dumps([*ROWS, BAD]))
    *lines, bad = csv.DictReader(io.StringIO(scored.text))
    assert bad["error"]
    assert not any(bad[name] for name in bad if name.startswith(("reason_", "contribution_")))
    for place, (row, line) in enumerate(zip(ROWS, lines, strict=True)):
        reasons, columns = answer["reasons"][place], as_columns(answer["contributions"][place])
        alone = predict(api, model(kind), [row], explain="inputs", reasons=3)
        assert alone["reasons"] == [reasons]
        assert as_columns(alone["contributions"][0]) == pytest.approx(columns, abs=1e-8)
        assert [line[f"reason_{rank}"] for rank in (1, 2, 3)] == [*reasons, "", "", ""][:3]
        assert {name: float(line[name]) for name in columns} == pytest.approx(columns, abs=1e-8)


@pytest.mark.parametrize("kind", SPECS)
def test_sql_explains_as_the_service_does(api, model, database, kind):
    answer = predict(api, model(kind), ROWS, explain="inputs")
    options = {"format": "sql", "dialect": database.dialect, "explain": "inputs"}
    options["probabilities"] = kind == "classes"
    query = api.get(f"/models/{model(kind)}/export", params=options).text
    kinds = {name: TYPES[type(value)] for name, value in ROW.items()} | {"sqft": "text"}
    *found, bad = database.run(query, [*ROWS, ROW | {"sqft": "large"}], kinds)
    assert bad[len(ROW) :].count(None) == (0 if kind == "sextic" else len(bad) - len(ROW))
    for place, line in enumerate(found):
        expected = as_columns(answer["contributions"][place])
        named = dict(zip(database.names, line, strict=True))
        predicted = answer["predictions"][place]
        assert named["prediction"] == (
            predicted if "classes" in answer else pytest.approx(predicted)
        )
        assert {name: named[name] for name in expected} == pytest.approx(expected, abs=1e-7)


def test_a_model_with_no_inputs_has_no_reasons(api, homes):
    ref = train(api, homes, "price", inputs=[])["model"]
    for count in (1, 2):
        assert predict(api, ref, [ROW] * count, reasons=2)["reasons"] == [[]] * count
    assert [one["effect"] for one in exported_table(api, ref)] == ["baseline"]


def test_reasons_name_effects_even_when_contributions_are_by_feature(api, model):
    answer = predict(api, model("binary"), [ROW | {"sqft": 4400}], explain=True, reasons=1)
    assert (answer["reasons"], "intercept" in answer["contributions"][0]) == ([["sqft"]], True)
    refused = api.post("/predict", json={"model": model("binary"), "rows": [ROW], "reasons": 0})
    assert problem(refused, 422)["field"] == "reasons"
