"""The joint law of outcomes and response patterns that share random effects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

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
from ..quadrature.batches import integrate_factors
from ..quadrature.integrals import Integrals, Status, report_misses
from ..quadrature.marginalize import Marginal, marginal_fields
from ..quadrature.mixing import Mixing, Univariate, as_mixing
from ..quadrature.schemes import Options, Order, check_options
from .conditionals import Conditional, CustomConditional
from .law_checks import LawCheck, check_law
from .likelihood import Likelihood
from .parts import Part, Vectors

if TYPE_CHECKING:
    from collections.abc import Callable

MAX_VISITS = 10_000


@dataclass(frozen=True, eq=False)
class PatternTable(Marginal):
    """The probability of every response pattern. `patterns` has one row for each value."""

    patterns: NDArray[np.int64]

    def __repr__(self) -> str:
        width = max(self.patterns.shape[1], len("pattern"))
        shown = zip(self.patterns[:64], self.value, strict=False)
        lines = [f"{''.join(map(str, pattern)):>{width}}  {p:11.6g}" for pattern, p in shown]
        more = [f"... and {len(self.patterns) - 64:,} more"] * (len(self.patterns) > 64)
        return "\n".join([f"{'pattern':>{width}}  probability", *lines, *more])


@dataclass(frozen=True, eq=False)
class EffectPosterior(Marginal):
    """The `mean` (q,) and `cov` (q, q) of the effects given some data, beside that data's law.

    In a batch each has a leading axis.
    """

    mean: Floats
    cov: Floats


class Draws(NamedTuple):
    """Simulated subjects: full outcomes (n, visits), patterns (n, visits) and effects (n, q)."""

    y: Floats
    r: NDArray[np.int64]
    effects: Floats


class SharedEffectLaw(Immutable):
    """The law f(y, r): the integral of f(y | b) q(r | b) over the law of the effects b.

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
    _outcome: Part
    _response: Part
    _options: Options
    _workers: int | None

    def __init__(
        self,
        outcome: "Conditional | CustomConditional | Callable[..., Any]",
        response: "Conditional | CustomConditional | Callable[..., Any]",
        mixing: Any,
        *,
        monotone: bool = False,
        visits: int | None = None,
        order: Order = "auto",
        adaptive: bool = True,
        tol: float | None = None,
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
            _outcome=Part("outcome", outcome, count, law.dim),
            _response=Part("response", response, count, law.dim, monotone),
            _options=check_options(order, adaptive, tol),
            _workers=None if workers is None else worker_count(workers),
        )

    def __repr__(self) -> str:
        kind = "monotone" if self.monotone else "intermittent"
        return (
            f"<SharedEffectLaw: {self.visits} visits, {kind} patterns, {self.mixing.dim} effects>"
        )

    def joint(self, y: ArrayLike, r: ArrayLike) -> Marginal:
        """f(y, r) for the full outcome vector, unobserved entries included."""
        return self._marginal(*self._read(y, r))

    def observed_likelihood(self, y: ArrayLike, r: ArrayLike) -> Marginal:
        """The law of what is seen: f(y, r) with the entries of y where r is 0 integrated out too.

        Those entries may be NaN.
        """
        return self._marginal(*self._read(y, r, observed_only=True))

    def outcome_marginal(self, y: ArrayLike) -> Marginal:
        """f(y)."""
        return self._marginal(*self._read(y, None))

    def response_marginal(self, r: ArrayLike) -> Marginal:
        """P(r)."""
        return self._marginal(*self._read(None, r))

    def pattern_table(self) -> PatternTable:
        """P(r) for every pattern that can occur."""
        patterns = self._response.listing()
        integrals = self._checked(self._read(None, patterns)[0])
        return PatternTable(*marginal_fields(integrals, False), patterns.astype(np.int64))

    def selection(self, r: ArrayLike, y: ArrayLike) -> Marginal:
        """P(r | y), the factor of a selection model: f(y, r) = f(y) P(r | y)."""
        return self._given(*self._read(y, r), "outcome")

    def pattern_mixture(self, y: ArrayLike, r: ArrayLike) -> Marginal:
        """f(y | r), the factor of a pattern-mixture model: f(y, r) = P(r) f(y | r)."""
        return self._given(*self._read(y, r), "response")

    def posterior(
        self, y: ArrayLike | None = None, r: ArrayLike | None = None, *, observed_only: bool = False
    ) -> EffectPosterior:
        """The mean and covariance of the effects given y, r or both.

        With `observed_only`, y counts only where r is 1. The rule is always the automatic one.
        """
        if flag("observed_only", observed_only) and (y is None or r is None):
            raise ValueError("observed_only needs both y and r")
        data, single = self._read(y, r, observed_only)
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
        self, y: ArrayLike | None, r: ArrayLike | None, observed_only: bool = False
    ) -> tuple[dict[str, Vectors], bool]:
        given = {
            name: numeric(name, each) for name, each in (("y", y), ("r", r)) if each is not None
        }
        if not given:
            raise ValueError("give y, r or both")
        single = all(array.ndim <= (self.visits > 1) for array in given.values())
        for name, array in given.items():
            if array.ndim > 2 or (
                array.shape[-1:] != (self.visits,) and not array.ndim < 2 == self.visits + 1
            ):
                raise ValueError(
                    f"{name} has shape {array.shape}, but must be one vector of {self.visits} "
                    "visits, or a batch of them as rows"
                )
        rows = {name: array.reshape(-1, self.visits).astype(float) for name, array in given.items()}
        if len({len(array) for array in rows.values()} - {1}) > 1:
            raise ValueError(f"y has {len(rows['y'])} rows, but r has {len(rows['r'])}")
        rows = dict(zip(rows, np.broadcast_arrays(*rows.values()), strict=True))

        data = {}
        if r is not None:
            require((rows["r"] == 0) | (rows["r"] == 1), "r", rows["r"], "it must be 0 or 1")
            data["response"] = self._response.vectors(rows["r"])
        if y is not None:
            counted: Booleans = rows["r"] == 1 if observed_only else np.ones(rows["y"].shape, bool)
            rule = "it must be finite; observed_likelihood leaves out the outcomes that r marks 0"
            require(np.isfinite(rows["y"]) | ~counted, "y", rows["y"], rule)
            data["outcome"] = self._outcome.vectors(rows["y"], counted)
        return data, single

    def _integrals(
        self, data: dict[str, Vectors], options: Options, posterior: bool = False
    ) -> Integrals:
        parts = {"outcome": self._outcome, "response": self._response}
        count = len(next(iter(data.values())).values)
        used = {name: each for name, each in data.items() if each.counted.any()}
        laws = {name: law for name in used if isinstance(law := parts[name].law, Conditional)}
        if used and len(laws) == len(used) and not isinstance(self.mixing, Univariate):
            rows = {
                name: law.rows(used[name].values, used[name].counted) for name, law in laws.items()
            }
            model = Likelihood({name: outcome for name, (outcome, _) in rows.items()})
            fields = {
                role: {name: own[role] for name, (_, own) in rows.items()}
                for role in next(iter(rows.values()))[1]
            }
            found = model._bare_integrals(
                fields, self.mixing, options, worker_count(self._workers), posterior
            )
        else:

            def integrand(effects: Floats, owners: Integers) -> Floats:
                effects.flags.writeable = False
                terms = (
                    parts[name].log_density(effects, each, owners) for name, each in used.items()
                )
                return sum(terms, np.zeros(len(effects)))

            found = integrate_factors(
                integrand, count, self.mixing, options, self._workers or 1, posterior
            )
        if "response" in data and (impossible := data["response"].impossible).any():
            found.values[impossible], found.errors[impossible] = -np.inf, 0.0
            found.statuses[impossible] = Status.CONVERGED
        return found

    def _checked(
        self, data: dict[str, Vectors], options: Options | None = None, posterior: bool = False
    ) -> Integrals:
        found = self._integrals(data, options or self._options, posterior)
        report_misses(found, options or self._options, "row")
        return found

    def _marginal(self, data: dict[str, Vectors], single: bool) -> Marginal:
        return Marginal(*marginal_fields(self._checked(data), single))

    def _given(self, data: dict[str, Vectors], single: bool, condition: str) -> Marginal:
        whole = self._options  # each of the two integrals gets half of the tolerance
        half = Options(whole.order, whole.adaptive, whole.tol and whole.tol / 2)
        joint, margin = (
            self._integrals(data, half),
            self._integrals({condition: data[condition]}, half),
        )
        _require_possible(margin, f"the {condition}")
        ratio = Integrals(
            joint.values - margin.values,
            joint.errors + margin.errors,
            np.maximum(joint.statuses, margin.statuses),
        )
        report_misses(ratio, whole, "row")
        return Marginal(*marginal_fields(ratio, single))


def _require_possible(integrals: Integrals, what: str) -> None:
    for row in np.flatnonzero(integrals.values == -np.inf):
        raise ValueError(f"{what} in row {row} cannot occur, so nothing can be conditioned on it")
