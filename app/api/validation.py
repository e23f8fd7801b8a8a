"""Rewords pydantic's validation errors so that they name the field and the remedy."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from pydantic import BaseModel

from app.api.problems import WrongFieldsError
from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.request.spec import MODEL_NAME

# Capping the errors keeps the answer small, and keeps one long wrong list from hiding other fields.
MAX_ERRORS = 200
MAX_ERRORS_A_FIELD = 50

CURSOR = r"^[0-9]{1,18}$"
EVENT_ID = r"^([0-9]{1,9}:[0-9]{1,18})?$"
PRINTABLE = r"^[ -~]+$"
PATTERNS_IN_WORDS = {
    MODEL_NAME: "fit the pattern of a name: up to 64 ASCII letters, digits, dots, hyphens and"
    " underscores, with a letter or a digit first",
    CURSOR: "be the `next` of the page before",
    EVENT_ID: "be the id of an event, such as 1:250",
    PRINTABLE: "hold only printable ASCII characters",
}


def invalid_request(errors: Sequence[Mapping[str, Any]], body: Any, model: Any) -> InvalidError:
    """Rewords FastAPI's `errors` about the parameters, or about a JSON `body` of type `model`."""
    # A misspelt field often causes the other errors. Each branch of a union reports its own, and
    # the one that complains of something other than the type is the one that the user meant.
    ranked = sorted(
        _capped(errors), key=lambda error: (not _is_unknown(error), _is_mistyped(error))
    )
    sentences: dict[str, str] = {}
    for error in ranked:
        source, *location = error["loc"]
        path = _path(location, body, error) if source == "body" else location[:1]
        field = ".".join(map(str, path))[:200]
        if not any(known.startswith(f"{field}.") for known in sentences):
            sentences.setdefault(field, _sentence(error, field, _siblings(model, location)))
    code = "unknown_field" if _is_unknown(ranked[0]) else "invalid_request"
    return WrongFieldsError(code, sentences)


def unknown_options(names: Sequence[str], known: Sequence[str]) -> InvalidError:
    offer = f" The options are {listed(known)}." if known else " This route takes none."
    details = {
        name[:200]: f"There is no query option {quoted(name)}.{suggestion(name, known) or offer}"
        for name in names[:MAX_ERRORS]
    }
    return WrongFieldsError("unknown_option", details)


def _capped(errors: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Keeps the first errors of each top-level field, up to a limit for all fields together."""
    counts, kept = Counter[object](), []
    for error in errors:
        outermost = tuple(error["loc"][:2])
        counts[outermost] += 1
        if counts[outermost] <= MAX_ERRORS_A_FIELD:
            kept.append(error)
    return kept[:MAX_ERRORS]


def _is_unknown(error: Mapping[str, Any]) -> bool:
    return bool(error["type"] == "extra_forbidden")


def _is_mistyped(error: Mapping[str, Any]) -> bool:
    return bool(error["type"].endswith("_type"))


def _path(location: list[str | int], value: Any, error: Mapping[str, Any]) -> list[str | int]:
    """Returns the error's path in the request, without pydantic's names for branches of unions."""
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
        case "string_pattern_mismatch":
            rule = PATTERNS_IN_WORDS.get(error["ctx"]["pattern"], "have the form that /docs gives")
            return f"{subject} should {rule} (it is {_shown(error['input'])})."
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
    """Returns the fields of the object that holds the last step of `location`."""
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
