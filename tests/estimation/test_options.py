import io
import sys

import numpy as np
import oracles
import pytest
from oracles import differences
from samples import (
    CORRELATION,
    SLOPES,
    assert_same_fit,
    best_value,
    fit,
    fit_case,
    gaussian_by_cluster,
    gaussian_maximum,
    panel,
)
from scipy import special, stats

import quadmix as qm
from quadmix.estimation import progress

DATA = panel(2)


@pytest.mark.parametrize(
    "fixed",
    [
        {"time": 1.0},
        {"sigma": 0.5},
        {"sd[Intercept]": 2.0},
        {"sd[time]": 0.2},
        {"sd[Intercept]": 0},
        {"sd[time]": 0},
        {CORRELATION: 0},
        {CORRELATION: -0.8},
        {CORRELATION: 0.5, "sd[Intercept]": 0.5, "Intercept": 0},
    ],
    ids=str,
)
def test_held_parameters_give_the_restricted_maximum(fixed):
    found = fit(SLOPES, DATA, "gaussian", fixed=fixed)
    assert found.converged
    assert found.loglik == pytest.approx(gaussian_maximum(DATA, fixed), abs=1e-5)
    assert {name: (found.estimates[name], found.se[name]) for name in fixed} == {
        name: (value, 0) for name, value in fixed.items()
    }
    lost_correlation = 0 in (fixed.get("sd[Intercept]"), fixed.get("sd[time]"))
    assert found.n_parameters == 6 - len(fixed) - lost_correlation


def test_standard_errors_with_a_held_correlation_are_those_of_the_rest():
    found = fit(SLOPES, DATA, "gaussian", fixed={CORRELATION: -0.8})
    free = np.array(list(found.estimates.values()))[:5]

    def gradient(point):
        return differences(lambda v: gaussian_by_cluster(DATA, [*v, -0.8]).sum(), point, 1e-3)

    expected = np.linalg.inv(-differences(gradient, free, 1e-3))
    np.testing.assert_allclose(found.cov[:5, :5], expected, rtol=5e-3, atol=1e-6)


@pytest.mark.parametrize("correlation", [-0.7, 0, 0.7])
@pytest.mark.parametrize("seed", range(3))
def test_a_held_correlation_may_leave_an_effect_no_variance(correlation, seed):
    data = panel(seed, slope_sd=0)
    found = fit(SLOPES, data, "gaussian", fixed={CORRELATION: correlation})
    assert found.converged
    assert found.loglik == pytest.approx(
        gaussian_maximum(data, {CORRELATION: correlation}), abs=1e-5
    )
    assert found.boundary == ("sd[time]",) * bool(found.random_sd[1] < 1e-3)


def test_everything_may_be_held():
    values = [0.2, 0.4, 0.8, 1.1, 0.5, 0.3]
    fixed = dict(zip(fit(SLOPES, DATA, "gaussian").names, values, strict=True))
    found = fit(SLOPES, DATA, "gaussian", fixed=fixed)
    assert found.loglik == pytest.approx(gaussian_by_cluster(DATA, values).sum(), abs=1e-7)
    assert (found.converged, found.n_parameters) == (True, 0)


@pytest.mark.parametrize("order", ["auto", 1])
def test_a_held_coefficient_is_an_offset(order):
    found = fit("poisson ~ time + x + (1 | id)", DATA, "poisson", fixed={"x": 2}, order=order)
    expected = fit("poisson ~ time + offset(2 * x) + (1 | id)", DATA, "poisson", order=order)
    assert_same_fit(found, expected)


@pytest.mark.parametrize("held", [1, 3])
def test_a_held_threshold_gives_the_restricted_maximum(held):
    model = qm.Model(qm.Outcome(DATA.ordinal, DATA[["x"]], None, DATA.id, family="ordinal"))
    found = model.fit(fixed={f"threshold[{held}]": 0.0})

    def loglik(free):
        thresholds = np.r_[0, np.exp(free[1:3]).cumsum()]
        thresholds -= thresholds[held - 1]
        return model.loglik(
            qm.Parameters(coef=free[:1], thresholds=thresholds, cov=free[3] ** 2)
        ).total

    assert found.thresholds[held - 1] == 0
    assert found.loglik == pytest.approx(best_value(loglik, [1, 0, 0, 2]), abs=1e-4)


