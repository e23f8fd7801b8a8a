"""What a person does on a page."""

import json
import shlex

import pytest

from tests.support import eventually

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}


def drop(page, files):
    """`files` are texts by name."""
    transfer = page.evaluate_handle(
        """(files) => {
            const transfer = new DataTransfer();
            for (const name in files) transfer.items.add(new File([files[name]], name));
            return transfer;
        }""",
        files,
    )
    page.get_by_text("Drop a table here").dispatch_event("drop", {"dataTransfer": transfer})


def first_held(page, held):
    """The first route that a handler puts in `held`, which is after the request's own event."""
    # Playwright hears of the request only while it is being called.
    return eventually(lambda: page.evaluate("true") and held)[0]


def heading(page, name):
    return page.get_by_role("heading", name=name, exact=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def download(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value.path()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def control(page, label):
    return page.get_by_label(label, exact=True)


def chart(page, name):
    return page.get_by_role("img", name=name).locator("svg")


def lines(page, name):
    return chart(page, name).locator("[aria-label=line] path")


def shown_request(page):
    command = page.get_by_role("region", name="The request as curl").inner_text()
    return json.loads(shlex.split(command)[-1])


def descent(rate, **options):
    return {"kind": "gradient_descent", "learning_rate": rate, **options}
