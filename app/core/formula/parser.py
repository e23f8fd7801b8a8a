"""Parses text into an expression tree, by precedence climbing. Nothing is ever executed."""

import math
import re
from dataclasses import dataclass

from app.core.errors import InvalidError, quoted
from app.core.formula.expressions import (
    BINARY,
    COMPARISONS,
    PLAIN_NAME,
    UNARY,
    Call,
    Constant,
    Expression,
    Name,
    Text,
    walk,
)
from app.core.table import clean_text

MAX_LENGTH = 10_000
MAX_DEPTH = 150

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<word>{PLAIN_NAME})"
    r"|(?P<name>`(?:[^`]|``)*+`)"
    r"""|(?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")"""
    r"|(?P<sign>\*\*|[<>=!]=|<>|[-+*/^<>=(),])"
    r"|(?P<end>\Z)|(?P<stray>.))",
    re.DOTALL,
)
_SAME_AS = {"**": "^", "=": "==", "<>": "!="}
_HINTS = {
    **dict.fromkeys("`'\"", "This quote is never closed."),
    "&": "Write `and`.",
    "|": "Write `or`.",
    "!": "Write `not`.",
}


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    position: int


def parse(source: str, *, stored: bool = False) -> Expression:
    """A `stored` expression gets higher limits, because imputation has made it longer."""
    if len(source) > MAX_LENGTH * (100 if stored else 1):
        raise InvalidError(
            "invalid_expression",
            f"{quoted(source)} has {len(source):,} characters; the limit is {MAX_LENGTH:,}.",
        )
    parser = _Parser(source, MAX_DEPTH + (5 if stored else 0))
    expression, _ = parser.expression(0, 0)
    if parser.next.kind != "end":
        raise parser.unexpected(
            "an operator", "Put a column name with spaces or signs in backticks."
        )
    return expression


class _Parser:
    """Each method returns a tree and its height. A limit on that keeps walks within the stack."""

    def __init__(self, source: str, max_depth: int) -> None:
        self.source = source
        self.max_depth = max_depth
        self.matches = _TOKEN.finditer(source)
        self.next = self._read()

    def expression(self, binding: int, depth: int) -> tuple[Expression, int]:
        self._limit(depth)
        left, height = self._operand(depth)
        compared: Expression | None = None
        while self._next_binding() >= binding:
            operator = self._take().text.lower()
            if operator in ("in", "not"):
                left, height = self._membership(left, height, operator == "not", depth)
                compared = None
                continue
            tighter = UNARY["negative"] if operator == "^" else BINARY[operator] + 1
            right, right_height = self.expression(tighter, depth + 1)
            if compared is not None and operator in COMPARISONS:
                # `1 < x < 5` becomes `1 < x and x < 5`. That repeats x, so a chain inside x is
                # refused: it would double the tree at every level.
                if any(
                    isinstance(part, Call) and part.function == "and" for part in walk(compared)
                ):
                    raise self.unexpected("`and`", "Join these comparisons with `and`.")
                left, height = Call("and", (left, Call(operator, (compared, right)))), height + 1
            else:
                left = Call(operator, (left, right))
            compared = right if operator in COMPARISONS else None
            height = self._limit(max(height, right_height) + 1)
        return left, height

    def _next_binding(self) -> int:
        """How tightly the next token binds as a binary operator, or −1 if it is not one.

        `in` is an operator only after an operand, so a column may have that name.
        """
        if self._is_at_in() or (self.next.kind, self.next.text) == ("sign", "not"):
            return BINARY["in"]
        return BINARY.get(self.next.text, -1) if self.next.kind == "sign" else -1

    def _is_at_in(self) -> bool:
        return self.next.kind == "word" and self.next.text.lower() == "in"

    def _membership(
        self, value: Expression, height: int, negated: bool, depth: int
    ) -> tuple[Expression, int]:
        """Reads the rest of `x in (a, b)` or `x not in (a, b)`."""
        if negated:
            if not self._is_at_in():
                raise self.unexpected("`in`")
            self._take()
        self._expect("(")
        choices, choices_height = self._arguments(depth)
        test = Call("in", (value, *choices))
        height = self._limit(max(height + 1, choices_height) + negated)
        return Call("not", (test,)) if negated else test, height

    def _operand(self, depth: int) -> tuple[Expression, int]:
        kind, text = self.next.kind, self.next.text
        if kind in ("end", "stray") or (kind == "sign" and text not in ("(", "-", "+", "not")):
            raise self.unexpected("a column, a number or a function")
        if kind == "number" and math.isinf(float(text)):
            raise self.unexpected("a smaller number")
        self._take()
        if kind == "number":
            return Constant(float(text)), 0
        if kind in ("name", "text"):
            inside = clean_text(text[1:-1].replace(text[0] * 2, text[0]))
            return (Name(inside) if kind == "name" else Text(inside)), 0
        if kind == "word":
            if not self._skip("("):
                return Name(text), 0
            arguments, height = self._arguments(depth)
            return Call(text.lower(), arguments), height
        if text == "(":
            inner = self.expression(0, depth + 1)
            self._expect(")")
            return inner
        operator = "not" if text == "not" else "negative"
        operand, height = self.expression(UNARY[operator], depth + 1)
        return (operand if text == "+" else Call(operator, (operand,))), self._limit(height + 1)

    def _arguments(self, depth: int) -> tuple[tuple[Expression, ...], int]:
        parsed = [self.expression(0, depth + 1)]
        while self._skip(","):
            parsed.append(self.expression(0, depth + 1))
        self._expect(")")
        arguments, heights = zip(*parsed, strict=True)
        return arguments, self._limit(max(heights) + 1)

    def _read(self) -> _Token:
        match = next(self.matches)
        kind = str(match.lastgroup)
        text = match[kind]
        if kind == "word" and text.lower() in ("and", "or", "not"):
            return _Token("sign", text.lower(), match.start(kind))
        return _Token(kind, _SAME_AS.get(text, text), match.start(kind))

    def _take(self) -> _Token:
        taken, self.next = self.next, self._read()
        return taken

    def _skip(self, sign: str) -> bool:
        return self.next.kind == "sign" and self.next.text == sign and bool(self._take())

    def _expect(self, sign: str) -> None:
        if not self._skip(sign):
            raise self.unexpected(f"'{sign}'")

    def _limit(self, depth: int) -> int:
        if depth > self.max_depth:
            raise InvalidError(
                "invalid_expression",
                f"{quoted(self.source)} nests or chains more than {MAX_DEPTH} operations deep.",
            )
        return depth

    def unexpected(self, wanted: str, hint: str = "") -> InvalidError:
        found = "the end" if self.next.kind == "end" else quoted(self.next.text)
        return InvalidError(
            "invalid_expression",
            f"In {quoted(self.source)}, expected {wanted} at character {self.next.position + 1} "
            f"but found {found}. {_HINTS.get(self.next.text, hint)}".strip(),
        )
