"""The marginal likelihood against reference values, closed forms and brute force."""

import mpmath as mp
import numpy as np
import oracles
import pytest
from oracles import KERNELS, brute_force, random_clusters, reference
from scipy import special, stats

import quadmix as qm

SINGLE_LEVEL = [case for case in reference("fits") if "nested" not in case["name"]]


def name_of(case):
    return case["name"]


def at_optimum(case):
    """The arguments of marginal_loglik at a reference fit's estimates."""
    data = oracles.dataset(case["data"]).assign(Intercept=1.0)
    response, _, rest = case["formula"].partition(" ~ ")
    options = {"family": case["family"], "link": case["link"]}
    if response.startswith("cbind"):
        response, options["trials"] = "incidence", data.incidence + data.healthy
    for option, field, key in [
        ("dispersion", "dispersion", "value"),
        ("thresholds", "thresholds", "values"),
        ("zero_probability", "zero_inflation", "probability"),
    ]:
        if field in case:
            options[option] = case[field][key]
    eta = data[list(case["coef"])] @ list(case["coef"].values())
    if "offset" in rest:
        eta += data.log_size
    groups = data[rest.rpartition("| ")[2].rstrip(")")]
    arrays = {"y": data[response], "eta": eta, "z": data[case["random_names"]], "groups": groups}
    return {**arrays, "cov": case["random_cov"], **options}


@pytest.mark.parametrize("case", reference("hard_integrals"), ids=name_of)
def test_hard_integrals(case):
    names = ("family", "link", "trials", "dispersion", "zero_probability")
    options = {name: case[name] for name in names if name in case}
    groups = np.zeros(len(case["y"]), int)
    found = qm.marginal_loglik(
        case["y"], case["offset"], case["z"], groups, case["cov"], tol=1e-8, **options
    )
    assert found.converged.all()
    assert found.total == pytest.approx(case["loglik"], abs=1e-8, rel=0)


@pytest.mark.parametrize("case", SINGLE_LEVEL, ids=name_of)
def test_value_at_each_reference_optimum(case):
    found = qm.marginal_loglik(**at_optimum(case), tol=1e-9)
    assert found.total == pytest.approx(case["loglik"], abs=2e-7, rel=0)


@pytest.mark.parametrize(
    "case", [case for case in SINGLE_LEVEL if "error_by_order" in case], ids=name_of
)
def test_fixed_orders_have_the_reference_errors(case):
    """With several effects only Laplace is free of the choice of square root."""
    orders = case["error_by_order"] if len(case["random_cov"]) == 1 else ["1"]
    for order in orders:
        found = qm.marginal_loglik(**at_optimum(case), order=int(order))
        assert found.total - case["loglik"] == pytest.approx(
            case["error_by_order"][order], abs=1e-6
        )


@pytest.mark.parametrize(("family", "link"), KERNELS)
@pytest.mark.parametrize(
    ("effects", "wide", "count", "most_rows"),
    [(1, False, 100, 30), (1, True, 100, 30), (2, False, 6, 12)],
    ids=["ordinary", "wide", "two effects"],
)
def test_no_cluster_is_converged_with_an_error_above_tol(
    family, link, effects, wide, count, most_rows
):
    rng = np.random.default_rng([KERNELS.index((family, link)), effects, wide])
    data = random_clusters(rng, family, link, count, effects, wide, most_rows)
    exact = brute_force(data)
    for tol in (1e-3, 1e-6, 1e-8):
        found = qm.marginal_loglik(**data, tol=tol)
        assert found.converged.all()
        assert (found.error <= tol).all()
        np.testing.assert_allclose(found.per_cluster, exact, rtol=0, atol=tol)


@pytest.mark.parametrize(("effects", "wide"), [(2, True), (3, False)])
def test_wide_pairs_and_three_effects(effects, wide):
    data = random_clusters(np.random.default_rng(3), "bernoulli", "logit", 3, effects, wide, 5)
    found = qm.marginal_loglik(**data)
    np.testing.assert_allclose(found.per_cluster, brute_force(data), rtol=0, atol=1e-6)


