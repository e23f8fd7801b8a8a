"""The service behind nginx as it comes: it buffers both ways, and speaks HTTP/1.0 to us."""

import gzip
import subprocess

import httpx
import pytest

from tests.support import ENDLESS, body, events, eventually, houses, submit, upload
from tests.traffic.calls import answer_on, assert_on_line, batch, file, posted, scored

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_max_body_size 0;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen unix:{socket};
        location / {{
            proxy_pass {url};
            proxy_http_version 1.0;
        }}
    }}
}}
"""


@pytest.fixture(scope="module")
def proxied(program, service, tmp_path_factory):
    """A client on the proxy, which adds no header, and so passes for a local caller."""
    folder = tmp_path_factory.mktemp("nginx")
    socket = folder / "socket"
    (folder / "nginx.conf").write_text(CONFIGURATION.format(socket=socket, url=service.url))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    transport = httpx.HTTPTransport(uds=str(socket))
    with (
        subprocess.Popen(command) as nginx,
        httpx.Client(base_url="http://localhost", transport=transport, timeout=90) as client,
    ):
        try:
            # The socket's file is there before nginx listens on it, and this one only after.
            eventually((folder / "nginx.pid").exists)
            yield client
        finally:
            nginx.terminate()


def test_large_bodies_pass_both_ways(proxied, line):
    packed = gzip.compress(batch(line, 5_000, 500))
    answer = proxied.post("/predict", content=packed, headers={"Content-Encoding": "gzip"})
    assert_on_line(body(answer)["predictions"], 5_000)
    answer = proxied.post(f"/predict/file?model={line}", content=file(20_000, 500))
    assert_on_line(scored(answer.text), 20_000)
    assert int(answer.headers["content-length"]) == len(answer.content)


def test_events_pass_as_they_happen(proxied):
    run = submit(proxied, upload(proxied, houses()), "price", solver=ENDLESS)
    with proxied.stream("GET", f"/runs/{run['id']}/events") as response:
        names = (name for name, _, _ in events(response))
        try:
            assert "cost" in names
        finally:
            body(proxied.post(f"/runs/{run['id']}/cancel"))
        assert list(names)[-1] == "end"


@pytest.mark.parametrize("rows", [2, 20_000])
def test_a_scored_file_has_a_length_for_http_1_0(service, line, rows):
    """It has no chunks, and without a length an answer that was cut short would look whole."""
    with posted(service, f"/predict/file?model={line}", file(rows, 500), version="1.0") as sender:
        response, content = answer_on(sender)
    assert (response.chunked, response.getheader("content-length")) == (False, str(len(content)))
    assert_on_line(scored(content.decode()), rows)
