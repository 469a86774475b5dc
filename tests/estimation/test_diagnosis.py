"""Boundaries are legal and flagged. Anything else that is no maximum never looks like one."""

import numpy as np
import pytest
from samples import assert_same_fit, best_value, first_search_only, fit, panel
from scipy import stats

import quadmix as qm

BASE = panel(slope_sd=0)
RARE = BASE.id < 3
DATA = BASE.assign(
    rare=RARE * 1,
    row=BASE.index,
    zero=0,
    one=1,
    half=0.5,
    twice=2 * BASE.x + 1,
    by_x=(BASE.x > 0) * 1,
    graded_by_x=1 + np.searchsorted([-1, 0, 1], BASE.x),
    by_cluster=(BASE.effect > 0) * 1,
    none_if_rare=BASE.bernoulli * ~RARE,
    no_count_if_rare=BASE.poisson * ~RARE,
    top_if_rare=BASE.ordinal.mask(RARE, 4),
    all_zero_if_rare=BASE.poisson * (BASE.index % 3 > 0) * ~RARE,
    on_a_line=BASE.effect + BASE.time * np.cos(BASE.id),
    underdispersed=np.random.default_rng(0).binomial(6, stats.norm.cdf(BASE.effect / 2)),
)


def failed_fit(formula, family, message, **options):
    with pytest.warns(qm.ConvergenceWarning, match=message):
        found = fit(formula, DATA, family, **options)
    assert not found.converged
    assert "NOT CONVERGED" in repr(found)
    assert str(found.summary()).startswith("NOT CONVERGED")
    return found


@pytest.mark.parametrize("order", ["auto", 1])
def test_a_zero_variance_gives_the_fit_without_effects(order):
    data = DATA.assign(y=np.tile([0, 1, 2, 3, 1, 2], 40))
    found = fit("y ~ 1 + (1 | id)", data, "poisson", order=order)
    assert found.converged
    assert found.boundary == ("sd[Intercept]",)
    assert found.random_sd[0] == 0
    assert found.loglik == pytest.approx(stats.poisson.logpmf(data.y, 1.5).sum(), abs=1e-6)
    assert found.se["Intercept"] == pytest.approx(data.y.sum() ** -0.5, rel=1e-3)
    assert np.isnan(found.se["sd[Intercept]"])
    assert "On the boundary: sd[Intercept]" in str(found.summary())


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.parametrize("seed", range(6))
def test_slopes_that_hardly_vary_converge_in_few_passes(family, seed):
    data = panel(seed, slope_sd=0).assign(Intercept=1.0)
    x = data[["Intercept", "time"]]
    model = qm.Model(qm.Outcome(data[family], x, x, data.id, family=family))
    found = model.fit(workers=1)
    assert found.converged
    with first_search_only():
        assert model.fit(workers=1).passes <= 20
    nearby = model.to_vector(found.params) + 0.1
    assert best_value(lambda v: model.loglik(v, workers=1).total, nearby) < found.loglik + 1e-4
    singular = abs(found.estimates["cor[Intercept, time]"]) > 1 - 1e-6
    assert found.boundary == ("cor[Intercept, time]",) * singular


def test_a_correlation_of_one_is_a_single_effect():
    rng = np.random.default_rng(3)
    data = DATA.assign(y=rng.normal(DATA.effect * (1 + 0.5 * DATA.time), 0.5))
    found = fit("y ~ time + (1 + time | id)", data, "gaussian")
    assert found.converged
    assert found.boundary == ("cor[Intercept, time]",)
    assert found.estimates["cor[Intercept, time]"] == pytest.approx(1, abs=1e-12)
    both = found.random_sd[0] + found.random_sd[1] * data.time
    single = fit("y ~ time + (0 + both | id)", data.assign(both=both), "gaussian")
    assert found.loglik == pytest.approx(single.loglik, abs=1e-6)