@pytest.mark.parametrize(("family", "link"), KERNELS)
@pytest.mark.parametrize(("effects", "order"), [(1, 1), (1, 4), (1, 70), (2, 1), (2, 5), (3, 3)])
def test_an_integer_order_is_that_rule(family, link, effects, order):
    data = random_clusters(np.random.default_rng(order), family, link, 3, effects, most_rows=45)
    data["cov"] = 0.1 * (np.eye(effects) + 0.5)
    for adaptive in (False, True):
        found = qm.marginal_loglik(**data, order=order, adaptive=adaptive)
        expected = [oracles.dense_gauss_hermite(data, g, order, adaptive) for g in range(3)]
        np.testing.assert_allclose(found.per_cluster, expected, rtol=1e-11, atol=1e-6 * adaptive)
        assert np.isnan(found.error).all()
        assert not found.converged.any()


@pytest.mark.parametrize("effects", [1, 2, 6, 16])
@pytest.mark.parametrize("order", ["auto", 1, 2])
def test_gaussian_outcomes_have_a_closed_form(effects, order):
    rng = np.random.default_rng(effects)
    z, eta, y = rng.normal(size=(40, effects)), rng.normal(size=40), rng.normal(size=40)
    root = rng.normal(size=(effects, max(1, effects - 1)))
    cov = root @ root.T
    found = qm.marginal_loglik(
        y, eta, z, [7] * 40, cov, family="gaussian", dispersion=0.7, order=order
    )
    exact = stats.multivariate_normal.logpdf(y, eta, z @ cov @ z.T + 0.49 * np.eye(40))
    assert found.total == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("effects", [4, 5, 6])
def test_many_correlated_effects(effects):
    """When all rows load on one combination of the effects, the integral has one dimension."""
    rng = np.random.default_rng(effects)
    root, loading = rng.normal(size=(effects, effects)), rng.normal(size=effects)
    loading *= 0.6 / np.linalg.norm(loading @ root)
    data = random_clusters(rng, "poisson", "log", 1, 1, most_rows=6)
    found = qm.marginal_loglik(**data | {"z": data["z"] * loading, "cov": root @ root.T})
    assert found.total == pytest.approx(brute_force(data | {"cov": [[0.36]]})[0], abs=1e-6)


def test_zero_covariance_is_the_plain_likelihood():
    y, eta = np.array([0, 3, 1]), np.array([0.2, 1.0, -1.0])
    found = qm.marginal_loglik(y, eta, np.eye(3), [0, 0, 0], np.zeros((3, 3)), family="poisson")
    assert found.total == pytest.approx(stats.poisson.logpmf(y, np.exp(eta)).sum(), abs=1e-13)


def high_precision(family, y, eta, size):
    y, mean, size, lgamma = mp.mpf(y), mp.exp(eta), mp.mpf(size), mp.loggamma
    if family == "poisson":
        return y * eta - mean - lgamma(y + 1)
    if family == "binomial":
        return mp.log(mp.binomial(size, y)) + y * eta - size * mp.log(1 + mean)
    if family == "gamma":
        return size * mp.log(size * y / mean) - size * y / mean - lgamma(size) - mp.log(y)
    if family == "beta":
        a, b = size * mean / (1 + mean), size / (1 + mean)
        return (a - 1) * mp.log(y) + (b - 1) * mp.log(1 - y) - mp.log(mp.beta(a, b))
    counts = lgamma(y + size) - lgamma(size) - lgamma(y + 1)
    return counts + y * mp.log(mean / (mean + size)) + size * mp.log(size / (mean + size))


@pytest.mark.parametrize(
    ("family", "y", "eta", "size", "error"),
    [
        ("poisson", 10**12, np.log(1e12) + 1e-6, 0, 1e-8),
        ("poisson", 255, 5.5, 0, 1e-12),
        ("binomial", 3, -19.0, 10**9, 1e-12),
        ("binomial", 10**9 - 3, 19.0, 10**9, 1e-12),
        ("negative_binomial", 7, 2.0, 1e15, 1e-12),
        ("negative_binomial", 10**10, 23.0, 2.5, 1e-12),
        ("negative_binomial", 4, 1.0, 1e-12, 1e-12),
        ("gamma", 2.0, np.log(2) + 1e-5, 1e10, 1e-10),
        ("gamma", 1e-200, 3.0, 1e-3, 1e-12),
        ("beta", 0.3, special.logit(0.301), 1e5, 1e-10),
        ("beta", 1e-9, -700.0, 5.0, 1e-12),
    ],
)
def test_densities_are_free_of_cancellation(family, y, eta, size, error):
    options = {"trials" if family == "binomial" else "dispersion": size} if size else {}
    found = qm.marginal_loglik([y], eta, None, [0], 0.0, family=family, order=1, **options)
    with mp.workdps(60):
        assert found.total == pytest.approx(float(high_precision(family, y, eta, size)), abs=error)


