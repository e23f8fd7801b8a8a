"""Flags as the API's options. Flags that contradict each other fail here, before any upload."""

from argparse import Namespace
from typing import Any

from ..errors import UsageError
from .flags import FAMILIES

_READING = [
    "delimiter",
    "decimal",
    "encoding",
    "skip_rows",
    "header",
    "sheet",
    "date_order",
    "text",
]
_PLAIN = [
    *["model", "promote", "inputs", "task", "filter", "missing", "unknown_category", "weights"],
    *["target_transform", "intercept", "standard_errors", "seed", "offset", "absorb", "cluster"],
    *["intervals", "positive_class", "threshold"],
]
# Each kind's own fields. With no kind given, the first that has all the given fields is meant.
_FEATURIZERS = {
    "linear": [],
    "polynomial": ["degree", "interactions"],
    "custom": ["features"],
    "learned": ["hidden"],
    "auto": ["pairs"],
}
_STOPPING = ["max_iterations", "tolerance"]
_SOLVERS = {
    "auto": _STOPPING,
    "closed_form": [],
    "gradient_descent": [*_STOPPING, "learning_rate", "batch_size", "initial", "standardize"],
}
_ODD_FLAGS = {"features": "--feature", "standardize": "--no-standardize"}


def read_options(flags: Namespace) -> dict[str, Any]:
    return given(flags, *_READING, missing="missing_value")


def run_options(flags: Namespace) -> dict[str, Any]:
    solver = _choice(flags, "solver", _SOLVERS)
    if "initial" in solver:
        solver["initial"] = dict(solver["initial"])
    if flags.l1_ratio is not None and flags.penalty is None:
        raise UsageError("conflicting_flags", "--l1-ratio needs --penalty, such as --penalty auto.")
    if flags.dataset and read_options(flags):
        detail = "The flags for reading a file do not go with --dataset, which is read already."
        raise UsageError("conflicting_flags", detail)
    if (flags.time or flags.group) and not (flags.folds or flags.holdout):
        raise UsageError("conflicting_flags", "--time and --group need --folds or --holdout.")
    validation = given(flags, "folds", "holdout", "time", "group", dataset="validation_dataset")
    family = _choice(flags, "family", FAMILIES)
    return given(flags, *_PLAIN) | {
        # Naming even the default would make a regression of a 0/1 target.
        "family": family if flags.family or len(family) > 1 else None,
        "featurizer": _choice(flags, "featurizer", _FEATURIZERS),
        "solver": solver,
        "penalty": given(flags, "l1_ratio", strength="penalty") or None,
        "validation": validation or None,
    }


def given(flags: Namespace, *fields: str, **renamed: str) -> dict[str, Any]:
    """The fields whose flags were given. `renamed` maps a field to a flag of another name."""
    sources = {field: field for field in fields} | renamed
    values = {field: getattr(flags, source) for field, source in sources.items()}
    return {field: value for field, value in values.items() if value is not None}


def _choice(flags: Namespace, what: str, kinds: dict[str, list[str]]) -> dict[str, Any]:
    fields = given(flags, *(field for own in kinds.values() for field in own))
    chosen = getattr(flags, what)
    for kind, own in kinds.items():
        if chosen in (None, kind) and fields.keys() <= set(own):
            return {"kind": kind, **fields}
    odd = [field for field in fields if field not in kinds.get(chosen, [])]
    typed = [_ODD_FLAGS.get(field, f"--{field.replace('_', '-')}") for field in odd]
    clash = " and ".join([f"--{what} {chosen}", *typed] if chosen else typed)
    raise UsageError("conflicting_flags", f"{clash} do not go together.")
