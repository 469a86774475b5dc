"""Scrambled Sobol points, against products of integrals in one dimension and closed forms."""

import numpy as np
import oracles
import pytest
from scipy import stats

import quadmix as qm


@pytest.mark.parametrize(("family", "link"), oracles.KERNELS)
def test_every_family_is_near_its_reported_error(family, link):
    data, exact = oracles.separable_cluster(np.random.default_rng(3), family, link, 6)
    found = qm.marginal_loglik(**data)
    assert found.converged.all()
    assert found.error[0] <= 1e-3
    assert found.total == pytest.approx(exact, abs=1.5 * found.error[0] + 1e-9)


def test_the_error_is_three_standard_errors():
    rng, ratios = np.random.default_rng(0), []
    for k in range(120):
        family = [("bernoulli", "logit"), ("poisson", "log")][k % 2]
        data, exact = oracles.separable_cluster(rng, *family, rng.integers(5, 13))
        found = qm.marginal_loglik(**data, tol=5e-3)
        ratios.append((found.total - exact) / found.error[0])
    assert np.mean(np.abs(ratios) > 1) <= 0.02
    assert 0.2 < np.std(ratios) < 0.4


@pytest.mark.parametrize("effects", [20, 24])
def test_the_most_directions(effects):
    data, exact = oracles.separable_cluster(np.random.default_rng(1), "poisson", "log", effects)
    found = qm.marginal_loglik(**data, tol=3e-3)
    assert found.converged.all()
    assert found.total == pytest.approx(exact, abs=3e-3)


@pytest.mark.parametrize(("effects", "tol"), [(5, 1e-6), (6, 1e-4), (9, 2e-4)])
def test_an_explicit_tolerance_is_met(effects, tol):
    data, exact = oracles.separable_cluster(np.random.default_rng(2), "bernoulli", "logit", effects)
    found = qm.marginal_loglik(**data, tol=tol)
    assert found.converged.all()
    assert found.total == pytest.approx(exact, abs=tol)


def test_a_tolerance_out_of_reach_is_marked():
    data, exact = oracles.separable_cluster(np.random.default_rng(2), "poisson", "log", 10)
    with pytest.warns(qm.QuadratureWarning, match="may miss tol=1e-09"):
        found = qm.marginal_loglik(**data, tol=1e-9)
    assert found.status.tolist() == ["node_limit"]
    assert abs(found.total - exact) < found.error[0] < 1e-2


def test_an_integer_order_is_still_the_tensor_rule():
    data, _ = oracles.separable_cluster(np.random.default_rng(4), "poisson", "log", 5)
    expected = oracles.dense_gauss_hermite(data, 0, 3, adaptive=True)
    assert qm.marginal_loglik(**data, order=3).total == pytest.approx(expected, abs=1e-6)


def test_copies_of_a_cluster_have_independent_errors():
    data, exact = oracles.separable_cluster(np.random.default_rng(5), "bernoulli", "logit", 6)
    copies = {k: np.concatenate([data[k]] * 100) for k in ("y", "eta", "z")}
    copies["groups"] = np.repeat(np.arange(100), len(data["y"]))
    found = qm.marginal_loglik(**data | copies, tol=0.01)
    assert len(set(found.per_cluster)) == 100
    assert found.total_error == pytest.approx(np.linalg.norm(found.error))
    assert found.total == pytest.approx(100 * exact, abs=found.total_error)


@pytest.mark.parametrize("effects", [5, 12, 20])
def test_marginalize(effects):
    rng = np.random.default_rng(effects)
    y, root = rng.normal(size=(3, effects)), rng.normal(size=(effects, effects)) / effects**0.5
    cov = root @ root.T + 0.2 * np.eye(effects)

    def log_factor(b, y):
        return -0.5 * ((y - b) ** 2 + np.log(2 * np.pi)).sum(axis=1)

    found = qm.marginalize(log_factor, mixing=qm.Normal(0, cov), args=(y,))
    exact = stats.multivariate_normal.logpdf(y, cov=cov + np.eye(effects))
    assert found.converged.all()
    assert found.log_value == pytest.approx(exact, abs=1e-3)
    alone = qm.marginalize(log_factor, mixing=qm.Normal(0, cov), args=(y[2:],))
    assert alone.log_value[0] == found.log_value[2]


def test_posterior_moments():
    """With one row on each of some independent effects, each posterior has one dimension."""
    y, u = np.array([0, 1, 2, 5, 0, 9]), np.linspace(-8, 8, 1601)[:, None]
    model = qm.Model(qm.Outcome(y, None, np.eye(6), [0] * 6, family="poisson"))
    found = model.posterior(qm.Parameters(cov=np.eye(6)))
    masses = stats.norm.pdf(u) * stats.poisson.pmf(y, np.exp(u))
    means = np.average(u + 0 * y, axis=0, weights=masses)
    assert found.mean[0] == pytest.approx(means, abs=3e-3)
    variances = np.average((u - means) ** 2, axis=0, weights=masses)
    assert found.cov[0] == pytest.approx(np.diag(variances), abs=5e-3)
