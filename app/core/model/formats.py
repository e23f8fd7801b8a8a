"""Predictors as earlier releases stored them, brought up to today's format."""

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
