"""Errors and warnings. Each has a stable `code`, and a `detail` with the cause and the remedy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches


@dataclass(frozen=True)
class Note:
    """A warning, a reader's decision, or the reason that a run failed."""

    code: str
    detail: str


class FitlineError(Exception):
    """An error for the user. `field` is the dotted path of the request field at fault, if any."""

    def __init__(self, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(code, detail, field)
        self.code = code
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return self.detail


class InvalidError(FitlineError):
    """The request or its data cannot give an answer."""


class NotFoundError(FitlineError):
    """There is no such dataset, run or model."""


class ConflictError(FitlineError):
    """The request does not fit the present state."""


class TooLargeError(FitlineError):
    """The input is past a stated limit of size."""


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Attributes any InvalidError inside the block to this field of the request."""
    try:
        yield
    except InvalidError as error:
        raise InvalidError(error.code, error.detail, field) from None


def quoted(text: str, limit: int = 80) -> str:
    """Quotes a user's text for a message, and shortens it so that a huge cell stays readable."""
    return f"'{text}'" if len(text) <= limit else f"'{text[:limit]}…'"


def listed(items: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def suggestion(word: str, choices: Sequence[str]) -> str:
    """Returns " Did you mean …?" with the nearest choice, or "" if no choice is near."""
    by_folded = {choice[:100].casefold(): choice for choice in choices}
    typed = word[:100].casefold()
    for near in get_close_matches(typed, by_folded, n=5):
        shorter, longer = sorted([typed, near], key=len)
        # Short words are alike by chance, so they must have the same letters, or one more.
        slip = sorted(typed) == sorted(near) or SequenceMatcher(None, typed, near).ratio() >= 0.8
        if slip or (len(shorter) >= 4 and longer.startswith(shorter)):
            return f" Did you mean {quoted(by_folded[near])}?"
    return ""
