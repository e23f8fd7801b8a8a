"""Makes a flag for each of the API's options, from `options.json`."""

import csv
import json
import math
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

Option: TypeAlias = dict[str, Any]

OPTIONS: dict[str, list[Option]] = json.loads(
    (Path(__file__).parents[1] / "options.json").read_bytes()
)
# A flag is named after its field, unless `RENAMED` gives it another name.
RENAMED = {
    "ReadOptions:missing": "missing-value",
    "RunOptions:featurizer.features": "feature",
    "RunOptions:penalty.strength": "penalty",
}
PLACEHOLDERS = {"integer": "N", "number": "X", "string": "TEXT"}


def flags_of(options: str) -> dict[str, Option]:
    """Returns the options by flag. A nested field keeps its prefix only if its name is taken."""
    found: dict[str, Option] = {}
    for option in OPTIONS[options]:
        path, dest = option["path"], f"{options}:{option['path']}"
        outer, _, name = path.removesuffix(".kind").rpartition(".")
        if outer and (name in found or any(one["path"] == name for one in OPTIONS[options])):
            name = f"{outer}_{name}"
        found[RENAMED.get(dest, name)] = option | {"dest": dest}
    return {f"--{name.replace('_', '-')}": option for name, option in found.items()}


def add_flags(parser: ArgumentParser, options: str, title: str, without: str = "") -> None:
    """Adds the flags. The help lists them under `title`, or under their object's name."""
    groups = {"": parser.add_argument_group(title)}
    for flag, option in flags_of(options).items():
        if flag == without:
            continue
        outer, dest = option["path"].rpartition(".")[0], option["dest"]
        if outer not in groups:
            implies = " (a flag implies its kind)" if option["path"].endswith(".kind") else ""
            groups[outer] = parser.add_argument_group(outer + implies)
        add, required = groups[outer].add_argument, not outer and "required" in option
        add(flag, dest=dest, default=None, required=required, help=_help(option), **_form(option))
        if option.get("type") == "boolean":
            for word in option.get("choices", []):
                own, text = f"{flag}-{word.replace('_', '-')}", f"{flag} with `{word}`."
                add(own, dest=dest, action="store_const", const=word, help=text)


def _help(option: Option) -> str:
    words = [option.get("help", f"{option['title']}.")]
    if option.get("default", False) is not False:
        default = json.dumps(option["default"]).strip('"[]')
        words.append(f"Default: {default}.")
    if option.get("shapes") == ["object"] or _is_repeated(option):
        words.append("Repeatable.")
    if "kinds" in option:
        words.insert(0, f"({', '.join(option['kinds'])})")
    return " ".join(words).replace("%", "%%")


def _is_repeated(option: Option) -> bool:
    """Text may hold commas, so a list of it takes the flag once for each item."""
    return (option.get("type"), option.get("shapes")) == ("string", ["array"])


def _form(option: Option) -> dict[str, Any]:
    """Returns the arguments of `add_argument` that parse the flag's value."""
    if "type" not in option:
        return {"choices": option["choices"], "metavar": "|".join(option["choices"])}
    kind, shapes, words = option["type"], option["shapes"], option.get("choices", [])
    if kind == "boolean":
        return {"action": "store_true" if option.get("default") is False else BooleanOptionalAction}
    name = PLACEHOLDERS.get(kind, kind.upper())
    integer = count if option.get("minimum", 0) >= 1 else whole_number
    parsers: dict[str, Callable[[str], Any]] = {"integer": integer, "number": number}
    one = parsers.get(kind, str)

    def setting(text: str) -> tuple[str, Any]:
        key, equals, value = text.rpartition("=")
        if not equals:
            raise ArgumentTypeError(f"{text!r} should look like NAME=VALUE")
        return key, one(value)

    def values(text: str) -> Any:
        if text in words:
            return text
        is_list = "array" in shapes and ("," in text or "value" not in shapes)
        return [*map(one, names(text))] if is_list else one(text)

    if shapes == ["object"]:
        return {"type": setting, "action": "append", "metavar": f"NAME={name}"}
    if shapes == ["array"] and kind == "column":
        return {"type": names, "action": "extend", "metavar": "A,B"}
    if _is_repeated(option):
        return {"action": "append", "metavar": name}
    more = f"[,{name}...]" if "array" in shapes else ""
    return {"type": values, "metavar": "|".join([name + more, *words])}


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} should be a name, an equals sign and a value")
    return name, value


def whole_number(text: str) -> int:
    if not text.strip().removeprefix("-").isdecimal():
        raise ArgumentTypeError(f"{text!r} should be a whole number")
    return int(text)


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} should be a whole number, at least 1")
    return int(text)


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} should be a number")


def names(text: str) -> list[str]:
    """Splits a list of names. A name that holds a comma must be in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))
