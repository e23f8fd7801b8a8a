"""Infers what the weights mean when a run gives no `weight_kind`.

The kind changes the estimates of a Huber fit, and how much detail a smooth gets. Other estimates
stay the same. The standard errors can differ by any factor, so a kind that makes them small is
chosen only when the rows show that it is right.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.errors import InvalidError, Note, quoted
from app.core.families.glm import GeneralizedLinear
from app.core.families.proportion import Proportion
from app.core.formula.expressions import Name, numbers
from app.core.reports import WeightKind
from app.core.request.duplicates import notes_of_counted_copies
from app.core.request.plan import Plan, plan_inputs
from app.core.request.spec import ClosedForm
from app.core.table import Frame, Ints, Mask, numbered

# A long table is searched for repeated rows in a sample of about this many cells.
_SAMPLED_CELLS = 2_000_000
# A table with no identical rows is read as a frequency table if a table of individuals would be
# expected to have this many identical pairs. It would then have none only once in 20,000 times.
_EXPECTED_PAIRS = 10
# A file may have rounded its shares to one of these numbers of decimals.
_SHARE_DECIMALS = range(2, 7)
# Rounded shares count as evidence of trials if other targets would pass once in 20,000 tables.
_MAX_LOG_CHANCE = -10

_READINGS: dict[WeightKind, str] = {
    "frequency": "are read as numbers of identical cases, because the table lists each combination "
    'of values once. If they are survey weights, set "weight_kind": "sampling", or the standard '
    "errors will be far too small.",
    "sampling": "are read as survey weights, so only their relative sizes matter. If each row "
    'stands for that many identical cases, set "weight_kind": "frequency" for smaller standard '
    "errors.",
    "precision": "are read as precisions, so a row of weight 2 has half the variance. If they "
    'count identical cases, set "weight_kind": "frequency". For survey weights, set it to '
    '"sampling".',
}
_TRIALS = (
    "are read as numbers of trials, because they turn every target into a whole number of "
    "successes. The family is therefore `binomial`. For least squares, name the family `gaussian`."
)


def with_weight_kind(plan: Plan, usable: Rows) -> Plan:
    """The plan with its kind of weights, and a warning if another reading is plausible."""
    response, kind = plan.response, plan.request.weight_kind
    if (name := response.weights) is None:
        return plan
    column, weights = usable.columns[name], Name(name)
    are_whole = column.whole or _holds(usable, lambda rows: numbers(weights, rows) % 1 == 0)
    if kind == "frequency" and not are_whole:
        raise InvalidError(
            "invalid_weights",
            f"Frequency weights count cases, but {quoted(name)} has values that are not whole "
            'numbers. Use the `weight_kind` "sampling" or "precision".',
            "weight_kind",
        )
    reading, notes = None, []
    if kind == "frequency" and plan.can_memorize:
        notes = notes_of_counted_copies(usable, response.target, name)
        kind = "sampling" if notes else kind
    if kind in (None, "precision") and are_whole and _are_trials(plan, usable):
        response, kind, reading = replace(response, family=Proportion()), "precision", _TRIALS
    elif kind is None and are_whole and column.max == 1:
        kind = "precision"  # Weights of 0 and 1 only select rows, so every kind gives one answer.
    elif kind is None:
        kind = _inferred_kind(plan, usable, are_whole)
        is_ambiguous = kind != "precision" or are_whole or _has_discrete_target(plan, usable)
        if is_ambiguous and not (kind == "precision" and isinstance(response.family, Proportion)):
            reading = _READINGS[kind]
    notes += [Note("weights_inferred", f"The weights {quoted(name)} {reading}")] if reading else []
    family = None if response.classes else response.family
    return replace(
        plan,
        spec=plan.spec.model_copy(update={"weight_kind": kind, "family": family}),
        response=replace(response, weight_kind=kind),
        warnings=[*plan.warnings, *notes],
    )


def _inferred_kind(plan: Plan, usable: Rows, are_whole: bool) -> WeightKind:
    is_discrete = _has_discrete_target(plan, usable)
    if isinstance(plan.response.family, Proportion) and not is_discrete:
        return "precision"
    if are_whole and _is_frequency_table(plan, usable):
        return "frequency"
    # A run that asks for classical errors has ruled out sampling weights.
    is_classical = plan.request.asks_for_classical_errors
    return "sampling" if is_discrete and not is_classical else "precision"


def _has_discrete_target(plan: Plan, usable: Rows) -> bool:
    """Whether each target is one class or one count, whose variance no weight can reduce."""
    response, family = plan.response, plan.response.family
    has_fixed_dispersion = isinstance(family, GeneralizedLinear) and not family.estimates_dispersion
    return bool(response.classes) or (has_fixed_dispersion and _has_whole_targets(plan, usable))


def _has_whole_targets(plan: Plan, usable: Rows) -> bool:
    return _holds(usable, lambda rows: plan.response.observed(rows) % 1 == 0)


def _are_trials(plan: Plan, usable: Rows) -> bool:
    """Whether a run that names no family has successes over its weights as the target."""
    request, response = plan.request, plan.response
    needs_least_squares = isinstance(request.solver, ClosedForm) or request.intervals == "classical"
    if request.family or response.classes or response.log or response.offset or needs_least_squares:
        return False

    def are_shares(rounding: float) -> bool:
        """Whether every target, times its weight, is a whole number to within its rounding."""

        def is_share(rows: Batch) -> Mask:
            y, trials = response.observed(rows), numbers(weights, rows)
            distances = abs(y * trials - (y * trials).round())
            # A file may also cut the decimals off, which doubles the error.
            cut_off = np.minimum(1e-6 * trials, 0.01)
            slack = np.maximum(cut_off, rounding * trials)
            return np.asarray(Proportion().takes(y) & (distances <= slack))

        return _holds(usable, is_share)

    def log_chance(rows: Batch) -> float:
        """The log of the chance that arbitrary targets would all pass as rounded shares."""
        chances = 2 * rounding * numbers(weights, rows)
        return float(
            np.log(chances[(response.observed(rows) % 1 != 0) & (chances > 0)].clip(0, 1)).sum()
        )

    def are_rounded(decimals: int) -> bool:
        return _holds(usable, lambda rows: (y := response.observed(rows)).round(decimals) == y)

    weights = Name(str(response.weights))
    rounding = 0.51 / 10 ** next(filter(are_rounded, _SHARE_DECIMALS), _SHARE_DECIMALS[-1])
    if not are_shares(rounding) or _has_whole_targets(plan, usable):
        return False
    # With a million trials any target passes as a rounded share, so chance must be ruled out.
    return are_shares(0) or sum(usable.map(log_chance)) < _MAX_LOG_CHANCE


def _holds(rows: Rows, condition: Callable[[Batch], Mask]) -> bool:
    """Whether the condition holds in every row. The first chunk usually shows that it does not."""
    first = replace(rows, only=[0], known_counts=None)
    return all(all(one.map(lambda batch: bool(condition(batch).all()))) for one in (first, rows))


def _is_frequency_table(plan: Plan, usable: Rows) -> bool:
    """Whether rows with the same inputs always differ in their target, as in a cross-tabulation.

    Individuals who share their inputs would often share their target too. The model may use only
    some of a table's dimensions, so all the default inputs are tried as well as its own.
    """
    table, target = usable.table, plan.response.target
    model_inputs = [one.name for one in (*plan.inputs, *plan.groupings)]
    default_names = [one.name for one in plan_inputs(plan.request, table, plan.max_features).inputs]
    columns = {
        one.name: one
        for one in table.columns
        if one.name in {*model_inputs, *default_names, target}
    }
    rows = Rows(table, columns, usable.workers, usable.progress)
    frame = rows.sample(max(_SAMPLED_CELLS // len(columns), 1_000), plan.spec.seed).frame
    outcomes = numbered(frame[target])[1].astype(np.int64)
    # Two individuals share their target with this probability, if it is independent of the inputs.
    match_probability = _pairs(outcomes) / max(len(outcomes) * (len(outcomes) - 1) / 2, 1)
    for names in (model_inputs, model_inputs + default_names):
        patterns = _patterns(frame, {*names} - {plan.response.weights}, len(outcomes))
        if _pairs(patterns * len(outcomes) + outcomes):
            continue
        # A table of classes that has only a few rows cannot reach the expected number of pairs.
        is_mostly_paired = (np.bincount(patterns)[patterns] > 1).mean() > 0.5
        if match_probability * _pairs(patterns) >= _EXPECTED_PAIRS or (
            plan.response.classes and is_mostly_paired
        ):
            return True
    return False


def _patterns(frame: Frame, names: Iterable[str], rows: int) -> Ints:
    """A code for each row's combination of values in these columns."""
    codes = np.zeros(rows, np.int64)
    for name in names:
        codes = np.unique(codes * rows + numbered(frame[name])[1], return_inverse=True)[1]
        if codes.max() == rows - 1:
            break
    return codes


def _pairs(codes: Ints) -> float:
    """The number of pairs of rows that share a code."""
    counts = np.unique(codes, return_counts=True)[1]
    return float(counts @ (counts - 1) / 2)