@pytest.mark.parametrize("order", ["auto", 1])
@pytest.mark.parametrize(
    ("family", "zero_formula", "boundary"),
    [
        ("negative_binomial", None, {"theta"}),
        ("zero_inflated_poisson", None, {"zero[Intercept]"}),
        ("zero_inflated_poisson", "~ arm", {"zero[Intercept]", "zero[arm]"}),
        ("zero_inflated_negative_binomial", None, {"theta", "zero[Intercept]"}),
    ],
)
def test_a_family_at_its_limit_is_the_poisson_fit(family, zero_formula, boundary, order):
    formula = "underdispersed ~ x + (1 | id)"
    found = fit(formula, DATA, family, zero_formula=zero_formula, order=order)
    assert_same_fit(found, fit(formula, DATA, "poisson", order=order))
    assert set(found.boundary) == boundary
    assert found.n_parameters == 3 + len(boundary)


@pytest.mark.parametrize("order", ["auto", 1])
@pytest.mark.parametrize(
    ("formula", "family", "options", "culprit"),
    [
        ("by_x ~ x", "bernoulli", {}, "x"),
        ("by_x ~ x", "bernoulli", {"link": "probit"}, "x"),
        ("graded_by_x ~ x", "ordinal", {}, "x"),
        ("none_if_rare ~ x + rare", "bernoulli", {}, "rare"),
        ("top_if_rare ~ x + rare", "ordinal", {}, "rare"),
        ("no_count_if_rare ~ x + rare", "poisson", {}, "rare"),
        ("no_count_if_rare ~ x + rare", "negative_binomial", {}, "rare"),
        (
            "all_zero_if_rare ~ x",
            "zero_inflated_poisson",
            {"zero_formula": "~ rare"},
            r"zero\[rare",
        ),
        ("zero ~ 1", "poisson", {}, "Intercept"),
        ("one ~ 1", "bernoulli", {}, "Intercept"),
    ],
)
def test_separation_is_named(formula, family, options, culprit, order):
    failed_fit(f"{formula} + (1 | id)", family, f"separation: {culprit}", order=order, **options)


def test_the_other_estimates_survive_a_separated_level():
    found = failed_fit("none_if_rare ~ x + rare + (1 | id)", "bernoulli", "separation")
    rest = fit("bernoulli ~ x + (1 | id)", DATA[~RARE], "bernoulli")
    assert np.isnan(found.se["rare"])
    assert found.coef["x"] == pytest.approx(rest.coef["x"], abs=1e-3)


@pytest.mark.parametrize("effects", ["1", "1 + time"])
def test_clusters_of_equal_responses_stop_the_fit(effects):
    found = failed_fit(f"by_cluster ~ x + ({effects} | id)", "bernoulli", r"by cluster: sd\[")
    assert found.passes < 40


@pytest.mark.parametrize("size", [1e3, 1e6])
def test_one_far_outlier_is_not_separation(size):
    row = DATA.bernoulli.idxmax()
    found = fit(
        "bernoulli ~ x + (1 | id)", DATA.assign(x=DATA.x.mask(DATA.row == row, size)), "bernoulli"
    )
    assert_same_fit(found, fit("bernoulli ~ x + (1 | id)", DATA.drop(row), "bernoulli"))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("gaussian ~ x + (1 | row)", "gaussian", "do not determine s"),
        ("gaussian ~ x + (1 + arm | id)", "gaussian", r"do not determine .*arm\]"),
        ("bernoulli ~ x + (1 + arm | id)", "bernoulli", r"do not determine .*arm\]"),
        ("zero ~ 1 + (1 | id)", "zero_inflated_poisson", "Intercept"),
        ("effect ~ x + (1 | id)", "gaussian", "sigma runs off to 0"),
        ("on_a_line ~ time + (1 + time | id)", "gaussian", "sigma runs off to 0"),
    ],
)
def test_what_the_data_cannot_determine_is_named(formula, family, message):
    failed_fit(formula, family, message)


