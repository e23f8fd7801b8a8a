import csv
import io
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import pytest

from app.cli import main
from tests.support import eventually, houses, unique

ODD_NAME = "[bold]a\x1b[2J:smile:" + "long" * 40
FOREVER = ["--learning-rate=1e-9", "--batch-size=1", "--max-iterations=10000000", "--tolerance=0"]


@pytest.fixture
def call(service, capsys, monkeypatch):
    """Runs a command in this process, and gives its exit code, output and errors."""
    monkeypatch.setenv("FITLINE_URL", service.url)

    def call(*arguments):
        try:
            code = main([str(each) for each in arguments])
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def fitline(call):
    """The output of a command that must succeed quietly."""

    def fitline(*arguments):
        code, output, errors = call(*arguments)
        assert (code, errors) == (0, "")
        return json.loads(output) if "--json" in arguments else output

    return fitline


@pytest.fixture
def odd_csv(tmp_path):
    path = tmp_path / "odd.csv"
    pd.DataFrame(houses()).rename(columns={"beds": ODD_NAME}).to_csv(path, index=False)
    return path


def on_terminal(spawn, *arguments):
    ours, theirs = pty.openpty()
    process = spawn(*arguments, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(65536):
            shown += chunk
    assert process.wait() == 0, shown
    return shown.decode()


def test_a_nightly_job_for_a_classifier(fitline, client, odd_csv):
    name = unique()
    fitline("upload", odd_csv, "--name", name)
    assert fitline("upload", odd_csv, "--extends", name, "--json")["name"] == name
    train = ["train", "--dataset", name, "--model", name, "--target", "frame", "--holdout", 0.3]
    train += ["--filter", "frame != 'timber'", "--positive-class", "brick", "--threshold", 0.3]
    train += ["--promote-if-better", "--inputs"]
    assert "\npromoted: It is the first" in fitline(*train, "sqft")
    output = fitline(*train, "sqft")
    assert "\nnot promoted: It is no better" in output
    assert "odds of brick, which is picked from a probability of 0.3" in output
    fitline(*train[:-2], "--inputs", "sqft,price")
    assert "'price'. Callers" in fitline("promote", f"{name}:3")
    assert "probability_brick" in fitline("export", name, "--format", "sql", "--probabilities")
    assert fitline("evaluate", name, name, "--json")["metrics"]["recall"] > 0


def test_train_prints_whole_names_and_useful_digits(fitline, client, odd_csv):
    name = unique()
    output = fitline("train", odd_csv, "--target", "price", "--model", name, "--folds", 3)
    printed = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    model = client.model(name)
    for each in model.coefficients:
        estimate, error, *_ = printed[each.name.replace("\x1b", "\\x1b")]
        assert float(estimate) == pytest.approx(each.estimate, rel=1e-6)
        assert float(error) == pytest.approx(each.std_error, rel=1e-6)
    r2 = [model.metrics["r2"], model.validation_metrics["r2"]]
    assert list(map(float, printed["r2"])) == pytest.approx(r2, rel=1e-6)
    assert "\x1b" not in output


def test_a_monotone_banded_model_prints_one_line_for_each_smooth(fitline, client, houses_csv):
    name, flags = unique(), ["--bands", 4, "--monotone", "sqft=increasing"]
    output = fitline("train", houses_csv, "--target", "price", "--model", name, *flags)
    [smooth] = [one for one in client.model(name).smooths if "sqft" in one.name]
    [line] = [line for line in output.splitlines() if line.startswith(smooth.name)]
    assert float(line.split()[-1]) == pytest.approx(smooth.edf, rel=0.01)
    assert "increasing in sqft" in output
    assert "[1]" not in output


def test_absorb_and_cluster(fitline, client, tmp_path):
    path, name = tmp_path / "sales.csv", unique()
    rows = [f"s{row % 4},{row % 3},{row**2 % 7},{row**3 % 11}" for row in range(24)]
    path.write_text("\n".join(["store,week,price,units", *rows]))
    flags = ["--absorb", "store,week", "--cluster", "store", "--model", name]
    output = fitline("train", path, "--target", "units", *flags)
    assert "absorbing store (4 levels), week (3 levels)\nerrors clustered by store (4)" in output
    assert [(one.name, one.levels) for one in client.model(name).absorb] == [
        ("store", 4),
        ("week", 3),
    ]
    output = fitline("train", path, "--target", "units", "--cluster", "store, week")
    assert "errors clustered by store and week (3)" in output


def test_reading_flags_and_warnings(fitline, tmp_path):
    path = tmp_path / "bare.csv"
    path.write_text("1;2,5\n2;4,5\n-200;1\n3;6,5\n")
    flags = ["--no-header", "--delimiter", ";", "--decimal", ",", "--missing-value", "-200"]
    output = fitline("train", path, "--target", "column_2", *flags)
    assert ["column_1", "2"] in [line.split()[:2] for line in output.splitlines()]
    assert "warning: 1 of 4 rows" in output


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--inputs sqft,beds --degree 1,2 --interactions none --penalty 0.1,1 --l1-ratio 0.5",
            {
                "inputs": ["sqft", "beds"],
                "featurizer": {"kind": "polynomial", "degree": [1, 2], "interactions": "none"},
                "penalty": {"strength": [0.1, 1], "l1_ratio": 0.5},
            },
        ),
        (
            "--feature log(sqft) --feature min(beds,3) --filter beds>1 --weights beds"
            " --missing impute --no-intercept --target-transform log --seed 3 --holdout 0.25",
            {
                "featurizer": {"kind": "custom", "features": ["log(sqft)", "min(beds,3)"]},
                "validation": {"folds": None, "holdout": 0.25, "dataset": None},
                **{"filter": "beds>1", "weights": "beds", "missing": "impute", "seed": 3},
                **{"intercept": False, "target_transform": "log"},
            },
        ),
        (
            "--inputs sqft --folds 3 --time SQFT --intervals calibrated",
            {
                "validation": {"folds": 3, "holdout": None, "dataset": None, "time": "sqft"},
                "intervals": "calibrated",
            },
        ),
        (
            "--holdout 0.3 --group frame",
            {"validation": {"folds": None, "holdout": 0.3, "dataset": None, "group": "frame"}},
        ),
        (
            "--learning-rate 1e-9 --initial frame=steel=2 --no-standardize --max-iterations 5"
            " --tolerance 0",
            {
                "solver": {
                    **{"kind": "gradient_descent", "learning_rate": 1e-9, "standardize": False},
                    **{"initial": {"frame=steel": 2}, "max_iterations": 5, "tolerance": 0},
                    "batch_size": None,
                }
            },
        ),
    ],
)
def test_flags_become_the_runs_spec(fitline, client, dataset, flags, expected):
    model = fitline("train", "--dataset", dataset.id, "--target", "price", "--json", *flags.split())
    spec = client.run(model["run"]).spec
    assert {field: spec[field] for field in expected} == expected


