"""Formats results as text for people."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from ..results import (
    Coefficient,
    Dataset,
    DefaultInputs,
    Drift,
    Effect,
    Evaluation,
    Model,
    Note,
    Run,
    Segment,
    ValueCounts,
    WeakSpot,
    Worker,
)
from .effects import effects_table, shortened, smooth_name, smooths_table
from .text import cell, filled_columns, one_line, p_value, rounded, table

# `--penalty auto` tries a hundred candidates, which would push the coefficients off the screen.
MAX_CANDIDATES = 12
MAX_DRIFT = 20
_SCORES = {"regression": ["r2", "rmse"], "classification": ["accuracy", "log_loss"]}


def model_report(
    model: Model,
    effects: list[Effect],
    run: Run | None = None,
    notes: Iterable[Note] = (),
    whole: bool = False,
) -> str:
    target = f"{model.target_transform}({model.target})" if model.target_transform else model.target
    state = "live" if model.live else f"not live: `fitline promote {model.ref}` makes it so"
    heading = [f"{model.ref} ({state})", f"{model.task} of {one_line(target)}"]
    if model.family and not model.classes and model.family["kind"] != "gaussian":
        heading[1] += ", " + ", ".join(
            f"{'family' if name == 'kind' else name} {cell(value)}"
            for name, value in model.family.items()
        )
    if model.offset:
        heading[1] += f", with the offset {one_line(model.offset)}"
    if model.classes:
        heading[1] += f", with classes {', '.join(map(cell, model.classes))}"
        if len(model.classes) == 2:
            heading.append(f"coefficients are on the log odds of {cell(model.classes[1])}")
            heading[-1] += f", which is picked from a probability of {cell(model.threshold)}"
    if model.monotone:
        heading.append(", ".join(f"{way} in {one_line(x)}" for x, way in model.monotone.items()))
    if model.absorb:
        absorbed = (f"{one_line(one.name)} ({one.levels:,} levels)" for one in model.absorb)
        heading.append(f"absorbing {', '.join(absorbed)}")
    if model.cluster and model.clusters:
        names = model.cluster if isinstance(model.cluster, str) else " and ".join(model.cluster)
        heading.append(f"errors clustered by {one_line(names)} ({model.clusters:,})")
    if model.intervals == "calibrated":
        heading.append("prediction intervals calibrated on unseen rows")
    if penalty := model.penalty:
        heading.append(
            f"penalty of strength {cell(penalty.strength)}, l1_ratio {cell(penalty.l1_ratio)}"
        )
    if run:
        steps = f", {run.iterations:,} iterations" if run.iterations else ""
        heading.append(f"run {run.id} on dataset {model.dataset}{steps}")
        heading += filter(None, [_promotion(run)])
    plain = [one for one in model.coefficients if not smooth_name(one)]
    coefficients, footnote = (plain, "") if whole else shortened(plain)
    metrics = {"training": model.metrics, "validation": model.validation_metrics}
    return _sections(
        "\n".join(heading),
        effects_table(effects, whole),
        _coefficients(coefficients) + footnote,
        smooths_table(model, whole),
        _metrics_table({name: values for name, values in metrics.items() if values}),
        _backtest(model) if model.backtest else "",
        _candidates(run) if run else "",
        _notes(notes, dict.fromkeys([*(run.warnings if run else []), *model.warnings])),
    )


def _backtest(model: Model) -> str:
    def written(time: float | datetime) -> str:
        if isinstance(time, float):
            return f"{time:.15g}"
        return f"{time:%Y-%m-%d %H:%M}".removesuffix(" 00:00")

    names = ["rmse", "mae"] if model.task == "regression" else _SCORES[model.task]
    rows = [
        [
            written(fold.first),
            written(fold.last),
            fold.rows,
            *map(fold.metrics.get, names),
            fold.coverage,
        ]
        for fold in model.backtest or ()
    ]
    headings = ["backtest from", "to", ">rows", *(f">{name}" for name in names), ">90% coverage"]
    return table(headings, rows)


def _coefficients(coefficients: list[Coefficient]) -> str:
    columns: dict[str, list[Any]] = {
        "class": [each.label for each in coefficients],
        "feature": [each.name for each in coefficients],
        ">estimate": [each.estimate for each in coefficients],
        ">ratio": [rounded(each.ratio, 4) for each in coefficients],
        ">std error": [each.std_error for each in coefficients],
        ">statistic": [rounded(each.statistic, 4) for each in coefficients],
        ">p value": [p_value(each.p_value) for each in coefficients],
        ">95% lower": [each.ci_lower for each in coefficients],
        ">95% upper": [each.ci_upper for each in coefficients],
    }
    return filled_columns(columns)


def _candidates(run: Run) -> str:
    tried, footnote = run.candidates or [], ""
    if len(tried) > MAX_CANDIDATES:
        footnote = f"\nthe best {MAX_CANDIDATES} of {len(tried)} candidates"
        fitted = [each for each in tried if each.validation_cost is not None]
        tried = sorted(fitted, key=lambda each: each.validation_cost or 0)[:MAX_CANDIDATES]
    columns: dict[str, list[Any]] = {
        ">degree": [each.degree for each in tried],
        ">strength": [each.strength for each in tried],
        ">validation cost": [each.validation_cost for each in tried],
    }
    return filled_columns(columns) + footnote if tried else ""


def evaluation_report(evaluation: Evaluation) -> str:
    metrics, drift = evaluation.metrics, evaluation.drift or []
    rows = [[each.input, f"{each.psi:.3f}", _largest_move(each)] for each in drift[:MAX_DRIFT]]
    footnote = f"\nthe {MAX_DRIFT} largest of {len(drift):,}" * (len(drift) > MAX_DRIFT)
    has_no_rows = any(note.code == "no_rows" for note in evaluation.warnings)
    no_metrics = "" if has_no_rows else "no metrics: the dataset has no target"
    return _sections(
        _metrics_table({"value": metrics}) if metrics else no_metrics,
        _segments_table(evaluation.segments) if evaluation.segments else "",
        _weak_spots(evaluation.weak_spots) if metrics and evaluation.weak_spots is not None else "",
        table(["input", ">drift (psi)", "largest move"], rows) + footnote if rows else "",
        _notes([], evaluation.warnings),
    )


def _largest_move(drift: Drift) -> str:
    moved = max(drift.bins, key=lambda one: abs(one.now - one.training), default=None)
    if moved is None or abs(moved.now - moved.training) < 0.01:
        return ""
    return f"{moved.bin}: {moved.training:.0%} to {moved.now:.0%}"


def _segments_table(segments: list[Segment]) -> str:
    columns: dict[str, list[Any]] = {
        "segment": [each.segment for each in segments],
        ">rows": [each.rows for each in segments],
    }
    if not isinstance(segments[0].predicted, dict):
        columns[">actual"] = [each.actual for each in segments]
        columns[">predicted"] = [each.predicted for each in segments]
    metrics = [_flattened(each.metrics or {}) for each in segments]
    error = "mae (target's units)" if "mae (target's units)" in metrics[0] else "mae"
    for name in ("bias", error, "coverage", "log_loss", "accuracy", "auc"):
        columns[f">{name}"] = [each.get(name) for each in metrics]
    return filled_columns(columns)


def _weak_spots(spots: list[WeakSpot]) -> str:
    columns: dict[str, list[Any]] = {
        "weak spot": [each.by for each in spots],
        "segment": [each.segment for each in spots],
        "class": [each.label for each in spots],
        ">rows": [each.rows for each in spots],
        ">actual": [each.actual for each in spots],
        ">predicted": [each.predicted for each in spots],
    }
    return filled_columns(columns) if spots else "no weak spots: no segment is clearly biased"


def _flattened(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each metric in the target's units a row of its own."""
    own = {name: value for name, value in metrics.items() if name != "in_target_units"}
    restored = metrics.get("in_target_units", {})
    return own | {f"{name} (target's units)": value for name, value in restored.items()}


