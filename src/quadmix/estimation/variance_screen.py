"""Choose the starts from which a search may reach a maximum with other variances.

Along a path of variances the likelihood rises while the working model's ratio is above 1. With one
maximum that ratio falls steadily. A stretch over which it rises, or hardly falls, may part two.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..likelihood.parameters import effect_matrix
from ..quadrature.covariance import upper_factor
from .conditioning import triangular_root
from .estimator import Estimator, Maximum
from .working_model import ClusterSums, Components, Path, VarianceProfile, cluster_sums

# These allow for the error of the working model, which is largest for binary rows. With them,
# benchmarks/simulation.py finds no lower maximum.
_SLOW_FALL = 0.25  # as a share of the fall among clusters of one size
_NEAR_ONE, _NEAR_ONE_IF_SCALED = np.log(4), np.log(2)
_CLEAR_RISE = np.log(1.3)
_LONGEST_STEP = 4.0  # in the linear predictor; further than this the working model is no guide


class Restart(NamedTuple):
    """A start, the variance that is new in it, and whether that is below the maximum's.

    `gap` is how far in SD the maximum is from the nearest variance that may be on another hill.
    """

    vector: Floats
    variance: float
    shrinks: bool
    gap: float


class VarianceScreen:
    """The working model at a maximum, in the principal components of the effects.

    `precision` is the rows' information on the best known component of an average cluster,
    relative to the prior's.
    """

    def __init__(self, estimator: Estimator, maximum: Maximum, held: Mapping[int, float]) -> None:
        self.estimator, self.held, point = estimator, held, maximum.summit.point
        self.vector, self.flat = point.vector, estimator.quantities.vector
        layout, values = estimator.calculus.layout, self.flat.values(point.vector)
        coefficients = layout.coefficients(values)
        effect_matrix(layout.schema, values)[:, 1:] = np.eye(layout.axes - 1)
        effects = layout.coefficients(values)[:, 1:]
        self.axes, self.variances, from_modes, self.paths = self._principal_components(
            estimator.metric @ effects, maximum.chart.restrictions.absent
        )
        self.free, fixed = self._free_coefficients()
        self.moves = estimator.metric @ fixed
        self.sizes = np.sqrt(np.square(self.moves).sum(axis=0))

        columns = np.concatenate([effects @ self.axes, fixed / self.sizes], axis=1)
        if (transform := estimator.calculus.transform) is not None:
            columns, coefficients = transform @ columns, transform @ coefficients
        by_part = estimator.sample.each(
            cluster_sums,
            estimator.integrators,
            point.modes,
            coefficients=coefficients,
            components=Components(self.variances, columns.T, from_modes, self.paths),
            workers=estimator.settings.workers,
        )
        self.sums = [ClusterSums.joined(parts) for parts in zip(*by_part, strict=True)]
        pairs = zip(self.paths, self.sums, strict=True)
        self.precision = max((self._fitted(p) * own.mean_precision for p, own in pairs), default=0)

    def _principal_components(
        self, columns: Floats, absent: list[int]
    ) -> tuple[Floats, Floats, Floats, list[Path]]:
        """Their axes among the effects, their variances, the map to them from u, and the paths.

        They are taken on the effects' orthonormal `columns`, so no unit or origin matters.
        """
        factor = self.flat.factor(self.vector)
        paths: list[Path] = []
        (axes, from_modes), units = np.zeros((2, *factor.shape)), np.eye(len(factor))
        for whole in sorted(self.flat.schema.blocks):
            block = [k for k in whole if k not in absent]
            free = any(self.estimator.quantities.sd_index(k) not in self.held for k in block)
            paths += [Path(units[k], k) for k in block if free]
            if len(block) == 1:  # which needs no decomposition, and a small fit would feel one
                k = block[0]
                length = math.sqrt(columns[:, k] @ columns[:, k])
                axes[k, k], from_modes[k, k] = 1 / length, length * factor[k, k]
            elif block:
                square = np.ix_(block, block)
                root = triangular_root(columns[:, block], np.zeros(len(block)))
                left, sds, right = np.linalg.svd(root @ factor[square])
                axes[square], from_modes[square] = dtrtri(root)[0] @ left, sds[:, None] * right
                # The first effect is usually the intercept, which lets slopes within clusters show.
                paths += [Path(left[0] @ units[block], None)] * free
        return axes, np.square(from_modes).sum(axis=1), from_modes, paths

    def _free_coefficients(self) -> tuple[list[int], Floats]:
        """Their entries of the vector, and how each combines the design columns."""
        calculus, quantities = self.estimator.calculus, self.estimator.quantities.all
        jacobian = calculus.full_jacobian(self.vector, None)[:: calculus.layout.axes]
        free = [k for k, each in enumerate(quantities) if each.role == "coef"]
        for entry in (entries.start for entries in self.flat.thresholds):
            # Raising all the thresholds is the same as lowering a random intercept's mean.
            name = quantities[entry].outcome
            outcome, first = calculus.layout.outcomes[name], calculus.layout.first_columns[name]
            for label, place in zip(outcome.z_names, outcome.places["z"], strict=True):
                if label.partition(" | ")[0] in ("Intercept", f"{name}.Intercept"):
                    jacobian[:, entry], jacobian[first + place, entry] = 0, -1
                    free.append(entry)
                    break
        free = [k for k in free if k not in self.held]
        return free, jacobian[:, free]

    def _fitted(self, path: Path) -> float:
        return 0.0 if path.component is None else float(self.variances[path.component])

    def restarts(self) -> Iterator[Restart]:
        rows = self.estimator.sample.census.sample_size
        for path, sums in zip(self.paths, self.sums, strict=True):
            fitted, others = self._fitted(path), self.variances.copy()
            if path.component is not None:
                others[path.component] = 0
            profile = VarianceProfile(sums, fitted, rows)
            hills = list(_other_hills(profile, fitted, bool(self.flat.dispersions)))
            gaps = (abs(profile.variances[edge] ** 0.5 - fitted**0.5) for _, edge in hills)
            gap = min(gaps, default=0.0)
            for place, _ in hills:
                variance = profile.variances[place] * (place > 0)  # the first place stands for 0
                shrinks = bool(variance < fitted)
                if self.flat.dispersions:
                    variance *= profile.scales[place]
                vector = self._vector(others, path.direction, variance, profile.steps[place])
                yield Restart(vector, variance, shrinks, gap)

    def other_shapes(self) -> Iterator[Restart]:
        """Starts at which the effects vary in quite another direction, which no path reaches."""
        moving = [path.component for path in self.paths if path.component is not None]
        pair = sorted(moving, key=lambda k: -self.variances[k])[:2]
        if len(pair) < 2:
            return
        units, variance = np.eye(len(self.variances))[pair], max(self.variances[pair[0]], 0.01)
        others = self.variances.copy()
        others[pair] = 0.02 * variance
        may_correlate = any(set(pair) <= set(block) for block in self.flat.schema.blocks)
        for angle in np.radians([45, 90, 135] if may_correlate else [90]):
            direction = np.cos(angle) * units[0] + np.sin(angle) * units[1]
            vector = self._vector(others, direction, variance, np.zeros(len(self.free)))
            yield Restart(vector, variance, False, 0.75 * variance**0.5)

    def _vector(self, others: Floats, direction: Floats, variance: float, step: Floats) -> Floats:
        """With a variance added to the components' `others`, and a step of the coefficients."""
        vector, step = self.vector.copy(), step / self.sizes
        vector[self.free] += step / max(np.linalg.norm(self.moves @ step) / _LONGEST_STEP, 1)
        root = self.axes @ np.column_stack([np.diag(others**0.5), direction * variance**0.5])
        return self.flat.with_factor(vector, upper_factor(root @ root.T))


def _other_hills(
    profile: VarianceProfile, fitted: float, scaled: bool
) -> Iterator[tuple[int, int]]:
    """Yield each stretch of the grid that may have another maximum: its best place and near end.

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
    # Far above the fit the working model can overshoot a hill, so also start where that begins.
    for place in np.flatnonzero(doubtful & (sides < 0) & (logs[1:] > _CLEAR_RISE))[:1].tolist():
        yield place + 1, place
    for first, last in zip([0, *edges[1::2]], [*edges[::2], len(logs) - 1], strict=True):
        # The likeliest place is where the ratio is nearest to 1, but not on the stretch's edge.
        best = first + int(abs(logs[first : last + 1]).argmin())
        if first >= max(here, 1):
            yield min(max(best, first + 1), last), first
        elif last < here:
            yield max(min(best, last - 1), first), last
