"""Small seeded data sets for the tests of fitting, and a fit on one thread."""

from unittest import mock

import numpy as np
import oracles
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import quadmix as qm

SLOPES = "gaussian ~ time + (1 + time | id)"
CORRELATION = "cor[Intercept, time]"


def fit(formula, data, family, **options):
    return qm.fit(formula, data, family=family, **{"workers": 1, **options})


def first_search_only():
    """A context in which a fit ends at the first maximum that it finds."""
    return mock.patch("quadmix.estimation.driver.highest_maximum", lambda _, first, *rest: first)


def fit_case(name, **options):
    case = oracles.reference_case("fits", name)
    data = oracles.dataset(case["data"])
    return fit(case["formula"], data, case["family"], link=case["link"], **options)


def panel(seed=0, clusters=40, rows=6, slope_sd=0.6):
    """Responses of several families on one linear predictor, with random intercepts and slopes."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(clusters), rows)
    time, x = np.tile(np.linspace(-1, 1, rows), clusters), rng.normal(size=len(ids))
    intercept, slope = rng.normal(size=(2, clusters))[:, ids]
    eta = 0.3 + 0.5 * x + 0.3 * time + intercept + slope_sd * slope * time
    columns = {"id": ids, "time": time, "x": x, "arm": ids % 2, "effect": intercept}
    return pd.DataFrame(columns).assign(
        bernoulli=rng.binomial(1, expit(2 * eta)),
        poisson=rng.poisson(np.exp(eta)),
        negative_binomial=rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
        gaussian=rng.normal(eta, 0.7),
        ordinal=1 + np.searchsorted([-1, 0.5, 2], 2 * eta + rng.logistic(size=len(ids))),
    )


def assert_same_fit(found, expected, names=None):
    """To the accuracy that a fit promises."""
    assert found.converged
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-4)
    for name in names or expected.names:
        error = expected.se[name]
        assert found.estimates[name] == pytest.approx(expected.estimates[name], abs=0.01 * error)
        assert found.se[name] == pytest.approx(error, rel=0.005)


def best_value(function, start):
    """The maximum that SciPy finds from values alone."""
    return -optimize.minimize(lambda v: -function(v), start, method="BFGS", tol=1e-4).fun


def gaussian_by_cluster(data, values):
    """The closed form, in the order of the names of a fit of SLOPES."""
    intercept, slope, sigma, first, second, correlation = values
    z = np.column_stack([np.ones(6), data.time[:6]])
    cov = np.outer([first, second], [first, second]) * [[1, correlation], [correlation, 1]]
    law = stats.multivariate_normal(z @ [intercept, slope], z @ cov @ z.T + sigma**2 * np.eye(6))
    return law.logpdf(data.gaussian.values.reshape(-1, 6))


def gaussian_maximum(data, fixed):
    names = ["Intercept", "time", "sigma", "sd[Intercept]", "sd[time]", CORRELATION]

    def loglik(free):
        values = dict(zip(names, [*free[:2], *free[2:5] ** 2, np.sin(free[5])], strict=True))
        return gaussian_by_cluster(data, (values | fixed).values()).sum()

    return best_value(loglik, [0.3, 0.3, 0.8, 1, 0.7, 0.1])
