"""Laws for the random effects.

The engine integrates over u, which is standard normal or discrete. Every law is a weighted list
of components, each of which maps u to the effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from .._checks import Floats, Immutable, finite, read_only, require, vector
from .._limits import MAX_EFFECTS
from .covariance import covariance_matrix, lower_factor, upper_factor


@dataclass(eq=False, slots=True)
class Component:
    """Effects ``mean + factor u``. A discrete u has its points as columns, and log masses."""

    log_weight: float
    mean: Floats
    factor: Floats
    points: Floats | None = None
    log_masses: Floats | None = None

    def effects(self, u: Floats) -> Floats:
        """From (count, latent dimensions) to (count, effects)."""
        effects: Floats = u * self.factor[0] if self.factor.size == 1 else u @ self.factor.T
        effects += self.mean
        return effects

    def offset(self) -> float:
        """How many SDs the effects' centre is from 0, which tells how coarsely they are rounded."""
        sds = np.linalg.norm(self.factor, axis=1)
        return float((abs(self.mean[sds > 0]) / sds[sds > 0]).max(initial=0))


@dataclass(eq=False, slots=True)
class QuantileComponent(Component):
    """The effect is the quantile of a SciPy distribution at the normal probability of u."""

    distribution: Any = None

    def effects(self, u: Floats) -> Floats:
        """NaN where the tail is too far out for the distribution to resolve."""
        effects, upper = np.empty_like(u), u > 0
        tail = ndtr(-abs(u))
        effects[upper] = self.distribution.isf(tail[upper])
        effects[~upper] = self.distribution.ppf(tail[~upper])
        effects[(tail < 1e-300) | np.isinf(effects)] = np.nan
        return effects

    def offset(self) -> float:
        low, high = self.distribution.ppf(ndtr([-0.5, 0.5]))
        return float(min(abs(low), abs(high)) / (high - low)) if high > low else 0.0


