"""Oversized headers, and keys in trailers, on the real service."""

import json
import socket

from tests.support import problem
from tests.traffic.calls import answer_on, batch, train_line


def test_a_client_that_sends_a_huge_header_gets_its_431(api):
    refused = api.get("/health", headers={"Cookie": "a" * 20_000_000})
    assert "65,536 bytes" in problem(refused, 431, "headers_too_large")["detail"]
    assert api.get("/health", headers={"Cookie": "a" * 60_000}).status_code == 200


def test_the_headers_of_a_form_field_are_limited_too(api):
    form = b"--b\r\nX: " + b"a" * 200_000 + b"\r\n\r\nx\r\n--b--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    refused = problem(api.post("/datasets", content=form, headers=headers), 422, "invalid_form")
    assert "header size" in refused["detail"]


def test_a_key_counts_only_in_the_headers(start_service):
    key = "k" * 32
    service = start_service(FITLINE_API_KEYS=key, FITLINE_TRAINERS=1)
    rows, line = batch(train_line(service.api), 1), f"Authorization: Bearer {key}\r\n".encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n%b\r\n"
    chunks = b"%x\r\n%b\r\n0\r\n" % (len(rows), rows)
    answers = []
    for header, trailer in [(line, b""), (b"", line)]:
        with socket.create_connection(("127.0.0.1", service.port)) as connection:
            connection.sendall(head % header + chunks + trailer + b"\r\n")
            response, content = answer_on(connection)
            answers.append((response.status, json.loads(content).get("code")))
    assert answers == [(200, None), (401, "unauthorized")]
