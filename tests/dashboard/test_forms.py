"""Forms and uploads do what was meant, once, and pages show the right thing."""

import json
import os
import re
from urllib.parse import quote

import pytest

from app.core.request.spec import RunSpec
from tests.dashboard.using import (
    PHONE,
    control,
    drop,
    expect,
    first_held,
    follow,
    heading,
    press,
    shown_request,
)
from tests.support import body, everything, finish, houses, train, unique, upload

DAYS = "day,sales\n01/02/2024,5\n03/04/2024,7\n"
AMBIGUOUS = "a;b\n1.400;1\n2.500;2\n"
LONG = "a_name_that_goes_on_" * 3


@pytest.fixture(scope="module")
def dataset(api):
    table = houses()
    more = {"id": list(range(47)), "rare": [1.5, None, None] * 15 + [2.5, 3.5]}
    more |= {f"{LONG}{n}": [(row * (n + 2)) % 17 for row in range(47)] for n in range(7)}
    return upload(api, table | more | {"sold": ["no", "yes"] * 23 + ["no"]})


def form_for(dataset, **request):
    return f"#/train?spec={quote(json.dumps({'dataset': dataset['id'], **request}))}"


def trained(page, api):
    press(page, "Train")
    page.wait_for_url(re.compile("#/runs/"))
    run = body(api.get(f"/runs/{page.url.split('/')[-1]}", params={"wait": 60}))
    assert run["status"] == "succeeded", run["error"]
    return run


def named(api, name):
    return [one for one in everything(api, "/datasets") if one["name"] == name]


def rows(page):
    return page.get_by_role("region", name="Rows")


def says(field, text):
    expect(field).to_have_accessible_description(re.compile(text))


def test_the_form_starts_with_automatic_features_and_the_services_inputs(
    visit, service, api, dataset
):
    page = visit(service, f"#/train?dataset={dataset['id']}")
    inputs = control(page, "Inputs")
    control(page, "Target").select_option("price")
    expect(control(inputs, "rare")).to_be_checked()
    expect(control(inputs, "id")).not_to_be_checked()
    expect(page.get_by_text("Solver and penalty")).to_be_hidden()
    asked = {"dataset": dataset["id"], "target": "price", "featurizer": {"kind": "auto"}}
    assert shown_request(page) == asked
    for name in inputs.locator("label span").all():
        assert name.evaluate("(span) => span.scrollWidth <= span.clientWidth")

    control(page, "Featurizer").select_option("linear")
    expect(control(inputs, "rare")).not_to_be_checked()
    control(page, "Kind of model").select_option("poisson")
    control(page, "Validation").select_option("holdout")
    control(page, "Split the rows").select_option("time")
    control(page, "Time column").select_option("id")
    control(page, "Make it the live version").select_option("if_better")
    control(page, "Model name").fill(name := unique())
    page.get_by_text("Groups and errors").click()
    control(page, "First column").select_option("beds")
    assert shown_request(page)["cluster"] == "beds"
    control(page, "Second column").select_option("frame")
    control(control(page, "Absorbed effects"), "frame").check()
    page.get_by_text("More options").click()
    control(page, "Offset").fill("log(sqft)")
    control(page, "Offset").blur()
    expect(control(inputs, "sqft")).not_to_be_checked()
    expected = {
        "dataset": dataset["id"],
        "target": "price",
        "family": {"kind": "poisson"},
        "validation": {"holdout": 0.2, "time": "id"},
        "model": name,
        "promote": "if_better",
        "cluster": ["beds", "frame"],
        "absorb": ["frame"],
        "offset": "log(sqft)",
    }
    assert shown_request(page) == expected
    assert trained(page, api)["request"].keys() == expected.keys()
    follow(page, "Change and train again")
    expect(heading(page, "New run")).to_be_visible()
    assert shown_request(page) == expected
    names = "(all) => all.flatMap((one) => Object.values(one.dataset))"
    paths = page.locator("[data-path]").evaluate_all(names)
    assert {path.split(".")[0] for path in paths} >= RunSpec.model_fields.keys()


