"""Save one fit of every kind in the present format version, with the answers that it gives.

Run it once, when the version is new: the files of earlier versions must never change.
"""

import json
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit

import quadmix as qm
from quadmix.serialization.shapes import VERSION

FOLDER = Path(__file__).parent / f"kinds_{VERSION}"


def simulate():
    """Visits of 80 subjects in 16 sites, and a row of event times for each subject."""
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(80), 6)
    time, x = np.tile(np.arange(6) / 5, 80), rng.normal(size=480).round(2)
    level, slope, other = rng.normal(size=(3, 80))
    eta = 0.3 * x + 0.4 * time + (0.8 * level + rng.normal(0, 0.6, 16).repeat(5))[ids]
    eta += 0.7 * slope[ids] * time
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1)))
    visits = pd.DataFrame({"id": ids, "site": ids // 5, "time": time, "x": x}).assign(
        arm=np.array(["a", "b", "c"])[ids % 3],
        flag=rng.random(480) < 0.5,
        dose=np.maximum(rng.normal(size=480), 0).round(1),
        copies=1 + ids % 3,
        seven=7,
        real=rng.normal(eta, 0.5).round(3),
        second=rng.normal((0.6 * level + other)[ids], 0.5).round(3),
        noise=np.tile([-1.0, 1, 0.5, -0.5, 2, -2], 80) + rng.normal(0, 0.1, 480).round(3),
        yes=rng.binomial(1, expit(eta)),
        hits=rng.binomial(7, expit(eta)),
        count=counts,
        narrow=rng.binomial(6, expit(eta / 3)),
        inflated=counts * (rng.random(480) > expit(x - 1)),
        positive=rng.gamma(3, np.exp(eta) / 3).round(4),
        share=rng.beta(20 * expit(eta), 20 * expit(-eta)).round(4).clip(0.001, 0.999),
        grade=np.array(["low", "mid", "high"])[
            np.searchsorted([0, 2], eta + rng.logistic(size=480))
        ],
    )
    latent = 1 + rng.weibull(1.5, (2, 80)) * np.exp(-0.4 * level) * 2
    end = np.minimum(latent.min(axis=0), 3.5)
    subjects = visits.groupby("id", as_index=False)[["site", "arm"]].first()
    return visits, subjects.assign(
        end=end.round(3), death=1 * (latent[0] == end), transplant=1 * (latent[1] == end)
    )


VISITS, SUBJECTS = simulate()
GRADES = "C(grade, levels=['low', 'mid', 'high'])"
SINGLE = {
    "gaussian": ("real ~ x + arm + (1 + time | id)", "gaussian", {}),
    "bernoulli_logit": ("yes ~ x * arm + (1 | id)", "bernoulli", {}),
    "bernoulli_probit": ("I(real > 0) ~ x + (time || id)", "bernoulli", {"link": "probit"}),
    "bernoulli_labels": ("C(grade == 'low') ~ x + (1 | id)", "bernoulli", {}),
    "binomial_cloglog": ("cbind(hits, 7 - hits) ~ x + (1 | id)", "binomial", {"link": "cloglog"}),
    "poisson": ("count ~ x + offset(log(1 + time)) + (1 | site:arm)", "poisson", {}),
    "negative_binomial": ("count ~ x + (1 | id)", "negative_binomial", {}),
    "negative_binomial_1": ("count ~ x + (1 | id)", "negative_binomial_1", {}),
    "student_t": ("positive ~ x + (1 | id)", "student_t", {}),
    "gamma": ("positive ~ x + (1 | id)", "gamma", {}),
    "beta": ("share ~ x + (1 | id)", "beta", {}),
    "ordinal_logit": (f"{GRADES} ~ x + arm + (1 | id)", "ordinal", {}),
    "ordinal_probit": ("hits ~ x + (1 | id)", "ordinal", {"link": "probit"}),
    "zero_inflated_poisson": ("inflated ~ time + (1 | id)", "zero_inflated_poisson", {}),
    "zero_inflated_negative_binomial": (
        "inflated ~ x + (1 | id)",
        "zero_inflated_negative_binomial",
        {"zero_formula": "~ scale(x) + flag"},
    ),
    "transforms": (
        "scale(real) ~ bs(x, df=4) + cr(time, df=3):C(arm, ref='b') + poly(dose, 2)"
        " + center(noise) + (scale(time) | id)",
        "gaussian",
        {},
    ),
    "stated_knots": (
        "log(positive) ~ bs(x, knots=[0], degree=2, extrapolation='clip')"
        " + cr(time, knots=[0.3, 0.6]) + poly(dose, 2, raw=True) + C(copies) + (1 | id)",
        "gaussian",
        {},
    ),
    "boolean_main_effect": ("real ~ flag * x + (1 | id)", "gaussian", {}),
    "boolean_nesting": ("real ~ flag / x + (1 | id)", "gaussian", {}),
    "boolean_slope": ("count ~ x:flag + time:I(dose > 0) + (1 | id)", "poisson", {}),
    "boolean_alone": ("yes ~ 0 + flag + (1 | id)", "bernoulli", {}),
    "boolean_effect": ("real ~ x + (0 + flag | id)", "gaussian", {}),
    "nested": ("yes ~ x + (1 | site/id)", "bernoulli", {}),
    "nested_slopes": ("real ~ x + (1 | site) + (1 + time | id)", "gaussian", {}),
    "frequency_weights": ("count ~ x + (1 | id)", "poisson", {"weighting": "frequency"}),
    "sampling_weights": ("count ~ x + (1 | id)", "poisson", {"weighting": "sampling"}),
    "sandwich": ("yes ~ x + (1 | id)", "bernoulli", {"se": "sandwich"}),
    "laplace": ("yes ~ x + (1 | id)", "bernoulli", {"order": 1}),
    "held": ("real ~ x + (time | id)", "gaussian", {"fixed": {"x": 0.25, "sd[time]": 0.5}}),
    "boundary_sd": ("noise ~ x + (1 | id)", "gaussian", {}),
    "boundary_theta": ("narrow ~ x + (1 | id)", "negative_binomial", {}),
    "boundary_nu": ("narrow ~ x + (1 | id)", "student_t", {}),
    "boundary_zero": ("narrow ~ x + (1 | id)", "zero_inflated_poisson", {}),
    "separation": ("I(x > 0) ~ x + (1 | id)", "bernoulli", {}),
    "aliased": ("real ~ x + I(2 * x) + (1 | id)", "gaussian", {}),
    "row_weights": ("real ~ x + (1 | id)", "gaussian", {"weighting": "row"}),
    "proportion": ("I(hits / 7) ~ x + (1 | id)", "binomial", {"weights": "seven"}),
    "crossed": ("yes ~ x + (1 | id) + (1 | time)", "bernoulli", {}),
    "crossed_reml": ("real ~ x + (x || id) + (1 | time)", "gaussian", {"reml": True}),
    "three_levels": ("count ~ x + (1 | site/id/flag)", "poisson", {}),
    "no_effects": ("count ~ x + arm", "negative_binomial", {}),
    "contrasts": (
        "real ~ ns(x, df=3) + C(arm, Sum) + ordered(site > 7) + (1 | id)",
        "gaussian",
        {},
    ),
}


def joint_kinds():
    marker = qm.Submodel("real ~ time + (1 + time | id)", VISITS, family="gaussian")
    intercept = qm.Submodel("real ~ time + (1 | id)", VISITS, family="gaussian")
    second = qm.Submodel("second ~ time + (1 | id)", VISITS, family="gaussian")

    def event(family, association, cause="death", **options):
        formula = f"Surv(end, {cause}) ~ arm"
        options |= {"family": family, "association": association, "time": "time"}
        return qm.Submodel(formula, SUBJECTS, **options)

    for association in ("loadings", "current_value"):
        for family in ("weibull", "spline_hazard"):
            yield f"{family}_{association}", {"marker": marker, "event": event(family, association)}
        options = {"family": "bernoulli", "association": association, "time": "time"}
        missed = qm.Submodel("yes ~ x", VISITS, **options)
        yield f"discrete_{association}", {"marker": marker, "missed": missed}
    yield "two_markers", {"marker": intercept, "second": second}
    tied = event("weibull", "current_value", source="second")
    yield "two_markers_and_event", {"marker": intercept, "second": second, "event": tied}
    causes = {cause: event("weibull", "loadings", cause) for cause in ("death", "transplant")}
    ongoing = event("weibull", "loadings", terminal=False)
    yield "ongoing_visits", {"marker": intercept, "event": ongoing}
    yield "competing_risks", {"marker": intercept, **causes}


def fits():
    """Each name and fit, with the table of each submodel that is to be predicted."""
    for name, (formula, family, options) in SINGLE.items():
        weights = {"weights": "copies"} if "weighting" in options else {}
        yield name, qm.fit(formula, VISITS, family=family, **options, **weights), {"": VISITS}
    for family in ("weibull", "spline_hazard"):
        fit = qm.fit("Surv(end, death) ~ arm + (1 | site)", SUBJECTS, family=family)
        yield f"frailty_{family}", fit, {"": SUBJECTS}
    partitions = dd.from_pandas(VISITS, npartitions=3)
    yield (
        "dask",
        qm.fit("yes ~ scale(x) + arm + (1 | id)", partitions, family="bernoulli"),
        {"": VISITS},
    )
    for name, submodels in joint_kinds():
        tables = {key: each.data for key, each in submodels.items()}
        asked = {"marker": VISITS} if name in ("competing_risks", "ongoing_visits") else tables
        yield name, qm.fit_joint(submodels), asked


def answers(fit, new, history, submodel):
    found = {"population": fit.predict(new, submodel=submodel)}
    found["given"] = fit.predict(new, history, submodel=submodel)
    if fit.converged:
        found["sd"] = fit.predict_interval(new, submodel=submodel).sd
    return {key: values.tolist() for key, values in found.items()}


def describe(fit):
    fields = ("loglik", "converged", "boundary", "estimates", "se")
    return {field: getattr(fit, field) for field in fields}


def main():
    FOLDER.mkdir()
    new = {"visits": VISITS.iloc[[4, 5, 11, 40]], "subjects": SUBJECTS.iloc[[0, 1, 6]]}
    history = {"visits": VISITS.iloc[[0, 1, 2, 6, 7]], "subjects": SUBJECTS.iloc[[2, 3]]}
    expected = {}
    for name, fit, tables in fits():
        fit.save(FOLDER / f"{name}.json")
        requests = []
        for submodel, table in tables.items():
            own = "visits" if table is VISITS else "subjects"
            past = {"marker": "visits"} if submodel else {"": own}
            rows = {key: history[each] for key, each in past.items()}
            found = answers(fit, new[own], rows if submodel else rows[""], submodel or None)
            requests.append({"submodel": submodel, "new": own, "history": past, **found})
        expected[name] = {**describe(fit), "requests": requests}

    x = np.column_stack([np.ones(len(VISITS)), VISITS["time"]])
    fit = qm.Model(qm.Outcome(VISITS["count"], x, x, VISITS["id"], family="poisson")).fit()
    fit.save(FOLDER / "arrays.json")
    rows = {"x": x[:3].tolist(), "z": x[:3].tolist()}
    found = answers(fit, qm.Rows(**rows), qm.Rows(**rows, y=[2, 0, 5]), None)
    expected["arrays"] = {**describe(fit), "rows": rows, "y": [2, 0, 5], "requests": [found]}

    tables = {
        key: {name: table.to_dict("list") for name, table in each.items()}
        for key, each in (("new", new), ("history", history))
    }
    (FOLDER / "expected.json").write_text(json.dumps({**tables, "fits": expected}) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", qm.ConvergenceWarning)  # one kind is a fit that failed
    main()
