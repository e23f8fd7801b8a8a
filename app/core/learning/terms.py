"""Learns the terms' imputed means, levels and knots from the training rows, before any fit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, islice

import numpy as np

from app.core.data.batches import Batch
from app.core.data.rows import Rows
from app.core.design.finite import non_finite
from app.core.errors import InvalidError, listed, quoted, suggestion
from app.core.formula.expressions import (
    COMPARISONS,
    Call,
    Constant,
    Expression,
    Name,
    column_names,
    evaluate,
    keeps_gaps,
    numbers,
    spell,
)
from app.core.formula.factors import Category, Level, Number, Simple, Spline
from app.core.formula.featurizers import check_feature_count
from app.core.formula.knots import Knots
from app.core.formula.smooth import MAX_SMOOTH_LEVELS
from app.core.formula.terms import Term, categories, simple_factors, single, smooth_of, with_factors
from app.core.table import Column, Floats, Labels

KNOT_SAMPLE_ROWS = 200_000


def learn_terms(
    terms: Sequence[Term],
    imputed: Sequence[Column],
    rows: Rows,
    max_features: int,
    seed: int,
) -> list[Term]:
    """Returns the terms with everything filled in, apart from a network's layers."""
    if imputed:
        means = _means([one.name for one in imputed if one.type != "text"], rows)
        terms = with_factors(terms, lambda factor: _imputing(factor, means))
    blank = categories(terms)
    unsmoothed = {one.of for one in categories(term for term in terms if not smooth_of(term))}
    most = (
        max_features + 1
        if len(unsmoothed) == len(blank)
        else max(max_features + 1, MAX_SMOOTH_LEVELS)
    )
    levels = dict(zip((c.of for c in blank), count_levels(blank, rows, most), strict=True))
    for of, counts in levels.items():
        if of in unsmoothed:
            check_feature_count(len(counts) - 1, max_features, f", from the levels of {spell(of)}")
        elif len(counts) > MAX_SMOOTH_LEVELS:
            raise InvalidError(
                "too_many_features",
                f"{spell(of)} has more than {MAX_SMOOTH_LEVELS:,} levels, which is the most that "
                "a smooth takes. Leave it out, or merge its rare levels.",
            )
    splines = {factor for factor in simple_factors(terms) if isinstance(factor, Spline)}
    learned: dict[Simple, Simple] = {}
    if splines:
        columns = {name for spline in splines for name in column_names(spline.of)}
        sample = rows.sample(KNOT_SAMPLE_ROWS, seed, columns)
        learned = {
            spline: _with_knots(spline, numbers(spline.of, sample.frame)) for spline in splines
        }
    for factor in simple_factors(terms):
        if isinstance(factor, Category) and factor not in learned:
            learned[factor] = with_levels(factor, levels[factor.of])
    return (
        with_factors(terms, lambda factor: learned.get(factor, factor)) if learned else list(terms)
    )


def _means(names: list[str], rows: Rows) -> dict[str, float]:
    size = rows.size
    if not rows.selectors:
        return {name: rows.columns[name].mean or 0.0 for name in names}

    def sums(batch: Batch) -> Floats:
        totals = np.zeros((len(names), 2))
        for total, name in zip(totals, names, strict=True):
            values = numbers(Name(name), batch)
            if np.isnan(column_sum := values.sum()):
                values = values[~np.isnan(values)]
                column_sum = values.sum()
            total[:] = column_sum / size, len(values) / size
        return totals

    # Clipping to the column's range makes the mean of a constant column exactly that constant.
    return {
        name: float(np.clip(total / share, rows.columns[name].min, rows.columns[name].max))
        if share
        else 0.0
        for name, (total, share) in zip(names, np.sum(rows.map(sums), 0).tolist(), strict=True)
    }


def ranges_of(names: list[str], rows: Rows) -> Mapping[str, tuple[float | None, float | None]]:
    """Each column's minimum and maximum in these rows. One with only gaps may be left out."""
    if not rows.selectors or not names:
        return {name: (rows.columns[name].min, rows.columns[name].max) for name in names}

    def extremes(batch: Batch) -> Floats:
        """Each column's minimum and its negated maximum, so that `fmin` combines both."""
        return np.hstack(
            [
                [np.fmin.reduce(one, 1, initial=np.nan), -np.fmax.reduce(one, 1, initial=np.nan)]
                for one in batch.stacked(names)
            ]
        )

    ends = np.fmin.reduce(rows.map(extremes)).T.tolist()
    return {name: (low, -high) for name, (low, high) in zip(names, ends, strict=True) if low == low}