@pytest.mark.parametrize("order", ["auto", 1, 7])
def test_too_few_iterations_are_a_failure(order):
    formula = "bernoulli ~ x + (1 + time | id)"
    found = failed_fit(formula, "bernoulli", "last iteration", max_iterations=1, order=order)
    with pytest.raises(ValueError, match="converged fit"):
        found.confint(method="profile")


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("poisson ~ x + (x + twice | id)", "poisson", "random-effect column 'twice'"),
        ("one ~ x + (1 | id)", "gaussian", "does not vary"),
        ("one ~ x + (1 | id)", "gamma", "does not vary"),
        ("half ~ x + (1 | id)", "beta", "does not vary"),
        ("one ~ x + (1 | id)", "ordinal", "at least 2"),
        ("poisson ~ x + (1 | one)", "poisson", "only one cluster"),
        ("bernoulli ~ x + (1 | row)", "bernoulli", "one binary or ordinal response"),
        ("ordinal ~ x + (1 | row)", "ordinal", "one binary or ordinal response"),
    ],
)
def test_hopeless_models_are_refused(formula, family, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, DATA, family)


def test_a_start_where_the_likelihood_is_zero_is_refused():
    with pytest.raises(ValueError, match="at the starting values"):
        fit("poisson ~ 1 + (1 | id)", DATA, "poisson", start={"Intercept": 1e4, "sd[Intercept]": 0})


def test_holding_the_culprit_mends_a_model():
    expected = fit("poisson ~ x + (1 | id)", DATA, "poisson")
    found = fit("poisson ~ x + twice + (1 | id)", DATA, "poisson", fixed={"twice": 0})
    assert_same_fit(found, expected)
    assert fit("bernoulli ~ x + (1 | row)", DATA, "bernoulli", fixed={"sd[Intercept]": 1}).converged
    assert fit("poisson ~ x + (1 | row)", DATA, "poisson").converged


@pytest.mark.parametrize("seed", range(40, 50))
def test_a_bent_ridge_is_found_wherever_the_search_meets_it(seed):
    """Each cluster is in one arm, so only two variances can be seen, and the model has three."""
    rng, groups = np.random.default_rng(seed), np.arange(240) // 8
    arm, x = groups % 2, rng.normal(size=240)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(size=30)[groups] * (1 + arm / 2)))
    with pytest.warns(qm.ConvergenceWarning, match=r"do not determine .*arm\]"):
        fit("y ~ x + (1 + arm | id)", {"y": y, "x": x, "arm": arm, "id": groups}, "poisson")


@pytest.mark.parametrize("sd", [1.0, 3.0])
def test_a_million_copies_still_meet_the_tolerance(sd):
    """Each cluster then starts with more than its share of tol, and the total is what counts."""
    rng, groups = np.random.default_rng(0), np.arange(300) // 3
    y = rng.random(300) < stats.logistic.cdf(sd * rng.normal(size=100)[groups])
    outcome = qm.Outcome(y, np.ones(300), None, groups, family="bernoulli")
    found = qm.Model(outcome, weights=np.full(100, 1e4)).fit()
    exact = 1e4 * qm.Model(outcome).loglik(found.params, tol=1e-12).total
    assert found.converged
    assert abs(found.loglik - exact) < found.loglik_error < 1e-3


def test_runaway_loadings_are_not_blamed_on_the_sds():
    marker = qm.Submodel(
        "y ~ 1 + (1 | id)", DATA.assign(y=DATA.effect + DATA.x / 20), family="gaussian"
    )
    tied = qm.Submodel("by_cluster ~ 1", DATA, family="bernoulli", association="loadings")
    with pytest.warns(
        qm.ConvergenceWarning, match=r"cluster: tied.loading\[Intercept\] grew.*association"
    ):
        qm.fit_joint({"marker": marker, "tied": tied})
