"""The engine's own exp, log and special functions, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from quadmix._core import engine

RNG = np.random.default_rng(0)
NEAR_ZERO = RNG.choice([-1, 1], 200) * 10.0 ** RNG.uniform(-300, -0.01, 200)
EXPONENTS = np.r_[RNG.uniform(-708, 709, 300), RNG.uniform(-2, 2, 300), NEAR_ZERO, 0, -708, 709]
POSITIVE = np.r_[10.0 ** RNG.uniform(-307, 308, 300), RNG.uniform(0, 4, 400), 1]


def evaluate(column, x):
    return np.array(engine.special_functions(np.array(x, dtype=float)))[:, column]


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


@pytest.mark.parametrize(
    ("column", "exact", "x", "ulps"),
    [
        (0, mp.exp, EXPONENTS, 1.5),
        (1, mp.expm1, EXPONENTS, 3),
        (2, mp.log, POSITIVE, 1.5),
        (3, mp.log1p, np.r_[POSITIVE, NEAR_ZERO, RNG.uniform(-1, 0, 100)], 3),
        (4, erfcx, np.r_[POSITIVE[POSITIVE < 1e300], RNG.uniform(0, 30, 200), 0], 8),
    ],
    ids=["exp", "expm1", "log", "log1p", "erfcx"],
)
def test_relative_error(column, exact, x, ulps):
    with mp.workdps(50):
        expected = np.array([float(exact(mp.mpf(value))) for value in x])
    np.testing.assert_allclose(evaluate(column, x), expected, rtol=ulps * 2.0**-52)


@pytest.mark.parametrize("derivative", range(4))
def test_stirling_error_and_its_derivatives_in_the_log(derivative):
    def error(t):
        x = mp.exp(t)
        return mp.loggamma(x) - (x - 0.5) * t + x - mp.log(2 * mp.pi) / 2

    x = np.r_[10.0 ** np.linspace(-12, 12, 25), 0.5, 2, 3, 7.5, 9.999, 10.001, 1e-200]
    with mp.workdps(80):
        expected = [float(mp.diff(error, mp.log(value), derivative)) for value in x]
    np.testing.assert_allclose(evaluate(5 + derivative, x), expected, rtol=1e-15, atol=2e-13)


def test_infinities_nan_and_subnormals():
    assert evaluate(0, [-np.inf, -1e300, -740, 5e-324]).tolist() == [0, 0, 0, 1]
    assert evaluate(1, [-np.inf, -740]).tolist() == [-1, -1]
    assert evaluate(1, [5e-324]) == evaluate(3, [5e-324]) == 5e-324
    assert evaluate(4, [np.inf]) == 0
    assert np.isnan(evaluate(slice(None), [np.nan])).all()
