"""The `auto` featurizer: adds the terms that the residuals ask for, and keeps those that pay."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from app.core.smoothing.catalogue import Catalogue
from app.core.smoothing.evidence import screen, unsupported
from app.core.smoothing.fitter import Fitter
from app.core.smoothing.terms import SmoothTerm

ROUNDS, _TERMS_A_ROUND = 4, 12
# The search ends with a round that lowers the loss by less than this share.
_LEAST_GAIN = 0.015
# The evidence that a term needs to be tried. Screening understates it, so the bar is low.
_TO_ENTER = 0.4
# On a long table it must also promise this share of the loss, by its number of inputs.
_WORTHWHILE = {1: 4e-4, 2: 4e-4, 3: 1e-2}
_TO_ENTER_WITH_THREE = 10.0
# The evidence that it needs to stay: as one of the inputs, and as one of the many that were tried.
_INPUT_TO_STAY, _FOUND_TO_STAY = 0.5, 2.5
_ROWS_TO_PROVE = 20


class Search:
    def __init__(
        self,
        fitter: Fitter,
        catalogue: Catalogue,
        inputs: Sequence[SmoothTerm],
        max_pairs: int | None,
        codes: bool,
    ) -> None:
        self._fitter, self._catalogue, self._max_pairs = fitter, catalogue, max_pairs
        self._inputs = inputs
        self._codes = catalogue.codes() if codes else []
        self._rejected: set[SmoothTerm] = set()
        self._screened = 0

    def rounds(self) -> Iterator[list[SmoothTerm]]:
        """The terms to fit next, until none is worth adding."""
        for _ in range(ROUNDS):
            kept = self._kept()
            if not (added := self._promising(kept)):
                return
            before = self._fitter.working.loss
            yield [*kept, *added]
            found = [term for term in self._fitter.fit.terms if term not in self._inputs]
            # With few rows for each term that was screened, the best may be so by chance.
            luck = math.log(self._screened) * min(self._screened / self._fitter.sample.rows, 1)
            self._reject({term: (_FOUND_TO_STAY + luck) * term.excess for term in found})
            if 0 <= 1 - self._fitter.working.loss / before < _LEAST_GAIN:
                return

    def chosen(self) -> list[SmoothTerm]:
        """The inputs' own terms in their order, and then the others. A pair keeps its inputs'."""
        paired = {axis.name for term in self._kept() if len(term.axes) > 1 for axis in term.axes}
        fitted = self._fitter.fit.terms
        alone = [t for t in fitted if t in self._inputs and t.axes[0].name not in paired]
        gone = [term for term in fitted if term in self._rejected]
        # With few rows to an input, many may matter that cannot each prove it.
        needed = _INPUT_TO_STAY - _ROWS_TO_PROVE * len(self._inputs) / self._fitter.sample.rows
        self._reject(dict.fromkeys(gone, np.inf) | dict.fromkeys(alone, needed))
        kept = self._kept()
        own = [term for term in self._inputs if term in kept or term.axes[0].name in paired]
        found = (term for term in kept if term not in self._inputs)
        return own + sorted(found, key=lambda term: (len(term.axes), -term.importance))

    def _kept(self) -> list[SmoothTerm]:
        return [term for term in self._fitter.fit.terms if term not in self._rejected]

    def _reject(self, needed: dict[SmoothTerm, float]) -> None:
        self._rejected.update(unsupported(self._fitter.fit, needed))

    def _promising(self, kept: list[SmoothTerm]) -> list[SmoothTerm]:
        fitter, most = self._fitter, self._max_pairs
        room = np.inf if most is None else most - sum(len(term.axes) > 1 for term in kept)
        offered = [*self._inputs, *self._codes]
        if room > 0:
            offered += self._catalogue.joint(kept, triples=most is None)
        self._screened = max(self._screened, len(offered))
        loss, evidence = fitter.working.loss / fitter.dispersion, {}
        for term in offered:
            if term not in kept and term not in self._rejected:
                fitter.problem.rows.progress(0)
                inputs, found = len(term.axes), screen(term, fitter.working, fitter.dispersion)
                least = _TO_ENTER if inputs < 3 else _TO_ENTER_WITH_THREE
                if found > max(least, _WORTHWHILE[inputs] * loss):
                    evidence[term] = found
        added: list[SmoothTerm] = []
        for term in sorted(evidence, key=lambda term: -evidence[term]):
            if len(added) == _TERMS_A_ROUND:
                break
            if term in self._codes:
                self._codes.remove(term)
                added += filter(None, [self._catalogue.completed(term)])
            elif len(term.axes) == 1 or (room := room - 1) >= 0:
                added.append(term)
        return added
