"""Prepared models: posteriors, weights, several outcomes and other mixing laws."""

import pickle

import numpy as np
import oracles
import pytest
from oracles import KERNELS, log_density, random_clusters
from scipy import optimize, special, stats

import quadmix as qm


@pytest.mark.parametrize(("family", "link"), KERNELS)
@pytest.mark.parametrize("effects", [1, 2])
def test_posterior_against_brute_force(family, link, effects):
    data = random_clusters(np.random.default_rng(5), family, link, 3, effects, most_rows=8)
    data["cov"] = 0.4 * (np.eye(effects) + 0.5)
    model, params = oracles.prepared(data)
    found, factor = model.posterior(params, tol=1e-9), np.linalg.cholesky(data["cov"])
    for cluster in range(3):
        conditional, slopes = oracles.cluster_of(data, cluster)
        u, logs = oracles.uniform_grid(conditional, slopes)
        weights, b = special.softmax(logs), u @ factor.T
        np.testing.assert_allclose(found.mean[cluster], weights @ b, atol=1e-7)
        np.testing.assert_allclose(
            found.cov[cluster], np.cov(b.T, aweights=weights, ddof=0), atol=1e-7
        )

        def gradient(v, f=conditional):
            return v - oracles.differences(f, v, 1e-3)

        mode = optimize.root(gradient, u[logs.argmax()], tol=1e-10).x
        np.testing.assert_allclose(found.mode[cluster], factor @ mode, atol=1e-6)


def test_posterior_of_gaussian_outcomes_with_a_singular_covariance():
    rng = np.random.default_rng(0)
    y, z, cov = rng.normal(size=6), rng.normal(size=(6, 2)), np.array([[1.0, 2], [2, 4]])
    model = qm.Model(qm.Outcome(y, None, z, [0] * 6, family="gaussian"))
    found = model.posterior(qm.Parameters(mixing=qm.Normal([1, -1], cov), dispersion=0.5))
    gain = cov @ z.T @ np.linalg.inv(z @ cov @ z.T + 0.25 * np.eye(6))
    np.testing.assert_allclose(found.mean[0], [1, -1] + gain @ (y - z @ [1, -1]), atol=1e-12)
    np.testing.assert_allclose(found.cov[0], cov - gain @ z @ cov, atol=1e-12)


