"""Joint fits against the reference fits, and against likelihoods written out by brute force."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import dataset, differences, draw, log_density, reference
from prediction.trials import (
    BILIRUBIN,
    INTERVALS,
    PATIENTS,
    VISITS,
    gaussian_posterior,
    joint_fit,
    line,
    log_baseline,
    log_survival,
    pbc_fit,
    shuffled,
    spline_knots,
)
from scipy import interpolate, special, stats

import quadmix as qm

DEATH = "Surv(years, death) ~ trt"
CURRENT = {"family": "weibull", "association": "current_value", "time": "year"}


@pytest.mark.parametrize("case", reference("joint"), ids=lambda case: case["name"])
def test_reference_fits_with_shuffled_rows(case):
    submodels = {}
    for seed, name in enumerate(["outcome", "event"]):
        own = case[name]
        options = {key: own.get(key) for key in ("family", "link", "association")}
        options["time"] = "year" if options["association"] == "current_value" else None
        submodels[name] = qm.Submodel(
            own["formula"], shuffled(dataset(own["data"]), seed), **options
        )
    fit = qm.fit_joint(submodels, workers=1)
    assert fit.converged
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-3)
    expected = {"event.alpha": (case["alpha"], case["alpha_se"])} if "alpha" in case else {}
    for effect, value in case.get("loadings", {}).items():
        expected[f"event.loading[{effect}]"] = value, case["loadings_se"][effect]
    for name in submodels:
        own = case[name]
        expected |= {f"{name}.{key}": (own["coef"][key], se) for key, se in own["se"].items()}
        if dispersion := own.get("dispersion"):
            expected[f"{name}.{dispersion['name']}"] = dispersion["value"], dispersion["se"]
    for name, (value, se) in expected.items():
        assert fit.estimates[name] == pytest.approx(value, abs=0.01 * se), name
        assert fit.se[name] == pytest.approx(se, rel=0.005), name
    assert_allclose(fit.random_cov, case["random_cov"], rtol=2e-3)


def weibull_regression(patients):
    """The maximum of a Weibull log-likelihood with an intercept alone."""
    died, years = patients["death"] == 1, patients["years"]
    sample = stats.CensoredData(uncensored=years[died], right=years[~died])
    law = stats.weibull_min(*stats.weibull_min.fit(sample, floc=0))
    return law.logpdf(years[died]).sum() + law.logsf(years[~died]).sum()


@pytest.mark.parametrize("association", ["loadings", "current_value"])
def test_without_the_association_the_fits_are_the_separate_ones(association):
    names = ["alpha"] if association == "current_value" else ["loading[Intercept]", "loading[year]"]
    fixed, options = {f"event.{name}": 0 for name in names}, CURRENT | {"association": association}
    fit = joint_fit(VISITS, BILIRUBIN, "Surv(years, death) ~ 1", PATIENTS, fixed, **options)
    alone = qm.fit(BILIRUBIN, VISITS, family="gaussian")
    assert fit.loglik == pytest.approx(alone.loglik + weibull_regression(PATIENTS), abs=1e-3)
    for name, se in alone.se.items():
        own = name if name in fit.names else f"outcome.{name}"
        assert fit.estimates[own] == pytest.approx(alone.estimates[name], abs=0.01 * se)
        assert fit.se[own] == pytest.approx(se, rel=0.005)


def trial(shape, count=50, seed=1):
    """Visits with an arm and an offset, and events that follow the current value."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"id": np.arange(count), "arm": rng.choice(["a", "b"], count)})
    people = people.assign(base=rng.normal(0, 0.3, count), dose=rng.uniform(0.5, 2, count))
    b, grid = rng.normal(size=(count, 2)) * [0.8, 0.3], np.linspace(0, 1, 4001) ** 4 * 4
    slopes = 0.2 + 0.2 * (people["arm"] == "b").to_numpy() + b[:, 1]
    paths = (people["base"].to_numpy() + b[:, 0])[:, None] + slopes[:, None] * grid
    hazards = (np.exp(0.8 * paths[:, 1:]) * np.diff((grid / 4) ** shape)).cumsum(axis=1)
    ends = (hazards < rng.exponential(size=(count, 1))).sum(axis=1)
    people = people.assign(end=grid[np.minimum(ends + 1, 4000)], died=ends < 4000)
    visits = people.merge(pd.DataFrame({"t": np.arange(0, 4.1, 0.5)}), "cross").query("t <= end")
    own = visits["id"].to_numpy()
    mean = visits["base"] + b[own, 0] + slopes[own] * visits["t"]
    return shuffled(visits.assign(y=rng.normal(mean, 0.4))), shuffled(people)


