"""Joint data that contradict themselves, and requests that name the wrong table."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import ROOT
from prediction.trials import BILIRUBIN, PATIENTS, VISITS, PbcPatient, joint_fit, line, pbc_fit

import quadmix as qm
from quadmix import plots

DEATH, LEVEL = "Surv(years, death) ~ trt", "log_bili ~ year + (1 | id)"
CURRENT = {"family": "weibull", "association": "current_value", "time": "year"}
LOADINGS = CURRENT | {"association": "loadings"}
OWN = VISITS[VISITS["id"] == 3]  # the last of these is at 2.03
NEW = pd.DataFrame({"id": [3], "years": 5.0, "trt": 1})


@pytest.mark.parametrize(
    ("formula", "options"),
    [(LEVEL, CURRENT), (LEVEL, LOADINGS), ("log_bili ~ 1 + (1 | id)", LOADINGS)],
)
def test_visits_in_other_units_are_refused(formula, options):
    months = VISITS.assign(year=VISITS["year"] * 12)
    message = r"id 1 has a visit at year = 6\.308.*row 1 .*after .* 1\.095.*units.*terminal=False"
    with pytest.raises(ValueError, match=message):
        joint_fit(months, formula, DEATH, PATIENTS, **options)


@pytest.mark.parametrize(
    "second",
    [{"formula": "bili ~ 1 + (1 | id)"}, {"formula": "bili ~ 1", "association": "loadings"}],
)
def test_one_late_visit_of_a_second_marker_is_refused(second):
    late = pd.concat([VISITS, OWN[:1].assign(year=2.78)])
    submodels = {
        "first": qm.Submodel(LEVEL, VISITS, family="gaussian"),
        "second": qm.Submodel(data=late, family="gamma", **second),
        "event": qm.Submodel(DEATH, PATIENTS, **CURRENT, source="first"),
    }
    with pytest.raises(ValueError, match=r"id 3 .*row 1945 of 'second'.* 1 of 1,946 visits"):
        qm.fit_joint(submodels)


def test_visits_that_only_seem_late_are_fitted():
    on_the_day = (
        VISITS.groupby("id", as_index=False)["year"].max().rename(columns={"year": "years"})
    )
    patients = PATIENTS.drop(columns="years").merge(on_the_day).query("years > 0")
    not_made = pd.concat([VISITS, OWN.assign(year=20.0, log_bili=np.nan)])
    exact = joint_fit(not_made, LEVEL, DEATH, patients, **CURRENT)
    for years in (patients["years"].round(2), patients["years"].astype(np.float32)):
        fit = joint_fit(VISITS, LEVEL, DEATH, patients.assign(years=years), **CURRENT)
        assert fit.loglik == pytest.approx(exact.loglik, abs=0.5)
    # Whole numbers on a schedule are not rounded times.
    with pytest.raises(ValueError, match="after its event"):
        joint_fit(VISITS.assign(year=VISITS["year"].round()), LEVEL, DEATH, PATIENTS, **CURRENT)


def test_a_missing_time_that_no_formula_uses_costs_no_row():
    visits = VISITS.assign(year=VISITS["year"].where(VISITS.index != 5))
    fit = joint_fit(visits, "log_bili ~ 1 + (1 | id)", DEATH, PATIENTS, **LOADINGS)
    assert (fit.n_dropped, fit.n_rows) == (0, len(VISITS) + len(PATIENTS))


def test_a_history_with_visits_after_its_own_event_is_refused():
    history = {"outcome": OWN, "event": NEW.assign(years=1.0, death=0)}
    for call in (
        lambda: pbc_fit().predict(NEW, history, submodel="event"),
        lambda: pbc_fit().predict(OWN, history),
        lambda: pbc_fit().loglik_of(history),
    ):
        with pytest.raises(ValueError, match=r"id 3 has a visit at year = 2\.03.* at 1 in 'event'"):
            call()


def test_visits_go_on_after_an_event_that_is_not_terminal(tmp_path):
    early = PATIENTS.assign(years=PATIENTS["years"] / 2)
    joint_fit(VISITS, BILIRUBIN, DEATH, early, **CURRENT, terminal=False).save(tmp_path / "fit")
    fit = qm.load(tmp_path / "fit")
    patient = PbcPatient(fit, OWN, 1)
    for row, since in ((NEW.assign(years=1.0, death=0), 1), (None, 0)):
        found = fit.predict(NEW, {"outcome": OWN, "event": row}, submodel="event")
        assert found == pytest.approx([patient.survival(5, since)], abs=1e-6)
    with pytest.raises(ValueError, match="with terminal=False a visit does not show"):
        fit.predict(NEW, OWN, submodel="event")


def test_terminal_is_checked():
    with pytest.raises(TypeError, match="terminal must be True or False"):
        joint_fit(VISITS, LEVEL, DEATH, PATIENTS, **CURRENT, terminal="no")
    options = {"family": "bernoulli", "association": "loadings", "terminal": False}
    with pytest.raises(ValueError, match="terminal=False belongs to a Surv response"):
        joint_fit(VISITS, LEVEL, "death ~ trt", PATIENTS, **options)


@pytest.mark.parametrize(
    ("formula", "column"),
    [
        ("Surv(years, death) ~ trt:years", "years"),
        ("Surv(years, death) ~ offset(log(years))", "years"),
        ("Surv(I(years * 12), death) ~ I(years > 3)", "years"),
        ("Surv(I(years - entry), death) ~ years", "years"),
        ("Surv(years, death == 1) ~ trt + death", "death"),
    ],
)
def test_the_response_is_not_its_own_covariate(formula, column):
    patients = PATIENTS.assign(entry=-PATIENTS["trt"], ward=PATIENTS["id"] % 20)
    message = f"'{column}' gives the event .* cannot also be a covariate"
    with pytest.raises(ValueError, match=message):
        joint_fit(VISITS, LEVEL, formula, patients, **LOADINGS)
    with pytest.raises(ValueError, match=message):
        qm.fit(f"{formula} + (1 | ward)", patients, family="weibull")


def test_the_origin_of_time_may_be_a_covariate():
    patients = PATIENTS.assign(age=40 + PATIENTS["id"] % 7).eval("exit = age + years")
    found, expected = (
        joint_fit(VISITS, LEVEL, f"Surv({time}, death) ~ age", patients, **LOADINGS)
        for time in ("I(exit - age)", "years")
    )
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-3)


def test_the_event_time_does_not_reach_the_hazard_through_a_current_value():
    formula = "log_bili ~ I(years - year) + (1 | id)"
    with pytest.raises(ValueError, match=r"'years' gives the event time .* in 'outcome'"):
        joint_fit(VISITS.merge(PATIENTS), formula, DEATH, PATIENTS, **CURRENT)


SPELLINGS = [
    ("a1", "A1"),
    ("A1", " A 1\u00a0"),
    (1, "1"),
    ("001", 1),
    ("1", "001"),
    (7.0, "7"),
    (123456789012345678, 123456789012345678.0),
]


@pytest.mark.parametrize(("asked", "seen"), SPELLINGS)
def test_a_history_that_spells_an_id_another_way(asked, seen):
    fit, z = pbc_fit(), line(OWN["year"])
    for call in (
        lambda: fit.predict(NEW.assign(id=asked), OWN.assign(id=seen), submodel="event"),
        lambda: fit.simulate(OWN.assign(id=asked), OWN.assign(id=seen), rng=0),
        lambda: fit.predict(
            qm.Rows(z, z, groups=[asked] * 4), qm.Rows(z, z, OWN["log_bili"], [seen] * 4)
        ),
    ):
        with pytest.raises(ValueError, match=r"new has the id .*, where the history"):
            call()


def test_new_subjects_and_ids_that_are_alike_but_all_there():
    fit, ids = pbc_fit(), ["a", "A", "b"]
    history = pd.concat([OWN.assign(id="a"), OWN[:2].assign(id="A")])
    found = fit.predict({"id": ids, "year": [3.0] * 3}, history)
    one = {"id": [3], "year": [3.0]}
    assert_allclose(found, [fit.predict(one, each)[0] for each in (OWN, OWN[:2], None)], atol=1e-6)


def test_the_tables_of_a_history_or_of_a_fit_spell_ids_alike():
    history = {"outcome": OWN.assign(id="a"), "event": NEW.assign(id="A", years=3.0, death=1)}
    with pytest.raises(ValueError, match="spell each id in one way"):
        pbc_fit().predict(NEW.assign(id="a"), history, submodel="event")
    visits, patients = (each.assign(id="p" + each["id"].astype(str)) for each in (VISITS, PATIENTS))
    with pytest.raises(ValueError, match="'event' has the id 'P7', where 'outcome' has 'p7'"):
        joint_fit(visits, LEVEL, DEATH, patients.replace("p7", "P7"), **CURRENT)


@pytest.mark.parametrize(("site", "subject"), [("north", "P1"), ("North", "p1"), ("North", "p2")])
def test_nested_ids_spelt_another_way(site, subject):
    fit = qm.load(ROOT / "tests" / "saved" / "kinds_1" / "nested.json")
    history = {"site": ["north"], "id": ["p1"], "x": [0.0], "time": [0.0], "yes": [1], "count": [1]}
    with pytest.raises(ValueError, match="spell each id in one way"):
        fit.predict(history | {"site": [site], "id": [subject]}, history)


@cache
def two_events(kind):
    """Every third death becomes a second cause, or is also an event of a second kind."""
    other = PATIENTS["death"] * (PATIENTS["id"] % 3 == 0)
    first = PATIENTS if kind == "both events" else PATIENTS.assign(death=PATIENTS["death"] - other)
    second = PATIENTS.assign(death=other)[::-1][5:]
    if kind == "other times":
        second = second.assign(years=second["years"] + 1 - other)
    events = {"first": first, "second": second}
    return qm.fit_joint(
        {"outcome": qm.Submodel(LEVEL, VISITS, family="gaussian")}
        | {name: qm.Submodel(DEATH, table, **LOADINGS) for name, table in events.items()}
    )


def test_competing_risks_are_fitted_but_not_predicted(tmp_path):
    original = two_events("competing")
    original.save(tmp_path / "fit")
    refit = original.sensitivity({"first.trt": [0.0]}).fits[0]
    for fit in (original, refit, qm.load(tmp_path / "fit")):
        assert fit.converged
        for call in (
            lambda f: f.predict(NEW, submodel="first"),
            lambda f: f.predict(qm.Rows([1, 1], time=5.0), submodel="second"),
            lambda f: f.predict_interval(NEW, OWN, submodel="second"),
            lambda f: f.contrast(NEW, NEW.assign(trt=0), submodel="first"),
            lambda f: f.simulate({"outcome": OWN, "first": NEW}, rng=0),
            lambda f: plots.survival(f, NEW, time="years", submodel="first"),
        ):
            with pytest.raises(ValueError, match="are competing risks"):
                call(fit)
    died = {"outcome": OWN, "first": NEW.assign(years=2.5, death=1)}
    assert (original.predict(OWN, died) > original.predict(OWN, OWN)).all()


@pytest.mark.parametrize("kind", ["both events", "other times"])
def test_events_that_do_not_compete_are_predicted(kind):
    fit = two_events(kind)
    own = fit.submodels["second"]
    expected = np.exp(-(5**own.dispersion) * np.exp(sum(own.coef.values())))
    assert fit.predict(NEW, submodel="second", effects="zero") == pytest.approx([expected])


def test_competing_risks_in_a_released_file():
    fit = qm.load(ROOT / "tests" / "saved" / "kinds_1" / "competing_risks.json")
    with pytest.raises(ValueError, match="'death' and 'transplant' are competing risks"):
        fit.predict({"end": [2.0], "arm": ["a"]}, submodel="death")


def test_a_forgotten_submodel_is_named():
    fit = pbc_fit()
    rows = qm.Rows([1, 1], time=4.0, current=lambda t, _: qm.Rows(line(t), line(t)))
    for call in (
        lambda: fit.predict(NEW, OWN),
        lambda: fit.predict(rows),
        lambda: pbc_fit("weibull", "loadings").predict(qm.Rows([1, 1], time=4.0)),
        lambda: fit.predict(NEW.assign(year=1), kind="survival"),
        lambda: fit.predict_interval(NEW),
        lambda: fit.contrast(NEW, NEW),
        lambda: plots.survival(fit, NEW, time="years"),
    ):
        with pytest.raises(ValueError, match="pass submodel='event'"):
            call()
    for call in (
        lambda: fit.simulate(NEW, rng=0),
        lambda: fit.loglik_of(PATIENTS),
        lambda: fit.predict(OWN, PATIENTS),
    ):
        with pytest.raises(ValueError, match=r"a dict by submodel, such as \{'event': rows\}"):
            call()
    with pytest.raises(ValueError, match="no column 'year'"):
        fit.predict({"yaer": [1.0]})
