"""Finds the rows that are not estimable, as they break a linear identity of the training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from app.core.design.block import Block
from app.core.errors import listed, quoted
from app.core.formula.terms import categories, input_names, terms_with
from app.core.model.faults import Fault
from app.core.model.predictor import Identities, Predictor
from app.core.table import Ints, Mask


class Estimability:
    def __init__(self, predictor: Predictor, identities: Identities) -> None:
        self._predictor, self._identities = predictor, identities
        self._combinations = predictor.design.linear(identities.combinations)
        terms, widths = predictor.terms, [term.width for term in predictor.terms]
        read = [{one.of for one in categories([term])} for term in terms]
        # A row with a new level gets the average effect, which may break an identity harmlessly. So
        # each category is listed with the identities that such a row is excused from.
        self._involving = [
            (one, identities.combinations[:, np.repeat([one.of in r for r in read], widths)].any(1))
            for one in categories(terms)
        ]

    def broken(self, block: Block) -> Mask:
        """Marks the broken identities (identities × rows), with no allowance for new levels."""
        return abs(self._combinations(block)) > 1

    def first_broken(self, block: Block, codes: Mapping[Any, Ints]) -> Ints:
        """The first identity that each row breaks, or −1. `codes` are the rows' codes."""
        first, most = np.full(block.size, -1), 1_000_000 // len(self._combinations) + 1
        for start in range(0, block.size, most):
            rows = slice(start, start + most)
            broken = self.broken(block.take(rows) if block.size > most else block)
            if np.count_nonzero(broken):
                for category, excused in self._involving:
                    if category.of in codes:
                        is_new = codes[category.of][rows] == category.unknown
                        broken[np.ix_(excused, is_new)] = False
                first[rows] = np.where(broken.any(axis=0), broken.argmax(axis=0), -1)
        return first

    def fault(self, identity: int) -> Fault:
        predictor, identities = self._predictor, self._identities
        names = input_names(terms_with(predictor.terms, identities.combinations[identity] != 0))
        return Fault(
            "not_estimable",
            f"training had no such combination of {listed([*map(quoted, names)], 10)}, so the data "
            f"do not determine its prediction ({predictor.names[identities.features[identity]]} "
            "was left out as collinear). Check those values, or train with a `penalty`",
        )
