"""Our changes to uvicorn's protocol, on an application that only echoes its path and body."""

import asyncio
import re
import selectors
from contextlib import asynccontextmanager

import pytest
import uvicorn

from app.api.http_protocol import MAX_HEAD_BYTES, GatheringProtocol

KEEP_ALIVE_SECONDS = 0.2
OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
REPEATS = {"/long": 20_000, "/huge": 5_000_000}


class IdleClock(selectors.DefaultSelector):
    """Counts only the waits in which nothing came, so a stalled host is no silent client."""

    seconds = 0.0

    def select(self, timeout=None):
        ready = super().select(timeout)
        # Each turn takes a moment, or a timer that is a rounding error early would spin.
        self.seconds += 1e-6 + (timeout if timeout and not ready else 0)
        return ready


def run(conversation):
    clock = IdleClock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.seconds
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(conversation)


async def echo(scope, receive, send):
    content, message = scope["path"].encode() * REPEATS.get(scope["path"], 1), {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        content += message.get("body", b"")
    if scope["path"] == "/headers":
        content = b" ".join(name for name, _ in scope["headers"])
    if scope["path"] == "/slow":
        await asyncio.sleep(3 * KEEP_ALIVE_SECONDS)
    is_stream = scope["path"] == "/stream"
    headers = [] if is_stream else [(b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": content[:1], "more_body": True})
    await send({"type": "http.response.body", "body": content[1:]})


@asynccontextmanager
async def connection(keep_alive=KEEP_ALIVE_SECONDS):
    options = {"lifespan": "off", "ws": "none", "log_config": None, "port": 0}
    config = uvicorn.Config(echo, http=GatheringProtocol, timeout_keep_alive=keep_alive, **options)
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    reader, writer = await asyncio.open_connection(*server.servers[0].sockets[0].getsockname())
    try:
        yield server, reader, writer
    finally:
        writer.close()
        server.should_exit = True
        await serving


def get(path, version="1.1", headers=""):
    return f"GET {path} HTTP/{version}\r\nHost: x\r\n{headers}\r\n"


def exchange(*pieces, stops_sending=False):
    """Sends the pieces one by one, and reads until the server closes the connection."""

    async def converse():
        async with connection() as (_, reader, writer):
            for piece in pieces:
                writer.write(piece.encode())
                if stops_sending:
                    writer.write_eof()
                await asyncio.sleep(0.01)
            return await reader.read()

    return run(converse()).decode()


def bodies(*pieces, **options):
    answers = exchange(*pieces, **options).split("HTTP/1.1 200 OK")[1:]
    return [answer.partition("\r\n\r\n")[2] for answer in answers]


def test_answers_keep_their_order_and_only_an_idle_connection_is_closed():
    requests = "".join(map(get, ["/a", "/long", "/b", "/slow"]))
    assert bodies(requests) == ["/a", "/long" * 20_000, "/b", "/slow"]


@pytest.mark.parametrize("sent", ["", "GET /half"])
def test_a_connection_that_never_asks_is_closed(sent):
    assert exchange(sent) == ""


def test_a_client_that_stops_sending_still_gets_its_answer():
    assert bodies(get("/a"), stops_sending=True) == ["/a"]


def test_a_connection_is_closed_one_period_after_its_last_answer():
    """The loop's clock is moved by hand."""

    async def converse():
        loop = asyncio.get_running_loop()
        clock = loop.time

        async def is_open_at(seconds):
            loop.time = lambda: clock() + seconds
            await asyncio.sleep(0.05)
            return bool(server.server_state.connections)

        async with connection(keep_alive=75) as (server, reader, writer):
            for seconds in (0, 10):
                assert await is_open_at(seconds)
                writer.write(get("/a").encode())
                await reader.readuntil(b"\r\n\r\n/a")
            assert [await is_open_at(seconds) for seconds in (76, 80, 86)] == [True, True, False]
            assert server.server_state.total_requests == 2

    run(converse())


def test_a_client_that_never_reads_its_answer_is_dropped():
    async def converse():
        async with connection() as (server, reader, writer), asyncio.timeout(30):
            writer.write(get("/huge").encode())
            await reader.readuntil(b"200 OK")
            while server.server_state.connections:
                await asyncio.sleep(0.02)

    run(converse())


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    ("framing", "content"),
    [("Content-Length: 3", "abc"), ("Transfer-Encoding: chunked", "3\r\nabc\r\n0\r\n\r\n")],
)
def test_an_offer_to_upgrade_is_passed_over(framing, content, is_split):
    head = f"POST /b HTTP/1.1\r\nHost: x\r\n{OFFER}{framing}\r\n\r\n"
    pieces = [get("/a", headers=OFFER), head[:30], head[30:], content, head + content, get("/c")]
    assert bodies(*pieces if is_split else ["".join(pieces)]) == ["/a", "/babc", "/babc", "/c"]


@pytest.mark.parametrize("sent", ["CONNECT x:1 HTTP/1.1\r\n\r\n", "nonsense\r\n\r\n"])
def test_what_is_no_request_for_us_is_refused(sent):
    assert exchange(sent).startswith("HTTP/1.1 400 ")


def test_only_http_1_1_is_answered_in_chunks():
    assert bodies(get("/stream")) == ["1\r\n/\r\n6\r\nstream\r\n0\r\n\r\n"]
    head, _, content = exchange(get("/stream", "1.0")).partition("\r\n\r\n")
    assert ("chunked" in head, content) == (False, "/stream")
    assert bodies(get("/long", "1.0")) == ["/long" * 20_000]


def statuses(*pieces):
    return [int(status) for status in re.findall(r"HTTP/1.1 (\d+)", exchange(*pieces))]


CHUNKED = "POST /headers HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
LONG = "a" * 5 * MAX_HEAD_BYTES


@pytest.mark.parametrize(
    "pieces",
    [
        [get("/a", headers=f"X: {'a' * MAX_HEAD_BYTES}\r\n")],
        [get("/a", headers="X: a\r\n" * (MAX_HEAD_BYTES // 6))],
        [get("/" + "a" * MAX_HEAD_BYTES)],
        ["GET /" + LONG],
        ["GET /a HTTP/1.1\r\nX: ", *["a" * 10_000] * 7],
        ["GET /a HTTP/1.1\r\n" + LONG],
        ["GET /a HTTP/1.1\r\nX: " + " " * len(LONG)],
        [CHUNKED, "0\r\nX: " + LONG],
        [CHUNKED + "0\r\n" + "X: a\r\n" * (MAX_HEAD_BYTES // 5) + "\r\n"],
        [CHUNKED, "1;extension=" + LONG],
    ],
    ids=lambda pieces: repr(pieces[-1][:24]),
)
def test_a_head_or_trailer_past_the_limit_is_refused_before_it_ends(pieces):
    answer = exchange(*pieces)
    assert answer.startswith("HTTP/1.1 431 ")
    assert answer.count("HTTP/1.1") == 1
    assert '"code":"headers_too_large"' in answer


def test_the_limit_is_for_each_request_and_spares_bodies():
    almost = f"X: {'a' * (MAX_HEAD_BYTES - 100)}\r\n"
    post = f"POST /b HTTP/1.1\r\nHost: x\r\n{almost}Content-Length: {len(LONG)}\r\n\r\n{LONG}"
    assert statuses(get("/a", headers=almost) * 3 + post, post) == [200] * 5


@pytest.mark.parametrize(
    ("last", "status"),
    [("GET /" + LONG, 431), (CHUNKED + "0\r\nX: " + LONG, 431), ("?", 400)],
    ids=["line", "trailer", "nonsense"],
)
def test_a_refusal_follows_the_answers_to_earlier_requests(last, status):
    assert statuses(get("/slow") + get("/a") + last) == [200, 200, status]


@pytest.mark.parametrize("is_split", [False, True])
def test_trailers_are_not_headers(is_split):
    pieces = [CHUNKED, "0\r\nAuthorization: a\r\nX: b\r\n\r\n", get("/headers")]
    assert bodies(*pieces if is_split else ["".join(pieces)]) == ["host transfer-encoding", "host"]


@pytest.mark.parametrize(("version", "expected"), [("1.1", [100, 200]), ("1.0", [200])])
def test_only_http_1_1_is_told_to_continue(version, expected):
    head = f"POST /b HTTP/{version}\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n"
    assert statuses(head, "a") == expected
