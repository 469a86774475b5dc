"""The families: their support, their options, and how to start from and draw from them.

The log densities are the engine's kernels, named ``{family}_{link}``.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from .._checks import Floats, one_of, require
from .._spellings import family_advice, link_advice

LARGEST_COUNT = 2.0**53
_COUNT_ROUNDING, _MOST_COUNT_ROUNDING = 2e-7, 1e-3  # relative, and absolute
_NEGATIVE = "counts are whole numbers that cannot be negative"
DISPERSION_RANGE = (1e-40, 1e40)


@dataclass(frozen=True)
class Link:
    apply: Callable[[Any], Any]
    invert: Callable[[Any], Any]


LINKS = {
    "identity": Link(np.asarray, np.asarray),
    "log": Link(np.log, np.exp),
    "logit": Link(logit, expit),
    "probit": Link(ndtri, ndtr),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-np.exp(eta))),
}


@dataclass(frozen=True)
class Conditions:
    """All that the law of a response depends on besides its family."""

    eta: Floats
    trials: Any = None
    dispersion: Any = None
    thresholds: Any = None
    zero_probability: Any = None


def checked_counts(name: str, values: Floats, trials: Floats | None = None) -> Floats:
    """Whole numbers from 0, without the rounding error of arithmetic such as share * trials."""
    counts: Floats = np.rint(values)
    if not np.array_equal(counts, values):
        # The error grows with the numbers multiplied, which may have been in single precision.
        size = np.maximum(np.abs(values if trials is None else trials), 1)
        near = np.abs(values - counts) <= np.minimum(_COUNT_ROUNDING * size, _MOST_COUNT_ROUNDING)
        require(near | (values > 0), name, values, _NEGATIVE)
        rule = "counts are whole numbers"
        if trials is not None and values.max() <= 1:
            rule += "; if it is a proportion, multiply it by the trials, or give those as weights="
        require(near, name, values, rule)
    require(counts >= 0, name, values, _NEGATIVE)
    require(counts <= LARGEST_COUNT, name, values, "a count can be at most 2^53")
    return np.abs(counts, out=counts)  # rounding error below 0 has left -0.0


@dataclass(frozen=True)
class Family:
    """A family with its link."""

    link: str

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the default first
    options: ClassVar[tuple[str, ...]] = ()
    dispersion_name: ClassVar[str | None] = None
    support: ClassVar[str]  # "real", "positive", "unit", "counts", "trials", "categories", "events"
    example: ClassVar[float] = 0.0  # a response that is always possible
    weights_are_precisions: ClassVar[bool] = False

    @property
    def kernel(self) -> str:
        return f"{self.name}_{self.link}"

    def mean(self, eta: Floats) -> Any:
        return LINKS[self.link].invert(eta)

    def weighted(self, weights: Floats | None) -> tuple[Floats | None, Floats | None]:
        """What row weights multiply the log densities by, and what they add to the log dispersion.

        A precision divides the variance. At 0 it takes the row out, as any weight of 0 does.
        """
        if weights is None or not self.weights_are_precisions:
            return weights, None
        counted = weights > 0
        multipliers = None if counted.all() else counted.astype(np.float64)
        return multipliers, -0.5 * np.log(np.where(counted, weights, 1.0))

    def check_option(self, option: str, value: Any, name: str | None = None) -> None:
        """Refuse an option that the family lacks, and the absence of one that it needs."""
        if value is None and option in self.options:
            meaning = f" (its {self.dispersion_name})" if option == "dispersion" else ""
            raise ValueError(f"the {self.name} family needs {name or option}{meaning}")
        if value is not None and option not in self.options:
            takers = ", ".join(f.name for f in FAMILIES.values() if option in f.options)
            raise ValueError(
                f"the {self.name} family has no {name or option}; leave it out, or use one of: "
                f"{takers}"
            )

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        """The responses, with counts made whole. Any that the family cannot have is an error."""
        raise NotImplementedError

    def rough_eta(self, y: Floats, trials: Floats | None) -> Floats:
        """A finite linear predictor near each response, from which a fit can start."""
        eta: Floats = LINKS[self.link].apply(y)
        return eta

    def rough_dispersion(self, residual_variance: float) -> float:
        """A starting value, from the variance of rough_eta about a fit."""
        return 1.0

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        raise NotImplementedError


class Binomial(Family):
    name = "binomial"
    links = ("logit", "probit", "cloglog")
    support = "trials"
    options: ClassVar[tuple[str, ...]] = ("trials",)

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        most = np.ones(1) if trials is None else trials
        y = checked_counts("y", y, most)
        require(y <= most, "y", y, "it cannot exceed the row's trials")
        return y

    def rough_eta(self, y: Floats, trials: Floats | None) -> Floats:
        return super().rough_eta((y + 0.2) / (1.4 if trials is None else trials + 0.4), None)

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        trials = 1 if at.trials is None else at.trials.astype(np.int64)
        return rng.binomial(trials, self.mean(at.eta))


class Bernoulli(Binomial):
    name = "bernoulli"
    options = ()

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        rule = "a bernoulli response is 0 or 1; recode it, or use the binomial family with trials"
        binary = (y > 0.5).astype(np.float64)
        require(np.abs(y - binary) <= _COUNT_ROUNDING, "y", y, rule)
        return binary


class Poisson(Family):
    name = "poisson"
    support = "counts"
    links = ("log",)

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        return checked_counts("y", y)

    def rough_eta(self, y: Floats, trials: Floats | None) -> Floats:
        return np.log(y + 0.5)

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        mean = self.mean(at.eta)
        if at.dispersion is not None:
            mean = rng.gamma(at.dispersion, mean / at.dispersion)
        counts = rng.poisson(mean)
        if at.zero_probability is None:
            return counts
        return counts * (rng.random(counts.shape) >= at.zero_probability)


class NegativeBinomial(Poisson):
    name = "negative_binomial"
    options: ClassVar[tuple[str, ...]] = ("dispersion",)
    dispersion_name = "theta"

    def rough_dispersion(self, residual_variance: float) -> float:
        return 2.0


class ZeroInflatedPoisson(Poisson):
    name = "zero_inflated_poisson"
    options = ("zero_probability",)


class ZeroInflatedNegativeBinomial(NegativeBinomial):
    name = "zero_inflated_negative_binomial"
    options = ("dispersion", "zero_probability")


class Gaussian(Family):
    name = "gaussian"
    links = ("identity",)
    options = ("dispersion",)
    dispersion_name = "sigma"
    support = "real"
    weights_are_precisions = True

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        return y

    def rough_dispersion(self, residual_variance: float) -> float:
        return float(np.sqrt(residual_variance))

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        return rng.normal(at.eta, at.dispersion)


class Gamma(Family):
    name = "gamma"
    links = ("log",)
    options = ("dispersion",)
    dispersion_name = "shape"
    support, example = "positive", 1.0

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        require(y >= 1e-300, "y", y, "a gamma response is positive (at least 1e-300)")
        return y

    def rough_dispersion(self, residual_variance: float) -> float:
        return 1 / residual_variance + 0.5

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        return np.maximum(rng.gamma(at.dispersion, self.mean(at.eta) / at.dispersion), 1e-300)


class Beta(Family):
    name = "beta"
    links = ("logit",)
    options = ("dispersion",)
    dispersion_name = "phi"
    support, example = "unit", 0.5

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        require((y >= 1e-300) & (y < 1), "y", y, "a beta response lies strictly between 0 and 1")
        return y

    def rough_dispersion(self, residual_variance: float) -> float:
        return 4 / residual_variance + 1

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        draws = rng.beta(at.dispersion * expit(at.eta), at.dispersion * expit(-at.eta))
        return np.clip(draws, 1e-300, np.nextafter(1, 0))


class Ordinal(Family):
    name = "ordinal"
    links = ("logit", "probit")
    options = ("thresholds",)
    support, example = "categories", 1.0

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        valid = (y >= 1) & (y <= LARGEST_COUNT) & (y == np.floor(y))
        require(valid, "y", y, "an ordinal response numbers its categories 1, 2, 3, ...")
        return y

    def sample(self, at: Conditions, rng: np.random.Generator) -> Any:
        latent = at.eta + LINKS[self.link].apply(rng.random(at.eta.shape))
        return 1 + np.searchsorted(at.thresholds, latent)


class Hazard(Family):
    """Rows of y * eta - exposure * exp(eta), where eta is the whole log hazard."""

    name = "hazard"
    links = ("log",)
    options: ClassVar[tuple[str, ...]] = ("exposure",)
    support = "events"

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        require((y == 0) | (y == 1), "y", y, "it must be 1 for an event and 0 for none")
        return y

    def rough_eta(self, y: Floats, trials: Floats | None) -> Floats:
        return np.zeros(len(y))


class Weibull(Hazard):
    """The hazard is shape * time^(shape - 1) * exp(eta)."""

    name = "weibull"
    options = ("time", "dispersion")
    dispersion_name = "shape"


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Bernoulli,
        Binomial,
        Poisson,
        NegativeBinomial,
        Gaussian,
        Gamma,
        Beta,
        Ordinal,
        ZeroInflatedPoisson,
        ZeroInflatedNegativeBinomial,
        Weibull,
        Hazard,
    )
}


def family_name(name: str, names: Collection[str]) -> str:
    try:
        return one_of("family", name, names)
    except ValueError as error:
        raise ValueError(f"{error}{family_advice(name, names)}") from None


def find_family(name: str, link: str | None) -> Family:
    family = FAMILIES[family_name(name, FAMILIES)]
    if link is None:
        return family(family.links[0])
    try:
        return family(one_of(f"link, for the {name} family,", link, family.links))
    except ValueError as error:
        raise ValueError(f"{error}{link_advice(link, family.links)}") from None
