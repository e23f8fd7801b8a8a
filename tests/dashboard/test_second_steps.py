"""What users do after a first model: retrain, promote, compare, search and move between tabs."""

import re

import pytest

from tests.dashboard.using import control, expect, first_held, follow, heading, press, shown_request
from tests.support import body, houses, train, unique, upload

TABLE = houses() | {
    "sold": ["no", "yes"] * 23 + ["no"],
    "zip": [98001 + 4 * row for row in range(47)],
    "long": [-122.52 + (row * 7 % 47) / 100 for row in range(47)],
    "rare": [1.5, None, None] * 15 + [2.5, 3.5],
}


@pytest.fixture(scope="module")
def dataset(api):
    return upload(api, TABLE)


@pytest.mark.parametrize("inputs", [["sqft", "beds"], None])
def test_next_months_dataset_keeps_the_ticked_inputs(visit, service, api, dataset, inputs):
    run = train(api, dataset, "price", inputs=inputs, model=unique(), promote=True)
    later = upload(api, TABLE | {"added": [row % 5 for row in range(47)]})
    lacking = upload(api, {name: TABLE[name] for name in ("price", "sqft", "frame")})
    unrelated = upload(api, {"x": [1, 2, 3], "y": [2, 4, 7]})
    page = visit(service, f"#/runs/{run['id']}", refusals=[422])
    follow(page, "Change and train again")
    control(page, "Dataset").select_option(later["id"])
    expect(control(control(page, "Inputs"), "added")).not_to_be_checked()
    assert shown_request(page)["inputs"] == run["spec"]["inputs"]
    assert shown_request(page)["promote"]

    control(page, "Dataset").select_option(lacking["id"])
    expect(control(page, "Inputs")).to_contain_text("beds not in this dataset")
    control(page, "Dataset").select_option(unrelated["id"])
    control(page, "Target").select_option("y")
    expect(control(control(page, "Inputs"), "x")).to_be_checked()
    assert shown_request(page).keys().isdisjoint({"inputs", "promote"})


def test_the_dialog_warns_before_a_promotion(visit, service, api, dataset):
    name, inputs = unique(), ["sqft", "frame"]
    lenient = {"missing": "impute", "unknown_category": "average"}
    train(api, dataset, "sold", inputs=inputs, model=name, **lenient)
    train(api, dataset, "sold", inputs=inputs, model=name, positive_class="no", threshold=0.2)
    page = visit(service, f"#/models/{name}:2")
    press(page, "Promote")
    said = ["leave gaps", "New classes", r"threshold is 0\.2", "refuses levels"]
    expect(page.get_by_role("dialog").locator(".notice")).to_have_text([*map(re.compile, said)])
    assert body(api.get(f"/models/{name}"))["version"] == 1


@pytest.mark.parametrize(
    ("inputs", "words"), [(["sqft", "rare"], "different rows"), (["beds"], "deleted model")]
)
def test_no_run_is_marked_lowest_against_a_deleted_model(
    visit, service, api, dataset, inputs, words
):
    kept, gone = (
        train(api, dataset, "price", inputs=own, validation={"folds": 3})
        for own in (["sqft"], inputs)
    )
    api.delete(f"/models/{gone['id']}")
    page = visit(service, f"#/compare?run={kept['id']}&run={gone['id']}", refusals=[404])
    expect(page.locator(".notice").first).to_contain_text(words)
    expect(page.get_by_text("lowest", exact=True)).to_have_count(0)


def test_a_typed_row_outlasts_other_tabs_and_hints_can_be_typed(visit, service, api, dataset):
    name = unique()
    train(api, dataset, "price", inputs=["zip", "long"], model=name)
    page = visit(service, f"#/models/{name}/predict")
    for label in ("zip", "long"):
        hint = page.locator(".field", has=control(page, label)).locator(".hint").inner_text()
        control(page, label).fill(hint.split()[1])
    follow(page, "Fit")
    expect(heading(page, "Equation")).to_be_visible()
    follow(page, "Predict")
    expect(page.locator("output")).to_be_visible()
    assert shown_request(page)["rows"] == [{"zip": 98001, "long": -122.52}]


def test_runs_are_found_as_listed_and_picks_are_kept_or_cleared(visit, service, api, dataset):
    name = unique()
    for _ in range(2):
        train(api, dataset, "price", inputs=["sqft"], model=name)
    unnamed = train(api, dataset, "price", inputs=["sqft"])
    page = visit(service, f"#/runs?dataset={dataset['id']}")
    box, boxes = control(page, f"Pick {name}:1"), page.get_by_role("checkbox")

    # The answer to the search arrives between the press and the release of the mouse button.
    held = []
    page.route("**/runs?*search=*", lambda route: held.append(route))
    box.hover()
    control(page, "Search").fill(f"{name}:1")
    search = first_held(page, held)
    page.mouse.down()
    with page.expect_event("requestfinished"):
        search.continue_()
    page.mouse.up()
    page.unroute_all()
    expect(boxes).to_have_count(1)
    expect(box).to_be_checked()

    listed = f"Run {unnamed['id'][:8]}"
    control(page, "Search").fill(listed)
    control(page, f"Pick {listed}").check()
    expect(page.get_by_role("button", name="Compare 2")).to_be_enabled()
    press(page, "Clear picks")
    expect(boxes).not_to_be_checked()
    assert "pick=" not in page.url


def test_advice_names_the_forms_own_labels(visit, service, api, dataset):
    run = train(api, dataset, "price", inputs=["rare"])
    page = visit(service, f"#/runs/{run['id']}")
    expect(page.locator(".notice.warn")).to_contain_text("“Missing values: Impute” keeps")
    for text, advice in [
        ("region,y\nNA,1\nEU,2\n", "“Marks for missing” makes them gaps"),
        ("region,x\nNA,NA\nEU,2\n", "“Columns to keep as text” keeps them"),
    ]:
        page.goto(f"{service.url}/#/datasets/{upload(api, text)['id']}")
        expect(page.locator("main")).to_contain_text(advice)