def _imputing(factor: Simple, means: Mapping[str, float]) -> Simple:
    """Returns the factor with its gaps filled by the `means`, unless gaps have their own effect."""

    def filled(expression: Expression) -> Expression:
        match expression:
            case Name(name) if name in means:
                return Call("impute", (expression, Constant(means[name])))
            case Call(function, arguments):
                call = Call(function, tuple(map(filled, arguments)))
                # A gap in text is a level of its own, which equals no other.
                # Numeric columns are wrapped by now, so a bare name is a column of text.
                of_text = any(isinstance(one, Name) for one in call.arguments)
                if function in COMPARISONS and of_text:
                    return Call("impute", (call, Constant(float(function == "!="))))
                return call
        return expression

    if isinstance(factor, Category) and keeps_gaps(factor.of):
        return factor
    if isinstance(factor, Knots) and keeps_gaps(factor.of):
        return replace(factor, takes_gaps=True)
    return replace(factor, of=filled(factor.of))


def count_levels(blank: Sequence[Category], rows: Rows, most: int) -> list[Counter[Level]]:
    """Counts each category's rows by level. Counting stops a little past `most` levels."""

    def count(of: Expression, batch: Batch) -> Counter[Level]:
        values = evaluate(of, batch)
        if isinstance(values, Labels):
            counts = np.bincount(values.codes + 1).tolist()
            used = compress(zip((None, *values.levels), counts, strict=False), counts)
            return Counter(dict(islice(used, most + 1)))
        ones, zeros = np.count_nonzero(values == 1), np.count_nonzero(values == 0)
        if ones + zeros == len(values):
            return +Counter[Level]({0.0: int(zeros), 1.0: int(ones)})
        finite = np.isfinite(values)
        distinct, counts = np.unique(values[finite] + 0.0, return_counts=True)
        by_level: Counter[Level] = Counter(
            dict(zip(distinct[: most + 1].tolist(), counts.tolist(), strict=False))
        )
        return by_level if finite.all() else by_level + Counter({None: np.count_nonzero(~finite)})

    def merge(totals: list[Counter[Level]], more: list[Counter[Level]]) -> list[Counter[Level]]:
        for total, counts in zip(totals, more, strict=True):
            if len(total) <= most:
                total.update(counts)
        return totals

    if not blank:
        return []
    totals = rows.reduce(lambda batch: [count(category.of, batch) for category in blank], merge)
    for category, total in zip(blank, totals, strict=True):
        if None in total and not keeps_gaps(category.of):
            label = f"category({spell(category.of)})"
            raise non_finite([single(Number(category.of), label)], rows)
    return totals


def with_levels(category: Category, counts: Counter[Level]) -> Category:
    """Returns the category with the counted levels in order, and with their shares of the rows."""
    levels = (*sorted(level for level in counts if level is not None), *[None] * (None in counts))
    if category.reference is not None and category.reference not in counts:
        known = [category.spell_level(level) for level in levels]
        wanted = category.spell_level(category.reference)
        raise InvalidError(
            "unknown_category",
            f"No training row has the reference level {quoted(wanted)} of {spell(category.of)}."
            f"{suggestion(wanted, known)} Its levels are {listed([*map(quoted, known)], 10)}.",
            "featurizer.features",
        )
    total = counts.total()
    shares = tuple(counts[level] / total for level in levels)
    # A single level stays as a feature, so that it is reported like any other constant feature.
    return replace(
        category, levels=levels, shares=shares, skip_first=category.skip_first and len(levels) > 1
    )


def _with_knots(spline: Spline, values: Floats) -> Spline:
    """Places a spline's knots at evenly spaced quantiles of the `values`."""
    values = np.sort(values[np.isfinite(values)])
    knots = _quantiles(values if len(values) else np.zeros(1), spline.width - 1)
    # Ties can make quantiles coincide. Those of two or more distinct values never do.
    if not (np.diff(knots) > 0).all() and len(values):
        knots = _quantiles(np.unique(values), len(knots))
    if not (np.diff(knots) > 0).all():
        knots = np.linspace(knots[0], knots[0] + max(1, abs(knots[0])), len(knots))
    return replace(spline, knots=tuple(knots.tolist()))


def _quantiles(ordered: Floats, count: int) -> Floats:
    """Returns `count` evenly spaced quantiles. `np.quantile` would sort the values again."""
    places = np.linspace(0, len(ordered) - 1, count)
    below, above = ordered[places.astype(int)], ordered[np.ceil(places).astype(int)]
    return np.asarray(below + (above - below) * (places % 1))