def test_predict_prints_csv_or_json(fitline, client, model, houses_csv):
    expected = client.predict(model, houses(), interval=0.9).lower
    command = ["predict", model.name, houses_csv, "--interval", 0.9]
    for rows in [csv.DictReader(io.StringIO(fitline(*command))), fitline(*command, "--json")]:
        assert [float(row["lower"]) for row in rows] == pytest.approx(expected)


def test_a_long_search_shows_the_fitted_penalty_and_only_its_best(fitline, client, houses_csv):
    name = unique()
    report = fitline("train", houses_csv, "--target=price", "--penalty=auto", "--model", name)
    strength = re.search(r"penalty of strength (\S+),", report)[1]
    assert float(strength) == pytest.approx(client.model(name).penalty.strength)
    assert "the best 12 of" in report
    assert len(report.splitlines()) < 50


def test_evaluate_tells_of_rows_left_out(fitline, client, model):
    holed = client.upload(pd.DataFrame(houses()).assign(price=lambda rows: rows.price.shift()))
    assert "(rows_dropped)" in fitline("evaluate", model.name, holed.id)
    options = ["--filter", "sqft < 2000", "--interval", 0.9]
    output = fitline("evaluate", model.name, model.dataset, *options)
    assert ("coverage" in output, "drift (psi)" in output) == (True, True)
    rows = fitline("evaluate", model.name, model.dataset, *options, "--json")["metrics"]["rows"]
    assert 0 < rows < model.metrics["rows"]


def test_listing_and_managing(fitline, api, model, houses_csv, tmp_path):
    name, document = unique(), tmp_path / "model.json"
    dataset = fitline("upload", houses_csv, "--name", name, "--json")["id"]
    assert name in fitline("datasets")
    assert "47 rows" in fitline("show", "--dataset", dataset)
    assert "rmse" in fitline("evaluate", model.name, dataset)
    assert fitline("inputs", dataset, "--target", "price").split()[2::2] == [
        "sqft",
        "beds",
        "frame",
    ]
    assert model.ref in fitline("runs", "--model", model.name)
    assert "succeeded" in fitline("cancel", model.run)
    document.write_text(fitline("export", model.name))
    assert "(live)" in fitline("import", document, "--model", name)
    assert f"fitline promote {name}:2" in fitline("import", document, "--model", name)
    fitline("promote", name, 2)
    assert f"{name}:2" in fitline("models")
    assert [one["live"] for one in fitline("versions", name, "--json")] == [True, False]
    assert fitline("show", name, "--json") == api.get(f"/models/{name}").json()
    fitline("delete", name)
    fitline("delete", "--dataset", dataset)
    assert name not in fitline("models") + fitline("datasets")


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("train FILE", 2, "--target"),
        ("train FILE --target price --bogus", 2, "--bogus"),
        ("train FILE --target price --learning-rate nan", 2, "should be a number"),
        ("train FILE --target price --solver closed_form --batch-size 3", 2, "--batch-size"),
        ("train FILE --target price --degree 2 --hidden 3", 2, "--degree and --hidden"),
        ("train FILE --target price --l1-ratio 1", 2, "--penalty"),
        ("train FILE --target price --featurizer custom", 2, "needs --feature"),
        ("train FILE --target price --folds 3 --holdout 0.2", 2, "only one of --folds"),
        ("train FILE --target price --time sqft", 2, "with --folds or --holdout"),
        ("train FILE --target price --folds 2.5", 2, "whole number"),
        ("train absent.csv --target price", 1, "absent.csv: No such file"),
        ("train FILE --target price --learning-rate 50", 1, "(diverged)"),
        ("predict absent FILE", 1, "no model 'absent'"),
        ("promote absent", 2, "absent:2"),
    ],
)
def test_a_mistake_is_one_line(call, houses_csv, command, code, words):
    result = call(*[houses_csv if word == "FILE" else word for word in command.split()])
    assert result[:2] == (code, "")
    [line] = result[2].splitlines()
    assert words in line


