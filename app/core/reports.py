"""The reports of a fit. These classes are stored as JSON, and the API answers with them."""

import math
from datetime import datetime
from typing import Any, Literal, NotRequired, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr
from typing_extensions import TypedDict

from app.core.errors import Note
from app.core.reading import Reading
from app.core.table import ColumnType

Task: TypeAlias = Literal["regression", "classification"]
Intervals: TypeAlias = Literal["classical", "calibrated"]
Direction: TypeAlias = Literal["increasing", "decreasing"]
WeightKind: TypeAlias = Literal["precision", "frequency", "sampling"]
Label: TypeAlias = StrictBool | StrictInt | StrictFloat | StrictStr


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _is_none(value: object) -> bool:
    return value is None


def _only_if_set(**options: Any) -> Any:
    return Field(default=None, exclude_if=_is_none, **options)


class Report(BaseModel):
    """The base of every report. In JSON, a number that is not finite becomes null."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Point(TypedDict):
    """One iteration. It is a plain dict, because a run makes thousands of them in milliseconds."""

    iteration: int
    cost: float | None
    gradient_norm: float | None
    validation_cost: NotRequired[float | None]
    coefficients: NotRequired[list[float | None]]


class Candidate(Report):
    degree: int | None
    strength: float | None
    validation_cost: float | None
    """The validation cost without the penalty. It is null if the candidate could not be fitted."""
    chosen: bool = False
    """Whether this candidate won. Of those that tie for the lowest cost, the simplest wins. Runs of
    fitline 0.1 mark no candidate."""


class Input(Report):
    name: str
    type: ColumnType
    min: float | None = _only_if_set()
    """The least value seen in training; for a timestamp, in days since 1970."""
    max: float | None = _only_if_set()
    levels: list[Label] | None = _only_if_set()
    """The levels seen in training, when the input is used as a category."""
    reading: Reading | None = _only_if_set()
    """How training read the column; absent from a model made by fitline 0.1."""


class Coefficient(Report):
    name: str
    label: Label | None = _only_if_set(alias="class")
    estimate: float | None
    std_error: float | None = None
    statistic: float | None = None
    p_value: float | None = None
    ci_lower: float | None = None
    """The ends of the 95% confidence interval."""
    ci_upper: float | None = None
    ratio: float | None = _only_if_set()
    """exp(`estimate`), for classes and under a log link: an odds ratio, or a ratio of means.

    The weight of a basis function, such as `spline(x, 4)[2]`, has none.
    """


class SmoothSummary(Report):
    name: str
    edf: float
    """The effective degrees of freedom: about 1 for a straight line, and more for more detail."""


class TargetUnitMetrics(Report):
    """The errors of a model with a `target_transform`, in the target's own units."""

    mae: float | None
    rmse: float | None
    median_percent_error: float | None
    """The median of 100·|prediction − target| / target, so 11 means 11%."""


class RegressionMetrics(Report):
    rows: int
    cost: float | None
    """J without the penalty."""
    rss: float | None
    rmse: float | None
    mae: float | None = _only_if_set()
    """The mean absolute error."""
    bias: float | None = _only_if_set()
    """The mean prediction less the mean target, in the target's own units."""
    gini: float | None = _only_if_set()
    """The normalized Gini index: 1 if the predictions order the rows as the target does."""
    in_target_units: TargetUnitMetrics | None = _only_if_set()
    residual_sd: float | None
    r2: float | None
    """R², which is uncentred when the model has no intercept."""
    adjusted_r2: float | None
    within_r2: float | None = _only_if_set()
    """With `absorb`, the share of the variance within the levels that the features explain."""
    residual_df: int | None = None
    f_statistic: float | None = None
    f_p_value: float | None = None
    deviance: float | None = _only_if_set()
    """The residual deviance. `binomial` and the families with a log link have it."""
    null_deviance: float | None = _only_if_set()
    """The deviance of the intercept and the offset alone."""
    d2: float | None = _only_if_set()
    """The share of the null deviance that is explained; for a quantile, of the pinball loss."""
    dispersion: float | None = _only_if_set()
    """Pearson's estimate for gamma and Tweedie, and otherwise 1."""
    theta: float | None = _only_if_set()
    """The negative binomial's θ."""
    scale: float | None = _only_if_set()
    """The scale of Huber's loss."""
    coverage: float | None = _only_if_set()
    """In an evaluation with `interval`: the share of rows whose interval holds their target."""