def test_a_new_option_and_a_new_family_need_no_word_from_the_form(visit, service, api, dataset):
    options = body(api.get("/dashboard/options.json"))
    family = next(one for one in options["RunOptions"] if one["path"] == "family.kind")
    family["choices"].append("beta")
    family["labels"].append("Shares")
    number = {"title": "Precision", "type": "number", "shapes": ["value"], "kinds": ["beta"]}
    options["RunOptions"] += [
        {"path": "family.precision", **number},
        {"path": "strata", "title": "Strata", "type": "column", "shapes": ["array"]},
    ]
    page = visit(service, form_for(dataset, target="price"))
    page.route("**/options.json", lambda route: route.fulfill(json=options), times=1)
    try:
        page.reload()
        control(page, "Kind of model").select_option(label="Beta: shares")
        control(page, "Precision").fill("3")
        page.get_by_text("More options").click()
        control(control(page, "Strata"), "beds").check()
        asked = {"family": {"kind": "beta", "precision": 3}, "strata": ["beds"]}
        assert shown_request(page).items() >= asked.items()
    finally:
        page.reload()


def test_another_target_drops_what_was_about_the_old_one(visit, service, api, dataset):
    asked = {"task": "classification", "positive_class": "no", "threshold": 0.3, "promote": True}
    run = train(api, dataset, "sold", inputs=["sqft"], **asked)
    page = visit(service, f"#/runs/{run['id']}")
    follow(page, "Change and train again")
    expect(control(page, "Class to look for")).to_have_value("no")
    assert shown_request(page).items() >= asked.items()
    control(page, "Target").select_option("price")
    spec = trained(page, api)["spec"]
    assert (spec["task"], spec["promote"]) == ("regression", False)


def test_slips_start_no_run_and_are_told_beside_their_fields(visit, service, api):
    dataset = upload(api, houses() | {f"x{n}": list(range(47)) for n in range(10)})
    asked = {"target": "price", "penalty": {"strength": 1}, "validation": {"holdout": 0.2}}
    page = visit(service, form_for(dataset, **asked), refusals=[422])
    inputs, strength = control(page, "Inputs"), control(page, "Strength")
    control(page, "Find in Inputs").fill("SQ")
    for box in (control(page, "Find in Inputs"), control(inputs, "sqft"), strength):
        box.press("Enter")
    expect(inputs.get_by_role("checkbox")).to_have_count(1)

    for typed in ("1,000", "0,5", "1 000", "1, 000", "1.000,5"):
        strength.fill(typed)
        press(page, "Train")
        says(strength, f"“{typed}” is not a plain number")
    strength.fill("0.5, 1000")
    assert shown_request(page)["penalty"] == {"strength": [0.5, 1000]}

    control(page, "Model name").fill("ames prices")
    control(page, "Share held out").fill("20")
    press(page, "Train")
    says(control(page, "Share held out"), "^“Share held out” should be less than 1 [^“]*$")
    says(control(page, "Model name"), "^“Model name” should .* letters, digits[^“]*$")

    control(page, "Model name").fill("prices")
    control(page, "Validation").select_option("none")
    control(page, "Make it the live version").select_option("if_better")
    press(page, "Train")
    says(control(page, "Make it the live version"), "Give it “Share held out: 0.2”")

    control(page, "Find in Inputs").fill("")
    press(inputs, "None")
    press(page, "Train")
    says(inputs, "Tick at least one")
    assert everything(api, "/runs", dataset=dataset["id"]) == []


def lose_answer(route):
    route.fetch()
    route.abort()


def test_a_lost_answer_or_a_second_click_makes_no_twin(visit, service, api):
    name = unique()
    page = visit(service, refusals=["ERR_FAILED"])
    page.route("**/datasets?name=*", lose_answer, times=1)
    drop(page, {f"{name}.csv": "x,y\n1,2\n2,3\n3,5\n"})
    press(page, "Upload again")
    expect(heading(page, name)).to_be_visible()
    [dataset] = named(api, name)

    page.goto(f"{service.url}/{form_for(dataset, target='y')}")
    page.route(f"{service.url}/runs", lose_answer, times=1)
    press(page, "Train")
    expect(page.get_by_text("did not answer")).to_be_visible()
    # A click as soon as the form is free again, while it is still on the page.
    page.evaluate(
        """() => addEventListener("hashchange", () => setTimeout(() => {
            document.querySelector("[type=submit]").click();
        }), { once: true })"""
    )
    press(page, "Train")
    expect(page.get_by_text("succeeded", exact=True)).to_be_visible()
    assert len(everything(api, "/runs", dataset=dataset["id"])) == 1