def linear_trend(person, t):
    return np.column_stack([line(t), t * (person.arm == "b")])


def spline_trend(person, t):
    basis = interpolate.BSpline([0] * 4 + [0.3] + [6] * 4, np.eye(5)[:, 1:], 3)(t)
    return np.column_stack([np.ones(len(t)), basis])


def broken_trend(person, t):
    return np.column_stack([np.ones(len(t)), abs(t - 0.3), np.sqrt(t) > 1.2])


TRENDS = {
    "t + t:arm": linear_trend,
    "bs(t, knots=[0.3], upper_bound=6)": spline_trend,
    "abs(t - 0.3) + I(sqrt(t) > 1.2)": broken_trend,
}


class TrialOracle:
    def __init__(self, fit, trend, visits, people):
        self.fit, self.trend, self.visits, self.event = fit, trend, visits, fit.submodels["event"]
        spline = self.event.family == "spline_hazard"
        self.knots = spline_knots(people["end"], people["died"]) if spline else []

    def log_likelihood(self, person, time, died=False):
        own = self.visits[self.visits["id"] == person.id]
        beta, t = [*self.fit.submodels["outcome"].coef.values()], own["t"].to_numpy()
        mean = self.trend(person, t) @ beta + person.base
        b, logs = gaussian_posterior(self.fit, own["y"].to_numpy(), mean, line(t), 0.4, 6.4)

        def log_hazard(times):
            current = self.trend(person, times) @ beta + person.base + b @ line(times).T
            level = self.event.coef["Intercept"] + np.log(person.dose)
            return level + log_baseline(self.event, times, self.knots) + self.event.alpha * current

        logs += log_survival(log_hazard, time, [0.3, 1.44, *self.knots])
        return special.logsumexp(logs + log_hazard(np.array([time]))[:, 0] if died else logs)


def trial_fit(visits, people, trend="t + t:arm", family="weibull", fixed=None):
    formulas = f"y ~ {trend} + offset(base) + (t | id)", "Surv(end, died) ~ offset(log(dose))"
    options = {"family": family, "association": "current_value", "time": "t"}
    return joint_fit(visits, *formulas, people.drop(columns="arm"), fixed, **options)


