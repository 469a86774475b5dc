"""Choose starts from which a search may reach a maximum with other variances."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._checks import Floats
from ..likelihood.parameters import effect_matrix
from ..quadrature.covariance import upper_factor
from .conditioning import triangular_root
from .estimator import Estimator, Maximum
from .working_model import ClusterSums, Components, VarianceProfile, cluster_sums, least_squares

TUNE = dict(band=4.0, kappa=0.25, free_band=2.0, free_kappa=0.0, out=1, se=0.25, up=0.0, radius=0.35, haus=0.25, swap=0, gap=0)
_LONGEST_STEP = 4.0  # in the linear predictor; further than this the working model is no guide


class Restart(NamedTuple):
    """A start, and the longest first step that will not leave its hill."""

    vector: Floats
    radius: float | None = None


class VarianceScreen:
    """The working model at a maximum, in the principal components of the effects.

    `precision` is the rows' information on the best known component of an average cluster,
    relative to the prior's.
    """

    def __init__(self, estimator: Estimator, maximum: Maximum, held: Mapping[int, float]) -> None:
        self.estimator, point = estimator, maximum.summit.point
        self.vector, self.flat = point.vector, estimator.quantities.vector
        layout, values = estimator.calculus.layout, self.flat.values(point.vector)
        coefficients = layout.coefficients(values)
        effect_matrix(layout.schema, values)[:, 1:] = np.eye(layout.axes - 1)
        effects = layout.coefficients(values)[:, 1:]
        self.axes, self.variances, from_modes = self._principal_components(
            estimator.metric @ effects, maximum.chart.restrictions.absent
        )
        self.profiled = sorted(
            k
            for block in layout.schema.blocks
            if any(estimator.quantities.sd_index(k) not in held for k in block)
            for k in block
            if k not in maximum.chart.restrictions.absent
        )

        self.free, fixed = self._free_coefficients(held)
        self.moves = estimator.metric @ fixed
        self.sizes = np.linalg.norm(self.moves, axis=0)
        columns = np.hstack([effects @ self.axes, fixed / self.sizes])
        if (transform := estimator.calculus.transform) is not None:
            columns, coefficients = transform @ columns, transform @ coefficients
        by_part = estimator.sample.each(
            cluster_sums,
            estimator.integrators,
            point.modes,
            coefficients=coefficients,
            components=Components(self.variances, columns.T, from_modes, self.profiled),
            workers=estimator.settings.workers,
        )
        withins, profiles = zip(*by_part, strict=True)
        self.within = sum(withins[1:], withins[0])
        self.sums = [ClusterSums.joined(parts) for parts in zip(*profiles, strict=True)]
        pairs = zip(self.profiled, self.sums, strict=True)
        self.precision = max((self.variances[k] * own.mean_precision for k, own in pairs), default=0.0)

    def _principal_components(
        self, columns: Floats, absent: list[int]
    ) -> tuple[Floats, Floats, Floats]:
        """Their axes among the effects, their variances, and the map to them from u.

        They are taken on the effects' orthonormal `columns`, so no unit or origin matters.
        """
        factor = self.flat.factor(self.vector)
        (axes, from_modes), variances = np.zeros((2, *factor.shape)), np.zeros(len(factor))
        for whole in self.flat.schema.blocks:
            if block := [k for k in whole if k not in absent]:
                square = np.ix_(block, block)
                root = triangular_root(columns[:, block], np.zeros(len(block)))
                left, sds, right = np.linalg.svd(root @ factor[square])
                axes[square], from_modes[square] = dtrtri(root)[0] @ left, sds[:, None] * right
                variances[block] = sds**2
        return axes, variances, from_modes

    def _free_coefficients(self, held: Mapping[int, float]) -> tuple[list[int], Floats]:
        """Their entries of the vector, and how each combines the design columns."""
        calculus, quantities = self.estimator.calculus, self.estimator.quantities.all
        jacobian = calculus.full_jacobian(self.vector, None)[:: calculus.layout.axes]
        free = [k for k, each in enumerate(quantities) if each.role == "coef"]
        for entry in (entries.start for entries in self.flat.thresholds):
            # Raising all the thresholds is the same as lowering the linear predictor.
            name = quantities[entry].outcome
            outcome, first = calculus.layout.outcomes[name], calculus.layout.first_columns[name]
            for label, place in zip(outcome.z_names[:1], outcome.places["z"], strict=False):
                if "Intercept" in label:
                    jacobian[:, entry], jacobian[first + place, entry] = 0, -1
                    free.append(entry)
        free = [k for k in free if k not in held]
        return free, jacobian[:, free]

    def starts(self) -> Iterator[Restart]:
        rows = self.estimator.sample.census.sample_size
        for k, sums in zip(self.profiled, self.sums, strict=True):
            profile = VarianceProfile(sums, self.variances[k], rows)
            for place in self._places(profile, self.variances[k]):
                variance = profile.variances[place]
                if self.flat.dispersions:
                    variance *= profile.scales[place]
                variances = self.variances.copy()
                variances[k] = variance if place else 0.0
                yield self._start(profile.steps[place], variances, variance)
                if TUNE["swap"] and len(variances) > 1:
                    variances = self.variances * 0.02
                    variances[k] = variance if place else 0.0
                    yield self._start(profile.steps[place], variances, variance)
        if len(self.profiled) > 1:
            yield from self._within_cluster_start()

    def _within_cluster_start(self) -> Iterator[Restart]:
        """With several effects, the slope within clusters may show only if all of them are large.

        Larger variances cost each cluster some likelihood, which that slope must make up for.
        """
        (step,) = least_squares(self.within[None])
        gain = step @ self.within[-1, :-1] / self.estimator.scale
        clusters = self.estimator.total_weight / self.estimator.scale
        if gain > max(TUNE["haus"] * clusters, len(step) + 3):
            variances, change = self.variances.copy(), self._length(step) ** 2
            variances[self.profiled] += change
            yield self._start(step, variances, change)

    def _places(self, profile, fitted):
        logs = np.log(profile.ratios)
        falls = -np.diff(np.log(profile.expected))
        above = profile.variances[1:] > fitted
        variants = [(logs, TUNE["kappa"], TUNE["band"])]
        if self.flat.dispersions:
            variants.append((logs - np.log(profile.scales), TUNE["free_kappa"], TUNE["free_band"]))
        doubtful = np.zeros(len(falls), bool)
        for own, kappa, band in variants:
            near = np.where(above, own[1:] > -np.log(band), own[1:] < np.log(band))
            doubtful |= near & (np.diff(own) > -kappa * falls)
        if not doubtful.any():
            return
        edges = np.flatnonzero(np.diff(np.r_[False, doubtful, False])).reshape(-1, 2)
        firsts, lasts = np.r_[0, edges[:, 1]], np.r_[edges[:, 0], len(logs) - 1]
        here = np.searchsorted(profile.variances, fitted)
        for first, last in zip(firsts, lasts):
            if first < here <= last or (here == 0 == first):
                continue
            best = first + abs(own[first : last + 1]).argmin()
            if first >= here:
                yield min(max(best, first + TUNE["out"]), last)
            else:
                yield max(min(best, last - TUNE["out"]), first)

    def _length(self, step: Floats) -> float:
        """The root mean square change that a step of the coefficients makes to the predictors."""
        return float(np.linalg.norm(self.moves @ (step / self.sizes)))

    def _start(self, step: Floats, variances: Floats, moved_variance: float) -> Restart:
        vector = self.vector.copy()
        vector[self.free] += step / self.sizes / max(self._length(step) / _LONGEST_STEP, 1)
        factor = upper_factor(self.axes * variances @ self.axes.T)
        radius = max(TUNE["radius"] * np.sqrt(moved_variance), 0.05)
        return Restart(self.flat.with_factor(vector, factor), radius)
