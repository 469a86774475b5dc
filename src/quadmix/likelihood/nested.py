"""Two nested levels of clusters.

Given the outer effects v, the inner clusters are independent, and v only shifts their offsets. So
the integrand over v is one pass of the engine, and the engine's rules integrate it like any factor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Floats, Integers
from .._core import engine
from ..quadrature.batches import Driver, Hints, Moments, Reporter
from ..quadrature.integrals import Integrals, Status
from ..quadrature.mixing import Component
from ..quadrature.schemes import Options, normal_scheme
from .integrator import (
    MODES_ONLY,
    MOST_CHUNK_SUMS,
    Expansion,
    Integrator,
    Pass,
    Sums,
    mirrored,
    weighted_total,
)

_MOST_INTEGRALS = 2**20  # inner ones in a pass
_INNER_SHARE = 0.2  # of the tolerance
_INFORMATIVE = 100.0  # the posterior precision of v from which Louis's identity needs recentring
_STENCIL_WIDTH = 1e-2  # wide enough that the inner integrals' noise stays out of the curvature


def spans(starts: Integers, owners: Integers) -> tuple[Integers, Integers]:
    """The members of each owner in turn, and where each owner's begin in that list."""
    counts = starts[owners + 1] - starts[owners]
    edges = np.concatenate([[0], counts.cumsum()])
    return np.arange(edges[-1]) + np.repeat(starts[owners] - edges[:-1], counts), edges


class Shifted:
    """Passes over ranges of clusters, each with its offsets shifted by effects of its own."""

    def __init__(
        self, integrator: Integrator, firsts: Integers, coefficients: Floats, shifts: Floats
    ) -> None:
        """An owner has the clusters from its entry of `firsts`; `shifts` are the coefficients on
        its effects, and `coefficients` those on 1 and on the effects still to be integrated.
        """
        self.integrator, self.firsts = integrator, firsts
        self.coefficients, self.shifts = coefficients, shifts

    def parts(self, owners: Integers, sums: int = 0) -> Iterator[slice]:
        """Slices of the points whose passes fit in a bounded memory."""
        sizes = self.firsts[owners + 1] - self.firsts[owners]
        if (queries := self.integrator.queries) is not None:
            sizes += np.diff(queries.starts[self.firsts])[owners]
        loads = np.cumsum(
            sizes / _MOST_INTEGRALS + (sums + self.coefficients.size) / MOST_CHUNK_SUMS
        )
        edges = np.unique(np.searchsorted(loads, np.arange(loads[-1] + 1), side="right"))
        return map(slice, edges[:-1], edges[1:])

    def start(
        self, scheme: engine.Scheme, points: Floats, owners: Integers, modes: bool = False
    ) -> tuple[Pass, Integers]:
        """A pass with one chunk for each point, and where each chunk's results begin."""
        chunks = np.zeros((len(owners), 4), dtype=np.int64)
        chunks[:, 0], chunks[:, 1] = self.firsts[owners], self.firsts[owners + 1]
        edges = np.concatenate([[0], (chunks[:, 1] - chunks[:, 0]).cumsum()])
        chunks[:, 2] = edges[:-1] - chunks[:, 0]
        if (queries := self.integrator.queries) is not None:
            first, end = queries.starts[chunks[:, :2]].T
            chunks[:, 3] = (end - first).cumsum() - end
        coefficients = np.repeat(self.coefficients[None], len(owners), axis=0)
        coefficients[:, :, 0] += points @ self.shifts.T
        starts = np.zeros((edges[-1], coefficients.shape[2] - 1)) if modes else None
        return Pass(self.integrator, scheme, coefficients, chunks, edges[-1], starts), edges


