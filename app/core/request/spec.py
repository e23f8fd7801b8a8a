"""What a user may ask of a run. These classes are the body of `POST /runs`.

The first paragraph of a field's docstring is also its help on the command line and its hint in the
dashboard, and the first clause of a kind's docstring is its label. `make options` passes them on.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from app.core.families import NamedFamily
from app.core.formula.factors import MAX_DEGREE
from app.core.options import ColumnName, DatasetRef, Options
from app.core.reports import Direction, Intervals, Label, Task, WeightKind

MODEL_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MAX_ITERATIONS = 10_000_000
MAX_ABSORBED = 20
MAX_BANDS = 50
DEFAULT_TOLERANCE = 1e-8

Degree: TypeAlias = Annotated[int, Field(ge=1, le=MAX_DEGREE)]
Strength: TypeAlias = Annotated[float, Field(ge=0, le=1e18)]
KeyColumn: TypeAlias = Annotated[
    ColumnName | None, Field(min_length=1, exclude_if=lambda name: not name)
]
Width: TypeAlias = Annotated[int, Field(ge=1, le=512)]


class Linear(Options):
    """Each input as it is."""

    kind: Literal["linear"] = "linear"


class Polynomial(Options):
    """Powers and products, which are made of the numeric inputs."""

    kind: Literal["polynomial"] = "polynomial"
    degree: Degree | Annotated[list[Degree], Field(min_length=1, max_length=MAX_DEGREE)] = 2
    """The highest power. A list, such as `1, 2, 3`, asks for a search."""
    interactions: Literal["all", "none", "only"] = "all"
    """Whether products of inputs come with their powers, are left out, or come alone."""


class Custom(Options):
    """Your own expressions, such as `log(beds)*log(baths)`."""

    kind: Literal["custom"] = "custom"
    features: Annotated[list[str], Field(min_length=1, title="Expressions")]
    """The features, such as `log(sqft)`, `sqft*category(zip)` or `smooth(age)`."""


class Learned(Options):
    """A small network, of tanh units. Its last hidden layer gives the features."""

    kind: Literal["learned"] = "learned"
    hidden: Annotated[list[Width], Field(min_length=1, max_length=4)] = Field(
        default=[32], title="Hidden layers"
    )
    """The width of each layer, such as `32, 16`."""


class Automatic(Options):
    """Automatic features: curves, shrunk levels, calendar parts and pairs, from the rows."""

    kind: Literal["auto"] = "auto"
    pairs: Annotated[int, Field(ge=0)] | None = None
    """The most pairs of inputs. Default: as many as help.

    With it, no effect has more than two inputs.
    """
    bands: Annotated[int, Field(ge=2, le=MAX_BANDS)] | None = Field(
        None, exclude_if=lambda n: not n
    )
    """Make each number a step function of at most this many bands, with round edges.

    There are then no pairs, unless `pairs` asks for them.
    """


class Iterative(Options):
    max_iterations: Annotated[int, Field(ge=1, le=MAX_ITERATIONS)] = 10_000
    """Stop after this many iterations, whether or not the fit has converged."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] = DEFAULT_TOLERANCE
    """Stop when the gradient falls to this share of its first norm. With 0, never stop early."""

    @property
    def precision(self) -> float:
        """The tolerance that convergence is judged by, even in a run that does not stop at it."""
        return self.tolerance or DEFAULT_TOLERANCE


class Auto(Iterative):
    """The fastest exact way: closed form, Newton, or coordinate descent under L1."""

    kind: Literal["auto"] = "auto"


class ClosedForm(Options):
    """Solved directly, for least squares and ridge."""

    kind: Literal["closed_form"] = "closed_form"