class ClassificationMetrics(Report):
    rows: int
    cost: float | None
    """J without the penalty."""
    log_loss: float | None
    accuracy: float
    auc: float | None = _only_if_set()
    """The area under the ROC curve. Only a model of two classes has it."""
    gini: float | None = _only_if_set()
    """2·`auc` − 1."""
    bias: float | None = _only_if_set()
    """The mean probability of the positive class, less its share of the rows."""
    brier: float | None = _only_if_set()
    """The mean squared error of the probabilities."""
    average_precision: float | None = _only_if_set()
    """The area under the curve of precision against recall."""
    precision: float | None = _only_if_set()
    """Precision is the share of predicted positives that are right, or null if there are none."""
    recall: float | None = _only_if_set()
    """Recall is the share of the positive rows that are predicted as positive."""
    confusion: list[list[int | float]]
    """Counts of rows, or sums of their weights, by actual class and then by predicted class."""


Metrics: TypeAlias = RegressionMetrics | ClassificationMetrics


class BacktestFold(Report):
    """One stretch of time, as a model of all earlier rows forecast it."""

    first: float | datetime = Field(alias="from")
    """The time of its first row."""
    last: float | datetime = Field(alias="to")
    """The time of its last row."""
    rows: int
    metrics: Metrics
    coverage: float | None
    """The share of its rows that lie within their 90% intervals; null if there are no intervals."""


class UsedPenalty(Report):
    strength: float
    l1_ratio: float


class AbsorbedColumn(Report):
    name: str
    levels: int
    """The number of levels that have an effect. The JSON export lists them."""


class RowRange(Report):
    """Consecutive rows of a dataset, counted from 0. The row `stop` is not one of them."""

    start: int
    stop: int


class ModelReport(Report):
    task: Task
    family: dict[str, str | int | float] | None = _only_if_set()
    """The family's `kind` and its options, as they were fitted."""
    target: str
    target_transform: str | None
    weights: str | None
    weight_kind: WeightKind | None = _only_if_set()
    """How the weights were read. A model from before this option has precision weights."""
    offset: str | None = _only_if_set()
    absorb: list[AbsorbedColumn] | None = _only_if_set()
    cluster: str | list[str] | None = _only_if_set()
    clusters: int | None = _only_if_set()
    """How many clusters the standard errors rest on. Of two columns, it is the smaller number."""
    penalty: UsedPenalty | None = None
    """The penalty that was used. After a search, it has the strength that won."""
    intervals: Intervals | None = None
    """How `/predict` finds its intervals; null for a model that has none."""
    inputs: list[Input]
    classes: list[Label] | None = _only_if_set()
    positive_class: Label | None = _only_if_set()
    """The class whose log odds a model of two classes gives. It is the second of `classes`."""
    threshold: float | None = _only_if_set()
    """The least probability at which a model of two classes predicts the positive one."""
    features: list[str] | None = _only_if_set()
    """The expressions that `auto` chose, or that `custom` was given."""
    monotone: dict[str, Direction] | None = _only_if_set()
    """The inputs whose effects are held to one direction."""
    smooths: list[SmoothSummary] | None = _only_if_set()
    """One entry for each smooth. Read its effect, as its `coefficients` mean little one by one."""
    equation: str
    coefficients: list[Coefficient]
    metrics: Metrics
    validation_metrics: Metrics | None
    backtest: list[BacktestFold] | None = _only_if_set()
    """With `validation.horizon`: each fold, the earliest first."""
    dataset_rows: int | None = _only_if_set()
    """How many rows the dataset had, before any were filtered, dropped or held out."""
    suspect_rows: list[RowRange] | None = _only_if_set()
    """The appends that `"promote": "if_better"` left out because they look corrupt."""
    warnings: list[Note]


class MissingEffect(Report):
    """What a gap in a number adds to the linear predictor."""

    effect: float
    share: float
    """The part of the training rows that had a gap."""
    lower: float | None
    upper: float | None


class EffectSample(Report):
    """An effect on some rows of the model's dataset. The lists have one entry a row."""

    values: list[list[Label | None]]
    """A list for each input."""
    effect: list[float | None]


class Effect(Report):
    """The features that read these inputs, added up, with a mean of zero over the training rows."""

    inputs: list[str]
    label: Label | None = _only_if_set(alias="class")
    """With more than two classes, the class whose score this effect is a part of."""
    importance: float | None
    """Its standard deviation over the training rows. For a sum of several effects it is measured
    on the model's dataset, and is null if that is gone."""
    p_value: float | None
    """The p-value of the test that its features' coefficients are all zero."""
    grid: list[list[Label | None]]
    """Values of each input, as /predict takes them. It is empty past two inputs."""
    axes: list[Literal["levels", "numbers"]]
    """For each list in `grid`, whether its values are separate levels or points along a scale."""
    effect: list[float | None]
    """The effect at each point, with the second input changing fastest; null where undefined."""
    lower: list[float | None] | None
    """The ends of the pointwise 95% confidence band."""
    upper: list[float | None] | None
    share: list[float] | None
    """The part of the training rows that is nearest to each point; null if it is not known."""
    missing: MissingEffect | None = _only_if_set()
    """The effect of a gap in a number, if the model imputes gaps."""
    sample: EffectSample | None = _only_if_set()
    """With three or more `inputs` in the request, rows to draw the effect on."""


