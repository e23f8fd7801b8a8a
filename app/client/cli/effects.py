"""Prints a model's effects as a table, and shortens its table of coefficients."""

import re
from itertools import compress, groupby, product
from typing import Any

from ..results import Coefficient, Effect, Model
from .text import cell, filled_columns, p_value, rounded

MAX_EFFECTS = 20
MAX_COEFFICIENTS = 24
# A suffix tells one term's features apart, as in `zip=98002` and `spline(lat, 8)[4]`.
_SUFFIX = re.compile(r"\[\w+\]|(?<=[^=<>!]=)(?!=)[^*]*")
_SMOOTH = re.compile(r"((?:smooth|forecast)\(.*?\))(?:\[\d+\]$|=)", re.DOTALL)


def effects_table(effects: list[Effect], whole: bool = True) -> str:
    shown = effects if whole else effects[:MAX_EFFECTS]
    lowest, highest = ([_extreme(each, sign) for each in shown] for sign in (-1, 1))
    columns: dict[str, list[Any]] = {
        "class": [each.label for each in shown],
        "effect of": [", ".join(each.inputs) for each in shown],
        ">importance": [rounded(each.importance, 4) for each in shown],
        ">p value": [p_value(each.p_value) for each in shown],
        ">lowest": [value for value, _ in lowest],
        "lowest at": [place for _, place in lowest],
        ">highest": [value for value, _ in highest],
        "highest at": [place for _, place in highest],
    }
    footnote = f"\nthe {len(shown)} most important; --all prints every effect"
    return filled_columns(columns) + footnote * (shown != effects) if shown else ""


def _extreme(effect: Effect, sign: int) -> tuple[float | None, str | None]:
    """Returns the effect's least or greatest value and its place, which may be the gaps."""
    points = [*zip(effect.effect, product(*effect.grid), strict=False)]
    if len(effect.grid) == 2 and effect.share:
        points = [*compress(points, effect.share)]
    if effect.sample:
        points = [*zip(effect.sample.effect, zip(*effect.sample.values, strict=True), strict=True)]
    if effect.missing and effect.missing.share:
        points.append((effect.missing.effect, (None,)))
    defined = [(value, place) for value, place in points if value is not None]
    if not defined or effect.importance == 0:
        return None, None
    value, place = max(defined, key=lambda point: sign * point[0])
    return rounded(value, 4), ", ".join("(missing)" if one is None else cell(one) for one in place)


def smooth_name(coefficient: Coefficient) -> str | None:
    """The smooth that the coefficient belongs to, if any."""
    found = _SMOOTH.match(coefficient.name)
    return found[1] if found else None


def smooths_table(model: Model, whole: bool) -> str:
    """One line for each smooth. A model of an earlier release has no degrees of freedom."""
    names = [*dict.fromkeys(filter(None, map(smooth_name, model.coefficients)))]
    shown, edf = (
        names if whole else names[:MAX_COEFFICIENTS],
        {one.name: one.edf for one in model.smooths or ()},
    )
    columns: dict[str, list[Any]] = {
        "smooth": shown,
        ">effective df": [rounded(edf.get(name), 3) for name in shown],
    }
    footnote = f"\n{len(names) - len(shown):,} more smooths; --all prints them"
    return filled_columns(columns) + footnote * (shown != names) if names else ""


def shortened(coefficients: list[Coefficient]) -> tuple[list[Coefficient], str]:
    """Returns the coefficients to print, and a footnote about the hidden ones."""
    if len(coefficients) <= MAX_COEFFICIENTS:
        return coefficients, ""
    shown: list[Coefficient] = []
    terms: dict[str, None] = {}
    for (_, stem), run in groupby(coefficients, lambda one: (one.label, _SUFFIX.sub("", one.name))):
        # A few levels are worth printing, but a spline's coefficients mean nothing on their own.
        if len(own := list(run)) > 3 or (own[0].name.endswith("]") and own[0].name != stem):
            terms[stem.replace("=*", "*").removesuffix("=")] = None
        else:
            shown += own
    shown = shown[:MAX_COEFFICIENTS]
    named = [*map(cell, terms)][:8] + ["others"] * (len(terms) > 8)
    those = f", with those of {', '.join(named)}" if named else ""
    hidden = len(coefficients) - len(shown)
    return shown, f"\n{hidden:,} more coefficients{those}; --all prints them"