def test_options_belong_to_one_file(visit, service, api, tmp_path):
    page = visit(service, refusals=[422, "ERR_UPLOAD_FILE_CHANGED"])
    file = tmp_path / "first.csv"
    file.write_text(AMBIGUOUS)
    page.locator("[type=file]").set_input_files(file)
    first = page.get_by_role("form", name="first.csv")
    says(control(first, "Decimal mark"), "“Decimal mark: Point” or “Decimal mark: Comma”")
    control(first, "Decimal mark").select_option(",")

    drop(page, {"second.csv": "a,b\n1.400,1\n2.500,2\n"})
    expect(page.get_by_role("link", name="Uploaded: 2 rows")).to_be_visible()
    assert named(api, "second")[0]["columns"][0]["min"] == 1.4

    file.write_text(AMBIGUOUS + "3.600;3\n")
    os.utime(file, (1e9, 1e9))
    press(page, "Upload again")
    expect(first).to_contain_text("first.csv has changed")
    page.locator("[type=file]").set_input_files(file)
    expect(first).to_contain_text("The options of the last try are kept")
    press(page, "Upload again")
    follow(page, "first")
    expect(rows(page)).to_contain_text("3600")
    expect(page.locator("main")).to_contain_text("Decimal mark (Comma: 1.234,5)")
    expect(page.get_by_role("region", name="Columns")).to_contain_text("a decimal comma")


def test_rows_are_added_from_several_files_with_options(visit, service, api):
    base = upload(api, "day,sales\n2024-01-20,4\n")
    page = visit(service, f"#/datasets/{base['id']}", refusals=[422])
    page.get_by_text("Reading options for the next file").click()
    control(page, "Marks for missing").fill("-200, -999")
    drop(page, {"a.csv": "day,sales\n2024-01-21,-200\n2024-01-22,-999\n", "b.csv": DAYS})
    order = control(page.get_by_role("form", name="b.csv"), "Date order")
    expect(order).to_be_focused()
    order.select_option("dmy")
    press(page, "Upload again")
    sales = rows(page).locator("td:last-child")
    expect(sales).to_have_text(["4", "missing", "missing", "5", "7"])
    expect(rows(page)).to_contain_text("2024-04-03")

    press(page, "Rename")
    control(page, "Name").fill(name := unique())
    control(page, "Name").press("Enter")
    expect(heading(page, name)).to_be_visible()
    assert [one["rows"] for one in named(api, name)] == [5]


def test_an_upload_is_cancelled_late_or_ends_on_another_view(visit, service, api):
    name, held = unique(), []
    page = visit(service)

    def read_and_hold(action):
        held.clear()
        page.route("**/datasets?name=*", lambda route: held.append(route), times=1)
        action()
        answer = first_held(page, held).fetch()
        assert len(named(api, name)) == 1
        return lambda: held[0].fulfill(response=answer)

    answer = read_and_hold(lambda: drop(page, {f"{name}.csv": "x\n1\n2\n"}))
    press(page, "Cancel")
    answer()
    expect(page.get_by_text("Nothing was kept")).to_be_visible()
    assert named(api, name) == []

    answer = read_and_hold(lambda: press(page, "Upload again"))
    follow(page, "Runs")
    expect(heading(page, "Runs")).to_be_visible()
    answer()
    follow(page, "Uploaded: 2 rows")
    expect(heading(page, name)).to_be_visible()


def test_compare_shows_validation_costs_and_says_when_they_mislead(visit, service, api, dataset):
    def run(target="price", **options):
        return train(
            api, dataset, target, **{"inputs": ["sqft"], "validation": {"folds": 4}} | options
        )

    def compare(*runs):
        return "#/compare?" + "&".join(f"run={one['id']}" for one in runs)

    plain, wild = run(), run(featurizer={"kind": "polynomial", "degree": 12})
    assert wild["cost"] < plain["cost"]
    judged = body(api.get(f"/models/{plain['model']}"))["validation_metrics"]["cost"]
    page = visit(service, compare(wild, plain))
    expect(page.get_by_role("row", name="lowest")).to_contain_text(f"{judged:,.0f}lowest")
    expect(page.locator(".notice")).to_have_count(0)
    for runs, words in [
        ((plain, run(target_transform="log")), "measure different things"),
        ((plain, run(filter="beds > 1")), "different rows"),
        ((plain, run(task="regression", family={"kind": "gamma"})), "measure different things"),
        ((plain, run(inputs=["sqft", "rare"])), "different rows"),
        ((plain, run(seed=1)), "not validated in the same way"),
        ((run(validation=None), run(validation=None, inputs=["beds"])), "have no validation"),
    ]:
        page.goto(f"{service.url}/{compare(*runs)}")
        expect(page.locator(".notice")).to_contain_text(words)
        expect(page.get_by_text("lowest", exact=True)).to_have_count(0)


