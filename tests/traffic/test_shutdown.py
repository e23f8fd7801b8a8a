"""Requests that outlast a shutdown's grace."""

import os
import socket
from contextlib import ExitStack
from http.client import IncompleteRead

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


def test_the_process_ends_even_if_a_thread_cannot(start_service):
    service = start_service(FITLINE_TRAINERS=0, FITLINE_SHUTDOWN_SECONDS=0)
    dataset = upload(service.api, "x\n1\n")["id"]
    # Opening a pipe that has no writer hangs, as a lost network disk does.
    [part] = stored_files(service)
    part.unlink()
    os.mkfifo(part)
    with pytest.raises(httpx.ReadTimeout):
        service.api.get(f"/datasets/{dataset}/rows", timeout=0.5)
    assert service.stop() == 0
    assert "would not stop" in service.log
