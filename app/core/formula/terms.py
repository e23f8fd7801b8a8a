"""Terms: the one form that every featurizer compiles to, and that a model stores."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Annotated, TypeAlias, cast

import numpy as np
from pydantic import Field

from app.core.errors import InvalidError
from app.core.formula.expressions import Expression, Name, column_names, spell
from app.core.formula.factors import Category, Fourier, Network, Number, Simple, Spline
from app.core.formula.smooth import Margin, Smooth
from app.core.table import Ints, Mask

Factor: TypeAlias = Annotated[
    Number | Category | Spline | Fourier | Network | Smooth, Field(discriminator="kind")
]
TermLabels: TypeAlias = tuple[tuple[str, bool], ...]


@dataclass(frozen=True)
class Term:
    """A product of factors. It has one feature for each way to choose a row from every factor.

    `labels` are the pieces of the features' names. Each comes with a flag that says whether the
    next factor other than a `Number` adds a suffix to it, as `zip` becomes `zip=98002`.
    """

    factors: tuple[Factor, ...]
    labels: TermLabels

    @property
    def number(self) -> Number | None:
        """The term's only factor, if that is a number. Most terms of a wide model are such."""
        factors = self.factors
        return factors[0] if len(factors) == 1 and type(factors[0]) is Number else None

    @cached_property
    def width(self) -> int:
        return math.prod([factor.width for factor in self.factors])

    @cached_property
    def inputs(self) -> list[str]:
        if (number := self.number) and isinstance(number.of, Name):
            return [number.of.name]
        return input_names((self,))

    def names(self) -> list[str]:
        if len(self.labels) == 1 and not self.labels[0][1]:
            return [self.labels[0][0]]
        wide = iter([factor for factor in self.factors if not isinstance(factor, Number)])
        pieces = [
            [label + suffix for suffix in next(wide).suffixes()] if suffixed else [label]
            for label, suffixed in self.labels
        ]
        return ["*".join(choice) for choice in product(*pieces)]

    def times(self, other: "Term") -> "Term":
        return Term(self.factors + other.factors, self.labels + other.labels)


INTERCEPT = Term((), (("intercept", False),))


def single(factor: Factor, label: str) -> Term:
    """A term of one factor."""
    return Term((factor,), ((label, not isinstance(factor, Number)),))


def feature_names(terms: Sequence[Term]) -> list[str]:
    """Names every feature. A name that is taken gets a number, as in `a*b (2)`."""
    names: dict[str, None] = {}
    for term in terms:
        for name in term.names():
            unique, copies = name, 1
            while unique in names:
                unique = f"{name} ({(copies := copies + 1)})"
            names[unique] = None
    return list(names)


def feature_count(terms: Iterable[Term]) -> int:
    return sum(term.width for term in terms)


def owners(terms: Sequence[Term]) -> Ints:
    """For each feature, the place of its term."""
    return np.repeat(np.arange(len(terms)), [term.width for term in terms])


def terms_with(terms: Sequence[Term], features: Mask) -> list[Term]:
    return [terms[place] for place in np.unique(owners(terms)[features])]


def simple_factors(terms: Iterable[Term]) -> Iterator[Simple]:
    """Yields every factor, with a network or a smooth replaced by its inputs."""
    for term in terms:
        for factor in term.factors:
            if isinstance(factor, Smooth):
                yield from factor.margins
            elif isinstance(factor, Network):
                yield from factor.inputs
            else:
                yield factor


def multiplied_numbers(terms: Iterable[Term]) -> set[Number]:
    """The numbers that are factors of some product."""
    products = [term.factors for term in terms if len(term.factors) > 1]
    return {one for factors in products for one in factors if isinstance(one, Number)}


def smooth_of(term: Term) -> Smooth | None:
    """A smooth is never multiplied, so it is its term's only factor."""
    return term.factors[0] if term.factors and isinstance(term.factors[0], Smooth) else None


def categories(terms: Iterable[Term]) -> list[Category]:
    return list({f.of: f for f in simple_factors(terms) if isinstance(f, Category)}.values())


def networks_in(terms: Iterable[Term]) -> list[Network]:
    return [factor for term in terms for factor in term.factors if isinstance(factor, Network)]


def input_names(terms: Iterable[Term]) -> list[str]:
    return [*{name: None for one in simple_factors(terms) for name in column_names(one.of)}]


def with_factors(terms: Iterable[Term], change: Callable[[Simple], Simple]) -> list[Term]:
    """The terms with `change` applied to each simple factor. It must keep the factor's kind."""

    def changed(factor: Factor) -> Factor:
        if isinstance(factor, Smooth):
            margins = cast(tuple[Margin, ...], tuple(map(change, factor.margins)))
            return replace(factor, margins=margins)
        if not isinstance(factor, Network):
            return cast(Factor, change(factor))
        inputs = [new for new in map(change, factor.inputs) if isinstance(new, Number | Category)]
        return replace(factor, inputs=tuple(inputs))

    return [Term(tuple(map(changed, term.factors)), term.labels) for term in terms]


def unshifted(terms: Iterable[Term]) -> list[Term]:
    """The terms without their centres and scales, which is how their names describe them."""
    return [
        Term(tuple(Number(f.of) if isinstance(f, Number) else f for f in term.factors), term.labels)
        for term in terms
    ]


def with_reference_levels(terms: Sequence[Term], only_named: bool = False) -> list[Term]:
    """Leaves out a category's reference level wherever the other terms already span it.

    All of `zip`'s indicators add up to the intercept, and all of `sqft*zip`'s to `sqft`. A penalty
    can tell such levels apart, so a penalized fit leaves out `only_named` references.
    """
    if not categories(terms):
        return list(terms)

    def key(factors: Iterable[Factor]) -> frozenset[tuple[Factor, int]]:
        return frozenset(Counter(factors).items())

    spanned = {key(term.factors) for term in terms}
    result = []
    for term in terms:
        factors = list(term.factors)
        for place, factor in enumerate(term.factors):
            if isinstance(factor, Category):
                other_factors = key(term.factors[:place] + term.factors[place + 1 :])
                has_reference = factor.reference is not None or not only_named
                factors[place] = replace(
                    factor, skip_first=has_reference and other_factors in spanned
                )
                spanned.add(other_factors)
        result.append(Term(tuple(factors), term.labels))
    return result


def with_named_references(terms: Sequence[Term]) -> list[Term]:
    """Applies a reference level that is named once to every use of that category."""
    named: dict[Expression, str | float] = {}
    for one in simple_factors(terms):
        if not isinstance(one, Category) or one.reference is None:
            continue
        if named.setdefault(one.of, one.reference) != one.reference:
            detail = f"category({spell(one.of)}) is given two reference levels. Name just one."
            raise InvalidError("invalid_expression", detail, "featurizer.features")

    def referenced(one: Simple) -> Simple:
        return replace(one, reference=named.get(one.of)) if isinstance(one, Category) else one

    return list(dict.fromkeys(with_factors(terms, referenced))) if named else list(terms)
