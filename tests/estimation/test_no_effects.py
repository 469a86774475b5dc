"""A formula without a random term is a generalised linear model."""

import numpy as np
import oracles
import pytest
from family_oracles import ORACLES
from numpy.testing import assert_allclose
from samples import assert_same_fit, fit, panel
from scipy import stats
from scipy.special import expit

import quadmix as qm

DATA = panel()


@pytest.mark.parametrize("family", ORACLES)
def test_it_is_the_mixed_model_with_an_sd_of_zero(family, tmp_path):
    rng, link = np.random.default_rng(4), ORACLES[family].links[0]
    options = oracles.random_options(rng, family, len(DATA))
    y = oracles.draw(rng, family, link, (0.5 + 0.4 * DATA.x + DATA.effect).to_numpy(), **options)
    data = DATA.assign(y=y, failures=options.get("trials", 0) - y)
    formula = f"{'cbind(y, failures)' if family == 'binomial' else 'y'} ~ x"
    found = fit(formula, data, family)
    expected = fit(formula + " + (1 | id)", data, family, fixed={"sd[Intercept]": 0})
    assert_same_fit(found, expected, [name for name in found.names if name not in found.boundary])
    assert (found.effect_names, found.random_cov.shape, found.loglik_error < 1e-9) == (
        (),
        (0, 0),
        True,
    )
    assert_allclose(found.fitted(), expected.predict(data), rtol=2e-3, atol=1e-4)
    assert found.loglik_of(data).total == pytest.approx(found.loglik, abs=1e-5)
    found.save(tmp_path / "fit.json")
    assert_allclose(qm.load(tmp_path / "fit.json").predict(data), found.predict(data, "training"))


def test_a_weibull_regression_has_its_closed_form():
    rng = np.random.default_rng(0)
    times = rng.weibull(1.5, len(DATA)) * np.exp(0.3 * DATA.x)
    data = DATA.assign(time=times.clip(upper=1.5), event=times < 1.5)
    found = fit("Surv(time, event) ~ x", data, "weibull")
    intercept, slope, shape = found.estimates.values()
    law = stats.weibull_min(shape, scale=np.exp(-(intercept + slope * data.x) / shape))
    assert found.loglik == pytest.approx(
        np.where(data.event, law.logpdf(data.time), law.logsf(data.time)).sum()
    )
    assert_allclose(found.predict(data), law.sf(data.time), rtol=1e-6)
    spline = fit("Surv(time, event) ~ x", data, "spline_hazard")
    assert_allclose(spline.predict(data), law.sf(data.time), atol=0.08)


def test_each_row_is_a_cluster_for_weights_and_the_sandwich():
    x = np.c_[np.ones(len(DATA)), DATA.x]
    found = fit("gaussian ~ x", DATA, "gaussian", se="sandwich")
    scores = np.linalg.pinv(x) * (DATA.gaussian - x @ [*found.coef.values()]).to_numpy()
    assert_allclose(found.cov[:2, :2], scores @ scores.T, rtol=1e-3, atol=1e-7)
    data = DATA.assign(w=np.arange(len(DATA)) % 3)
    weighted = fit("poisson ~ x", data, "poisson", weights="w", weighting="frequency")
    assert_same_fit(weighted, fit("poisson ~ x", data.loc[data.index.repeat(data.w)], "poisson"))


def test_what_follows_a_fit_works_without_effects():
    found = fit("bernoulli ~ x", DATA, "bernoulli")
    chances = expit(found.coef["Intercept"] + found.coef["x"] * DATA.x)
    assert_allclose(found.simulate(DATA, rng=0, draws=2000).mean(axis=0), chances, atol=0.05)
    assert_allclose(found.predict(DATA, effects="zero"), chances)
    assert_allclose(found.predict(qm.Rows([[1, DATA.x[0]]])), chances[0])
    assert stats.kstest(found.residuals(), "uniform").pvalue > 0.01
    interval = found.predict_interval(DATA[:2], of="cluster")
    assert_allclose(interval.lower, interval.upper)
    assert "Random effects: none" in str(found.summary(method="profile"))
    for method in (found.random_effects, found.posterior):
        with pytest.raises(ValueError, match="no random effects"):
            method()


def test_compare_tests_a_first_effect_and_a_fixed_one():
    data, formula = oracles.dataset("cbpp.csv"), "cbind(incidence, healthy) ~ period2 + period3"
    least, small = (fit(formula + own, data, "binomial") for own in ("", " + period4"))
    test = qm.compare(small, fit(formula + " + period4 + (1 | herd)", data[::-1], "binomial"))
    assert (test.statistic, test.p) == pytest.approx((14.092, 8.7057e-5), rel=1e-3)
    assert test.boundary == ("sd[Intercept]",)
    assert qm.compare(least, small).p == pytest.approx(
        stats.chi2.sf(2 * (small.loglik - least.loglik), 1)
    )
    with pytest.raises(ValueError, match="lacks 'period2'"):
        qm.compare(least, fit(formula.replace("period2", "period4 + herd"), data, "binomial"))


def test_separation_is_named():
    with pytest.warns(qm.ConvergenceWarning, match="separation"):
        fit("I(x > 0) ~ x", DATA, "bernoulli")


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("x + us(1 + time | id)", "x + (1 + time | id)"),
        ("diag(time | id) + x", "x + (1 + time || id)"),
        ("x + diag(0 + I(time > 0 | x > 0) || id)", "x + (0 + I(time > 0 | x > 0) || id)"),
        ("1 | id", "1 + (1 | id)"),
        ("1|arm/id", "(1 | arm/id)"),
    ],
)
def test_other_spellings_of_random_terms(written, plain):
    found, expected = (fit(f"gaussian ~ {own}", DATA, "gaussian") for own in (written, plain))
    assert found.estimates == expected.estimates
