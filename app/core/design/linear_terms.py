"""The terms that are one variable which no product uses, shifted together as a block of columns.

A wide model has thousands of them. Each is (x − centre)·scale, which needs no lower term but the
constant. A scale is a power of two, so their entries of the basis's matrix T are exact in doubles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from operator import mul
from typing import TypeAlias

import numpy as np

from app.core.design.variables import Variables
from app.core.formula.terms import Term, multiplied_numbers
from app.core.table import Floats, Ints

# Entries of a sparse matrix are given as their values, rows and columns.
Entries: TypeAlias = tuple[Floats, Ints, Ints]


def linear_places(terms: Sequence[Term]) -> list[int]:
    """Returns the places of the terms that belong to the block."""
    multiplied = {one.of for one in multiplied_numbers(terms)}
    return [
        place
        for place, term in enumerate(terms)
        if (number := term.number) and not (multiplied and number.of in multiplied)
    ]


@dataclass(frozen=True)
class LinearTerms:
    features: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    centres: Floats = field(default_factory=lambda: np.empty(0))
    scales: Floats = field(default_factory=lambda: np.empty(0))
    rounding_sizes: Floats = field(default_factory=lambda: np.empty(0))
    # Centring needs features that add up to one: the intercept, or else all levels of a category.
    constant: Sequence[int] = ()

    @staticmethod
    def of(features: Ints, variables: Variables, constant: Sequence[int]) -> "LinearTerms":
        """The block's `variables` come first. They are centred only if there is a `constant`."""
        own = slice(len(features))
        centres = variables.centres[own] if constant else np.zeros(len(features))
        scales = np.where(centres, variables.scales[own], variables.plain_scales[own])
        rounding_sizes = np.where(centres, variables.rounding_sizes[own], 0)
        return LinearTerms(features, centres, scales, rounding_sizes, constant)

    def to_named(self) -> Entries:
        """Returns the block's columns of T."""
        return self._entries(self.scales, -self.centres * self.scales)

    def from_named(self) -> Entries:
        """Returns the block's columns of T⁻¹."""
        return self._entries(1 / self.scales, self.centres)

    def constant_part(self, shifted: Floats, remainders: Floats) -> Decimal:
        """Returns what the centres add to the constant's coefficient, in the context's digits."""
        centred = self.centres != 0
        shares, features = -(self.centres * self.scales)[centred], self.features[centred]
        factors = (map(Decimal, one.tolist()) for one in (shares, shifted[features]))
        # The remainders lie below a double's last digit, so doubles can add up their part.
        return sum(map(mul, *factors), Decimal(shares @ remainders[features]))

    def _entries(self, diagonal: Floats, on_constant: Floats) -> Entries:
        centred, count = self.centres.nonzero()[0], len(self.constant)
        each, constant = centred.repeat(count), np.array(self.constant, np.intp)
        return (
            np.concatenate([diagonal, on_constant[each]]),
            np.concatenate([self.features, np.tile(constant, len(centred))]),
            np.concatenate([self.features, self.features[each]]),
        )