class OuterIntegral(Shifted):
    """One evaluation of the outer integrals, which also keeps account of the inner errors."""

    def __init__(
        self,
        nested: "NestedIntegrator",
        options: Options,
        coefficients: Floats,
        outer: int,
        workers: int,
    ) -> None:
        """The first `outer` axes after the constant are those of the outer effects."""
        inner = np.delete(coefficients, slice(1, 1 + outer), axis=1)
        super().__init__(nested.inner, nested.firsts, inner, coefficients[:, 1 : 1 + outer])
        self.workers, self.outer, self.effects = workers, outer, inner.shape[1] - 1
        self.options = self.inner_options = options
        self.tol = options.tol if options.order is None else None
        if self.tol is not None:
            # The inner errors add up, and must not be mistaken for changes between outer rules.
            self.options = replace(options, tol=(1 - _INNER_SHARE) * self.tol)
            share = max(_INNER_SHARE * self.tol / nested.most_members, 1e-13)
            self.inner_options = replace(options, tol=share)
        elif options.mode_tolerance is None:
            self.inner_options = replace(options, mode_tolerance=1e-10)
        self.scheme = normal_scheme(
            self.inner_options, self.effects, 1 if nested.inner.quadratic else None
        )
        self.best = np.full(len(self.firsts) - 1, -np.inf)
        self.inner_errors = np.zeros(len(self.best))
        self.inner_statuses = np.zeros(len(self.best), dtype=np.int8)

    def integrand(self, points: Floats, owners: Integers) -> Floats:
        values = np.empty(len(owners))
        for part in self.parts(owners):
            run, edges = self.start(self.scheme, points[part], owners[part])
            found = run.run(self.workers)
            values[part] = np.add.reduceat(found.values, edges[:-1])
            # An inner error counts by how much of the integral its point can hold.
            heights, own = values[part] - (points[part] ** 2).sum(axis=1) / 2, owners[part]
            np.maximum.at(self.best, own, heights)
            shares = np.exp(heights - self.best[own])
            errors = np.where(shares > 0, shares * np.add.reduceat(found.errors, edges[:-1]), 0)
            statuses = np.maximum.reduceat(found.statuses, edges[:-1]) * (shares > 1e-6)
            np.maximum.at(self.inner_errors, own, errors)
            np.maximum.at(self.inner_statuses, own, statuses)
        return values

    def conditional_posterior(self, points: Floats, owners: Integers) -> tuple[Integrals, Integers]:
        """Of the inner clusters given each point, and where each point's begin."""
        run, edges = self.start(self.scheme, points, owners, modes=True)
        run.ask_posterior()
        return run.run(self.workers), edges

    def integrate(
        self, report: engine.Report, reporter: Reporter | None = None, query_slope: float = 0.0
    ) -> Driver:
        hints = Hints(report, self.integrator.engine_blocks.concave, query_slope, _STENCIL_WIDTH)
        scheme = normal_scheme(self.options, self.outer)
        driver = Driver(self.integrand, len(self.best), self.outer, scheme, hints, reporter).run(1)
        results = driver.results
        results.errors[:] += self.inner_errors
        statuses = self.inner_statuses
        if self.tol is not None:  # an inner miss matters only if the total misses too
            within = results.errors <= self.tol
            statuses[within & (statuses <= Status.ROUNDING)] = Status.CONVERGED
            statuses[~within & (statuses == Status.CONVERGED)] = Status.ROUNDING
        results.statuses[:] = np.maximum(results.statuses, statuses)
        return driver


