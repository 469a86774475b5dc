"""The engine's own exp, log and special functions, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from quadmix._core import engine

RNG = np.random.default_rng(0)
NEAR_ZERO = RNG.choice([-1, 1], 200) * 10.0 ** RNG.uniform(-300, -0.01, 200)
EXPONENTS = np.r_[RNG.uniform(-708, 709, 300), RNG.uniform(-2, 2, 300), NEAR_ZERO, 0, -708, 709]
POSITIVE = np.r_[10.0 ** RNG.uniform(-307, 308, 300), RNG.uniform(0, 4, 400), 1]
DEVIATES = np.r_[10.0 ** RNG.uniform(-20, 8.47, 300), RNG.uniform(0, 40, 600), 0]


def evaluate(name, x):
    return np.array([engine.special_functions(value)[name] for value in x])


def normal_hazard(x):
    return mp.npdf(x) / mp.ncdf(-x)


@pytest.mark.parametrize(
    ("name", "exact", "x", "ulps"),
    [
        ("exp", mp.exp, EXPONENTS, 1.5),
        ("expm1", mp.expm1, EXPONENTS, 3),
        ("log", mp.log, POSITIVE, 1.5),
        ("log1p", mp.log1p, np.r_[POSITIVE, NEAR_ZERO, RNG.uniform(-1, 0, 100)], 3),
        ("normal_hazard", normal_hazard, DEVIATES, 4),
    ],
    ids=["exp", "expm1", "log", "log1p", "normal_hazard"],
)
def test_relative_error(name, exact, x, ulps):
    with mp.workdps(50):
        expected = np.array([float(exact(mp.mpf(value))) for value in x])
    np.testing.assert_allclose(evaluate(name, x), expected, rtol=ulps * 2.0**-52)


@pytest.mark.parametrize("derivative", range(4))
def test_stirling_error_and_its_derivatives_in_the_log(derivative):
    def error(t):
        x = mp.exp(t)
        return mp.loggamma(x) - (x - 0.5) * t + x - mp.log(2 * mp.pi) / 2

    x = np.r_[10.0 ** np.linspace(-12, 12, 25), 0.5, 2, 3, 3.999, 4, 4.001, 5, 7.5, 1e-200]
    with mp.workdps(80):
        expected = [float(mp.diff(error, mp.log(value), derivative)) for value in x]
    np.testing.assert_allclose(
        evaluate(f"stirling_{derivative}", x), expected, rtol=1e-15, atol=2e-13
    )


def test_infinities_nan_and_subnormals():
    assert evaluate("exp", [-np.inf, -1e300, -740, 5e-324]).tolist() == [0, 0, 0, 1]
    assert evaluate("expm1", [-np.inf, -740]).tolist() == [-1, -1]
    assert evaluate("expm1", [5e-324]) == evaluate("log1p", [5e-324]) == 5e-324
    assert evaluate("normal_hazard", [np.inf]) == pytest.approx(3e8)
    assert np.isnan(list(engine.special_functions(np.nan).values())).all()
