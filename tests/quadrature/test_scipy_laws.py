"""SciPy's newer distribution classes, and its discrete distributions, as mixing laws."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import quadmix as qm

Y = np.array([-2.0, 0.3, 4.0])
newer = pytest.mark.skipif(not hasattr(stats, "Logistic"), reason="needs SciPy 1.17")


def log_f(b, y):
    return stats.norm.logpdf(y, b[:, 0])


def made(family, **parameters):
    return stats.make_distribution(family)(**parameters)


CONTINUOUS = {
    "normal": lambda: stats.Normal(mu=1, sigma=2),
    "uniform": lambda: stats.Uniform(a=-1, b=2),
    "shifted and scaled": lambda: 1 - 2 * stats.Logistic(),
    "made": lambda: made(stats.gamma, a=2),
    "one formula": lambda: made(stats.powerlaw, a=2),
    "truncated": lambda: stats.truncate(stats.Normal(), lb=0),
    "transformed": lambda: stats.exp(stats.Normal(sigma=0.5)),
    "mixture": lambda: stats.Mixture(
        [stats.Normal(mu=-3, sigma=0.2), stats.Uniform(a=1, b=2)], weights=[0.3, 0.7]
    ),
    "normal mixture": lambda: stats.Mixture([stats.Normal(mu=-3), stats.Normal(mu=2)]),
}


@newer
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_laws_agree_with_an_integral_of_their_density(name):
    mixing = CONTINUOUS[name]()
    exact, _ = integrate.quad_vec(
        lambda b: stats.norm.pdf(Y, b) * mixing.pdf(b), -14, 14, points=[-3, -1, 0, 1, 2]
    )
    found = qm.marginalize(log_f, mixing=mixing, args=(Y,))
    np.testing.assert_allclose(found.value, exact, rtol=1e-6)

    outcome = qm.Conditional("gaussian", dispersion=1.0)
    law = qm.SharedEffectLaw(outcome, qm.Conditional("bernoulli"), mixing)
    np.testing.assert_allclose(law.outcome_marginal(Y).value, exact, rtol=1e-6)
    assert stats.ks_1samp(law.simulate(2000, 0).effects[:, 0], mixing.cdf).pvalue > 1e-3
    assert np.array_equal(law.simulate(1, 0).effects, law.simulate(1, 0).effects)


@newer
def test_a_normal_is_followed_beyond_its_quantiles():
    found = qm.marginalize(log_f, mixing=stats.Normal(), args=(200.0,))
    assert found.log_value == pytest.approx(stats.norm.logpdf(200, 0, np.sqrt(2)), abs=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: stats.binom(2000, 0.3),
        pytest.param(lambda: stats.Binomial(n=2000, p=0.3), marks=newer),
    ],
)
def test_a_discrete_law_is_summed_exactly_even_where_its_masses_underflow(make):
    """A binomial share of a binomial count is binomial."""
    y = np.array([0, 300, 1990])
    found = qm.marginalize(
        lambda b, y: stats.binom.logpmf(y, b[:, 0], 0.5), mixing=make(), args=(y,)
    )
    exact = np.log(2001.0) + special.betaln(y + 1, 2001 - y)
    exact = y * np.log(0.15) + (2000 - y) * np.log(0.85) - exact
    np.testing.assert_allclose(found.log_value, exact, rtol=0, atol=1e-9)


@newer
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: stats.Normal, TypeError, "with its parameters given"),
        (lambda: stats.Normal(sigma=-1), ValueError, "valid parameters"),
        (lambda: stats.Normal(mu=[0, 1]), ValueError, "one distribution"),
        (lambda: made(stats.poisson, mu=3), TypeError, "from 0 to inf; list the values"),
        (lambda: stats.rv_discrete(values=([0, 0.5], [0.5, 0.5]))(), ValueError, "whole steps"),
    ],
)
def test_laws_that_cannot_serve_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        qm.marginalize(log_f, mixing=make(), args=(Y,))
