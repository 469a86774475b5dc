"""NaN or +inf from a factor is an error where there is mass, and counts as zero elsewhere.

Searches and grids reach far into the tails, where the arithmetic of a correct factor can overflow.
Such a value is forgiven if it is far out in the prior, and the integrand has died out before it.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri

from .._checks import Booleans, Floats, Integers
from .factors import Integrand, Terms, require_defined, total_of
from .mixing import MixingComponent, QuantileComponent

# Nothing is forgiven within the radius that holds all but this much of the prior's mass.
_PRIOR_TAIL = 1e-6
# If the prior has heavy tails, that radius ends at this many widths of its central interval.
_FAR_OUT = 20
_BISECTIONS = 50


class GuardedIntegrand:
    """This is the log product of the factors as a function of u, with -inf where it is undefined.

    `overflowed` marks the integrals in which that happened. Their values stand only if
    `require_negligible` accepts them.
    """

    def __init__(self, terms: Terms, component: MixingComponent, count: int) -> None:
        self.terms, self.component = terms, component
        self.overflowed: Booleans = np.zeros(count, dtype=bool)

    def __call__(self, u: Floats, owners: Integers) -> Floats:
        return self.evaluate(u, owners)[0]

    def evaluate(self, u: Floats, owners: Integers) -> tuple[Floats, Integers]:
        """Give the values, and the indices of the points at which they were not defined."""
        effects = self.component.effects(u)
        if isinstance(self.component, QuantileComponent) and np.isnan(effects).any():
            values, known = np.full(len(u), -np.inf), np.flatnonzero(~np.isnan(effects))
            if not len(known):
                return values, known
            values[known], undefined = self._at(u[known], effects[known], owners[known])
            return values, known[undefined]
        return self._at(u, effects, owners)

    def _at(self, u: Floats, effects: Floats, owners: Integers) -> tuple[Floats, Integers]:
        terms = self.terms(effects, owners)
        values = total_of(terms, len(u))
        if values.max() < np.inf:
            return values, owners[:0]
        undefined = np.flatnonzero(~(values < np.inf))
        refused = undefined[self._within_prior(u[undefined], effects[undefined])]
        require_defined(
            {n: v[refused] for n, v in terms.items()}, effects[refused], owners[refused]
        )
        self.overflowed[owners[undefined]] = True
        return np.where(values < np.inf, values, -np.inf), undefined

    def _within_prior(self, u: Floats, effects: Floats) -> Booleans:
        if self.component.points is not None:  # Every point of a discrete law has mass.
            return np.ones(len(u), dtype=bool)
        within: Booleans = (u**2).sum(axis=1) < chdtri(u.shape[1], _PRIOR_TAIL)
        if isinstance(self.component, QuantileComponent):
            low, high = self.component.central_interval
            within &= abs(effects[:, 0] - low) < _FAR_OUT * (high - low)
        return within

    def require_negligible(
        self,
        repeat: Callable[[Integrand, int], object],
        modes: Floats,
        scales: Floats,
        log_limits: Floats,
    ) -> None:
        """Raise unless each marked integrand is below its log limit where it stops being defined.

        `repeat(integrand, count)` integrates again, which visits the same points. The modes and
        scales are known by now, so the point nearest to each posterior can be picked out.
        """
        rows = np.flatnonzero(self.overflowed)
        inside, to_sds = modes[rows], np.linalg.inv(scales[rows])
        outside, distances = inside.copy(), np.full(len(rows), np.inf)

        def note_nearest(u: Floats, owners: Integers) -> Floats:
            values, undefined = self.evaluate(u, rows[owners])
            points, own = u[undefined], owners[undefined]
            lengths = abs(np.einsum("nij,nj->ni", to_sds[own], points - inside[own]))
            lengths = np.hypot.reduce(lengths, axis=1)
            np.minimum.at(distances, own, lengths)
            nearest = lengths == distances[own]
            outside[own[nearest]] = points[nearest]
            return values

        repeat(note_nearest, len(rows))
        log_densities = self._bisect(inside, outside, rows)
        if (refused := ~(log_densities < log_limits[rows])).any():
            effects, owners = self.component.effects(outside[refused]), rows[refused]
            require_defined(self.terms(effects, owners), effects, owners)

    def _bisect(self, inside: Floats, outside: Floats, rows: Integers) -> Floats:
        """Bisect, in place, to the edge between each pair of points.

        Return the log of the integrand times the prior's density on its defined side.
        """
        log_densities = np.full(len(rows), np.inf)
        for _ in range(_BISECTIONS):
            middle = 0.5 * (inside + outside)
            values, undefined = self.evaluate(middle, rows)
            defined = np.ones(len(rows), dtype=bool)
            defined[undefined] = False
            inside[defined], outside[undefined] = middle[defined], middle[undefined]
            log_densities[defined] = (values - 0.5 * (middle**2 + np.log(2 * np.pi)).sum(axis=1))[
                defined
            ]
        return log_densities
