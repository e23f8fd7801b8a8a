"""A run's new model, kept with its validation rows to face the live version."""

from dataclasses import dataclass

from app.core.compare import Comparison, compare
from app.core.data.passes import Population
from app.core.errors import InvalidError
from app.core.model.predictor import Predictor
from app.core.table import Table
from app.store.records import Claim, Promotion, Verdict
from app.tables import readings_of, reconciled
from app.training.messages import Rival

# Costs that differ by less are the same, but for rounding and a solver's tolerance.
_TIE = 1e-7


@dataclass(frozen=True)
class Contender:
    claim: Claim
    predictor: Predictor
    judged: Population
    # Where those rows are from, as it was uploaded: each version reads it in its own way.
    table: Table

    def face(self, rival: Rival) -> Verdict:
        live, ref = Predictor.from_json(rival.predictor), rival.identity.ref
        try:
            table = reconciled(self.table, readings_of(live.response, live.inputs, None), "dataset")
            promotion = _decide(compare(self.predictor, live, self.judged, table), ref)
        except InvalidError as error:
            reason = f"It cannot be compared with {ref}, which stays live. {error.detail}"
            promotion = Promotion(False, reason)
        return Verdict(rival.identity, promotion)


def _decide(found: Comparison, ref: str) -> Promotion:
    is_better = found.new < found.live * (1 - _TIE) - found.rounding
    reason = (
        f"It is {'better' if is_better else 'no better'} than {ref}: on {found.rows:,} validation "
        f"rows its {found.measure} is {found.new:,.7g}, against {found.live:,.7g}."
    )
    for who, count in zip(("This version", ref), found.unanswered, strict=True):
        if count:
            reason += f" {who} cannot predict {count:,} of them, and is scored there as their mean."
    if is_better and found.far_worse > 0.5:
        reason = (
            f"It is far worse than {ref} on {found.far_worse:.0%} of the {found.rows:,} validation "
            f"rows. Its {found.measure} is lower ({found.new:,.7g}, against {found.live:,.7g}) "
            "only through the others, whose targets may be corrupt."
        )
        return Promotion(False, reason)
    return Promotion(is_better, reason)
