"""This module checks that a shared-effect law is a probability law, and is computed stably."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from .._checks import Floats, Integers, real_number
from ..quadrature.batches import integrate_factors
from ..quadrature.integrals import Integrals
from ..quadrature.mixing import Discrete, Mixing, Normal
from ..quadrature.schemes import QuadratureOptions, check_options
from .vector_laws import VectorLaw, Vectors

Integrate = Callable[[dict[str, Vectors], QuadratureOptions], Integrals]
LogDensity = Callable[[Floats, Integers], Floats]
"""Such a function takes values of one visit and the density that each belongs to."""
_MOST_LISTED = 2**16
_MOST_COUNTS = 2**20


class Check(NamedTuple):
    """A Check says how far something was off, as `miss`, and in `detail` what was computed."""

    name: str
    passed: bool
    miss: float
    detail: str


@dataclass(frozen=True)
class LawCheck:
    """This is the result of `SharedEffectLaw.check`. It is true if every check passed.

    Attributes
    ----------
    kind : {"density", "mass"}
        What f(y, r) is: a density in y, in inverse units of y, or a probability.
    checks : tuple of Check
    """

    kind: str
    checks: tuple[Check, ...]

    @property
    def failed(self) -> tuple[str, ...]:
        """The names of the checks that failed."""
        return tuple(check.name for check in self.checks if not check.passed)

    def __bool__(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        lines = [
            f"{'ok' if passed else 'FAILED':6} {name:13} off by {miss:7.1e}  {detail}"
            for name, passed, miss, detail in self.checks
        ]
        return "\n".join([f"f(y, r) is a probability {self.kind}", *lines])


def check_law(
    outcome: VectorLaw,
    response: VectorLaw,
    mixing: Mixing,
    integrate: Integrate,
    options: QuadratureOptions,
    tol: float,
) -> LawCheck:
    tol = real_number("tol", tol, 1e-12, 0.1)
    support = outcome.supports[0]
    if support is None:
        raise ValueError(
            "to be checked the outcome needs its support: pass CustomConditional(function, "
            "support=...), with 'real', 'positive', 'unit', 'counts' or a list of values"
        )
    checker = _Checker(outcome, response, mixing, integrate, tol)
    with np.errstate(all="ignore"):
        findings = {
            "mixing law": checker.mixing_law(),
            "outcome law": checker.conditional_law(outcome),
            "response law": checker.conditional_law(response),
            "normalisation": checker.normalisation(),
            "stability": checker.stability(options),
        }
    checks = (Check(name, miss <= tol, miss, detail) for name, (miss, detail) in findings.items())
    discrete = not isinstance(support, str) or support == "counts"
    return LawCheck("mass" if discrete else "density", tuple(checks))


def _from_one(totals: Floats) -> float:
    return float(abs(totals - 1).max())


def _can_list(*parts: VectorLaw) -> bool:
    return math.prod(part.listing_size for part in parts) <= _MOST_LISTED


class _Checker:
    """Each check returns how far it was off, and what it computed. They are run in order."""

    def __init__(
        self,
        outcome: VectorLaw,
        response: VectorLaw,
        mixing: Mixing,
        integrate: Integrate,
        tol: float,
    ) -> None:
        self.outcome, self.response, self.mixing = outcome, response, mixing
        self.integrate, self.tol = integrate, tol
        self.fine = check_options("auto", adaptive=True, tol=tol / 100)
        self.rng = np.random.default_rng(0)
        self.effects = (
            mixing.points if isinstance(mixing, Discrete) else mixing.sample(12, self.rng)
        )
        self.centres: list[Floats] = []  # Each visit has a likely outcome at each effect.
        self.outcome_is_short = False  # Its law lacks mass, given some effect.

    def mixing_law(self) -> tuple[float, str]:
        found = integrate_factors(lambda *_: {}, 1, self.mixing, self.fine, 1)
        return _from_one(np.exp(found.values)), "its total mass"

    def conditional_law(self, part: VectorLaw) -> tuple[float, str]:
        where = f"at {len(self.effects)} values of the effects"
        if _can_list(part):
            totals = part.table(self.effects, part.vectors(part.listing())).sum(axis=1)
            return _from_one(totals), f"the sum over all vectors, {where}"

        def log_density(visit: int, values: Floats, owners: Integers) -> Floats:
            vectors = part.single_visit(values, visit)
            return part.log_density(self.effects[owners], vectors, np.arange(len(values)))

        totals, centres = self._totals_by_visit(part, log_density, len(self.effects))
        if part is self.outcome:
            self.centres, self.outcome_is_short = centres, bool(totals.min() < 1 - self.tol)
        return _from_one(totals), f"the total for each visit, {where}"

    def normalisation(self) -> tuple[float, str]:
        outcome, response = self.outcome, self.response
        if _can_list(outcome, response):
            y, r = outcome.listing(), response.listing()
            total = self._mass(
                outcome=outcome.vectors(np.repeat(y, len(r), axis=0)),
                response=response.vectors(np.tile(r, (len(y), 1))),
            )
            return _from_one(total), "the sum of f(y, r) over all outcomes and patterns"

        def log_density(visit: int, values: Floats, _: Integers) -> Floats:
            data = {"outcome": outcome.single_visit(values, visit)}
            return self.integrate(data, self.fine).values

        totals = {}
        if _can_list(response):
            totals["the sum of P(r)"] = self._mass(response=response.vectors(response.listing()))
        if _can_list(outcome):
            totals["the sum of f(y)"] = self._mass(outcome=outcome.vectors(outcome.listing()))
        else:
            by_visit, _ = self._totals_by_visit(outcome, log_density, 1)
            totals["the total of each visit's f(y)"] = by_visit
        return max(map(_from_one, totals.values())), " and ".join(totals)

    def stability(self, options: QuadratureOptions) -> tuple[float, str]:
        """Compare the law's own rule with a finer one, at values drawn from the law."""
        count = len(self.effects)
        if self.centres:
            y = np.column_stack(self.centres)
        else:
            y = self.rng.choice(self.outcome.listing(), count)
        r = (self.rng.random((count, self.response.visits)) < 0.7).astype(float)
        if self.response.monotone:
            r = np.minimum.accumulate(r, axis=1)
        data = {"outcome": self.outcome.vectors(y), "response": self.response.vectors(r)}
        own, fine = self.integrate(data, options), self.integrate(data, self.fine)
        possible = (own.values > -np.inf) | (fine.values > -np.inf)
        miss = (abs(own.values - fine.values) + fine.errors)[possible].max(initial=0)
        return float(miss), f"log f(y, r) under a finer rule, at {count} points"

    def _mass(self, **data: Vectors) -> Floats:
        total: Floats = np.exp(self.integrate(data, self.fine).values).sum(keepdims=True)
        return total

    def _totals_by_visit(
        self, part: VectorLaw, log_density: Callable[[int, Floats, Integers], Floats], count: int
    ) -> tuple[Floats, list[Floats]]:
        """Return each visit's totals of `count` densities over its support, and their centres."""
        if not part.has_independent_visits(self.effects[:1]):
            raise ValueError(
                f"the {part.name} has too many values to list, so to be checked its function must "
                "return one term for each visit, of shape (points, visits)"
            )
        found = []
        for visit, support in enumerate(part.supports):
            assert support is not None
            density = partial(log_density, visit)
            if isinstance(support, str) and support != "counts":
                found.append(_integrate_over(support, density, count, self.fine))
            else:
                # Do not search a million integrals for mass that the conditional law lacks.
                expected = 0.0 if self.outcome_is_short else 1 - self.tol
                found.append(_sum_over(support, density, count, self.tol / 10, expected))
        return np.array([totals for totals, _ in found]), [centres for _, centres in found]


