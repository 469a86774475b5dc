import numpy as np
import oracles
import pytest
from samples import assert_same_fit, first_search_only, fit_case

import quadmix as qm

CASES = oracles.reference("fits")
LAPLACE = oracles.reference("glmm_laplace")["fits"]


def expected_parameters(case):
    """Pairs of an estimate and its standard error, by name."""
    expected = {name: (value, case["se"][name]) for name, value in case["coef"].items()}
    if dispersion := case.get("dispersion"):
        expected[dispersion["name"]] = dispersion["value"], dispersion["se"]
    if zero := case.get("zero_inflation"):
        expected["zero[Intercept]"] = zero["logit"], zero["se"]
    if thresholds := case.get("thresholds"):
        pairs = zip(thresholds["values"], thresholds["se"], strict=True)
        expected |= {f"threshold[{k}]": pair for k, pair in enumerate(pairs, 1)}
    return expected


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_defaults_reach_the_reference_in_few_passes(case):
    found = fit_case(case["name"])
    assert found.converged
    assert found.boundary == ()
    assert found.loglik == pytest.approx(case["loglik"], abs=1e-3)
    assert found.loglik_error < 1e-3
    for name, (value, error) in expected_parameters(case).items():
        assert found.estimates[name] == pytest.approx(value, abs=0.01 * error)
        assert found.se[name] == pytest.approx(error, rel=0.005)
    np.testing.assert_allclose(found.random_cov, case["random_cov"], rtol=2e-3, atol=1e-4)
    assert found.passes <= 25
    with first_search_only():
        assert fit_case(case["name"]).passes <= 15


@pytest.mark.parametrize("name", LAPLACE)
def test_order_one_is_the_laplace_fit_of_glmm(name):
    found, expected = fit_case(name, order=1), LAPLACE[name]
    errors = np.array(expected["se"])
    assert found.converged
    assert found.loglik == pytest.approx(expected["loglik"], abs=1e-4)
    assert (abs(np.array(list(found.coef.values())) - expected["coef"]) < 0.01 * errors).all()
    np.testing.assert_allclose([found.se[each] for each in found.coef], errors, rtol=0.005)


def test_the_maximum_tends_to_the_true_one_as_the_order_grows():
    truth = oracles.reference_case("fits", "epil_poisson")["loglik"]
    misses = [abs(fit_case("epil_poisson", order=order).loglik - truth) for order in (1, 5, 9, 15)]
    assert misses == sorted(misses, reverse=True)
    assert misses[0] < 0.1
    assert misses[-1] < 1e-6


def test_a_low_order_states_its_error():
    found, data = fit_case("toenail_logit", order=1), oracles.dataset("toenail.csv")
    eta = data.assign(Intercept=1)[list(found.coef)] @ np.array(list(found.coef.values()))
    arrays = {"y": data.severe.values, "eta": eta.values, "groups": data.patient.values}
    rest = {"z": np.ones((len(data), 1)), "family": "bernoulli", "link": "logit"}
    truth = oracles.brute_force(arrays | rest | {"cov": found.random_cov}).sum()
    assert found.loglik_error == pytest.approx(abs(found.loglik - truth), abs=1e-3)
    assert "too low" in str(found.summary())


def test_a_tighter_tol_is_met():
    truth = oracles.reference_case("fits", "toenail_logit")["loglik"]
    assert fit_case("toenail_logit", tol=1e-7).loglik == pytest.approx(truth, abs=2e-7)


def test_arrays_give_the_fit_of_the_formula():
    expected, data = fit_case("epil_poisson_slope"), oracles.dataset("epil.csv").assign(Intercept=1)
    x, z = data[list(expected.coef)], data[["Intercept", "visit"]]
    model = qm.Model(qm.Outcome(data.seizures, x, z, data.subject, family="poisson"))
    found = model.fit(workers=1)
    assert_same_fit(found, expected)
    for start in (found.params, model.to_vector(found.params)):
        assert_same_fit(model.fit(start=start, max_iterations=2), expected)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("toenail_logit", {"Intercept": 30, "time": 5}),
        ("toenail_logit", {"Intercept": -300}),
        ("toenail_logit", {"sd[Intercept]": 0}),
        ("toenail_logit", {"var[Intercept]": 1e4}),
        ("epil_poisson_slope", {"sd[Intercept]": 0, "sd[visit]": 0}),
        ("epil_poisson_slope", {"cor[Intercept, visit]": -1, "lbase": 20}),
        ("epil_negative_binomial", {"theta": 1e12}),
        ("epil_negative_binomial", {"theta": 1e-4}),
        ("salamanders_zip", {"zero[Intercept]": -30}),
        ("salamanders_zip", {"zero[Intercept]": 10}),
        ("sleepstudy_gaussian", {"sigma": 1e-5}),
        ("sleepstudy_gaussian", {"sigma": 1e6, "sd[days]": 0}),
        ("wine_ordinal", {"threshold[1]": -20, "threshold[4]": 30}),
    ],
)
def test_poor_starts_reach_the_same_maximum(name, start):
    assert_same_fit(fit_case(name, start=start), fit_case(name))
