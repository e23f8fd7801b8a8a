"""Starts a trainer process, and exchanges messages with it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe

from app.settings import Settings
from app.store.records import Champion, Claim, Progress
from app.training.messages import CLUSTER_LOST_EXIT_CODE, STOP_SIGNAL, End


class TrainerDiedError(Exception):
    """The trainer died. The message says how, as a clause for the `worker_lost` error."""


class UnreadError(TrainerDiedError):
    """The trainer died before it read the last message, so that run is not to blame."""


class TrainerProcess:
    """A supervisor's handle on its trainer."""

    def __init__(self, settings: Settings) -> None:
        self._pipe, theirs = Pipe()
        self._is_unsent = self._is_mid_run = False
        with theirs:
            self._process = subprocess.Popen(
                # With -P and this path, the trainer imports our modules and not an `app` in the
                # working folder.
                [sys.executable, "-P", "-m", "app.training.trainer", str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.send(settings)

    def send(self, message: Claim | Champion | Settings | str) -> None:
        self._is_mid_run = isinstance(message, Champion)
        try:
            self._pipe.send(message)
        except OSError:
            self._is_unsent = True  # The death shows at the next `receive`.

    def receive(self, seconds: float) -> Progress | End | str | None:
        """Returns the next message, or None if none came in time."""
        try:
            return self._pipe.recv() if self._pipe.poll(seconds) else None
        except (EOFError, OSError) as error:
            # A socket that is closed with something unread in it resets its peer.
            is_unread = self._is_unsent or isinstance(error, ConnectionResetError)
            kind = UnreadError if is_unread and not self._is_mid_run else TrainerDiedError
            raise kind(_describe(self._process.wait())) from None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def is_suspended(self) -> bool:
        """Asks the kernel, because one long call into LAPACK also silences a healthy trainer."""
        if not hasattr(os, "waitid"):
            return False
        with suppress(ChildProcessError):
            flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            return os.waitid(os.P_PID, self._process.pid, flags) is not None
        return False

    def ask_to_stop(self) -> None:
        self._process.send_signal(STOP_SIGNAL)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


def _describe(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "its trainer was killed by SIGKILL, as happens when memory runs out"
    if exit_code == CLUSTER_LOST_EXIT_CODE:
        return "its trainer lost the Dask scheduler, or Dask's workers kept dying"
    if exit_code < 0:
        return f"its trainer was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"its trainer exited with code {exit_code}"
