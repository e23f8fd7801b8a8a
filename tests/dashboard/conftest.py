"""Headless Chromium on the dashboard of a real service."""

import shutil
from contextlib import ExitStack

import pytest

# Chromium would otherwise call its makers in the background.
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The first has no windows to draw, and takes far less time.
PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser"]
PATIENCE_MS = 20_000
DESKTOP = {"width": 1280, "height": 720}


# Not for the session: Playwright holds an event loop, which would break later asyncio tests.
@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def shared_page(browser):
    """Loading the dashboard takes longer than most tests do, so they take turns on one page."""
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def visit(shared_page):
    """`visit(service, "#/runs")` is a page. The test fails on any console error or outside call.

    Chromium logs each refused call as an error, so a test names the statuses that it provokes,
    and any failures of the network, such as "ERR_FAILED".
    """
    page, faults = shared_page, []
    page.set_default_timeout(PATIENCE_MS)

    def open_page(service, address="", refusals=(), viewport=DESKTOP, color_scheme="light"):
        expected = [f"a status of {one}" if isinstance(one, int) else one for one in refusals]

        def on_console(message):
            if message.type in ("error", "warning") and not any(
                text in message.text for text in expected
            ):
                faults.append(message.text)

        def on_error(error):
            faults.append(error.stack)

        def on_request(request):
            if not request.url.removeprefix("blob:").startswith(f"{service.url}/"):
                faults.append(f"a request for {request.url}")

        listeners = {"console": on_console, "pageerror": on_error, "request": on_request}
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        stack.callback(_leave, page)
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=color_scheme)
        page.goto(f"{service.url}/{address or '#/'}")
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


def _leave(page):
    """Ends what the view was doing, and takes away all that outlasts a view."""
    page.unroute_all()
    page.evaluate("location.hash = '#/nowhere'")
    page.locator("h1:text-is('Not found')").wait_for()
    page.evaluate("sessionStorage.clear(); document.querySelector('#tray').replaceChildren()")
