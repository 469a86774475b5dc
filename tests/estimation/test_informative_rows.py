"""Rows that all but reveal the effects: the fit is then that of a normal sample of them."""

import numpy as np
import pandas as pd
import pytest
from oracles import differences
from samples import fit
from scipy import stats
from scipy.special import expit

import quadmix as qm

CLUSTERS = 30
G = np.repeat(np.arange(CLUSTERS), 6)
FAMILIES = ["poisson", "binomial", "gamma", "beta", "gaussian", "zero_inflated_poisson"]


def precise(family, eta, size, **columns):
    rng, rate, p = np.random.default_rng(1), np.exp(eta), expit(eta)
    y = {
        "poisson": lambda: rng.poisson(size * rate),
        "zero_inflated_poisson": lambda: rng.poisson(size * rate) * (np.arange(len(G)) % 6 > 0),
        "binomial": lambda: rng.binomial(int(size), p),
        "gamma": lambda: rng.gamma(size, rate / size),
        "beta": lambda: rng.beta(size * p, size * (1 - p)),
        "gaussian": lambda: rng.normal(eta, size**-0.5),
    }[family]()
    return pd.DataFrame({"y": y, "n": size, "g": G, **columns})


def fit_precise(terms, data, family, **options):
    response = "cbind(y, n - y)" if family == "binomial" else "y"
    found = fit(f"{response} ~ {terms}", data, family, **options)
    assert found.converged
    return found


EFFECTS = np.random.default_rng(0).normal(size=(2, CLUSTERS)) * [[1], [0.5]]
X = np.random.default_rng(2).normal(size=len(G))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("size", "order"), [(1e5, "auto"), (1e8, "auto"), (1e8, 7)])
def test_an_intercept(family, size, order):
    data = precise(family, EFFECTS[0, G] + 0.3 * X, size, x=X)
    found, sd = fit_precise("x + (1 | g)", data, family, order=order), EFFECTS[0].std()
    assert found.se["Intercept"] == pytest.approx(sd / CLUSTERS**0.5, rel=2e-3)
    assert found.se["sd[Intercept]"] == pytest.approx(sd / (2 * CLUSTERS) ** 0.5, rel=5e-3)


@pytest.mark.parametrize("family", FAMILIES[:5])
def test_a_correlated_slope(family):
    data = precise(family, EFFECTS[0, G] + EFFECTS[1, G] * X, 1e8, x=X)
    found, sds = fit_precise("x + (1 + x | g)", data, family), EFFECTS.std(axis=1)
    correlation = np.corrcoef(EFFECTS)[0, 1]
    expected = np.r_[sds, sds / 2**0.5, 1 - correlation**2] / CLUSTERS**0.5
    names = "Intercept", "x", "sd[Intercept]", "sd[x]", "cor[Intercept, x]"
    assert [found.se[name] for name in names] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_the_outer_of_two_levels(family):
    data = precise(family, EFFECTS[0, G], 1e7, half=np.arange(len(G)) % 2)
    found = fit_precise("1 + (1 | g/half)", data, family)
    expected = EFFECTS[0].std() / (2 * CLUSTERS) ** 0.5
    assert found.se["sd[Intercept | g]"] == pytest.approx(expected, rel=2e-3)


def test_the_information_of_a_prepared_model():
    data = precise("poisson", EFFECTS[0, G], 1e9)
    model = qm.Model(qm.Outcome(data.y, np.ones(len(G)), None, G, family="poisson"))
    seen, vector = np.log(data.groupby("g").y.mean()), np.array([20.0, 1.3])

    def score(v):
        return differences(lambda w: stats.norm.logpdf(seen, *w).sum(), v, 1e-3)

    found = model.derivatives(vector)
    np.testing.assert_allclose(found.gradient, score(vector), rtol=1e-5)
    np.testing.assert_allclose(found.information, -differences(score, vector, 1e-3), rtol=1e-3)


def test_rows_too_precise_for_double_precision_are_reported():
    data = precise("gaussian", EFFECTS[0, G], 1e14)
    with pytest.warns(qm.ConvergenceWarning, match="rounding spoils the standard errors"):
        fit("y ~ 1 + (1 | g)", data, "gaussian")
