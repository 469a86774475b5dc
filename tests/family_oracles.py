"""Each family in its textbook form, which is good for moderate counts.

The tests of accuracy, derivatives, prediction and simulation cover every oracle here.
"""

import numpy as np
from scipy import special, stats

ORACLES = {}


def log_cdf(link, x):
    if link == "cloglog":
        return np.where(x < -35, x, np.log(-np.expm1(-np.exp(np.clip(x, -35, 600)))))
    return special.log_expit(x) if link == "logit" else special.log_ndtr(x)


def moderate_mean(eta):
    return np.exp(np.clip(eta, -30, 6))


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(low, high)))


class FamilyOracle:
    """`limit` names a simpler family, and the parameter whose boundary gives it."""

    links, continuous, limit = ("log",), False, None

    def __init_subclass__(cls, name):
        ORACLES[name] = cls

    def __init__(self, link=None, **options):
        self.link, self.trials = link, options.get("trials", 1)
        self.dispersion, self.thresholds = options.get("dispersion"), options.get("thresholds")
        self.zero = options.get("zero_probability")

    @staticmethod
    def random_options(rng, rows):
        return {}


class Bernoulli(FamilyOracle, name="bernoulli"):
    links = ("logit", "probit", "cloglog")

    def log_density(self, y, eta):
        n, link = self.trials, self.link
        miss = -np.exp(np.minimum(eta, 600)) if link == "cloglog" else log_cdf(link, -eta)
        return np.log(special.comb(n, y)) + y * log_cdf(link, eta) + (n - y) * miss

    def draw(self, rng, eta):
        return rng.binomial(self.trials, np.exp(log_cdf(self.link, eta)))


class Binomial(Bernoulli, name="binomial"):
    @staticmethod
    def random_options(rng, rows):
        return {"trials": rng.integers(1, 30, rows)}


class Poisson(FamilyOracle, name="poisson"):
    def log_density(self, y, eta):
        return y * eta - np.exp(np.minimum(eta, 600)) - special.gammaln(y + 1)

    def draw(self, rng, eta):
        return rng.poisson(moderate_mean(eta))


class NegativeBinomial(FamilyOracle, name="negative_binomial"):
    limit = "poisson", "theta"

    @staticmethod
    def random_options(rng, rows):
        return {"dispersion": log_uniform(rng, -1, 2)}

    def log_density(self, y, eta):
        theta = self.dispersion
        logit, constant = eta - np.log(theta), -special.betaln(y + 1, theta) - np.log(y + theta)
        return constant + y * special.log_expit(logit) + theta * special.log_expit(-logit)

    def draw(self, rng, eta):
        theta = self.dispersion
        return rng.negative_binomial(theta, theta / (theta + moderate_mean(eta)))


class Gaussian(FamilyOracle, name="gaussian"):
    links, continuous = ("identity",), True
    random_options = staticmethod(NegativeBinomial.random_options)

    def log_density(self, y, eta):
        return stats.norm.logpdf(y, eta, self.dispersion)

    def draw(self, rng, eta):
        return rng.normal(eta, self.dispersion)


class Gamma(FamilyOracle, name="gamma"):
    continuous = True
    random_options = staticmethod(NegativeBinomial.random_options)

    def log_density(self, y, eta):
        scale = np.exp(np.clip(eta, -600, 600)) / self.dispersion
        return stats.gamma.logpdf(y, self.dispersion, scale=scale)

    def draw(self, rng, eta):
        return rng.gamma(self.dispersion, moderate_mean(eta) / self.dispersion) + 1e-20


class Beta(FamilyOracle, name="beta"):
    links, continuous = ("logit",), True

    @staticmethod
    def random_options(rng, rows):
        return {"dispersion": log_uniform(rng, 1, 5)}

    def log_density(self, y, eta):
        a, b = (self.dispersion * special.expit(np.clip(x, -600, 600)) for x in (eta, -eta))
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    def draw(self, rng, eta):
        p = special.expit(np.clip(eta, -8, 8))
        return np.clip(rng.beta(self.dispersion * p, self.dispersion * (1 - p)), 1e-9, 1 - 1e-9)


class Ordinal(FamilyOracle, name="ordinal"):
    links = ("logit", "probit")

    @staticmethod
    def random_options(rng, rows):
        return {"thresholds": np.array([-1.5, -0.2, 0.4, 2.0])}

    def log_density(self, y, eta):
        bounds = np.r_[-np.inf, self.thresholds, np.inf]
        high, low = bounds[y.astype(int)] - eta, bounds[y.astype(int) - 1] - eta
        flip = high > -low
        high, low = (
            log_cdf(self.link, x) for x in (np.where(flip, -low, high), np.where(flip, -high, low))
        )
        return high + np.log(-np.expm1(low - high))

    def draw(self, rng, eta):
        noise = rng.logistic(size=len(eta)) if self.link == "logit" else rng.normal(size=len(eta))
        return 1 + np.searchsorted(self.thresholds, eta + noise)


class ZeroInflation:
    limit = None

    @classmethod
    def random_options(cls, rng, rows):
        base = super().random_options(rng, rows)
        return base | {"zero_probability": np.full(rows, rng.uniform(0.03, 0.6))}

    def log_density(self, y, eta):
        count = np.log1p(-self.zero) + super().log_density(y, eta)
        return np.where(y == 0, np.logaddexp(np.log(self.zero), count), count)

    def draw(self, rng, eta):
        kept = rng.random(len(eta)) > self.zero
        return kept * super().draw(rng, eta)


class ZeroInflatedPoisson(ZeroInflation, Poisson, name="zero_inflated_poisson"):
    limit = "poisson", "zero[Intercept]"


class ZeroInflatedNegativeBinomial(
    ZeroInflation, NegativeBinomial, name="zero_inflated_negative_binomial"
):
    pass


class NegativeBinomial1(NegativeBinomial, name="negative_binomial_1"):
    limit = "poisson", "phi"

    def log_density(self, y, eta):
        phi = self.dispersion
        size = np.exp(np.clip(eta, -600, 600)) / phi
        constant = -special.betaln(y + 1, size) - np.log(y + size)
        return constant + y * np.log(phi) - (y + size) * np.log1p(phi)

    def draw(self, rng, eta):
        phi = self.dispersion
        return rng.negative_binomial(moderate_mean(eta) / phi, 1 / (1 + phi))


class StudentT(FamilyOracle, name="student_t"):
    links, continuous, limit = ("identity",), True, ("gaussian", "nu")

    @staticmethod
    def random_options(rng, rows):
        return {"dispersion": {"sigma": log_uniform(rng, -1, 1), "nu": log_uniform(rng, 1, 3)}}

    def log_density(self, y, eta):
        return stats.t.logpdf(y, self.dispersion["nu"], eta, self.dispersion["sigma"])

    def draw(self, rng, eta):
        return eta + self.dispersion["sigma"] * rng.standard_t(self.dispersion["nu"], len(eta))
