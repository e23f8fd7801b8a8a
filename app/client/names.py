"""Turns a dataset, a run or a model into the id or the path that a request needs."""

from urllib.parse import quote

from .errors import NotFoundError, UsageError
from .results import Dataset, Model, Run


def id_of(thing: Dataset | Run | Model | str) -> str:
    if isinstance(thing, Dataset | Run):
        return thing.id
    if isinstance(thing, Model | str):
        return thing if isinstance(thing, str) else thing.ref
    detail = f"Give an id, a name or a result of this client, not {type(thing).__name__}."
    raise UsageError("unsupported_data", f"{detail} Data goes to `upload` first.")


def path_of(kind: str, thing: Dataset | Run | Model | str) -> str:
    name = id_of(thing)
    # An empty name, a dot or a slash would reach another route even when quoted, and nothing has
    # such a name.
    if name in ("", ".", "..") or "/" in name:
        raise NotFoundError("not_found", f"Nothing has the name or id {name!r}.", 404)
    return f"/{kind}/{quote(name, safe=':', errors='replace')}"
