"""Collects the evidence about one column. The surveys of pieces add up to that of the file."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from app.core.reading import Zone
from app.core.table import ColumnType
from app.tables.cells.notation import PLAIN, Notation
from app.tables.parsing.dates import ORDERS
from app.tables.parsing.numbers import DECIMALS
from app.tables.parsing.zones import ZONES

# A style is one way to read the cells of a type.
STYLES: Mapping[ColumnType, tuple[str, ...]] = {
    "number": DECIMALS,
    "timestamp": ORDERS,
    "boolean": ("boolean",),
}
ALL_STYLES = tuple(style for styles in STYLES.values() for style in styles)
# Three traits make whole numbers text, and each maps to the code of the note that says so.
CODE_NOTES = {"leading_zero": "leading_zeros", "long_integer": "long_ids", "address": "addresses"}


# A frozen dataclass would triple the cost of making a survey for each column of a wide table.
@dataclass(slots=True)
class Survey:
    """What a column's cells show about its type. `app.tables` defines the terms."""

    # A cell is filled if it is neither blank nor a missing mark.
    filled: int = 0
    # For each style, `fits` counts the cells that it reads, and `misfits` lists a few that it does
    # not.
    fits: Mapping[str, int] = field(default_factory=dict)
    misfits: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    marks: frozenset[str] = frozenset()
    # Each currency or per cent sign maps to a cell that has it. The key "" means no sign.
    signs: Mapping[str, str] = field(default_factory=dict)
    # Each notable trait maps to a cell that shows it. The keys "number" and "timestamp" are for a
    # cell whose value depends on the style.
    traits: Mapping[str, str] = field(default_factory=dict)
    infinities: int = 0
    # For each style, `ambiguous` counts the ambiguous dates, or the ambiguous numbers that the
    # style reads as thousands.
    ambiguous: Mapping[str, int] = field(default_factory=dict)
    # Each kind of time zone maps to a cell that has it.
    zones: Mapping[str, str] = field(default_factory=dict)
    # `notation` is the one that the cells were read in, or None if the pieces were read in several.
    notation: Notation | None = PLAIN
    # `notations` counts the cells in each notation, and `unit_spellings` spells each unit's key.
    notations: Mapping[Notation, int] = field(default_factory=dict)
    unit_spellings: Mapping[str, str] = field(default_factory=dict)
    # `ranges` counts the cells such as `1120 - 1145`.
    ranges: int = 0
    # `short_years` has the years that were written with two digits, read as 1969 to 2068.
    short_years: frozenset[int] = frozenset()
    # Surveys of plain numbers share the key `plain` if they differ only in their counts and sample
    # cells. The `Cells.array` of such a column holds doubles, and not text.
    plain: Hashable = None

    def __add__(self, other: "Survey") -> "Survey":
        if self.plain and self.plain == other.plain:
            # Plain columns take a shortcut, as a wide table has thousands of them.
            filled = self.filled + other.filled
            fits, facts = dict.fromkeys(self.fits, filled), (self.marks, self.signs, self.traits)
            return Survey(filled, fits, self.misfits, *facts, plain=self.plain)
        traits = {**other.traits, **self.traits}
        # A column is of IP addresses only if every cell is one. Other traits need just one cell.
        if any(one.filled and "address" not in one.traits for one in (self, other)):
            traits.pop("address", None)
        notations = {one.notation for one in (self, other) if one.filled} or {self.notation}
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
                style: self.ambiguous.get(style, 0) + other.ambiguous.get(style, 0)
                for style in {*self.ambiguous, *other.ambiguous}
            },
            {**other.zones, **self.zones},
            notations.pop() if len(notations) == 1 else None,
            Counter(self.notations) + Counter(other.notations)
            if other.notations
            else self.notations,
            {**other.unit_spellings, **self.unit_spellings},
            self.ranges + other.ranges,
            self.short_years | other.short_years,
        )

    def fit(self, style: str) -> int:
        return self.fits.get(style, 0)

    def unfit(self, style: str) -> tuple[str, ...]:
        return self.misfits.get(style, ())

    def overruled(self, kind: ColumnType, chosen: str) -> "Survey":
        """Returns a copy in which no cell fits the type's other style."""
        others = {style: 0 for style in STYLES[kind] if style != chosen}
        return replace(self, fits={**self.fits, **others})

    @property
    def zone(self) -> Zone | None:
        """The dates' kind of zone, or None if there are no dates or their kinds conflict."""
        found = [zone for zone in ZONES if zone in self.zones and zone != "utc"]
        return found[0] if len(found) == 1 else "utc" if self.zones and not found else None

    @property
    def other_units(self) -> list[str]:
        """Returns the units that cells have, besides the one that the column is read in."""
        own = self.notation and self.notation.unit
        return [unit for key, unit in self.unit_spellings.items() if own and key != own]

    def best_fit(self, kind: ColumnType) -> int:
        return max(map(self.fit, STYLES[kind]))

    def is_mostly(self, kind: ColumnType) -> bool:
        return 0 < self.filled <= 2 * self.best_fit(kind)

    @property
    def is_numbers_and_ranges(self) -> bool:
        """Ranges show that a column holds measurements. Other odd cells could be codes."""
        odd_cells = self.filled - self.best_fit("number")
        is_nearly_all_numbers = "many_numbers" in self.traits and 10 * odd_cells <= self.filled
        return is_nearly_all_numbers and 0 < odd_cells <= 2 * self.ranges

    @property
    def is_codes(self) -> bool:
        """Tells whether the cells are IP addresses, or whole numbers that would lose digits."""
        return "fraction" not in self.traits and not self.traits.keys().isdisjoint(CODE_NOTES)

    @property
    def clashing_years(self) -> tuple[str, ...]:
        """Returns a cell with no year, if the column's other dates have one."""
        return (self.zones["no_year"],) if "no_year" in self.zones and len(self.zones) > 1 else ()

    @property
    def clashing_signs(self) -> tuple[str, ...]:
        """Returns cells that are on different scales, such as dollars and euros, or 12% and 0.5."""
        signs = [sign for sign in self.signs if sign or "%" in self.signs]
        return tuple(self.signs[sign] for sign in signs[:5]) if len(signs) > 1 else ()


def add_surveys(total: dict[str, Survey], more: Mapping[str, Survey]) -> None:
    for name, survey in more.items():
        total[name] = total[name] + survey if name in total else survey
