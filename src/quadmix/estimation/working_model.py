"""This module profiles each variance in the working linear mixed model, to find other maxima.

About a maximum, each row's log density is taken as a quadratic in its linear predictor. That is
exact for Gaussian rows. In this model the variance of one principal component of the effects can
be moved from 0 to infinity, with the coefficients following, from a few sums over the clusters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._checks import Floats
from ..likelihood.backends.base import WorkingModel
from ..likelihood.prepared import PreparedModel

_LEAST_PRECISION = 1e-6


class VariancePath(NamedTuple):
    """A VariancePath is a direction among the components, whose variance goes from 0 to infinity.

    If it is one `component`, that variance replaces its own. Otherwise it is added to theirs.
    """

    direction: Floats
    component: int | None


class PrincipalComponents(NamedTuple):
    """These are the principal components of the effects, with the paths to profile.

    `columns` has a row for each component and then for each free coefficient, which says how it
    combines the engine's columns. `from_modes` takes a cluster's u to its components.
    """

    variances: Floats
    columns: Floats
    from_modes: Floats
    paths: Sequence[VariancePath]


class ClusterSums(NamedTuple):
    """ClusterSums hold what one profile needs of the coefficients' columns and the response.

    `within` has their products within clusters. The clusters are binned by the precision with
    which they show the component: a bin has their weight, their mean precision, and the products
    of their weighted means.
    """

    within: Floats
    weights: Floats
    precisions: Floats
    between: Floats

    @property
    def mean_precision(self) -> float:
        return float(self.weights @ self.precisions / self.weights.sum())

    @staticmethod
    def joined(parts: Sequence["ClusterSums"]) -> "ClusterSums":
        if len(parts) == 1:
            return parts[0]
        within, *bins = zip(*parts, strict=True)
        return ClusterSums(sum(within[1:], within[0]), *map(np.concatenate, bins))


def cluster_sums(
    part: PreparedModel, backend: Any, start: Any, request: Any, components: PrincipalComponents
) -> list[ClusterSums]:
    """Return the sums for each of the paths, for one partition and its warm `start`."""
    backend, columns = backend or part.backend, components.columns[: len(components.variances)]
    if part.crossing is not None:
        profiles, weights = [], part.finest_weights[part.groupings[0].first_members]
        models = backend.working_models(request, columns, start)
        for found, effects, offsets in zip(
            models, part.spec.effects_by_grouping, part.crossing.offsets, strict=True
        ):
            level = _GroupingSums.of(found, weights.repeat(np.diff(offsets)), components)
            level.add_to_response(effects, components.from_modes @ found.modes.T)
            profiles += level.profiles(effects)
        return profiles
    found = backend.working_model(request, columns, start)
    values, (*coarser, finest) = (
        components.from_modes @ found.modes.T,
        part.spec.effects_by_grouping,
    )
    level = _GroupingSums.of(found, part.finest_weights, components)
    # While one grouping is profiled the coarser ones stay at their modes, which keeps its clusters
    # apart, and the finer ones are integrated out.
    level.add_to_response(finest, values)
    profiles = level.profiles(finest)
    level.add_to_response([k for effects in coarser for k in effects], values)
    finer, firsts = finest, np.arange(len(level.weights))
    for effects, grouping in zip(coarser[::-1], part.groupings[-2::-1], strict=True):
        level = level.integrated(finer)
        edges = np.searchsorted(firsts, grouping.first_members)
        sums = np.add.reduceat(level.sums, edges, axis=2)
        level = _GroupingSums(sums, level.totals, level.weights[edges], components)
        profiles[:0], finer, firsts = level.profiles(effects), effects, firsts[edges]
    return profiles


@dataclass(eq=False)
class _GroupingSums:
    """These are the weighted products of one grouping's clusters, as in `cluster_sums`."""

    sums: Floats
    totals: Floats
    weights: Floats
    components: PrincipalComponents

    @classmethod
    def of(
        cls, found: WorkingModel, weights: Floats, components: PrincipalComponents
    ) -> "_GroupingSums":
        count = len(components.variances)
        fixed = components.columns[count:]
        # Each component and cluster has its products with the components, columns and response.
        sums = np.empty((count, len(components.columns) + 1, found.by_cluster.shape[2]))
        np.matmul(components.columns, found.by_cluster[:, :-1], out=sums[:, :-1])
        sums[:, -1] = found.by_cluster[:, -1]
        totals = np.zeros((len(fixed) + 1,) * 2)
        totals[:-1, :-1] = fixed @ found.products @ fixed.T
        totals[-1, :-1] = totals[:-1, -1] = fixed @ found.scores
        return cls(sums, totals, weights, components)

    def add_to_response(self, chosen: Sequence[int], values: Floats) -> None:
        """The working response is the residual plus the cluster's effects at their mode."""
        for k in chosen:
            self.sums[:, -1] += self.sums[:, k] * values[k]
            self.totals[-1, :-1] += self.sums[k, len(self.sums) : -1] @ (values[k] * self.weights)
        self.totals[:-1, -1] = self.totals[-1, :-1]

    def integrated(self, chosen: Sequence[int]) -> "_GroupingSums":
        """Return the sums once some components are integrated out, one by one."""
        sums, totals, count = self.sums, self.totals, len(self.sums)
        for k in chosen:
            variance = self.components.variances[k]
            shrunk = sums[k] * (variance / (1 + variance * sums[k, k].clip(min=0)))
            totals = totals - (shrunk[count:] * self.weights) @ sums[k, count:].T
            taken = sums[:, k, None] * shrunk
            sums = np.subtract(sums, taken, out=taken)
        return replace(self, sums=sums, totals=totals)

    def all_but_one(self, effects: Sequence[int]) -> Iterator[tuple[int, "_GroupingSums"]]:
        """Yield each of these components with the others integrated out. Halves share the work."""
        first, second = effects[: len(effects) // 2], effects[len(effects) // 2 :]
        if not first:
            yield second[0], self
            return
        yield from self.integrated(second).all_but_one(first)
        yield from self.integrated(first).all_but_one(second)

    def along(self, direction: Floats, own: Floats) -> ClusterSums:
        count = len(self.sums)
        return _binned(direction @ own[:count], own[count:], self.totals, self.weights)

    def profiles(self, effects: Sequence[int]) -> list[ClusterSums]:
        paths = [each for each in self.components.paths if each.direction[list(effects)].any()]
        alone, found = {each.component: each.direction for each in paths}, {}
        for k, level in self.all_but_one(effects):
            if k in alone:
                found[k] = level.along(alone[k], level.sums[k])
        whole = level.integrated([k] if None in alone else [])
        return [
            whole.along(direction, np.tensordot(direction, whole.sums, 1))
            if k is None
            else found[k]
            for direction, k in paths
        ]


def _binned(precisions: Floats, sums: Floats, totals: Floats, weights: Floats) -> ClusterSums:
    precisions = np.maximum(precisions, _LEAST_PRECISION)
    bins = np.frexp(precisions)[1].astype(np.int16)  # Each bin spans a doubling.
    bins -= bins.min()
    counts: Any = np.bincount(bins, weights)
    used = counts.nonzero()[0]
    scaled = (sums * np.sqrt(weights / precisions)).take(bins.argsort(kind="stable"), axis=1)
    edges = [0, *np.bincount(bins).cumsum().tolist()]
    members = (scaled[:, edges[k] : edges[k + 1]] for k in used.tolist())
    between = np.array([each @ each.T for each in members]).reshape(-1, *totals.shape)
    means = np.bincount(bins, weights * precisions)[used] / counts[used]
    return ClusterSums(totals - between.sum(axis=0), counts[used], means, between)


def _least_squares(products: Floats) -> Floats:
    """Regress the last column on the others, for each of a stack of matrices of products.

    A slight ridge serves a column that is constant within clusters, or that no row has weight on.
    """
    ridge = np.eye(products.shape[1] - 1)
    normal = products[:, :-1, :-1] * (1 + 1e-13 * ridge) + 1e-12 * ridge
    return np.asarray(np.linalg.solve(normal, products[:, :-1, -1:])[..., 0], dtype=np.float64)


class VarianceProfile:
    """A VarianceProfile holds the working model on a grid of variances that double at each step.

    `steps` are the changes of the coefficients there. `ratios` are the clusters' squared scores
    over their `expected` sum, so the profile rises where they are above 1. If the rows' variance
    is free, it and that of the effects would be multiplied by `scales`.
    """

    def __init__(self, sums: ClusterSums, fitted: float, rows: float) -> None:
        precisions, greatest = sums.precisions, sums.precisions.max()
        typical = max(fitted, 1 / sums.mean_precision)
        span = min(1e6 * typical * greatest, 1e13)
        self.variances = 2.0 ** np.arange(-5, np.log2(span)) / greatest
        shares = 1 / (1 + np.append(self.variances, fitted)[:, None] * precisions)
        size = len(sums.within)
        products = (shares @ sums.between.reshape(-1, size**2)).reshape(-1, size, size)
        products += sums.within
        residual = np.ones((len(products), size))
        residual[:, :-1] = -_least_squares(products)
        squares = (products[:, -1] * residual).sum(axis=1)
        by_bin = ((residual @ sums.between) * residual).sum(axis=2).T
        expected = shares @ (sums.weights * precisions)
        self.steps = -residual[:-1, :-1]
        self.ratios = ((by_bin * shares**2) @ precisions / expected)[:-1].clip(min=1e-300)
        self.scales = (1 + (squares[:-1] - squares[-1]) / rows).clip(min=1e-3)
        self.expected = expected[:-1]
