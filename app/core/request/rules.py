"""Refuses options that make no sense together. Each message says why, and what to use instead."""

from collections.abc import Iterator, Mapping, Sequence

from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.families.family import Family
from app.core.request.spec import (
    ClosedForm,
    Custom,
    GradientDescent,
    Learned,
    Linear,
    Polynomial,
    RunSpec,
)
from app.core.table import match_name


def check_combinations(spec: RunSpec, rows: int) -> None:
    for field, detail in _conflicts(spec):
        raise InvalidError("invalid_combination", detail, field)
    check_enough_rows(spec, rows)


def check_smooths(spec: RunSpec) -> None:
    splines = "Leave the option out, or use `spline(x, n)` in a `custom` featurizer."
    unsuited = {
        "penalty": (
            spec.penalty,
            "choose their own penalties by REML, which would undo a given `penalty`. " + splines,
        ),
        "solver": (
            spec.solver.kind != "auto",
            "choose their penalties by REML, which needs the exact `solver`, `auto`. " + splines,
        ),
        "intercept": (
            not spec.intercept,
            "are centred on 0, so the model needs its `intercept`. " + splines,
        ),
        "intervals": (
            spec.intervals == "classical",
            "are biased by their penalties, so `classical` intervals do not hold. Leave "
            "`intervals` out.",
        ),
    }
    for field, (given, why) in unsuited.items():
        if given:
            detail = f"Smooth features, including those of `auto`, {why}"
            raise InvalidError("invalid_combination", detail, field)


def _conflicts(spec: RunSpec) -> Iterator[tuple[str, str]]:
    """Yields the field and the message of each conflict. Only the first is reported."""
    if (
        spec.penalty
        and spec.penalty.l1_ratio
        and isinstance(spec.solver, ClosedForm | GradientDescent)
    ):
        yield (
            "solver.kind",
            f"`{spec.solver.kind}` cannot fit an L1 penalty (`l1_ratio` above 0), which has no "
            'derivative at 0. Use the solver {"kind": "auto"}, or "l1_ratio": 0 for ridge.',
        )
    if spec.cluster is not None and spec.standard_errors != "classical":
        yield (
            "standard_errors",
            "Clustered standard errors already allow for uneven noise, as "
            f"`{spec.standard_errors}` does. Leave `standard_errors` out, or leave `cluster` out.",
        )
    if spec.weight_kind and spec.weights is None:
        yield (
            "weight_kind",
            "`weight_kind` describes `weights`. Name their column, or leave it out.",
        )
    # The bands of `auto` allow for sampling weights through their dispersion.
    if (
        spec.weight_kind == "sampling"
        and spec.asks_for_classical_errors
        and spec.featurizer.kind != "auto"
    ):
        yield (
            "standard_errors",
            "`classical` standard errors take a heavy row to be a precise one, which is not so "
            "under sampling weights. Leave `standard_errors` out to get robust ones.",
        )
    if spec.promote == "if_better" and (spec.validation is None or spec.folds):
        yield (
            "promote",
            "`if_better` judges both versions on rows that this run does not fit. Give it "
            '"validation": {"holdout": 0.2}, or a validation `dataset`.',
        )
    if spec.absorb:
        yield from _absorb_conflicts(spec)
    if spec.intervals == "classical" and not _is_plain_least_squares(spec):
        yield (
            "intervals",
            "`classical` intervals assume normal noise and unbiased coefficients. "
            "That holds only for least squares with no penalty, and with no features that are "
            'learned, smooth or absorbed. Use "intervals": "auto".',
        )
    if spec.task != "classification" and (option := spec.option_of_two_classes):
        yield (
            option,
            f"`{option}` is for two classes, but {quoted(spec.target)} is fitted as a number. "
            'Leave it out or, if the numbers are codes, set "task": "classification".',
        )
    if spec.task == "classification":
        yield from _classification_conflicts(spec)
    elif spec.family is not None:
        yield from _family_conflicts(spec, spec.family)


