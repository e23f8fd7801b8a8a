"""A version that `if_better` promotes is fitted to all the rows, unless they look corrupt."""

import numpy as np
import pytest

from tests.support import (
    body,
    costs,
    estimates,
    everything,
    finish,
    predict,
    train,
    train_model,
    unique,
    upload,
)

BY_TIME = {"holdout": 0.25, "time": "day"}
NIGHT = 60


def feed(first, days=1, shift=0.0):
    """Rows on a plane that rises by a fiftieth of the noise each day."""
    random, day = np.random.default_rng(first), np.repeat(np.arange(first, first + days), NIGHT)
    a, b = random.normal(size=(2, len(day)))
    y = 20 + 4 * a + b + day / 50 + shift + random.normal(size=len(day))
    return {"day": day, "a": a, "b": b, "y": y, "large": y > 20}


class Job:
    """A nightly job on 20 days of history."""

    def __init__(self, api, target="y", **options):
        self.api, self.name, self.target, self.day = api, unique(), target, 20
        self.options = {"inputs": ["a", "b"], "promote": "if_better", "validation": BY_TIME}
        self.send(feed(0, 20), name=self.name)
        self.train(**options)

    def send(self, columns, **options):
        self.dataset = upload(self.api, {k: v.tolist() for k, v in columns.items()}, **options)

    def train(self, **options):
        options = self.options | options
        self.run = train(self.api, self.name, self.target, model=self.name, **options)
        return self.run["promotion"]

    def night(self, change=lambda columns: {}, shift=0.0, **options):
        columns = feed(self.day, shift=shift)
        self.day += 1
        self.send(columns | change(columns), extends=self.name)
        return self.train(**options)

    @property
    def live(self):
        return body(self.api.get(f"/models/{self.name}"))

    def check_is_fitted_without(self, *days):
        others = " and ".join(f"day != {day}" for day in (-1, *days))
        clean = train_model(self.api, self.name, self.target, inputs=["a", "b"], filter=others)
        assert self.live["metrics"]["rows"] == self.dataset["rows"] - NIGHT * len(days)
        assert estimates(self.live) == pytest.approx(estimates(clean), rel=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"featurizer": {"kind": "auto"}},
        {"absorb": ["day"], "validation": {"holdout": 0.25}},
        {"family": {"kind": "gamma"}, "solver": {"kind": "gradient_descent"}},
        {"target": "large"},
    ],
)
def test_a_refit_has_the_fit_of_all_rows_and_the_metrics_of_the_holdout(api, options):
    dataset = upload(api, {name: values.tolist() for name, values in feed(0, 10).items()})
    options = {"target": "y", "inputs": ["a", "b"], "validation": BY_TIME} | options
    runs = [train(api, dataset, **options, refit=refit) for refit in (True, None)]
    assert [run["spec"]["refit"] for run in runs] == [True, False]
    assert costs(api, runs[0]) == costs(api, runs[1])
    refitted, held = (body(api.get(f"/models/{run['model']}")) for run in runs)
    whole = train_model(api, dataset, **options | {"validation": None})
    assert refitted["validation_metrics"] == held["validation_metrics"]
    assert refitted["metrics"]["rows"] == 600 > held["metrics"]["rows"]
    assert refitted["metrics"]["cost"] == pytest.approx(whole["metrics"]["cost"], rel=1e-4)


def test_a_refit_keeps_the_candidate_that_the_holdout_chose(api):
    dataset = upload(api, {name: values.tolist() for name, values in feed(0, 3).items()})
    options = {"inputs": ["a", "b"], "penalty": {"strength": [0.001, 0.1, 10]}}
    refitted = train_model(api, dataset, "y", **options, validation=BY_TIME, refit=True)
    whole = train_model(api, dataset, "y", **options | {"penalty": refitted["penalty"]})
    assert estimates(refitted) == pytest.approx(estimates(whole), rel=1e-10)


@pytest.mark.parametrize("first", [{}, {"validation": None, "promote": False}])
def test_the_live_version_keeps_up_though_it_has_seen_the_holdout(api, first):
    job = Job(api, **first)
    for _ in range(4):
        assert job.night()["promoted"]
        assert job.live["metrics"]["rows"] == job.dataset["rows"]
    assert not job.train()["promoted"]
    api.delete(f"/runs/{job.live['run']}").raise_for_status()
    assert job.night()["promoted"]


