"""The marginal likelihood of one or several outcomes that share their random effects."""

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import Floats, Immutable, flag, one_of, read_only, require, vector
from .._threads import worker_count
from ..quadrature.integrals import Integrals, integrate, report_misses
from ..quadrature.mixing import Component, FactoredNormal, Mixing, NormalMixture
from ..quadrature.schemes import Options, Order, check_options
from .calculus import Calculus
from .groups import join_clusters, outer_clusters
from .integrator import Integrator
from .layout import Layout
from .nested import NestedIntegrator
from .outcomes import Outcome
from .parameters import Parameters, gather, mixing_of
from .results import Derivatives, InnerPosterior, Loglik, OrderStudy, Posterior
from .schema import Schema
from .vectors import FlatVector

Covariance = str | Sequence[Sequence[int]]
_STUDY_ORDERS = (1, 3, 5, 7, 9, 11, 15, 21, 25, 35, 51)
_STUDY_NODES = 100_000


class Likelihood(Immutable):
    """All of Model but fitting; see there for the arguments."""

    groups: NDArray[Any]
    inner_groups: NDArray[Any] | None
    effect_names: tuple[str, ...]
    weights: Floats | None
    _layout: Layout
    _integrator: Integrator | NestedIntegrator
    _is_whole = True  # and not a part of a larger sample, whose other parts may have all the weight

    def __init__(
        self,
        outcomes: Outcome | Mapping[str, Outcome],
        *,
        weights: ArrayLike | Mapping[Any, float] | None = None,
        covariance: Covariance = "full",
    ) -> None:
        named = _named_outcomes(outcomes)
        effects = _shared_effects(named)
        groups, starts = join_clusters([outcome.clusters for outcome in named.values()])
        blocks = [each._block(own) for each, own in zip(named.values(), starts, strict=True)]
        inner_effects, inner_groups = _inner_effects(named), None
        if inner_effects:
            outer, inner_groups = outer_clusters(groups), groups
            groups = outer.labels
        by_cluster = None if weights is None else _cluster_weights(weights, groups)
        if by_cluster is not None and self._is_whole:
            require_some_weight(by_cluster.max())
        split = len(effects) - inner_effects
        schema = Schema(
            {name: each.schema for name, each in named.items()},
            effects,
            _covariance_blocks(covariance, split, len(effects)),
            inner_effects,
        )
        self._set(
            groups=groups,
            inner_groups=inner_groups,
            effect_names=effects,
            weights=by_cluster,
            _layout=Layout(schema, named),
            _integrator=NestedIntegrator(Integrator(blocks), outer.starts, split, by_cluster)
            if inner_effects
            else Integrator(blocks, by_cluster),
        )

    def __repr__(self) -> str:
        families = " and ".join(each.family.name for each in self._layout.schema.outcomes.values())
        return (
            f"<{type(self).__name__}: {families}, {self._integrator.rows:,} rows in "
            f"{len(self.groups):,} clusters, effects {', '.join(self.effect_names)}>"
        )

    @cached_property
    def _vector(self) -> FlatVector:
        return FlatVector(self._layout.schema)

    @cached_property
    def _calculus(self) -> Calculus:
        return Calculus(self._layout, self._vector, self._integrator)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the entries of the flat vector."""
        return self._vector.names

    def to_vector(self, params: Parameters) -> Floats:
        """The parameters as a flat vector, in which every real value is a valid model."""
        return self._flat(params)

    def from_vector(self, vector: ArrayLike) -> Parameters:
        """The inverse of `to_vector`."""
        return self._vector.unpack(self._flat(vector))

    def _flat(self, params: Parameters | ArrayLike) -> Floats:
        return flat_vector(self._vector, params)

    def _values(self, params: Parameters | ArrayLike) -> tuple[Floats, Mixing]:
        if isinstance(params, Parameters):
            return gather(self._layout.schema, params), mixing_of(params, len(self.effect_names))
        flat = self._flat(params)
        return self._vector.values(flat), FactoredNormal(self._vector.factor(flat))

    def _integrate(
        self, values: Floats, mixing: Mixing, options: Options, workers: int, posterior: bool
    ) -> Integrals:
        def over(component: Component, options: Options) -> Integrals:
            coefficients = self._layout.coefficients_under(values, component)
            return self._integrator.integrate(component, options, coefficients, workers, posterior)

        return integrate(mixing, options, over)

    def _bare_integrals(
        self,
        fields: Mapping[str, Any],
        mixing: Mixing,
        options: Options,
        workers: int,
        posterior: bool = False,
    ) -> Integrals:
        """For the package's own use: there is no warning of integrals that miss."""
        values = gather(self._layout.schema, Parameters(**fields))
        return self._integrate(values, mixing, options, workers, posterior)

    def _summarise(
        self, integrals: Integrals, options: Options
    ) -> tuple[float, float, NDArray[Any], Integrals]:
        report_misses(integrals, options, "cluster", lambda: self.groups)
        total = self._integrator.total
        return total(integrals.values), total(integrals.errors), self.groups, integrals

    def loglik(
        self,
        params: Parameters | ArrayLike,
        *,
        order: Order = "auto",
        adaptive: bool = True,
        tol: float | None = None,
        workers: int | None = None,
    ) -> Loglik:
        """The marginal log-likelihood.

        Parameters
        ----------
        params : Parameters or flat vector
        order, adaptive, tol, workers
            As in `marginal_loglik`.
        """
        options = check_options(order, adaptive, tol)
        integrals = self._integrate(*self._values(params), options, worker_count(workers), False)
        return Loglik(*self._summarise(integrals, options))

    def posterior(
        self,
        params: Parameters | ArrayLike,
        *,
        order: Order = "auto",
        tol: float | None = None,
        workers: int | None = None,
    ) -> Posterior:
        """The mode, mean and covariance of each cluster's effects, given its rows.

        The arguments are those of `loglik`.
        """
        options, (values, mixing) = check_options(order, True, tol), self._values(params)
        if isinstance(mixing, NormalMixture):
            raise TypeError(
                "posterior needs Normal or Discrete mixing, as a mixture has no one mode; "
                "SharedEffectLaw.posterior gives the mean and covariance under a mixture"
            )
        found = self._integrate(values, mixing, options, worker_count(workers), True)
        self._require_possible(found)
        inner = None
        if found.inner is not None and self.inner_groups is not None:
            inner = InnerPosterior(self.inner_groups, *found.inner.posterior)
        return Posterior(*self._summarise(found, options), *found.posterior, inner)

    def derivatives(
        self,
        params: Parameters | ArrayLike,
        *,
        order: Order = "auto",
        tol: float | None = None,
        information: bool = True,
        workers: int | None = None,
    ) -> Derivatives:
        """The log-likelihood with its gradient, cluster scores and observed information.

        They are taken in the flat vector. At an integer order they are those of the value at
        that order, whose grid moves with the parameters; the information is then a central
        difference of the analytic gradient, at two more passes for each parameter.

        Parameters
        ----------
        params : Parameters or flat vector
        information : bool
            False leaves it out, which is faster.
        order, tol, workers
            As in `marginal_loglik`.
        """
        options, flat = check_options(order, True, tol), self._flat(params)
        threads, information = worker_count(workers), flag("information", information)
        point = self._calculus.at(flat, options, threads, information=information, scores=True)
        self._require_possible(point.integrals)
        matrix, integrals = point.information, point.integrals
        if options.order is not None:
            if matrix is not None and not self._integrator.quadratic:
                steps = self._integrator.difference_step * self._calculus.unit_steps(flat)
                matrix = self._calculus.difference_information(point, steps, options, threads, None)
            if options.tol is not None:
                integrals = self._integrate(*self._values(flat), options, threads, False)
        assert point.scores is not None
        summary = self._summarise(integrals, options)
        return Derivatives(*summary, self._vector.names, point.gradient, point.scores, matrix)

    def _require_possible(self, integrals: Integrals) -> None:
        for cluster in self.groups[integrals.values == -np.inf]:
            raise ValueError(
                f"the likelihood of cluster {cluster} is 0 at these parameters; move them closer "
                "to the data"
            )

    def order_study(
        self,
        params: Parameters | ArrayLike,
        *,
        orders: Sequence[int] | None = None,
        adaptive: bool = True,
        workers: int | None = None,
    ) -> OrderStudy:
        """Tabulate the log-likelihood over increasing orders, against the automatic rule.

        Parameters
        ----------
        params : Parameters or flat vector
        orders : sequence of int, optional
            Ascending. By default from 1 to 51, as far as a grid has 100,000 nodes.
        adaptive, workers
            As in `marginal_loglik`.
        """
        effects = len(self.effect_names)
        if orders is None:
            orders = [order for order in _STUDY_ORDERS if order**effects <= _STUDY_NODES]
        checked = [check_options(order, adaptive, None).order or 0 for order in orders]
        if not checked or any(low >= high for low, high in pairwise([0, *checked])):
            raise ValueError(f"orders must be one or more ascending integers, not {list(orders)}")
        # The highest goes first, so that one past the limit is refused at once.
        results = [
            self.loglik(params, order=order, adaptive=adaptive, workers=workers)
            for order in reversed(checked)
        ][::-1]
        reference = self.loglik(params, tol=1e-8 if effects <= 2 else 1e-6, workers=workers)
        totals = np.array([result.total for result in results])
        worst = np.array([abs(r.per_cluster - reference.per_cluster).max() for r in results])
        change = np.diff(totals, prepend=np.nan)
        return OrderStudy(
            np.array(checked), totals, change, totals - reference.total, worst, reference
        )