@pytest.mark.parametrize("trend", TRENDS)
@pytest.mark.parametrize(
    ("shape", "family"), [(0.25, "weibull"), (0.6, "weibull"), (4, "weibull"), (1, "spline_hazard")]
)
def test_current_value_against_brute_force(shape, family, trend):
    visits, people = trial(shape)
    fit = trial_fit(visits, people, trend, family)
    assert fit.converged
    oracle = TrialOracle(fit, TRENDS[trend], visits, people)
    total = sum(oracle.log_likelihood(each, each.end, each.died) for each in people.itertuples())
    assert fit.loglik == pytest.approx(total, abs=1e-3)
    new, expected = people[:8].assign(end=people["end"] + 1.5), []
    for person in new.itertuples():
        since = visits.loc[visits["id"] == person.id, "t"].max()
        ahead, now = (oracle.log_likelihood(person, time) for time in (person.end, since))
        expected.append(np.exp(ahead - now))
    assert_allclose(fit.predict(new, visits, submodel="event"), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("family", ["weibull", "hazard"])
@pytest.mark.parametrize("association", ["loadings", "current_value"])
def test_derivatives_of_hazards(family, association):
    visits, rows = trial(0.8, count=25)
    x = line(visits["t"])
    marker = qm.Outcome(visits["y"], x, x, visits["id"], family="gaussian", offset=visits["base"])
    options, z = {"association": association, "time": rows["end"]}, None
    if (family, association) != ("weibull", "loadings"):  # these have several rows in time
        rows = rows.merge(pd.DataFrame({"share": [0.2, 0.6, 1]}), "cross")
        rows = rows.assign(t=rows["end"] * rows["share"], died=rows["died"] & (rows["share"] == 1))
        options |= {"exposure": rows["end"] / 3, "time": rows["t"] if family == "weibull" else None}
    if association == "current_value":
        z = line(rows["t"])
        options["association"] = qm.CurrentValue("marker", z, rows["base"])
    event = qm.Outcome(rows["died"], line(rows["dose"]), z, rows["id"], family=family, **options)
    model = qm.Model({"marker": marker, "event": event})
    point = 0.3 * np.cos(np.arange(len(model.parameter_names)))
    for order in (1, "auto"):
        options = {"order": order, "tol": 1e-10 if order == "auto" else None, "workers": 1}
        found = model.derivatives(point, **options)
        gradient = differences(lambda at, o=options: model.loglik(at, **o).total, point, 1e-3)
        assert_allclose(found.gradient, gradient, rtol=1e-6, atol=1e-5)
    slopes = differences(lambda at: model.derivatives(at, **options).gradient, point, 1e-3)
    assert_allclose(found.information, -slopes, rtol=1e-6, atol=1e-4)


def test_discrete_dropout_by_current_value():
    fit = pbc_fit("bernoulli", "current_value")
    event, beta, total = fit.submodels["event"], [*fit.submodels["outcome"].coef.values()], 0
    for person, own in VISITS.groupby("id"):
        rows, z = INTERVALS[INTERVALS["id"] == person], line(own["year"])
        b, logs = gaussian_posterior(fit, own["log_bili"].to_numpy(), z @ beta, z, 0.5, 6)
        x = np.column_stack([line(rows["start"]), rows["trt"]])
        eta = x @ [*event.coef.values()] + event.alpha * (beta + b) @ x[:, :2].T
        logs += log_density("bernoulli", "logit", rows["dropout"].to_numpy(), eta).sum(axis=1)
        total += special.logsumexp(logs)
    assert fit.loglik == pytest.approx(total, abs=1e-3)


def test_surv_with_a_spline_baseline_in_fit():
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(40), 5)
    t = rng.weibull(1.5, 200) * np.exp(0.6 * rng.normal(size=40)[ids])
    data = pd.DataFrame({"id": ids, "t": np.minimum(t, 2), "d": t < 2})
    fit = qm.fit("Surv(t, d) ~ (1 | id)", data, family="spline_hazard", baseline_knots=[0.5])
    own, u = fit.submodels[""], np.arange(-8, 8, 0.1)[:, None]

    def log_hazard(times):
        return own.coef["Intercept"] + fit.random_sd * u + log_baseline(own, times, [0.5, 2])

    terms = np.array([log_survival(log_hazard, end, [0.5]) for end in data["t"]])
    terms += (log_hazard(data["t"].to_numpy()) * data["d"].to_numpy()).T
    logs = terms.reshape(40, 5, -1).sum(axis=1) + stats.norm.logpdf(u[:, 0]) + np.log(0.1)
    assert fit.loglik == pytest.approx(special.logsumexp(logs, axis=1).sum(), abs=1e-3)
    assert "Family: spline_hazard (log link), 200 rows" in str(fit.summary())


