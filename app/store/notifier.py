"""Tells the processes on this host that something in the database has changed.

A notification only saves waiting for the next poll: it may be lost, and other hosts never get it.
Each process has a datagram socket in a private folder that is named after the database.
"""

import hashlib
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from app.store.schema import new_id


class Topic(StrEnum):
    """The kind of a notification. Its subject is a run's id, or a model's name for MODELS."""

    RUN_QUEUED = "queued"
    RUN_ADVANCED = "advanced"
    RUN_ENDED = "ended"
    MODELS = "models"


Listener = Callable[[str], object]


class Notifier:
    """Sends notifications to this host's processes, and passes theirs to its listeners."""

    def __init__(self, database_location: str) -> None:
        self._listeners: dict[Topic, list[Listener]] = {topic: [] for topic in Topic}
        # A socket's path has at most about 100 bytes, which rules out the data folder.
        digest = hashlib.sha256(f"{os.getuid()} {database_location}".encode()).hexdigest()
        self._folder = Path(tempfile.gettempdir(), f"fitline-{digest[:16]}")
        self._name = new_id()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._receiver = threading.Thread(target=self._receive, name="notifier", daemon=True)
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            if self._folder.lstat().st_uid == os.getuid():
                self._socket.bind(str(self._folder / self._name))
                self._receiver.start()

    def listen(self, topic: Topic, listener: Listener) -> None:
        """Calls `listener` with the subject of each notification.

        The listener may be called on any thread, and must return at once. For a notification from
        this process, it is called before `notify` returns.
        """
        self._listeners[topic].append(listener)

    def notify(self, topic: Topic, subject: str) -> None:
        self._announce(topic, subject)
        if self._receiver.is_alive():
            self._tell_others(f"{topic} {subject}".encode())

    def close(self) -> None:
        for listeners in self._listeners.values():
            listeners.clear()
        if self._receiver.is_alive():
            self._send(b"", self._folder / self._name)
            self._receiver.join(1)
            # Nobody listens for this message, but sending it removes the sockets of dead processes.
            self._tell_others(b"leaving")
            with suppress(OSError):
                (self._folder / self._name).unlink()
                self._folder.rmdir()
        self._socket.close()

    def _tell_others(self, message: bytes) -> None:
        with suppress(OSError):
            for name in os.listdir(self._folder):
                if name != self._name:
                    self._send(message, self._folder / name)

    def _send(self, message: bytes, address: Path) -> None:
        try:
            self._socket.sendto(message, socket.MSG_DONTWAIT, str(address))
        except ConnectionRefusedError:
            address.unlink(missing_ok=True)  # The socket's process was killed.
        except OSError:
            pass  # The listener is behind, and will poll.

    def _receive(self) -> None:
        while message := self._socket.recv(1024):
            topic, _, subject = message.decode().partition(" ")
            if topic in self._listeners:
                self._announce(Topic(topic), subject)

    def _announce(self, topic: Topic, subject: str) -> None:
        for listener in self._listeners[topic]:
            listener(subject)
