import io
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from app.client import InvalidError, NotFoundError, UsageError
from tests.support import houses

FRAME = pd.DataFrame(houses())
NOON = pd.Timestamp("2024-01-11T12:00")


@pytest.fixture(scope="module")
def timed(client):
    """y = x + the days since 2024 began. It imputes 2 for x, and 4 for the days."""
    x, days = np.array([1.0, 3, 0, 2, 4]), np.array([0, 2, 4, 6, 8])
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    dataset = client.upload(pd.DataFrame({"x": x, "when": when, "y": x + days}))
    return client.train(dataset, "y", missing="impute")


@pytest.mark.parametrize(
    "inputs",
    [
        FRAME,
        FRAME.astype({"frame": "category", "beds": "Int8"}).assign(other=pd.Timedelta(1, "D")),
        pa.table(FRAME),
        FRAME.to_dict("records"),
        FRAME.to_dict("series"),
        {name: np.array(values) for name, values in houses().items()},
        [{name: np.array(values)[row] for name, values in houses().items()} for row in range(47)],
    ],
)
def test_each_shape_of_inputs_gives_the_fitted_values(client, model, inputs):
    weights = {each.name: each.estimate for each in model.coefficients}
    expected = weights["intercept"] + weights["sqft"] * FRAME.sqft + weights["beds"] * FRAME.beds
    expected += [weights.get(f"frame={level}", 0) for level in FRAME.frame]
    assert client.predict(model, inputs).predictions == pytest.approx(list(expected))


def test_one_row_with_an_interval_and_shares(client, model):
    answer = client.predict(model.name, FRAME.iloc[0], interval=0.9, explain=True)
    assert answer.model == model.ref
    assert answer.lower[0] < answer.predictions[0] < answer.upper[0]
    assert sum(answer.contributions[0].values()) == pytest.approx(answer.predictions[0])


@pytest.mark.parametrize(
    ("when", "days"),
    [
        (NOON, 10.5),
        (NOON + pd.Timedelta(1, "ns"), 10.5),
        (NOON.tz_localize(UTC).tz_convert("Etc/GMT-3"), 10.5),
        (datetime(2024, 1, 11, 12), 10.5),
        (np.datetime64("2024-01-11T12:00", "ns"), 10.5),
        (date(2024, 1, 11), 10),
        (pd.NaT, 4),
        (np.datetime64("NaT", "ns"), 4),
    ],
)
def test_times_are_read_alike_in_every_shape(client, timed, when, days):
    columns = {"x": [1], "when": np.array([when])}
    for inputs in [{"x": 1, "when": when}, columns, pd.DataFrame({"x": [1], "when": [when]})]:
        assert client.predict(timed, inputs).predictions == pytest.approx([1 + days])


def test_a_zoned_time_gets_the_answer_that_a_file_gets(client):
    hours = pd.date_range("2024-01-01", periods=24, freq="h")
    local = pd.DataFrame({"when": hours, "y": hours.hour})
    featurizer = {"kind": "custom", "features": ["hour(when)"]}
    naive, zoned = (
        client.train(client.upload(local.assign(when=times)), "y", featurizer=featurizer)
        for times in (hours, hours.tz_localize(UTC).tz_convert("Etc/GMT-3"))
    )
    tokyo = NOON.tz_localize("Asia/Tokyo")
    for times in ([tokyo], [tokyo.tz_convert(UTC), tokyo], [NOON, tokyo], [NOON.date(), tokyo]):
        frame = pd.DataFrame({"when": times})
        for inputs in (frame, frame.to_dict("records"), frame.to_dict("series")):
            with pytest.raises(InvalidError, match="has an offset"):
                client.predict(naive, inputs)
    for times, hour in [(tokyo, 3), (pd.Timestamp("1970-06-01T00:15:45", tz="Africa/Monrovia"), 1)]:
        frame = pd.DataFrame({"when": [times]})
        assert client.predict(zoned, frame).predictions == pytest.approx([hour])
        assert client.predict_table(zoned, frame)["prediction"][0].as_py() == pytest.approx(hour)
    with pytest.raises(InvalidError, match="has no time zone"):
        client.predict(zoned, pd.DataFrame({"when": [tokyo, NOON]}))


@pytest.mark.parametrize("gap", [None, float("nan"), np.float32("nan"), pd.NA])
def test_gaps_are_imputed(client, timed, gap):
    row = {"x": gap, "when": NOON}
    for inputs in [row, pd.DataFrame([row])]:
        assert client.predict(timed, inputs).predictions == pytest.approx([12.5])


@pytest.mark.parametrize(
    "value", [float("inf"), np.float64("-inf"), np.float32("inf"), np.longdouble("inf")]
)
def test_an_infinity_is_not_taken_for_a_gap(client, timed, value):
    row = {"x": value, "when": NOON}
    for inputs in [row, {"x": [value], "when": [NOON]}, pd.DataFrame([row])]:
        with pytest.raises(InvalidError, match="finite number"):
            client.predict(timed, inputs)


def test_a_body_of_several_chunks(client, timed):
    x = np.arange(100_000) / 7
    answer = client.predict(timed, pd.DataFrame({"x": x, "when": NOON}))
    np.testing.assert_allclose(answer.predictions, x + 10.5, rtol=1e-9)


@pytest.mark.parametrize("row", [{("a", "b"): 1}, {"sqft": object()}])
def test_what_json_cannot_hold_is_a_usage_error(client, model, row):
    with pytest.raises(UsageError):
        client.predict(model, row)


def test_a_path_is_sent_to_the_method_for_files(client, model):
    with pytest.raises(UsageError, match="predict_file"):
        client.predict(model, "houses.csv")


def test_files_and_tables_agree_with_predict(client, model, houses_csv, tmp_path):
    text = io.BytesIO()
    assert client.predict_file(model.name, houses_csv, text) == model.ref
    client.predict_file(model, FRAME, tmp_path / "out.parquet")
    for scored in [
        pd.read_csv(io.BytesIO(text.getvalue())),
        pd.read_parquet(tmp_path / "out.parquet"),
        client.predict_table(model, FRAME).to_pandas(),
    ]:
        assert list(scored.prediction) == pytest.approx(client.predict(model, FRAME).predictions)


def test_a_refusal_leaves_the_output_as_it_was(client, houses_csv, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("yesterday's")
    with pytest.raises(NotFoundError):
        client.predict_file("no-such-model", houses_csv, output)
    assert output.read_text() == "yesterday's"
