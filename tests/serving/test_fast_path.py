"""Predictions that arrive in one piece skip the application's layers, and none of their duties."""

import gzip
import json
import socket
from http.client import parse_headers

import pytest

from tests.serving.homes import NEW, ROW
from tests.support import eventually, predict, samples, unique


def post(content, *headers, path="/predict", host="localhost"):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    head = [f"POST {path} HTTP/1.1", f"Host: {host}", f"Content-Length: {len(content)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + content


def chunked(*pieces):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])


def answers(service, *requests):
    """The status, headers and JSON of each. They are sent in one write."""
    with socket.create_connection(("127.0.0.1", service.port), timeout=60) as connection:
        connection.sendall(b"".join(requests))
        with connection.makefile("rb") as stream:
            for _ in requests:
                status, headers = int(stream.readline().split()[1]), parse_headers(stream)
                yield status, headers, json.loads(stream.read(int(headers["content-length"])))


@pytest.fixture
def ask(api, model):
    """A request to a model that the service holds."""
    predict(api, model("lenient"), [ROW])
    return {"model": model("lenient"), "rows": [ROW | {"beds": None}], "interval": 0.9}


def test_it_is_answered_logged_and_counted_as_by_the_route(api, service, ask):
    own_id, imputed = (
        unique("id"),
        ("fitline_model_warned_rows_total", "imputed", ask["model"][:-2]),
    )
    counted = [imputed, ("fitline_requests_total", "POST", "/predict", "200")]

    def counts():
        found = {frozenset(key): value for key, value in samples(api).items()}
        return [found.get(frozenset(key), 0) for key in counted]

    before = counts()
    quick, usual = answers(
        service, post(ask, f"X-Request-ID: {own_id}"), post(ask, "Connection: close")
    )
    assert (quick[0], quick[2]) == (200, usual[2])
    assert {*quick[1]} == {*usual[1]} - {"connection"}
    assert quick[1]["x-request-id"] == own_id
    assert counts() == [count + 2 for count in before]
    eventually(lambda: f'"{own_id}","method":"POST","path":"/predict","status":200' in service.log)


def test_all_else_is_left_to_the_route_and_answers_keep_their_order(api, service, ask):
    text = json.dumps(ask).encode()
    sent = [
        (post(ask), None),
        (post(ask | {"rows": NEW}), None),
        (post(ask | {"rows": [*NEW, {"sqft": "1650"}]}), None),
        (chunked(text[:20], text[20:]), None),
        (post(ask | {"explain": "inputs"}), None),
        (post({"model": ask["model"], "columns": {"sqft": [1650]}}), None),
        (post({"model": ask["model"], "columns": {"sqft": ["x"]}}), "wrong_type"),
        (post(gzip.compress(text), "Content-Encoding: gzip"), None),
        (post(text, "Content-Encoding: gzip"), "invalid_encoding"),
        (post(ask, host="example.com"), "local_only"),
        (post(ask | {"rows": [ROW | {"sqft": -1}]}), "non_finite_feature"),
        (post(ask | {"model": "nope"}), "model_not_found"),
        (post(ask | {"columns": {}}), "invalid_request"),
        (post(b"{"), "invalid_json"),
        (post(ask), None),
    ]
    together = [answer for _, _, answer in answers(service, *(request for request, _ in sent))]
    assert [answer.get("code") for answer in together] == [code for _, code in sent]
    assert [next(answers(service, request))[2] for request, _ in sent] == together