def flat_vector(form: FlatVector, params: Parameters | ArrayLike) -> Floats:
    if isinstance(params, Parameters):
        return form.pack(params)
    if isinstance(params, Mapping):
        raise TypeError("params must be a quadmix.Parameters or a flat vector, not a dict")
    flat = vector("params", params, len(form.names), "of model.parameter_names")
    if name := form.out_of_range(flat):
        raise ValueError(f"{name} in params must lie between -92 and 92")
    return flat


def _named_outcomes(outcomes: Any) -> dict[str, Outcome]:
    if isinstance(outcomes, Outcome):
        return {"": outcomes}
    if not isinstance(outcomes, Mapping) or not all(
        name and isinstance(name, str) and isinstance(outcome, Outcome)
        for name, outcome in outcomes.items()
    ):
        raise TypeError(
            "a model takes one Outcome, or a dict from names to Outcomes, such as "
            "{'outcome': visits, 'event': dropout}"
        )
    return dict(outcomes)


def _shared_effects(outcomes: Mapping[str, Outcome]) -> tuple[str, ...]:
    direct = {name: each.z_names for name, each in outcomes.items() if not each.schema.association}
    if not direct:
        raise ValueError("one outcome must define the effects: leave its association out")
    effects = next(iter(direct.values()))
    for name, outcome in outcomes.items():
        names, source = outcome.z_names, outcome.schema.source
        if outcome.schema.association != "loadings" and (
            len(names) != len(effects) or (names != effects and set(names) == set(effects))
        ):
            raise ValueError(
                f"the outcomes share their effects, so their z columns must match, but {name!r} "
                f"has {names}, not {effects}; use association='loadings', or columns of zeros "
                "for unused effects"
            )
        if source is not None and (
            source not in direct
            or len(outcome.places["current x"]) != len(outcomes[source].schema.x_names)
        ):
            raise ValueError(
                f"the CurrentValue of {name!r} must name one of {list(direct)}, and have the same "
                "x columns as that outcome"
            )
    return effects