class Mixing(Immutable):
    """A law for the effects."""

    dim: int

    def components(self, adaptive: bool) -> list[Component]:
        raise NotImplementedError

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw effects, as an array (count, dim)."""
        raise NotImplementedError


def _check_dimension(name: str, dim: int) -> None:
    if not 1 <= dim <= MAX_EFFECTS:
        raise ValueError(f"{name} has {dim} effects, but there must be from 1 to {MAX_EFFECTS}")


def _probabilities(given: ArrayLike, count: int, each: str) -> Floats:
    probabilities = vector("probabilities", given, count, each)
    require(probabilities >= 0, "probabilities", probabilities, "none may be negative")
    if abs((total := probabilities.sum()) - 1) > 1e-6:
        raise ValueError(f"probabilities sum to {total}, not 1; divide them by their sum")
    return read_only(probabilities / float(total))


class Normal(Mixing):
    """A normal law for the effects.

    Parameters
    ----------
    mean : float or array_like of shape (q,)
        One number serves for all the effects.
    cov : float or array_like of shape (q, q)
        The covariance, which may be singular; for one effect, the variance.
    """

    mean: Floats
    cov: Floats

    def __init__(self, mean: ArrayLike = 0.0, cov: ArrayLike = 1.0) -> None:
        centre = finite("mean", mean)
        _check_dimension("mean", centre.size)
        matrix = covariance_matrix("cov", cov, centre.size if centre.ndim else None)
        _check_dimension("cov", len(matrix))
        centre = np.full(len(matrix), centre.ravel())
        self._set(mean=read_only(centre), cov=read_only(matrix), dim=len(matrix))

    def __repr__(self) -> str:
        return f"Normal(mean={self.mean.tolist()}, cov={self.cov.tolist()})"

    def components(self, adaptive: bool) -> list[Component]:
        # The plain rule has the nodes of tensor_grid. Null directions need no nodes.
        factor = upper_factor(self.cov) if adaptive else lower_factor(self.cov)
        if 0 in factor.diagonal().tolist():
            factor = factor[:, factor.diagonal() != 0] if factor.any() else factor[:, :1]
        return [Component(0.0, self.mean, factor)]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self.mean + rng.standard_normal((count, self.dim)) @ lower_factor(self.cov).T


class FactoredNormal(Mixing):
    """Effects with mean 0 whose upper factor is known, and need not be found again."""

    factor: Floats

    def __init__(self, factor: Floats) -> None:
        vars(self).update(factor=factor, dim=len(factor))

    @property
    def cov(self) -> Floats:
        return self.factor @ self.factor.T

    def components(self, adaptive: bool) -> list[Component]:
        if adaptive and 0 not in self.factor.diagonal().tolist():
            return [Component(0.0, np.zeros(self.dim), self.factor)]
        return Normal(0, self.cov).components(adaptive)


class Discrete(Mixing):
    """A law on finitely many points. Integrals over it are exact sums.

    Parameters
    ----------
    points : array_like of shape (K,) or (K, q)
    probabilities : array_like of shape (K,)
    """

    points: Floats
    probabilities: Floats

    def __init__(self, points: ArrayLike, probabilities: ArrayLike) -> None:
        support = finite("points", points)
        if support.ndim not in (1, 2) or len(support) == 0:
            raise ValueError(f"points has shape {support.shape}, but needs a row for each point")
        support = support[:, None] if support.ndim == 1 else support
        _check_dimension("points", support.shape[1])
        self._set(
            points=read_only(support.copy()),
            probabilities=_probabilities(probabilities, len(support), "point"),
            dim=support.shape[1],
        )

    def __repr__(self) -> str:
        return f"Discrete({self.points.tolist()}, {self.probabilities.tolist()})"

    def components(self, adaptive: bool) -> list[Component]:
        used = self.probabilities > 0
        log_masses = np.log(self.probabilities[used])
        return [
            Component(0.0, np.zeros(self.dim), np.eye(self.dim), self.points[used].T, log_masses)
        ]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.points, count, p=self.probabilities)


class NormalMixture(Mixing):
    """A finite mixture of normal laws. Each one is integrated on its own grid.

    Parameters
    ----------
    normals : sequence of Normal
    probabilities : array_like
    """

    normals: tuple[Normal, ...]
    probabilities: Floats

    def __init__(self, normals: Sequence[Normal], probabilities: ArrayLike) -> None:
        if not (isinstance(normals, Sequence) and all(isinstance(n, Normal) for n in normals)):
            raise TypeError("normals must be a list of quadmix.Normal")
        if len(dims := {normal.dim for normal in normals}) != 1:
            raise ValueError(f"normals must all have one dimension, but they have {sorted(dims)}")
        self._set(
            normals=tuple(normals),
            probabilities=_probabilities(probabilities, len(normals), "normal"),
            dim=dims.pop(),
        )

    def __repr__(self) -> str:
        return f"NormalMixture({list(self.normals)}, {self.probabilities.tolist()})"

    def components(self, adaptive: bool) -> list[Component]:
        return [
            Component(np.log(probability), part.mean, part.factor)
            for normal, probability in zip(self.normals, self.probabilities, strict=True)
            for part in normal.components(adaptive)
            if probability > 0
        ]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = np.empty((count, self.dim))
        sources = rng.choice(len(self.normals), count, p=self.probabilities)
        for index, normal in enumerate(self.normals):
            chosen = sources == index
            draws[chosen] = normal.sample(int(chosen.sum()), rng)
        return draws


class Univariate(Mixing):
    """A frozen continuous distribution from scipy.stats."""

    distribution: Any

    def __init__(self, distribution: Any) -> None:
        median = np.asarray(distribution.median())
        if median.ndim or not np.isfinite(median):
            raise ValueError(
                f"mixing must be one distribution with valid parameters, but its median is {median}"
            )
        self._set(distribution=distribution, dim=1)

    def components(self, adaptive: bool) -> list[Component]:
        return [QuantileComponent(0.0, np.zeros(1), np.eye(1), distribution=self.distribution)]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return np.asarray(self.distribution.rvs((count, 1), random_state=rng))


def as_mixing(mixing: Any) -> Mixing:
    if isinstance(mixing, Mixing):
        return mixing
    # Recognised by its methods, because importing scipy.stats takes longer than the rest of us.
    if hasattr(getattr(mixing, "dist", None), "pdf"):
        return Univariate(mixing)
    raise TypeError(
        "mixing must be a quadmix.Normal, Discrete or NormalMixture, or a frozen univariate "
        f"continuous distribution such as scipy.stats.t(4), not {mixing!r:.60}"
    )
