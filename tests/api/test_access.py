import asyncio
import json

import httpx
import pytest
from starlette.responses import Response

from app.api.access import Access
from app.settings import Settings
from tests.support import body, eventually, problem


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "127.0.0.1.example.com"},
        {"Host": "localhost@example.com"},
        {"Origin": "http://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Forwarded": "for=127.0.0.1"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Proto": "https"},
        {"X-Real-IP": "127.0.0.1"},
        {"Via": "1.1 proxy"},
    ],
    ids=str,
)
def test_without_keys_what_may_come_from_elsewhere_is_refused(api, headers):
    for path in ("/datasets", "/health"):
        refusal = problem(api.get(path, headers=headers), 403, "local_only")
        assert "FITLINE_API_KEYS" in refusal["detail"]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.2:80", "[::1]:8000"])
def test_without_keys_local_callers_and_our_own_pages_are_served(api, host):
    body(api.get("/health", headers={"Host": host, "Origin": f"http://{host}"}))


@pytest.mark.parametrize(
    ("peer", "status"), [("192.0.2.7", 403), ("::ffff:192.0.2.7", 403), ("::ffff:127.0.0.1", 200)]
)
def test_without_keys_the_peer_must_be_loopback(peer, status):
    """In process, as a test has no other address to call from."""
    guarded = Access(Response(), Settings(api_keys=[], predict_keys=[]))

    async def call():
        transport = httpx.ASGITransport(guarded, client=(peer, 1234))
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.get("http://localhost/datasets")

    assert asyncio.run(call()).status_code == status


def test_keys_decide_who_may_do_what_and_stay_out_of_the_log(start_service):
    service = start_service(
        FITLINE_TRAINERS=0,
        FITLINE_API_KEYS="first-secret, second-secret",
        FITLINE_PREDICT_KEYS="predict-secret",
    )

    def get(path, key=None, **headers):
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.get(service.url + path, headers=headers, trust_env=False)

    for key in (None, "wrong-secret", "first-secre", "first-secret, second-secret"):
        problem(get("/datasets", key), 401, "unauthorized")
    assert get("/nope").headers["www-authenticate"] == "Bearer"
    problem(get("/datasets?key=first-secret"), 401)
    assert list(body(get("/v2"), 401)) == ["error"]

    body(get("/datasets", "first-secret"))
    body(get("/datasets", "second-secret", Host="example.com", Via="1.1 proxy"))
    for path in ("/datasets", "/models", "/predictions", "/v22"):
        problem(get(path, "predict-secret"), 403, "predict_only_key")
    for path in ("/predict", "/predict/file", "/v2", "/v2/health/live", "/metrics"):
        assert get(path, "predict-secret").status_code not in (401, 403)
    for path in (
        "/health",
        "/health/live",
        "/health/ready",
        "/docs",
        "/docs/static/swagger-ui.css",
        "/openapi.json",
    ):
        assert get(path).status_code == 200

    get("/runs", **{"X-Request-ID": "the-last"})
    eventually(lambda: "the-last" in service.log)
    assert "secret" not in service.log


def test_each_request_has_an_id_that_finds_its_log_line(api, service):
    assert api.get("/runs", headers={"X-Request-ID": "mine-1"}).headers["x-request-id"] == "mine-1"
    ids = [api.get("/nope", headers={"X-Request-ID": "a b"}).headers["x-request-id"] for _ in "12"]
    assert len({*ids, "a b"}) == 3
    line = eventually(lambda: [text for text in service.log.splitlines() if f'"{ids[0]}"' in text])
    fields = json.loads(line[0])
    assert (fields["method"], fields["path"], fields["status"]) == ("GET", "/nope", 404)
