"""A data folder that fitline 0.1 wrote from generated houses. Every later version must open it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import body, costs, everything, predict, train


def test_a_data_folder_of_the_first_version_still_opens(start_service, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("data_folder_1.zip"), tmp_path)
    answers = json.loads((tmp_path / "answers.json").read_text())
    api = start_service(FITLINE_DATA_DIR=tmp_path, FITLINE_TRAINERS=1).api

    extended, _ = everything(api, "/datasets")
    assert body(api.get(f"/datasets/{extended['id']}/rows"))["rows"] == answers["rows"]
    failed, _, live, descent = everything(api, "/runs")
    assert failed["error"]["code"] == "non_finite_feature"
    assert costs(api, descent) == answers["costs"]
    for ref, expected in answers["predictions"].items():
        assert predict(api, ref, answers["rows"][:3])["predictions"] == pytest.approx(expected)

    again = train(api, extended, "price", model="price", missing="impute")
    assert (again["model"], again["cost"]) == ("price:3", pytest.approx(live["cost"]))
