"""The search of `auto`: forward selection of pairs, triples and codes, with backward elimination.

Each round screens the candidates by a score test on the residuals, adds the most promising, and
fits again. A term then stays only if its evidence, the log of its Bayes factor, is high enough.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from app.core.smooths import tuning
from app.core.smooths.catalogue import Catalogue
from app.core.smooths.evidence import product_pairs, screen, weak_terms
from app.core.smooths.sample_fit import SampleFitter
from app.core.smooths.terms import SmoothTerm


class Search:
    """Stepwise selection. The caller fits each set of terms that `rounds` yields."""

    def __init__(
        self,
        fitter: SampleFitter,
        catalogue: Catalogue,
        inputs: Sequence[SmoothTerm],
        max_pairs: int | None,
        codes: list[SmoothTerm],
    ) -> None:
        """The `fitter` has fitted the `inputs`' main effects. `codes` read numbers as levels."""
        self._fitter, self._catalogue, self._max_pairs = fitter, catalogue, max_pairs
        self._inputs, self._codes = inputs, codes
        self._rejected: set[SmoothTerm] = set()
        # The number of candidates sets the multiplicity correction. It starts at the number of all
        # pairs, as `product_pairs` tries them all.
        self._screened = math.comb(len(inputs), 2)

    def rounds(self) -> Iterator[list[SmoothTerm]]:
        """Yields the terms to fit next, until none is worth adding."""
        fitter = self._fitter
        for _ in range(tuning.ROUNDS):
            kept, before = self._kept(), fitter.loss
            if not (added := self._promising(kept)):
                return
            yield [*kept, *added]
            # The best of k candidates gains about log k by chance, so the bar rises with log k.
            needed = tuning.FOUND_TO_STAY + tuning.MULTIPLICITY * math.log(self._screened)
            needed *= tuning.GROUP_CAUTION if fitter.groups else 1
            searched = [term for term in fitter.fit.terms if term not in self._inputs]
            self._rejected.update(
                weak_terms(fitter.fit, dict.fromkeys(searched, needed), robust=True)
            )
            if 0 <= 1 - fitter.loss / before < tuning.MIN_ROUND_GAIN:
                return

    def chosen(self) -> list[SmoothTerm]:
        """The final terms: the main effects in their order, and then the terms that were found.

        An input that is part of an interaction always keeps its main effect.
        """
        paired = {one.name for term in self._kept() if len(term.bases) > 1 for one in term.bases}
        self._drop_weak([term for term in self._inputs if term.bases[0].name not in paired])
        kept = self._kept()
        main_effects = [
            term for term in self._inputs if term in kept or term.bases[0].name in paired
        ]
        added = [term for term in kept if term not in self._inputs]
        return main_effects + sorted(added, key=lambda term: (len(term.bases), -term.importance))

    def _drop_weak(self, inputs: Sequence[SmoothTerm]) -> None:
        """Rejects the main effects with too little evidence. A short table needs less of it."""
        fit, count = self._fitter.fit, max(len(self._inputs), 1)
        # The terms that were already rejected are taken out first, as they are still in the fit.
        gone = {term: math.inf for term in fit.terms if term in self._rejected}
        alone = [term for term in inputs if term in fit.terms]
        affordable = tuning.INPUT_LOSS_SHARE * self._log_likelihood_left / count
        needed = tuning.INPUT_TO_STAY + min(tuning.STRONG_EVIDENCE, affordable)
        weak = weak_terms(fit, gone | dict.fromkeys(alone, needed))
        if sum(weak.get(term, 0) for term in alone) > tuning.STRONG_EVIDENCE:
            # Together the weak inputs matter, although there are too few rows to prove each one.
            needed -= tuning.ROWS_TO_PROVE * count / self._fitter.sample.rows
            weak = weak_terms(fit, gone | dict.fromkeys(alone, needed))
        self._rejected.update(weak)

    @property
    def _log_likelihood_left(self) -> float:
        """The loss that more terms could still remove, in the units of the evidence."""
        return self._fitter.loss / self._fitter.dispersion

    def _kept(self) -> list[SmoothTerm]:
        return [term for term in self._fitter.fit.terms if term not in self._rejected]

    def _promising(self, kept: list[SmoothTerm]) -> list[SmoothTerm]:
        """The candidates with the most evidence in a score test, as many as a round may add."""
        pairs = sum(len(term.bases) > 1 for term in kept)
        room = math.inf if self._max_pairs is None else self._max_pairs - pairs
        candidates = [*self._inputs, *self._codes, *(self._interactions(kept) if room > 0 else ())]
        self._screened = max(self._screened, len(candidates))
        least = max(tuning.TO_ENTER, tuning.WORTHWHILE * self._log_likelihood_left)
        evidence, known = {}, self._rejected.union(kept)
        for term in candidates:
            self._fitter.problem.rows.progress(0)
            if term not in known and (log_bayes_factor := screen(term, self._fitter)) > least:
                evidence[term] = log_bayes_factor
        added: list[SmoothTerm] = []
        for term in sorted(evidence, key=lambda term: -evidence[term]):
            if len(added) == tuning.TERMS_PER_ROUND:
                break
            if term in self._codes:
                self._codes.remove(term)
                added += filter(None, [self._catalogue.with_all_levels(term)])
            elif len(term.bases) == 1 or (room := room - 1) >= 0:
                added.append(term)
        return added

    def _interactions(self, kept: list[SmoothTerm]) -> Iterator[SmoothTerm]:
        """The pairs of the inputs that matter most, and the best pairs with a third input."""
        postponed = {term.bases[0].name for term in self._fitter.postponed}
        leading = [name for name in self._catalogue.leading(kept) if name not in postponed]
        groups: list[tuple[str, ...]] = [*combinations(leading[: tuning.PAIRED_INPUTS], 2)]
        if len(leading) > tuning.PAIRED_INPUTS:
            groups += product_pairs(
                [*map(self._catalogue.main_basis, leading)], self._fitter.working
            )
        pairs = sorted((t for t in kept if len(t.bases) == 2), key=lambda t: -t.importance)
        for pair in pairs[: tuning.EXTENDED_PAIRS] if self._max_pairs is None else ():
            names = [basis.name for basis in pair.bases]
            groups += [
                (*names, name) for name in leading[: tuning.THIRD_INPUTS] if name not in names
            ]
        return self._catalogue.interactions(groups)
