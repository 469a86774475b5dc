"""This module defines the families of continuous responses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from .._checks import Floats, require
from ..data.rows import OutcomeData
from .base import Family, FamilyColumn, FamilyParameter, Values


class Gaussian(Family):
    """A Gaussian response has the variance sigma^2, divided by the row's weight if it has one."""

    name = "gaussian"
    aliases = ("normal", "lmer")
    links = ("identity",)
    parameters = (FamilyParameter("sigma", degenerate_at=0.0),)
    weights_change_draws = True

    def multipliers(self, weights: Floats | None) -> Floats | None:
        # A weight of 0 cannot divide a variance, so it takes the row out, as in any family.
        return None if weights is None or weights.all() else (weights > 0).astype(np.float64)

    def design_columns(self, data: OutcomeData) -> Iterator[FamilyColumn]:
        yield from super().design_columns(data)
        if data.weights is not None:
            yield FamilyColumn(1, None, _log_sd_ratios(data.weights))

    def for_rows(self, data: OutcomeData, eta: Floats, values: Values) -> tuple[Any, Values]:
        if data.weights is None:
            return None, values
        return None, {"sigma": values["sigma"] * np.exp(_log_sd_ratios(data.weights))}

    def start_parameters(self, residual_variance: float) -> tuple[float, ...]:
        return (residual_variance**0.5,)

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        return rng.normal(eta, values["sigma"])


def _log_sd_ratios(weights: Floats) -> Floats:
    return -0.5 * np.log(np.where(weights > 0, weights, 1.0))


class StudentT(Family):
    """A Student t response is eta plus sigma times a t variable with nu degrees of freedom."""

    name = "student_t"
    aliases = ("t", "student", "tfamily")
    links = ("identity",)
    parameters = (FamilyParameter("sigma", degenerate_at=0.0), FamilyParameter("nu", limit=1e12))
    limiting_families = ("gaussian",)

    def start_parameters(self, residual_variance: float) -> tuple[float, ...]:
        return (0.6 * residual_variance) ** 0.5, 5.0  # The variance is sigma^2 nu / (nu - 2).

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        return eta + values["sigma"] * rng.standard_t(values["nu"], np.shape(eta))


class Gamma(Family):
    """A gamma response has the variance mean^2 / shape."""

    name = "gamma"
    aliases = ("gammafam",)
    links = ("log",)
    parameters = (FamilyParameter("shape", degenerate_at=np.inf),)
    support, example = "positive", 1.0

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        require(y >= 1e-300, "y", y, "a gamma response is positive (at least 1e-300)")
        return y

    def start_parameters(self, residual_variance: float) -> tuple[float, ...]:
        return (1 / residual_variance + 0.5,)

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        return np.maximum(rng.gamma(values["shape"], np.exp(eta) / values["shape"]), 1e-300)


class Beta(Family):
    """A beta response has the law Beta(mean phi, (1 - mean) phi)."""

    name = "beta"
    aliases = ("betafamily", "betafam", "betar")
    links = ("logit",)
    parameters = (FamilyParameter("phi", degenerate_at=np.inf),)
    support, example = "unit", 0.5

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        require((y >= 1e-300) & (y < 1), "y", y, "a beta response lies strictly between 0 and 1")
        return y

    def start_parameters(self, residual_variance: float) -> tuple[float, ...]:
        return (4 / residual_variance + 1,)

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        draws = rng.beta(values["phi"] * expit(eta), values["phi"] * expit(-eta))
        return np.clip(draws, 1e-300, np.nextafter(1, 0))
