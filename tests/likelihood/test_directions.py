"""A rule over only the directions that the non-Gaussian rows see, against one over every effect."""

import numpy as np
import oracles
import pytest
from scipy import special, stats

import quadmix as qm

COUNT = 12


def joint_model(rng, effects, family, seen):
    """Gaussian rows that see every effect, and other rows that see `seen` directions of them."""
    ids = np.repeat(np.arange(1, COUNT), rng.integers(1, 7, COUNT - 1))  # The first has none.
    z = rng.normal(size=(len(ids), effects))
    marker = qm.Outcome(rng.normal(size=len(ids)), z[:, :2], z, ids, family="gaussian")
    ids = np.repeat(np.arange(COUNT - 1), 5)  # The last has none of these.
    z = rng.normal(size=(len(ids), seen)) @ rng.normal(size=(seen, effects)) / effects
    y = rng.integers(0, 2 if family == "bernoulli" else 5, len(ids))
    other = qm.Outcome(y, rng.normal(size=(len(ids), 2)), z, ids, family=family)
    model = qm.Model({"marker": marker, "other": other}, weights=rng.integers(1, 4, COUNT))
    return model, rng.normal(0.3, 0.3, len(model.parameter_names))


@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial"])
@pytest.mark.parametrize(("effects", "seen"), [(3, 1), (3, 3), (4, 2)])
def test_it_agrees_with_a_grid_over_every_effect(effects, seen, family):
    model, vector = joint_model(np.random.default_rng(seen), effects, family, seen)
    found, full = model.posterior(vector, tol=1e-9), model.posterior(vector, order=19)
    assert found.converged.all()
    for name in ("per_cluster", "mean", "cov", "mode"):
        assert getattr(found, name) == pytest.approx(getattr(full, name), abs=2e-6)


@pytest.mark.parametrize(("effects", "seen"), [(3, 1), (4, 2), (7, 3)])
def test_derivatives(effects, seen):
    model, vector = joint_model(np.random.default_rng(effects), effects, "negative_binomial", seen)
    found = model.derivatives(vector, tol=1e-10)
    moves = np.random.default_rng(0).normal(size=(len(vector), 4)) / 4

    def along(function):
        return oracles.differences(lambda t: function(vector + moves @ t), np.zeros(4), 1e-2).T

    scores = along(lambda v: model.loglik(v, tol=1e-10).per_cluster)
    assert found.scores @ moves == pytest.approx(scores, abs=2e-6)
    curvature = along(lambda v: model.derivatives(v, tol=1e-10).gradient)
    assert found.information @ moves == pytest.approx(-curvature, abs=1e-4)


@pytest.mark.parametrize("effects", [4, 9, 40])
def test_clusters_of_two_rows_need_two_dimensions(effects):
    rng, ids = np.random.default_rng(effects), np.repeat(np.arange(5), 2)
    z, y = rng.normal(size=(10, effects)) / effects**0.5, rng.poisson(2, 10)
    found = qm.marginal_loglik(y, 0.3, z, ids, np.eye(effects), family="poisson")
    roots = np.concatenate([np.linalg.cholesky(own @ own.T) for own in z.reshape(5, 2, -1)])
    data = {"y": y, "eta": np.full(10, 0.3), "z": roots, "groups": ids, "cov": np.eye(2)}
    exact = oracles.brute_force(data | {"family": "poisson", "link": "log"})
    assert found.per_cluster == pytest.approx(exact, abs=1e-6)


@pytest.fixture(scope="module")
def three_markers():
    rng, ids = np.random.default_rng(1), np.repeat(np.arange(80), 5)
    b, time = rng.normal(size=(80, 6)) * [1, 0.5, 1, 0.5, 1, 0.5], rng.uniform(-1, 1, 400)
    visits = {
        k: rng.normal(b[ids, 2 * j] + time * b[ids, 2 * j + 1], 0.5) for j, k in enumerate("abc")
    }
    visits |= {"id": ids, "time": time}
    submodels = {
        k: qm.Submodel(f"{k} ~ time + (time | id)", visits, family="gaussian") for k in "abc"
    }
    tests = {"id": ids, "y": rng.random(400) < special.expit(b[ids, 0] - b[ids, 3])}
    submodels["test"] = qm.Submodel("y ~ 1", tests, family="bernoulli", association="loadings")
    return qm.fit_joint(submodels)


def test_prediction_and_simulation_given_markers_and_other_rows(three_markers):
    """Given the markers, the loaded effect is normal, and the rest is one integral."""
    fit, time = three_markers, np.array([-0.5, 0.2, 0.9])
    seen = {"a": [1.0, 1.5, 0.8], "b": [0.3, -0.4, -1.0]}
    history = {k: {"id": [0] * 3, "time": time, k: y} for k, y in seen.items()}
    history["test"] = {"id": [0, 0], "y": [False, False]}
    design, cov = np.c_[np.ones(3), time], fit.random_cov
    z = np.kron(np.eye(2, 3), design)
    means = [
        design @ [fit.estimates[f"{k}.{name}"] for name in ("Intercept", "time")] for k in seen
    ]
    noise = np.diag(np.repeat([fit.estimates[f"{k}.sigma"] ** 2 for k in seen], 3))
    gain = np.linalg.solve(z @ cov @ z.T + noise, z @ cov).T
    loadings = np.array([value for name, value in fit.estimates.items() if "loading" in name])
    mean = fit.estimates["test.Intercept"] + loadings @ gain @ (
        np.ravel([*seen.values()]) - np.ravel(means)
    )
    sd = np.sqrt(loadings @ (cov - gain @ z @ cov) @ loadings)
    x = np.linspace(-9, 9, 2001)
    chances = special.expit(mean + sd * x)
    expected = np.average(chances, weights=stats.norm.pdf(x) * (1 - chances) ** 2)
    assert fit.predict({"id": [0]}, history, submodel="test") == pytest.approx([expected], abs=1e-7)
    draws = fit.simulate({"test": {"id": [0]}}, history, rng=0, draws=20_000)["test"]
    assert draws.mean() == pytest.approx(expected, abs=0.015)