def _metrics_table(sets: Mapping[str, Mapping[str, object]]) -> str:
    sets = {name: _flattened(metrics) for name, metrics in sets.items()}
    names = [name for name in next(iter(sets.values())) if name != "confusion"]
    rows = [[name, *(metrics.get(name) for metrics in sets.values())] for name in names]
    return table(["metric", *(f">{name}" for name in sets)], rows)


def dataset_report(dataset: Dataset) -> str:
    named = f" ({one_line(dataset.name)})" if dataset.name else ""
    headings = ["column", "type", ">missing", ">min", ">mean", ">max", ">levels"]
    rows = [
        [each.name, each.type, each.missing, each.min, each.mean, each.max, each.distinct]
        for each in dataset.columns
    ]
    heading = f"dataset {dataset.id}{named}, {dataset.rows:,} rows"
    return _sections(heading, table(headings, rows), _notes(dataset.notes, []))


def values_table(counts: ValueCounts) -> str:
    rows = [[str(one.value), one.rows] for one in counts.values]
    return table(["value", ">rows" if counts.exact else ">rows, at least"], rows)


def inputs_report(found: DefaultInputs) -> str:
    rows = [[name, "yes"] for name in found.inputs]
    rows += [[name, f"no ({reason})"] for name, reason in found.skipped.items()]
    return _sections(table(["column", "input"], rows), _notes([], found.warnings))


