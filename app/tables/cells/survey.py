"""The evidence about one column. Surveys of pieces add up to the survey of the whole."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from app.core.reading import Zone
from app.core.table import ColumnType
from app.tables.parsing.dates import ORDERS
from app.tables.parsing.numbers import DECIMALS
from app.tables.parsing.zones import ZONES

# The ways in which the cells of each type can be read.
STYLES: Mapping[ColumnType, tuple[str, ...]] = {
    "number": DECIMALS,
    "timestamp": ORDERS,
    "boolean": ("boolean",),
}
ALL_STYLES = tuple(style for styles in STYLES.values() for style in styles)
# The traits that make whole numbers text, and the note for each.
CODE_NOTES = {"leading_zero": "leading_zeros", "long_integer": "long_ids", "address": "addresses"}


# Never changed, but not frozen: that would triple the cost of making one for each column.
@dataclass(slots=True)
class Survey:
    # How many cells are neither blank nor a missing mark.
    filled: int = 0
    # For each style, how many of them it reads, and a few that it does not.
    fits: Mapping[str, int] = field(default_factory=dict)
    misfits: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    marks: frozenset[str] = frozenset()
    # Each currency or per cent sign, with a cell that has it. "" is for numbers without one.
    signs: Mapping[str, str] = field(default_factory=dict)
    # Each notable trait, with a cell that shows it. "number" and "timestamp" are for a cell whose
    # value depends on the style.
    traits: Mapping[str, str] = field(default_factory=dict)
    infinities: int = 0
    # Of the cells whose value depends on the style, how many each style puts at stake: all such
    # dates, and the numbers that it reads as thousands.
    twofold: Mapping[str, int] = field(default_factory=dict)
    # Each kind of zone that dates have, with a cell that has it.
    zones: Mapping[str, str] = field(default_factory=dict)
    # For plain numbers, a key that is equal where only the counts and the sample cells differ.
    # Their `Cells` hold the doubles themselves.
    plain: Hashable = None

    def __add__(self, other: "Survey") -> "Survey":
        if self.plain and self.plain == other.plain:
            # A wide table has thousands, and the first cells are examples enough.
            filled = self.filled + other.filled
            fits, facts = dict.fromkeys(self.fits, filled), (self.marks, self.signs, self.traits)
            return Survey(filled, fits, self.misfits, *facts, plain=self.plain)
        traits = {**other.traits, **self.traits}
        # This one is a trait of every cell, where the others are traits of any.
        if any(one.filled and "address" not in one.traits for one in (self, other)):
            traits.pop("address", None)
        return Survey(
            self.filled + other.filled,
            {style: self.fit(style) + other.fit(style) for style in ALL_STYLES},
            {
                style: tuple(dict.fromkeys(self.unfit(style) + other.unfit(style)))[:5]
                for style in ALL_STYLES
            },
            self.marks | other.marks,
            {**other.signs, **self.signs},
            traits,
            self.infinities + other.infinities,
            {
                style: self.twofold.get(style, 0) + other.twofold.get(style, 0)
                for style in {*self.twofold, *other.twofold}
            },
            {**other.zones, **self.zones},
        )

    def fit(self, style: str) -> int:
        return self.fits.get(style, 0)

    def unfit(self, style: str) -> tuple[str, ...]:
        return self.misfits.get(style, ())

    def overruled(self, kind: ColumnType, chosen: str) -> "Survey":
        """With no cell fitting the type's other style."""
        others = {style: 0 for style in STYLES[kind] if style != chosen}
        return replace(self, fits={**self.fits, **others})

    @property
    def zone(self) -> Zone | None:
        """None if there are no dates, or some have offsets and others no zone."""
        found = [zone for zone in ZONES if zone in self.zones and zone != "utc"]
        return found[0] if len(found) == 1 else "utc" if self.zones and not found else None

    def is_mostly(self, kind: ColumnType) -> bool:
        return 0 < self.filled <= 2 * max(map(self.fit, STYLES[kind]))

    @property
    def is_codes(self) -> bool:
        """Whole numbers that are no amounts: IP addresses, or ones that would lose digits."""
        return "fraction" not in self.traits and not self.traits.keys().isdisjoint(CODE_NOTES)

    @property
    def clashing_years(self) -> tuple[str, ...]:
        """A day with no year, among dates that have one."""
        return (self.zones["no_year"],) if "no_year" in self.zones and len(self.zones) > 1 else ()

    @property
    def clashing_signs(self) -> tuple[str, ...]:
        """Cells that are not on one scale: dollars and euros, or 12% and 0.5."""
        signs = [sign for sign in self.signs if sign or "%" in self.signs]
        return tuple(self.signs[sign] for sign in signs[:5]) if len(signs) > 1 else ()


def add_surveys(total: dict[str, Survey], more: Mapping[str, Survey]) -> None:
    for name, survey in more.items():
        total[name] = total[name] + survey if name in total else survey
