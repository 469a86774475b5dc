"""A model's rows as the estimator sees them: parts, each a prepared model of whole clusters.

Whatever a fit needs of the rows is a function of one part, then a combination of the results.
A model in memory is the case of one part.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._checks import Integers
from ..likelihood.calculus import Calculus, Differentiator
from ..likelihood.layout import Layout
from ..likelihood.likelihood import Likelihood

Result = TypeVar("Result")
Kept = Any
"""A value for each part, which stays with that part."""


class Census(NamedTuple):
    """`rows` are by outcome, and `sample_size` is their weighted number."""

    clusters: int
    counted_clusters: int  # those whose weight is not 0
    inner_clusters: int
    weight: float
    rows: Integers
    sample_size: float


class Sample(ABC):
    """The outcomes of `layout` say where the columns are. Only the parts have the rows."""

    layout: Layout
    calculus: Calculus
    weighted: bool

    @abstractmethod
    def each(self, function: Callable[..., Result], *kept: Kept, **arguments: Any) -> list[Result]:
        """``function(part, *kept, **arguments)`` for every part, in a fixed order."""

    @abstractmethod
    def keep(self, function: Callable[..., Any], *kept: Kept, **arguments: Any) -> Kept:
        """The same, for results as large as the parts."""

    @abstractmethod
    def joined(self, integrators: Kept) -> Differentiator:
        """One integrator from that of each part."""

    @abstractmethod
    def whole(self, purpose: str) -> Likelihood:
        """The model with all the rows, or an error if they are not in this process."""

    def total(self, function: Callable[..., Any], *kept: Kept, **arguments: Any) -> list[Any]:
        """The sum over the parts of each item that the function returns."""
        return [sum(own) for own in zip(*self.each(function, *kept, **arguments), strict=True)]

    @cached_property
    def census(self) -> Census:
        return Census(*self.total(_census))


class LocalSample(Sample):
    def __init__(self, model: Likelihood) -> None:
        self.model, self.layout, self.calculus = model, model._layout, model._calculus
        self.weighted = model.weights is not None

    def each(self, function: Callable[..., Result], *kept: Kept, **arguments: Any) -> list[Result]:
        return [function(self.model, *kept, **arguments)]

    def keep(self, function: Callable[..., Any], *kept: Kept, **arguments: Any) -> Kept:
        return function(self.model, *kept, **arguments)

    def joined(self, integrators: Kept) -> Differentiator:
        only: Differentiator = integrators
        return only

    def whole(self, purpose: str) -> Likelihood:
        return self.model


def _census(part: Likelihood) -> Census:
    outcomes, integrator, weights = part._layout.outcomes.values(), part._integrator, part.weights
    clusters = len(part.groups)
    return Census(
        clusters,
        clusters if weights is None else int(np.count_nonzero(weights)),
        0 if part.inner_groups is None else len(part.inner_groups),
        clusters if weights is None else float(weights.sum()),
        np.array([outcome.rows for outcome in outcomes]),
        sum(
            integrator.total(np.diff(starts) * (outcome.rows / len(outcome.y)))
            for outcome, starts in zip(outcomes, integrator.starts, strict=True)
        ),
    )
