"""Models as earlier releases stored them, brought up to today's format."""

import msgspec

from app.core.families import family_of_classes

FORMAT = 2


def upgraded(document: bytes) -> bytes:
    """Raises ValueError if it is of format 1, but not laid out so."""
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
    """Format 1 does not name its intervals, which are classical where there are standard errors,
    nor its positive class and threshold."""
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
