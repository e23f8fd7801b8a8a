"""The service's answers. Fields that a newer service adds are ignored.

The classes are frozen msgspec structs, which are checked as they are decoded and can rename a
field. Only a field that the service may leave out has a default.
"""

from datetime import datetime
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar

from msgspec import Struct, field

Label: TypeAlias = bool | int | float | str
Status: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Item = TypeVar("Item")


class Result(Struct, frozen=True, omit_defaults=True):
    pass


class Note(Result, frozen=True):
    code: str
    detail: str


class WrongField(Result, frozen=True):
    field: str
    detail: str


class Column(Result, frozen=True):
    name: str
    type: str
    missing: int
    min: float | str | None
    max: float | str | None
    mean: float | str | None
    distinct: int | None
    reading: dict[str, Any] | None


class DatasetNote(Note, frozen=True):
    columns: dict[str, str] = {}
    remedy: dict[str, Any] | None = None
    """`remedy` holds the keywords of `derive` that make the other choice."""


class ValueCount(Result, frozen=True):
    value: Any
    rows: int


class ValueCounts(Result, frozen=True):
    values: list[ValueCount]
    exact: bool


class Dataset(Result, frozen=True, omit_defaults=False):
    id: str
    name: str | None
    extends: str | None
    rows: int
    created_at: datetime
    notes: list[DatasetNote]
    columns: list[Column]
    options: dict[str, Any]
    derived_from: str | None = None


class DefaultInputs(Result, frozen=True):
    inputs: list[str]
    skipped: dict[str, str]
    """`skipped` gives the reason for each column that is left out of the inputs."""
    warnings: list[Note]
    task: str | None


class Candidate(Result, frozen=True):
    degree: int | None
    strength: float | None
    validation_cost: float | None
    chosen: bool


class Promotion(Result, frozen=True):
    promoted: bool
    reason: str
    suspect_data: bool = False


class Run(Result, frozen=True):
    id: str
    status: Status
    spec: dict[str, Any]
    request: dict[str, Any]
    attempt: int
    worker: str | None
    progress: float
    model: str | None
    iterations: int | None
    converged: bool | None
    cost: float | None
    candidates: list[Candidate] | None
    promotion: Promotion | None
    """`promotion` is set once a run that asked for promotion has succeeded."""
    warnings: list[Note]
    error: Note | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


class Worker(Result, frozen=True):
    id: str
    host: str
    version: str
    status: str
    """`status` is `ready`, `unable` or `lost`."""
    problem: Note | None
    trainers: int
    runs: list[str]
    started_at: datetime
    last_seen_at: datetime


class Point(Result, frozen=True):
    """One iteration. When a run is started over, `attempt` goes up and the points begin again."""

    iteration: int
    cost: float | None
    gradient_norm: float | None
    validation_cost: float | None = None
    coefficients: list[float | None] | None = None
    attempt: int = 1


class Progress(Result, frozen=True):
    progress: float
    """`progress` runs from 0 to 1."""


Event: TypeAlias = Run | Point | Progress


class Input(Result, frozen=True):
    name: str
    type: str
    min: float | None = None
    max: float | None = None
    levels: list[Label] | None = None
    earliest: str | None = None
    """`earliest` is a timestamp's `min` as a date. `min` and `max` count days since 1970."""
    latest: str | None = None
    reading: dict[str, Any] | None = None
    """`reading` has the gap marks, decimal mark, zone and so on that training read the cells by."""


class Coefficient(Result, frozen=True):
    name: str
    estimate: float | None
    std_error: float | None
    statistic: float | None
    p_value: float | None
    ci_lower: float | None
    ci_upper: float | None
    ratio: float | None = None
    """`ratio` is exp(`estimate`). It is given for classes and under a log link."""
    label: Label | None = field(default=None, name="class")
    """With more than two classes, `label` is the class that it belongs to."""


class TargetUnitMetrics(TypedDict):
    mae: float | None
    rmse: float | None
    median_percent_error: float | None


class Metrics(TypedDict, total=False):
    """The metrics are a dict, as their keys depend on the task. An undefined one is None."""

    rows: int
    cost: float | None
    bias: float
    gini: float
    # Regression
    in_target_units: TargetUnitMetrics
    rss: float | None
    rmse: float | None
    mae: float
    residual_sd: float | None
    r2: float | None
    adjusted_r2: float | None
    within_r2: float
    residual_df: int | None
    f_statistic: float | None
    f_p_value: float | None
    coverage: float
    # Some families
    deviance: float
    null_deviance: float
    d2: float
    dispersion: float
    theta: float
    scale: float
    # Classification
    log_loss: float | None
    accuracy: float
    auc: float | None
    brier: float
    average_precision: float | None
    precision: float | None
    recall: float | None
    confusion: list[list[int | float]]


class Penalty(Result, frozen=True):
    strength: float
    l1_ratio: float


class Smooth(Result, frozen=True):
    name: str
    edf: float
    """The effective degrees of freedom."""


class AbsorbedColumn(Result, frozen=True):
    name: str
    levels: int


