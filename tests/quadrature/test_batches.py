"""A row of a batch does not depend on the other rows."""

import numpy as np
import pytest
from scipy import special, stats

import quadmix as qm

STANDARD = qm.Normal(0, 1)
MANY_NORMALS = qm.NormalMixture([qm.Normal(k / 4, 0.5) for k in range(-5, 6)], np.full(11, 1 / 11))
CORRELATED = qm.Normal([0.1, 0.2, 0.3], 0.3 * np.eye(3) + 0.1)


def log_normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def reading(b, y, sd):
    """Its SD is `sd` or 2, with equal odds."""
    return np.logaddexp(log_normal(y, b[:, 0], sd), log_normal(y, b[:, 0], 2.0)) - np.log(2)


def exact_reading(y, sd):
    return np.logaddexp(log_normal(y, 0, np.hypot(1, sd)), log_normal(y, 0, np.sqrt(5))) - np.log(2)


@pytest.mark.parametrize("rows", [2, 32, 1000, 2500])
@pytest.mark.parametrize("width", [0.02, 0.01])
def test_a_lone_spike_is_found_in_a_batch_of_any_size(rows, width):
    y, sd = np.zeros(rows), np.ones(rows)
    y[1], sd[1] = -0.19, width
    found = qm.marginalize(reading, mixing=STANDARD, args=(y, sd))
    np.testing.assert_allclose(found.log_value, exact_reading(y, sd), rtol=0, atol=1e-6)


def test_a_spike_is_found_wherever_it_lies():
    y = np.random.default_rng(0).uniform(-6, 6, 300)
    found = qm.marginalize(reading, mixing=STANDARD, args=(y, 0.01))
    np.testing.assert_allclose(found.log_value, exact_reading(y, 0.01), rtol=0, atol=1e-6)


def test_a_lone_spike_is_found_in_a_shared_effect_law():
    def outcome(b, y):  # the second visit gives the SD of the first
        return reading(b, y[:, 0], y[:, 1])

    y = np.tile([0.0, 1.0], (100, 1))
    y[1] = -0.19, 0.02
    law = qm.SharedEffectLaw(outcome, qm.Conditional("bernoulli", eta=[0, 0]), STANDARD)
    found = law.outcome_marginal(y)
    np.testing.assert_allclose(found.log_value, exact_reading(*y.T), rtol=0, atol=1e-6)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    "mixing", [STANDARD, stats.t(5), MANY_NORMALS, CORRELATED], ids=["normal", "t", "mixture", "3"]
)
def test_each_row_has_the_bits_that_it_has_alone(mixing, smooth):
    def factor(b, y, sd):
        return reading(b, y, sd) if b.shape[1] == 1 else log_normal(y, b[:, 0] - b[:, 2], sd)

    rng = np.random.default_rng(0)
    y, sd = rng.normal(0, 1.5, 70), rng.choice([1.5, 1.0, 0.1], 70)
    batch = qm.marginalize(factor, mixing=mixing, args=(y, sd), smooth=smooth)
    for row in range(0, 70, 6):
        alone = qm.marginalize(factor, mixing=mixing, args=(y[row], sd[row]), smooth=smooth)
        assert (alone.log_value, alone.error) == (batch.log_value[row], batch.error[row])


@pytest.mark.parametrize("mixing", [STANDARD, MANY_NORMALS, CORRELATED], ids=["1", "mixture", "3"])
@pytest.mark.parametrize("custom", ["outcome", "response"])
def test_each_posterior_has_the_bits_that_it_has_alone(mixing, custom):
    z = np.full((9, mixing.dim), 0.2)
    laws = {
        "outcome": qm.Conditional("gaussian", z=z, dispersion=1.0),
        "response": qm.Conditional("bernoulli", z=z),
    }
    laws[custom] = {
        "outcome": lambda b, y: log_normal(y, b[:, :1], 3.0),
        "response": lambda b, r: special.log_expit((2 * r - 1) * b[:, :1] / 5),
    }[custom]
    law, rng = qm.SharedEffectLaw(**laws, mixing=mixing, tol=1e-4), np.random.default_rng(0)
    y, r = rng.normal(size=(40, 9)), rng.integers(0, 2, (40, 9))
    r[0], r[3] = 0, 1
    batch = law.posterior(y, r, observed_only=True)
    for row in (0, 3, *range(5, 40, 5)):
        alone = law.posterior(y[row], r[row], observed_only=True)
        assert alone.log_value == batch.log_value[row]
        assert np.array_equal(alone.mean, batch.mean[row])
        assert np.array_equal(alone.cov, batch.cov[row])


@pytest.mark.parametrize("through_law", [False, True])
def test_smooth_skips_the_scan_and_changes_no_smooth_result(through_law):
    y, points = np.linspace(-4, 4, 50), {False: 0, True: 0}

    def integrals(smooth):
        def factor(b, y):
            points[smooth] += len(b)
            return log_normal(y.ravel(), b[:, 0], 1.0)

        if not through_law:
            return qm.marginalize(factor, mixing=STANDARD, args=(y,), smooth=smooth).log_value
        law = qm.SharedEffectLaw(factor, qm.Conditional("bernoulli"), STANDARD, smooth=smooth)
        return law.outcome_marginal(y).log_value

    scanned, trusted = integrals(False), integrals(True)
    assert np.array_equal(scanned, trusted)
    np.testing.assert_allclose(trusted, log_normal(y, 0, np.sqrt(2)), rtol=0, atol=1e-6)
    assert points[True] < points[False] / 8