def test_three_submodels_of_mixed_families():
    rng = np.random.default_rng(5)
    b = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 0.6]], 60)
    tables = {}
    for name, family, loadings, ids in (
        ("count", "poisson", [1, 0], np.repeat(np.arange(55), 4)),
        ("grade", "ordinal", [0, 1], np.repeat(np.arange(5, 58), 6)),
        ("seen", "bernoulli", [0.5, -0.8], np.repeat(np.arange(60), 5)),
    ):
        x = rng.normal(size=len(ids))
        y = draw(rng, family, "logit", 0.4 * x + b[ids] @ loadings, thresholds=[-1, 1])
        tables[name] = shuffled(pd.DataFrame({"id": ids, "x": x, "y": y}))
    fit = qm.fit_joint(
        {
            "seen": qm.Submodel(
                "y ~ x", tables["seen"], family="bernoulli", association="loadings"
            ),
            "count": qm.Submodel(
                "y ~ x + (1 | id)", pl.DataFrame(tables["count"]), family="poisson"
            ),
            "grade": qm.Submodel("y ~ x + (1 | id)", dict(tables["grade"]), family="ordinal"),
        }
    )
    assert fit.converged
    assert fit.effect_names == ("count.Intercept", "grade.Intercept")
    assert "Ids found only here: 3; only in count: 5" in str(fit.summary())
    u = np.stack(np.meshgrid(*[np.arange(-6, 6, 0.12)] * 2), -1).reshape(-1, 2)
    b = u @ np.linalg.cholesky(fit.random_cov).T
    logs = np.tile(stats.norm.logpdf(u).sum(axis=1) + 2 * np.log(0.12), (60, 1))
    for name, rows in tables.items():
        own = fit.submodels[name]
        loadings = {"count": [1, 0], "grade": [0, 1]}.get(name, [*own.loadings.values()])
        x, y = rows[["x"]].to_numpy(), rows[["y"]].to_numpy()
        eta = own.coef.get("Intercept", 0) + own.coef["x"] * x + b @ loadings
        terms = log_density(own.family, own.link, y, eta, thresholds=own.thresholds)
        np.add.at(logs, rows["id"].to_numpy(), terms)
    assert fit.loglik == pytest.approx(special.logsumexp(logs, axis=1).sum(), abs=1e-3)
    # Subject 59 has no counts, so all that is known of them comes from another table.
    expected = special.softmax(logs[59]) @ np.exp(fit.coef["count.Intercept"] + b[:, 0])
    found = fit.predict({"id": [59], "x": [0]}, tables, submodel="count")
    assert found == pytest.approx([expected], rel=1e-6)
    with pytest.raises(ValueError, match="which outcome is meant"):
        fit.predict(tables["count"])


def test_a_joint_fit_with_nested_levels_and_no_outer_variance():
    visits, people = (table.assign(site=table["id"] % 6) for table in trial(1, count=30))
    rest = "Surv(end, died) ~ 1", people
    options = CURRENT | {"time": "t"}
    single = joint_fit(visits, "y ~ t + (1 | id)", *rest, **options)
    nested = joint_fit(
        visits, "y ~ t + (1 | site/id)", *rest, {"sd[Intercept | site]": 0}, **options
    )
    assert nested.loglik == pytest.approx(single.loglik, abs=1e-3)
    found, expected = (fit.predict(people, visits, submodel="event") for fit in (nested, single))
    assert_allclose(found, expected, atol=1e-3)


def test_a_sensitivity_analysis_equals_fits_at_each_value():
    fit, values = pbc_fit(), [0, 0.6, 2.5]
    result = fit.sensitivity({"event.alpha": values})
    assert result.table()["event.alpha"].tolist() == values
    for value, each in zip(values, result.fits, strict=True):
        own = joint_fit(VISITS, BILIRUBIN, DEATH, PATIENTS, {"event.alpha": value}, **CURRENT)
        assert each.loglik == pytest.approx(own.loglik, abs=1e-3)
        assert (each.n_rows, each.bic) == (own.n_rows, pytest.approx(own.bic, abs=2e-3))
    assert "alpha" in str(fit.summary())
    low, high = fit.confint("event.alpha", method="profile")["event.alpha"]
    ends = fit.sensitivity({"event.alpha": [low, high]}).table()["loglik"]
    assert_allclose(fit.loglik - ends, stats.chi2.ppf(0.95, 1) / 2, atol=5e-3)


def test_a_sensitivity_analysis_checks_the_integral_over_time():
    visits, people = trial(1)
    (refit,) = trial_fit(visits, people).sensitivity({"event.shape": 0.2}).fits
    oracle = TrialOracle(refit, linear_trend, visits, people)
    total = sum(oracle.log_likelihood(each, each.end, each.died) for each in people.itertuples())
    assert refit.loglik == pytest.approx(total, abs=1e-3)
    assert refit.n_rows == len(visits) + len(people)


