"""Everything that is learned from a set of training rows before the weights are solved for."""

from app.core.features.factors import Network
from app.core.features.featurizers import check_feature_count
from app.core.features.terms import Term, feature_count
from app.core.learning.network import train_network
from app.core.learning.survey import learn_terms
from app.core.model import Goal
from app.core.plan import Plan
from app.core.rows.population import Population
from app.core.solving.history import History


def learn(
    plan: Plan,
    blank: list[Term],
    goal: Goal,
    training: Population,
    history: History,
    judged: Population | None = None,
) -> list[Term]:
    limit, seed = plan.max_features, plan.spec.seed
    terms = learn_terms(blank, goal, plan.inputs, training, limit, seed)
    count, outputs = feature_count(terms) - plan.spec.intercept, max(len(goal.labels) - 1, 1)
    check_feature_count(count, limit)
    check_feature_count(count * outputs, limit, f", counting each once for {outputs} classes")
    match terms[-1].factors:
        case (Network() as network,):
            check_feature_count(network.fan_in, limit)
            trained = train_network(network, goal, training, judged, seed, history)
            terms[-1] = Term((trained,), terms[-1].labels)
    return terms
