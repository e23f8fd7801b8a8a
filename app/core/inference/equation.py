"""Writes a model as an equation, with enough digits to reproduce its predictions."""

import re

import numpy as np

from app.core.fit.result import Fit
from app.core.formula.expressions import BINARY, Call, Constant, spell
from app.core.formula.factors import Number
from app.core.formula.terms import Term
from app.core.linalg.matrices import lengths_of
from app.core.table import Floats, Ints

_DIGITS = 6
_MOST_DIGITS = 17


def equation(fit: Fit) -> str:
    """The inputs are centred if the terms would otherwise cancel beyond double precision."""
    problem, smooths = fit.problem, [term.labels[0][0] for term in fit.served.smooths]
    coefficients, shifted = (one[:, : problem.basis.width] for one in (fit.named, fit.shifted))
    rows, names = problem.r_factor.kept_rows, problem.names
    spreads = lengths_of(shifted @ rows[problem.intercept :].T, 1)[:, None]
    digits = _digits(coefficients, problem.uncentred_lengths, spreads)
    # Brackets keep `2*(a + b)` and `2*(frame=steel)` from reading as something else.
    factors = [f"*({name})" if re.search(r"[-+<>=]", name) else f"*{name}" for name in names]
    if (
        digits.max() > _MOST_DIGITS
        and (centred := _digits(shifted, lengths_of(rows, 0), spreads)).max() < digits.max()
    ):
        coefficients, digits = shifted, centred
        factors = [name for term in problem.basis.terms for name in _centred(term)]
    if problem.intercept:
        factors[0] = ""
    more = [f"effect({one.name})" for one in fit.level_effects]
    more += [spell(problem.response.offset, BINARY["*"])] if problem.response.offset else []
    lines = []
    for side, row, row_digits in zip(_left_sides(fit), coefficients, digits, strict=True):
        parts = zip(
            row.tolist(), np.minimum(row_digits, _MOST_DIGITS).tolist(), factors, strict=True
        )
        terms = " + ".join([f"{b:.{n}g}{factor}" for b, n, factor in parts if b] + smooths + more)
        lines.append(f"{side} = {terms.replace(' + -', ' - ') or 0}")
    return "; ".join(lines)


def _digits(coefficients: Floats, lengths: Floats, spreads: Floats) -> Ints:
    """A coefficient gains a digit for each tenfold by which its term exceeds the fit's spread."""
    ratios = np.abs(coefficients) * lengths / np.where(spreads > 0, spreads, np.inf)
    return np.asarray(_DIGITS + np.log10(np.clip(np.nan_to_num(ratios), 1, 1e99)), int)


def _centred(term: Term) -> list[str]:
    """The names of a term's features, with the centres and scales that they are computed with."""
    numbers, wide = [], []
    for factor in term.factors:
        if isinstance(factor, Number):
            less = Call("-", (factor.of, Constant(factor.centre))) if factor.centre else factor.of
            scaled = less if factor.scale == 1 else Call("*", (less, Constant(factor.scale)))
            numbers.append(spell(scaled, BINARY["^"] + 1))
        else:
            wide.append(factor)
    powers = "".join(
        f"*{one}" + f"^{numbers.count(one)}" * (numbers.count(one) > 1)
        for one in dict.fromkeys(numbers)
    )
    rest = Term(tuple(wide), tuple(label for label in term.labels if label[1]))
    return [powers + f"*({name})" * bool(name) for name in rest.names()]


def _left_sides(fit: Fit) -> list[str]:
    response, labels = fit.problem.response, fit.problem.response.label_names
    if not labels:
        fitted = f"log({response.target})" if response.log else response.target
        return [fitted if (link := fit.family.link) == "identity" else f"{link}(mean({fitted}))"]
    if len(fit.named) == len(labels):
        return [f"score({response.target}={label})" for label in labels]
    reference = f"P({response.target}={labels[0]})"
    return [f"log(P({response.target}={label}) / {reference})" for label in labels[1:]]
