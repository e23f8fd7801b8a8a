"""Turns flags into the API's options. Flags that conflict fail here, before any upload."""

from argparse import Namespace
from typing import Any, NoReturn

from ..errors import UsageError
from .flags import Option, flags_of


def given(flags: Namespace, options: str) -> dict[str, Any]:
    """Returns the options of one set whose flags were given, nested as a request has them."""
    objects: dict[str, dict[str, Option]] = {}
    for flag, option in flags_of(options).items():
        outer, _, name = option["path"].rpartition(".")
        value = getattr(flags, option["dest"], None)
        if value is not None and option.get("shapes") == ["object"]:
            value = dict(value)
        objects.setdefault(outer, {})[name] = option | {"flag": flag, "value": value}
    nested = {outer: _object(fields) for outer, fields in objects.items() if outer}
    return _values(objects[""]) | {outer: values for outer, values in nested.items() if values}


def run_options(flags: Namespace) -> dict[str, Any]:
    options = given(flags, "RunOptions")
    if flags.dataset and given(flags, "ReadOptions"):
        _refuse("The flags for reading a file do not go with --dataset, which is already read.")
    if validation := options.get("validation"):
        if len(validation.keys() & {"folds", "holdout", "dataset"}) > 1:
            _refuse("Give only one of --folds, --holdout and --validation-dataset.")
        if (by := validation.keys() & {"time", "group"}) and (
            len(by) > 1 or not validation.keys() & {"folds", "holdout"}
        ):
            _refuse("Give --time or --group only with --folds or --holdout, and never both.")
        if "horizon" in validation and not validation.keys() >= {"time", "folds"}:
            _refuse("Give --horizon only with --time and --folds.")
    return options


def _values(fields: dict[str, Option]) -> dict[str, Any]:
    return {name: one["value"] for name, one in fields.items() if one["value"] is not None}


def _object(fields: dict[str, Option]) -> dict[str, Any]:
    """Builds a nested option, such as a solver. Its default kind is the first with those fields."""
    values = _values(fields)
    if not values:
        return values
    typed = [fields[name]["flag"] + f" {values[name]}" * (name == "kind") for name in values]
    if "kind" in fields:
        kinds = [values["kind"]] if "kind" in values else fields["kind"]["choices"]
        for name in values.keys() - {"kind"}:
            kinds = [kind for kind in kinds if kind in fields[name]["kinds"]]
        if not kinds:
            _refuse(f"{' and '.join(typed)} do not go together.")
        values["kind"] = kinds[0]
    for name, one in fields.items():
        applies = "kinds" not in one or values["kind"] in one["kinds"]
        if "required" in one and applies and name not in values:
            _refuse(f"{typed[0]} needs {one['flag']}.")
    return values


def _refuse(detail: str) -> NoReturn:
    raise UsageError("conflicting_flags", detail)
