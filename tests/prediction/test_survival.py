"""Survival and dropout by a horizon, against brute-force integrals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from prediction.trials import (
    BILIRUBIN,
    INTERVALS,
    PATIENTS,
    VISITS,
    PbcPatient,
    joint_fit,
    line,
    pbc_fit,
    shuffled,
)
from scipy import special, stats

import quadmix as qm

MODELS = [
    (family, association)
    for family in ("weibull", "spline_hazard")
    for association in ("current_value", "loadings")
]
HISTORY = shuffled(VISITS[VISITS["id"].isin([2, 3, 9]) & (VISITS["year"] < 2.5)])
NEW = pd.DataFrame({"id": [3, 2, 999, 3, 2], "years": [4.0, 12.0, 5.0, 9.0, 1.0], "trt": 1})
OWN = HISTORY[HISTORY["id"] == 3]


def event(fit, *tables, **options):
    return fit.predict(*tables, submodel="event", **options)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_survival_given_the_visits(model):
    fit, expected = pbc_fit(*model), []
    for row in NEW.itertuples():
        visits = HISTORY[HISTORY["id"] == row.id]
        since = visits["year"].to_numpy().max(initial=0)
        patient = PbcPatient(fit, visits, row.trt, step=0.25 if len(visits) else 0.125)
        expected.append(patient.survival(max(row.years, since), since))
    assert_allclose(event(fit, NEW, HISTORY), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_population_survival_even_past_the_last_time_seen(model):
    fit, new = pbc_fit(*model), {"years": [20.0, 0.0, 0.01, 7.0], "trt": [0] * 4}
    patient = PbcPatient(fit, VISITS[:0], 0, step=0.08, reach=6)
    expected = [patient.survival(time, 0) for time in new["years"]]
    assert_allclose(event(fit, new), expected, rtol=0, atol=1e-6)
    typical = PbcPatient(fit, VISITS[:0], 0, reach=0)
    expected = [typical.survival(time, 0) for time in new["years"]]
    assert_allclose(event(fit, new, effects="zero"), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_the_subjects_own_row_in_the_history(model):
    fit, new = pbc_fit(*model), pd.DataFrame({"id": 3, "years": [2.5, 6.0], "trt": 1})
    patient, row = PbcPatient(fit, OWN, 1), new[:1].assign(years=3.0, death=0)
    alive, dead = ({"outcome": OWN, "event": row.assign(death=death)} for death in (0, 1))
    assert_allclose(event(fit, new, alive), [1, patient.survival(6, 3)], rtol=0, atol=1e-6)
    assert_allclose(event(fit, new, dead), [1, 0], rtol=0, atol=1e-12)
    from_zero = [patient.survival(time, 0) for time in new["years"]]
    assert_allclose(event(fit, new, alive | {"event": None}), from_zero, rtol=0, atol=1e-6)
    # A death says something of the bilirubin, too.
    logs = patient.alive(3) + patient.log_hazard(np.array([3.0]))[:, 0]
    expected = special.softmax(logs) @ (patient.beta + patient.b) @ [1, 2.8]
    assert fit.predict({"id": [3], "year": [2.8]}, dead) == pytest.approx([expected], abs=1e-6)
    assert fit.loglik_of(dead).total == pytest.approx(special.logsumexp(logs), abs=1e-6)


def test_who_has_no_row_of_their_own_is_alive_at_the_last_visit():
    fit, others = pbc_fit(), PATIENTS[PATIENTS["id"] == 9]
    for rows in (others, others[:0]):
        found = event(fit, NEW, {"outcome": HISTORY, "event": rows})
        assert_allclose(found, event(fit, NEW, HISTORY), rtol=0, atol=1e-7)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_fitted_values_use_the_events(model):
    fit = pbc_fit(*model)
    expected = fit.predict(VISITS, {"outcome": VISITS, "event": PATIENTS})
    assert_allclose(fit.fitted(), expected, rtol=0, atol=1e-5)


def test_arrays_give_what_frames_give():
    fit, z = pbc_fit(), line(OWN["year"])
    history = qm.Rows(z, z, OWN["log_bili"])

    def rows(**since):
        return qm.Rows([1, 1], time=4.0, current=lambda t, _: qm.Rows(line(t), line(t)), **since)

    found = event(fit, rows(since=OWN["year"].max()), history)
    assert_allclose(found, event(fit, NEW[:1], OWN), rtol=1e-12)
    with pytest.raises(ValueError, match=r"how long.*since="):
        event(fit, rows(), history)


def test_an_unknown_past_is_an_error():
    options = {"family": "weibull", "association": "loadings"}
    fit = joint_fit(VISITS, BILIRUBIN, "Surv(years, death) ~ trt", PATIENTS, **options)
    for history in (HISTORY, {"outcome": HISTORY, "event": PATIENTS[PATIENTS["id"] == 2]}):
        with pytest.raises(ValueError, match="how long a subject is known"):
            event(fit, NEW, history)
    with pytest.raises(ValueError, match="rows 0 and 3 are one subject's"):
        event(pbc_fit(), NEW.assign(trt=[0, 1, 1, 1, 1]), HISTORY)
    with pytest.raises(ValueError, match="one row for each subject"):
        event(fit, NEW, {"event": pd.concat([PATIENTS, PATIENTS])})
    with pytest.raises(ValueError, match=r"named \['visits'\]"):
        event(fit, NEW, {"visits": HISTORY})
    with pytest.raises(ValueError, match=r"time is -1\.0 in row 0"):
        event(fit, NEW.assign(years=-1.0))


def test_an_event_written_as_a_comparison():
    patients = PATIENTS.assign(status=np.where(PATIENTS["death"], "dead", "alive"))
    options = {"family": "weibull", "association": "current_value", "time": "year"}
    fit = joint_fit(VISITS, BILIRUBIN, "Surv(years, status == 'dead') ~ trt", patients, **options)
    history = {"outcome": HISTORY, "event": patients[patients["id"] == 2].assign(years=3.0)}
    assert_allclose(event(fit, NEW, history), event(pbc_fit(), NEW, history), rtol=1e-12)


@pytest.mark.parametrize("association", ["loadings", "current_value"])
def test_discrete_survival(association):
    fit = pbc_fit("bernoulli", association)
    new = pd.DataFrame({"id": [3, 999, 3, 3, 999], "year": [4.0, 1.0, 2.0, 3.0, 0.0], "trt": 1})
    past = pd.DataFrame({"id": 3, "year": [0.0, 1.0], "trt": 1, "dropout": 0})

    def staying(visits, years):
        patient, years = PbcPatient(fit, visits, 1), np.array(years, dtype=float)
        eta = patient.eta(years) + patient.event.coef["year"] * years
        return np.exp(special.logsumexp(patient.logs + special.log_expit(-eta).sum(axis=1)))

    expected = [
        staying(OWN, range(int(row.year) + 1)) / staying(OWN, [0, 1])
        if row.id == 3
        else staying(OWN[:0], range(int(row.year) + 1))
        for row in new.itertuples()
    ]
    history = {"outcome": HISTORY, "event": past}
    assert_allclose(event(fit, new, history, kind="survival"), expected, rtol=0, atol=1e-6)
    assert event(fit, new, history)[2] == pytest.approx(1 - expected[2], abs=1e-6)
    band = fit.predict_interval(new, history, of="cluster", submodel="event", kind="survival")
    assert ((band.lower < expected) & (expected < band.upper)).all()
    intervals = INTERVALS.assign(year=INTERVALS["start"])
    everything = event(fit, intervals, {"outcome": VISITS, "event": intervals})
    assert_allclose(fit.fitted(submodel="event"), everything, rtol=0, atol=1e-6)
    with pytest.raises(ValueError, match="rows 0 and 2 have the same cluster and time"):
        event(fit, new.assign(year=[1, 1, 1, 2, 2]), kind="survival")
    with pytest.raises(ValueError, match="how long a subject is known"):
        event(fit, new, HISTORY, kind="survival")


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_simulated_event_times_follow_the_survival_curve(model):
    fit, new = pbc_fit(*model), NEW[:1].assign(years=8.0)
    times, died = fit.simulate({"event": new}, HISTORY, rng=0, draws=3000)["event"][:, 0].T
    assert times.min() > OWN["year"].max()
    assert_array_equal(died == 0, times == 8)
    grid = [3.0, 5.0, 7.9]
    expected = event(fit, {"id": [3] * 3, "years": grid, "trt": [1] * 3}, HISTORY)
    assert_allclose((times[:, None] > grid).mean(axis=0), expected, atol=0.035)


def test_simulated_outcomes_share_effects():
    new = {"outcome": {"id": [1], "year": [2.0]}, "event": {"id": [1], "years": [9.0], "trt": [0]}}
    draws = pbc_fit().simulate(new, rng=0, draws=1000)
    assert stats.spearmanr(draws["outcome"][:, 0], draws["event"][:, 0, 0]).statistic < -0.5
    with pytest.raises(ValueError, match="already in the history"):
        pbc_fit().simulate(new, {"event": PATIENTS}, rng=0)


def test_the_interval_of_survival_near_one():
    new = {"years": [0, 1e-17, 1e-13, 1e-8, 1e-3], "trt": [1] * 5}
    found = pbc_fit().predict_interval(new, submodel="event")
    assert (found.lower > 1 - np.array([1e-10, 1e-10, 1e-10, 1e-7, 1e-3])).all()
    assert ((found.lower <= found.estimate) & (found.estimate <= found.upper)).all()


def test_a_contrast_of_survival():
    fit = pbc_fit()
    on, off = ({"years": [5.0], "trt": [trt]} for trt in (1, 0))
    found = fit.contrast(on, off, submodel="event")
    assert found.estimate == pytest.approx((event(fit, on) - event(fit, off))[0], abs=1e-12)
    # Near no effect, the difference is proportional to the coefficient.
    z = fit.estimates["event.trt"] / fit.se["event.trt"]
    assert found.estimate / found.se == pytest.approx(-z, rel=0.02)


@pytest.mark.parametrize("shape", [0.4, 2.5])
def test_a_frailty_model(shape):
    rng = np.random.default_rng(0)
    ids, x = np.repeat(np.arange(60), 4), rng.normal(size=240)
    t = (rng.exponential(size=240) * np.exp(-0.5 * x - rng.normal(size=60)[ids])) ** (1 / shape)
    data = pd.DataFrame({"id": ids, "x": x, "t": np.minimum(t, 2), "d": t < 2})
    data.loc[0, ["t", "d"]] = 0.0, False
    fit = qm.fit("Surv(t, d) ~ x + (1 | id)", shuffled(data), family="weibull")
    u = np.arange(-9, 9, 0.02)[:, None]

    def logs(rows):
        eta = line(rows["x"]) @ [*fit.coef.values()] + fit.random_sd * u
        law = stats.weibull_min(fit.dispersion, scale=np.exp(-eta / fit.dispersion))
        return np.where(rows["d"], law.logpdf(rows["t"].clip(1e-300)), law.logsf(rows["t"])).sum(1)

    prior = np.log(0.02) + stats.norm.logpdf(u[:, 0])
    total = sum(special.logsumexp(prior + logs(own)) for _, own in data.groupby("id"))
    assert (fit.converged, fit.n_rows) == (True, 240)
    assert fit.loglik == pytest.approx(total, abs=1e-3)
    new = pd.DataFrame({"id": [0], "x": 0.3, "t": 0.7, "d": False})
    expected = special.softmax(prior + logs(data[:4])) @ np.exp(logs(new))
    assert fit.predict(new, data) == pytest.approx([expected], abs=1e-6)
