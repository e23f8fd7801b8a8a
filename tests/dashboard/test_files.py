"""How the dashboard's files are served."""

import pytest

from tests.support import problem


def test_the_page_allows_only_the_services_own_code(api):
    response = api.get("/")
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    directives = response.headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(directives)
    assert not any("unsafe" in directive for directive in directives)


def test_a_module_is_revalidated_and_not_sent_twice(api):
    first = api.get("/dashboard/main.js")
    assert first.headers["content-type"] == "text/javascript; charset=utf-8"
    assert first.headers["cache-control"] == "no-cache"
    again = api.get("/dashboard/main.js", headers={"If-None-Match": first.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")


@pytest.mark.parametrize("path", ["/dashboard", "/dashboard/", "/dashboard/index.html"])
def test_other_addresses_lead_to_the_page(api, path):
    response = api.get(path, follow_redirects=True)
    assert (response.status_code, response.url.path) == (200, "/")


@pytest.mark.parametrize("name", ["absent.js", "__init__.py", "lib", "a%00.js", "x" * 300 + ".js"])
def test_nothing_else_is_served(api, name):
    problem(api.get(f"/dashboard/{name}"), 404, "not_found")
