"""This module judges whether a search ended at a proper maximum, and if not, says why."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._checks import Booleans, Floats
from ..likelihood.prepared import PreparedModel
from .parameterization import MERE_ROTATION
from .problem import FitProblem, LocalMaximum
from .secants import score_noise
from .trust_region import Termination

_MOST_NAMED = 8
_MOST_PRECISION = 2e13  # The information's rounding error is about this times 1e-16.


@dataclass(frozen=True)
class ConvergenceReport:
    """A ConvergenceReport has the `failure` of a search in words, or None if it succeeded.

    `at_limits` are the parameters at a limit that is a model of its own, and `undetermined` are
    others that have no estimate. Both are indices.
    """

    failure: str | None
    at_limits: tuple[int, ...] = ()
    undetermined: tuple[int, ...] = ()


class Diagnosis:
    """A Diagnosis examines a maximum. `flat` marks the axes with hardly any curvature."""

    def __init__(self, problem: FitProblem, maximum: LocalMaximum) -> None:
        self.problem, self.maximum, self.space = problem, maximum, problem.space
        self.coordinates, self.termination = maximum.coordinates, maximum.found.termination
        self.point, self.quadratic = maximum.found.point, maximum.found.quadratic
        self.vector = self.point.vector
        self.least_curvature = self.quadratic.least_known_curvature(problem.scale)
        self.flat: Booleans = self.quadratic.curvatures < self.least_curvature

    def report(self) -> ConvergenceReport:
        if self.termination is Termination.DIVERGED:
            return self._divergence()
        converged, scale = self.termination is Termination.CONVERGED, self.problem.scale
        level = converged or self.quadratic.decrement < 0.01 * scale
        loose = self._undetermined() if level else []
        at_limits = self._at_limits(loose)
        rest, failure = tuple(k for k in loose if k not in at_limits), None
        if rest or self.point.error > self.problem.plan.tol * scale or not converged:
            failure = self._exact_fit() or self._separation(rest) or self._other_failure(rest)
        elif (noise := score_noise(self.maximum.found, scale)) > 1.5 * self.problem.plan.step_error:
            failure = (
                f"at the most samples allowed, the estimates have a sampling error of {noise:.2g} "
                f"standard errors, which is too much for tol={self.problem.plan.tol:g}; accept a "
                "larger tol, or use fewer effects"
            )
        elif (precision := self.maximum.precision) > _MOST_PRECISION:
            failure = (
                f"the rows show each cluster's effects to {precision**-0.5:.0e} of their SD, "
                "so rounding spoils the standard errors; take the effects as observed, or allow "
                "for more noise in the rows"
            )
        return ConvergenceReport(failure, at_limits, rest)

    def _names(self, indices: Sequence[int]) -> str:
        names = [self.space.names[k] for k in indices]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more

    def _divergence(self) -> ConvergenceReport:
        random = self.problem.objective.scaled_coefficients(self.vector)[:, 1:]
        slices = self.problem.model.coefficients.slices
        spreads = {name: float(np.linalg.norm(random[rows])) for name, rows in slices.items()}
        widest = max(spreads, key=spreads.__getitem__)
        block, whose = self.space.covariance.entry_slice, ""
        remedy = "remove an effect, or hold its SD"
        # If the effects themselves are of a modest size, then an association is to blame.
        if max(spreads[name] for name in self.space.spec.with_random_terms) < 0.2 * spreads[widest]:
            block, whose = self.space.by_field[widest, "loadings"].entry_slice, f" of {widest!r}"
            remedy = "simplify the association, or hold it"
        move = np.zeros(len(self.vector))
        move[block] = self.vector[block]
        moved = self._moved_by(move)
        failure = (
            f"separation by cluster: {self._names(moved)} grew until the random effects predict "
            f"the responses{whose} almost perfectly, so the likelihood has no maximum within "
            f"reach; {remedy} with fixed="
        )
        return ConvergenceReport(failure, self.maximum.pinned, tuple(moved))

    def _exact_fit(self) -> str | None:
        for k, own in self.space.family_parameters.items():
            if own.degenerate_at is None or k in self.coordinates.fixed.held:
                continue
            # An SD falls to 0, and a precision grows. Either way it lowers a log variance.
            fall = (self.vector[k] - self.problem.start[k]) * (1 if own.degenerate_at else -2)
            if fall > 25:
                return (
                    f"{self.space.names[k]} runs off to {'infinity' if own.degenerate_at else 0}: "
                    "the effects fit the responses exactly, so the likelihood has no maximum; "
                    "simplify the model, or hold it with fixed="
                )
        return None

    def _separation(self, loose: tuple[int, ...]) -> str | None:
        coefficients = [k for k in loose if self.space.all[k].block.predictor]
        if not coefficients or self.problem.objective.is_quadratic or not self._is_saturated():
            return None
        return (
            f"separation: {self._names(coefficients)} can predict some responses perfectly, so the "
            "likelihood has no maximum and the estimates run off to infinity; remove the term, "
            "merge its levels, or hold it with fixed="
        )

    def _other_failure(self, loose: tuple[int, ...]) -> str:
        if loose:
            return (
                f"the data do not determine {self._names(loose)}: the likelihood is flat along a "
                "combination of them; simplify the model, or hold one with fixed="
            )
        if self.termination is not Termination.CONVERGED:
            step = self.coordinates.basis @ (self.quadratic.axes @ self.quadratic.newton_step)
            moving = self._names(self._moved_by(step))
            return f"{self.termination.value}; the estimates still moving are {moving}"
        return (
            f"the quadrature error at the maximum is about {self.point.error:.2g}, above "
            f"tol={self.problem.plan.tol:g}; accept a larger tol, or use fewer effects"
        )

    def _undetermined(self) -> list[int]:
        """Return the parameters that move along an axis on which the likelihood has no maximum."""
        if not self.flat.any():
            return []
        axes, curvatures = self.quadratic.axes[:, self.flat], self.quadratic.curvatures[self.flat]
        shares = self.coordinates.effective_shares(self.vector, axes)
        loose: dict[int, None] = {}
        for axis, curvature, share in zip(axes.T, curvatures, shares, strict=True):
            if share > MERE_ROTATION and curvature < self.least_curvature * np.sqrt(share):
                moved = self._moved_by(self.coordinates.basis @ axis)
                linear = all(self.space.all[k].block.is_linear for k in moved)
                if not (linear and self._falls_on_both_sides(axis, curvature)):
                    loose |= dict.fromkeys(moved)
        return list(loose)

    def _falls_on_both_sides(self, axis: Floats, curvature: float) -> bool:
        """Tell whether the likelihood falls as a slight curvature says that it should.

        One far outlier in a column makes the curvature slight on that column's scale, and no more.
        """
        problem, fall = self.problem, 0.1 * self.problem.scale
        if not curvature > 1e-14 * self.quadratic.curvatures.max() > 0:
            return False
        # The rising side goes first, since the far side of a separation is slow to integrate.
        rising = 1 if self.point.gradient @ axis > 0 else -1
        step = np.sqrt(2 * fall / curvature) * (self.coordinates.basis @ axis)
        for vector in (self.vector + rising * step, self.vector - rising * step):
            if self.space.out_of_range(vector):
                return False
            found = problem.objective.evaluate(vector, problem.plan.target, information=False)
            if not fall / 3 < self.point.value - found.value < 3 * fall:
                return False
        return True

    def _at_limits(self, loose: list[int]) -> tuple[int, ...]:
        """Return the parameters pinned at a limit, or undetermined because one is close."""
        found = list(self.maximum.pinned)
        for suspects, pinned in ((set(found), True), (set(loose), False)):
            for limit in self.maximum.limits if suspects else ():
                if suspects & set(entries := limit.undetermined(self.vector, pinned=pinned)):
                    found += entries
        return tuple(sorted(set(found)))

    def _moved_by(self, move: Floats) -> list[int]:
        """Return the parameters that make most of a move, by its effect on the predictors."""
        space, first = self.space, self.space.first_random
        sizes = self.problem.objective.step_sizes(self.problem.start)
        sd_sizes = space.covariance.root(sizes).diagonal()
        changes = np.nan_to_num(abs(space.estimates_jacobian(self.vector) @ move))
        shares = abs(move) * sizes
        reaches = sd_sizes * space.estimates(self.vector)[first : first + len(sd_sizes)]
        for k, each in enumerate(space.all[first:], first):
            shares[k] = changes[k] * (sd_sizes if each.is_sd else reaches)[list(each.effects)].min()
        leading = np.count_nonzero(shares > 0.15 * shares.max())
        indices: list[int] = np.argsort(-shares, kind="stable")[:leading].tolist()
        return indices

    def _is_saturated(self) -> bool:
        """Tell whether some linear predictor has gone far from where the data started it."""
        model, start = self.problem.model, self.problem.start.copy()
        pinned = [k for k in self._at_limits([]) if k < self.space.first_random]
        start[pinned] = self.vector[pinned]
        now, then = (model.coefficients.at(self.space.values(v)) for v in (self.vector, start))
        return any(model.each(_moves_far, change=(now - then)[:, 0]))


def _moves_far(part: PreparedModel, change: Floats) -> bool:
    slices = part.coefficients.slices.items()
    return any(abs(change[rows] @ part.outcomes[name].design).max() > 5 for name, rows in slices)