class BacktestFold(Result, frozen=True):
    """One stretch of time, as a model of all earlier rows forecast it."""

    first: float | datetime = field(name="from")
    last: float | datetime = field(name="to")
    rows: int
    metrics: Metrics
    coverage: float | None
    """`coverage` is the share of the fold's rows that lie within their 90% intervals."""


class Model(Result, frozen=True):
    """One immutable version."""

    name: str
    version: int
    live: bool
    run: str | None
    dataset: str | None
    created_at: datetime
    task: str
    target: str
    target_transform: str | None
    weights: str | None
    penalty: Penalty | None
    """`penalty` is the penalty as fitted. After a search, it has the strength that won."""
    intervals: Literal["classical", "calibrated"] | None
    inputs: list[Input]
    equation: str
    coefficients: list[Coefficient]
    metrics: Metrics
    validation_metrics: Metrics | None
    warnings: list[Note]
    classes: list[Label] | None = None
    positive_class: Label | None = None
    threshold: float | None = None
    family: dict[str, Any] | None = None
    """`family` holds the family's `kind` and its options, as they were fitted."""
    features: list[str] | None = None
    """`features` lists the expressions that `auto` chose, or that `custom` was given."""
    weight_kind: str | None = None
    monotone: dict[str, str] | None = None
    smooths: list[Smooth] | None = None
    offset: str | None = None
    absorb: list[AbsorbedColumn] | None = None
    cluster: str | list[str] | None = None
    clusters: int | None = None
    """`clusters` counts the clusters that the standard errors rest on."""
    backtest: list[BacktestFold] | None = None
    """With `validation.horizon`, `backtest` lists the folds, the earliest first."""
    dataset_rows: int | None = None
    """`dataset_rows` counts the dataset's rows, before any were filtered, dropped or held out."""
    suspect_rows: list[dict[str, int]] | None = None
    """`suspect_rows` has the `start` and `stop` of each append that was left out as corrupt."""

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.version}"


class Predictions(Result, frozen=True):
    """Each list has one entry for each row, except `classes` and `warnings`."""

    model: str
    """`model` is the version that answered, as `name:version`."""
    predictions: list[Any]
    """The predictions are numbers, or the labels of classes."""
    lower: list[float] | None = None
    upper: list[float] | None = None
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    contributions: list[dict[str, Any]] | None = None
    reasons: list[list[str]] | None = None
    """The reasons are the effects that raise each row's prediction most, the largest first."""
    warnings: list[Note] = field(default_factory=list)


class MissingEffect(Result, frozen=True):
    """What a gap in a number adds, and the part of the training rows that had one."""

    effect: float
    share: float
    lower: float | None
    upper: float | None


class EffectSample(Result, frozen=True):
    """An effect on some rows of the model's dataset, with a list of `values` for each input."""

    values: list[list[Label | None]]
    effect: list[float | None]


class Effect(Result, frozen=True):
    """An effect on the scale of the linear predictor, with a mean of 0 over the training rows."""

    inputs: list[str]
    importance: float | None
    p_value: float | None
    grid: list[list[Label | None]]
    """Each of up to two inputs has a list. In `effect`, the last input changes fastest."""
    effect: list[float | None]
    lower: list[float | None] | None
    upper: list[float | None] | None
    label: Label | None = field(default=None, name="class")
    """With more than two classes, `label` is the class that it belongs to."""
    axes: list[Literal["levels", "numbers"]] = field(default_factory=list)
    share: list[float] | None = None
    """`share` has, for each point of the grid, the share of the training rows nearest to it."""
    missing: MissingEffect | None = None
    sample: EffectSample | None = None


class Effects(Result, frozen=True):
    baseline: float | dict[str, float]
    effects: list[Effect]


class DriftBin(Result, frozen=True):
    """A range or a level, with its share of the training rows and of the evaluated rows."""

    bin: str
    training: float
    now: float


class Drift(Result, frozen=True):
    input: str
    psi: float
    """`psi` is the population stability index against the training rows."""
    bins: list[DriftBin] = field(default_factory=list)


class Segment(Result, frozen=True):
    """`actual` and `predicted` are means or shares. Past two classes, they are dicts by class."""

    segment: str
    rows: int
    actual: float | dict[str, float] | None
    predicted: float | dict[str, float] | None
    metrics: Metrics | None


class WeakSpot(Result, frozen=True):
    """A segment of the input `by`, or of the prediction, where the model is clearly biased."""

    by: str
    segment: str
    rows: int
    actual: float | None
    predicted: float | None
    label: Label | None = field(default=None, name="class")
    """With more than two classes, `label` is the class that the shares are of."""


class Evaluation(Result, frozen=True):
    model: str
    dataset: str
    metrics: Metrics | None
    """`metrics` is None if the dataset lacks the target, or if no row can be evaluated."""
    drift: list[Drift] | None
    warnings: list[Note]
    segments: list[Segment] | None = None
    """Segments are given only with `by`."""
    weak_spots: list[WeakSpot] | None = None
    """Weak spots are given only without `by`. The clearest comes first."""


class Rows(Result, frozen=True):
    rows: list[dict[str, Any]]


class Page(Result, Generic[Item], frozen=True):
    items: list[Item]
    next: str | None