def test_a_refused_run_leaves_no_dataset(call, client, odd_csv):
    path = odd_csv.rename(odd_csv.with_stem(unique()))
    code, _, errors = call("train", path, "--target", "prize")
    assert code == 1
    assert "Did you mean 'price'" in errors
    assert "\x1b" not in errors
    assert path.stem not in [dataset.name for dataset in client.datasets()]


def test_a_service_that_is_not_running(call):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code, _, errors = call("models", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}")
    [line] = errors.splitlines()
    assert code == 1
    assert "fitline serve" in line


def test_a_terminal_gets_bars_and_none_of_the_users_controls(spawn, odd_csv):
    name = unique()
    shown = on_terminal(spawn, "train", odd_csv, "--target", "price", "--model", name)
    assert "100%" in shown
    for text in [shown, on_terminal(spawn, "predict", name, odd_csv)]:
        assert "[bold]a\\x1b[2J:smile:" in text
        assert "\x1b[2J" not in text


def test_ctrl_c_cancels_the_run(spawn, client, houses_csv):
    name = unique()
    process = spawn("train", houses_csv, "--target", "price", "--model", name, *FOREVER)
    [run] = eventually(lambda: list(client.runs(model=name)))
    process.send_signal(signal.SIGINT)
    assert (*process.communicate(), process.returncode) == ("", "", 130)
    assert client.wait(run, 30).status == "cancelled"


def test_standard_input_and_a_closed_pipe(spawn, model, houses_csv):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("predict", model.name, "-", stdout=writer)
    os.close(writer)
    assert (process.communicate(houses_csv.read_text())[1], process.returncode) == ("", 141)


def test_a_command_works_without_httpxs_own_command_line(service):
    """Fails if httpx comes to need the private module that `run_command` blocks, or renames it."""
    command = [sys.executable, "-X", "importtime", "-m", "app.cli", "models", "--url", service.url]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "httpx" in loaded
    assert not loaded & {"click", "pygments"}


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "app.cli", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "app.client.cli.flags" in loaded
    assert not loaded & {"httpx", "rich", "msgspec", "numpy", "app.server", "app.core"}


def test_effects_come_first_and_a_long_table_is_folded(fitline, client):
    dataset, name = client.upload(pd.DataFrame(houses(200))), unique()
    features = ["--feature", "spline(sqft, 30)", "--feature", "beds"]
    output = fitline(
        "train", "--dataset", dataset.id, "--target", "price", "--model", name, *features
    )
    _, effects, coefficients, *_ = (part.splitlines() for part in output.split("\n\n"))
    [largest, _] = client.effects(name).effects
    assert effects[1].split()[:2] == ["sqft", f"{float(f'{largest.importance:.4g}'):.0f}"]
    assert [line.split()[0] for line in coefficients] == ["feature", "intercept", "beds", "30"]
    assert "spline(sqft, 30)[30]" in fitline("show", name, "--all")
    assert (
        fitline("effects", name, "--limit", 1, "--json")["effects"][0]["effect"] == largest.effect
    )


def test_segments_weak_spots_and_combined_effects(fitline, client):
    table = pd.DataFrame(houses(400))
    table["price"] += 500_000 * table.sqft.between(*table.sqft.quantile([0.4, 0.45]))
    name, dataset = unique(), client.upload(table)
    client.train(dataset, "price", inputs=["sqft", "beds"], model=name)
    spot = client.evaluate(name, dataset).weak_spots[0]
    assert spot.by == "sqft"
    assert spot.segment in fitline("evaluate", name, dataset.id)
    lines = fitline("evaluate", name, dataset.id, "--by", "frame").split("\n\n")[1].splitlines()
    segments = client.evaluate(name, dataset, by="frame").segments
    assert [line.split()[:2] for line in lines[1:]] == [[s.segment, str(s.rows)] for s in segments]
    assert (
        fitline("effects", name, "--inputs", "beds", "sqft")
        .splitlines()[1]
        .startswith("beds, sqft")
    )
