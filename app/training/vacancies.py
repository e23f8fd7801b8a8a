"""How a run reaches a slot: each idle slot posts a vacancy, and whoever has a claim fills one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, LifoQueue

from app.store.records import Claim
from app.training.places import Place

LOOK_SECONDS = 0.5


@dataclass(frozen=True)
class Assignment:
    claim: Claim
    place: Place
    committed: threading.Event | None = None
    """Set when the claim's transaction has ended, if it has not yet. Only then may others write."""


Vacancy = Future[Assignment | None]


class Vacancies:
    """The latest is filled first, as its trainer has the last run's files mapped and cached."""

    def __init__(self, on_idle: Callable[[], None]) -> None:
        self._on_idle = on_idle
        self._posted: LifoQueue[tuple[Vacancy, Callable[[], bool]]] = LifoQueue()

    def wait_for_work(self, is_able: Callable[[], bool]) -> Assignment | None:
        """None once the slot is no longer able."""
        is_news = True
        while is_able():
            vacancy = Vacancy()
            self._posted.put((vacancy, is_able))
            if is_news:
                self._on_idle()
                is_news = False
            while not wait([vacancy], LOOK_SECONDS).done:
                # It can be withdrawn only until it is taken.
                if not is_able() and vacancy.cancel():
                    return None
            if assignment := vacancy.result():
                return assignment
        return None

    def take(self) -> Vacancy | None:
        """The taker must set its result, to None if there is no work after all."""
        with suppress(Empty):
            while True:
                vacancy, is_able = self._posted.get_nowait()
                if vacancy.set_running_or_notify_cancel():
                    if is_able():
                        return vacancy
                    vacancy.set_result(None)
        return None