def run_report(run: Run) -> str:
    error = f"error: {one_line(run.error.detail)} ({run.error.code})" if run.error else ""
    return _sections(
        runs_table([run]), _promotion(run), _candidates(run), _notes([], run.warnings), error
    )


def _promotion(run: Run) -> str:
    if run.promotion is None:
        return ""
    return f"{'not ' * (not run.promotion.promoted)}promoted: {one_line(run.promotion.reason)}"


def promotion_report(model: Model) -> str:
    state = "is live" if model.live else "was not promoted"
    return _sections(f"{model.ref} {state}", _notes([], model.warnings))


def datasets_table(datasets: Iterable[Dataset]) -> str:
    rows = [[one.id, one.name, one.rows, len(one.columns), one.created_at] for one in datasets]
    return table(["id", "name", ">rows", ">columns", "created"], rows)


def runs_table(runs: Iterable[Run]) -> str:
    rows = [
        [run.id, _status(run), run.model, run.spec["target"], run.cost, run.created_at]
        for run in runs
    ]
    return table(["id", "status", "model", "target", ">cost", "created"], rows)


def _status(run: Run) -> str:
    if run.status == "running":
        return f"running ({run.progress:.0%})"
    return f"failed ({run.error.code})" if run.status == "failed" and run.error else run.status


def workers_table(workers: Iterable[Worker]) -> str:
    workers = list(workers)
    rows = [
        [one.id, one.status, one.trainers, " ".join(one.runs), one.last_seen_at] for one in workers
    ]
    problems = [one_line(f"{one.id}: {one.problem.detail}") for one in workers if one.problem]
    return _sections(table(["id", "status", ">trainers", "runs", "last seen"], rows), *problems)


def models_table(models: Iterable[Model]) -> str:
    rows = [
        [one.ref, "live" * one.live, one.target, one.metrics["rows"], _score(one), one.created_at]
        for one in models
    ]
    return table(["model", "live", "target", ">rows", "score", "created"], rows)


def _score(model: Model) -> str:
    metrics: Mapping[str, Any] = model.validation_metrics or model.metrics
    names = ["d2", "mae"] if "d2" in metrics else _SCORES[model.task]
    scores = [f"{name} {cell(metrics[name])}" for name in names]
    return f"{', '.join(scores)} ({'validation' if model.validation_metrics else 'training'})"


def _notes(notes: Iterable[Note], warnings: Iterable[Note]) -> str:
    return "\n".join(
        f"{kind}: {one_line(note.detail)} ({note.code})"
        for kind, some in [("note", notes), ("warning", warnings)]
        for note in some
    )


def _sections(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))