def _sum_over(
    support: str | Floats, log_density: LogDensity, count: int, negligible: float, expected: float
) -> tuple[Floats, Floats]:
    """Return the totals, and the likeliest value of each.

    Counts are added in ever longer blocks, until one is negligible and the total is as expected:
    the mass may have gaps, as between the zeros and the rest of a zero-inflated law.
    """
    totals, best, likeliest = np.zeros(count), np.full(count, -1.0), np.zeros(count)
    values = np.arange(64.0) if isinstance(support, str) else support
    active = np.arange(count)
    while len(active):
        logs = log_density(np.tile(values, len(active)), np.repeat(active, len(values)))
        masses = np.exp(logs).reshape(len(active), -1)
        added, largest = masses.sum(axis=1), masses.max(axis=1)
        totals[active] += added
        better = largest > best[active]
        best[active[better]] = largest[better]
        likeliest[active[better]] = values[masses.argmax(axis=1)][better]
        if not isinstance(support, str) or values[-1] + 1 >= _MOST_COUNTS:
            break
        active = active[(added >= negligible * totals[active]) | (totals[active] < expected)]
        values = np.arange(values[-1] + 1, 2 * values[-1] + 2)
    return totals, likeliest


def _integrate_over(
    support: str, log_density: LogDensity, count: int, fine: QuadratureOptions
) -> tuple[Floats, Floats]:
    """Return the integrals, and a central value of each. A map to the line lightens the tails."""
    spread = 4.0

    def place(t: Floats) -> tuple[Floats, Floats]:
        if support == "real":
            return np.sinh(t), np.log(np.cosh(t))
        if support == "positive":
            return np.exp(t), t
        return expit(t), log_expit(t) + log_expit(-t)

    low, high = {"real": (-50, 50), "positive": (-690, 100), "unit": (-690, 36)}[support]

    def terms(points: Floats, owners: Integers) -> dict[str, Floats]:
        t, logs = points[:, 0], np.full(len(points), -np.inf)
        if (inside := (t > low) & (t < high)).any():
            values, log_stretch = place(t[inside])
            logs[inside] = log_density(values, owners[inside]) + log_stretch
        # Divide by the normal density over which the engine integrates.
        logs += 0.5 * (t / spread) ** 2 + np.log(spread * np.sqrt(2 * np.pi))
        return {"the density of a visit": logs}

    found = integrate_factors(terms, count, Normal(0, spread**2), fine, 1, posterior=True)
    assert found.means is not None
    return np.exp(found.values), place(np.nan_to_num(found.means[:, 0]))[0]
