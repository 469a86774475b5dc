"""This module defines what can be predicted for new rows, over a posterior or at given effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from .._checks import Floats, Integers
from .._core.records import RowBlock
from .._limits import MAX_STORED_ENTRIES
from ..data.clusters import offsets_of, sorting_order
from ..data.rows import OutcomeData
from ..families import LINKS
from ..likelihood.backends import prior_backend
from ..likelihood.backends.accuracy import Accuracy
from ..likelihood.backends.base import BackendRequest
from ..likelihood.backends.passes import Queries
from ..quadrature.integrals import check_integrals
from .batches import ACCURACY, ClusterBatch, NamedRows
from .linear import KnownParameters, LinearRows, unit_coefficients

_TINY = 1e-300
_NEARLY_ONE = 1 - 1e-11  # Nearer to 1 than this, rounding hides how a probability moves.


class PredictionTarget:
    """A PredictionTarget is one number, or one row of numbers, for each new row.

    Each new row is a query, and the queries are sorted by cluster. `inverse` has the query of each
    new row, unless they were in order. A query's `rows` begin at its entry of `row_offsets`.
    """

    scale = "logit"  # Under this link the prediction can be any number.

    def __init__(self, batch: ClusterBatch, new: NamedRows) -> None:
        self.batch, (self.name, data) = batch, new
        self.outcome, self.inverse = batch.spec.outcomes[self.name], None
        if (order := self._order(data)) is not None:
            data, self.inverse = data.take(order), np.argsort(order)
        self.clusters, (self.rows, owners) = data.clusters, self.outcome.kernel_rows(data)
        count = len(self.clusters)
        self.row_offsets = np.arange(count + 1) if owners is None else offsets_of(owners, count)

    def _order(self, data: OutcomeData) -> Integers | None:
        return sorting_order(data.clusters, self.batch.count)

    def integrated(self, known: KnownParameters) -> Floats:
        found = self._integrated(known, known.linear(self.name, self.rows))
        return found if self.inverse is None else found[self.inverse]

    def linked(self, known: KnownParameters) -> Floats:
        """Return the same on the target's `scale`."""
        found = self._linked(known, known.linear(self.name, self.rows))
        return found if self.inverse is None else found[self.inverse]

    def given(self, known: KnownParameters, u: Floats) -> Floats:
        """Return it at effects of shape (draws, clusters, q), with a leading axis of draws."""
        linear = known.linear(self.name, self.rows)
        if len(u) * len(linear.eta) > MAX_STORED_ENTRIES:
            raise ValueError(
                f"{len(u):,} draws of {len(linear.eta):,} rows are past the limit of "
                f"{MAX_STORED_ENTRIES:,} values; take fewer draws, or the rows in parts"
            )
        clusters = np.repeat(self.clusters, np.diff(self.row_offsets))
        shifts = (u[:, clusters, k] * slope for k, slope in enumerate(linear.slopes.T))
        eta = sum(shifts, np.broadcast_to(linear.eta, (len(u), len(clusters))))
        with np.errstate(over="ignore", under="ignore"):
            found: Floats = self._given(linear, eta)
        return found if self.inverse is None else found[:, self.inverse]

    def _integrated(self, known: KnownParameters, linear: LinearRows) -> Floats:
        raise NotImplementedError

    def _linked(self, known: KnownParameters, linear: LinearRows) -> Floats:
        return logit(np.clip(self._integrated(known, linear), _TINY, _NEARLY_ONE))

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        raise NotImplementedError

    def _expect(
        self,
        known: KnownParameters,
        linear: LinearRows,
        build: Callable[[LinearRows, Integers], RowBlock],
        accuracy: Accuracy = ACCURACY,
        repeats: int = 1,
    ) -> Floats:
        """Return the posterior mean of each query's likelihood, whose block `build` makes.

        Queries of one row may be repeated, to be built with several responses.
        """
        row_offsets, batch = self.row_offsets, self.batch
        # Without a history a row's predictor is normal, whatever the number of effects.
        alone = not batch.history and len(linear.eta) == len(self.clusters)
        if alone:
            linear = replace(linear, slopes=np.linalg.norm(linear.slopes, axis=1, keepdims=True))
        offsets = row_offsets if alone else offsets_of(self.clusters, batch.count)
        if repeats > 1:
            eta, slopes = linear.eta.repeat(repeats), linear.slopes.repeat(repeats, axis=0)
            linear = replace(linear, eta=eta, slopes=slopes)
            offsets, row_offsets = offsets * repeats, np.arange(len(linear.eta) + 1)
        queries = Queries(build(linear, row_offsets[offsets]), offsets, row_offsets)
        if not alone:
            return batch.expect(known, accuracy, queries)
        request = BackendRequest(accuracy, unit_coefficients([queries.block]), batch.workers)
        integrals, expectations = prior_backend(queries).expect(request)
        first = batch.groupings[0]
        check_integrals(
            integrals, accuracy, "cluster", lambda: first.to_finest(first.labels)[self.clusters]
        )
        return expectations

    def _inverse_link(self, y: float) -> Callable[[LinearRows, Integers], RowBlock]:
        """Return a `build` whose likelihood is the inverse link if y is 1, or 1 minus it if 0."""
        kernel = LINKS[self.outcome.family.link].kernel
        return lambda linear, offsets: linear.block(kernel, offsets, y, None, None, None)


