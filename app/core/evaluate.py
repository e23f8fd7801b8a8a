"""A stored model's metrics on another table, under the filter and weights it was trained with."""

import numpy as np

from app.core.errors import Note
from app.core.model import Predictor
from app.core.passes import Workers
from app.core.progress import Progress
from app.core.reports import Metrics
from app.core.results.scoring import metrics_of, score
from app.core.rows.population import usable_rows
from app.core.table import Table


def evaluate(predictor: Predictor, table: Table, workers: Workers) -> tuple[Metrics, list[Note]]:
    """The warnings say which rows were left out."""
    goal = predictor.goal
    with np.errstate(all="ignore"):
        population, warnings = usable_rows(goal, predictor.inputs, table, workers, Progress())
        [tallies] = score(
            predictor.design, [predictor.weights], goal, population.rows, predictor.intercept
        )
        return metrics_of(tallies), warnings
