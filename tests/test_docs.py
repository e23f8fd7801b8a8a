"""The manual's shell examples, run as they are written against a new service."""

import csv
import importlib
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import body

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page, service, folder):
    """The JSON answers that the page's `sh` blocks print. Any call that is refused fails."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    script = "\n".join(blocks).replace("localhost:8000", f"127.0.0.1:{service.port}")
    strict = 'curl() { command curl --fail-with-body --noproxy "*" "$@" && echo; }\n'
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", strict + script],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def test_readme(start_service, tmp_path):
    run, answer = run_examples("README.md", start_service("--example"), tmp_path)
    assert run["status"] == "succeeded"
    table = np.loadtxt(tmp_path / "homes.csv", delimiter=",", skiprows=1)
    assert answer["predictions"] == pytest.approx([np.polyval(np.polyfit(*table.T, 1), 1650)])
    assert answer["lower"] < answer["predictions"] < answer["upper"]


def test_datasets_and_serving(start_service, tmp_path):
    service = start_service("--example")
    (tmp_path / "houses.csv").write_text("sqft,beds\n1650,3\n2100,4\n")
    raw, derived = run_examples("docs/datasets.md", service, tmp_path)
    assert [one["type"] for one in raw["columns"]] == ["number"] * 3 + ["timestamp"]
    _, code, rating, _ = derived["columns"]
    assert (derived["rows"], code["type"], rating["missing"]) == (1, "text", 1)
    answer, live, copy = run_examples("docs/serving.md", service, tmp_path)
    assert copy["equation"] == live["equation"]
    assert f"1650,3,{answer['predictions'][0]:.0f}"[:-1] in (tmp_path / "scored.csv").read_text()


def test_forecasting(service, tmp_path):
    _, answer = run_examples("docs/forecasting.md", service, tmp_path)
    assert answer["predictions"] == pytest.approx([322, 384], abs=2)
    assert np.diff(np.subtract(answer["upper"], answer["lower"])) > 0


def test_training(service, tmp_path):
    run, model, counts, claims = run_examples("docs/training.md", service, tmp_path)
    assert (counts["status"], counts["warnings"]) == ("succeeded", [])
    assert len(run["candidates"]) == 3
    assert model["equation"] in (ROOT / "docs/training.md").read_text()
    assert claims["coefficients"][1]["ratio"] == pytest.approx(0.939, abs=5e-4)


def test_automatic(service, tmp_path):
    _, model = run_examples("docs/automatic.md", service, tmp_path)
    assert model["features"] == ["smooth(hour)", "smooth(km)", "smooth(hour, km)"]
    assert model["validation_metrics"]["r2"] > 0.99


def test_signing(service, tmp_path):
    _, answer = run_examples("docs/signing.md", service, tmp_path)
    assert answer["reasons"] == [["years", "home"]]
    page = (ROOT / "docs/signing.md").read_text().replace("−", "-")
    for one in csv.DictReader((tmp_path / "card.csv").read_text().splitlines()):
        if float(one["share"]):
            figures = f"| {float(one['contribution']):.2f} | {float(one['points']):.0f} |"
            assert f"{one['level']} {figures}" in page


def test_absorbing(service, tmp_path):
    run, model = run_examples("docs/absorbing.md", service, tmp_path)
    assert [one["code"] for one in run["warnings"]] == ["few_clusters"]
    price = model["coefficients"][1]
    assert (price["estimate"], price["std_error"]) == pytest.approx((-15.6, 0.75), rel=0.005)


def test_classifiers(service, tmp_path):
    *_, answer, diagnostics = run_examples("docs/classifiers.md", service, tmp_path)
    assert answer["predictions"] == answer["classes"] == ["good", "bad"]
    assert answer["probabilities"][1][1] < 0.5
    assert diagnostics["thresholds"][0]["true_positives"] == 3


def test_evaluating_and_effects(service, tmp_path):
    *_, evaluation = run_examples("docs/evaluating.md", service, tmp_path)
    found = [
        [one["actual"], one["predicted"], one["metrics"]["bias"]] for one in evaluation["segments"]
    ]
    assert np.array(found) == pytest.approx(np.array([[805, 955, 150], [1105, 955, -150]]))
    *_, answer = run_examples("docs/effects.md", service, tmp_path)
    town = answer["effects"][0]
    assert town["grid"] == [["Ayr", "Bath"]]
    assert [answer["baseline"], *town["effect"]] == pytest.approx([700, -150, 150])


def test_retraining(service, tmp_path):
    runs = [one for one in run_examples("docs/retraining.md", service, tmp_path) if "spec" in one]
    assert [run["promotion"]["promoted"] for run in runs] == [True, True, False, True]
    live = body(service.api.get("/models/orders"))
    assert (live["run"], live["suspect_rows"]) == (runs[3]["id"], [{"start": 14, "stop": 20}])


def test_recipes(start_service, tmp_path):
    answers = run_examples("docs/recipes.md", start_service(), tmp_path)
    assert {one["status"] for one in answers if "spec" in one} == {"succeeded"}
    forecast, tariff, decision, study = (one for one in answers if "spec" not in one)
    # These are the values that the page's generators put into the data.
    truth = [100 + 2 * t + 15 * np.sin(t % 12 / 2) + 3 for t in (72, 83)]
    assert forecast["predictions"] == pytest.approx(truth, rel=0.02)
    near, far = np.subtract(forecast["upper"], forecast["lower"])
    assert near < far
    ratios = {one["name"]: one.get("ratio") for one in tariff["coefficients"]}
    assert ratios["area=town"] == pytest.approx(1.5, abs=0.05)
    factors = {row["level"]: row["factor"] for row in read_csv(tmp_path / "tariff.csv")}
    assert float(factors["<25"]) / float(factors["[25, 60)"]) == pytest.approx(2, abs=0.1)
    assert decision["reasons"] == [["debt", "years"]]
    points = [row["points"] for row in read_csv(tmp_path / "card.csv") if row["effect"] == "debt"]
    assert (np.diff(np.array(points[:4], float)) <= 0).all()
    effects = [one["estimate"] for one in study["coefficients"] if "year=" in one["name"]]
    assert [one for one in effects if one is not None] == pytest.approx([0, 0, 2, 3, 4], abs=0.3)


def read_csv(path):
    return [*csv.DictReader(path.read_text().splitlines())]


def test_tutorial(service, reference, tmp_path):
    (tmp_path / "kc_house_data.csv").symlink_to(reference / "real/kc_house_data.csv")
    answers = run_examples("docs/tutorial.md", service, tmp_path)
    line, by_place, curved, automatic = (answer for answer in answers if "equation" in answer)
    text = (ROOT / "docs/tutorial.md").read_text()
    assert line["equation"] in text
    assert f"`r2` is {line['metrics']['r2']:.2f}" in text
    assert f"is now {by_place['validation_metrics']['r2']:.2f}" in text
    assert f"log price is {curved['validation_metrics']['r2']:.2f}" in text
    assert curved["validation_metrics"]["r2"] > 0.87
    assert f"later sales is {automatic['validation_metrics']['r2']:.2f}" in text
    assert automatic["validation_metrics"]["r2"] > curved["validation_metrics"]["r2"] + 0.005
    assert [a["error"]["code"] for a in answers if a.get("error")] == ["non_finite_feature"]
    assert 400_000 < answers[-3]["predictions"][0] < 800_000
    assert body(service.api.get("/models/kc"))["version"] == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_to_the_functions_that_they_name(page):
    for label, link in re.findall(r"\[([^\]]+)\]\((?!http|#)([^)#]+)", page.read_text()):
        target = (page.parent / link).resolve()
        assert target.exists(), link
        if (
            target.suffix == ".py"
            and re.fullmatch(r"`[\w.]+`", label)
            and not label.endswith(".py`")
        ):
            found = importlib.import_module(
                ".".join(target.relative_to(ROOT).with_suffix("").parts)
            )
            for name in label.strip("`").split("."):
                found = getattr(found, name)
