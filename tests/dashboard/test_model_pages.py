"""A model's pages, against the API's own answers."""

import csv
import json
import math
import random
import re
from pathlib import Path

import pytest

from tests.dashboard.using import (
    PHONE,
    chart,
    control,
    descent,
    download,
    expect,
    first_held,
    follow,
    heading,
    press,
    shown_request,
)
from tests.support import body, predict, train, unique, upload

STORED = Path(__file__).parents[1] / "stored" / "format_1"
NOISE = [f"noise{index}" for index in range(10)]
TOWNS = {"<b>Ayr</b>": 0, "Bath": 0.3, "Cork": -0.4}


def sales(rows=300, seed=0, larger_by=0):
    generator = random.Random(seed)

    def row():
        size, age = generator.uniform(50, 200) + larger_by, generator.uniform(0, 80)
        town = generator.choice([*TOWNS])
        level = size / 100 + TOWNS[town] + (size - 125) * (age - 40) / 5000
        return {
            "size": size,
            "age": age,
            "town": town,
            "price": 1000 * math.exp(level + generator.gauss(0, 0.1)),
            "visits": int(generator.expovariate(math.exp(-level))),
            "sold": "yes" if level + generator.gauss(0, 0.5) > 1.3 else "no",
            **{name: generator.random() for name in NOISE},
        }

    return [row() for _ in range(rows)]


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, sales())


@pytest.fixture(scope="module")
def logged(api, dataset):
    featurizer = {"kind": "custom", "features": ["size", "age", "town", "size*age", *NOISE]}
    return train(api, dataset, "price", featurizer=featurizer, target_transform="log")["model"]


@pytest.fixture(scope="module")
def classifier(api, dataset):
    return train(api, dataset, "sold", inputs=["size"], threshold=0.4)["model"]


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def column(page, table, place):
    return region(page, table).locator(f"td:nth-child({place})")


def cells(page, table, name):
    row = region(page, table).get_by_role("row")
    return row.filter(has=page.get_by_role("cell", name=name, exact=True)).get_by_role("cell")


def figure(page, label):
    return page.locator(f"dt:text-is('{label}') + dd")


def read(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", "").rstrip("%"))


def file_of(text, name="rows.csv"):
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}


