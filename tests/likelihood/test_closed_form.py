"""Gaussian rows in closed form, against the dense multivariate normal law of all the rows."""

import numpy as np
import oracles
import pytest
from scipy import linalg, stats

import quadmix as qm

# These are the numbers of outer and inner effects.
LEVELS = [(0, 1), (0, 2), (0, 5), (0, 30), (1, 1), (2, 3), (6, 5)]


class Case:
    """Clusters of 1 to 12 rows, so that many have fewer rows than effects."""

    def __init__(self, outer, inner, seed=0, weighted=False, columns=2):
        rng = self.rng = np.random.default_rng([outer, inner, seed])
        self.ids = rng.permutation(np.repeat(np.arange(15), rng.integers(1, 13, 15)))
        rows, self.outer = len(self.ids), outer
        self.groups = self.ids // 4 if outer else self.ids
        self.x = np.c_[np.ones(rows), rng.normal(size=(rows, columns))]
        self.z = np.c_[np.ones(rows), rng.normal(size=(rows, outer + inner - 1))]
        self.y, self.weights = rng.normal(3, 2, rows), rng.uniform(0.5, 2, rows) ** weighted
        roots = [rng.normal(size=(k, k)) / k**0.5 for k in (outer, inner) if k]
        cov = linalg.block_diag(*(root @ root.T + 0.1 * np.eye(len(root)) for root in roots))
        self.params = qm.Parameters(coef=rng.normal(size=1 + columns), cov=cov, dispersion=0.7)

    def model(self, **options):
        nested = {"inner_groups": self.ids, "inner_z": self.z[:, self.outer :]}
        z, own = (self.z[:, : self.outer], nested) if self.outer else (self.z, {})
        own = own | {"family": "gaussian", "weights": self.weights}
        return qm.Model(qm.Outcome(self.y, self.x, z, self.groups, **own), **options)

    def covariance(self, params):
        """Return that of all the rows, and that of the rows with each level's effects."""
        total, crossed = np.diag(params.dispersion**2 / self.weights), []
        for own, ids in (slice(self.outer), self.groups), (slice(self.outer, None), self.ids):
            with_effects = self.z[:, own] @ params.cov[own, own]
            total = total + with_effects @ self.z[:, own].T * (ids[:, None] == ids)
            crossed.append([with_effects * (ids == k)[:, None] for k in np.unique(ids)])
        return total, crossed

    def logliks(self, params):
        total, residuals = self.covariance(params)[0], self.y - self.x @ params.coef
        members = (self.groups == k for k in np.unique(self.groups))
        laws = ((residuals[own], total[np.ix_(own, own)]) for own in members)
        return np.array([stats.multivariate_normal.logpdf(r, cov=cov) for r, cov in laws])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("outer", "inner"), [*LEVELS, (0, 64), (32, 32)])
def test_values_and_posteriors(outer, inner, weighted):
    case = Case(outer, inner, weighted=weighted)
    found = case.model().posterior(case.params)
    assert found.per_cluster == pytest.approx(case.logliks(case.params), abs=1e-10)
    assert found.converged.all()
    assert found.error.max() < 1e-11
    total, crossed = case.covariance(case.params)
    levels = [(found, 0), (found.inner, 1)] if outer else [(found, 1)]
    for posterior, level in levels:
        own = slice(outer, None) if level else slice(outer)
        for k, cross in enumerate(crossed[level]):
            gain = np.linalg.solve(total, cross).T
            mean = gain @ (case.y - case.x @ case.params.coef)
            assert posterior.mean[k] == pytest.approx(mean, abs=1e-10)
            assert posterior.mode[k] == pytest.approx(mean, abs=1e-10)
            expected = case.params.cov[own, own] - gain @ cross
            assert posterior.cov[k] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("outer", "inner"), [each for each in LEVELS if sum(each) < 12])
def test_derivatives(outer, inner):
    case = Case(outer, inner, weighted=True)
    copies = case.rng.integers(0, 4, len(np.unique(case.groups)))
    model = case.model(weights=copies)
    vector = model.to_vector(case.params)
    found = model.derivatives(vector)
    scores = oracles.differences(lambda v: case.logliks(model.from_vector(v)), vector, 1e-3).T
    assert found.scores == pytest.approx(scores, rel=1e-6, abs=1e-6)
    assert found.gradient == pytest.approx(copies @ scores, rel=1e-6, abs=1e-6)
    curvature = oracles.differences(lambda v: model.derivatives(v).gradient, vector, 1e-3)
    assert found.information == pytest.approx(-curvature, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("columns", [2, 40])
def test_large_clusters_with_and_without_a_triangular_root(columns):
    case = Case(0, 3, columns=columns)
    case.ids = case.groups = np.where(case.ids < 12, 0, case.ids)
    found = case.model().derivatives(case.params)
    assert found.per_cluster == pytest.approx(case.logliks(case.params), abs=1e-9)


def test_a_large_mean_and_slight_noise_lose_no_digits():
    """Differences within clusters are known exactly here, and carry nearly all the likelihood."""
    noise = np.tile([-1.0, 0.0, 1.0, 0.0], 6) * 2.0**-20
    ids, means = np.repeat(np.arange(6), 4), np.arange(6.0)
    model = qm.Model(
        qm.Outcome(1024 + means[ids] + noise, np.ones((24, 1)), None, ids, family="gaussian")
    )
    found = model.derivatives(qm.Parameters(coef=[1024], cov=4.0, dispersion=2.0**-20), tol=1e-5)
    within = -1.5 * np.log(2 * np.pi * 2.0**-40) - 1 - np.log(2)
    between = stats.norm.logpdf(means, scale=np.sqrt(4 + 2.0**-42))
    assert found.per_cluster == pytest.approx(within + between, abs=1e-5)


@pytest.mark.parametrize(("outer", "inner"), [(0, 6), (2, 3)])
def test_the_number_of_threads_changes_no_bit(outer, inner):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(9000), 3)
    z = rng.normal(size=(len(ids), outer + inner))
    nested = {"inner_groups": ids, "inner_z": z[:, outer:]} if outer else {}
    columns = (z[:, :outer], ids // 5) if outer else (z, ids)
    model = qm.Model(
        qm.Outcome(rng.normal(size=len(ids)), z, *columns, family="gaussian", **nested)
    )
    params = qm.Parameters(coef=z[0], cov=np.eye(outer + inner), dispersion=1.0)
    one, several = (model.derivatives(params, workers=k) for k in (1, 3))
    assert np.array_equal(one.information, several.information)
    assert np.array_equal(one.scores, several.scores)
