"""Clusters whose integrands are far from log-concave, against brute force."""

import numpy as np
import oracles
import pytest
from scipy import special, stats

import quadmix as qm

HARD_OPTIONS = [
    ("zero_inflated_poisson", "log", {"zero_probability": 0.3}),
    ("zero_inflated_poisson", "log", {"zero_probability": 1e-3}),
    ("zero_inflated_negative_binomial", "log", {"zero_probability": 0.05, "dispersion": 20.0}),
    ("beta", "logit", {"dispersion": 0.5}),
    ("beta", "logit", {"dispersion": 25.0}),
    ("negative_binomial_1", "log", {"dispersion": 0.1}),
    ("negative_binomial_1", "log", {"dispersion": 30.0}),
    ("student_t", "identity", {"dispersion": {"sigma": 0.5, "nu": 3.0}}),
]


def discordant_clusters(rng, family, link, options, count, effects):
    """Some rows follow other effects than their cluster's, and counts have many extra zeros."""
    groups = np.repeat(np.arange(count), rng.integers(1, 9, count))
    rows = len(groups)
    sds = np.exp(rng.uniform(np.log(0.3), np.log(5 / effects), (count, effects)))
    z = np.column_stack([np.ones(rows), rng.normal(size=(rows, effects - 1))]) * sds[groups]
    eta = rng.normal(1, 1.5, count)[groups] + rng.normal(0, 0.5, rows)
    u = rng.normal(size=(2, count, effects))[rng.binomial(1, 0.2, rows), groups]
    if "zero_probability" in options:
        options = options | {"zero_probability": np.full(rows, options["zero_probability"])}
    y = oracles.draw(rng, family, link, eta + (z * u).sum(axis=1), **options)
    if link == "log":
        y *= rng.random(rows) > rng.choice([0, 0.5, 1], count)[groups]
    arrays = {"y": y, "eta": eta, "z": z, "groups": groups, "cov": np.eye(effects)}
    return {**arrays, "family": family, "link": link, **options}


@pytest.mark.parametrize(("family", "link", "options"), HARD_OPTIONS)
@pytest.mark.parametrize(("effects", "count"), [(1, 60), (2, 6)])
def test_discordant_rows(family, link, options, effects, count):
    data = discordant_clusters(np.random.default_rng(0), family, link, options, count, effects)
    exact = oracles.brute_force(data)
    for tol in (1e-3, 1e-5, 1e-8):
        found = qm.marginal_loglik(**data, tol=tol)
        assert found.converged.all()
        np.testing.assert_allclose(found.per_cluster, exact, rtol=0, atol=tol)


@pytest.mark.parametrize("tol", [1e-3, 1e-5, 1e-7])
@pytest.mark.parametrize("zeros", [1, 4, 12])
def test_excess_zeros_from_one_peak_through_a_shoulder_to_two_peaks(zeros, tol):
    """The likelihood steps down to a plateau, and the offset moves the prior on to that."""
    offsets, sd, share = np.linspace(-4, 12, 161), 2.0, 0.2
    groups = np.arange(len(offsets)).repeat(zeros)
    options = {"family": "zero_inflated_poisson", "zero_probability": share, "tol": tol}
    found = qm.marginal_loglik(0 * groups, offsets[groups], None, groups, sd**2, **options)
    eta, step = np.linspace(-25, 33, 2901, retstep=True)
    terms = zeros * np.log(share + (1 - share) * np.exp(-np.exp(eta)))
    exact = special.logsumexp(terms + stats.norm.logpdf(eta, offsets[:, None], sd), axis=1)
    assert found.converged.all()
    np.testing.assert_allclose(found.per_cluster, exact + np.log(step), rtol=0, atol=tol)