@pytest.mark.parametrize("offset", [-5000.0, 1500.0])
@pytest.mark.parametrize(("family", "link"), [("poisson", "log"), ("bernoulli", "cloglog")])
def test_the_mode_is_found_from_beyond_the_range_of_exp(family, link, offset):
    data = {"y": np.array([0, 1, 1]), "z": np.ones((3, 1)), "groups": np.zeros(3, int)}
    data |= {"eta": np.full(3, offset), "cov": [[250.0**2]], "family": family, "link": link}
    eta = np.linspace(-40, 10, 5001)
    logs = oracles.log_density(family, link, data["y"], eta[:, None]).sum(axis=1)
    exact = special.logsumexp(logs + stats.norm.logpdf(eta, offset, 250)) + np.log(0.01)
    assert qm.marginal_loglik(**data).total == pytest.approx(exact, abs=1e-6)


def test_a_tolerance_below_rounding_is_marked():
    with pytest.warns(qm.QuadratureWarning, match="cluster b.*rounding") as caught:
        found = qm.marginal_loglik(
            [1, 10**12], [0, 27.6], None, ["a", "b"], 1, family="poisson", tol=1e-11
        )
    assert caught[0].filename == __file__
    assert found.status.tolist() == ["converged", "rounding"]
    assert found.error[1] > 1e-11


def test_the_node_limit_is_marked():
    with pytest.warns(qm.QuadratureWarning, match="most nodes"):
        found = qm.marginal_loglik([0] * 7, 0, np.eye(7), [0] * 7, 900 * np.eye(7))
    assert found.status.tolist() == ["node_limit"]
    assert abs(found.total - 7 * np.log(0.5)) < 10 * found.error[0]


def test_tol_with_an_integer_order_measures_that_order():
    data = at_optimum(oracles.reference_case("fits", "toenail_logit"))
    with pytest.warns(qm.QuadratureWarning, match="order is too low"):
        found = qm.marginal_loglik(**data, order=11, tol=1e-4)
    errors = abs(found.per_cluster - qm.marginal_loglik(**data, tol=1e-10).per_cluster)
    assert found.total == qm.marginal_loglik(**data, order=11).total
    np.testing.assert_allclose(found.error, errors, atol=1e-5)
    assert 0 < found.converged.sum() < len(errors)
    assert (errors[found.converged] < 1e-4).all()


def test_order_study():
    case = oracles.reference_case("fits", "toenail_logit")
    study = qm.order_study(**at_optimum(case))
    expected = [case["error_by_order"][str(order)] for order in study.orders]
    np.testing.assert_allclose(study.error, expected, atol=1e-6)
    np.testing.assert_allclose(study.change[1:], np.diff(expected), atol=1e-6)
    assert str(study).splitlines()[-1].split()[:2] == ["auto", "-625.3975157"]
    with pytest.raises(ValueError, match="ascending"):
        qm.order_study(**at_optimum(case), orders=[5, 3])


@pytest.mark.parametrize("seed", range(8))
def test_outlying_rows_make_narrow_modes_that_are_all_counted(seed):
    rng, clusters, rows = np.random.default_rng(seed), 25, 5
    sigma, nu = rng.uniform(0.03, 0.1), np.exp(rng.uniform(0, 3))
    level, other = rng.normal(size=(2, clusters, 1))
    y = np.where(rng.random((clusters, rows)) < 0.5, level, other)
    y += sigma * rng.standard_t(nu, y.shape)
    found = qm.marginal_loglik(
        y.ravel(),
        np.zeros(y.size),
        None,
        np.arange(clusters).repeat(rows),
        1.0,
        family="student_t",
        dispersion={"sigma": sigma, "nu": nu},
    )
    u, step = np.linspace(-7, 7, 4001, retstep=True)
    terms = stats.t.logpdf(y[..., None], nu, u, sigma).sum(axis=1) + stats.norm.logpdf(u)
    assert found.converged.all()
    expected = special.logsumexp(terms, axis=1) + np.log(step)
    np.testing.assert_allclose(found.per_cluster, expected, rtol=0, atol=1e-6)