def test_a_model_is_immutable_and_owns_its_data():
    data = random_clusters(np.random.default_rng(0), "poisson", "log", 5, 2)
    model, params = oracles.prepared(data)
    before = model.loglik(params)
    for name in ("y", "eta", "z", "groups"):
        data[name][:] = 1
    assert np.array_equal(model.loglik(params).per_cluster, before.per_cluster)
    assert model.groups.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(AttributeError, match="immutable"):
        model.weights = None
    assert pickle.loads(pickle.dumps(model)).loglik(params).total == before.total


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_used_model_arrives_whole_in_unaligned_buffers(family, nested):
    """Dask delivers arrays so. The sanitizers would catch the engine reading one."""
    rng, ids = np.random.default_rng(0), np.arange(120) // 3
    z, inner = rng.normal(size=(120, 4)), {"inner_groups": ids} if nested else {}
    columns = (z[:, :1], ids // 2) if nested else (z, ids)
    outcome = qm.Outcome(rng.poisson(2, 120), z, *columns, family=family, **inner)
    model = qm.Model(outcome, weights=np.full(20 if nested else 40, 2.0))
    sigma = 1.0 if family == "gaussian" else None
    params = qm.Parameters(coef=np.zeros(4), cov=0.1 * np.eye(4 - 2 * nested), dispersion=sigma)
    before, buffers = model.derivatives(params), []
    message = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    shifted = [memoryview(bytearray(b"  " + each.raw()))[2:] for each in buffers]
    after = pickle.loads(message, buffers=shifted).derivatives(params)
    assert after.information == pytest.approx(before.information, rel=1e-12)


def test_offsets_named_coefficients_and_weights():
    rng = np.random.default_rng(1)
    x, offset, y = rng.normal(size=(12, 2)), rng.normal(size=12), rng.poisson(2, 12)
    groups = np.repeat(["c", "a", "b"], 4)
    outcome = qm.Outcome(y, x, None, groups, family="poisson", offset=offset, x_names=["u", "v"])
    found = qm.Model(outcome, weights={"b": 0, "c": 2.5, "a": 1}).loglik(
        qm.Parameters(coef={"v": -0.5, "u": 0.2}, cov=0.7)
    )
    plain = qm.marginal_loglik(y, offset + x @ [0.2, -0.5], None, groups, 0.7, family="poisson")
    assert found.total == pytest.approx(plain.per_cluster @ [1, 0, 2.5], rel=1e-12)


def shuffled_outcome(block, rng, group, **options):
    data = oracles.dataset(block["data"]).assign(Intercept=1.0).sample(frac=1, random_state=rng)
    z = data[options.pop("z")] if "z" in options else None
    y = data[block["formula"].partition(" ~")[0]]
    return qm.Outcome(
        y, data[list(block["coef"])], z, data[group], family=block["family"], **options
    )


@pytest.mark.parametrize(
    ("name", "group"), [("pbcseq_discrete_dropout", "id"), ("toenail_missed_visits", "patient")]
)
def test_shared_parameter_models_at_their_reference_estimates(name, group):
    case, rng = oracles.reference_case("joint", name), np.random.default_rng(0)
    model = qm.Model(
        {
            "outcome": shuffled_outcome(case["outcome"], rng, group, z=case["random_names"]),
            "event": shuffled_outcome(case["event"], rng, group, association="loadings"),
        }
    )
    params = qm.Parameters(
        coef={part: case[part]["coef"] for part in ("outcome", "event")},
        dispersion={"outcome": case["outcome"].get("dispersion", {}).get("value")},
        loadings={"event": case["loadings"]},
        cov=case["random_cov"],
    )
    assert model.loglik(params, tol=1e-9).total == pytest.approx(case["loglik"], abs=2e-7, rel=0)


COUNTS = qm.Outcome([3, 0, 1, 7], None, None, ["b", "a", "b", "d"], family="poisson")
EVENTS = qm.Outcome(
    [1, 0, 1], np.ones(3), None, ["c", "b", "a"], family="bernoulli", association="loadings"
)
BOTH = qm.Model({"count": COUNTS, "event": EVENTS})
VALUES = {"coef": {"event": [0.3]}, "loadings": {"event": [-1.5]}}


def conditional_logs(b):
    """By cluster: a and b are in both outcomes, c and d in one each."""

    def count(y):
        return stats.poisson.logpmf(y, np.exp(b))

    def event(y):
        return log_density("bernoulli", "logit", y, 0.3 - 1.5 * b)

    return np.array([count(0) + event(1), count(3) + count(1) + event(0), event(1), count(7)])


def test_outcomes_are_joined_by_id_and_may_lack_clusters():
    b = np.linspace(-12, 12, 2401)
    density = 0.3 * stats.norm.pdf(b, -1, 0.5) + 0.7 * stats.norm.pdf(b, 1, 1)
    mixture = qm.NormalMixture([qm.Normal(-1, 0.25), qm.Normal(1, 1)], [0.3, 0.7])
    found = BOTH.loglik(qm.Parameters(mixing=mixture, **VALUES), tol=1e-10)
    assert found.groups.tolist() == ["a", "b", "c", "d"]
    exact = special.logsumexp(conditional_logs(b), axis=1, b=0.01 * density)
    np.testing.assert_allclose(found.per_cluster, exact, atol=1e-10)


@pytest.mark.parametrize("count", [1, 3, 200])
def test_discrete_mixing_is_an_exact_sum(count):
    rng = np.random.default_rng(count)
    points, probabilities = rng.normal(size=count), rng.dirichlet(np.ones(count))
    found = BOTH.posterior(qm.Parameters(mixing=qm.Discrete(points, probabilities), **VALUES))
    logs = conditional_logs(points) + np.log(probabilities)
    np.testing.assert_allclose(found.per_cluster, special.logsumexp(logs, axis=1), atol=1e-13)
    np.testing.assert_allclose(found.mean[:, 0], special.softmax(logs, axis=1) @ points, atol=1e-13)
    assert np.array_equal(found.mode[:, 0], points[logs.argmax(axis=1)])
    assert found.converged.all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cov": None}, "either cov or mixing"),
        ({"mixing": qm.Normal()}, "either cov or mixing"),
        ({"cov": None, "mixing": qm.Normal([0, 0], np.eye(2))}, "mixing has 2 effects"),
        ({"coef": [0.3]}, "coef must be a dict"),
        ({"coef": {"evnt": [0.3]}}, "among the outcomes"),
        ({"coef": {"event": [0.3, 1]}}, r"coef\['event'\] has shape"),
        ({"coef": {"event": {"slope": 1}}}, "needs \\['Intercept'\\]"),
        ({"loadings": None}, r"need loadings\['event'\]"),
        ({"loadings": {"event": 1, "count": 1}}, "lacks association"),
        ({"dispersion": {"count": 1.0}}, "poisson family has no dispersion"),
    ],
)
def test_bad_parameters(fields, message):
    with pytest.raises(ValueError, match=message):
        BOTH.loglik(qm.Parameters(**VALUES | {"cov": 1.0} | fields))


def test_bad_models():
    numbered = qm.Outcome([1], None, None, [1], family="poisson")
    with pytest.raises(TypeError, match="int and str"):
        qm.Model({"count": COUNTS, "other": numbered})
    with pytest.raises(ValueError, match="z columns must match"):
        qm.Model(
            {"count": COUNTS, "other": qm.Outcome([1], None, [[1, 2]], ["a"], family="poisson")}
        )
    with pytest.raises(ValueError, match="define the effects"):
        qm.Model(EVENTS)
    with pytest.raises(TypeError, match="dict from names"):
        qm.Model([COUNTS, EVENTS])
    with pytest.raises(ValueError, match="no entry for cluster d"):
        qm.Model(COUNTS, weights={"a": 1, "b": 1})
    with pytest.raises(ValueError, match="has no order"):
        BOTH.loglik(qm.Parameters(mixing=qm.Discrete([0], [1]), **VALUES), order=5)
