"""The `auto` featurizer: adds the terms that the residuals ask for, and keeps those that pay."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from app.core.smooths import tuning
from app.core.smooths.catalogue import Catalogue
from app.core.smooths.evidence import product_pairs, screen, unsupported
from app.core.smooths.sample_fit import SampleFitter
from app.core.smooths.terms import SmoothTerm


class Search:
    def __init__(
        self,
        fitter: SampleFitter,
        catalogue: Catalogue,
        inputs: Sequence[SmoothTerm],
        max_pairs: int | None,
        codes: list[SmoothTerm],
    ) -> None:
        self._fitter, self._catalogue, self._max_pairs = fitter, catalogue, max_pairs
        self._inputs = inputs
        self._codes = codes
        self._rejected: set[SmoothTerm] = set()
        self._screened = 0
        fit = fitter.fit
        proven = set(fit.terms) - set(unsupported(fit, dict.fromkeys(fit.terms, tuning.PROOF)))
        self._proven = {term.bases[0].name for term in proven}

    def rounds(self) -> Iterator[list[SmoothTerm]]:
        """The terms to fit next, until none is worth adding."""
        for _ in range(tuning.ROUNDS):
            kept = self._kept()
            if not (added := self._promising(kept)):
                break
            before = self._fitter.loss
            yield [*kept, *added]
            found = [term for term in self._fitter.fit.terms if term not in self._inputs]
            self._reject(
                {term: self._needed(term) for term in found},
                bool(self._fitter.groups) or not tuning.EXCESS,
            )
            if 0 <= 1 - self._fitter.loss / before < tuning.MIN_ROUND_GAIN:
                break

    def chosen(self) -> list[SmoothTerm]:
        """The inputs' own terms in their order, and then the others. A pair keeps its inputs'."""
        paired = {
            basis.name for term in self._kept() if len(term.bases) > 1 for basis in term.bases
        }
        fit = self._fitter.fit
        alone = [t for t in fit.terms if t in self._inputs and t.bases[0].name not in paired]
        gone = {term: np.inf for term in fit.terms if term in self._rejected}
        needed = tuning.INPUT_TO_STAY + min(
            tuning.PROOF, tuning.AFFORDABLE * self._loss / max(len(self._inputs), 1)
        )
        weak = unsupported(fit, gone | dict.fromkeys(alone, needed))
        if sum(weak.get(term, 0) for term in alone) > tuning.PROOF:
            # With few rows to an input, many may matter that cannot each prove it.
            needed -= tuning.ROWS_TO_PROVE * len(self._inputs) / self._fitter.sample.rows
        self._reject(gone | dict.fromkeys(alone, needed))
        kept = self._kept()
        own = [term for term in self._inputs if term in kept or term.bases[0].name in paired]
        found = [term for term in kept if term not in self._inputs]
        return own + sorted(found, key=lambda term: (len(term.bases), -term.importance))

    @property
    def _loss(self) -> float:
        """As a log likelihood, like the evidence."""
        return self._fitter.loss / self._fitter.dispersion

    def _needed(self, term: SmoothTerm) -> float:
        """The best of many may be so by chance, above all if its inputs do nothing alone.

        That is allowed for where rows are few for each term screened, and wherever it costs little.
        """
        luck = math.log(self._screened)
        idle = sum(basis.name not in self._proven for basis in term.bases)
        cheap = max(idle * tuning.IDLE, 1) * min(luck, tuning.AFFORDABLE_DOUBT * self._loss)
        doubt = max(cheap, luck * min(self._screened / self._fitter.sample.rows, 1))
        return (tuning.FOUND_TO_STAY + doubt) * term.excess**tuning.EXCESS

    def _joint(self, kept: list[SmoothTerm]) -> Iterator[SmoothTerm]:
        """Pairs of the inputs that matter most, and the best pairs with one more."""
        postponed = {term.bases[0].name for term in self._fitter.postponed}
        leading = [name for name in self._catalogue.leading(kept) if name not in postponed]
        groups: list[tuple[str, ...]] = [*combinations(leading[: tuning.PAIRED_INPUTS], 2)]
        if len(leading) > tuning.PAIRED_INPUTS:
            groups += product_pairs([*map(self._catalogue.alone, leading)], self._fitter.working)
        pairs = sorted((t for t in kept if len(t.bases) == 2), key=lambda t: -t.importance)
        for pair in pairs[: tuning.EXTENDED_PAIRS] if self._max_pairs is None else ():
            own = [basis.name for basis in pair.bases]
            groups += [(*own, name) for name in leading[: tuning.THIRD_INPUTS] if name not in own]
        return self._catalogue.joint(groups)

    def _kept(self) -> list[SmoothTerm]:
        return [term for term in self._fitter.fit.terms if term not in self._rejected]

    def _reject(self, needed: dict[SmoothTerm, float], robust: bool = False) -> None:
        self._rejected.update(unsupported(self._fitter.fit, needed, robust))

    def _promising(self, kept: list[SmoothTerm]) -> list[SmoothTerm]:
        fitter, most = self._fitter, self._max_pairs
        room = np.inf if most is None else most - sum(len(term.bases) > 1 for term in kept)
        offered = [*self._inputs, *self._codes]
        if room > 0:
            offered += self._joint(kept)
        self._screened = max(self._screened, len(offered))
        loss, evidence = self._loss, {}
        for term in offered:
            if term not in kept and term not in self._rejected:
                fitter.problem.rows.progress(0)
                inputs, found = len(term.bases), screen(term, fitter)
                least = tuning.TO_ENTER if inputs < 3 else tuning.TO_ENTER_WITH_THREE
                if term in self._codes:
                    levels = term.bases[0].margin.width
                    least = max(
                        least, min(tuning.TO_ENTER_PER_CODE * levels, tuning.WORTH_CODES * loss)
                    )
                if found > max(least, tuning.WORTHWHILE[inputs] * loss):
                    evidence[term] = found
        added: list[SmoothTerm] = []
        for term in sorted(evidence, key=lambda term: -evidence[term]):
            if len(added) == tuning.TERMS_PER_ROUND:
                break
            if term in self._codes:
                self._codes.remove(term)
                added += filter(None, [self._catalogue.completed(term)])
            elif len(term.bases) == 1 or (room := room - 1) >= 0:
                added.append(term)
        return added
