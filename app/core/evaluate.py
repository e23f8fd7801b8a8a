"""A stored model's metrics on another table, under the filter and weights it was trained with."""

import numpy as np

from app.core.data.passes import Workers
from app.core.errors import Note
from app.core.model.predictor import Predictor
from app.core.problem.model_matrix import ModelMatrix
from app.core.problem.population import usable_rows
from app.core.progress import Progress
from app.core.reports import Metrics
from app.core.table import Table


@np.errstate(all="ignore")
def evaluate(predictor: Predictor, table: Table, workers: Workers) -> tuple[Metrics, list[Note]]:
    """The warnings say which rows were left out."""
    response = predictor.response
    population, warnings = usable_rows(
        response,
        predictor.inputs,
        table,
        workers,
        Progress(),
        row_filter=predictor.filter,
        imputes=predictor.imputes,
    )
    matrix = ModelMatrix(predictor.design, response, population)
    return matrix.metrics(response.family, predictor.shifted_coefficients), warnings
