"""Finds the changes that callers would notice if one version replaced another.

Only a few fields of each predictor are decoded, because this runs while the model's name is locked.
"""

from typing import Any

import msgspec

from app.core.errors import Note, listed, quoted
from app.core.model.formats import upgraded
from app.core.table import match_name


class _Input(msgspec.Struct):
    name: str
    type: str


class _Family(msgspec.Struct):
    threshold: float = 0.5


class _Response(msgspec.Struct):
    target: str = ""
    family: _Family = msgspec.field(default_factory=_Family)
    classes: dict[str, Any] | None = None
    swapped: bool = False


class _Interface(msgspec.Struct):
    inputs: tuple[_Input, ...] = ()
    imputes: bool = False
    unknown_category: str = "error"
    response: _Response = msgspec.field(default_factory=_Response)

    @property
    def classes(self) -> list[object]:
        levels = self.response.classes["levels"] if self.response.classes else []
        return [*levels[:: -1 if self.response.swapped else 1]]


def changes_for_callers(ref: str, live: bytes, successor: bytes) -> list[Note]:
    """`ref` and `live` are the name and the stored predictor of the version that is replaced."""
    old, new = (msgspec.json.decode(upgraded(one), type=_Interface) for one in (live, successor))
    types, notes = {one.name: one.type for one in old.inputs}, []
    old_types = {one.name: types.get(match_name(one.name, types) or "") for one in new.inputs}
    consequence = "get them imputed" if new.imputes else "are now refused"
    if added := [quoted(name) for name, kind in old_types.items() if kind is None]:
        detail = f"This version needs inputs that {ref} did not: {listed(added)}."
        notes.append(Note("new_inputs", f"{detail} Callers that do not send them {consequence}."))
    if (
        old.imputes
        and not new.imputes
        and (kept := [quoted(name) for name in old_types if old_types[name]])
    ):
        detail = f"This version needs inputs that {ref} imputed: {listed(kept)}."
        notes.append(Note("new_inputs", f"{detail} Callers that leave gaps in them {consequence}."))
    if retyped := [
        f"{quoted(one.name)} as {one.type} and not {old_types[one.name]}"
        for one in new.inputs
        if old_types[one.name] not in (None, one.type)
    ]:
        notes.append(Note("retyped_inputs", f"Unlike {ref}, it reads {listed(retyped)}."))
    if old.classes != new.classes:
        detail = (
            f"Its `classes` differ from those of {ref}, or come in another order. Check callers "
            "that read `probabilities` by position, or send a `threshold`."
        )
        notes.append(Note("new_classes", detail))
    before, after = old.response.family.threshold, new.response.family.threshold
    if len(old.classes) == len(new.classes) == 2 and before != after:
        detail = f"Its threshold is {after:g}, and that of {ref} is {before:g}."
        notes.append(Note("new_threshold", f"{detail} Callers that send none get other choices."))
    if match_name(new.response.target, [old.response.target]) is None:
        targets = f"{quoted(new.response.target)}, and {ref} {quoted(old.response.target)}"
        notes.append(Note("new_target", f"It predicts {targets}."))
    reads_text = any(one.type == "text" and old_types[one.name] for one in new.inputs)
    if reads_text and (old.unknown_category, new.unknown_category) == ("average", "error"):
        detail = f"It refuses levels that its training never saw, which {ref} answered."
        notes.append(Note("new_levels_refused", detail))
    return notes
