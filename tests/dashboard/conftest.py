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
PATIENCE_MS = 20_000


# Not for the session: Playwright holds an event loop, which would break later asyncio tests.
@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """`visit(service, "#/runs")` is a page. The test fails on any console error or outside call.

    Chromium logs each refused call as an error, so a test names the statuses that it provokes,
    and any failures of the network, such as "ERR_FAILED".
    """
    faults = []

    def open_page(service, address="", refusals=(), **options):
        context = stack.enter_context(browser.new_context(**options))
        context.set_default_timeout(PATIENCE_MS)
        expected = [f"a status of {one}" if isinstance(one, int) else one for one in refusals]

        def on_console(message):
            if message.type in ("error", "warning") and not any(
                text in message.text for text in expected
            ):
                faults.append(message.text)

        def on_request(request):
            if not request.url.removeprefix("blob:").startswith(f"{service.url}/"):
                faults.append(f"a request for {request.url}")

        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", on_request)
        page.goto(f"{service.url}/{address}")
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []
