"""This module combines integrals over a law's components, and warns of inaccurate ones."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Booleans, Floats, Integers
from .._core import engine
from .._core.small_arrays import all_acceptable
from .mixing import Mixing, MixingComponent
from .schemes import QuadratureOptions

Status = engine.Status
_CONVERGED, _FIXED_ORDER = Status.CONVERGED.value, Status.FIXED_ORDER.value
_STATUS_NAMES = np.array([status.name.lower() for status in Status])
_EXPLANATIONS = {
    Status.FIXED_ORDER: "the order is too low; raise it, or use order='auto'",
    Status.NODE_LIMIT: "the most nodes allowed were not enough; a larger tol may be met",
    Status.ROUNDING: "rounding error is larger than tol; use a larger tol",
    Status.NO_PEAK: "no peak of the integrand was found",
    Status.SEVERAL_PEAKS: "the integrand has peaks too narrow and far apart for one grid",
}


class QuadratureWarning(RuntimeWarning):
    """Some integrals are not known to be within the tolerance. The result marks which."""


@dataclass(eq=False, slots=True)
class Integrals:
    """This is a batch of log integrals, and on request the posterior of the effects in each."""

    values: Floats
    errors: Floats
    statuses: NDArray[np.int8]
    modes: Floats | None = None
    means: Floats | None = None
    covariances: Floats | None = None
    sampled: Any = False  # This marks the errors that come from Sobol points, for each or for all.
    finer: "tuple[Integrals, ...]" = ()  # These are the posteriors of any nested groupings.

    @classmethod
    def exact(cls, values: Floats, roundings: Floats, options: QuadratureOptions) -> "Integrals":
        """Return values from a closed form, marked as a rule with these options would mark them."""
        is_outside = roundings > (options.tol or 0)
        statuses = np.where(is_outside, Status.ROUNDING, _CONVERGED).astype("i1")
        if options.order is not None:
            statuses[:], roundings = _FIXED_ORDER, np.full(len(values), np.nan)
        return cls(values, roundings, statuses, sampled=np.zeros(len(values), dtype=bool))

    def add(self, indices: Integers, other: "Integrals") -> None:
        """Add the log integrals of another factor to some of these."""
        self.values[indices] += other.values
        self.errors[indices] += other.errors
        self.statuses[indices] = np.maximum(self.statuses[indices], other.statuses)
        self.sampled[indices] = other.sampled

    @property
    def converged(self) -> Booleans:
        converged: Booleans = self.statuses == _CONVERGED
        return converged

    @property
    def status_names(self) -> NDArray[np.str_]:
        return _STATUS_NAMES[self.statuses]

    @property
    def posterior(self) -> tuple[Floats, Floats, Floats]:
        assert self.modes is not None
        assert self.means is not None
        assert self.covariances is not None
        return self.modes, self.means, self.covariances

    def of_effects(self, component: MixingComponent) -> "Integrals":
        """Transform the posterior of u to that of the effects."""
        modes, means, covariances = self.posterior
        return replace(
            self,
            modes=modes @ component.cholesky.T + component.mean,
            means=means @ component.cholesky.T + component.mean,
            covariances=component.cholesky @ covariances @ component.cholesky.T,
        )


def integrate(
    mixing: Mixing,
    options: QuadratureOptions,
    over: Callable[[MixingComponent, QuadratureOptions], Integrals],
) -> Integrals:
    """Integrate `over` each component of a law, and combine them."""
    components = mixing.components(options.adaptive)
    parts = [over(component, options) for component in components]
    result = parts[0] if len(parts) == 1 else _mix(parts, components, options)
    if options.order is None or options.tol is None:
        return result

    # A fixed order with a tolerance is checked against the automatic rule.
    reference = integrate(mixing, QuadratureOptions(None, True, options.tol / 10), over)
    differ = result.values != reference.values  # Both may be -inf, whose difference is NaN.
    errors = reference.errors.copy()
    errors[differ] += abs(result.values[differ] - reference.values[differ])
    statuses = np.where(errors <= options.tol, Status.CONVERGED, Status.FIXED_ORDER)
    doubtful = ~np.isin(reference.statuses, (Status.CONVERGED, Status.ROUNDING))
    statuses = np.where(doubtful, reference.statuses, statuses).astype(np.int8)
    return replace(result, errors=errors, statuses=statuses)


def _mix(
    parts: list[Integrals], components: list[MixingComponent], options: QuadratureOptions
) -> Integrals:
    terms = np.array([p.values + c.log_weight for p, c in zip(parts, components, strict=True)])
    with np.errstate(invalid="ignore", under="ignore"):
        values = np.logaddexp.reduce(terms)
        shares = np.nan_to_num(np.exp(terms - values), nan=1.0)
        errors = _ordered_sum(np.where(shares > 0, shares * [part.errors for part in parts], 0))
    # A component that holds no share of the result cannot spoil it, unless a mode was lost.
    statuses = np.max([part.statuses for part in parts], axis=0)
    if options.order is None:
        tol = options.tolerance(any(np.any(part.sampled) for part in parts))
        statuses[(statuses <= Status.ROUNDING) & (errors <= tol)] = Status.CONVERGED
    else:
        errors[:] = np.nan
    if parts[0].means is None:
        return Integrals(values, errors, statuses)
    present = shares[..., None] > 0
    means = np.where(present, np.array([part.means for part in parts]), 0.0)
    covariances = np.where(present[..., None], np.array([part.covariances for part in parts]), 0.0)
    mean = _ordered_sum(shares[..., None] * means)
    covariances += np.einsum("kni,knj->knij", means - mean, means - mean)
    covariance = _ordered_sum(shares[..., None, None] * covariances)
    return Integrals(values, errors, statuses, None, mean, covariance)


def _ordered_sum(terms: Floats) -> Floats:
    """Sum over the first axis. NumPy's own sum rounds differently for a batch of one."""
    total: Floats = reduce(np.add, terms)
    return total


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "quadmix":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def check_integrals(
    integrals: Integrals,
    options: QuadratureOptions,
    kind: str,
    labels: Callable[[], NDArray[Any]] | None = None,
) -> None:
    """Warn of integrals outside the tolerance, and refuse any that are not numbers."""
    expected = _FIXED_ORDER if options.tol is None else _CONVERGED
    if all_acceptable(integrals.values, integrals.statuses, expected):
        return

    def name(index: np.intp) -> str:
        return f"{kind} {index if labels is None else labels()[index]}"

    for index in np.flatnonzero(~(integrals.values < np.inf)):
        raise ValueError(f"the arithmetic overflows in {name(index)}; rescale its largest values")
    failed = np.flatnonzero(integrals.statuses > expected)
    worst = failed[np.argmax(integrals.errors[failed])]
    tol = options.tolerance(np.broadcast_to(integrals.sampled, len(integrals.values))[worst])
    goal = "may be wrong" if options.tol is None else f"may miss tol={tol:g}"
    warn(
        f"{len(failed)} of {len(integrals.values)} {kind}s {goal}. The worst is {name(worst)}, "
        f"with an estimated error of {integrals.errors[worst]:.2g}: "
        f"{_EXPLANATIONS[Status(integrals.statuses[worst])]}. The result's status marks them all.",
        QuadratureWarning,
    )
