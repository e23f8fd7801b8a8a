"""The spaces that may stand inside a cell. Web pages and locales write no-break and thin ones."""

import re

OTHER_SPACES = "\xa0\u202f\u2009"
SPACES = f" {OTHER_SPACES}"


def with_any_space(pattern: str) -> str:
    """Returns a regular expression in which each space of `pattern` matches any of the `SPACES`.

    The pattern must have no escaped space or bracket, and no range that starts at a space.
    """

    def widened(found: re.Match[str]) -> str:
        return f"[{SPACES}]" if found[0] == " " else found[0].replace(" ", SPACES)

    # A space inside a character class needs no brackets of its own.
    return re.sub(r"\[[^\]]*\]| ", widened, pattern)