def _cluster_weights(weights: Any, groups: NDArray[Any]) -> Floats:
    if hasattr(weights, "keys"):  # a dict or a pandas Series, by id
        by_id = dict(weights.items())
        for cluster in groups:
            if cluster not in by_id:
                raise ValueError(f"weights has no entry for cluster {cluster}")
        weights = [by_id[cluster] for cluster in groups]
    checked = vector("weights", weights, len(groups), "cluster, in the order of the sorted ids")
    require(checked >= 0, "weights", checked, "none may be negative")
    return read_only(checked.copy())


def require_some_weight(weight: float) -> None:
    if not weight:
        raise ValueError("weights are all 0, which leaves no data")


def _inner_effects(outcomes: Mapping[str, Outcome]) -> int:
    counts = {
        each.inner_effects for each in outcomes.values() if each.schema.association != "loadings"
    }
    if len(counts) > 1 or len({each.nested for each in outcomes.values()}) > 1:
        raise ValueError("either no outcome has inner_groups, or all do, with inner_z alike")
    return counts.pop()


def _covariance_blocks(
    covariance: Covariance, outer: int, effects: int
) -> tuple[tuple[int, ...], ...]:
    if isinstance(covariance, str):
        if one_of("covariance", covariance, ("full", "diagonal")) == "diagonal":
            return tuple((k,) for k in range(effects))
        return tuple(tuple(level) for level in (range(outer), range(outer, effects)) if level)
    try:
        blocks = tuple(tuple(sorted(map(operator.index, block))) for block in covariance if block)
    except (TypeError, ValueError):
        blocks = ()
    if sorted(k for block in blocks for k in block) != list(range(effects)) or any(
        block[0] < outer <= block[-1] for block in blocks
    ):
        raise ValueError(
            "covariance must be 'full', 'diagonal', or lists of effects of one level that may "
            f"correlate, with each of 0 to {effects - 1} in one list; to give its value, use "
            "Parameters(cov=)"
        )
    return blocks
