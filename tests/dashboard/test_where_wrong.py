"""The pages that say where a model is wrong, and the report that is handed to a colleague."""

import numpy as np
import pytest

from tests.dashboard.using import PHONE, chart, control, download, expect, follow, heading, press
from tests.support import body, train, upload

MARKUP = "<img src=x>"


def homes(seed, faulty=False, rows=1_500):
    random = np.random.default_rng(seed)
    lat, long, income = random.random(rows), random.random(rows), random.exponential(50, rows)
    codes, holes = 98_001 + 7 * random.integers(0, 40, rows), random.random(rows) < 0.1
    kind = random.choice([MARKUP, "flat"], rows)
    level = lat + lat * long + holes + faulty * 3 * (codes == 98_008) + random.normal(0, 0.2, rows)
    table = {"lat": lat, "long": long, "zip": codes, "kind": kind, "price": 1e5 * np.exp(level)}
    table["income"] = np.where(holes, None, income * (1 + 3 * faulty))
    return {name: values.tolist() for name, values in table.items()}


@pytest.fixture(scope="module")
def run(api):
    features = ["smooth(lat)", "smooth(long)", "smooth(lat, long)", "smooth(income)", "zip", "kind"]
    spec = {"target_transform": "log", "missing": "impute", "validation": {"holdout": 0.2}}
    featurizer = {"kind": "custom", "features": features}
    return train(api, upload(api, homes(0)), "price", featurizer=featurizer, **spec)


@pytest.fixture(scope="module")
def later(api):
    return upload(api, homes(1, faulty=True))


def first_cells(page, table):
    return (
        page.get_by_role("region", name=table, exact=True).locator("tbody tr").first.locator("td")
    )


def test_effects_show_gaps_rows_and_every_code(visit, service, run):
    page = visit(service, f"#/models/{run['model']}")
    income = chart(page, "The effect of income")
    expect(income.locator("[aria-label=text]")).to_contain_text("missing")
    assert income.locator("[aria-label=rect] rect").count() > 5
    names = chart(page, "The effect of zip").locator("[aria-label='y-axis tick label'] text")
    expect(names).to_have_count(40)
    assert sorted(names.all_text_contents()) == [str(98_001 + 7 * at) for at in range(40)]


def test_combined_inputs_are_drawn_on_rows_and_kept_in_the_link(visit, service, run):
    page = visit(service, f"#/models/{run['model']}")
    for name in ("lat", "long", "zip"):
        control(page, "Add an input to combine").select_option(name)
    page.reload()
    expect(chart(page, "The effect of lat, long, and zip").locator("circle")).to_have_count(1_500)
    press(page, "long \N{MULTIPLICATION SIGN}")
    names = chart(page, "The effect of lat and zip").locator(
        "[aria-label='x-axis tick label'] text"
    )
    expect(names).to_have_count(40)


def test_the_large_figures_are_the_validations_and_say_so(visit, service, api, run):
    mae = body(api.get(f"/models/{run['model']}"))["validation_metrics"]["in_target_units"]["mae"]
    page = visit(service, f"#/runs/{run['id']}")
    for _ in ("the run", "its model"):
        expect(page.locator("dt:text-is('MAE') + dd")).to_have_text(f"{mae:,.0f}")
        expect(page.locator(".figures")).to_contain_text("unseen rows: 20% held out at random")
        if "runs" in page.url:
            follow(page, "Open the model")
            expect(heading(page, "Inputs by importance")).to_be_visible()


def test_an_evaluation_shows_weak_spots_lift_and_segments(visit, service, api, run, later):
    page = visit(service, f"#/models/{run['model']}/evaluate?dataset={later['id']}", **PHONE)
    expect(first_cells(page, "Weak spots").nth(1)).to_have_text("98008")
    expect(chart(page, "Lift").locator("[aria-label=dot] circle")).to_have_count(20)
    expect(chart(page, "How income moved")).to_be_visible()
    first_cells(page, "Weak spots").get_by_role("button").click()
    expect(heading(page, "By zip")).to_be_visible()
    page.reload()
    asked = {"dataset": later["id"], "by": "zip"}
    first = body(api.post(f"/models/{run['model']}/evaluate", json=asked))["segments"][0]
    shown = [first["segment"], str(first["rows"]), f"{first['actual']:,.0f}"]
    expect(first_cells(page, "Segments")).to_contain_text(shown)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


def test_the_report_prints_alone_and_its_file_needs_no_service(visit, browser, service, run, later):
    page = visit(service, f"#/models/{run['model']}/report", color_scheme="dark")
    expect(heading(page, "Weak spots")).to_be_visible()
    control(page, "Look for weak spots in").select_option(later["id"])
    expect(heading(page, "How income moved")).to_be_visible()
    saved = download(page, "Download HTML").read_text()
    page.emulate_media(media="print")
    for hidden in (page.get_by_role("navigation"), page.get_by_role("button")):
        expect(hidden).to_have_count(0)
    expect(page.locator(".report .card").first).to_have_css(
        "background-color", "rgb(255, 255, 255)"
    )
    page.emulate_media(media="screen")

    with browser.new_context(offline=True, java_script_enabled=False) as context:
        alone, requests = context.new_page(), []
        alone.on("request", lambda request: requests.append(request.url))
        alone.set_content(saved)
        expect(alone.locator("header")).to_contain_text("predicts price from 5 inputs")
        expect(first_cells(alone, "Weak spots").nth(1)).to_have_text("98008")
        expect(alone.get_by_role("region", name="Inputs", exact=True)).to_contain_text(MARKUP)
        assert alone.locator(".chart svg").count() == page.locator(".chart").count() > 6
        assert (requests, alone.locator("script, img, a, button").count()) == ([], 0)