class LinkValue(PredictionTarget):
    """This target is the linear predictor."""

    scale = "identity"

    def _integrated(self, known: KnownParameters, linear: LinearRows) -> Floats:
        if not self.batch.history:
            return linear.eta
        means = self.batch.posterior_means(known)
        shifts: Floats = (linear.slopes * means[self.clusters]).sum(axis=1)
        return linear.eta + shifts

    _linked = _integrated

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        return eta


class MeanProbability(PredictionTarget):
    """This target is the mean under a link to probabilities."""

    def _of(self, y: float, known: KnownParameters, linear: LinearRows) -> Floats:
        one_trial = LinearRows(linear.eta, linear.slopes, None, {})
        return np.minimum(self._expect(known, one_trial, self._inverse_link(y)), 1.0)

    def _integrated(self, known: KnownParameters, linear: LinearRows) -> Floats:
        return self._of(1.0, known, linear)

    def _linked(self, known: KnownParameters, linear: LinearRows) -> Floats:
        # The chance of a failure is integrated too, since near 1 a subtraction would lose it.
        success, failure = (self._of(y, known, linear) for y in (1.0, 0.0))
        return _log(success) - _log(failure)

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        return LINKS[self.outcome.family.link].invert(eta)


class MeanRate(PredictionTarget):
    """This target is the mean under the log link."""

    scale = "log"

    def _integrated(self, known: KnownParameters, linear: LinearRows) -> Floats:
        return np.exp(self._linked(known, linear))

    def _linked(self, known: KnownParameters, linear: LinearRows) -> Floats:
        variances: Floats = (linear.slopes**2).sum(axis=1)
        level: Floats = linear.eta + self.outcome.family.log_mean_multiplier(linear.values)
        if not self.batch.history:
            return level + variances / 2
        # exp(eta) moves the mass outward by up to the predictor's SD, so no tail may be cut sooner.
        reach = min(np.ceil(np.sqrt(variances.max())) + 6.5, 36.0)
        accuracy = replace(ACCURACY, tail_mass=float(np.exp(-(reach**2) / 2)))
        effects_only = replace(linear, eta=np.zeros(len(level)), denominators=0.0)
        return level + _log(self._expect(known, effects_only, self._inverse_link(1.0), accuracy))

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        return np.exp(eta + self.outcome.family.log_mean_multiplier(linear.values))


MEANS: dict[str, type[PredictionTarget]] = {
    each.scale: each for each in (LinkValue, MeanProbability, MeanRate)
}


class CategoryProbabilities(PredictionTarget):
    """This target is the probability of each of the ordered categories."""

    def _integrated(self, known: KnownParameters, linear: LinearRows) -> Floats:
        count = len(linear.values["thresholds"]) + 1
        y = np.tile(np.arange(1.0, count + 1), len(linear.eta))

        def build(linear: LinearRows, offsets: Integers) -> RowBlock:
            return known.block(self.name, linear, y, offsets)

        found = self._expect(known, linear, build, repeats=count).reshape(-1, count)
        totals: Floats = found.sum(axis=1, keepdims=True)
        return found / totals

    def _linked(self, known: KnownParameters, linear: LinearRows) -> Floats:
        found = self._integrated(known, linear)
        return _log(found) - _log(found @ (1 - np.eye(found.shape[1])))

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        gaps = linear.values["thresholds"] - eta[..., None]
        return np.diff(LINKS[self.outcome.family.link].invert(gaps), prepend=0, append=1)


class ResponseDraws(PredictionTarget):
    """This target is a draw of the response itself, and so exists only at given effects."""

    def __init__(self, batch: ClusterBatch, new: NamedRows, rng: np.random.Generator) -> None:
        super().__init__(batch, new)
        self.rng, family = rng, self.outcome.family
        if family.takes("trials") and self.rows.trials is None:
            raise ValueError(
                "to draw binomial responses, the new rows need their trials: trials= in Rows, or "
                "the column that was given as weights, or the columns of cbind() with any split "
                "into successes and failures"
            )
        needs_weights = self.outcome.has_row_weights and family.weights_change_draws
        if needs_weights and self.rows.weights is None:
            raise ValueError(
                "the variance of a response is sigma^2 over its weight, so to draw one the new "
                "rows need their weights: weights= in Rows, or that column"
            )

    def _given(self, linear: LinearRows, eta: Floats) -> Any:
        draws = self.outcome.family.sample(eta, linear.denominators, linear.values, self.rng)
        return np.asarray(draws, dtype=np.float64)


def _log(values: Floats) -> Floats:
    return np.log(np.maximum(values, _TINY))
