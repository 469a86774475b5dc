import numpy as np
import oracles
import pytest
from oracles import KERNELS, differences, random_clusters
from scipy import optimize

import quadmix as qm


def assert_matches_differences(model, vector, order):
    options = {"tol": 1e-10} if order == "auto" else {"order": order}
    found = model.derivatives(vector, **options)
    weights = np.ones(len(model.groups)) if model.weights is None else model.weights
    scores = differences(lambda v: model.loglik(v, **options).per_cluster, vector, 3e-4).T
    second = differences(
        lambda v: model.derivatives(v, information=False, **options).gradient, vector, 3e-4
    )
    assert found.total == pytest.approx(model.loglik(vector, **options).total, abs=1e-8)
    np.testing.assert_allclose(found.scores, scores, rtol=1e-6, atol=2e-6)
    np.testing.assert_allclose(found.gradient, weights @ scores, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(found.information, -second, rtol=1e-5, atol=1e-6 * abs(second).max())


@pytest.mark.parametrize(("family", "link"), KERNELS)
@pytest.mark.parametrize("effects", [1, 2])
@pytest.mark.parametrize("order", [1, 3, "auto"])
def test_every_family(family, link, effects, order):
    rng = np.random.default_rng(effects)
    data = random_clusters(rng, family, link, 7, effects, most_rows=40)
    data["cov"] = 0.3 * (np.eye(effects) + 0.5)
    model, params = oracles.prepared(data, weights=rng.uniform(0, 2, 7))
    assert_matches_differences(model, model.to_vector(params), order)


@pytest.mark.parametrize(
    ("effects", "order", "covariance"),
    [(3, 1, "full"), (3, 11, "full"), (4, 3, "full"), (3, 2, "diagonal"), (3, 4, [[0, 2], [1]])],
)
def test_more_effects_and_restricted_covariances(effects, order, covariance):
    data = random_clusters(np.random.default_rng(0), "negative_binomial", "log", 40, effects)
    model, params = oracles.prepared(data, covariance=covariance)
    vector = model.to_vector(params)
    assert_matches_differences(model, vector + 0.05 * np.cos(np.arange(len(vector))), order)


@pytest.mark.parametrize("order", [1, 3, "auto"])
def test_several_outcomes_with_loadings(order):
    rng = np.random.default_rng(0)

    def outcome(y, z=None, **options):
        x = np.column_stack([np.ones(len(y)), rng.normal(size=len(y))])
        return qm.Outcome(y, x, x if z else None, rng.integers(0, 12, len(y)), **options)

    model = qm.Model(
        {
            "level": outcome(rng.normal(size=50), z=True, family="gaussian"),
            "grade": outcome(rng.integers(1, 5, 30), family="ordinal", association="loadings"),
            "event": outcome(rng.integers(0, 2, 15), family="bernoulli", association="loadings"),
        }
    )
    assert_matches_differences(model, rng.uniform(-0.7, 0.7, len(model.parameter_names)), order)


@pytest.mark.parametrize("order", [1, "auto"])
def test_a_zero_variance_is_an_ordinary_point(order):
    data = random_clusters(np.random.default_rng(4), "poisson", "log", 10, 2)
    model, params = oracles.prepared(data | {"cov": np.diag([0.5, 0])})
    assert_matches_differences(model, model.to_vector(params), order)


def test_the_vector_is_named_and_round_trips():
    data = random_clusters(np.random.default_rng(0), "ordinal", "logit", 5, 2)
    model, params = oracles.prepared(data | {"cov": np.array([[4.0, -2], [-2, 1]])})
    assert model.parameter_names == (
        *("x1", "Intercept", "threshold[1]", "log(gap[2])", "log(gap[3])", "log(gap[4])"),
        *("factor[z1, z1]", "factor[z1, z2]", "factor[z2, z2]"),
    )
    again = model.from_vector(model.to_vector(params))
    for field in ("coef", "thresholds", "cov"):
        np.testing.assert_allclose(getattr(again, field), getattr(params, field), atol=1e-14)
    with pytest.raises(ValueError, match="parameter_names"):
        model.loglik([1.0, 2.0])


def test_scipy_can_drive_a_model():
    case, data = oracles.reference_case("fits", "epil_poisson"), oracles.dataset("epil.csv")
    x = data.assign(Intercept=1)[list(case["coef"])]
    model = qm.Model(qm.Outcome(data.seizures, x, None, data.subject, family="poisson"))

    def loss(vector):
        found = model.derivatives(vector, information=False)
        return -found.total, -found.gradient

    best = optimize.minimize(loss, np.full(7, 0.5), jac=True, method="L-BFGS-B", tol=1e-12)
    assert -best.fun == pytest.approx(case["loglik"], abs=1e-5)
    np.testing.assert_allclose(model.from_vector(best.x).cov, case["random_cov"], rtol=1e-3)


def test_derivatives_refuse_what_the_vector_cannot_hold():
    data = random_clusters(np.random.default_rng(0), "poisson", "log", 3, 2)
    model, params = oracles.prepared(data | {"cov": np.eye(2) + 0.5}, covariance="diagonal")
    with pytest.raises(ValueError, match="uncorrelated"):
        model.derivatives(params)
    with pytest.raises(ValueError, match="mean 0"):
        model.derivatives(qm.Parameters(coef=[1, 0], mixing=qm.Normal([1, 0], np.eye(2))))


@pytest.mark.parametrize("family", ["negative_binomial", "gamma"])
@pytest.mark.parametrize("size", [1e3, 1e5, 1e7])
def test_the_information_on_a_large_dispersion(family, size):
    """With a large mean too, the kernel's score and the constant's nearly cancel."""
    rng, groups = np.random.default_rng(0), np.arange(500) // 10
    y = rng.gamma(size, np.exp(rng.normal(size=50))[groups])
    y = rng.poisson(y) if family == "negative_binomial" else y
    model = qm.Model(qm.Outcome(y, np.ones(500), None, groups, family=family))
    vector, step = np.array([np.log(size), np.log(size), 1]), np.array([0, 0.03, 0])
    values = [model.loglik(vector + k * step).total for k in (-1, 0, 1)]
    second = np.diff(values, 2)[0] / 0.03**2
    assert model.derivatives(vector).information[1, 1] == pytest.approx(-second, rel=1e-3)
