"""The dashboard as people use it. Every test also checks for console errors and outside calls."""

import csv
import re

import pytest

from tests.dashboard.using import (
    PHONE,
    chart,
    control,
    descent,
    download,
    drop,
    expect,
    follow,
    lines,
    press,
    shown_request,
)
from tests.support import ENDLESS, body, finish, houses, predict, submit, train, unique, upload

MARKUP = "<b>price</b>"


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, houses(), name="houses")


def test_from_a_dropped_file_to_a_prediction(visit, service, api):
    table, name = houses(), unique()
    rows = [f"{sqft},{price}" for sqft, price in zip(table["sqft"], table["price"], strict=True)]
    page = visit(service)

    drop(page, {"<i>homes.csv": "\n".join([f"sqft,{MARKUP}", *rows])})
    expect(page.get_by_role("heading", name="<i>homes")).to_be_visible()
    expect(page.get_by_role("columnheader", name=MARKUP)).to_be_visible()

    follow(page, "Train a model")
    control(page, "Target").select_option(MARKUP)
    control(page, "Featurizer").select_option("linear")
    page.get_by_text("Solver and penalty").click()
    control(page, "Solver").select_option("gradient_descent")
    control(page, "Learning rate").fill("0.3")
    control(page, "Model name").fill(name)
    assert shown_request(page)["solver"] == descent(0.3)
    press(page, "Train")
    expect(page.get_by_text("succeeded", exact=True)).to_be_visible()
    expect(lines(page, "The cost at each iteration")).to_have_count(1)
    expect(lines(page, "Contours of the cost")).to_have_count(1)

    follow(page, "Open the model")
    follow(page, "Fit")
    expect(page.get_by_role("region", name="The equation")).to_contain_text(MARKUP)
    expect(chart(page, "with the fitted curve").locator("[aria-label=area] path")).to_be_visible()
    expect(chart(page, "Actual against predicted").locator("circle")).to_have_count(len(rows))
    chart(page, "Actual against predicted").locator("circle").first.hover(force=True)
    expect(chart(page, "Actual against predicted")).to_contain_text(f"Actual {MARKUP}: ")
    expect(page.locator("main b, main i")).to_have_count(0)

    follow(page, "Diagnostics")
    expect(chart(page, "Residuals").locator("circle")).to_have_count(len(rows))
    expect(chart(page, "Normal quantiles").locator("circle")).to_have_count(len(rows))

    follow(page, "Predict")
    control(page, "sqft").fill("1650")
    control(page, "sqft").press("Enter")
    [price] = predict(api, name, [{"sqft": 1650}])["predictions"]
    expect(page.locator("output")).to_have_text(f"{price:,.0f}")
    # The address alone brings the same answer back.
    page.reload()
    expect(page.locator("output")).to_have_text(f"{price:,.0f}")


def test_the_form_shows_an_error_beside_its_field_and_keeps_its_state(visit, service, api, dataset):
    page = visit(service, f"#/train?dataset={dataset['id']}", refusals=[422])
    control(page, "Target").select_option("price")
    # The ticks come with the service's answer for this target, which also hides the target's box.
    inputs = control(page, "Inputs")
    expect(control(inputs, "price")).to_be_hidden()
    expect(control(inputs, "beds")).to_be_checked()
    control(inputs, "beds").uncheck()
    control(page, "Featurizer").select_option("polynomial")
    control(page, "Degree").fill("99")
    page.get_by_text("Solver and penalty").click()
    control(page, "Penalty").select_option("lasso")
    press(page, "Train")
    expect(control(page, "Degree")).to_be_focused()
    expect(control(page, "Degree")).to_have_accessible_description(re.compile("30"))

    control(page, "Degree").fill("1, 2")
    control(page, "Degree").blur()
    page.reload()
    assert shown_request(page) == {
        "dataset": dataset["id"],
        "target": "price",
        "inputs": ["sqft", "frame"],
        "featurizer": {"kind": "polynomial", "degree": [1, 2]},
        "penalty": {"strength": "auto", "l1_ratio": 1},
    }
    press(page, "Train")
    expect(lines(page, "Validation cost against strength")).to_have_count(2)
    run = body(api.get(f"/runs/{page.url.split('/')[-1]}"))
    least = f"{min(one['validation_cost'] for one in run['candidates']):,.0f}"
    expect(chart(page, "Validation cost against strength")).to_contain_text(f"cost {least}")
    page.get_by_text("200 candidates").click()
    first = page.get_by_role("region", name="Candidates").locator("tbody tr").first
    expect(first).to_contain_text(f"{least}chosen")


