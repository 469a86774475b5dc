"""Whether a search ended at a proper maximum, and if not, which parameters are to blame."""

from dataclasses import dataclass

import numpy as np

from .._checks import Booleans, Floats
from ..likelihood.likelihood import Likelihood
from .estimator import Estimator, Maximum
from .optimiser import Ending

_FLAT = 1e-4  # a curvature that gives a standard error of 100 in the linear predictor
_MERE_TURN = 1e-3  # a move that changes the model by a smaller share says nothing about it
_LINEAR_ROLES = ("coef", "zero_coef", "thresholds")
_MOST_NAMED = 8
_MOST_PRECISION = 2e13  # the information is rounded by about this times 1e-16


@dataclass(frozen=True)
class Verdict:
    """`limits` are quantities at a limit that is a model of its own, and `undetermined` others
    that have no estimate. Both are indices.
    """

    problem: str | None
    limits: tuple[int, ...] = ()
    undetermined: tuple[int, ...] = ()


class Diagnosis:
    def __init__(self, estimator: Estimator, maximum: Maximum) -> None:
        self.estimator, self.quantities = estimator, estimator.quantities
        self.chart, self.pinned, self.summit = maximum.chart, maximum.pinned, maximum.summit
        self.asymptotes, self.precision = maximum.asymptotes, maximum.precision
        self.point, self.shape = self.summit.point, self.summit.shape
        self.vector = self.point.vector
        # Short of the very top, a curvature is known only to about the size of the slopes.
        blur = 0.0 if self.shape.settled else 3 * float(np.linalg.norm(self.shape.slopes))
        self.least_curvature = float(np.clip(blur, _FLAT * estimator.scale, 0.1 * estimator.scale))
        self.faint: Booleans = self.shape.curvatures < self.least_curvature

    def verdict(self) -> Verdict:
        ending, tol = self.summit.ending, self.estimator.settings.tol
        if ending is Ending.RUNAWAY:
            return self._runaway()
        converged = ending is Ending.CONVERGED
        level = converged or self.shape.decrement < 0.01 * self.estimator.scale
        loose = self._loose_quantities() if level else []
        limits = self._at_limits(loose)
        rest = tuple(k for k in loose if k not in limits)
        inaccurate = self.point.error > tol * self.estimator.scale
        problem = None
        if rest or inaccurate or not converged:
            problem = self._exact_fit() or self._separation(rest) or self._other_problem(rest)
        elif self.precision > _MOST_PRECISION:
            problem = (
                f"the rows show each cluster's effects to {self.precision**-0.5:.0e} of their SD, "
                "so rounding spoils the standard errors; take the effects as observed, or allow "
                "for more noise in the rows"
            )
        return Verdict(problem, limits, rest)

    def _names(self, indices: tuple[int, ...] | list[int]) -> str:
        names = [self.quantities.names[k] for k in indices]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return ", ".join(names[:_MOST_NAMED]) + more

    def _runaway(self) -> Verdict:
        flat, layout = self.quantities.vector, self.chart.calculus.layout
        random = self.chart.coefficients(self.vector)[:, 1:]
        spreads = {
            name: float(np.linalg.norm(random[first:][: layout.outcomes[name].spans[-1]]))
            for name, first in layout.first_columns.items()
        }
        widest = max(spreads, key=spreads.__getitem__)
        direct = (
            spreads[name] for name, own in flat.schema.outcomes.items() if not own.association
        )
        culprits, whose = slice(flat.first_factor, None), ""
        remedy = "remove an effect, or hold its SD"
        if max(direct) < 0.2 * spreads[widest]:  # the effects themselves are of a modest size
            culprits, whose = flat.entries[widest, "loadings"], f" of {widest!r}"
            remedy = "simplify the association, or hold it"
        move = np.zeros(len(self.vector))
        move[culprits] = self.vector[culprits]
        moved = self._moved_by(move)
        problem = (
            f"separation by cluster: {self._names(moved)} grew until the random effects predict "
            f"the responses{whose} almost perfectly, so the likelihood has no maximum within "
            f"reach; {remedy} with fixed="
        )
        return Verdict(problem, self.pinned, tuple(moved))

    def _exact_fit(self) -> str | None:
        for k in sorted(self.quantities.vector.dispersions - self.chart.restrictions.held.keys()):
            label, change = self.quantities.all[k].label, self.vector[k] - self.estimator.start[k]
            collapse = -2 * change if label == "sigma" else change  # in the log of a variance
            if label != "theta" and collapse > 25:
                end = "0" if label == "sigma" else "infinity"
                return (
                    f"{self.quantities.names[k]} runs off to {end}: the effects fit the responses "
                    "exactly, so the likelihood has no maximum; simplify the model, or hold it "
                    "with fixed="
                )
        return None

    def _separation(self, loose: tuple[int, ...]) -> str | None:
        coefficients = [k for k in loose if self.quantities.all[k].role.endswith("coef")]
        if not coefficients or self.chart.calculus.integrator.quadratic or not self._saturated():
            return None
        return (
            f"separation: {self._names(coefficients)} can predict some responses perfectly, so the "
            "likelihood has no maximum and the estimates run off to infinity; remove the term, "
            "merge its levels, or hold it with fixed="
        )

    def _other_problem(self, loose: tuple[int, ...]) -> str:
        if loose:
            return (
                f"the data do not determine {self._names(loose)}: the likelihood is flat along a "
                "combination of them; simplify the model, or hold one with fixed="
            )
        if self.summit.ending is not Ending.CONVERGED:
            moving = self._moved_by(self.chart.basis @ (self.shape.axes @ self.shape.newton_step))
            return (
                f"{self.summit.ending.value}; the estimates still moving are {self._names(moving)}"
            )
        return (
            f"the quadrature error at the maximum is about {self.point.error:.2g}, above "
            f"tol={self.estimator.settings.tol:g}; accept a larger tol, or use fewer effects"
        )

    def _loose_quantities(self) -> list[int]:
        """Those that move along an axis on which the likelihood has no peak."""
        if not self.faint.any():
            return []
        axes, curvatures = self.shape.axes[:, self.faint], self.shape.curvatures[self.faint]
        shares = self.chart.real_shares(self.vector, axes)
        loose: dict[int, None] = {}
        for axis, curvature, share in zip(axes.T, curvatures, shares, strict=True):
            if share > _MERE_TURN and curvature < self.least_curvature * np.sqrt(share):
                moved = self._moved_by(self.chart.basis @ axis)
                linear = all(self.quantities.all[k].role in _LINEAR_ROLES for k in moved)
                if not (linear and self._is_peak(axis, curvature)):
                    loose |= dict.fromkeys(moved)
        return list(loose)

    def _is_peak(self, axis: Floats, curvature: float) -> bool:
        """Whether the likelihood falls on both sides as the curvature says.

        One far outlier in a column makes the curvature faint on that column's scale, and no more.
        """
        estimator, fall = self.estimator, 0.1 * self.estimator.scale
        if not curvature > 1e-14 * self.shape.curvatures.max() > 0:
            return False
        # Uphill first: the far side of a separation is so unlikely that it is slow to integrate.
        uphill = 1 if self.point.gradient @ axis > 0 else -1
        for sign in (uphill, -uphill):
            vector = self.vector + sign * np.sqrt(2 * fall / curvature) * (self.chart.basis @ axis)
            if self.quantities.vector.out_of_range(vector):
                return False
            found = self.chart.calculus.at(
                vector, estimator.options, estimator.settings.workers, information=False
            )
            if not fall / 3 < self.point.value - found.value < 3 * fall:
                return False
        return True

    def _at_limits(self, loose: list[int]) -> tuple[int, ...]:
        """The quantities that are pinned at a limit, or are loose because they are close to one."""
        found = list(self.pinned)
        for suspects, pinned in ((set(self.pinned), True), (set(loose), False)):
            for limit in self.asymptotes if suspects else ():
                if suspects & set(entries := limit.open_entries(self.vector, pinned)):
                    found += entries
        return tuple(sorted(set(found)))

    def _moved_by(self, move: Floats) -> list[int]:
        """The quantities that make most of a move, judged by its effect on the predictors."""
        quantities, flat = self.quantities, self.quantities.vector
        sizes, first = self.chart.sizes(self.estimator.start), flat.first_factor
        sd_sizes = flat.factor(sizes).diagonal()
        values = quantities.values(self.vector)
        changes = np.nan_to_num(abs(quantities.jacobian(self.vector) @ move))
        shares, reaches = abs(move) * sizes, sd_sizes * values[first : first + len(sd_sizes)]
        for k, each in enumerate(quantities.all[first:], first):
            size = sd_sizes[each.place[0]] if each.role == "sd" else reaches[[*each.place]].min()
            shares[k] = changes[k] * size
        leading = np.count_nonzero(shares > 0.15 * shares.max())
        indices: list[int] = np.argsort(-shares, kind="stable")[:leading].tolist()
        return indices

    def _saturated(self) -> bool:
        """Whether some linear predictor has gone far from where the data started it."""
        layout, flat = self.chart.calculus.layout, self.quantities.vector
        pinned = [k for k in self._at_limits([]) if k < flat.first_factor]
        start = self.estimator.start.copy()
        start[pinned] = self.vector[pinned]
        now, then = (layout.coefficients(flat.values(each))[:, 0] for each in (self.vector, start))
        return any(self.estimator.sample.each(_moves_far, change=now - then))


def _moves_far(part: Likelihood, change: Floats) -> bool:
    firsts = part._layout.first_columns
    return any(
        abs(change[firsts[name] :][: len(outcome.design)] @ outcome.design).max() > 5
        for name, outcome in part._layout.outcomes.items()
    )