class NestedIntegrator:
    """The integrals of outer clusters, each of which has a range of inner ones."""

    quadratic = False
    difference_step = 1e-3

    def __init__(
        self, inner: Integrator, firsts: Integers, outer_effects: int, weights: Floats | None = None
    ) -> None:
        self.inner, self.firsts, self.outer_effects = inner, firsts, outer_effects
        self.weights, self.rows, self.clusters = weights, inner.rows, len(firsts) - 1
        self.most_members = int(np.diff(firsts).max())

    @property
    def starts(self) -> list[Integers]:
        return [starts[self.firsts] for starts in self.inner.starts]

    def with_tables(self, tables: Sequence[Floats]) -> "NestedIntegrator":
        inner = self.inner.with_tables(tables)
        return NestedIntegrator(inner, self.firsts, self.outer_effects, self.weights)

    def total(self, by_cluster: Floats) -> float:
        return weighted_total(by_cluster, self.weights)

    def integrate(
        self,
        component: Component,
        options: Options,
        coefficients: Floats,
        workers: int,
        posterior: bool = False,
    ) -> Integrals:
        split = self.outer_effects
        uses = component.factor[:split].any(axis=0), component.factor[split:].any(axis=0)
        if component.points is not None or component.log_weight or (uses[0] & uses[1]).any():
            raise ValueError(
                "nested levels need normal effects that are independent between the levels: give a "
                "cov with zeros between the outer effects and the inner ones"
            )
        # Each level keeps an axis, even if its effects do not vary.
        axes = [np.flatnonzero(used) if used.any() else [-1] for used in uses]
        factor = np.pad(component.factor, [(0, 0), (0, 1)])
        picked = np.pad(coefficients, [(0, 0), (0, 1)])[:, 1:][:, np.concatenate(axes)]
        outer = OuterIntegral(
            self, options, np.c_[coefficients[:, 0], picked], len(axes[0]), workers
        )
        if not posterior:
            return outer.integrate(engine.Report.NO_GRID).results
        found, inner = self._posteriors(outer)
        levels = [
            Component(0.0, component.mean[rows], factor[rows][:, own])
            for rows, own in zip((slice(split), slice(split, None)), axes, strict=True)
        ]
        return replace(found.of_effects(levels[0]), inner=inner.of_effects(levels[1]))

    def _posteriors(self, outer: OuterIntegral) -> tuple[Integrals, Integrals]:
        """The inner modes are those given the outer mode."""
        of_outer = Moments(self.clusters, outer.outer)
        of_inner = Moments(self.inner.clusters, outer.effects)

        def add(points: Floats, owners: Integers, log_weights: Floats) -> None:
            for part in outer.parts(owners):
                found, edges = outer.conditional_posterior(points[part], owners[part])
                weights = np.exp(log_weights[part] + np.add.reduceat(found.values, edges[:-1]))
                of_outer.add(points[part], owners[part], weights)
                assert found.means is not None
                members = spans(self.firsts, owners[part])[0]
                of_inner.add(
                    found.means, members, np.repeat(weights, np.diff(edges)), found.covariances
                )

        driver = outer.integrate(engine.Report.FINEST_GRID, add)
        covariances = of_outer.covariance()
        if outer.options.order == 1:
            covariances = driver.scales @ driver.scales.transpose(0, 2, 1)
        at_mode = outer.conditional_posterior(driver.modes, np.arange(self.clusters))[0]
        return (
            replace(
                driver.results, modes=driver.modes, means=of_outer.mean, covariances=covariances
            ),
            replace(at_mode, means=of_inner.mean, covariances=of_inner.covariance()),
        )

    def answer(
        self, options: Options, coefficients: Floats, workers: int
    ) -> tuple[Integrals, Floats]:
        queries = self.inner.queries
        assert queries is not None
        outer = OuterIntegral(self, options, coefficients, self.outer_effects, workers)
        answers, block = np.zeros(len(queries.rows) - 1), queries.block
        own = outer.shifts[-block.spans[-1] :][: block.spans[1]]
        slopes = own.T @ block.table[-block.spans[-1] :][: block.spans[1]]

        def add(points: Floats, owners: Integers, log_weights: Floats) -> None:
            for part in outer.parts(owners):
                run, edges = outer.start(outer.scheme, points[part], owners[part])
                asked, query_edges = spans(queries.starts[self.firsts], owners[part])
                given = run.ask_answers(len(asked))
                values = np.add.reduceat(run.run(workers).values, edges[:-1])
                weights = np.repeat(np.exp(log_weights[part] + values), np.diff(query_edges))
                np.add.at(answers, asked, np.where(weights > 0, weights * given, 0))

        slope = float(np.linalg.norm(slopes, axis=0).max())
        return outer.integrate(engine.Report.FINEST_GRID, add, slope).results, answers

    def expand(self, coefficients: Floats, effects: Floats, workers: int, modes: Any) -> Expansion:
        outer = OuterIntegral(self, MODES_ONLY, coefficients, self.outer_effects, workers)
        points, owners = outer.integrate(engine.Report.NO_GRID).modes, np.arange(self.clusters)
        weights = np.ones(self.clusters) if self.weights is None else self.weights
        runs = (
            (outer.start(outer.scheme, points[part], owners[part], modes=True)[0], weights[part])
            for part in outer.parts(owners, len(coefficients) ** 2)
        )
        scores, products, by_cluster, inner_modes = zip(
            *(run.expand(effects, workers, own) for run, own in runs), strict=True
        )
        return Expansion(
            np.sum(scores, axis=0),
            np.sum(products, axis=0),
            np.concatenate(by_cluster, axis=2),
            np.hstack([points.repeat(np.diff(self.firsts), axis=0), np.concatenate(inner_modes)]),
        )

    def differentiate(
        self,
        options: Options,
        coefficients: Floats,
        terms: NDArray[np.intc],
        workers: int,
        information: bool,
        scores: bool,
        modes: Any,
    ) -> Sums:
        outer = OuterIntegral(self, options, coefficients, self.outer_effects, workers)
        derivatives = _Derivatives(self, outer, terms, information)
        driver = outer.integrate(engine.Report.COARSER_GRID, derivatives.add)
        weights = np.ones(self.clusters) if self.weights is None else self.weights
        with np.errstate(all="ignore"):
            by_cluster = derivatives.scores / derivatives.mass[:, None]
            matrix = None
            if information:
                # Large scores magnify any error in the mass, unless all the terms share it.
                masses = weights * derivatives.mass
                matrix = derivatives.information + (by_cluster.T * masses) @ by_cluster
                matrix -= derivatives.recentring(by_cluster, masses)
            if options.order is not None:
                by_cluster += derivatives.motion(driver.modes, driver.scales)
            return Sums(
                driver.results, weights @ by_cluster, matrix, by_cluster if scores else None, None
            )


