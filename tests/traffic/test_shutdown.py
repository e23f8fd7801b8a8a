"""Requests that outlast a shutdown's grace."""

import os
import socket
from contextlib import ExitStack, suppress
from http.client import IncompleteRead
from pathlib import Path

import httpx
import pytest

from tests.services import have_ended
from tests.support import eventually, stored_files, upload
from tests.traffic.calls import answer_on, file, posted, train_line


def test_they_are_cut_off_and_leave_nothing(start_service):
    service = start_service(FITLINE_TRAINERS=1, FITLINE_SHUTDOWN_SECONDS=0)
    scoring = f"/predict/file?model={train_line(service.api)}"
    files, children, table = stored_files(service), service.children(), file(20_000, 1_000)
    with ExitStack() as stack:
        unfinished = [
            stack.enter_context(posted(service, path, table, len(table) + 1))
            for path in ("/datasets", "/datasets", scoring, "/predict")
        ]
        unread = stack.enter_context(posted(service, scoring, table))
        unread.recv(1, socket.MSG_PEEK)
        eventually(lambda: stored_files(service) != files)
        assert service.stop() == 0
        for connection in [*unfinished, unread]:
            with pytest.raises((ConnectionError, IncompleteRead)):
                answer_on(connection)
    assert '"level":"error"' not in service.log
    eventually(lambda: have_ended(children))
    assert stored_files(service) == files


def is_opening_a_pipe(service):
    """Taken as true where the system does not tell what threads wait for."""
    waits = set()
    for thread in Path(f"/proc/{service.process.pid}/task").glob("*"):
        with suppress(OSError):
            waits.add((thread / "wchan").read_text())
    return waits <= {"0"} or bool(waits & {"wait_for_partner", "fifo_open", "pipe_wait"})


def test_the_process_ends_even_if_a_thread_cannot(start_service):
    service = start_service(FITLINE_TRAINERS=0, FITLINE_SHUTDOWN_SECONDS=0)
    dataset = upload(service.api, "x\n1\n")["id"]
    # Opening a pipe that has no writer hangs, as a lost network disk does.
    [part] = stored_files(service)
    part.unlink()
    os.mkfifo(part)

    def is_stuck():
        """A request that is given up before it reaches the file leaves no thread behind."""
        with pytest.raises(httpx.ReadTimeout):
            service.api.get(f"/datasets/{dataset}/rows", timeout=0.5)
        return is_opening_a_pipe(service)

    eventually(is_stuck)
    assert service.stop() == 0
    assert "would not stop" in service.log
