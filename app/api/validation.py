"""Pydantic's validation errors, reworded to name the field and the way out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel

from app.core.errors import InvalidError, listed, quoted, suggestion

MAX_SHOWN = 5


def invalid_request(errors: Sequence[Mapping[str, Any]], body: Any, model: Any) -> InvalidError:
    """`errors` are FastAPI's, about the JSON `body` of type `model` or about the parameters."""
    # A misspelt field often causes the other errors. Each branch of a union reports its own, and
    # the one that complains of something other than the type is the one that the user meant.
    ranked = sorted(errors[:100], key=lambda error: (not _is_unknown(error), _is_mistyped(error)))
    sentences: dict[str, str] = {}
    for error in ranked:
        source, *location = error["loc"]
        path = _path(location, body, error) if source == "body" else location[:1]
        field = ".".join(map(str, path))[:200]
        if not any(known.startswith(f"{field}.") for known in sentences):
            sentences.setdefault(field, _sentence(error, field, _siblings(model, location)))
    code = "unknown_field" if _is_unknown(ranked[0]) else "invalid_request"
    detail = " ".join(list(sentences.values())[:MAX_SHOWN])
    return InvalidError(code, detail, next(iter(sentences)) or None)


def unknown_option(name: str, known: Sequence[str]) -> InvalidError:
    offer = f" The options are {listed(known)}." if known else " This route takes none."
    detail = f"There is no query option {quoted(name)}.{suggestion(name, known) or offer}"
    return InvalidError("unknown_option", detail, name[:200])


def _is_unknown(error: Mapping[str, Any]) -> bool:
    return bool(error["type"] == "extra_forbidden")


def _is_mistyped(error: Mapping[str, Any]) -> bool:
    return bool(error["type"].endswith("_type"))


def _path(location: list[str | int], value: Any, error: Mapping[str, Any]) -> list[str | int]:
    """The steps that are in the request, without pydantic's names for the branches of unions."""
    path = []
    for step in location:
        is_key = isinstance(value, dict) and step in value
        if is_key or (isinstance(value, list) and isinstance(step, int)):
            path.append(step)
            value = value[step]
    return path + location[-1:] if error["type"] == "missing" else path


def _sentence(error: Mapping[str, Any], field: str, siblings: list[str]) -> str:
    subject = f"`{field}`" if field else "The body"
    match error["type"]:
        case "extra_forbidden":
            offer = suggestion(str(error["loc"][-1]), siblings)
            offer = offer or (f" The fields there are {listed(siblings)}." if siblings else "")
            return f"There is no field {subject}.{offer}"
        case "missing":
            return f"{subject} is required."
        case "union_tag_not_found":
            return f"{subject} needs a `kind`."
        case "union_tag_invalid":
            tag, kinds = error["ctx"]["tag"], error["ctx"]["expected_tags"]
            offer = suggestion(tag, kinds.replace("'", "").split(", "))
            return f"`{field}.kind` should be one of {kinds}, not {quoted(tag)}.{offer}"
        case "model_attributes_type" | "model_type":
            return f"{subject} should be a JSON object, not {_shown(error['input'])}."
        case "value_error":
            return f"{subject}: {error['msg'].removeprefix('Value error, ')}."
    kind, should, rest = error["msg"].partition(" should ")
    if should and " " not in kind:
        return f"{subject} should {rest} (it is {_shown(error['input'])})."
    return f"{subject}: {error['msg']}."


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:80]}…"


def _siblings(annotation: Any, location: list[str | int]) -> list[str]:
    """The fields of the object that holds the last step of `location`."""
    models = list(_models_in(annotation))
    for step in location[:-1]:
        fields = [model.model_fields[str(step)] for model in models if step in model.model_fields]
        if fields:
            models = [model for field in fields for model in _models_in(field.annotation)]
        else:
            models = [model for model in models if _kind(model) == step] or models
    return list(dict.fromkeys(name for model in models for name in model.model_fields))


def _kind(model: type[BaseModel]) -> object:
    return model.model_fields["kind"].default if "kind" in model.model_fields else None


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    else:
        for argument in get_args(annotation):
            yield from _models_in(argument)
