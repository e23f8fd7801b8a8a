"""The `auto` featurizer: adds the terms that the residuals ask for, and keeps those that pay."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from app.core.smoothing.catalogue import Catalogue
from app.core.smoothing.evidence import screen, twisted, unsupported
from app.core.smoothing.fitter import Fitter
from app.core.smoothing.terms import SmoothTerm

ROUNDS, _TERMS_A_ROUND = 4, 12
# It pairs this many of the leading inputs; and extends this many pairs by this many inputs.
_PAIRED_INPUTS, _EXTENDED_PAIRS, _THIRD_INPUTS = 25, 8, 10
# The search ends with a round that lowers the loss by less than this share.
_LEAST_GAIN = 0.025
# The evidence that a term needs to be tried. Screening understates it, so the bar is low.
_TO_ENTER = 0.4
# On a long table it must also promise this share of the loss, by its number of inputs.
_WORTHWHILE = {1: 4e-4, 2: 4e-4, 3: 4e-3}
_TO_ENTER_WITH_THREE = 10.0
# As codes, a number's values make its curve jagged. They need so much each, or this of the loss.
_TO_ENTER_A_CODE, _WORTH_CODES = 0.01, 0.005
# The evidence that it needs to stay: as one of the inputs, and as one of the many that were tried.
_INPUT_TO_STAY, _FOUND_TO_STAY = 0.5, 2.5
_ROWS_TO_PROVE = 20
# What puts an input's effect beyond doubt. That much more is asked of each, if all that could be
# lost so is within this share of the loss.
_PROOF, _AFFORDABLE = 3.0, 0.04
# The like for each term that was found, and the evidence that chance could have given it.
_AFFORDABLE_DOUBT = 0.0015
# Where so many pairs are found, all those of so many inputs are tried, at first as large as those.
_MANY_PAIRS, _WEAK_INPUTS = 4, 11
# They stay if they keep these degrees of freedom. Beside a loss above this, they are of no account.
_WEAK_FREEDOM, _WEAK_LOSS = 0.5, 1_500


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
        fit = fitter.fit
        proven = set(fit.terms) - set(unsupported(fit, dict.fromkeys(fit.terms, _PROOF)))
        self._proven = {term.axes[0].name for term in proven}

    def rounds(self) -> Iterator[list[SmoothTerm]]:
        """The terms to fit next, until none is worth adding."""
        for _ in range(ROUNDS):
            kept = self._kept()
            if not (added := self._promising(kept)):
                break
            before = self._fitter.loss
            yield [*kept, *added]
            found = [term for term in self._fitter.fit.terms if term not in self._inputs]
            self._reject({term: self._needed(term) for term in found})
            if 0 <= 1 - self._fitter.loss / before < _LEAST_GAIN:
                break
        if weak := self._weak_pairs(kept := self._kept()):
            self._rejected -= {*weak}
            yield [*kept, *weak]
            fit = self._fitter.fit
            for term, own in zip(fit.terms, fit.slices, strict=True):
                if term in weak and fit.posterior.freedom[own].sum() < _WEAK_FREEDOM:
                    self._rejected.add(term)

    def chosen(self) -> list[SmoothTerm]:
        """The inputs' own terms in their order, and then the others. A pair keeps its inputs'."""
        paired = {axis.name for term in self._kept() if len(term.axes) > 1 for axis in term.axes}
        fit = self._fitter.fit
        alone = [t for t in fit.terms if t in self._inputs and t.axes[0].name not in paired]
        gone = {term: np.inf for term in fit.terms if term in self._rejected}
        needed = _INPUT_TO_STAY + min(_PROOF, _AFFORDABLE * self._loss / max(len(self._inputs), 1))
        weak = unsupported(fit, gone | dict.fromkeys(alone, needed))
        if sum(weak.get(term, 0) for term in alone) > _PROOF:
            # With few rows to an input, many may matter that cannot each prove it.
            needed -= _ROWS_TO_PROVE * len(self._inputs) / self._fitter.sample.rows
        self._reject(gone | dict.fromkeys(alone, needed))
        kept = self._kept()
        own = [term for term in self._inputs if term in kept or term.axes[0].name in paired]
        found = [term for term in kept if term not in self._inputs]
        return own + sorted(found, key=lambda term: (len(term.axes), -term.importance))

    @property
    def _loss(self) -> float:
        """As a log likelihood, like the evidence."""
        return self._fitter.loss / self._fitter.dispersion

    def _needed(self, term: SmoothTerm) -> float:
        """The best of many may be so by chance, above all if its inputs do nothing alone.

        That is allowed for where rows are few for each term screened, and wherever it costs little.
        """
        luck = math.log(self._screened)
        idle = sum(axis.name not in self._proven for axis in term.axes)
        cheap = max(idle, 1) * min(luck, _AFFORDABLE_DOUBT * self._loss)
        doubt = max(cheap, luck * min(self._screened / self._fitter.sample.rows, 1))
        return (_FOUND_TO_STAY + doubt) * term.excess

    def _weak_pairs(self, kept: list[SmoothTerm]) -> list[SmoothTerm]:
        """Where many pairs prove themselves, the others of their inputs are seldom nothing.

        A class says so little that a short table cannot prove those one by one.
        """
        pairs = [term for term in kept if len(term.axes) == 2]
        scarce = self._fitter.family.link == "logit" and self._loss < _WEAK_LOSS
        if len(pairs) < _MANY_PAIRS or self._max_pairs is not None or not scarce:
            return []
        tried = (term for term in self._rejected if len(term.axes) == 2)
        paired = {axis.name for term in tried for axis in term.axes} & self._proven
        paired |= {axis.name for term in pairs for axis in term.axes}
        names = [name for name in self._catalogue.leading(kept) if name in paired][:_WEAK_INPUTS]
        weak = [term for term in self._catalogue.joint(combinations(names, 2)) if term not in kept]
        size = np.median([term.variances @ term.shapes.sum(axis=1) for term in pairs])
        for term in weak:
            term.variances = np.full(len(term.parts), 1e-3 * size / term.shapes[0].sum())
            term.variances[0] *= 1e3
        return weak

    def _joint(self, kept: list[SmoothTerm]) -> Iterator[SmoothTerm]:
        """Pairs of the inputs that matter most, and the best pairs with one more."""
        leading = self._catalogue.leading(kept)
        groups: list[tuple[str, ...]] = [*combinations(leading[:_PAIRED_INPUTS], 2)]
        if len(leading) > _PAIRED_INPUTS:
            groups += twisted([*map(self._catalogue.alone, leading)], self._fitter.working)
        pairs = sorted((t for t in kept if len(t.axes) == 2), key=lambda t: -t.importance)
        for pair in pairs[:_EXTENDED_PAIRS] if self._max_pairs is None else ():
            own = [axis.name for axis in pair.axes]
            groups += [(*own, name) for name in leading[:_THIRD_INPUTS] if name not in own]
        return self._catalogue.joint(groups)

    def _kept(self) -> list[SmoothTerm]:
        return [term for term in self._fitter.fit.terms if term not in self._rejected]

    def _reject(self, needed: dict[SmoothTerm, float]) -> None:
        self._rejected.update(unsupported(self._fitter.fit, needed))

    def _promising(self, kept: list[SmoothTerm]) -> list[SmoothTerm]:
        fitter, most = self._fitter, self._max_pairs
        room = np.inf if most is None else most - sum(len(term.axes) > 1 for term in kept)
        offered = [*self._inputs, *self._codes]
        if room > 0:
            offered += self._joint(kept)
        self._screened = max(self._screened, len(offered))
        loss, evidence = self._loss, {}
        for term in offered:
            if term not in kept and term not in self._rejected:
                fitter.problem.rows.progress(0)
                inputs, found = len(term.axes), screen(term, fitter.working, fitter.dispersion)
                least = _TO_ENTER if inputs < 3 else _TO_ENTER_WITH_THREE
                if term in self._codes:
                    levels = term.axes[0].margin.width
                    least = max(least, min(_TO_ENTER_A_CODE * levels, _WORTH_CODES * loss))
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
