"""Our changes to uvicorn's protocol, on an application that only echoes its path."""

import asyncio
import hashlib
import inspect

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api.http_protocol import GatheringProtocol

KEEP_ALIVE_SECONDS = 0.2


async def echo(scope, receive, send):
    if scope["path"] == "/slow":
        await asyncio.sleep(3 * KEEP_ALIVE_SECONDS)
    content = scope["path"].encode() * (20_000 if scope["path"] == "/long" else 1)
    headers = [(b"content-length", b"%d" % len(content))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": content})


def bodies(*paths, stops_sending=False):
    """Sends the requests in one go, and reads until the server closes the connection."""

    async def converse():
        options = {"lifespan": "off", "ws": "none", "log_config": None, "port": 0}
        config = uvicorn.Config(
            echo, http=GatheringProtocol, timeout_keep_alive=KEEP_ALIVE_SECONDS, **options
        )
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve())
        while not server.started:
            await asyncio.sleep(0.01)
        reader, writer = await asyncio.open_connection(*server.servers[0].sockets[0].getsockname())
        writer.write("".join(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n" for path in paths).encode())
        if stops_sending:
            writer.write_eof()
        received = await reader.read()
        writer.close()
        server.should_exit = True
        await serving
        return received

    answers = asyncio.run(converse()).decode().split("HTTP/1.1 200 OK")[1:]
    return [answer.partition("\r\n\r\n")[2] for answer in answers]


def test_answers_keep_their_order_and_only_an_idle_connection_is_closed():
    assert bodies("/a", "/long", "/b", "/slow") == ["/a", "/long" * 20_000, "/b", "/slow"]


def test_uvicorns_methods_that_we_replace_are_as_we_knew_them():
    """If not, carry uvicorn's change over to GatheringProtocol, and then update the digest."""
    replaced = (HttpToolsProtocol.on_response_complete, HttpToolsProtocol.eof_received)
    source = "".join(map(inspect.getsource, replaced))
    assert hashlib.sha256(source.encode()).hexdigest()[:16] == "5f7241481a5ab962"


def test_a_connection_that_never_asks_is_closed():
    assert bodies() == []


def test_a_client_that_stops_sending_still_gets_its_answer():
    assert bodies("/a", stops_sending=True) == ["/a"]
