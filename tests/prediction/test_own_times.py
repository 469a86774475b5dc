"""A current value that jumps or bends at a subject's own times, against integrals split by hand."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from prediction.trials import (
    gaussian_posterior,
    joint_fit,
    log_baseline,
    log_survival,
    shuffled,
    spline_knots,
)
from saved_files import write_with_checksum
from scipy import interpolate, special

import quadmix as qm

SPLINE = interpolate.BSpline([-2] * 2 + [0] + [1.5] * 2, np.eye(3)[:, 1:], 1)
# R's ns() has these values at the knots -1, 0 and 1.
NATURAL = interpolate.CubicSpline(
    [-1, 0, 1],
    [[0, 0], [0.566262844046137, -0.210841896030758], [0.344096917428927, 0.770602055047382]],
    bc_type="natural",
)


def natural_spline(x):
    inside = np.clip(x, -1, 1)
    return NATURAL(inside) + (x - inside)[:, None] * NATURAL(inside, 1)


# Each term, its columns as a function of the time t and the subject's switch s, and its breaks.
TERMS = {
    "I(t > s)": (lambda t, s: t > s, lambda s: [s]),
    "I((t - s) * (t > s))": (lambda t, s: np.maximum(t - s, 0), lambda s: [s]),
    "abs(t - s)": (lambda t, s: abs(t - s), lambda s: [s]),
    "sqrt(abs(t - s))": (lambda t, s: np.sqrt(abs(t - s)), lambda s: [s]),
    "round(t - s)": (lambda t, s: np.round(t - s), lambda s: s + np.arange(-9.5, 9)),
    "ns(t - s, knots=[0], lower_bound=-1, upper_bound=1)": (
        lambda t, s: natural_spline(t - s),
        lambda s: [s - 1, s, s + 1],
    ),
    "I((s + t) / 2 >= 2)": (lambda t, s: s + t >= 4, lambda s: [4 - s]),
    "I(log1p(t) > s / 2)": (lambda t, s: np.log1p(t) > s / 2, lambda s: [np.expm1(s / 2)]),
    "I((t > s) & (t < s + 0.1))": (lambda t, s: (t > s) & (t < s + 0.1), lambda s: [s, s + 0.1]),
    "bs(t - s, degree=1, knots=[0], lower_bound=-2, upper_bound=1.5, extrapolation='clip')": (
        lambda t, s: SPLINE(np.clip(t - s, -2, 1.5)),
        lambda s: [s - 2, s, s + 1.5],
    ),
    "I(t * (t > 6) + (t > 2))": (lambda t, s: t * (t > 6) + (t > 2), lambda s: [2, 6]),
    "sqrt(abs(t - 2))": (lambda t, s: np.sqrt(abs(t - 2)), lambda s: [2]),
}
# Too brief for any visit to fall in, so these can only be offsets.
PULSES = {
    "I((t - s)^2 < 1e-6)": (lambda t, s: (t - s) ** 2 < 1e-6, lambda s: [s - 1e-3, s + 1e-3]),
    "I(abs(t - s) < 1e-3)": (lambda t, s: abs(t - s) < 1e-3, lambda s: [s - 1e-3, s + 1e-3]),
}
JUMP = "I(t > s)"


class Study:
    """A joint fit with one of those terms, as a "fixed" one, a "random" one or an "offset"."""

    def __init__(self, term, family, role):
        (self.shape, self.breaks), self.role = (TERMS | PULSES)[term], role
        rng, count, grid = np.random.default_rng(2), 60, np.linspace(0, 4, 801)
        switch, b = rng.uniform(0.3, 3.5, count), rng.normal(size=(count, 2))
        change = np.array([self.columns(grid, s).sum(axis=1) for s in switch])
        change *= 1 if role == "offset" else -0.8 + 0.6 * b[:, 1:] * (role == "random")
        paths = 0.8 * b[:, :1] + 0.2 * grid + change
        hazards = (np.exp(0.8 * paths[:, 1:] - 1.2) * np.diff(grid)).cumsum(axis=1)
        ends = np.minimum((hazards < rng.exponential(size=(count, 1))).sum(axis=1) + 1, 800)
        people = pd.DataFrame({"id": range(count), "s": switch, "end": grid[ends]})
        who, when = np.nonzero((np.arange(801) <= ends[:, None]) & (np.arange(801) % 50 == 0))
        visits = {"id": who, "s": switch[who], "t": grid[when]}
        self.visits = shuffled(pd.DataFrame(visits).assign(y=rng.normal(paths[who, when], 0.4)))
        self.people = shuffled(people.assign(died=ends < 800))
        formula = {
            "fixed": f"y ~ t + {term} + (1 | id)",
            "random": f"y ~ t + {term} + (1 + {term} | id)",
            "offset": f"y ~ t + offset({term}) + (1 | id)",
        }[role]
        options = {"family": family, "association": "current_value", "time": "t"}
        self.fit = joint_fit(self.visits, formula, "Surv(end, died) ~ 1", self.people, **options)
        spline = family == "spline_hazard"
        self.knots = spline_knots(self.people["end"], self.people["died"]) if spline else []

    def columns(self, t, s):
        return np.column_stack([self.shape(t, s)]).astype(float)

    def rows(self, t, s, y=None):
        term, ones = self.columns(t, s), np.ones(len(t))
        z = np.column_stack([ones, term]) if self.role == "random" else ones[:, None]
        if self.role == "offset":
            return qm.Rows(np.column_stack([ones, t]), z, y, offset=term[:, 0])
        return qm.Rows(np.column_stack([ones, t, term]), z, y)

    def log_likelihood(self, id, s, time, died=False):
        own, event = self.visits[self.visits["id"] == id], self.fit.submodels["event"]
        beta = [*self.fit.submodels["outcome"].coef.values()]

        def mean_and_z(times):
            rows = self.rows(times, s)
            return rows.x @ beta + (0 if rows.offset is None else rows.offset), rows.z

        seen = own["y"].to_numpy(), *mean_and_z(own["t"].to_numpy())
        b, logs = gaussian_posterior(self.fit, *seen, 0.4 if len(own) else 0.2, 6.4)

        def log_hazard(times):
            mean, z = mean_and_z(times)
            baseline = event.coef["Intercept"] + log_baseline(event, times, self.knots)
            return baseline + event.alpha * (mean + b @ z.T)

        logs += log_survival(log_hazard, time, [*self.breaks(s), *self.knots])
        return special.logsumexp(logs + log_hazard(np.array([time]))[:, 0] if died else logs)

    def survival(self, new):
        """Given the visits, of those who have any."""
        expected = []
        for row in new.itertuples():
            since = self.visits.loc[self.visits["id"] == row.id, "t"].to_numpy().max(initial=0)
            ahead, now = (self.log_likelihood(row.id, row.s, time) for time in (row.end, since))
            expected.append(np.exp(ahead - now))
        return expected

    @property
    def new(self):
        strangers = pd.DataFrame({"id": [-1, -2, -3, -4], "s": [0, 2.1, 4.4, 9], "end": 7.0})
        return pd.concat([self.people[:4].assign(end=6.5), strangers])[["id", "s", "end"]]


@cache
def study(term, family="weibull", role="fixed"):
    return Study(term, family, role)


MODELS = [
    *((term, "weibull", "fixed") for term in TERMS),
    *((term, "weibull", "offset") for term in PULSES),
    (JUMP, "weibull", "random"),
    (JUMP, "spline_hazard", "fixed"),
    ("abs(t - s)", "spline_hazard", "offset"),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_fits_and_predictions_are_split_at_each_subjects_times(model):
    own = study(*model)
    people = own.people.itertuples()
    total = sum(own.log_likelihood(each.id, each.s, each.end, each.died) for each in people)
    assert own.fit.converged
    assert own.fit.loglik == pytest.approx(total, abs=1e-3)
    everything = {"outcome": own.visits, "event": own.people}
    assert own.fit.loglik_of(everything, tol=1e-7).total == pytest.approx(total, abs=1e-5)
    found = own.fit.predict(own.new, own.visits, submodel="event")
    assert_allclose(found, own.survival(own.new), rtol=0, atol=1e-6)


@pytest.mark.parametrize("model", [each for each in MODELS if each[0] not in PULSES], ids=str)
def test_the_function_of_rows_is_searched_for_breaks(model):
    own = study(*model)
    new = own.new[4:]
    switches = new["s"].to_numpy()
    rows = qm.Rows(np.ones(4), time=new["end"], current=lambda t, k: own.rows(t, switches[k]))
    assert_allclose(own.fit.predict(rows, submodel="event"), own.survival(new), rtol=0, atol=1e-6)


def test_rows_with_a_history_and_with_stated_breaks():
    own = study("I(abs(t - s) < 1e-3)", "weibull", "offset")
    new = own.new[:1]
    s, visits = new["s"].item(), own.visits[own.visits["id"] == new["id"].item()]
    history = own.rows(visits["t"].to_numpy(), s, visits["y"])
    rows = qm.Rows([1], time=6.5, since=visits["t"].max(), current=lambda t, _: own.rows(t, s))
    rows.breaks = own.breaks(s)
    found = own.fit.predict(rows, history, submodel="event")
    assert_allclose(found, own.survival(new), rtol=0, atol=1e-6)
    rows.breaks = np.ones((3, 2))
    with pytest.raises(ValueError, match=r"breaks has shape \(3, 2\)"):
        own.fit.predict(rows, history, submodel="event")
    with pytest.raises(ValueError, match="breaks belongs to a survival outcome"):
        own.fit.predict(qm.Rows([1, 0], offset=0, breaks=[1.0]))


def test_a_covariate_that_the_function_of_rows_switches():
    own = study(JUMP)
    visits = own.visits.assign(s=own.visits["s"] > 2).astype({"s": float})
    options = {"family": "weibull", "association": "current_value", "time": "t"}
    people = own.people.drop(columns="s")
    fit = joint_fit(visits, "y ~ t + s + (1 | id)", "Surv(end, died) ~ 1", people, **options)
    event, beta = fit.submodels["event"], [*fit.submodels["outcome"].coef.values()]

    def log_hazard(t):
        current = own.rows(t, 2.97).x @ beta
        return event.coef["Intercept"] + log_baseline(event, t, []) + event.alpha * current

    rows = qm.Rows([1], time=3.0, current=lambda t, _: own.rows(t, 2.97))
    found = fit.predict(rows, submodel="event", effects="zero")
    assert found == pytest.approx([np.exp(log_survival(log_hazard, 3, [2.97]))], abs=1e-6)


def test_a_function_that_never_settles_is_refused():
    own, rng = study(JUMP), np.random.default_rng(0)
    rows = qm.Rows([1], time=3.0, current=lambda t, _: own.rows(t, rng.uniform(0, 3, len(t))))
    with pytest.raises(ValueError, match="more than 1,000 times"):
        own.fit.predict(rows, submodel="event")


def test_simulation_and_intervals_across_a_jump():
    own = study(JUMP)
    new = pd.DataFrame({"id": -1, "s": 1.3, "end": [1.0, 1.5, 4.0]})
    expected = own.survival(new)
    band = own.fit.predict_interval(new, submodel="event")
    assert_allclose(band.estimate, expected, rtol=0, atol=1e-6)
    # A time is drawn where the cumulative hazard reaches an exponential draw; the seed gives both.
    event, beta = own.fit.submodels["event"], [*own.fit.submodels["outcome"].coef.values()]
    rng = np.random.default_rng(0)
    effects, budgets = own.fit.random_sd * rng.standard_normal(20), rng.exponential(size=20)
    times, died = own.fit.simulate({"event": new[2:]}, rng=0, draws=20)["event"][:, 0].T
    for effect, budget, time in zip(
        *(each[died == 1] for each in (effects, budgets, times)), strict=True
    ):

        def log_hazard(t, effect=effect):
            current = own.rows(t, 1.3).x @ beta + effect
            return event.coef["Intercept"] + log_baseline(event, t, []) + event.alpha * current

        assert -log_survival(log_hazard, time, [1.3]) == pytest.approx(budget, abs=1e-6)
    assert (times[died == 1] > 1.3).any()


@pytest.mark.parametrize("term", [JUMP, "I(t * (t > 6) + (t > 2))"])
def test_after_loading_even_a_file_whose_times_were_never_searched(term, tmp_path):
    own, path = study(term), tmp_path / "fit.json"
    own.fit.save(path)
    expected = own.survival(own.new)
    for _ in range(2):
        found = qm.load(path).predict(own.new, own.visits, submodel="event")
        assert_allclose(found, expected, rtol=0, atol=1e-6)
        document = json.loads(path.read_text())
        document["content"]["model"]["outcomes"][1]["time_rule"]["searched"] = 0
        write_with_checksum(document, path)
