"""Each form of a kernel against mpmath, far into the tails and at extreme parameters."""

import mpmath as mp
import numpy as np
import pytest

import quadmix as qm

ETAS = [-450.0, -250.0, -38.0, -9.0, -1.3, 0.0, 0.4, 2.5, 8.0, 33.0, 250.0, 450.0]
THRESHOLDS = [-800.0, -1.0, 0.5, 0.51, 40.0]


def log_cdf(link, x):
    if link == "cloglog":
        return mp.log(-mp.expm1(-mp.exp(x))) if x < 10 else 0
    return -mp.log1p(mp.exp(-x)) if link == "logit" else mp.log(mp.ncdf(x))


def binomial(y, eta, link, trials=1):
    miss = -mp.exp(eta) if link == "cloglog" else log_cdf(link, -eta)
    return mp.log(mp.binomial(trials, y)) + y * log_cdf(link, eta) + (trials - y) * miss


def ordinal(y, eta, link, thresholds):
    bounds = [-mp.inf, *thresholds, mp.inf]
    low, high = bounds[int(y) - 1] - eta, bounds[int(y)] - eta
    low, high = (-high, -low) if high > -low else (low, high)
    return mp.log(mp.exp(log_cdf(link, high)) - mp.exp(log_cdf(link, low)))


def beta(y, eta, dispersion):
    a, b = (dispersion / (1 + mp.exp(x)) for x in (-eta, eta))
    normaliser = mp.loggamma(dispersion) - mp.loggamma(a) - mp.loggamma(b)
    return normaliser + (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y)


def negative_binomial_1(y, eta, dispersion):
    size = mp.exp(eta) / dispersion
    ways = mp.fsum(mp.log((size + j) / (j + 1)) for j in range(int(y)))
    return ways + y * mp.log(dispersion) - (y + size) * mp.log1p(dispersion)


def zero_inflated_poisson(y, eta, zero_probability):
    count = mp.log1p(-zero_probability) + y * eta - mp.exp(eta) - mp.loggamma(y + 1)
    return count if y else mp.log(zero_probability + mp.exp(max(count, -1e4)))


CASES = [
    *(("bernoulli", binomial, [0, 1], {"link": link}) for link in ("probit", "cloglog")),
    *(
        ("binomial", binomial, [0, 3, 9], {"link": link, "trials": 9})
        for link in ("probit", "cloglog")
    ),
    *(
        ("ordinal", ordinal, range(1, 7), {"link": link, "thresholds": THRESHOLDS})
        for link in ("logit", "probit")
    ),
    *(
        ("beta", beta, [1e-200, 1e-9, 0.3, 1 - 1e-12], {"dispersion": phi})
        for phi in (1e-9, 0.1, 0.7, 3.0, 12.0, 45.0, 115.0, 130.0, 400.0)
    ),
    *(
        ("negative_binomial_1", negative_binomial_1, [0, 1, 2, 40, 41, 300], {"dispersion": phi})
        for phi in (1e-12, 0.8, 1e9)
    ),
    *(
        ("zero_inflated_poisson", zero_inflated_poisson, [0, 4], {"zero_probability": share})
        for share in (1e-30, 0.3)
    ),
]


@pytest.mark.parametrize(("family", "exact", "responses", "options"), CASES)
@pytest.mark.parametrize("copies", [1, 70], ids=["one row", "rows that share a logarithm"])
def test_log_densities(family, exact, responses, options, copies):
    y, eta = (grid.ravel() for grid in np.meshgrid(np.array(responses, float), ETAS))
    rows = np.arange(len(y)).repeat(copies)
    found = qm.marginal_loglik(y[rows], eta[rows], None, rows, 0, family=family, order=1, **options)
    with mp.workdps(60):
        expected = [float(exact(*map(mp.mpf, row), **options)) for row in zip(y, eta, strict=True)]
    np.testing.assert_allclose(found.per_cluster / copies, expected, rtol=1e-13, atol=5e-13)


@pytest.mark.parametrize(("y", "eta"), [(1e-9, -20.5), (1 - 2.0**-30, 20.5)])
def test_a_precise_beta_near_an_end_keeps_its_digits(y, eta):
    found = qm.marginal_loglik([y], eta, None, [0], 0, family="beta", dispersion=1e10, order=1)
    with mp.workdps(60):
        assert found.total == pytest.approx(float(beta(mp.mpf(y), mp.mpf(eta), 1e10)), abs=1e-12)