def test_a_messages_row_is_the_pages_and_deleted_things_are_told_so(visit, service, api):
    weights = [1] * 1_300
    weights[1_234] = -5
    table = upload(api, {"w": weights, "y": list(range(1_300))})
    failed = finish(api, table, "y", weights="w")
    [row] = re.findall(r"Row ([\d,]+)", failed["error"]["detail"])
    page = visit(service, f"#/datasets/{table['id']}", refusals=[404])
    control(page, "Go to row").fill(row)
    control(page, "Go to row").press("Enter")
    expect(rows(page).locator("tbody tr").first.get_by_role("cell")).to_have_text(
        [row, "-5", "1234"]
    )

    run = train(api, table, "y")
    api.delete(f"/datasets/{table['id']}")
    api.delete(f"/models/{run['id']}")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("It may have been deleted.")
    page.goto(f"{service.url}/#/runs/{run['id']}")
    expect(page.locator("main")).to_contain_text(re.compile("a deleted dataset.*has been deleted"))
    expect(page.get_by_role("link", name="Open the model")).to_have_count(0)


def test_a_long_name_leaves_room_on_a_phone(visit, service, api):
    table = upload(api, houses(), name=LONG)
    train(api, table, "price", model=LONG)
    page = visit(service, "#/models", **PHONE)
    for view, last in [("Datasets", "Train"), ("Runs", "succeeded")]:
        follow(page, view)
        expect(heading(page, view)).to_be_visible()
        cell = page.get_by_role("row", name=LONG).get_by_text(last, exact=True).bounding_box()
        assert cell["x"] + cell["width"] <= PHONE["viewport"]["width"]


def test_a_newcomer_gets_the_first_steps_and_a_model_of_their_own(visit, start_service):
    service = start_service("--example", FITLINE_TRAINERS=1)
    page, api = visit(service), service.api
    expect(heading(page, "First steps")).to_be_visible()
    expect(page.get_by_role("row", name="houses")).to_contain_text("example")

    def first_example(path):
        content = paths[path]["post"]["requestBody"]["content"]["application/json"]
        return next(iter(content["examples"].values()))["value"]

    # The three steps on /docs, and again with another file.
    paths = body(api.get("/openapi.json"))["paths"]
    for slope in (2, 3):
        own = upload(api, {"sqft": [1, 2, 4], "rent": [slope, 2 * slope, 4 * slope]})
        request = first_example("/runs") | {"dataset": own["id"], "target": "rent"}
        api.post("/runs?wait=60", json=request)
        answer = body(
            api.post("/predict", json=first_example("/predict") | {"rows": [{"sqft": 3}]})
        )
        assert answer["predictions"] == pytest.approx([3 * slope])
    page.reload()
    expect(heading(page, "Datasets")).to_be_visible()
    expect(heading(page, "First steps")).to_have_count(0)


def test_the_form_takes_directions_and_bands_and_the_fit_has_a_line_for_each_smooth(
    visit, service, api, dataset
):
    request = {"target": "price", "inputs": ["sqft", "beds"], "featurizer": {"kind": "auto"}}
    page = visit(service, form_for(dataset, **request))
    control(page, "Add a monotone input").select_option("sqft")
    control(page, "Add a monotone input").select_option("beds")
    control(page, "Effect of beds").select_option("decreasing")
    control(page, "Bands").fill("4")
    run = trained(page, api)
    assert run["spec"]["monotone"] == {"sqft": "increasing", "beds": "decreasing"}
    assert run["spec"]["featurizer"]["bands"] == 4
    page.goto(f"{service.url}/#/models/{run['model']}/fit")
    expect(page.get_by_text("increasing in sqft")).to_be_visible()
    expect(page.get_by_role("row", name="smooth(cut(sqft")).to_contain_text("effective df")
    expect(page.get_by_text("))[1]")).to_have_count(0)
