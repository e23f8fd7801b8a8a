"""Decides `"promote": "if_better"` by comparing a run's new model with the live version."""

from dataclasses import dataclass

from app.core.compare import Comparison, compare
from app.core.data.rows import Rows
from app.core.errors import InvalidError
from app.core.model.predictor import Predictor
from app.core.reports import ModelReport, RegressionMetrics
from app.core.table import Table
from app.store.records import Claim, RunPromotion, Verdict
from app.tables import readings_of, reconciled
from app.training.messages import Champion

# Costs within this relative difference tie, which allows for rounding and a solver's tolerance.
_TIE = 1e-7
# If the live version's error has grown by _SURGE_RATIO, a new version wins only with a cost of at
# most _RECOVERY_RATIO times the live one's.
_SURGE_RATIO, _RECOVERY_RATIO = 5, 0.8


@dataclass(frozen=True)
class Challenger:
    """A run's new model, which the trainer keeps with its validation rows."""

    claim: Claim
    predictor: Predictor
    judged: Rows
    # This table holds those rows as they were uploaded, as each version reads them in its own way.
    table: Table

    def compare_with(self, champion: Champion) -> Verdict:
        live, ref = Predictor.from_json(champion.predictor), champion.identity.ref
        try:
            table = reconciled(self.table, readings_of(live.response, live.inputs, None), "dataset")
            found = compare(self.predictor, live, self.judged, table)
            report = ModelReport.model_validate_json(champion.report)
            promotion = _decide(found, ref, _usual_rmse(report))
        except InvalidError as error:
            reason = f"It cannot be compared with {ref}, which stays live. {error.detail}"
            promotion = RunPromotion(False, reason)
        return Verdict(champion.identity, promotion)


def _decide(found: Comparison, ref: str, usual_rmse: float | None) -> RunPromotion:
    is_better = found.new < found.live * (1 - _TIE) - found.rounding
    figures = (
        f"On {found.rows:,} validation rows its {found.measure} is {found.new:,.7g}, "
        f"against {found.live:,.7g}."
    )
    for who, count in zip(("This version", ref), found.unanswered, strict=True):
        if count:
            figures += f" {who} cannot predict {count:,} of them, and scores there as their mean."
    warning = _corruption_warning(found, ref, usual_rmse) if is_better else None
    if warning:
        return RunPromotion(False, f"{warning} Their targets may be corrupt. {figures}")
    return RunPromotion(
        is_better, f"It is {'' if is_better else 'no '}better than {ref}. {figures}"
    )


def _corruption_warning(found: Comparison, ref: str, usual_rmse: float | None) -> str | None:
    """Returns a warning if a win looks due to corrupt targets, which reach the holdout too."""
    if found.far_worse > 0.5:
        share = f"{found.far_worse:.0%}"
        return f"It is far worse than {ref} on {share} of the rows, and wins only on the others."
    if (
        usual_rmse
        and found.live_rmse > _SURGE_RATIO * usual_rmse
        and found.new > _RECOVERY_RATIO * found.live
    ):
        return (
            f"Neither version fits the rows: the RMSE of {ref} has gone from {usual_rmse:,.7g} to "
            f"{found.live_rmse:,.7g}, and this one does little better."
        )
    return None


def _usual_rmse(report: ModelReport) -> float | None:
    metrics = report.validation_metrics or report.metrics
    return metrics.rmse if isinstance(metrics, RegressionMetrics) else None