def test_a_trend_too_quick_for_the_rule_in_time_is_not_passed_off_as_converged():
    visits, people = trial(1)
    visits = visits.assign(y=visits["y"] + np.sin(200 * visits["t"]))
    with pytest.warns(qm.ConvergenceWarning, match="changes too fast"):
        trial_fit(visits, people, "t + sin(200 * t)")


def test_a_weight_of_two_is_a_copy():
    visits, people = trial(1)
    twice = [pd.concat([t, t.query("id < 20").eval("id = id + 100")]) for t in (visits, people)]
    submodels = {
        "outcome": qm.Submodel(
            "y ~ t + (1 | id)", visits.assign(w=1 + (visits["id"] < 20)), family="gaussian"
        ),
        "event": qm.Submodel("Surv(end, died) ~ 1", people, **CURRENT | {"time": "t"}),
    }
    weighted = qm.fit_joint(submodels, weights="w", weighting="frequency")
    copied = joint_fit(
        twice[0], "y ~ t + (1 | id)", "Surv(end, died) ~ 1", twice[1], **CURRENT | {"time": "t"}
    )
    assert (weighted.loglik, weighted.bic) == pytest.approx((copied.loglik, copied.bic), abs=2e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"association": None, "time": None}, "needs association="),
        ({"association": "shared"}, "association must be one of"),
        ({"time": None}, "needs time="),
        ({"time": "years"}, "needs time="),
        ({"association": "loadings", "time": "day"}, "'day', which no table has"),
        ({"association": "loadings", "source": "outcome"}, "source belongs"),
        ({"source": "event"}, "source, the submodel"),
        ({"formula": DEATH + " + (1 | id)"}, "remove its random term"),
        ({"family": "bernoulli", "association": "loadings"}, "go together"),
        ({"formula": "death ~ trt"}, "go together"),
        ({"baseline_knots": 2}, "belongs to family='spline_hazard'"),
        ({"family": "spline_hazard", "baseline_knots": [3, 99]}, "between 0 and the last"),
        ({"family": "spline_hazard", "baseline_knots": -1}, "between 0 and 20"),
        ({"family": "spline_hazard", "baseline_knots": False}, "a number of knots"),
        ({"data": PATIENTS.assign(id=-PATIENTS["id"])}, "no id in common"),
        ({"data": PATIENTS.astype({"id": str})}, "ids that cannot be compared"),
        ({"data": PATIENTS.drop(columns="id")}, "no column 'id'"),
        ({"data": pd.concat([PATIENTS, PATIENTS[4:5]])}, "rows 4 and 312 have the same id"),
        ({"data": PATIENTS.assign(death=0)}, "no events"),
        ({"data": PATIENTS.assign(death=PATIENTS["death"] + 1)}, "1 for an event"),
        (
            {"data": PATIENTS.assign(years=PATIENTS["years"] - 1.1)},
            "in row 0, but it must be positive",
        ),
        ({"outcome": "log_bili ~ year + bili + (1 | id)"}, "'bili' changes within a subject"),
        ({"outcome": "log_bili ~ bs(year, df=4) + (1 | id)"}, r"row 1 .*upper_bound"),
    ],
)
def test_bad_submodels_are_explained(change, message):
    event = {"formula": DEATH, "data": PATIENTS, **CURRENT, **change}
    outcome = qm.Submodel(event.pop("outcome", BILIRUBIN), VISITS, family="gaussian")
    with pytest.raises((ValueError, TypeError), match=message):
        qm.fit_joint({"outcome": outcome, "event": qm.Submodel(**event)})


def test_spline_hazards_are_compared_only_if_their_knots_nest():
    rng = np.random.default_rng(5)
    times = rng.exponential(np.exp(np.repeat(rng.normal(size=60), 5)))
    data = pd.DataFrame({"t": times.clip(max=2), "d": times < 2, "id": np.arange(300) // 5})
    small, large, other = (
        qm.fit("Surv(t, d) ~ (1 | id)", data, family="spline_hazard", baseline_knots=knots)
        for knots in ([0.5], [0.5, 1.0], [0.49, 1.0])
    )
    assert qm.compare(small, large).df == 1
    with pytest.raises(ValueError, match=r"lacks the baseline knot at 0\.5"):
        qm.compare(small, other)
