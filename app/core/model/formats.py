"""Upgrades the models that earlier releases stored to the current format."""

import msgspec

from app.core.families import family_of_classes

# Format 3 only adds fields to format 2, and each of those has a default.
FORMAT = 3


def upgraded(document: bytes) -> bytes:
    """Upgrades a stored predictor. Raises ValueError if one of format 1 is malformed."""
    fields = msgspec.json.decode(document, type=dict[str, msgspec.Raw])
    if "goal" not in fields:
        return document
    response = msgspec.json.decode(fields.pop("goal"), type=dict[str, object])
    for of_training_only in ("filter", "filter_inputs"):
        response.pop(of_training_only, None)
    match response.get("classes"):
        case {"levels": list(levels)}:
            response["family"] = family_of_classes(len(levels)).model_dump()
    changed = {
        "response": response,
        "imputes": response.pop("imputes", False),
        "shifted_coefficients": fields.pop("weights", None),
        "format": FORMAT,
    }
    return msgspec.json.encode(fields | changed)


def upgraded_report(document: bytes) -> bytes:
    """Adds the fields that a report of format 1 lacks: its intervals, positive class and threshold.

    Its intervals are classical if it has standard errors.
    """
    if b'"intervals":' in document:
        return document
    fields = msgspec.json.decode(document, type=dict[str, msgspec.Raw])
    old = msgspec.json.decode(document, type=_Report)
    tested = old.task == "regression" and any(one.std_error is not None for one in old.coefficients)
    implied: dict[str, object] = {"intervals": "classical" if tested else None}
    if len(old.classes) == 2:
        implied |= {"positive_class": old.classes[1], "threshold": 0.5}
    return msgspec.json.encode(implied | fields)


class _Coefficient(msgspec.Struct):
    std_error: float | None = None


class _Report(msgspec.Struct):
    task: str
    coefficients: list[_Coefficient]
    classes: tuple[object, ...] = ()
