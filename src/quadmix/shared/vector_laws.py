"""This module treats the outcome and the response of a shared-effect law alike."""

import itertools
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._checks import Booleans, Floats, Integers, require
from ..quadrature.factors import require_defined
from .conditionals import Conditional, CustomConditional, Support, sum_counted, typical_value

MAX_LISTED = 2**20
_BINARY = np.array([0.0, 1.0])
_SAMPLING_POINTS = 2**18


class Vectors(NamedTuple):
    """Vectors hold a batch of `values`, the entries that count, and the rows that cannot occur."""

    values: Floats
    counted: Booleans
    impossible: Booleans


def _is_binary(support: str | Floats) -> bool:
    return not isinstance(support, str) and bool(np.isin(support, _BINARY).all())


class VectorLaw:
    """A VectorLaw is the conditional law of the outcome or of the response, of whichever kind."""

    def __init__(
        self, name: str, law: Any, visits: int, effects: int, monotone: bool = False
    ) -> None:
        if not isinstance(law, Conditional | CustomConditional):
            if not callable(law):
                raise TypeError(
                    f"{name} must be a quadmix.Conditional, a CustomConditional or a function, "
                    f"not {law!r:.60}"
                )
            law = CustomConditional(law)
        if isinstance(law, Conditional):
            if law.z.shape[1] != effects:
                raise ValueError(
                    f"the {name}'s z has {law.z.shape[1]} columns, but mixing has {effects} "
                    "effects; give z a row for each visit and a column for each effect"
                )
            if name == "response" and not law.family.is_binary:
                raise ValueError(f"the response's family must be bernoulli, not {law.family.name}")
        elif name == "response" and not (law.support is None or _is_binary(law.support)):
            raise ValueError(f"the response's support must be [0, 1], not {law.support}")
        self.law: Conditional | CustomConditional = law
        self.name, self.visits, self.monotone = name, visits, monotone

    @cached_property
    def supports(self) -> list[Support]:
        if isinstance(self.law, Conditional):
            return self.law.supports
        return [_BINARY if self.name == "response" else self.law.support] * self.visits

    def vectors(self, values: Floats, counted: Booleans | None = None) -> Vectors:
        impossible = np.zeros(len(values), dtype=bool)
        if counted is None:
            counted = np.ones(values.shape, dtype=bool)
        if self.monotone:  # A visit counts while the subject is still at risk.
            counted[:, 1:] = np.logical_and.accumulate(values[:, :-1] == 1, axis=1)
            impossible |= (values * ~counted).any(axis=1)
        elif not counted.all():
            values = np.where(counted, values, self._stand_ins(values, counted))
        self.law.check_values(values, counted)
        return Vectors(values, counted, impossible)

    @staticmethod
    def _stand_ins(values: Floats, counted: Booleans) -> Floats:
        """Return a value that occurs, at each visit if possible, to fill in what is left out."""
        first = values[counted.argmax(axis=0), np.arange(values.shape[1])]
        return np.where(counted.any(axis=0), first, values.flat[counted.argmax()])

    def term(self, effects: Floats, vectors: Vectors, owners: Integers) -> dict[str, Floats]:
        """Return the log density of the vector that owns each point, under a name for errors."""
        values, counted = vectors.values.take(owners, axis=0), vectors.counted.take(owners, axis=0)
        if isinstance(self.law, Conditional):
            return {f"the {self.name}'s law": self.law.log_terms(effects, values, counted)}
        if self.monotone:  # A function of the whole pattern knows about dropout itself.
            logs = sum_counted(self.law.terms(effects, values), counted)
        else:
            logs = self.law.log_terms(effects, values, counted)
        return {f"for the {self.name}, {self.law.name}": logs}

    def log_density(self, effects: Floats, vectors: Vectors, owners: Integers) -> Floats:
        """Return the values of `term`, at points where they must all be defined."""
        term = self.term(effects, vectors, owners)
        require_defined(term, effects, owners)
        (logs,) = term.values()
        return logs

    def has_independent_visits(self, effects: Floats) -> bool:
        """Tell whether single visits have densities of their own."""
        if isinstance(self.law, Conditional):
            return True
        values = np.full((len(effects), self.visits), typical_value(self.supports[0]))
        with np.errstate(all="ignore"):
            return bool(self.law.terms(effects, values).shape[1] == self.visits)

    @property
    def listing_size(self) -> float:
        if self.monotone:
            return self.visits + 1
        sizes = (len(each) if isinstance(each, np.ndarray) else math.inf for each in self.supports)
        return math.prod(map(float, sizes))

    def listing(self) -> Floats:
        """Return every vector that can occur."""
        if self.monotone:
            return np.tri(self.visits + 1, self.visits, -1)
        if self.listing_size > MAX_LISTED:
            raise ValueError(
                f"the {self.name} can be any of {self.listing_size:.3g} vectors, past the limit of "
                f"{MAX_LISTED:,} that can be listed"
            )
        return np.array(list(itertools.product(*map(np.asarray, self.supports))))

    def table(self, effects: Floats, vectors: Vectors) -> Floats:
        """Return the probability of each vector at each effect, as an array (effects, vectors)."""
        count = len(vectors.values)
        owners = np.tile(np.arange(count), len(effects))
        with np.errstate(all="ignore"):
            logs = self.log_density(np.repeat(effects, count, axis=0), vectors, owners)
            return np.exp(logs).reshape(-1, count)

    def single_visit(self, values: Floats, visit: int) -> Vectors:
        """Return vectors of which only one visit counts."""
        counted = np.zeros((len(values), self.visits), dtype=bool)
        counted[:, visit] = True
        return Vectors(
            np.repeat(values[:, None], self.visits, 1), counted, np.zeros(len(values), bool)
        )

    def sample(self, effects: Floats, rng: np.random.Generator) -> Floats:
        draws = self.law.sample(effects, rng)
        if draws is None:
            draws = self._sample_by_listing(effects, rng)
        if draws.size != len(effects) * self.visits or len(draws) != len(effects):
            raise ValueError(
                f"the {self.name}'s sample returned shape {draws.shape}, but must return "
                f"{(len(effects), self.visits)}"
            )
        draws = draws.reshape(len(effects), self.visits)
        if self.name == "response":
            require(np.isin(draws, _BINARY), "the response's sample", draws, "it must be 0 or 1")
        return np.minimum.accumulate(draws, axis=1) if self.monotone else draws

    def _sample_by_listing(self, effects: Floats, rng: np.random.Generator) -> Floats:
        support = self.supports[0]
        if not isinstance(support, np.ndarray):
            raise ValueError(
                f"to simulate, the {self.name} must be a CustomConditional with sample=, or with "
                "its possible values as support="
            )
        if self.monotone or not self.has_independent_visits(effects[:1]):
            listing = self.listing()
            return listing[self._choose(effects, self.vectors(listing), rng)]
        visits = (self.single_visit(support, visit) for visit in range(self.visits))
        return np.column_stack([support[self._choose(effects, each, rng)] for each in visits])

    def _choose(self, effects: Floats, vectors: Vectors, rng: np.random.Generator) -> Integers:
        chosen, step = [], max(1, _SAMPLING_POINTS // len(vectors.values))
        for first in range(0, len(effects), step):
            totals = self.table(effects[first : first + step], vectors).cumsum(axis=1)
            if abs(totals[:, -1] - 1).max() > 1e-6:
                raise ValueError(f"the {self.name}'s probabilities do not sum to 1; see check()")
            chosen.append((rng.random((len(totals), 1)) * totals[:, -1:] >= totals).sum(axis=1))
        return np.concatenate(chosen)