class Effects(Report):
    baseline: float | dict[str, float]
    """The mean linear predictor of the training rows, less any offset. By class, past two."""
    effects: list[Effect]
    """The effects, with the most important first."""


class DriftBin(TypedDict):
    """A range or a level of an input, with its share of the training rows and of these rows."""

    bin: str
    training: float
    now: float


class Drift(Report):
    input: str
    psi: float
    """The population stability index against training: under 0.1 is little, and over 0.25 much."""
    bins: list[DriftBin]
    """The shares that the index compares, which show how the input moved."""


class Segment(Report):
    segment: str
    """A level, or a range such as `[18, 30)`. The rows with gaps are `(missing)`."""
    rows: int
    actual: float | dict[str, float] | None
    """The weighted mean of the target, or the positive class's share. Past two classes, it has
    each class's share. It is null if the dataset lacks the target."""
    predicted: float | dict[str, float] | None
    """The weighted mean of the predictions, or of the probabilities."""
    metrics: Metrics | None


class WeakSpot(Report):
    """A segment where the model's bias is too large to be chance."""

    by: str
    """An input, or `prediction`."""
    segment: str
    """A level or a range. `(all)` means that the model is biased throughout."""
    label: Label | None = _only_if_set(alias="class")
    """With more than two classes, the class that `actual` and `predicted` are shares of."""
    rows: int
    actual: float | None
    predicted: float | None


class NoiseTest(Report):
    name: str
    assumption: str
    statistic: float | None
    p_value: float | None
    """A small p-value is evidence against the assumption."""


class Threshold(Report):
    """The result of calling rows positive from this probability up. Counts follow the weights."""

    threshold: float
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    true_positives: int | float
    false_positives: int | float
    false_negatives: int | float
    true_negatives: int | float


class CalibrationBin(Report):
    """About a tenth of the rows, by their probability of the positive class."""

    predicted: float | None
    """The mean predicted probability of the bin's rows."""
    observed: float | None
    """The share of the bin's rows that are positive."""
    rows: int


class SeriesForecast(Report):
    key: dict[str, Label | None]
    """The values that name the series. It is empty for a table of one series."""
    times: list[float]
    actual: list[float]
    """The mean target at each of these `times`."""
    predictions: list[float]
    """One for each of the forecast's own `times`, as are `lower` and `upper`."""
    lower: list[float]
    upper: list[float]


class TimeForecast(Report):
    """The largest series' latest rows, and what follows them. A timestamp is in days since 1970."""

    time: str
    interval: float
    times: list[float]
    series: list[SeriesForecast]


class Diagnostics(Report):
    """A random sample of the fitted rows; the lists line up, one entry a row.

    For a regression the values are on the fitted scale (the log, after `target_transform`). For
    classes, `fitted` is the probability of the second of two classes, or else of the actual one.
    """

    rows: list[int]
    """Each row's position in the dataset, from 0."""
    actual: list[float | None]
    fitted: list[float | None]
    residuals: list[float | None]
    standardized_residuals: list[float | None]
    normal_quantiles: list[float]
    """Where each standardized residual would lie if the noise were normal."""
    inputs: dict[str, list[Label | None]]
    """The inputs' values, for a model with at most three."""
    tests: list[NoiseTest]
    forecast: TimeForecast | None = _only_if_set()
    """For a model whose intervals widen with time."""
    thresholds: list[Threshold] | None = _only_if_set()
    """For two classes, a table of thresholds from 0 up to 1."""
    calibration: list[CalibrationBin] | None = _only_if_set()
    judged_on: Literal["validation", "training"] | None = _only_if_set()
    """The rows behind `thresholds` and `calibration`, which use all of them and not the sample."""


class Bowl(Report):
    """The cost of least squares with two coefficients θ, in the user's units:
    J = ‖`slopes` (θ − `centre`)‖²/2 + `floor` + Σ `l1`·|θ| + Σ `l2`·θ²/2."""

    names: list[str]
    centre: list[float]
    slopes: list[list[float]]
    floor: float
    l1: list[float]
    l2: list[float]


class Surface(Report):
    names: list[str]
    """The coefficients along `x` and `y`."""
    x: list[float]
    y: list[float]
    cost: list[list[float | None]]
    """`cost[i][j]` is J at `y[i]` and `x[j]`."""
    minimum: list[float]
    """Where J is least, as [x, y]."""
    path: list[list[float]]
    """The recorded iterates, as [x, y]."""
