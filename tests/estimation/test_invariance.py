import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import assert_same_fit, fit, fit_case, panel

import quadmix as qm

FAMILIES = ["bernoulli", "negative_binomial", "gaussian", "ordinal"]
DATA = panel(1, clusters=60, slope_sd=1.0)
FORMULA = "{} ~ time * arm + x + (1 + time | id)"
RECODINGS = {
    "shuffled": lambda data: data.sample(frac=1, random_state=0),
    "renamed": lambda data: data.assign(id=[f"p{(7 * k) % 61}" for k in data.id]),
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "dict": lambda data: data.to_dict("list"),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("recoding", RECODINGS)
def test_the_form_of_the_data_changes_nothing(family, recoding):
    formula = FORMULA.format(family)
    assert_same_fit(fit(formula, RECODINGS[recoding](DATA), family), fit(formula, DATA, family))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("order", ["auto", 1, 5])
@pytest.mark.parametrize(("origin", "unit"), [(0, 3.15e7), (2020, 1), (1.7e9, 3.15e7), (0, 1e-9)])
def test_seconds_and_calendar_years_change_nothing(family, order, origin, unit):
    formula = FORMULA.format(family)
    expected = fit(formula, DATA, family, order=order)
    found = fit(formula, DATA.assign(time=origin + unit * DATA.time), family, order=order)
    assert_same_fit(found, expected, ["x"])
    assert found.boundary == ()
    for name in ("time", "time:arm", "sd[time]"):
        error = expected.se[name]
        assert unit * found.estimates[name] == pytest.approx(
            expected.estimates[name], abs=0.01 * error
        )
        assert unit * found.se[name] == pytest.approx(error, rel=0.005)


@pytest.mark.parametrize("family", FAMILIES)
def test_calendar_years_change_no_profile_or_held_fit_of_a_slope(family):
    formula, years = f"{family} ~ x + time + (1 + time | id)", DATA.assign(time=DATA.time + 2020)
    for options in (
        {"fixed": {"sd[time]": 0.4}},
        {"fixed": {"time": 1}},
        {"start": {"sd[time]": 3}},
        {},
    ):
        found, expected = (fit(formula, data, family, **options) for data in (years, DATA))
        assert_same_fit(found, expected, ["x"])
    ends = [each.confint("sd[time]", method="profile")["sd[time]"] for each in (found, expected)]
    assert ends[0] == pytest.approx(ends[1], abs=2e-3)


@pytest.mark.parametrize(("origin", "unit"), [(1e8, 1), (0, 1e-12), (0, 1e12)])
def test_the_units_of_a_gaussian_response_change_nothing(origin, unit):
    formula = FORMULA.format("gaussian")
    expected = fit(formula, DATA, "gaussian")
    found = fit(formula, DATA.assign(gaussian=origin + unit * DATA.gaussian), "gaussian")
    assert found.loglik + len(DATA) * np.log(unit) == pytest.approx(expected.loglik, abs=1e-4)
    assert found.se["x"] / unit == pytest.approx(expected.se["x"], rel=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("se", ["information", "sandwich"])
def test_a_weight_is_a_number_of_copies(family, se):
    formula, data = FORMULA.format(family), DATA.assign(copies=DATA.id % 3)
    twice = data[data.copies == 2]
    copied = pd.concat([data[data.copies > 0], twice.assign(id=twice.id + 1000)])
    found, expected = (
        fit(formula, data, family, weights="copies", weighting="frequency", se=se),
        fit(formula, copied, family, se=se),
    )
    assert found.boundary == expected.boundary
    assert_same_fit(found, expected, [n for n in expected.names if n not in expected.boundary])
    assert found.bic == pytest.approx(expected.bic, abs=1e-3)


def test_equal_weights_leave_the_estimates():
    formula = FORMULA.format("bernoulli")
    found = fit(formula, DATA.assign(w=2), "bernoulli", weights="w", weighting="frequency")
    assert found.estimates == pytest.approx(fit(formula, DATA, "bernoulli").estimates, abs=1e-3)


def test_rows_with_missing_values_are_dropped_and_counted():
    formula, holed = FORMULA.format("poisson"), DATA.assign(x=DATA.x.mask(DATA.index % 9 == 0))
    found = fit(formula, holed, "poisson")
    assert_same_fit(found, fit(formula, holed.dropna(), "poisson"))
    assert (found.n_dropped, found.n_rows) == (40, 320)
    assert "Dropped for missing values: 40 rows" in str(found.summary())


@pytest.mark.parametrize("name", ["toenail_slope", "verbagg_three_effects", "grouseticks_nested"])
def test_any_number_of_workers_gives_the_same_bits(name):
    alone, shared = fit_case(name), fit_case(name, workers=3)
    assert (shared.loglik, shared.estimates) == (alone.loglik, alone.estimates)
    np.testing.assert_array_equal(shared.cov, alone.cov)


def test_another_thread_runs_during_a_fit():
    data = panel(clusters=6000).assign(Intercept=1.0)
    x = data[["Intercept", "time"]]
    model = qm.Model(qm.Outcome(data.bernoulli, x, x, data.id, family="bernoulli"))
    thread = threading.Thread(target=model.fit, kwargs={"workers": 1})
    ticks = [time.perf_counter()]
    thread.start()
    while thread.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    assert len(ticks) > 20
    assert np.diff(ticks).max() < 0.5 * (ticks[-1] - ticks[0])
