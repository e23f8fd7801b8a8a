"""The main job through `fitline_client`, which openapi-python-client made of /openapi.json."""

import io
import json
import sys

from fitline_client import Client, models
from fitline_client.api.datasets import create_dataset
from fitline_client.api.models import export_model, get_model, import_model
from fitline_client.api.predictions import predict, predict_file
from fitline_client.api.runs import create_run, list_runs
from fitline_client.types import File

url, name = sys.argv[1:]
client = Client(url, raise_on_unexpected_status=True)

squares = File(io.BytesIO(b"x,y\n1,1\n2,4\n3,9\n4,16\n5,25\n"), "squares.csv")
dataset = create_dataset.sync(client=client, body=models.CreateDatasetFilesBody(squares))
plain = create_run.sync(client=client, wait=60, body=models.RunSpec(dataset.id, "y"))
spec = models.RunSpec(dataset.id, "y", featurizer=models.Polynomial(), solver=models.ClosedForm())
curved = create_run.sync(client=client, wait=60, body=spec)
refused = create_run.sync(client=client, body=models.RunSpec(dataset.id, "y", model="a b", seed=-1))

export = export_model.sync(curved.model, client=client)
import_model.sync(client=client, name=name, body=export)
predictions = [
    predict.sync(
        client=client,
        body=models.PredictPredictionRequest.from_dict({"model": model, "rows": [{"x": 10}]}),
    ).predictions[0]
    for model in (plain.model, curved.model, name)
]
scored = predict_file.sync(client=client, model=name, body=File(io.BytesIO(b"x\n10\n")))
found = {
    "predictions": [*predictions, float(scored.splitlines()[1].split(",")[1])],
    "runs": len(list_runs.sync(client=client, dataset=dataset.id).items),
    "coefficients": len(get_model.sync(name, client=client).coefficients),
    "wrong": [error.field for error in refused.errors],
}
print(json.dumps(found))
