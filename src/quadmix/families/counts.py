"""This module defines the families of counts that have no upper bound."""

from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, log_expit, logit

from .._checks import Floats
from ..data.rows import OutcomeData
from .base import Family, FamilyParameter, PredictorRole, Values, checked_counts


class Counts(Family):
    """A count has the mean exp(eta), and is Poisson given a rate that may itself be random."""

    links = ("log",)
    support = "counts"

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        return checked_counts("y", y)

    def rough_eta(self, y: Floats, trials: Floats | None) -> Any:
        return np.log(y + 0.5)

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        return rng.poisson(self.sample_rate(np.exp(eta), values, rng))

    def sample_rate(self, mean: Floats, values: Values, rng: np.random.Generator) -> Any:
        return mean


class Poisson(Counts):
    """A Poisson count has a variance equal to its mean."""

    name = "poisson"


class NegativeBinomial(Counts):
    """A negative binomial count has the variance mean + mean^2 / theta."""

    name = "negative_binomial"
    aliases: ClassVar[tuple[str, ...]] = (
        "nbinom2",
        "nbinom",
        "negbin",
        "negbinomial",
        "nb",
        "nb2",
        "glmernb",
    )
    parameters = (FamilyParameter("theta", limit=1e15),)
    limiting_families: ClassVar[tuple[str, ...]] = ("poisson",)

    def start_parameters(self, residual_variance: float) -> tuple[float, ...]:
        return (2.0,)

    def sample_rate(self, mean: Floats, values: Values, rng: np.random.Generator) -> Any:
        return rng.gamma(values["theta"], mean / values["theta"])


class NegativeBinomial1(Counts):
    """This negative binomial count has the variance mean (1 + phi)."""

    name = "negative_binomial_1"
    aliases = ("nbinom1", "nb1")
    parameters = (FamilyParameter("phi", limit=1e-12),)
    limiting_families = ("poisson",)

    def sample_rate(self, mean: Floats, values: Values, rng: np.random.Generator) -> Any:
        return rng.gamma(mean / values["phi"], values["phi"])


class ZeroInflated(Counts):
    """A zero-inflated count is 0 with the probability expit(zero), and otherwise from its base."""

    options = ("zero_probability",)
    predictors = MappingProxyType(
        {**Family.predictors, "zero": PredictorRole(2, "Zero probability (logit)", can_vanish=True)}
    )

    def log_mean_multiplier(self, values: Values) -> Any:
        return log_expit(-values["zero"])

    def start_sums(self, data: OutcomeData, known: Any) -> Floats:
        return np.array([len(data.y), np.count_nonzero(data.y == 0)])

    def start_values(self, sums: Floats, subject: str) -> Values:
        rows, zeros = sums
        return {"zero": logit(np.clip(zeros / rows / 3, 0.02, 0.3))}

    def sample(self, eta: Floats, trials: Any, values: Values, rng: np.random.Generator) -> Any:
        counts = super().sample(eta, trials, values, rng)
        return counts * (rng.random(counts.shape) >= expit(values["zero"]))


class ZeroInflatedPoisson(ZeroInflated):
    """This family adds excess zeros to the Poisson."""

    name = "zero_inflated_poisson"
    aliases = ("zipoisson", "zip")
    limiting_families = ("poisson",)


class ZeroInflatedNegativeBinomial(ZeroInflated, NegativeBinomial):
    """This family adds excess zeros to the negative binomial."""

    name = "zero_inflated_negative_binomial"
    aliases = ("zinegativebinomial", "zinb", "zeroinflatednegbinomial")
    limiting_families = ("poisson", "negative_binomial", "zero_inflated_poisson")