class GradientDescent(Iterative):
    """Steps downhill: at a fixed `learning_rate` if there is one, or else by a tuned step."""

    kind: Literal["gradient_descent"] = "gradient_descent"
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The factor by which each step multiplies the gradient. Default: steps tune themselves."""
    initial: dict[str, float] | None = Field(default=None, title="Starting point")
    """The starting coefficients by name, in the inputs' own units. The others start at 0."""
    standardize: bool = True
    """Standardize the features before taking steps at a fixed learning rate."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000_000)] | None = None
    """The number of rows in each step. An iteration is then an epoch. Default: all rows."""


class Penalty(Options):
    """Adds strength · (l1_ratio·‖w‖₁ + (1 − l1_ratio)/2·‖w‖²), on standardized features.

    Indicators are not standardized, so a level with fewer rows is shrunk more.
    """

    strength: (
        Strength | Annotated[list[Strength], Field(min_length=1, max_length=200)] | Literal["auto"]
    )
    """The penalty's strength. `auto`, or a list such as `0.1, 1, 10`, asks for a search."""
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of the penalty that is L1. It is 0 for ridge and 1 for the lasso."""


class Validation(Options):
    """One way to judge the model on rows that it was not fitted to."""

    folds: Annotated[int, Field(ge=2, le=10_000)] | None = None
    """Cross-validate with this many folds."""
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = Field(None, title="Share held out")
    """Validate on this share of the rows: `0.2` is a fifth."""
    dataset: DatasetRef | None = Field(None, title="Validation dataset")
    """Validate on another dataset.

    Give its id or its name.
    """
    time: KeyColumn = Field(None, title="Time column")
    """Split by this timestamp or number, so that rows are judged by a fit on earlier ones."""
    group: KeyColumn = Field(None, title="Group column")
    """Keep the rows that share a value of this column on the same side of each split."""
    horizon: Annotated[float | None, Field(gt=0, exclude_if=lambda days: not days)] = None
    """Backtest this far ahead: in days for a timestamp, and otherwise in the column's units.

    The folds are then the last stretches of this length, and the model gains `backtest`.
    """

    @property
    def by(self) -> str:
        """The column of times or of groups. It is empty if the rows are split at random."""
        return self.time or self.group or ""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.folds, self.holdout, self.dataset].count(None) != 2:
            raise ValueError("give exactly one of `folds`, `holdout` and `dataset`")
        if self.time and self.group:
            raise ValueError("give `time` or `group`, and not both")
        if self.by and self.dataset is not None:
            raise ValueError("`time` and `group` go with `folds` or `holdout`, not with `dataset`")
        if self.horizon and not (self.time and self.folds):
            raise ValueError("`horizon` needs `time` and `folds`")
        return self


Featurizer: TypeAlias = Linear | Polynomial | Custom | Learned | Automatic
IterativeSolver: TypeAlias = Auto | GradientDescent
Solver: TypeAlias = IterativeSolver | ClosedForm


def _hide_default(schema: dict[str, Any]) -> None:
    """Hides a default that depends on other things, as a generated client would always send it."""
    del schema["default"]


class RunSpec(Options):
    """Only `dataset` and `target` are required."""

    dataset: DatasetRef
    """The rows to train on.

    Give an id, or a name for the newest dataset that has it. A run's `spec` holds the id.
    """
    target: ColumnName
    """What to predict."""
    inputs: list[ColumnName] | None = None
    """The columns to predict from. Default: all others, except ids and mostly empty columns."""
    featurizer: Annotated[Featurizer, Field(discriminator="kind")] = Linear()
    """How the inputs become features."""
    monotone: dict[str, Direction] | None = Field(None, title="Monotone effects")
    """Inputs whose effects must run one way, each `increasing` or `decreasing`.

    With the other inputs fixed, the prediction never moves against that direction. For two classes
    it is the positive one's probability. A missing value is outside the order.
    """
    solver: Annotated[Solver, Field(discriminator="kind")] = Auto()
    """How the cost is minimized."""
    intercept: bool = Field(True, title="Fit an intercept")
    model: Annotated[str, Field(pattern=MODEL_NAME)] | None = Field(None, title="Model name")
    """The name that gets a new version. Default: the run's id."""
    promote: Literal["if_better"] | bool = False
    """Make the new version the live one. `if_better` first compares the two on this run's holdout
    or validation dataset. A name's first version is live anyway."""
    refit: bool | None = Field(None, title="Refit on all rows")
    """After a holdout has judged the model, fit it again on all the rows.

    The default is true with `"promote": "if_better"`, and otherwise false.
    """
    keep_versions: Annotated[int, Field(ge=1, le=999_999_999)] | None = Field(
        None, title="Versions to keep"
    )
    """After a success, keep only this many of the model's newest versions, and the live one.

    The runs of the deleted versions are deleted too. Default: keep all.
    """
    task: Task | None = None
    """What kind of thing the target is. Default: classes if it is text, boolean or 0/1."""
    positive_class: Label | None = Field(None, title="Class to look for")
    """Of two classes, the one that is looked for. Default: the one that sorts second.

    It is listed second, and the coefficients, the threshold, `precision` and `recall` are about it.
    """
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least probability that picks the positive class, in every route. Default: 0.5."""
    family: Annotated[NamedFamily, Field(discriminator="kind")] | None = None
    """The loss and the link of a regression. Default: `gaussian`, which is least squares."""
    offset: str | None = None
    """An expression that is added to the linear predictor as it is, such as `log(exposure)`."""
    absorb: Annotated[list[ColumnName], Field(max_length=MAX_ABSORBED)] | None = Field(
        None, title="Absorbed effects"
    )
    """Columns that get an effect for each level, however many. These are not features."""
    filter: str | None = Field(None, title="Row filter")
    """Use only the rows where this holds, such as `beds > 0 and baths > 0`."""
    missing: Literal["drop", "impute"] = Field(
        "drop", title="Missing values", json_schema_extra=_hide_default
    )
    """Drop rows with gaps, or fill each with the mean or a level of its own. The default is to
    drop, but automatic features impute."""
    unknown_category: Literal["error", "average"] = Field("error", json_schema_extra=_hide_default)
    """What a prediction does with a level that training never saw. The default is an error, but
    smooths average."""
    weights: ColumnName | None = None
    """A column of weights. `weight_kind` says what they mean."""
    weight_kind: WeightKind | None = Field(None, title="Kind of weights")
    """What a weight of w means. Default: inferred from the rows.

    `precision`: the row's noise has the variance σ²/w. `frequency`: the row stands for w identical
    cases. `sampling`: the row stands for w members of a population, so only relative weights matter
    and the standard errors are robust.
    """
    target_transform: Literal["log"] | None = None
    """Fit the log of the target. Metrics are then on the log scale, and predictions are medians."""
    penalty: Penalty | None = None
    validation: Validation | None = None
    """How to judge the model on unseen rows. Default: none, or 5 folds for a search."""
    standard_errors: Literal["classical", "hc1", "hc3"] = Field(
        "classical", json_schema_extra=_hide_default
    )
    """HC1 and HC3 allow for noise of uneven size. Default: classical, unless the weights or
    overdispersed counts call for robust errors.

    HC3 is the safer in small tables. HC1 is Stata's `robust`, and also works with `absorb`.
    """
    cluster: ColumnName | Annotated[list[ColumnName], Field(min_length=1, max_length=2)] | None = (
        Field(None, title="Cluster errors by")
    )
    """One or two columns. The errors then allow for correlation among rows that share a value."""
    intervals: Literal["auto", Intervals] = Field("auto", title="Prediction intervals")
    """`classical` assumes normal noise of one size. `calibrated` follows the errors on unseen rows.

    `auto` is classical for plain least squares, unless the rows show that to cover badly.
    """
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of everything that is random, such as folds, holdouts and batches."""

    @field_validator("promote", "positive_class", mode="wrap")
    @classmethod
    def _all_choices(
        cls, value: object, check: Callable[[object], object], info: ValidationInfo
    ) -> object:
        """Lists every choice in the error, as pydantic would name only one member of a union."""
        try:
            return check(value)
        except ValidationError:
            kinds = 'true, false or "if_better"' if info.field_name == "promote" else "one class"
            raise ValueError(f"give {kinds}") from None

    @property
    def degrees(self) -> list[int | None]:
        degree = self.featurizer.degree if isinstance(self.featurizer, Polynomial) else None
        return [*dict.fromkeys(degree)] if isinstance(degree, list) else [degree]

    @property
    def folds(self) -> int | None:
        return self.validation.folds if self.validation else None

    @property
    def refits(self) -> bool:
        """Whether the model is fitted a second time. Only a holdout leaves rows to add."""
        return bool(self.refit and self.validation and self.validation.holdout)

    @property
    def imputes(self) -> bool:
        told = "missing" in self.model_fields_set
        return self.missing == "impute" if told else isinstance(self.featurizer, Automatic)

    @property
    def option_of_two_classes(self) -> str | None:
        """The name of the first option that is given and that needs two classes."""
        options = ("positive_class", "threshold")
        return next((one for one in options if getattr(self, one) is not None), None)

    @property
    def signs(self) -> dict[str, int]:
        """For each monotone input, 1 if it is increasing and −1 if it is decreasing."""
        return {
            name: 1 if way == "increasing" else -1 for name, way in (self.monotone or {}).items()
        }

    @property
    def clusters(self) -> list[str]:
        return [self.cluster] if isinstance(self.cluster, str) else self.cluster or []

    @property
    def robust(self) -> bool:
        """Whether the covariance is a sandwich."""
        return self.cluster is not None or self.standard_errors != "classical"

    @property
    def states_errors(self) -> bool:
        """Whether the user chose the standard errors. Ask this of a request, not of a spec."""
        return "standard_errors" in self.model_fields_set or self.cluster is not None

    @property
    def asks_for_classical_errors(self) -> bool:
        return self.states_errors and not self.robust

    @property
    def searches(self) -> bool:
        degree = self.featurizer.degree if isinstance(self.featurizer, Polynomial) else None
        strength = self.penalty.strength if self.penalty else None
        return isinstance(degree, list) or isinstance(strength, list | str)
