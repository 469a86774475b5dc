"""This module has the laws for the random effects.

The engine integrates over u, which is standard normal or discrete. Every law is a weighted list
of components, each of which maps u to the effects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from .._checks import Floats, Immutable, finite, read_only, require, vector
from .._core.callbacks import affine_effects
from .._limits import MAX_EFFECTS
from .covariance import covariance_matrix, lower_cholesky, upper_cholesky

Quantile = Callable[[Floats], Floats]
"""This maps probabilities of one tail to the values at which that tail begins."""


@dataclass(eq=False, slots=True)
class MixingComponent:
    """A component gives the effects ``mean + cholesky u``.

    If u is discrete, it has `points`, as columns, and their `log_masses`.
    """

    log_weight: float
    mean: Floats
    cholesky: Floats
    points: Floats | None = None
    log_masses: Floats | None = None

    def effects(self, u: Floats) -> Floats:
        """Map an array (count, dimensions of u) to one of shape (count, effects)."""
        effects = np.empty((len(u), len(self.mean)))
        if self.cholesky.size == 1:  # NumPy is the faster for one effect.
            np.multiply(u, self.cholesky[0], out=effects)
            effects += self.mean
        else:
            affine_effects(u, self.mean, self.cholesky, effects)
        return effects

    def centre_size(self) -> float:
        """Give the mean's distance from 0 in SDs, which tells how coarsely effects are rounded."""
        sds = np.linalg.norm(self.cholesky, axis=1)
        return float((abs(self.mean[sds > 0]) / sds[sds > 0]).max(initial=0))


class QuantileComponent(MixingComponent):
    """The effect is the quantile of a continuous distribution at the normal probability of u."""

    def __init__(self, lower: Quantile, upper: Quantile) -> None:
        super().__init__(0.0, np.zeros(1), np.eye(1))
        self.lower, self.upper = lower, upper

    def effects(self, u: Floats) -> Floats:
        """Give NaN where the tail is too far out for the distribution to resolve."""
        # Quantiles are costly, and the scans of a batch share their points.
        distinct, indices = np.unique(u[:, 0], return_inverse=True)
        effects, tail = np.full(len(distinct), np.nan), ndtr(-abs(distinct))
        for quantile, side in ((self.lower, distinct <= 0), (self.upper, distinct > 0)):
            if (wanted := side & (tail >= 1e-300)).any():
                effects[wanted] = quantile(tail[wanted])
        effects[np.isinf(effects)] = np.nan
        return effects[indices, None]

    @cached_property
    def central_interval(self) -> Floats:
        """These are the ends of the central interval that for a normal law is one SD long."""
        return self.lower(ndtr(np.array([-0.5, 0.5])))

    def centre_size(self) -> float:
        low, high = self.central_interval
        return float(min(abs(low), abs(high)) / (high - low)) if high > low else 0.0


class Mixing(Immutable):
    """This is the base class of the laws for the effects."""

    dim: int
    by_quantiles = False  # This says whether some component is not linear in u.

    def components(self, adaptive: bool) -> list[MixingComponent]:
        raise NotImplementedError

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw effects, as an array (count, dim)."""
        raise NotImplementedError


def standard_normal(effects: int) -> MixingComponent:
    return MixingComponent(0.0, np.zeros(effects), np.eye(effects))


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
    """This is a normal law for the effects.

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

    def components(self, adaptive: bool) -> list[MixingComponent]:
        # The nonadaptive rule has the nodes of tensor_grid. Null directions need no nodes.
        root = upper_cholesky(self.cov) if adaptive else lower_cholesky(self.cov)
        if 0 in root.diagonal().tolist():
            root = root[:, root.diagonal() != 0] if root.any() else root[:, :1]
        return [MixingComponent(0.0, self.mean, root)]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return self.mean + rng.standard_normal((count, self.dim)) @ lower_cholesky(self.cov).T


class CholeskyNormal(Mixing):
    """This is a normal law with mean 0 whose upper Cholesky root is already known."""

    cholesky: Floats

    def __init__(self, cholesky: Floats) -> None:
        vars(self).update(cholesky=cholesky, dim=len(cholesky))

    @property
    def cov(self) -> Floats:
        return self.cholesky @ self.cholesky.T

    def components(self, adaptive: bool) -> list[MixingComponent]:
        if adaptive and 0 not in self.cholesky.diagonal().tolist():
            return [MixingComponent(0.0, np.zeros(self.dim), self.cholesky)]
        return Normal(0, self.cov).components(adaptive)


class Discrete(Mixing):
    """This is a law on finitely many points. Integrals over it are exact sums.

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

    def components(self, adaptive: bool) -> list[MixingComponent]:
        used = self.probabilities > 0
        log_masses = np.log(self.probabilities[used])
        return [
            MixingComponent(
                0.0, np.zeros(self.dim), np.eye(self.dim), self.points[used].T, log_masses
            )
        ]

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.choice(self.points, count, p=self.probabilities)


class Mixture(Mixing):
    """This is a finite mixture of laws of one dimension. Each is integrated on its own grid."""

    laws: tuple[Mixing, ...]
    probabilities: Floats

    def __init__(self, laws: Sequence[Mixing], probabilities: ArrayLike, each: str = "law") -> None:
        self._set(
            laws=tuple(laws),
            probabilities=_probabilities(probabilities, len(laws), each),
            dim=laws[0].dim,
            by_quantiles=any(law.by_quantiles for law in laws),
        )

    def components(self, adaptive: bool) -> list[MixingComponent]:
        components = []
        for law, probability in zip(self.laws, self.probabilities, strict=True):
            for part in law.components(adaptive) if probability > 0 else []:
                part.log_weight += np.log(probability)
                components.append(part)
        return components

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        draws = np.empty((count, self.dim))
        sources = rng.choice(len(self.laws), count, p=self.probabilities)
        for index, law in enumerate(self.laws):
            chosen = sources == index
            draws[chosen] = law.sample(int(chosen.sum()), rng)
        return draws


class NormalMixture(Mixture):
    """This is a finite mixture of normal laws. Each one is integrated on its own grid.

    Parameters
    ----------
    normals : sequence of Normal
    probabilities : array_like
    """

    normals: tuple[Normal, ...]

    def __init__(self, normals: Sequence[Normal], probabilities: ArrayLike) -> None:
        if not (isinstance(normals, Sequence) and all(isinstance(n, Normal) for n in normals)):
            raise TypeError("normals must be a list of quadmix.Normal")
        if len(dims := {normal.dim for normal in normals}) != 1:
            raise ValueError(f"normals must all have one dimension, but they have {sorted(dims)}")
        super().__init__(normals, probabilities, "normal")
        self._set(normals=self.laws)

    def __repr__(self) -> str:
        return f"NormalMixture({list(self.normals)}, {self.probabilities.tolist()})"