def test_a_run_is_drawn_as_it_goes_and_can_be_cancelled(visit, service, api, dataset):
    run = submit(api, dataset, "price", solver=ENDLESS)
    try:
        page = visit(service, f"#/runs/{run['id']}")
        expect(lines(page, "The cost at each iteration")).to_have_count(1)
        iterations = page.locator("dt:text-is('Iterations') + dd")
        expect(iterations).not_to_have_text(iterations.inner_text())
        press(page, "Cancel run")
        expect(page.get_by_text("cancelled", exact=True)).to_be_visible()
    finally:
        api.post(f"/runs/{run['id']}/cancel")


def test_learning_rates_are_overlaid(visit, service, api, dataset):
    name = unique()
    for rate in (0.3, 0.0001, 2.1):
        finish(
            api, dataset, "price", inputs=["sqft"], solver=descent(rate), model=name, promote=True
        )
    page = visit(service, "#/runs")
    control(page, "Search").fill(name[3:].upper())
    control(page, "Search").press("Enter")
    boxes = page.get_by_role("checkbox")
    expect(boxes).to_have_count(3)
    for box in boxes.all():
        box.check()
    press(page, "Compare 3")
    expect(lines(page, "The cost at each iteration")).to_have_count(3)
    expect(lines(page, "Contours of the cost")).to_have_count(3)
    runs = page.get_by_role("region", name="Runs")
    expect(runs.get_by_role("row", name="learning rate 2.1")).to_contain_text("diverged")
    expect(runs.get_by_role("row", name="learning rate 0.0001")).to_contain_text("not converged")
    differences = page.get_by_role("region", name="Differences").get_by_role("cell")
    expect(differences).to_have_text(["Solver: learning rate", "2.1", "0.0001", "0.3"])
    surface = chart(page, "Contours of the cost")
    expect(surface).to_contain_text("minimum")
    # The overshoot is drawn as arrows, of which the first ends within the frame.
    frame, hop = (
        surface.bounding_box(),
        surface.locator("[aria-label=arrow] path").first.bounding_box(),
    )
    assert frame["y"] < hop["y"]
    assert hop["x"] + hop["width"] < frame["x"] + frame["width"]

    follow(page, "learning rate 0.0001")
    expect(page.locator("main")).to_contain_text(re.compile(f"Not promoted.*{name}:1 stays live"))
    expect(page.locator("main")).to_contain_text("“Learning rate” is too low")


def test_versions_are_compared_and_promoted(visit, service, api, dataset):
    name = unique()
    train(api, dataset, "price", inputs=["sqft"], model=name)
    train(api, dataset, "price", inputs=["sqft", "beds"], model=name)
    page = visit(service, f"#/models/{name}/versions")
    beds = page.get_by_role("row", name="beds").get_by_role("cell")
    expect(beds).to_have_text(["beds", "–", re.compile(r"\d")])
    press(page, "Promote")
    expect(page.get_by_role("dialog")).to_be_visible()
    assert body(api.get(f"/models/{name}"))["version"] == 1
    press(page, "Promote")
    expect(page.get_by_role("heading", name=f"{name}:2", exact=True)).to_be_visible()
    assert body(api.get(f"/models/{name}"))["version"] == 2


