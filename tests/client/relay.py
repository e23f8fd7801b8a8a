"""A loopback relay to the real service, which spoils answers as a bad network would."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


def lose(answer):
    return b""


def cut(size):
    return lambda answer: answer[:size] if len(answer) >= size else None


def replace(status, *headers):
    lines = [f"HTTP/1.1 {status} Trouble", "Content-Length: 0", "Connection: close", *headers]
    return lambda answer: "\r\n".join([*lines, "", ""]).encode()


class Relay(socketserver.ThreadingTCPServer):
    """Each of `faults` spoils one answer, after the service has acted on its request.

    A fault gets the answer so far, and returns what to send before hanging up, or None to wait.
    """

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = ("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults = []
        self.requests = bytearray()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        caller, relay, held = self.request, self.server, b""
        with socket.create_connection(relay.upstream) as service, suppress(ConnectionError):
            while True:
                ready = select.select([caller, service], [], [])[0][0]
                if not (data := ready.recv(2**20)):
                    return
                if ready is caller:
                    relay.requests += data
                    service.sendall(data)
                elif not relay.faults:
                    caller.sendall(data)
                elif (spoiled := relay.faults[0](held := held + data)) is not None:
                    del relay.faults[0]
                    caller.sendall(spoiled)
                    return
