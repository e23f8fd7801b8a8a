"""Start-up, idle memory, long lists and crowded streams: `python -m benchmarks.service`."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from benchmarks import harness
from benchmarks.harness import MIB, Server, duration, print_row, timed

TABLE = b"x,y\n1,3\n2,4\n3,8\n4,9\n"
DESCENT = {"kind": "gradient_descent", "learning_rate": 1e-4, "tolerance": 0}


def stream_to(subscribers: int, server: Server, dataset: str) -> None:
    """Bare sockets, as parsing the events here would take longer than sending them."""
    request = {"dataset": dataset, "target": "y", "solver": DESCENT | {"max_iterations": 1000}}
    run = server.client.post("/runs", json=request).json()["id"]
    head = f"GET /runs/{run}/events HTTP/1.0\r\nAuthorization: Bearer {harness.KEY}\r\n\r\n"
    with ExitStack() as stack:
        address = ("127.0.0.1", server.client.base_url.port)
        peers = [stack.enter_context(socket.create_connection(address)) for _ in range(subscribers)]
        for peer in peers:
            peer.sendall(head.encode())
        for peer in peers:
            if stack.enter_context(peer.makefile("rb")).read().count(b"event: cost") != 1001:
                raise SystemExit("A subscriber did not get each point once.")


def main() -> None:
    harness.print_header("Measure", "Result")
    start = time.perf_counter()
    with harness.fitline() as server:
        print_row("start to healthy, on an empty store", duration(time.perf_counter() - start))
        processes = [server.process, *server.process.children(recursive=True)]
        memory = sum(process.memory_full_info().pss for process in processes)
        print_row("idle memory (PSS) of the API and two trainers", f"{memory / MIB:.0f} MiB")
        dataset = harness.upload(server, TABLE)
        for subscribers in (20, 200):
            seconds = timed(partial(stream_to, subscribers, server, dataset))[0]
            print_row(
                f"a run of 1,000 steps, streamed to {subscribers} subscribers", duration(seconds)
            )
        for runs, more in ((1_000, 1_000), (10_000, 9_000)):
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda _: harness.run(server, dataset), range(more)))
            for path in ("/runs", "/runs?status=failed", "/models"):
                seconds = timed(lambda path=path: server.client.get(path).raise_for_status())[0]
                print_row(f"`GET {path}` with {runs:,} runs", duration(seconds))


if __name__ == "__main__":
    main()
