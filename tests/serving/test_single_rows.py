"""One row is computed apart from a batch, on Python's floats. This holds the two together."""

import json

import msgspec
import pytest

from app.core.errors import InvalidError
from app.core.model.predictor import Predictor
from app.serving.answer import json_answer
from app.serving.model import Options, ServedModel
from tests.serving.homes import AWKWARD, NEW, ROW, SPECS
from tests.support import body

EDGES = [
    *(ROW | {"sold": value} for value in ("0001-01-01", "9999-12-31T23:59:59.9999", "NA", 7)),
    *(ROW | {"sqft": value} for value in ("1650", "x", -1e308, True)),
    *(ROW | {"trust": value} for value in (0, -1, 1e308)),
    {name: value for name, value in ROW.items() if name not in ("beds", "frame")},
    {name.upper(): value for name, value in ROW.items()},
    ROW | {"frame": 7, "pool": "TRUE"},
    ROW | {"zip": 98001.5, "sqft": None, "beds": 9, "frame": "straw"},
]


def answered(served, rows, options):
    """The first row's numbers; and its label, its warnings and their counts, or its error."""
    reader, text = served.reader(options), msgspec.Raw(json.dumps(rows))
    try:
        text, tally = json_answer(
            served, reader.strict_rows(text) or reader.json_rows(text), options
        )
    except InvalidError as error:
        return [], [error.code, error.field, error.detail.split(" 2 of the 2 rows")[0]]
    answer = json.loads(text)
    firsts = [answer[key][0] for key in ("predictions", "lower", "upper") if key in answer]
    said = [one["detail"].split(" The same applies")[0] for one in answer.get("warnings", [])]
    said += [count / len(rows) for count in tally]
    return (answer["probabilities"][0], firsts + said) if served.labels else (firsts, said)


@pytest.mark.parametrize("kind", SPECS)
def test_a_row_alone_gets_what_it_gets_in_a_batch(api, model, kind):
    document = body(api.get(f"/models/{model(kind)}/export"))["predictor"]
    served = ServedModel("homes:1", Predictor.from_json(json.dumps(document).encode()))
    choices = [Options(), *[Options(interval=0.9)] * bool(served.predictor.intervals)]
    choices += [Options(threshold=0.2)] * (len(served.labels) == 2)
    for options in choices:
        for row in [*NEW[:15], *AWKWARD, *EDGES]:
            (alone, said), (among, expected) = (
                answered(served, [row] * n, options) for n in (1, 2)
            )
            assert (alone, said) == (pytest.approx(among, rel=1e-11), expected), row
        # A usual row must not be left to the batch's way.
        usual = served.reader(options).strict_rows(json.dumps([ROW]).encode())
        assert served.predicting_one.predict(usual.first, options.interval, options.threshold)