def test_a_model_opens_on_its_effects(visit, service, api, logged):
    effects = body(api.get(f"/models/{logged}/effects"))["effects"]
    names = [", ".join(one["inputs"]) for one in effects]
    page = visit(service, f"#/models/{logged}", **PHONE)
    expect(column(page, "Inputs by importance", 1)).to_have_text(names[:12])
    press(page, "Show more")
    expect(column(page, "Inputs by importance", 1)).to_have_text(names)
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    sizes = map(read, column(page, "Inputs by importance", 3).all_inner_texts())
    assert [*sizes] == pytest.approx([one["importance"] for one in effects], rel=0.005)

    curve = page.get_by_role("img", name="The effect of size", exact=True)
    expect(curve.locator("[aria-label=line] path, [aria-label=area] path")).to_have_count(2)
    towns = chart(page, "The effect of town")
    expect(towns.locator("[aria-label='y-axis tick label'] text")).to_have_text(
        sorted(TOWNS, key=TOWNS.get)
    )
    [pair] = body(api.get(f"/models/{logged}/effects?inputs=size&inputs=age"))["effects"]
    filled = [at for at, share in enumerate(pair["share"]) if share]
    surface = chart(page, "The effect of size and age")
    expect(surface.locator("[aria-label=rect] rect")).to_have_count(len(filled))
    assert len(filled) < len(pair["effect"])
    # This cell has a small size and a great age, so a transposed grid would differ.
    ages = len(pair["grid"][1])
    at = next(at for at in filled if at % ages == ages - 2)
    surface.locator("[aria-label=rect] rect").nth(filled.index(at)).hover(force=True)
    tip = surface.locator("[aria-label=tip]")
    expect(tip).to_contain_text("Effect")
    shown = re.findall(r"(?:size|age|Effect): (\N{MINUS SIGN}?[\d.]+)", tip.text_content())
    expected = [pair["grid"][0][at // ages], pair["grid"][1][-2], pair["effect"][at]]
    assert [*map(read, shown)] == pytest.approx(expected, rel=1e-3)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


def test_a_prediction_is_told_by_input_from_the_baseline(visit, service, api, logged):
    page = visit(service, f"#/models/{logged}/predict")
    control(page, "Prediction interval").select_option("0.8")
    press(page, "Predict")
    expect(page.locator("output")).to_be_visible()
    answer = predict(api, logged, shown_request(page)["rows"], explain="inputs", interval=0.8)
    [shares] = answer["contributions"]
    ends = re.search(r"80% prediction interval \(\w+\): (\S+) to (\S+)", page.inner_text("main"))
    assert [*map(read, ends.groups())] == pytest.approx(answer["lower"] + answer["upper"], rel=1e-5)

    names = column(page, "Shares", 1).all_inner_texts()
    baseline, *parts, total = map(read, column(page, "Shares", 2).all_inner_texts())
    largest = max(shares.keys() - {"baseline"}, key=lambda name: abs(shares[name]))
    assert (names[0], names[1].split(" = ")[0], names[-2]) == ("Baseline", largest, "4 others")
    assert [baseline, parts[0]] == pytest.approx([shares["baseline"], shares[largest]], rel=1e-3)
    assert [baseline + sum(parts), total] == pytest.approx(
        [math.log(answer["predictions"][0])] * 2, abs=0.002
    )


def test_several_classes_are_told_against_the_reference(visit, service, api, dataset):
    ref = train(api, dataset, "town", inputs=["price", "size"])["model"]
    effects = body(api.get(f"/models/{ref}/effects"))["effects"]
    page = visit(service, f"#/models/{ref}")
    names = [f"{one['class']}: {one['inputs'][0]}" for one in effects]
    expect(column(page, "Inputs by importance", 1)).to_have_text(names)
    expect(page.get_by_role("link", name="Threshold")).to_have_count(0)

    follow(page, "Predict")
    control(page, "price").fill("1000")
    control(page, "size").fill("190")
    press(page, "Predict")
    expect(page.locator("output")).to_have_text("Cork")
    expect(page.locator("main")).to_contain_text("the log odds of Cork against <b>Ayr</b>")
    [(ayr, _, cork)] = predict(api, ref, [{"price": 1000, "size": 190}])["probabilities"]
    total = cells(page, "Shares", "This row").nth(1).inner_text()
    assert read(total) == pytest.approx(math.log(cork / ayr), rel=1e-3)


def test_the_form_is_filled_in_with_a_date_that_is_a_level(visit, service, api):
    days = upload(api, {"day": ["2024-01-02", "2024-01-01"] * 2, "y": [1, 5, 3, 7]})
    ref = train(api, days, "y", featurizer={"kind": "custom", "features": ["category(day)"]})
    page = visit(service, f"#/models/{ref['model']}/predict")
    press(page, "Predict")
    expect(page.locator("output")).to_have_text("2")


def test_the_form_takes_any_measure_and_starts_from_a_row_that_works(visit, service, api):
    times = [f"2024-01-{day:02}T02:00+02:00" for day in range(1, 31)]
    sizes = [None, *(100 * (1 + row % 5) for row in range(29))]
    table = upload(api, {"t": times, "size": sizes, "g": ["a", "b"] * 15, "y": [*range(30)]})
    featurizer = {
        "kind": "custom",
        "features": ["weekday(t)", "size", "smooth(category(size))", "g"],
    }
    ref = train(api, table, "y", featurizer=featurizer, unknown_category="average")["model"]
    page = visit(service, f"#/models/{ref}")
    expect(chart(page, "The effect of size").locator("circle")).to_have_count(5)

    follow(page, "Predict")
    control(page, "size").fill("250")
    press(page, "Predict")
    row = {"t": "2024-01-02T00:00:00Z", "size": 250, "g": "b"}
    assert shown_request(page)["rows"] == [row]
    expect(page.locator("output")).to_be_visible()

    page.goto(f"{service.url}/#/models/{ref}/predict?row={json.dumps(row | {'g': 'new'})}")
    expect(control(page, "g")).to_have_value("new")


def test_a_typed_number_is_read_as_the_training_file_was(visit, service, api):
    ref = train(api, upload(api, "x;y\n1,125;2,25\n1.000,5;2.001\n2.000;4.000\n"), "y")["model"]
    page = visit(service, f"#/models/{ref}/predict")
    press(page, "Predict")
    expect(page.locator("output")).to_have_text("2.25")
    control(page, "x").fill("1.400")
    press(page, "Predict")
    expect(page.locator("output")).to_have_text("2,800")


def test_of_many_effects_only_those_near_the_screen_are_drawn(visit, service, api):
    generator = random.Random(0)
    table = {f"x{n}": [generator.random() for _ in range(60)] for n in range(41)}
    ref = train(api, upload(api, table), "x0")["model"]
    page = visit(service, f"#/models/{ref}?limit=40", **PHONE)
    charts = page.locator(".chart")
    expect(charts.first.locator("svg")).to_be_attached()
    expect(charts.last.locator("svg")).to_have_count(0)
    charts.last.scroll_into_view_if_needed()
    expect(charts.last.locator("svg")).to_be_visible()


def test_a_threshold_moves_the_counts_and_carries_over(visit, service, api, dataset, classifier):
    rows = sales()
    chances = [pair[1] for pair in predict(api, classifier, rows)["probabilities"]]
    page = visit(service, f"#/models/{classifier}/threshold")
    for name in ("The ROC curve", "Precision against recall", "Observed shares"):
        expect(chart(page, name).locator("[aria-label=line] path").last).to_be_visible()
    expect(figure(page, "Threshold")).to_have_text("0.4")
    control(page, "Threshold").press("PageUp")
    control(page, "Threshold").press("PageUp")
    threshold = float(figure(page, "Threshold").inner_text())
    assert threshold > 0.5

    pairs = [(row["sold"], p >= threshold) for row, p in zip(rows, chances, strict=True)]
    counts = [pairs.count((sold, picked)) for sold in ("no", "yes") for picked in (False, True)]
    _, wrong, missed, found = counts
    expect(page.locator("td.shaded")).to_have_text([*map(str, counts)])
    shown = [read(figure(page, name).inner_text()) / 100 for name in ("Precision", "Recall")]
    assert shown == pytest.approx([found / (found + wrong), found / (found + missed)], abs=6e-4)

    # A row that the model's own threshold picks, and this one does not.
    size = next(row["size"] for row, p in zip(rows, chances, strict=True) if 0.4 < p < threshold)
    follow(page, "Predict")
    control(page, "size").fill(str(size))
    press(page, "Predict")
    expect(page.locator("output")).to_have_text("no")

    follow(page, "Score a file")
    control(page, "File of rows").set_input_files(file_of(f"size\n{size}\n"))
    [row] = csv.DictReader(download(page, "Download predictions").read_text().splitlines())
    assert row["prediction"] == "no"
    assert 0.4 < float(row["probability_yes"]) < threshold

    follow(page, "Evaluate")
    press(page, "Evaluate")
    expect(page.locator("td.shaded")).to_have_text([*map(str, counts)])


def test_a_family_has_its_own_metrics_ratios_and_diagnostics(visit, service, api, dataset):
    ref = train(api, dataset, "visits", inputs=["size"], family={"kind": "poisson"})["model"]
    model = body(api.get(f"/models/{ref}"))
    page = visit(service, f"#/models/{ref}/fit")
    for label, key in [("D² (Poisson)", "d2"), ("Deviance", "deviance"), ("MAE", "mae")]:
        shown = cells(page, "Metrics", label).nth(1).inner_text()
        assert read(shown) == pytest.approx(model["metrics"][key], rel=1e-3)
    ratio = cells(page, "Coefficients", "size").nth(2).inner_text().split()[0]
    assert read(ratio) - 1 == pytest.approx(model["coefficients"][1]["ratio"] - 1, rel=0.01)

    follow(page, "Diagnostics")
    expect(chart(page, "Residuals")).to_contain_text("Deviance residual")
    expect(page.get_by_role("row", name="Overdispersion")).to_contain_text("in doubt")


def test_an_evaluation_shows_coverage_and_drift(visit, service, api, logged):
    later = upload(api, sales(seed=1, larger_by=60))
    page = visit(service, f"#/models/{logged}/evaluate")
    control(page, "Dataset").select_option(later["id"])
    control(page, "Filter").fill("age > 5")
    control(page, "Prediction interval").select_option("0.5")
    press(page, "Evaluate")
    asked = {"dataset": later["id"], "filter": "age > 5", "interval": 0.5}
    answer = body(api.post(f"/models/{logged}/evaluate", json=asked))
    coverage = read(figure(page, "Coverage").inner_text()) / 100
    assert coverage == pytest.approx(answer["metrics"]["coverage"], abs=6e-4)
    psi = f"{answer['drift'][0]['psi']:.3f}"
    expect(cells(page, "Drift", "size")).to_have_text(["size", "much", psi, ""])
    expect(figure(page, "RMSE (log scale)")).to_be_visible()


def test_a_scored_file_is_counted_and_takes_reading_options(visit, service, api, dataset):
    ref = train(api, dataset, "price", inputs=["size"])["model"]
    # Long enough to come in pieces, which then end within quotes.
    note = '"' + "a, b\n" * 20_000 + '"'
    texts = ["note;size", *[f"{note};100"] * 30, "x;big", "x;1.400", "x;"]
    page = visit(service, f"#/models/{ref}/file")
    page.get_by_text("Reading options").click()
    control(page, "Decimal mark").select_option(",")
    control(page, "Delimiter").select_option("semicolon")
    control(page, "File of rows").set_input_files(file_of("\n".join(texts)))
    with download(page, "Download predictions").open(newline="") as file:
        row = [*csv.DictReader(file)][31]
    answer = predict(api, ref, [{"size": 1400}], interval=0.95)
    assert [float(row["prediction"]), float(row["upper"])] == pytest.approx(
        answer["predictions"] + answer["upper"]
    )
    expect(page.locator("dt + dd")).to_have_text(["31", "2", "1"])
    expect(column(page, "Rows that failed", 1)).to_have_text(["30", "32"])

    control(page, "File of rows").set_input_files(file_of("size\n1.400\n", "other.csv"))
    expect(page.locator("dt + dd")).to_have_count(0)
    expect(page.locator("main")).to_contain_text("were for rows.csv, so they were cleared")
    expect(control(page, "Decimal mark")).to_have_value("")


@pytest.mark.parametrize(
    ("tab", "button", "answer", "changes"),
    [
        ("predict", "Predict", "output", {"size": "70", "Threshold": "0.9"}),
        ("evaluate", "Evaluate", "dl", {"Filter": "age > 5", "Dataset": None}),
        ("export", "Show SQL", "pre", {"Table": "homes", "Dialect": None}),
    ],
)
def test_an_answer_goes_when_an_input_changes(
    visit, service, api, classifier, tab, button, answer, changes
):
    upload(api, sales(rows=5))
    page = visit(service, f"#/models/{classifier}/{tab}")
    for label, text in changes.items():
        press(page, button)
        expect(page.locator(answer)).to_be_visible()
        if text:
            control(page, label).fill(text)
        else:
            other = control(page, label).locator("option:not(:checked)").first
            control(page, label).select_option(other.get_attribute("value"))
        expect(page.locator(answer)).to_have_count(0)


def test_an_answer_on_its_way_is_dropped_when_an_input_changes(visit, service, classifier):
    page, held = visit(service, f"#/models/{classifier}/predict"), []
    page.route("**/predict", lambda route: held.append(route))
    press(page, "Predict")
    request = first_held(page, held)
    with page.expect_event("requestfailed"):
        control(page, "size").fill("70")
    expect(page.locator("form[aria-busy], output, .notice")).to_have_count(0)
    request.abort()


def test_a_prediction_s_link_keeps_its_version(visit, service, api, dataset):
    name = unique()
    train(api, dataset, "price", inputs=["size"], model=name)
    page = visit(service, f"#/models/{name}/predict")
    press(page, "Predict")
    before = page.locator("output").inner_text()
    train(api, dataset, "visits", inputs=["size"], model=name, promote=True)
    page.reload()
    expect(page.get_by_text("not live")).to_be_visible()
    expect(page.locator("output")).to_have_text(before)


def test_versions_on_other_scales_are_kept_apart_and_deleted(visit, service, api, dataset):
    name = unique()
    for transform in (None, "log"):
        train(api, dataset, "price", inputs=["size"], model=name, target_transform=transform)
    page = visit(service, f"#/models/{name}/versions")
    for label, filled in [("R²", [True, False]), ("RMSE (log scale)", [False, True])]:
        row = cells(page, "Metrics by version", label)
        expect(row).to_have_count(3)
        assert [text != "\N{EN DASH}" for text in row.all_inner_texts()[1:]] == filled
    expect(page.locator(".notice")).to_contain_text("different scales")
    second = page.get_by_role("row", name=f"{name}:2")
    expect(second).to_contain_text("R² (log scale)")

    second.get_by_role("button", name="Delete").click()
    press(page, "Delete")
    expect(second).to_have_count(0)
    assert [one["version"] for one in body(api.get(f"/models/{name}/versions"))["items"]] == [1]


def test_a_promotion_says_what_is_at_stake(visit, service, api, dataset):
    name, slow = unique(), descent(1e-4, max_iterations=5)
    train(api, dataset, "price", inputs=["size"], model=name)
    train(api, dataset, "price", inputs=["size", "age"], model=name, solver=slow, promote=True)
    page = visit(service, f"#/models/{name}:2/fit")
    expect(page.locator("main")).to_contain_text(re.compile(f"Not promoted.*{name}:1 stays live"))
    press(page, "Promote")
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile("Not converged.*New inputs.*'age'")
    )
    press(page, "Promote")
    expect(page.get_by_text("live", exact=True)).to_be_visible()
    assert body(api.get(f"/models/{name}"))["version"] == 2


def test_an_imported_model_shows_what_came_with_it(visit, service, api, logged):
    name = unique()
    page = visit(service, f"#/models/{logged}/export", refusals=[404, 422])
    control(page, "With its diagnostics").check()
    for export in (download(page, "Download JSON"), STORED / "line.export.json"):
        body(api.post("/models", params={"name": name}, content=export.read_bytes()), 201)
    page.goto(f"{service.url}/#/models/{name}:1/diagnostics")
    expect(chart(page, "Residuals").locator("circle")).to_have_count(300)

    # That of release 0.1 has no effects, so its prediction is told by feature.
    page.goto(f"{service.url}/#/models/{name}:2")
    expect(page.locator(".empty")).to_contain_text("Train it again")
    page.goto(f"{service.url}/#/models/{name}:2/predict?row={json.dumps({'sqft': 1650})}")
    expect(heading(page, f"{name}:2")).to_be_visible()
    expect(column(page, "Shares", 1)).to_have_text(["Intercept", "sqft", "This row"])
