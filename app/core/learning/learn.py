"""Learns the terms' means, levels, knots and networks, and checks the number of features."""

from app.core.data.rows import Rows
from app.core.design.response import Response
from app.core.formula.factors import Network
from app.core.formula.featurizers import check_feature_count
from app.core.formula.terms import Term, feature_count, smooth_of
from app.core.history import History
from app.core.learning.network import train_network
from app.core.learning.terms import learn_terms
from app.core.request.plan import Plan


def learn(
    plan: Plan,
    blank: list[Term],
    response: Response,
    training: Rows,
    history: History,
    held_out: Rows | None = None,
) -> list[Term]:
    """Fills in the `blank` terms from the training rows. A network's costs go to the `history`."""
    limit, seed = plan.max_features, plan.spec.seed
    terms = learn_terms(blank, plan.inputs if plan.imputes else [], training, limit, seed)
    count = feature_count(term for term in terms if not smooth_of(term)) - plan.spec.intercept
    outputs = response.family.outputs()
    check_feature_count(count, limit)
    check_feature_count(count * outputs, limit, f", counting each once for {outputs} classes")
    match terms[-1].factors:
        case (Network() as network,):
            check_feature_count(network.fan_in, limit)
            trained = train_network(network, response, training, held_out, seed, history)
            terms[-1] = Term((trained,), terms[-1].labels)
    return terms
