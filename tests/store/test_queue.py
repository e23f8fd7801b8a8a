"""The fences, at moments that a test over HTTP cannot choose."""

from dataclasses import replace
from datetime import timedelta

import pytest

from app.core.errors import Note, NotFoundError
from app.core.request.spec import RunSpec
from app.store import costs, datasets, marker, models, parts, queue, runs, uploads
from app.store.errors import UnavailableError
from app.store.migrate import migrate
from app.store.records import Attempt, Chunk, Documents, Progress, RunPromotion, Success, Verdict

DATASET = datasets.NewDataset("data", None, None, '{"rows":1,"parts":[{"key":"file","rows":1}]}')
PROGRESS = Progress(0.5, Chunk(b'[{"iteration":0}]', 0), 1.0, None)
DOCUMENTS = Documents(b"{}", None, b"{}")
SUCCESS = Success(DOCUMENTS, 0, True, 1.0, None, [])


@pytest.fixture
def claim(database):
    migrate(database)
    datasets.add(database, DATASET, uploads.begin(database, marker.read(database)), None)
    spec = RunSpec(dataset="data", target="y", model="m")
    new = runs.NewRun("run", spec, spec, [], timedelta(), 0, start=lambda: None)
    runs.add(database, lambda: new, 10, None)
    return queue.claim(database, "worker")


def assert_fenced(database, claim):
    before = runs.get(database, "run")
    for write in (
        lambda: queue.record(database, claim.attempt, PROGRESS),
        lambda: queue.succeed(database, claim, PROGRESS, SUCCESS),
        lambda: queue.fail(database, claim.attempt, PROGRESS, Note("a", "b")),
        lambda: queue.release(database, claim.attempt),
        lambda: queue.preempt(database, claim),
        lambda: queue.report_death(database, claim.attempt, "again"),
    ):
        with pytest.raises(queue.FencedError):
            write()
    assert runs.get(database, "run") == before
    assert costs.read(database, "run", claim.attempt.number) == []
    with pytest.raises(NotFoundError):
        models.get(database, "m")


def test_a_superseded_attempt_cannot_write_and_uses_up_no_version(database, claim):
    queue.record(database, claim.attempt, PROGRESS)
    queue.report_death(database, claim.attempt, "stalled")
    second = queue.claim(database, "worker")
    assert_fenced(database, claim)
    queue.succeed(database, second, PROGRESS, SUCCESS)
    run = runs.get(database, "run")
    assert (run.attempt, run.model) == (2, "m:1")


def test_a_verdict_holds_only_against_the_version_that_is_live(database, claim):
    claim = replace(claim, request=claim.request.model_copy(update={"promote": "if_better"}))

    def against_the_live_one():
        verdict = Verdict(models.resolve(database, "m")[0], RunPromotion(True, "It is better."))
        return replace(SUCCESS, verdict=verdict)

    models.add(database, "m", DOCUMENTS)
    outdated = against_the_live_one()
    models.add(database, "m", DOCUMENTS, promote=True)
    for success in (SUCCESS, outdated):
        with pytest.raises(queue.ComparisonNeededError):
            queue.succeed(database, claim, PROGRESS, success)
    assert queue.succeed(database, claim, PROGRESS, against_the_live_one()).promotion.promoted
    assert models.get(database, "m").version == 3


def test_a_cancelled_attempt_cannot_write(database, claim):
    runs.cancel(database, "run")
    assert_fenced(database, claim)
    assert queue.claim(database, "worker") is None


def test_a_heartbeat_at_the_last_moment_saves_the_attempt(database, claim):
    pulse = queue.pulses(database)[claim.attempt]
    queue.record(database, claim.attempt, None)
    with pytest.raises(queue.FencedError):
        queue.report_death(database, claim.attempt, "silent", pulse)
    assert runs.get(database, "run").status == "running"


def test_a_write_that_is_tried_twice_counts_once(database, claim):
    queue.record(database, claim.attempt, PROGRESS)
    queue.record(database, claim.attempt, PROGRESS)
    assert costs.read(database, "run", 1) == [PROGRESS.chunk]


def test_shutdowns_do_not_count_as_deaths(database, claim):
    for _ in range(4):
        queue.release(database, claim.attempt)
        claim = queue.claim(database, "worker")
    queue.report_death(database, claim.attempt, "once")
    assert runs.get(database, "run").status == "queued"


def test_a_new_run_starts_at_once_only_if_no_other_is_waiting(database, claim):
    def add(id, start):
        new = runs.NewRun(id, claim.request, claim.request, [], timedelta(), 0, start)
        return runs.add(database, lambda: new, 10, None)

    assert add("first", lambda: "worker").status == "running"
    assert queue.claim(database, "worker") is None
    assert add("second", lambda: None).status == "queued"
    assert add("third", lambda: pytest.fail("It overtook a waiting run.")).status == "queued"
    queue.release(database, Attempt("first", 1))
    assert queue.claim(database, "worker").attempt == Attempt("first", 2)


def test_short_runs_go_first_and_one_that_keeps_being_recalled_counts_as_long(database, claim):
    def add(id, queue_delay, seconds):
        spec, wait = claim.request, timedelta(seconds=queue_delay)
        new = runs.NewRun(id, spec, spec, [], wait, seconds, lambda: None)
        runs.add(database, lambda: new, 10, None)

    def preempt(pick):
        taken = queue.claim(database, "worker", pick)
        queue.preempt(database, taken)
        return taken.attempt.run

    add("long", 600, None)
    add("shortest", 0, 0.1)
    add("newest", 0, 0.5)
    assert queue.waiting(database) == (3, 2, 2)
    assert preempt(queue.Pick.FIRST_DUE) == "shortest"
    assert preempt(queue.Pick.SHORTEST) == "newest"  # The other has had a turn.
    assert queue.waiting(database) == (3, 2, 0)
    assert [preempt(queue.Pick.SHORTEST) for _ in range(2)] == ["shortest", "newest"]
    assert [preempt(queue.Pick.NEWEST_SHORT) for _ in range(2)] == ["newest", "shortest"]
    assert queue.waiting(database) == (3, 0, 0)
    assert queue.claim(database, "worker", queue.Pick.SHORTEST) is None


def test_an_upload_that_was_given_up_cannot_become_a_dataset(database):
    migrate(database)
    upload = uploads.begin(database, marker.read(database))
    uploads.abandon(database, upload, uploads.pulses(database)[upload])
    with pytest.raises(UnavailableError):
        datasets.add(database, DATASET, upload, None)
    assert parts.unlisted(database, ["file"]) == ["file"]


def test_the_revision_moves_whenever_a_reference_changes_its_meaning(database):
    migrate(database)
    for _ in range(2):
        models.add(database, "m", DOCUMENTS)
    for change in (
        lambda: models.add(database, "m", DOCUMENTS),
        lambda: models.promote(database, "m", 2),
        lambda: models.add(database, "m", DOCUMENTS, promote=True),
        lambda: models.remove(database, "m:1"),
        lambda: models.remove(database, "m"),
    ):
        before = models.revision(database)
        change()
        assert models.revision(database) != before
