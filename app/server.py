"""Implements `fitline serve` and `fitline worker`. Each function returns its exit code."""

import os
import signal
import socket
import sys
import tempfile
import threading

import uvicorn
from uvicorn.supervisors import Multiprocess

from app.api.access import is_loopback
from app.api.http_protocol import CLEANUP_SECONDS
from app.backend import open_backend
from app.logs import configure_logs
from app.settings import Settings, StartupError, read_settings
from app.training.example import example_call, load_example
from app.training.pool import TrainerPool
from app.training.reaper import reaper


def serve(host: str, port: int, workers: int, *, example: bool) -> int:
    try:
        settings = read_settings()
        with _bind(host, port, settings) as listener:
            # Each API process opens the backend too, but here a fault is reported in one line.
            with open_backend(settings) as backend:
                has_example = example and load_example(backend)
            url = _url(host, listener)
            print(f"fitline is serving at {url} (the dashboard; the API's reference is at /docs)")
            if has_example:
                print(f"Try it:\n  {example_call(url, needs_key=settings.has_keys)}")
            sys.stdout.flush()
            _run_uvicorn(listener, workers, settings)
    except StartupError as error:
        return _refuse(error)
    return 0


def work() -> int:
    closing = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: closing.set())
    try:
        settings = read_settings()
        if not settings.trainers:
            raise StartupError("A worker needs FITLINE_TRAINERS to be at least 1.")
        configure_logs(settings.log_level)
        with (
            open_backend(settings) as backend,
            reaper(backend),
            TrainerPool(backend).running(settings.trainers),
        ):
            closing.wait()
    except StartupError as error:
        return _refuse(error)
    return 0


def _bind(host: str, port: int, settings: Settings) -> socket.socket:
    """Listens early, so that a caller who connects during start-up waits and is not refused."""
    if not settings.has_keys and not is_loopback(host):
        raise StartupError(
            f"Serving on {host} needs a key, as other machines could call it. Set one first:"
            ' export FITLINE_API_KEYS="$(openssl rand -hex 24)"'
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
        listener.listen(socket.SOMAXCONN)
    except OSError as error:
        listener.close()
        raise StartupError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    return listener


def _url(host: str, listener: socket.socket) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def _run_uvicorn(listener: socket.socket, workers: int, settings: Settings) -> None:
    config = uvicorn.Config(
        "app.main:app",
        workers=workers,
        lifespan="on",
        http="app.api.http_protocol:GatheringProtocol",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # The keep-alive outlasts that of proxies and clients, so they close an idle connection
        # first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.shutdown_seconds + CLEANUP_SECONDS,
        timeout_worker_healthcheck=60,
    )
    if workers > 1:
        # The workers add up their metrics through this folder.
        with tempfile.TemporaryDirectory(prefix="fitline-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            Multiprocess(config, [listener]).run()
    else:
        # Uvicorn raises the signal again once it has shut down. That is a clean exit.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(config).run([listener])


def _refuse(error: StartupError) -> int:
    print(f"fitline: {error}", file=sys.stderr)
    return 1
