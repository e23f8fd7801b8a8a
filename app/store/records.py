"""The records that pass between the store and a fit. Trainers import them without SQLAlchemy."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from app.core.errors import Note
from app.core.reports import Bowl, Candidate
from app.core.request.spec import RunSpec


@dataclass(frozen=True)
class Attempt:
    """One try at a run. Attempts are numbered from 1."""

    run: str
    number: int


@dataclass(frozen=True)
class Claim:
    """An attempt that a worker holds, with all that it needs to train."""

    attempt: Attempt
    request: RunSpec
    stored: list[str]
    """`stored` has the JSON of the dataset's `Stored`, and then that of any validation dataset."""
    preemptions: int = 0
    champion: "Champion | None" = None
    """A run with `if_better` gets the live version, which finds corrupt appends."""

    @property
    def model_name(self) -> str:
        return self.request.model or self.attempt.run


@dataclass(frozen=True)
class Documents:
    """A fitted model as JSON: its ModelReport, its Diagnostics if any, and its Predictor."""

    report: bytes
    diagnostics: bytes | None
    predictor: bytes


@dataclass(frozen=True)
class Chunk:
    """Consecutive points of a cost history."""

    points: bytes
    """`points` is a JSON array of one or more points."""
    last_iteration: int


@dataclass(frozen=True)
class Progress:
    """The progress of a fit since its last report."""

    fraction: float
    chunk: Chunk | None
    cost: float | None
    """`cost` is the cost at the chunk's last point."""
    bowl: Bowl | None


class Identity(NamedTuple):
    """Identifies a version for good, whereas its number alone can be reused after a restore."""

    ref: str
    created_at: datetime

    @property
    def name(self) -> str:
        return self.ref.partition(":")[0]


@dataclass(frozen=True)
class RunPromotion:
    """The decision on whether a run's version went live, with its reason."""

    promoted: bool
    reason: str
    suspect_data: bool = False
    """The version was held back because its data look corrupt, so someone should look at them."""


@dataclass(frozen=True)
class Champion:
    """The live version, which a run's new model must beat."""

    identity: Identity
    report: bytes
    predictor: bytes
    request: RunSpec | None
    """`request` made the version. It is None after an import, or once the run is deleted."""
    feed_starts: list[int]
    """`feed_starts` has the first row of each append that the live version has not seen."""
    is_appended: bool
    """`is_appended` says that the new run's dataset extends another. If it does not, its rows past
    those that the live version saw count as one append."""


@dataclass(frozen=True)
class Verdict:
    """The decision of `if_better`, which holds only while the version `against` is live."""

    against: Identity
    promotion: RunPromotion


@dataclass(frozen=True)
class Success:
    """The result of a fit that succeeded."""

    documents: Documents
    iterations: int
    converged: bool
    cost: float | None
    candidates: list[Candidate] | None
    warnings: list[Note]
    verdict: Verdict | None = None
    spec: RunSpec | None = None
    """`spec` is the run's spec, completed with the defaults that depend on the rows."""
