"""This module defines the joint law of outcomes and response patterns that share effects."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import (
    Booleans,
    Floats,
    Immutable,
    Integers,
    flag,
    generator,
    numeric,
    require,
    whole_number,
)
from .._threads import worker_count
from ..likelihood.arrays import prepare_model
from ..quadrature.batches import integrate_factors
from ..quadrature.integrals import Integrals, Status, check_integrals
from ..quadrature.marginalize import Marginal, marginal_fields
from ..quadrature.mixing import Mixing
from ..quadrature.schemes import Order, QuadratureOptions, check_options
from ..quadrature.scipy_laws import as_mixing
from ..spec.parameters import Parameters, values_of
from .conditionals import Conditional, CustomConditional
from .law_checks import LawCheck, check_law
from .vector_laws import VectorLaw, Vectors

MAX_VISITS = 10_000
_Factors = list[tuple[VectorLaw, Vectors]]


@dataclass(frozen=True, eq=False)
class PatternTable(Marginal):
    """This holds the probability of every response pattern, each a row of `patterns`."""

    patterns: NDArray[np.int64]

    def __repr__(self) -> str:
        width = max(self.patterns.shape[1], len("pattern"))
        shown = zip(self.patterns[:64], self.value, strict=False)
        lines = [f"{''.join(map(str, pattern)):>{width}}  {p:11.6g}" for pattern, p in shown]
        more = [f"... and {len(self.patterns) - 64:,} more"] * (len(self.patterns) > 64)
        return "\n".join([f"{'pattern':>{width}}  probability", *lines, *more])


@dataclass(frozen=True, eq=False)
class EffectPosterior(Marginal):
    """This holds the `mean` (q,) and `cov` (q, q) of the effects given data, beside their law.

    In a batch each has a leading axis.
    """

    mean: Floats
    cov: Floats


class Draws(NamedTuple):
    """Draws hold full outcomes (n, visits), patterns (n, visits) and effects (n, q)."""

    y: Floats
    r: NDArray[np.int64]
    effects: Floats


class SharedEffectLaw(Immutable):
    """The law f(y, r) is the integral of f(y | b) q(r | b) over the law of the effects b.

    y is the full vector of outcomes, and r[j] is 1 if y[j] is observed. Each is one vector or a
    batch of rows; with one visit, a number or a batch of numbers. Methods return a `Marginal`.

    Parameters
    ----------
    outcome, response : Conditional, CustomConditional or callable
        The laws of y and r given b. A callable stands for ``CustomConditional(callable)``.
    mixing
        As in `marginalize`.
    monotone : bool
        True for dropout: a subject who misses a visit never returns, and the response law gives
        the chance of attending a visit after attending all before it.
    visits : int, optional
        Needed when neither law is a `Conditional`; otherwise 1.
    order, adaptive, tol
        As in `marginal_loglik`.
    smooth : bool
        As in `marginalize`. It has nothing to skip if both laws are a `Conditional` and the mixing
        law is normal, discrete or a mixture of normals.
    workers : int, optional
        All cores for built-in families by default, and 1 when your functions are called.

    Examples
    --------
    >>> import quadmix as qm
    >>> law = qm.SharedEffectLaw(
    ...     qm.Conditional("gaussian", dispersion=1.0),
    ...     qm.Conditional("bernoulli", link="probit"),
    ...     qm.Normal(0, 1),
    ... )
    >>> print(f"{law.joint(0.0, 1).value:.4f} {law.outcome_marginal(0.0).value:.4f}")
    0.1410 0.2821
    """

    mixing: Mixing
    visits: int
    monotone: bool
    _outcome: VectorLaw
    _response: VectorLaw
    _options: QuadratureOptions
    _smooth: bool
    _workers: int | None

    def __init__(
        self,
        outcome: Conditional | CustomConditional | Callable[..., Any],
        response: Conditional | CustomConditional | Callable[..., Any],
        mixing: Any,
        *,
        monotone: bool = False,
        visits: int | None = None,
        order: Order = "auto",
        adaptive: bool = True,
        tol: float | None = None,
        smooth: bool = False,
        workers: int | None = None,
    ) -> None:
        law = as_mixing(mixing)
        counts = {each.visits for each in (outcome, response) if isinstance(each, Conditional)}
        if visits is not None:
            counts.add(whole_number("visits", visits, MAX_VISITS))
        if len(counts) > 1:
            raise ValueError(
                f"outcome, response and visits must agree on the number of visits, not "
                f"{sorted(counts)}; give eta one entry for each visit"
            )
        count, monotone = max(counts, default=1), flag("monotone", monotone)
        self._set(
            mixing=law,
            visits=count,
            monotone=monotone,
            _outcome=VectorLaw("outcome", outcome, count, law.dim),
            _response=VectorLaw("response", response, count, law.dim, monotone),
            _options=check_options(order, adaptive, tol),
            _smooth=flag("smooth", smooth),
            _workers=None if workers is None else worker_count(workers),
        )

    def __repr__(self) -> str:
        kind = "monotone" if self.monotone else "intermittent"
        return (
            f"<SharedEffectLaw: {self.visits} visits, {kind} patterns, {self.mixing.dim} effects>"
        )

    def joint(self, y: ArrayLike, r: ArrayLike) -> Marginal:
        """Return f(y, r) for the full outcome vector, unobserved entries included."""
        return self._marginal(*self._read(y=y, r=r))

    def observed_likelihood(self, y: ArrayLike, r: ArrayLike) -> Marginal:
        """Return the law of what is seen, with the entries of y where r is 0 integrated out too.

        Those entries may be NaN.
        """
        return self._marginal(*self._read(y=y, r=r, observed_only=True))

    def outcome_marginal(self, y: ArrayLike) -> Marginal:
        """Return f(y)."""
        return self._marginal(*self._read(y=y))

    def response_marginal(self, r: ArrayLike) -> Marginal:
        """Return P(r)."""
        return self._marginal(*self._read(r=r))

    def pattern_table(self) -> PatternTable:
        """Return P(r) for every pattern that can occur."""
        patterns = self._response.listing()
        integrals = self._checked(self._read(r=patterns)[0])
        return PatternTable(*marginal_fields(integrals, False), patterns.astype(np.int64))

    def selection(self, r: ArrayLike, y: ArrayLike) -> Marginal:
        """Return P(r | y), as in a selection model: f(y, r) = f(y) P(r | y)."""
        return self._given(*self._read(y=y, r=r), "outcome")

    def pattern_mixture(self, y: ArrayLike, r: ArrayLike) -> Marginal:
        """Return f(y | r), as in a pattern-mixture model: f(y, r) = P(r) f(y | r)."""
        return self._given(*self._read(y=y, r=r), "response")

    def posterior(
        self, y: ArrayLike | None = None, r: ArrayLike | None = None, *, observed_only: bool = False
    ) -> EffectPosterior:
        """Return the mean and covariance of the effects given y, r or both.

        With `observed_only`, y counts only where r is 1. The rule is always the automatic one.
        """
        if flag("observed_only", observed_only) and (y is None or r is None):
            raise ValueError("observed_only needs both y and r")
        given = {name: each for name, each in (("y", y), ("r", r)) if each is not None}
        if not given:
            raise ValueError("give y, r or both")
        data, single = self._read(observed_only, **given)
        found = self._checked(data, check_options("auto", True, self._options.tol), posterior=True)
        _require_possible(found, "the data")
        assert found.means is not None
        assert found.covariances is not None
        index = 0 if single else ...
        return EffectPosterior(
            *marginal_fields(found, single), found.means[index], found.covariances[index]
        )

    def simulate(self, count: int, rng: np.random.Generator | int) -> Draws:
        """Draw `count` subjects. Their outcomes are complete; r says which would be seen."""
        rng = generator(rng)
        effects = self.mixing.sample(whole_number("count", count), rng)
        y, r = self._outcome.sample(effects, rng), self._response.sample(effects, rng)
        return Draws(y, r.astype(np.int64), effects)

    def check(self, tol: float = 1e-5) -> LawCheck:
        """Check that the laws given are valid, and that the integrals are normalised and stable.

        Each sum or integral must be within `tol` of 1, and each log value stable within `tol`.
        """
        return check_law(
            self._outcome, self._response, self.mixing, self._integrals, self._options, tol
        )

    def _read(
        self, observed_only: bool = False, **given: ArrayLike
    ) -> tuple[dict[str, Vectors], bool]:
        """Return the vectors of y, r or both, by part, and whether they are one subject's."""
        arrays = {name: self._one_or_batch(name, each) for name, each in given.items()}
        single = all(array.ndim <= self._vector_ndim for array in arrays.values())
        rows = {name: each.reshape(-1, self.visits).astype(float) for name, each in arrays.items()}
        if len({len(array) for array in rows.values()} - {1}) > 1:
            raise ValueError(f"y has {len(rows['y'])} rows, but r has {len(rows['r'])}")
        rows = dict(zip(rows, np.broadcast_arrays(*rows.values()), strict=True))

        data = {}
        if "r" in rows:
            require((rows["r"] == 0) | (rows["r"] == 1), "r", rows["r"], "it must be 0 or 1")
            data["response"] = self._response.vectors(rows["r"])
        if "y" in rows:
            counted: Booleans = rows["r"] == 1 if observed_only else np.ones(rows["y"].shape, bool)
            rule = "it must be finite; observed_likelihood leaves out the outcomes that r marks 0"
            require(np.isfinite(rows["y"]) | ~counted, "y", rows["y"], rule)
            data["outcome"] = self._outcome.vectors(rows["y"], counted)
        return data, single

    @property
    def _vector_ndim(self) -> int:
        """With one visit a subject's vector is a number, and a flat list is a batch."""
        return 0 if self.visits == 1 else 1

    def _one_or_batch(self, name: str, value: ArrayLike | None) -> NDArray[Any]:
        if value is None:
            raise TypeError(f"{name} is None, but this method needs it")
        array = numeric(name, value)
        as_rows = array.ndim <= 2 and array.shape[-1:] == (self.visits,)
        as_numbers = self.visits == 1 and array.ndim <= 1
        if not (as_rows or as_numbers):
            raise ValueError(
                f"{name} has shape {array.shape}, but must be one vector of {self.visits} "
                "visits, or a batch of them as rows"
            )
        return array

    def _integrals(
        self, data: dict[str, Vectors], options: QuadratureOptions, posterior: bool = False
    ) -> Integrals:
        given = [part for part in (self._response, self._outcome) if part.name in data]
        factors = [(part, data[part.name]) for part in given if data[part.name].counted.any()]
        # The method is chosen by the laws, and not by which of them this batch happens to need.
        built_in = all(isinstance(part.law, Conditional) for part in given)
        if factors and built_in and not self.mixing.by_quantiles:
            found = self._by_families(factors, options, posterior)
        else:
            count = len(next(iter(data.values())).values)
            found = self._by_functions(factors, count, options, posterior)
        if "response" in data:
            impossible = data["response"].impossible
            found.values[impossible], found.errors[impossible] = -np.inf, 0.0
            found.statuses[impossible] = Status.CONVERGED
        return found

    def _by_families(
        self, factors: _Factors, options: QuadratureOptions, posterior: bool
    ) -> Integrals:
        """Integrate them as one model, with a cluster for each subject."""
        outcomes = {}
        fields: defaultdict[str, Any] = defaultdict(dict)
        for part, vectors in factors:
            assert isinstance(part.law, Conditional)
            outcomes[part.name], own = part.law.rows(vectors.values, vectors.counted)
            for field, value in own.items():
                fields[field][part.name] = value
        workers = worker_count(self._workers)
        model = prepare_model(outcomes)
        values = values_of(model.space, Parameters(**fields))
        return model.integrate(values, self.mixing, options, workers, posterior)

    def _by_functions(
        self, factors: _Factors, count: int, options: QuadratureOptions, posterior: bool
    ) -> Integrals:
        def terms(effects: Floats, owners: Integers) -> dict[str, Floats]:
            effects.flags.writeable = False
            logs: dict[str, Floats] = {}
            for part, vectors in factors:
                logs |= part.term(effects, vectors, owners)
            return logs

        workers, smooth = self._workers or 1, self._smooth
        return integrate_factors(terms, count, self.mixing, options, workers, posterior, smooth)

    def _checked(
        self,
        data: dict[str, Vectors],
        options: QuadratureOptions | None = None,
        posterior: bool = False,
    ) -> Integrals:
        found = self._integrals(data, options or self._options, posterior)
        check_integrals(found, options or self._options, "row")
        return found

    def _marginal(self, data: dict[str, Vectors], single: bool) -> Marginal:
        return Marginal(*marginal_fields(self._checked(data), single))

    def _given(self, data: dict[str, Vectors], single: bool, condition: str) -> Marginal:
        whole = self._options  # Each of the two integrals gets half of the tolerance.
        half = whole.scaled(0.5)
        joint = self._integrals(data, half)
        margin = self._integrals({condition: data[condition]}, half)
        _require_possible(margin, f"the {condition}")
        ratio = Integrals(
            joint.values - margin.values,
            joint.errors + margin.errors,
            np.maximum(joint.statuses, margin.statuses),
        )
        check_integrals(ratio, whole, "row")
        return Marginal(*marginal_fields(ratio, single))


def _require_possible(integrals: Integrals, what: str) -> None:
    for row in np.flatnonzero(integrals.values == -np.inf):
        raise ValueError(f"{what} in row {row} cannot occur, so nothing can be conditioned on it")
