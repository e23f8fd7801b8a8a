"""Request bodies with a Content-Encoding."""

import gzip
import json
import zlib

import pytest

from tests.support import body, problem, unique
from tests.traffic.calls import assert_on_line, batch, file, scored


def in_two_members(content):
    return gzip.compress(content[:9]) + gzip.compress(content[9:], 1)


def post(api, path, content, encoding="gzip", **headers):
    return api.post(path, content=content, headers={"Content-Encoding": encoding, **headers})


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("X-GZIP", in_two_members),
        ("deflate", zlib.compress),
        ("identity", bytes),
    ],
)
def test_every_kind_of_body_is_read(api, line, encoding, compress):
    def send(path, content, **headers):
        return post(api, path, compress(content), encoding, **headers)

    for rows in (2, 5_000):
        assert_on_line(body(send("/predict", batch(line, rows, 300)))["predictions"], rows)
        assert_on_line(scored(send(f"/predict/file?model={line}", file(rows, 300)).text), rows)
    form = api.build_request("POST", "/datasets", files={"file": "x,y\n1,2\n3,5\n4,4\n"})
    kind = {"Content-Type": form.headers["content-type"]}
    dataset = body(send("/datasets", form.read(), **kind), 201)
    request = json.dumps({"dataset": dataset["id"]}).encode()
    assert body(send(f"/models/{line}/evaluate", request))["metrics"]["rows"] == 3
    body(send(f"/models?name={unique()}", api.get(f"/models/{line}/export").content), 201)


@pytest.mark.parametrize("encoding", ["br", "zstd", "gzip, gzip"])
@pytest.mark.parametrize("path", ["/predict", "/runs", "/datasets"])
def test_another_encoding_is_refused_with_those_on_offer(api, path, encoding):
    response = post(api, path, b"{}", encoding)
    assert encoding in problem(response, 415, "unsupported_encoding")["detail"]
    assert response.headers["accept-encoding"] == "gzip, deflate"


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-5],
        lambda packed: packed[:-8] + b"\0" * 8,
        lambda packed: packed + b"more",
        gzip.decompress,
    ],
    ids=["cut short", "wrong checksum", "trailing bytes", "not compressed"],
)
@pytest.mark.parametrize("rows", [3, 5_000])
def test_a_damaged_body_makes_nothing(api, line, damage, rows):
    name = unique()
    for path, content in [
        ("/predict", batch(line, rows)),
        (f"/datasets?name={name}", file(rows, 500)),
    ]:
        problem(post(api, path, damage(gzip.compress(content, 1))), 422, "invalid_encoding")
    assert name not in api.get("/datasets").text


def test_a_limit_counts_the_bytes_after_decompression(api):
    problem(post(api, "/runs", gzip.compress(b" " * 2**21)), 413, "body_too_large")