def _absorb_conflicts(spec: RunSpec) -> Iterator[tuple[str, str]]:
    if spec.family is not None and not spec.family.smooth:
        yield (
            "absorb",
            "`absorb` does not suit quantiles: a level's quantile rests on one or two of its rows, "
            "and that error biases the coefficients. Use the family `huber`, or leave `absorb` out "
            "and give each column the feature `smooth(category(…))`.",
        )
    if isinstance(spec.featurizer, Learned):
        yield (
            "featurizer.kind",
            "A network learns its features without the absorbed effects, so they would imitate the "
            "levels. Use the featurizer `linear`, `polynomial`, `custom` or `auto`.",
        )
    if isinstance(spec.solver, GradientDescent):
        yield (
            "solver.kind",
            "An absorbed level has only a few rows, so the cost has far less curvature in its "
            "effect than in a coefficient. No step size of `gradient_descent` suits both. Use the "
            "solver `auto`.",
        )
    if spec.standard_errors == "hc3":
        yield (
            "standard_errors",
            "`hc3` is biased beside absorbed effects, as the rows of a level share the error of "
            "its effect. Use `cluster`, or `hc1` if the rows are independent.",
        )
    if not spec.intercept:
        yield (
            "intercept",
            "Absorbed effects hold a constant, which is reported as the intercept. Leave "
            "`intercept` out.",
        )


def _is_plain_least_squares(spec: RunSpec) -> bool:
    penalized = spec.penalty is not None and spec.penalty.strength not in (0, [0])
    squares = spec.family is None or spec.family.quadratic
    return (
        squares
        and not (penalized or spec.absorb)
        and isinstance(spec.featurizer, Linear | Polynomial | Custom)
    )


def _classification_conflicts(spec: RunSpec) -> Iterator[tuple[str, str]]:
    classes = f"The target {quoted(spec.target)} is fitted as classes"
    instead = 'or, if the target is a number, set "task": "regression".'
    if spec.family is not None:
        yield "family", "A `family` makes the task a regression. Leave it out, or leave `task` out."
    if isinstance(spec.solver, ClosedForm):
        yield (
            "solver.kind",
            f"{classes}, and classification has no `closed_form`. Use the solver `auto` or "
            f"`gradient_descent` {instead}",
        )
    if spec.intervals != "auto":
        yield "intervals", f"{classes}, which have no intervals. Leave `intervals` out {instead}"
    if spec.target_transform is not None:
        yield (
            "target_transform",
            f"{classes}, which have no log. Leave `target_transform` out {instead}",
        )


def _family_conflicts(spec: RunSpec, family: Family) -> Iterator[tuple[str, str]]:
    name = f"The family `{family.kind}`"
    if isinstance(spec.solver, ClosedForm) and not family.quadratic:
        yield (
            "solver.kind",
            f"{name} has a loss that is not quadratic, so it has no `closed_form`. Use the solver "
            "`auto`.",
        )
    if isinstance(spec.solver, GradientDescent) and not family.smooth:
        yield (
            "solver.kind",
            f"{name} has no derivative at its minimum, so `gradient_descent` cannot settle there. "
            "Use the solver `auto`, which reaches it exactly.",
        )
    if spec.target_transform is not None and family.link != "identity":
        yield (
            "target_transform",
            f"{name} already fits the {family.link} of the mean. Leave `target_transform` out.",
        )


def check_enough_rows(spec: RunSpec, rows: int) -> None:
    if spec.validation is None:
        return
    folds, holdout = spec.validation.folds, spec.validation.holdout
    if folds is not None and folds > rows:
        raise InvalidError(
            "too_few_rows",
            f"{folds:,} folds need as many rows, but there are only {rows:,}. Use fewer `folds`.",
            "validation.folds",
        )
    if holdout is not None and not 0 < int(rows * holdout + 0.5) < rows:
        raise InvalidError(
            "too_few_rows",
            f"A holdout of {holdout:g} of {rows:,} rows leaves none to fit, or none to judge. "
            "Change `holdout`, or use `folds`.",
            "validation.holdout",
        )


def check_initial(initial: Mapping[str, float], names: Sequence[str]) -> list[int]:
    """Returns the index of the feature that each starting value is for."""
    places = {name: place for place, name in enumerate(names)}
    indices = []
    for wanted in initial:
        name = match_name(wanted, places)
        if name is None:
            raise InvalidError(
                "unknown_feature",
                f"`initial` names {quoted(wanted)}, which is not a feature."
                f"{suggestion(wanted, names)} The features are {listed(names)}.",
                "solver.initial",
            )
        indices.append(places[name])
    return indices
