"""What is taken off the ends of text, and the marks that stand for a missing value."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from app.core.table import Mask
from app.tables.arrays import Array, is_ascii, to_mask

# What `str.strip` takes, and the padding that fixed-width and DOS exports leave.
PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\x1a\ufeff"

MARKS = frozenset(
    {"na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"}
    | {"missing", "\\n", "?", ".", "..", "...", "-", "--", "---", "–", "—", "#na", "#n/a"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#wert!"}
)
_NFC = pc.Utf8NormalizeOptions("NFC")
_MARKS = pa.array(sorted(MARKS))


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(PADDING))


def clean_all(cells: Array) -> Array:
    cells = pc.utf8_trim(cells, PADDING)
    return cells if is_ascii(cells) else pc.call_function("utf8_normalize", [cells], _NFC)


def are_marks(cells: Array) -> Mask:
    return to_mask(pc.is_in(pc.ascii_lower(cells), _MARKS))
