import numpy as np
import oracles
import pytest
from samples import CORRELATION, SLOPES, best_value, fit, fit_case, gaussian_maximum, panel
from scipy import special, stats

import quadmix as qm

DATA = panel(2)
CUTOFF = stats.chi2.ppf(0.95, 1)


def test_wald_intervals_are_symmetric_on_each_parameters_scale():
    found, z = fit(SLOPES, DATA, "gaussian"), stats.norm.ppf(0.95)
    intervals, value, se = found.confint(level=0.9), found.estimates, found.se
    sides = np.array([-z, z])
    quantiles = stats.t.ppf([0.05, 0.95], 40)  # Under ML, balanced clusters give their number.
    assert intervals["time"] == pytest.approx(value["time"] + quantiles * se["time"], rel=1e-4)
    sd = value["sd[time]"] * np.exp(sides * se["sd[time]"] / value["sd[time]"])
    assert intervals["sd[time]"] == pytest.approx(sd)
    assert found.confint("var[time]", level=0.9)["var[time]"] == pytest.approx(sd**2)
    half = sides * se[CORRELATION] / (1 - value[CORRELATION] ** 2)
    assert intervals[CORRELATION] == pytest.approx(np.tanh(np.arctanh(value[CORRELATION]) + half))


@pytest.mark.parametrize(("seed", "slope_sd"), [(2, 0.6), (0, 0), (3, 0.25)])
def test_profile_intervals_end_where_the_closed_form_has_fallen_enough(seed, slope_sd):
    data = panel(seed, slope_sd=slope_sd)
    found = fit(SLOPES, data, "gaussian")
    for name, ends in found.confint(method="profile").items():
        assert ends[0] <= found.estimates[name] <= ends[1]
        for end in ends:
            deviance = 2 * (found.loglik - gaussian_maximum(data, {name: end}))
            if end in (-1, 0, 1):
                assert deviance < CUTOFF
            else:
                assert deviance == pytest.approx(CUTOFF, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_the_profile_of_an_sd_at_or_near_zero(seed):
    y = np.random.default_rng(seed).binomial(1, 0.4, (60, 5))
    found = fit("y ~ 1 + (1 | id)", {"y": y.ravel(), "id": np.arange(300) // 5}, "bernoulli")
    low, high = found.confint("sd[Intercept]", method="profile")["sd[Intercept]"]
    u, hits = np.linspace(-8, 8, 161)[:, None], y.sum(axis=1)

    def loglik(intercept):
        eta = intercept + high * u
        terms = hits * special.log_expit(eta) + (5 - hits) * special.log_expit(-eta)
        return special.logsumexp(terms + stats.norm.logpdf(u), axis=0, b=0.1).sum()

    assert low == 0
    assert 2 * (found.loglik - best_value(loglik, [0.0])) == pytest.approx(CUTOFF, abs=0.01)


@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_poisson"])
def test_profiles_of_a_family_at_its_limit(family):
    data, formula = panel(4, slope_sd=0), "poisson ~ x + time + (1 | id)"
    found = fit(formula, data, family)
    intervals = found.confint(method="profile")
    assert np.isinf(intervals[found.boundary[0]]).sum() == 1
    for name, ends in intervals.items():
        for end in filter(np.isfinite, ends):
            held = fit(formula, data, family, fixed={name: end})
            assert 2 * (found.loglik - held.loglik) == pytest.approx(CUTOFF, abs=0.01)


def test_information_criteria():
    found, truth = (
        fit_case("wine_ordinal"),
        oracles.reference_case("fits", "wine_ordinal")["loglik"],
    )
    assert found.aic == pytest.approx(2 * 7 - 2 * truth, abs=1e-3)
    assert found.bic == pytest.approx(np.log(72) * 7 - 2 * truth, abs=1e-3)


def test_the_effects_of_each_cluster_by_id():
    data = DATA.assign(id=[f"p{39 - k}" for k in DATA.id])
    found = fit("bernoulli ~ x + (1 | id)", data, "bernoulli")
    effects, b = found.random_effects(), np.linspace(-15, 15, 30001)
    assert sorted(effects.index) == sorted(data.id.unique())
    for cluster in ("p0", "p17", "p39"):
        rows = data[data.id == cluster]
        eta = found.coef["Intercept"] + found.coef["x"] * rows.x.values + b[:, None]
        logs = stats.bernoulli.logpmf(rows.bernoulli, special.expit(eta)).sum(axis=1)
        mass = special.softmax(logs + stats.norm.logpdf(b, 0, found.random_sd[0]))
        mean = mass @ b
        expected = [mean, b[mass.argmax()], np.sqrt(mass @ (b - mean) ** 2)]
        np.testing.assert_allclose(effects.loc[cluster], expected, atol=1e-3)
    with pytest.raises(ValueError, match="level"):
        found.random_effects("inner")


def test_the_table_and_the_summary_show_the_fit():
    found = fit_case("cbpp_logit")
    row = found.table().loc["period2"]
    z = -0.9914036724 / 0.306768
    assert list(found.table().index) == list(found.names)
    assert (row.z, row.p) == pytest.approx((z, 2 * stats.norm.cdf(z)), rel=1e-3)
    assert (row.lower, row.upper) == found.confint("period2")["period2"]
    for text in (str(found.summary()), found.summary()._repr_html_()):
        for part in ("-91.9834, quadrature error", "period2", "-0.9914", "0.3068", "sd[Intercept]"):
            assert part in text


def test_the_summary_shows_the_success_level_and_keeps_text_as_text():
    data = DATA.assign(
        y=np.where(DATA.bernoulli, "<b>yes", "<a>no"), arm=np.where(DATA.arm, "<i>", "&")
    )
    summary = fit("y ~ arm + (1 | id)", data, "bernoulli").summary()
    assert "<b>yes" in str(summary)
    assert "arm[T.<i>]" in str(summary)
    assert "arm[T.&lt;i&gt;]" in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()


def poisson_fit(terms, data=DATA, **options):
    return fit(f"poisson ~ {terms}", data, **{"family": "poisson", **options})


def test_a_comparison_of_fixed_effects_is_a_chi_square_test():
    small = poisson_fit("x + (1 | id)", DATA.sample(frac=1, random_state=0))
    large = poisson_fit("x + poly(time, 2) + (1 | id)")
    test = qm.compare(small, large)
    assert test == qm.compare(large, small)
    assert (test.statistic, test.df, test.boundary) == (2 * (large.loglik - small.loglik), 2, ())
    assert test.p == pytest.approx(stats.chi2.sf(test.statistic, 2))
    assert qm.compare(poisson_fit("x + time + (1 | id)"), large).df == 1


@pytest.mark.parametrize(
    ("small", "terms", "family", "df", "edge"),
    [
        ({"fixed": {"sd[Intercept]": 0}}, "x + (1 | id)", "poisson", 1, "sd[Intercept]"),
        ({}, "x + (1 + time | id)", "poisson", 2, "sd[time]"),
        ({}, "x + (1 | id)", "negative_binomial", 1, "theta"),
    ],
)
def test_a_comparison_on_the_boundary_is_a_mixture(small, terms, family, df, edge):
    test = qm.compare(poisson_fit("x + (1 | id)", **small), poisson_fit(terms, family=family))
    fewer = stats.chi2.sf(test.statistic, df - 1) if df > 1 else 0
    assert (test.df, test.boundary) == (df, (edge,))
    assert test.p == pytest.approx((fewer + stats.chi2.sf(test.statistic, df)) / 2, abs=0)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x + time + (1 | id)", {"data": DATA[1:]}, "different rows"),
        ("x + time + (1 | id)", {"data": DATA.assign(id=DATA.index % 40)}, "different rows"),
        (
            "x + time + (1 | id)",
            {"data": DATA.assign(w=2), "weights": "w", "weighting": "frequency"},
            "different rows",
        ),
        ("x + time + (1 | id)", {"order": 1}, "quadrature error"),
        ("time + arm + (1 | id)", {}, "lacks 'x'"),
        ("x + time + (1 | id)", {"data": DATA.assign(x=DATA.x + 0.1 * DATA.x**2)}, "lacks 'x'"),
        ("x + time + offset(x * x / 50) + (1 | id)", {}, "offset"),
        ("x + (1 | id)", {}, "as many parameters"),
        ("x + time + arm + (1 | id)", {"fixed": {"x": 0.5}}, "holds x"),
        ("x + (1 | id)", {"family": "gaussian"}, "neither model"),
    ],
)
def test_a_comparison_that_would_mislead_is_refused(terms, options, message):
    with pytest.raises(ValueError, match=message):
        qm.compare(poisson_fit("x + (1 | id)"), poisson_fit(terms, **options))


def test_joint_fits_with_different_associations_are_not_nested():
    visits = qm.Submodel(
        "log_bili ~ year + (1 + year | id)", oracles.dataset("pbcseq.csv"), family="gaussian"
    )
    events, fits = oracles.dataset("pbcseq_survival.csv"), []
    for tie in ("loadings", "current_value"):
        event = qm.Submodel(
            "Surv(years, death) ~ trt", events, family="weibull", association=tie, time="year"
        )
        fits.append(qm.fit_joint({"outcome": visits, "event": event}, workers=1))
    with pytest.raises(ValueError, match="different ways"):
        qm.compare(*fits)


def test_a_failed_fit_is_not_compared():
    with pytest.warns(qm.ConvergenceWarning):
        failed = poisson_fit("x + (1 + time | id)", max_iterations=1)
    with pytest.raises(ValueError, match="did not converge"):
        qm.compare(poisson_fit("x + (1 | id)"), failed)
