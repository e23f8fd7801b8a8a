"""The pages of datasets: changing columns, following notes, and adding rows."""

from tests.dashboard.using import PHONE, control, drop, expect, first_held, follow, heading, press
from tests.support import body, train, unique, upload

SURVEY = "zip,rating,shop,sqft\n" + "".join(
    f"{98010 + n},{99 if n < 2 else n % 5},{'ab?'[n % 3]}x,{'n.v.' if n == 3 else 500 + n}\n"
    for n in range(30)
)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def column_row(page, name):
    return region(page, "Columns").get_by_role("row").filter(has=control(page, f"Change {name}"))


def shown(page, api):
    return body(api.get(f"/datasets/{page.url.rpartition('/')[2]}"))


def held_upload(page, files):
    """Drops files, and returns the request, which waits until it is told to go on."""
    held = []
    page.route("**/datasets?name=*", lambda route: held.append(route), times=1)
    drop(page, files)
    return first_held(page, held)


def test_a_column_is_changed_in_place(visit, service, api):
    page = visit(service, f"#/datasets/{upload(api, SURVEY, name=unique())['id']}", **PHONE)
    expect(column_row(page, "zip")).to_contain_text("98010")
    press(page, "Change zip")
    control(page, "Type").select_option("text")
    press(page, "Apply")
    expect(column_row(page, "zip")).to_contain_text("30 levels")

    press(page, "Change shop")
    expect(region(page, "Values").get_by_role("row").nth(1)).to_have_text("?x1033.3%")
    control(page, "?x means missing").check()
    press(page, "Apply")
    expect(column_row(page, "shop")).to_contain_text("?x as missing")

    press(page, "Filter rows")
    control(page, "Keep the rows where").fill("zip < '98016'")
    press(page, "Apply")
    expect(page.locator("main")).to_contain_text("kept 6 of the 30 rows")
    assert [one["missing"] for one in shown(page, api)["columns"]] == [0, 0, 2, 0]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_notes_remedy_is_a_button(visit, service, api):
    page = visit(service, f"#/datasets/{upload(api, SURVEY)['id']}")
    expect(region(page, "Columns").get_by_text("note", exact=True)).to_have_count(2)
    press(page, "Mark 99 as missing in rating")
    expect(column_row(page, "rating")).to_contain_text("99 as missing")
    expect(column_row(page, "rating")).not_to_contain_text("note")
    press(page, "Read sqft as numbers")
    expect(page.locator("main")).to_contain_text("1 cell, such as 'n.v.'")
    assert shown(page, api)["rows"] == 30


def test_a_remedy_asks_about_ambiguous_dates(visit, service, api):
    dataset = upload(api, "day\n01/02/2024\n03/04/2024\nsoon\n")
    page = visit(service, f"#/datasets/{dataset['id']}", refusals=[422])
    press(page, "Read day as timestamps")
    control(page.get_by_role("dialog"), "Date order").select_option("dmy")
    press(page, "Apply")
    expect(region(page, "Rows")).to_contain_text("2024-04-03")


def test_added_rows_can_make_text_and_repeats_are_in_sight(visit, service, api):
    data = "zip;cost;day;ok\n98010;1,5 €;31/01/2024;NA\n98011;2,5 €;30/01/2024;true\n"
    page = visit(service, f"#/datasets/{upload(api, data)['id']}")
    page.get_by_text("Reading options for the next file").click()
    control(page, "Columns to keep as text").fill("zip")
    drop(page, {"again.csv": data + "02134;3 €;29/01/2024;true\n"})
    expect(region(page, "Rows")).to_contain_text("02134")
    expect(page.get_by_text("2 of the 3 rows that were added")).to_be_visible()
    assert len(shown(page, api)["notes"]) > 3


def test_after_a_refused_file_the_page_shows_what_it_extends(visit, service, api):
    base = upload(api, "month,n\njan,1\n", name=unique())
    page = visit(service, f"#/datasets/{base['id']}", refusals=[422])
    months = region(page, "Rows").locator("td:nth-child(2)")
    drop(page, {"feb.csv": "month,n\nfeb,none yet\n", "mar.csv": "month,n\nmar,3\n"})
    expect(months).to_have_text(["jan", "mar"])
    drop(page, {"apr.csv": "month,n\napr,4\n"})
    expect(months).to_have_text(["jan", "mar", "apr"])
    control(page.get_by_role("form", name="feb.csv"), "Marks for missing").evaluate(
        "(field) => { field.value = 'none yet'; }"
    )
    press(page, "Upload again")
    expect(months).to_have_text(["jan", "mar", "apr", "feb"])


def test_an_upload_outlasts_other_pages_and_then_is_listed(visit, service):
    name = unique()
    page = visit(service)
    request = held_upload(page, {f"{name}.csv": "x\n1\n2\n"})
    page.context.route("**/docs", lambda route: route.fulfill(body="The API"), times=1)
    with page.expect_popup() as opened:
        follow(page, "API")
    opened.value.close()
    leaving = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    assert page.evaluate(leaving)
    follow(page, "Runs")
    expect(heading(page, "Runs")).to_be_visible()
    follow(page, "Datasets")
    expect(heading(page, "Datasets")).to_be_visible()
    request.continue_()
    expect(region(page, "Datasets").get_by_role("link", name=name)).to_be_visible()
    assert not page.evaluate(leaving)


def test_appends_can_be_told_apart(visit, service, api):
    first = upload(api, "x\n1\n", name=(name := unique()))
    second = upload(api, "x\n2\n", extends=name)
    rows = region(visit(service), "Datasets").get_by_role("row").filter(has_text=name)
    expect(rows.first).to_contain_text(f"{name}{second['id'][:8]}adds rows to {first['id'][:8]}")
    expect(rows.last).to_contain_text(f"older{first['id'][:8]}uploaded")


def test_times_and_durations_are_shown_and_typed_as_written(visit, service, api):
    rows = [f"{n + 8:02}:09,{n % 3 + 1}h 25m,{n}\n" for n in range(9)]
    dataset = upload(api, "".join(["departs,flight,y\n", *rows]))
    page = visit(service, f"#/datasets/{dataset['id']}")
    expect(region(page, "Rows").get_by_role("row").nth(1)).to_contain_text("08:091h 25m")
    page.goto(f"{service.url}/#/models/{train(api, dataset, 'y')['model']}/predict")
    expect(page.locator("main")).to_contain_text("Seen: 08:09 to 16:09")
    expect(control(page, "flight")).to_have_value("1h 25m")
    control(page, "departs").fill("10:39")
    press(page, "Predict")
    expect(page.locator("output")).to_contain_text("2.5")
