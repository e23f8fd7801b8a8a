"""What a column's name suggests about its values, for the cases that the cells leave open."""

import re
from functools import lru_cache
from typing import NamedTuple

# Each pattern is searched for in the name's words, which are in lower case and joined by spaces.
_DATE = re.compile(
    r"\b(dates?|datetime|timestamp|datum|fecha|dt|ds|dob|birthday|ymd|yyyymm\w*|yearmonth)\b"
    r"|\b(?!(up|vali|candi|man|accommo|conso?li|liqui|se)date\b)[a-z]+date\b|\bdate[a-z]{2,}"
    r"|\b(day|month|period|when|created|updated|modified)$|\w (at|on)$"
)
_TIME = re.compile(
    r"time|\b(ts|week|epoch|unix|utc|hour|created|updated|modified|start|end|seen|login)\b"
)
_QUANTITY = re.compile(
    r"\b(per|to date|elapsed|duration|latency|response|cpu|run ?time|life ?time|since|until)\b"
    r"|\b(count|amount|total|sum|price|sales|revenue|cost|value|diff|delta|avg|mean|bytes)$"
)
_IDENTIFIER = re.compile(r"\b(id|key|no|nr|num|number|code|phone|tel|mobile|account|population)\b")
_DURATION = re.compile(r"durat|dauer|elapsed|length|\b(lap|pace|runtime|spent|wait\w*|delay)\b")
_BIRTH = re.compile(r"birth|\b(dob|d o b|born|bday)\b|geburt|naissance|nacimiento")
_FUTURE = re.compile(r"matur|expir|retire|forecast|\b(due|end|until|thru|deadline|target)\b")


class NameHints(NamedTuple):
    is_date: bool
    # A name such as `time` may also hold a count of seconds, so it is weaker than `is_date`.
    is_date_or_time: bool
    is_duration: bool
    is_birth: bool
    is_future: bool
    # The name is that of a quantity or an identifier, and so not of a date.
    is_other: bool


@lru_cache(maxsize=32_768)
def name_hints(name: str) -> NameHints:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name[:100])).lower()
    is_birth, is_quantity = bool(_BIRTH.search(words)), bool(_QUANTITY.search(words))
    is_date = bool(_DATE.search(words)) and not is_quantity
    return NameHints(
        is_date,
        is_date or (bool(_TIME.search(words)) and not is_quantity),
        bool(_DURATION.search(words)),
        is_birth,
        bool(_FUTURE.search(words)),
        is_quantity or bool(_IDENTIFIER.search(words)),
    )