def test_a_model_is_exported_imported_and_given_a_file(visit, service, api, dataset):
    ref, copy = train(api, dataset, "price", inputs=["sqft"])["model"], unique()
    page = visit(service, f"#/models/{ref}/export", refusals=[404])
    press(page, "Show SQL")
    expect(page.get_by_role("region", name="The model as SQL")).to_contain_text("SELECT")
    exported = download(page, "Download JSON")

    follow(page, "Models")
    page.get_by_text("Import a model").click()
    control(page, "File").set_input_files(exported)
    control(page, "Name").fill(copy)
    press(page, "Import")
    expect(page.get_by_role("heading", name=f"{copy}:1")).to_be_visible()

    follow(page, "Score a file")
    rows = {"name": "rows.csv", "mimeType": "text/csv", "buffer": b"sqft\n1650\n"}
    control(page, "File of rows").set_input_files(rows)
    [row] = csv.DictReader(download(page, "Download predictions").read_text().splitlines())
    [price] = predict(api, ref, [{"sqft": 1650}])["predictions"]
    assert float(row["prediction"]) == pytest.approx(price)


def test_a_model_shows_its_penalty_rows_left_out_and_a_bad_input(visit, service, api):
    holed = upload(api, {"x": [1, 2, None, 4], "y": [1, 3, 4, 7]})
    ref = train(api, holed, "y", penalty={"strength": 0.25})["model"]
    page = visit(service, f"#/models/{ref}/evaluate", refusals=[422])
    expect(page.locator("main")).to_contain_text("ridge 0.25")
    press(page, "Evaluate")
    expect(page.locator("main")).to_contain_text("1 of 4 rows were left out")

    follow(page, "Predict")
    control(page, "x").fill("big")
    press(page, "Predict")
    expect(control(page, "x")).to_have_attribute("aria-invalid", "true")


def test_long_lists_come_a_page_at_a_time(visit, service, api):
    table = upload(api, {"x": list(range(30)), "y": [x % 7 for x in range(30)]})
    for _ in range(26):
        train(api, table, "y")
    page = visit(service, f"#/runs?dataset={table['id']}")
    expect(page.get_by_role("checkbox")).to_have_count(25)
    press(page, "Show more")
    expect(page.get_by_role("checkbox")).to_have_count(26)
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    last = page.locator("tbody a").last
    last.click()
    expect(page.get_by_text("succeeded", exact=True)).to_have_count(1)
    page.go_back()
    expect(page.get_by_role("checkbox")).to_have_count(26)
    expect(last).to_be_in_viewport()

    page.goto(f"{service.url}/#/datasets/{table['id']}")
    press(page, "Next")
    page.reload()
    first = page.get_by_role("region", name="Rows").locator("tbody tr").first
    expect(first.get_by_role("cell")).to_have_text(["15", "15", "1"])


def test_a_classifier_on_a_phone(visit, service, api, dataset):
    ref = train(api, dataset, "frame")["model"]
    confusion = body(api.get(f"/models/{ref}"))["metrics"]["confusion"]
    page = visit(service, f"#/models/{ref}/fit", **PHONE)
    counts = page.get_by_role("region", name="Confusion matrix").locator("td.shaded")
    expect(counts).to_have_text([str(count) for row in confusion for count in row])
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]

    follow(page, "Predict")
    press(page, "Predict")
    [label] = predict(api, ref, [shown_request(page)["rows"][0]])["predictions"]
    expect(page.locator("output")).to_have_text(label)


def test_the_key_is_asked_for_and_stays_out_of_addresses(visit, start_service):
    service = start_service(FITLINE_API_KEYS="open-sesame", FITLINE_TRAINERS=1)
    run = train(service.api, upload(service.api, houses()), "price", solver=descent(0.3))
    page = visit(service, f"#/runs/{run['id']}", refusals=[401])
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    expect(control(page, "API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_have_text("That key is not known.")
    page.keyboard.type("open-sesame\n")
    expect(lines(page, "The cost at each iteration")).to_have_count(1)
    assert "open-sesame" not in " ".join([*addresses, page.url, page.content()])

    # A key that is lost is asked for again, and what was being done goes on.
    follow(page, "Change and train again")
    control(page, "Model name").fill("kept")
    page.evaluate("sessionStorage.clear()")
    press(page, "Train")
    control(page, "API key").fill("open-sesame")
    press(page, "Continue")
    expect(page.get_by_role("heading", name="kept:1")).to_be_visible()

    press(page, "Forget key")
    expect(control(page, "API key")).to_be_visible()
