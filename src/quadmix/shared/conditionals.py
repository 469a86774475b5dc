"""This module defines laws of a vector of visits given the effects, built in or the user's."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from .._checks import (
    Booleans,
    Floats,
    Immutable,
    by_row,
    columns,
    finite,
    one_of,
    read_only,
    require,
)
from ..families import Family, checked_counts, find_family
from ..likelihood.arrays import known_outcome, prepare_model
from ..likelihood.outcome import Outcome
from ..quadrature.factors import log_values
from ..quadrature.mixing import Discrete
from ..quadrature.schemes import check_options
from ..spec.parameters import Parameters, values_of

SUPPORTS = ("real", "positive", "unit", "counts")
Support = str | Floats | None  # This is one of SUPPORTS, the values themselves, or unknown.
_BY_VISIT = ("trials", "zero_probability")
_NO_EFFECT = Discrete([0.0], [1.0])


def typical_value(support: Support) -> float:
    if isinstance(support, np.ndarray):
        return float(support[0])
    return {"positive": 1.0, "unit": 0.5}.get(support or "", 0.0)


def sum_counted(terms: Floats, counted: Booleans) -> Floats:
    """Add up the counted terms of each row, in an order that no other row can affect."""
    kept = np.where(counted[:, : terms.shape[1]], terms, 0.0)
    total: Floats = np.ascontiguousarray(kept).sum(axis=1)
    return total


class Conditional(Immutable):
    """In this law the visits are independent given the effects b, and from a built-in family.

    The linear predictor of visit j is ``eta[j] + z[j] . b``.

    Parameters
    ----------
    family : str
    eta : float or array_like of shape (visits,)
    z : float or array_like of shape (visits, q)
        The loadings of each visit on the effects. A number, or a vector by visit, serves when
        there is one effect.
    link, trials, dispersion, zero_probability, thresholds
        As in `marginal_loglik`, with visits for rows.
    """

    family: Family
    visits: int
    eta: Floats
    z: Floats
    _options: dict[str, Any]
    _values: dict[str, Any]

    def __init__(
        self,
        family: str,
        eta: ArrayLike = 0.0,
        z: ArrayLike = 1.0,
        *,
        link: str | None = None,
        trials: ArrayLike | None = None,
        dispersion: float | Mapping[str, float] | None = None,
        zero_probability: ArrayLike | None = None,
        thresholds: ArrayLike | None = None,
    ) -> None:
        kind, fixed, loadings = find_family(family, link), finite("eta", eta), finite("z", z)
        visits = next((len(array) for array in (fixed, loadings) if array.ndim), 1)
        if (loadings.ndim and len(loadings) != visits) or visits == 0:
            raise ValueError(
                f"z has shape {loadings.shape}, but needs a row for each visit of eta ({visits})"
            )
        if loadings.ndim == 0:
            loadings = np.full(visits, loadings)
        options: dict[str, Any] = {} if dispersion is None else {"dispersion": dispersion}
        if thresholds is not None:
            options["thresholds"] = read_only(finite("thresholds", thresholds).flatten())
        for name, value in zip(_BY_VISIT, (trials, zero_probability), strict=True):
            if value is not None:
                options[name] = read_only(by_row(name, value, visits).copy())
        if trials is not None:
            options["trials"] = read_only(checked_counts("trials", options["trials"]))
        self._set(
            family=kind,
            visits=visits,
            eta=read_only(by_row("eta", fixed, visits).copy()),
            z=read_only(columns("z", loadings, visits).copy()),
            _options=options,
        )
        # A model of one vector checks the options, and puts them in the form that the family takes.
        everything = np.ones((1, visits), dtype=bool)
        outcome, fields = self.rows(kind.example * everything, everything)
        space = prepare_model(outcome).space
        values = dict(space.family_values("", values_of(space, Parameters(**fields))))
        if zero_probability is not None:
            values["zero"] = logit(options["zero_probability"])
        self._set(family=outcome.prepared.spec.family, _values=values)

    @property
    def supports(self) -> list[Support]:
        """What each visit can be."""
        trials = self._options.get("trials", [None] * self.visits)
        return [self.family.support_of(each) for each in trials]

    def __repr__(self) -> str:
        return f"<Conditional: {self.family.name} ({self.family.link}), {self.visits} visits>"

    def rows(
        self, values: Floats, counted: Booleans, effects: Floats | None = None
    ) -> tuple[Outcome, dict[str, Any]]:
        """Return the counted entries with each vector as a cluster, and at any given effects."""
        vectors, visits = np.divmod(np.flatnonzero(counted), self.visits)
        options = {k: v[visits] if k in _BY_VISIT else v for k, v in self._options.items()}
        eta, z = self.eta[visits], self.z[visits]
        if effects is not None:
            eta, z = eta + np.einsum("nk,nk->n", z, effects[vectors]), np.zeros((len(z), 1))
        options |= {"family": self.family.name, "link": self.family.link}
        return known_outcome(values[counted], eta, z, vectors, **options)

    def check_values(self, values: Floats, counted: Booleans) -> None:
        """Refuse what is outside the support, naming its row and visit."""
        values = np.where(counted, values, self.family.example)
        exact = self.family.checked(values, self._options.get("trials")) == values
        require(exact, "y", values, "a pattern is made of exact whole numbers; round it")

    def log_terms(self, effects: Floats, values: Floats, counted: Booleans) -> Floats:
        """Return the log density of the counted entries of each row, at that row of effects."""
        result = np.zeros(len(values))
        if counted.any():
            outcome, fields = self.rows(values, counted, effects)
            model, accuracy = prepare_model(outcome), check_options("auto", True, None)
            known = values_of(model.space, Parameters(**fields))
            found = model.integrate(known, _NO_EFFECT, accuracy, workers=1)
            result[model.groupings[0].labels] = found.values
        return result

    def sample(self, effects: Floats, rng: np.random.Generator) -> Floats:
        eta, trials = self.eta + effects @ self.z.T, self._options.get("trials")
        return np.asarray(self.family.sample(eta, trials, self._values, rng), dtype=np.float64)


class CustomConditional(Immutable):
    """This law of the visits given the effects comes from the user's functions.

    Parameters
    ----------
    log_density : callable
        ``log_density(b, y)`` gets effects of shape (points, q) and values of shape
        (points, visits). For visits that are independent given b it returns a term for each,
        of shape (points, visits); otherwise the log density of the vector, of shape (points,).
        Leaving out the unobserved visits needs the first form.
    support : {"real", "positive", "unit", "counts"} or sequence of numbers, optional
        What one visit can be. `SharedEffectLaw.check` needs it for the outcome.
    sample : callable, optional
        ``sample(b, rng)`` draws an array (points, visits). Simulation needs it, unless the support
        is a list of values.
    """

    support: Support
    _log_density: Callable[[Floats, Floats], ArrayLike]
    _sample: Callable[[Floats, np.random.Generator], ArrayLike] | None

    def __init__(
        self,
        log_density: Callable[[Floats, Floats], ArrayLike],
        *,
        support: str | ArrayLike | None = None,
        sample: Callable[[Floats, np.random.Generator], ArrayLike] | None = None,
    ) -> None:
        if not callable(log_density) or not (sample is None or callable(sample)):
            raise TypeError("log_density and sample must be functions")
        checked: Support = None
        if isinstance(support, str):
            checked = one_of("support", support, SUPPORTS)
        elif support is not None:
            checked = read_only(np.unique(finite("support", support)))
            if len(checked) == 0:
                raise ValueError("support must list at least one value")
        self._set(support=checked, _log_density=log_density, _sample=sample)

    def check_values(self, values: Floats, counted: Booleans) -> None:
        """The function itself says what is possible."""

    @property
    def name(self) -> str:
        return f"the conditional law {getattr(self._log_density, '__name__', '')}".rstrip()

    def terms(self, effects: Floats, values: Floats) -> Floats:
        """Return an array (points, visits), or (points, 1) if the visits are not independent."""
        return log_values(self.name, self._log_density(effects, values), effects, values.shape[1])

    def log_terms(self, effects: Floats, values: Floats, counted: Booleans) -> Floats:
        """The entries that are not counted must still hold values that the function can take."""
        terms = self.terms(effects, values)
        if terms.shape != counted.shape and not counted.all():
            raise ValueError(
                "to leave out unobserved visits, the outcome's function must return one term for "
                "each visit, of shape (points, visits)"
            )
        return sum_counted(terms, counted)

    def sample(self, effects: Floats, rng: np.random.Generator) -> Floats | None:
        if self._sample is None:
            return None
        return finite("sample(b, rng)", self._sample(effects, rng))