class _Derivatives:
    """Fisher's and Louis's identities over the outer nodes, on the inner passes' derivatives.

    A term on an outer effect is the inner term on 1, times that effect.
    """

    def __init__(
        self,
        nested: NestedIntegrator,
        outer: OuterIntegral,
        terms: NDArray[np.intc],
        information: bool,
    ) -> None:
        self.outer, self.weights, self.curvature = outer, nested.weights, information
        axes = terms[:, 3]
        self.multipliers = np.where(axes <= outer.outer, axes, 0)
        inner = np.c_[terms[:, :3], np.maximum(axes - outer.outer, 0)].astype(np.intc)
        self.terms, self.sources = np.unique(inner, axis=0, return_inverse=True)
        self.scheme = nested.inner.derivative_scheme(
            outer.inner_options, outer.effects, information
        )
        first_columns = np.cumsum([0, *(block.spans[-1] for block in nested.inner.blocks)])
        columns = first_columns[self.terms[:, 0]] + self.terms[:, 1]
        self.to_ascent = outer.shifts[columns] * (self.terms[:, 3:] == 0)
        self.mass, self.scores = np.zeros(nested.clusters), np.zeros((nested.clusters, len(terms)))
        self.information = np.zeros((len(terms), len(terms)))
        # The gradient in v of the log integrand, against 1 and v.
        self.ascent = np.zeros((nested.clusters, outer.outer, 1 + outer.outer))
        # For the terms and then v itself: the derivative in v of the score, and its product with
        # that gradient.
        shape = nested.clusters, len(terms) + outer.outer, outer.outer
        self.cross_derivatives, self.cross_products = np.zeros((2, *shape))

    def _at(self, points: Floats, owners: Integers, information: bool) -> tuple[Floats, ...]:
        """The integrand, its gradient in the terms and in v, the monomials, and the inner sums."""
        run, edges = self.outer.start(self.scheme, points, owners)
        sums = run.ask_derivatives(self.terms, information)
        values = np.add.reduceat(run.run(self.outer.workers).values, edges[:-1])
        monomials, gradient = np.c_[np.ones(len(points)), points], sums[:, : len(self.terms)]
        scores = gradient[:, self.sources] * monomials[:, self.multipliers]
        return values, scores, gradient @ self.to_ascent - points, monomials, sums

    def add(self, points: Floats, owners: Integers, log_weights: Floats) -> None:
        count = len(self.terms)
        for part in self.outer.parts(owners, 2 * len(self.sources) ** 2 * self.curvature):
            values, scores, ascent, monomials, sums = self._at(
                points[part], owners[part], self.curvature
            )
            masses = np.exp(log_weights[part] + values)
            kept = masses > 1e-200
            own, masses = owners[part][kept], masses[kept]
            scores, monomials = scores[kept], monomials[kept]
            np.add.at(self.mass, own, masses)
            np.add.at(self.scores, own, masses[:, None] * scores)
            np.add.at(self.ascent, own, np.einsum("n,nk,nj->nkj", masses, ascent[kept], monomials))
            if self.curvature:
                self._add_cross_terms(own, masses, scores, ascent[kept], monomials, sums[kept])
                masses = masses if self.weights is None else masses * self.weights[own]
                pairs = np.einsum("n,nk,nj->kjn", masses, monomials, monomials)
                inner = mirrored(
                    (pairs @ sums[kept, count:]).reshape(*pairs.shape[:2], count, count)
                )
                left, right = self.multipliers, self.sources
                self.information += inner[left[:, None], left, right[:, None], right]
                self.information -= (scores.T * masses) @ scores

    def _add_cross_terms(
        self,
        owners: Integers,
        masses: Floats,
        scores: Floats,
        ascent: Floats,
        monomials: Floats,
        sums: Floats,
    ) -> None:
        count, identity = len(self.terms), np.eye(1 + self.outer.outer)
        inner = -mirrored(sums[:, count:].reshape(-1, count, count)) @ self.to_ascent
        of_terms = inner[:, self.sources] * monomials[:, self.multipliers, None]
        of_terms += sums[:, self.sources, None] * identity[self.multipliers, 1:]
        derivatives = np.hstack([of_terms, self.to_ascent.T @ inner - identity[1:, 1:]])
        products = np.hstack([scores, ascent])[:, :, None] * ascent[:, None]
        np.add.at(self.cross_derivatives, owners, masses[:, None, None] * derivatives)
        np.add.at(self.cross_products, owners, masses[:, None, None] * products)

    def recentring(self, scores: Floats, weights: Floats) -> Floats:
        """What the second derivatives gain if v follows its mode; see _core/recentring.pxi.

        The mean derivative in v of any score is minus its covariance with the gradient in v. So
        their sum is the rule's error, and the exact integral would gain nothing.
        """
        q, masses = self.outer.outer, self.mass[:, None, None]
        derivatives, ascent = self.cross_derivatives / masses, self.ascent[:, :, :1] / masses
        means = np.hstack([scores[:, :, None], ascent])
        errors = derivatives + self.cross_products / masses - means * ascent.transpose(0, 2, 1)
        chosen = -np.trace(derivatives[:, -q:], axis1=1, axis2=2) > _INFORMATIVE
        derivatives, errors = derivatives[chosen], errors[chosen]
        moves = -derivatives[:, :-q] @ np.linalg.inv(derivatives[:, -q:])
        half = np.einsum(
            "n,ntk,nsk->ts", weights[chosen], errors[:, :-q] + moves @ errors[:, -q:] / 2, moves
        )
        gained: Floats = half + half.T
        return gained

    def motion(self, modes: Floats, scales: Floats) -> Floats:
        """What a fixed outer rule's scores gain as its grid moves; see _core/motion.pxi.

        The derivatives in v that this needs are differences along the axes of S and the multiplier.
        """
        q, ascent = self.outer.outer, self.ascent / self.mass[:, None, None]
        by_offset = ascent[:, :, 1:] - ascent[:, :, :1] * modes[:, None]
        rotated = scales.transpose(0, 2, 1) @ by_offset @ np.linalg.inv(scales).transpose(0, 2, 1)
        weights, axes = np.linalg.eigh(np.nan_to_num(rotated) + np.eye(q), UPLO="U")
        directions = _STENCIL_WIDTH * scales @ axes

        def gradients(points: Floats) -> Floats:
            owners = np.arange(len(points))
            found = [self._at(points[p], owners[p], False)[1:3] for p in self.outer.parts(owners)]
            return np.concatenate([np.hstack(each) for each in found])

        centre = gradients(modes)
        ahead = np.stack([gradients(modes + directions[:, :, k]) for k in range(q)], axis=1)
        behind = np.stack([gradients(modes - directions[:, :, k]) for k in range(q)], axis=1)
        bends = np.einsum("nk,nkt->nt", weights, ahead + behind - 2 * centre[:, None])
        bends /= 2 * _STENCIL_WIDTH**2
        multiplier = np.einsum("njk,nj->nk", directions, ascent[:, :, 0] + bends[:, -q:])
        shifts = np.einsum("nk,nkt->nt", multiplier, ahead - behind) / (2 * _STENCIL_WIDTH**2)
        gained: Floats = (bends + shifts)[:, :-q]
        return gained