def test_other_options_are_compared_on_rows_that_neither_fit_has_seen(api):
    overfitted = {"featurizer": {"kind": "polynomial", "degree": 9}}
    job = Job(api, **overfitted)
    promotion = job.train()
    assert promotion["promoted"]
    assert "fitted to the same rows" in promotion["reason"]
    for worse in (overfitted, {"inputs": ["a"]}):
        promotion = job.night(**worse)
        assert (promotion["promoted"], promotion["suspect_data"]) == (False, False)


def test_a_remnant_of_the_rows_does_not_replace_the_live_version(api):
    assert not Job(api).train(filter="day == 19 or (day == 3 and a > 2)")["promoted"]


@pytest.mark.parametrize(
    ("target", "corrupt"),
    [
        ("y", lambda rows: {"y": 100 * rows["y"]}),
        ("y", lambda rows: {"y": 0 * rows["y"]}),
        ("y", lambda rows: {"y": rows["y"][::-1]}),
        ("y", lambda rows: {"y": np.append(999, rows["y"][1:])}),
        ("y", lambda rows: {"a": 1000 * rows["a"]}),
        ("y", lambda rows: {"y": np.append(1e20, rows["y"][1:])}),
        ("large", lambda rows: {"large": ~rows["large"]}),
        ("large", lambda rows: {"a": -1000 * rows["b"]}),
    ],
    ids=["cents", "zeros", "misaligned", "one code", "unit", "huge", "flipped", "classes' input"],
)
def test_a_corrupt_feed_stays_out_while_the_live_version_keeps_up(api, target, corrupt):
    job = Job(api, target, keep_versions=1)
    row = [{"a": 1, "b": 0}]
    before = predict(api, job.name, row)
    promotion = job.night(corrupt)
    assert (promotion["promoted"], promotion["suspect_data"]) == (False, True)
    assert "rows 1,200 to 1,259" in promotion["reason"]
    assert job.train()["suspect_data"]
    assert predict(api, job.name, row) == before
    for _ in range(3):
        assert job.night(keep_versions=1)["promoted"]
        job.check_is_fitted_without(20)
    # The feed now leaves the holdout, and would be among the training rows.
    job.send(feed(job.day, 10), extends=job.name)
    assert job.train()["promoted"]
    job.check_is_fitted_without(20)
    assert job.live["suspect_rows"] == [{"start": 1200, "stop": 1260}]
    [warning] = [one for one in job.run["warnings"] if one["code"] == "suspect_rows"]
    assert "1,200 to 1,259" in warning["detail"]


def in_cents(rows):
    return {"y": 100 * rows["y"]}


def test_several_corrupt_feeds_stay_out_under_other_options_and_without_old_datasets(api):
    job = Job(api)
    nights = [in_cents, in_cents, None, in_cents, None]
    promoted = [(job.night(one) if one else job.night())["promoted"] for one in nights]
    assert promoted == [False, False, True, False, True]
    for dataset in [one for one in everything(api, "/datasets") if one["name"] == job.name][1:]:
        api.delete(f"/datasets/{dataset['id']}").raise_for_status()
    worse = job.night(inputs=["a"])
    assert (worse["promoted"], worse["suspect_data"]) == (False, False)
    assert job.night()["promoted"]
    job.check_is_fitted_without(20, 21, 23)
    fitted_to, last = job.dataset, feed(job.day)
    job.send(last | {"y": last["y"][::-1]}, extends=job.name)
    api.delete(f"/datasets/{fitted_to['id']}").raise_for_status()
    assert "rows 1,620 to 1,679" in job.train()["reason"]


def test_rows_that_were_left_out_come_back_when_corrected_or_vouched_for(api):
    job = Job(api)
    job.night(lambda rows: {"y": rows["y"] + 6})
    assert job.night()["promoted"]
    job.check_is_fitted_without(20)
    job.send(feed(0, 23), name=job.name)
    assert job.train()["promoted"]
    job.check_is_fitted_without()

    job.day = 23
    job.night(lambda rows: {"y": rows["y"] + 6})
    held_back = int(job.run["model"].partition(":")[2])
    job.night()
    job.check_is_fitted_without(23)
    body(api.put(f"/models/{job.name}/live", json={"version": held_back}))
    assert job.night()["promoted"]
    job.check_is_fitted_without()


def labelled(rows):
    kinds = np.array(["p", "q", "r"])[np.arange(len(rows["y"])) % 3]
    return rows | {
        "kind": kinds,
        "w": np.ones(len(kinds)),
        "class": np.where(rows["large"], "yes", "no"),
    }


