"""What passes between the store and a fit. Trainers import this, so it needs no SQLAlchemy."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from app.core.errors import Note
from app.core.reports import Bowl, Candidate
from app.core.request.spec import RunSpec


@dataclass(frozen=True)
class Attempt:
    run: str
    number: int


@dataclass(frozen=True)
class Claim:
    attempt: Attempt
    request: RunSpec
    stored: list[str]
    """The JSON of the dataset's `Stored`, and then that of the validation dataset if any."""
    recalls: int = 0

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
    points: bytes
    """A JSON array of one or more consecutive points."""
    last_iteration: int


@dataclass(frozen=True)
class Progress:
    """What a fit has done since its last report."""

    fraction: float
    chunk: Chunk | None
    cost: float | None
    """That of the chunk's last point."""
    bowl: Bowl | None


class Identity(NamedTuple):
    """Tells a version from every other. Its number alone can come again after a restore."""

    ref: str
    created_at: datetime

    @property
    def name(self) -> str:
        return self.ref.partition(":")[0]


@dataclass(frozen=True)
class RunPromotion:
    """Whether a run's version went live, and why or why not."""

    promoted: bool
    reason: str


@dataclass(frozen=True)
class Verdict:
    """Of `if_better`. It holds only while the version that it is `against` is the live one."""

    against: Identity
    promotion: RunPromotion


@dataclass(frozen=True)
class Success:
    documents: Documents
    iterations: int
    converged: bool
    cost: float | None
    candidates: list[Candidate] | None
    warnings: list[Note]
    verdict: Verdict | None = None
