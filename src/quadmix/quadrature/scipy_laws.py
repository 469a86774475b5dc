"""This module adapts SciPy's distributions as mixing laws.

They may be frozen ones, or the classes of SciPy 1.15 onwards. They are recognised by their
methods, because importing scipy.stats is slow.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from .._checks import Floats, read_only
from .mixing import Discrete, Mixing, MixingComponent, Mixture, Normal, Quantile, QuantileComponent

MAX_SUPPORT = 2**20


class ContinuousLaw(Mixing):
    """This is a continuous distribution, which is integrated through its quantile functions.

    It may be frozen, such as ``stats.t(4)``, or of the newer kind, such as ``stats.Logistic()``.
    """

    by_quantiles = True
    distribution: Any
    _frozen: bool
    _tails: tuple[Quantile, Quantile]

    def __init__(self, law: Any, frozen: bool) -> None:
        tails = (law.ppf, law.isf) if frozen else (_for_tails(law.icdf), _for_tails(law.iccdf))
        self._set(distribution=law, dim=1, _frozen=frozen, _tails=tails)

    def components(self, adaptive: bool) -> list[MixingComponent]:
        return [QuantileComponent(*self._tails)]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        if self._frozen:
            return np.asarray(self.distribution.rvs((count, 1), random_state=rng))
        return np.asarray(self.distribution.sample((count, 1), rng=rng))


def _for_tails(quantile: Any) -> Quantile:
    """Give a quantile function that works for tiny probabilities.

    Where a law has a formula for one tail only, SciPy 1.17 raises far out in the other. The
    complement of that formula then serves, as it does for a frozen distribution.
    """
    try:
        with np.errstate(all="ignore"):
            quantile(np.array([1e-20]))
    except TypeError:
        return partial(quantile, method="complement")
    return partial(quantile)


class FiniteSupport(Discrete):
    """This is a discrete distribution. Its masses stay in logs, since the tails may underflow."""

    _log_masses: Floats

    def __init__(self, distribution: Any) -> None:
        low, high = map(float, distribution.support())
        if not high - low < MAX_SUPPORT:
            raise TypeError(
                f"mixing must be continuous, or have at most {MAX_SUPPORT:,} values, but it runs "
                f"from {low:g} to {high:g}; list the values that matter in a quadmix.Discrete"
            )
        points = low + np.arange(round(high - low) + 1)
        with np.errstate(all="ignore"):
            log_masses = distribution.logpmf(points)
            if not abs(logsumexp(log_masses)) < 1e-6:
                raise ValueError(
                    "mixing has mass at values that are not whole steps apart; list its values "
                    "and probabilities in a quadmix.Discrete"
                )
            used = log_masses > -np.inf
            super().__init__(points[used], np.exp(log_masses[used]))
        self._set(_log_masses=read_only(log_masses[used]))

    def components(self, adaptive: bool) -> list[MixingComponent]:
        return [MixingComponent(0.0, np.zeros(1), np.eye(1), self.points.T, self._log_masses)]


def as_mixing(mixing: Any) -> Mixing:
    """Give the mixing law for what a user passed as one."""
    if isinstance(mixing, Mixing):
        return mixing
    family = getattr(mixing, "dist", None)
    frozen = hasattr(family, "pdf") or hasattr(family, "pmf")
    if not (frozen or hasattr(mixing, "iccdf")) or isinstance(mixing, type):
        raise TypeError(
            "mixing must be a quadmix.Normal, Discrete or NormalMixture, or a univariate "
            "distribution from scipy.stats with its parameters given, such as the frozen "
            f"stats.t(4) or stats.Normal(), not {mixing!r:.60}"
        )
    median = np.asarray(mixing.median())
    if median.ndim or not np.isfinite(median):
        raise ValueError(
            f"mixing must be one distribution with valid parameters, but its median is {median}"
        )
    if frozen:
        return ContinuousLaw(mixing, frozen) if hasattr(family, "pdf") else FiniteSupport(mixing)

    from scipy import stats  # The caller has loaded it, in a version that has these classes.

    if isinstance(mixing, stats.Normal):
        return Normal(mixing.mean(), mixing.variance())
    if isinstance(mixing, stats.Mixture):
        # The quantiles of a mixture leap between its modes, so each part gets its own grid.
        return Mixture([as_mixing(part) for part in mixing.components], mixing.weights)
    # SciPy does not export this class, and the continuous distributions have a pmf too.
    if any(kind.__name__ == "DiscreteDistribution" for kind in type(mixing).__mro__):
        return FiniteSupport(mixing)
    return ContinuousLaw(mixing, frozen)