@pytest.mark.parametrize(
    ("target", "options", "corrupt"),
    [
        (
            "y",
            {"inputs": ["a", "kind"]},
            lambda rows: in_cents(rows) | {"kind": np.full(NIGHT, "z")},
        ),
        ("y", {"target_transform": "log"}, lambda rows: {"a": 1e6 * rows["a"]}),
        ("y", {"family": {"kind": "gamma"}}, lambda rows: {"a": np.append(1e5, rows["a"][1:])}),
        ("y", {"weights": "w"}, lambda rows: {"w": 1000 * rows["w"]}),
        ("y", {}, lambda rows: {"y": np.append(1e200, rows["y"][1:])}),
        ("class", {}, lambda rows: {"class": np.char.upper(rows["class"])}),
    ],
    ids=["new level", "log overflows", "link overflows", "weights", "overflow", "new classes"],
)
def test_a_feed_that_the_live_version_cannot_score_as_usual_is_left_out(
    api, target, options, corrupt
):
    name, options = unique(), {"inputs": ["a", "b"], "validation": BY_TIME} | options
    options |= {"model": name, "promote": "if_better"}
    history, bad, sound = (labelled(one) for one in (feed(0, 20), feed(20), feed(21)))
    for place, rows in enumerate([history, bad | corrupt(bad), sound]):
        upload(
            api, {k: v.tolist() for k, v in rows.items()}, **{"extends" if place else "name": name}
        )
        run = finish(api, name, target, **options)
        assert bool(run["promotion"] and run["promotion"]["promoted"]) is (place != 1)
    live = body(api.get(f"/models/{name}"))
    assert (live["dataset_rows"], live["metrics"]["rows"]) == (22 * NIGHT, 21 * NIGHT)
    assert live["suspect_rows"] == [{"start": 1200, "stop": 1260}]


def test_three_corrupt_nights_are_left_out_once_a_sound_one_follows(api):
    job = Job(api)
    assert [job.night(in_cents)["promoted"] for _ in range(3)] == [False] * 3
    assert job.night()["promoted"]
    job.check_is_fitted_without(20, 21, 22)


def test_a_kind_of_day_that_the_history_has_too_is_sound(api):
    job, history = Job(api), feed(0, 20)
    job.send(history | {"y": history["y"] + 8 * (history["day"] % 7 == 3)}, name=job.name)
    job.train(promote=True, refit=True)
    assert job.night(shift=8)["suspect_data"] is False
    assert job.night()["promoted"]
    job.check_is_fitted_without()


def test_a_rare_class_that_recent_rows_lack_is_no_outlier(api):
    job, history = Job(api, "large"), feed(0, 20)
    job.send(history | {"large": np.arange(20 * NIGHT) < 3}, name=job.name)
    job.train(promote=True, refit=True)
    assert job.night(lambda rows: {"large": np.arange(NIGHT) < 1})["suspect_data"] is False


def test_a_version_that_is_held_back_already_leaves_out_an_earlier_corrupt_feed(api):
    job = Job(api)
    for rows in (feed(20) | in_cents(feed(20)), feed(21)):
        job.send(rows, extends=job.name)
    job.day = 22
    assert "rows 1,320 to 1,379" in job.night(shift=6)["reason"]
    held_back = body(api.get(f"/models/{job.run['model']}"))
    assert held_back["suspect_rows"] == [{"start": 1200, "stop": 1260}]


def test_a_heavy_tail_is_not_taken_for_corruption(api):
    job, history = Job(api), feed(0, 20)
    history["y"][99::300] += 300
    job.send(history, name=job.name)
    job.train(promote=True)
    assert job.night(lambda rows: {"y": np.append(800, rows["y"][1:])})["suspect_data"] is False


def test_a_change_that_lasts_is_accepted(api):
    job = Job(api)
    assert [job.night(shift=4)["promoted"] for _ in range(3)] == [False, False, True]


def test_a_corrupt_tail_is_found_in_a_history_that_is_uploaded_again(api):
    job, history, night = Job(api), feed(0, 20), feed(20)
    for scale, promoted in [(1.3, False), (1, True)]:
        sent = night | {"y": scale * night["y"]}
        job.send({name: np.append(history[name], sent[name]) for name in sent}, name=job.name)
        assert job.train()["promoted"] is promoted
