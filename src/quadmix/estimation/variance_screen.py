"""This module chooses the starts from which a search may reach a maximum with other variances.

Along a path of variances the likelihood rises while the working model's ratio is above 1. With one
maximum that ratio falls steadily. A stretch over which it rises, or hardly falls, may lie between
two maxima.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..data.rows import MEAN
from ..likelihood.backends.base import BackendRequest
from ..quadrature.covariance import upper_cholesky
from .conditioning import triangular_root
from .problem import FitProblem, LocalMaximum
from .working_model import (
    ClusterSums,
    PrincipalComponents,
    VariancePath,
    VarianceProfile,
    cluster_sums,
)

# These allow for the error of the working model, which is largest for binary rows. With them,
# benchmarks/simulation.py finds no lower maximum.
_SLOW_FALL = 0.25  # This is a share of the fall that clusters of one size would have.
_NEAR_ONE, _NEAR_ONE_IF_SCALED = np.log(4), np.log(2)
_CLEAR_RISE = np.log(1.3)
_LONGEST_STEP = 4.0  # Further than this in the linear predictor, the working model is no guide.


class Restart(NamedTuple):
    """A Restart has a start, the variance that is new in it, and whether that is a smaller one.

    `gap` is how far in SD the maximum is from the nearest variance that may be in another basin.
    """

    vector: Floats
    variance: float
    shrinks: bool
    gap: float


class VarianceScreen:
    """A VarianceScreen studies the working model at a maximum, in principal components.

    `precision` is the rows' information on the best known component of an average cluster,
    relative to the prior's.
    """

    def __init__(
        self, problem: FitProblem, maximum: LocalMaximum, held: Mapping[int, float]
    ) -> None:
        self.problem, self.held, point = problem, held, maximum.found.point
        self.vector, self.space, objective = point.vector, problem.space, problem.objective
        assert objective.metric is not None
        values = self.space.values(point.vector)
        self.space.covariance.matrix(values)[:, 1:] = np.eye(self.space.covariance.count)
        effects = problem.model.coefficients.at(values)[:, 1:]
        self.axes, self.variances, from_modes, self.paths = self._principal_components(
            objective.metric @ effects, maximum.coordinates.fixed.absent
        )
        self.free, fixed = self._free_coefficients()
        self.moves = objective.metric @ fixed
        self.sizes = np.sqrt(np.square(self.moves).sum(axis=0))
        columns = np.concatenate([effects @ self.axes, fixed / self.sizes], axis=1)
        if (transform := objective.chain_rule.transform) is not None:
            columns = transform @ columns
        coefficients = objective.chain_rule.coefficients(point.vector)
        request = BackendRequest(problem.plan.target, coefficients, objective.workers)
        components = PrincipalComponents(self.variances, columns.T, from_modes, self.paths)
        kept = problem.backends, point.warm_start
        by_part = problem.model.each(cluster_sums, *kept, request=request, components=components)
        self.sums = [ClusterSums.joined(parts) for parts in zip(*by_part, strict=True)]
        pairs = zip(self.paths, self.sums, strict=True)
        self.precision = max((self._fitted(p) * own.mean_precision for p, own in pairs), default=0)

    def _principal_components(
        self, columns: Floats, absent: list[int]
    ) -> tuple[Floats, Floats, Floats, list[VariancePath]]:
        """Return their axes among the effects, their variances, the map from u, and the paths.

        They are taken on the effects' orthonormal `columns`, so no unit or origin matters.
        """
        cholesky = self.space.covariance.root(self.vector)
        paths: list[VariancePath] = []
        (axes, from_modes), units = np.zeros((2, *cholesky.shape)), np.eye(len(cholesky))
        for whole in sorted(term.effects for term in self.space.spec.random_terms):
            block = [k for k in whole if k not in absent]
            free = any(self.space.sd_index(k) not in self.held for k in block)
            paths += [VariancePath(units[k], k) for k in block if free]
            if len(block) == 1:  # This needs no decomposition, whose cost a small fit would feel.
                k = block[0]
                length = math.sqrt(columns[:, k] @ columns[:, k])
                axes[k, k], from_modes[k, k] = 1 / length, length * cholesky[k, k]
            elif block:
                square = np.ix_(block, block)
                root = triangular_root(columns[:, block], np.zeros(len(block)))
                left, sds, right = np.linalg.svd(root @ cholesky[square])
                axes[square], from_modes[square] = dtrtri(root)[0] @ left, sds[:, None] * right
                # The first effect is usually the intercept, which lets slopes within clusters show.
                paths += [VariancePath(left[0] @ units[block], None)] * free
        return axes, np.square(from_modes).sum(axis=1), from_modes, paths

    def _free_coefficients(self) -> tuple[list[int], Floats]:
        """Return their entries of the vector, and how each combines the design columns."""
        space, coefficients = self.space, self.problem.model.coefficients
        chain_rule = self.problem.objective.chain_rule
        jacobian = chain_rule.full_jacobian(self.vector, None)[:: coefficients.axes]
        free = [k for block in space.blocks(MEAN) for k in block.entries]
        for block in space.blocks("thresholds"):
            # Raising all the thresholds is the same as lowering a random intercept's mean.
            name, entry = block.outcome, block.entries[0]
            for effect, column in enumerate(coefficients.layouts[name].of(MEAN, "z")):
                own = name in space.spec.with_random_terms and space.spec.effect_columns[effect]
                if own in ("Intercept", f"{name}.Intercept"):
                    jacobian[:, entry] = 0
                    jacobian[coefficients.slices[name].start + column, entry] = -1
                    free.append(entry)
                    break
        free = [k for k in free if k not in self.held]
        return free, jacobian[:, free]

    def _fitted(self, path: VariancePath) -> float:
        return 0.0 if path.component is None else float(self.variances[path.component])

    def restarts(self) -> Iterator[Restart]:
        rows = self.problem.model.counts.sample_size
        for path, sums in zip(self.paths, self.sums, strict=True):
            fitted, others = self._fitted(path), self.variances.copy()
            if path.component is not None:
                others[path.component] = 0
            profile = VarianceProfile(sums, fitted, rows)
            basins = list(_other_basins(profile, fitted, bool(self.space.family_parameters)))
            gaps = (abs(profile.variances[edge] ** 0.5 - fitted**0.5) for _, edge in basins)
            gap = min(gaps, default=0.0)
            for index, _ in basins:
                variance = profile.variances[index] * (index > 0)  # The first index stands for 0.
                shrinks = bool(variance < fitted)
                if self.space.family_parameters:
                    variance *= profile.scales[index]
                vector = self._vector(others, path.direction, variance, profile.steps[index])
                yield Restart(vector, variance, shrinks, gap)

    def other_directions(self) -> Iterator[Restart]:
        """Yield starts at which the effects vary in another direction, which no path reaches."""
        moving = [path.component for path in self.paths if path.component is not None]
        pair = sorted(moving, key=lambda k: -self.variances[k])[:2]
        if len(pair) < 2:
            return
        units, variance = np.eye(len(self.variances))[pair], max(self.variances[pair[0]], 0.01)
        others = self.variances.copy()
        others[pair] = 0.02 * variance
        may_correlate = any(set(pair) <= set(term.effects) for term in self.space.spec.random_terms)
        for angle in np.radians([45, 90, 135] if may_correlate else [90]):
            direction = np.cos(angle) * units[0] + np.sin(angle) * units[1]
            vector = self._vector(others, direction, variance, np.zeros(len(self.free)))
            yield Restart(vector, variance, False, 0.75 * variance**0.5)

    def _vector(self, others: Floats, direction: Floats, variance: float, step: Floats) -> Floats:
        """Return the vector with a variance added to `others`, and a step of the coefficients."""
        vector, step = self.vector.copy(), step / self.sizes
        vector[self.free] += step / max(np.linalg.norm(self.moves @ step) / _LONGEST_STEP, 1)
        root = self.axes @ np.column_stack([np.diag(others**0.5), direction * variance**0.5])
        return self.space.covariance.with_root(vector, upper_cholesky(root @ root.T))


def _other_basins(
    profile: VarianceProfile, fitted: float, scaled: bool
) -> Iterator[tuple[int, int]]:
    """Yield each stretch of the grid that may have another maximum: its best index and near end.

    `scaled` says that the rows have a dispersion, which can take up what the effects leave.
    """
    logs = np.log(profile.ratios)
    # The ratio is below 1 above a maximum, so the sign makes a large value a sure one.
    sides = np.where(profile.variances[1:] > fitted, -1, 1)
    slow = np.diff(logs) > _SLOW_FALL * np.diff(np.log(profile.expected))
    doubtful = slow & (sides * logs[1:] < _NEAR_ONE)
    if scaled:
        logs = logs - np.log(profile.scales)
        doubtful |= (np.diff(logs) > 0) & (sides * logs[1:] < _NEAR_ONE_IF_SCALED)
    if not doubtful.any():
        return
    edges = np.flatnonzero(np.diff(doubtful, prepend=False, append=False)).tolist()
    here = int(np.searchsorted(profile.variances, fitted))
    # Far above the fit the working model can overshoot a maximum, so also start where that begins.
    for index in np.flatnonzero(doubtful & (sides < 0) & (logs[1:] > _CLEAR_RISE))[:1].tolist():
        yield index + 1, index
    for first, last in zip([0, *edges[1::2]], [*edges[::2], len(logs) - 1], strict=True):
        # The likeliest index is where the ratio is nearest to 1, but not on the stretch's edge.
        best = first + int(abs(logs[first : last + 1]).argmin())
        if first >= max(here, 1):
            yield min(max(best, first + 1), last), first
        elif last < here:
            yield max(min(best, last - 1), first), last