def test_a_diagonal_covariance_is_a_correlation_of_zero():
    data = DATA.assign(Intercept=1.0)
    x = data[["Intercept", "time"]]
    outcome = qm.Outcome(data.gaussian, x, x, data.id, family="gaussian")
    found = qm.Model(outcome, covariance="diagonal").fit()
    assert found.loglik == pytest.approx(gaussian_maximum(DATA, {CORRELATION: 0}), abs=1e-5)
    assert CORRELATION not in found.names
    assert_same_fit(fit("gaussian ~ time + (time || id)", data, "gaussian"), found)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_sampling_weights_give_the_sandwich_whatever_their_scale(unit):
    weights = np.random.default_rng(0).uniform(0.2, 3, 40)
    data = DATA.assign(w=unit * weights[DATA.id])
    found = fit(SLOPES, data, "gaussian", weights="w", weighting="sampling")
    point = np.array(list(found.estimates.values()))

    def scores(values):
        return differences(lambda v: gaussian_by_cluster(DATA, v), values, 1e-3) * weights

    bread = np.linalg.inv(differences(lambda v: scores(v).sum(axis=1), point, 1e-3))
    expected = bread @ scores(point) @ scores(point).T @ bread
    assert (abs(bread @ scores(point).sum(axis=1)) < 0.01 * np.sqrt(expected.diagonal())).all()
    np.testing.assert_allclose(found.cov, expected, rtol=5e-3, atol=1e-5)
    for ask in (lambda: found.aic, lambda: found.confint(method="profile")):
        with pytest.raises(ValueError, match="true likelihood"):
            ask()


def test_a_zero_formula_gives_the_maximum_of_the_brute_force_likelihood():
    data = oracles.dataset("salamanders.csv")
    found = fit("count ~ mined + (1 | site)", data, "zero_inflated_poisson", zero_formula="~ mined")
    u, mined, y = np.linspace(-7, 7, 141)[:, None], data.mined.values, data["count"].values
    sites = data.site.values[:, None] == data.site.unique()

    def loglik(v):
        zero, eta = special.expit(v[2] + v[3] * mined), v[0] + v[1] * mined + v[4] * u
        rows = oracles.log_density("zero_inflated_poisson", "log", y, eta, zero_probability=zero)
        return special.logsumexp(rows @ sites + stats.norm.logpdf(u), axis=0, b=0.1).sum()

    assert list(found.zero_coef) == ["Intercept", "mined"]
    assert found.loglik == pytest.approx(loglik(list(found.estimates.values())), abs=1e-4)
    assert found.loglik == pytest.approx(best_value(loglik, [1, -1, 0, 1, 0.3]), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fixed": {"tim": 1}}, ValueError, "fixed names 'tim'.*'time'"),
        ({"start": {"sd[tme]": 1}}, ValueError, r"start names .*'sd\[time\]'"),
        ({"fixed": [1]}, TypeError, "fixed must be a dict"),
        ({"fixed": {"sd[time]": -1}}, ValueError, r"fixed\['sd\[time\]'\]"),
        ({"fixed": {"sigma": 0}}, ValueError, "sigma"),
        ({"fixed": {"time": np.nan}}, ValueError, "time"),
        ({"fixed": {CORRELATION: 1}}, ValueError, "strictly between"),
        ({"fixed": {"sd[time]": 1, "var[time]": 1}}, ValueError, "twice"),
        ({"weighting": "sampling"}, ValueError, "needs weights"),
        ({"weighting": "sampling", "weights": "arm", "se": "information"}, ValueError, "sandwich"),
        ({"weights": "x", "weighting": "frequency"}, ValueError, "whole clusters"),
        ({"se": "robust"}, ValueError, "se"),
        ({"tol": 0}, ValueError, "tol"),
        ({"order": 0}, ValueError, "order"),
        ({"max_iterations": 0}, ValueError, "max_iterations"),
        ({"progress": "yes"}, TypeError, "progress"),
        ({"zero_formula": "~ x"}, ValueError, "no zero_formula"),
        ({"reml": "yes"}, TypeError, "reml"),
    ],
)
def test_bad_options_are_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        fit(SLOPES, DATA, "gaussian", **options)


def test_a_sandwich_needs_more_clusters_than_parameters():
    with pytest.raises(ValueError, match="more clusters"):
        fit(SLOPES, DATA[DATA.id < 5], "gaussian", se="sandwich")


@pytest.mark.parametrize(
    ("wanted", "terminal", "patience", "shown"),
    [
        (None, True, 0, True),
        (None, True, 60, False),
        (None, False, 0, False),
        (True, False, 60, True),
        (False, True, 0, False),
    ],
)
def test_progress_is_for_a_long_fit_on_a_terminal(wanted, terminal, patience, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    fit_case("cbpp_logit", progress=wanted)
    assert ("quadmix: pass " in stream.getvalue()) == shown
    assert stream.getvalue()[-2:] == " \r" * shown
