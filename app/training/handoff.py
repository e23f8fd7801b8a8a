"""Hands runs to supervisors. Each idle supervisor posts an offer, which a claimed run fills."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, LifoQueue

from app.store.records import Claim
from app.training.capacity import Permit

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Assignment:
    """A claimed run and its permit."""

    claim: Claim
    permit: Permit
    committed: threading.Event | None = None
    """The supervisor writes nothing until `committed` says that the claim is in the database."""


Offer = Future[Assignment | None]


class Handoff:
    """Holds the offers. The latest is filled first, as its trainer has the warmest cache."""

    def __init__(self, on_idle: Callable[[], None]) -> None:
        self._on_idle = on_idle
        self._posted: LifoQueue[tuple[Offer, Callable[[], bool]]] = LifoQueue()

    def wait_for_work(self, is_able: Callable[[], bool]) -> Assignment | None:
        """Waits for a run, and returns None once `is_able` is false."""
        is_newly_idle = True
        while is_able():
            offer = Offer()
            self._posted.put((offer, is_able))
            if is_newly_idle:
                self._on_idle()
                is_newly_idle = False
            while not wait([offer], POLL_SECONDS).done:
                # An offer can be withdrawn only until it is taken.
                if not is_able() and offer.cancel():
                    return None
            if assignment := offer.result():
                return assignment
        return None

    def take(self) -> Offer | None:
        """Returns an offer. The caller must set its result, to None if there is no work."""
        with suppress(Empty):
            while True:
                offer, is_able = self._posted.get_nowait()
                if offer.set_running_or_notify_cancel():
                    if is_able():
                        return offer
                    offer.set_result(None)
        return None
