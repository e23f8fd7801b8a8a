"""Decides `"promote": "if_better"` by comparing a run's new model with the live version."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from app.core.compare import Comparison, compare
from app.core.errors import InvalidError
from app.core.model.predictor import Predictor
from app.core.reports import ModelReport, RegressionMetrics
from app.core.request.spec import RunSpec
from app.core.table import Table
from app.core.train import Outcome
from app.store.records import Champion, Claim, RunPromotion, Verdict
from app.training.feeds import as_read_by, find_suspects, spell_rows

# Nearly equal costs tie, which allows for rounding and a solver's tolerance.
_TIE = 1e-7
# If the live version's error has grown by _SURGE_RATIO, a new version wins only with a cost of at
# most _RECOVERY_RATIO times the live one's.
_SURGE_RATIO, _RECOVERY_RATIO = 5, 0.8
# A refit may replace a live version that it does not beat, if it has nearly as many rows and nearly
# as low a cost.
_MIN_ROW_SHARE, _MAX_COST_RATIO = 0.9, 1.02
# Options that choose a run's rows or the fate of its version say nothing about the model.
_NON_MODEL_OPTIONS = {"dataset", "filter", "validation", "seed", "model", "keep_versions"}


@dataclass(frozen=True)
class Challenger:
    """A run's new model, which the trainer keeps with its validation rows."""

    claim: Claim
    outcome: Outcome
    # `table` has the validation data as uploaded, because each version reads them in its own way.
    table: Table
    # `fit` trains another request on the run's dataset, for a comparison on equal terms.
    fit: Callable[[RunSpec], Predictor]

    def compare_with(self, champion: Champion) -> Verdict:
        try:
            promotion = self._decide(champion)
        except InvalidError as error:
            ref = champion.identity.ref
            reason = f"It cannot be compared with {ref}, which stays live. {error.detail}"
            promotion = RunPromotion(False, reason)
        return Verdict(champion.identity, promotion)

    def _decide(self, champion: Champion) -> RunPromotion:
        live, ref = Predictor.from_json(champion.predictor), champion.identity.ref
        report = ModelReport.model_validate_json(champion.report)
        final, before_refit = self.outcome.model.predictor, self.outcome.before_refit
        on_holdout = after_refit = self._compare(before_refit or final, live)
        wins = _is_better(on_holdout)
        reason = f"It is {'' if wins else 'no '}better than {ref}. {_figures(on_holdout, ref)}"
        signs = []
        if before_refit:
            after_refit = self._compare(final, live)
            signs += self._signs_of_corrupt_feed(champion, on_holdout)
            if _is_tie(after_refit):
                wins, reason = False, f"It is no better than {ref}. {_figures(after_refit, ref)}"
            elif not wins and self.outcome.usable.size >= _MIN_ROW_SHARE * report.metrics.rows:
                wins, reason = self._compare_on_same_rows(champion, live, before_refit, after_refit)
        if wins:
            signs += _signs_of_corrupt_targets(on_holdout, after_refit, ref, report)
        if signs:
            advice = "The data may be corrupt. If they are right, promote this version by hand."
            return RunPromotion(False, " ".join([*signs, advice, _figures(on_holdout, ref)]), True)
        return RunPromotion(wins, reason)

    def _compare_on_same_rows(
        self, champion: Champion, live: Predictor, before_refit: Predictor, after_refit: Comparison
    ) -> tuple[bool, str]:
        """Compares again on equal terms, as the live version may have been fitted to the holdout.

        Its options are fitted to this run's training rows, and that fit takes its place. If those
        options do exactly as well, only the rows differ, and the newer rows are preferred.
        """
        ref, rival = champion.identity.ref, live
        if champion.request:
            ours = self.claim.request
            theirs = _on_rows_of(ours, champion.request)
            with suppress(InvalidError):  # The live version's options may not suit these rows.
                rival = before_refit if _is_same_model(theirs, ours) else self.fit(theirs)
        elif live.names == before_refit.names:
            rival = before_refit
        if rival is not before_refit and not _is_tie(found := self._compare(before_refit, rival)):
            wins, terms = _is_better(found), ", with both fitted to the same rows"
            verdict = f"It is {'' if wins else 'no '}better than {ref}{terms * (rival is not live)}"
            return wins, f"{verdict}. {_figures(found, ref)}"
        wins = after_refit.new <= _MAX_COST_RATIO * after_refit.live
        verdict = f"It brings {ref} up to date" if wins else f"It is no better than {ref}"
        return wins, f"{verdict}, after the refit. {_figures(after_refit, ref)}"

    def _signs_of_corrupt_feed(self, champion: Champion, on_holdout: Comparison) -> list[str]:
        """Names a suspect feed that is among the rows that the new model was fitted to."""
        found = find_suspects(champion, self.outcome.model.predictor.response, self.outcome.usable)
        # A history that was uploaded again has no later feeds to tell corruption from a lasting
        # change. Its new rows are trusted if they make the model clearly better.
        trusts = not champion.is_appended and on_holdout.new <= _RECOVERY_RATIO * on_holdout.live
        if not (feeds := found.left_out + ([] if trusts else found.unseen)):
            return []
        feed = feeds[0]
        return [
            f"The loss of {champion.identity.ref} on rows {spell_rows(feed.rows)} "
            f"(from 0) is {feed.mean / found.usual_loss:,.1f} times that on the last rows it saw."
        ]

    def _compare(self, new: Predictor, old: Predictor) -> Comparison:
        assert self.outcome.held_out is not None
        return compare(new, old, self.outcome.held_out, as_read_by(old, self.table))


def _on_rows_of(ours: RunSpec, theirs: RunSpec) -> RunSpec:
    """Returns their model's options with our choice of rows, for a fit that is not promoted."""
    rows = {name: getattr(ours, name) for name in _NON_MODEL_OPTIONS}
    return theirs.model_copy(update=rows | {"promote": False, "refit": False})


def _is_same_model(theirs: RunSpec, ours: RunSpec) -> bool:
    alike = ours.model_copy(update={"promote": False, "refit": False})
    return theirs.model_dump() == alike.model_dump() and theirs.imputes == ours.imputes


def _is_tie(found: Comparison) -> bool:
    return abs(found.new - found.live) <= _TIE * found.live + found.rounding


def _is_better(found: Comparison) -> bool:
    return found.new < found.live * (1 - _TIE) - found.rounding


def _figures(found: Comparison, ref: str) -> str:
    figures = (
        f"On {found.rows:,} validation rows its {found.measure} is {found.new:,.7g}, "
        f"against {found.live:,.7g}."
    )
    for who, count in zip(("This version", ref), found.unanswered, strict=True):
        if count:
            figures += f" {who} cannot predict {count:,} of them, and scores there as their mean."
    return figures


def _signs_of_corrupt_targets(
    on_holdout: Comparison, after_refit: Comparison, ref: str, report: ModelReport
) -> list[str]:
    """Says why a win looks due to corrupt targets, which reach the holdout too."""
    if (share := max(on_holdout.far_worse, after_refit.far_worse)) > 0.5:
        return [f"It is far worse than {ref} on {share:.0%} of the rows."]
    usual = report.validation_metrics or report.metrics
    if (
        isinstance(usual, RegressionMetrics)
        and usual.rmse
        and on_holdout.live_rmse > _SURGE_RATIO * usual.rmse
        and on_holdout.new > _RECOVERY_RATIO * on_holdout.live
    ):
        return [
            f"Neither version fits the rows: the RMSE of {ref} has gone from {usual.rmse:,.7g} to "
            f"{on_holdout.live_rmse:,.7g}, and this one does little better."
        ]
    return []
