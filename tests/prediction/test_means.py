"""Means, linear predictors and category probabilities against brute-force integrals."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_oracles import log_cdf
from numpy.testing import assert_allclose, assert_array_equal
from oracles import KERNELS, differences, log_density, uniform_grid
from prediction.trials import clustered, line, shuffled
from scipy import special, stats

import quadmix as qm

NEW = pd.DataFrame(
    {"id": ["c7", "new", "c3", "c7", "unseen"], "x": [0.5, -1.0, 2.0, -0.3, 0.1], "n": 9, "y": 0}
).assign(shift=[0.1, 0, -0.2, 0.3, 0])


@cache
def fitted(family, link=None, effects=1, sd=None):
    data = clustered(family, link or "logit", sd or 1.0)
    response = "cbind(y, n - y)" if family == "binomial" else "y"
    formula = f"{response} ~ x + offset(shift) + ({'1 + x' if effects == 2 else '1'} | id)"
    options = {"zero_formula": "~ x"} if family.startswith("zero") else {}
    fixed = sd and {"sd[Intercept]": sd}
    return qm.fit(formula, data, family=family, link=link, fixed=fixed, workers=1, **options), data


class Oracle:
    def __init__(self, fit):
        self.fit, self.own, self.dispersion = fit, fit.submodels[""], fit.params.dispersion
        self.factor = np.linalg.cholesky(fit.random_cov + 1e-14 * np.eye(len(fit.random_cov)))

    def slopes(self, rows):
        return line(rows["x"])[:, : len(self.factor)] @ self.factor

    def eta(self, rows, u):
        coef = self.own.coef
        fixed = line(rows["x"]) @ [coef.get("Intercept", 0), coef["x"]] + rows["shift"].to_numpy()
        return fixed + u @ self.slopes(rows).T

    def zero(self, rows):
        coef = [*self.own.zero_coef.values()] or [-np.inf, 0]
        return special.expit(line(rows["x"]) @ coef)

    def log_density(self, rows, u, y=None):
        own, y = self.own, rows["y"].to_numpy() if y is None else y
        options = {"dispersion": self.dispersion, "thresholds": own.thresholds}
        options["zero_probability"] = self.zero(rows)
        if own.family == "binomial":
            options["trials"] = rows["n"].to_numpy()
        with np.errstate(all="ignore"):
            return log_density(own.family, own.link, y, self.eta(rows, u), **options)

    def given(self, row, u, kind):
        eta = self.eta(row, u)[:, 0]
        if kind == "link" or self.own.link == "identity":
            return eta
        if self.own.family == "ordinal":
            return np.exp(self.log_density(row, u, np.arange(1, len(self.own.thresholds) + 2)))
        if self.own.link == "log":
            return np.exp(eta) * (1 - self.zero(row))
        return np.exp(log_cdf(self.own.link, eta))

    def grid(self, row, past, tilt=0):
        def conditional(u):
            return self.log_density(past, u).sum(axis=1) + tilt * self.eta(row, u)[:, 0]

        return uniform_grid(conditional, np.vstack([self.slopes(row), self.slopes(past)]))

    def predict(self, new, history, kind=None):
        answers = []
        for k in range(len(new)):
            row = new.iloc[[k]]
            past = history[history["id"] == row["id"].item()]
            u, logs = self.grid(row, past)
            if self.own.link == "log" and kind is None:  # exp(eta) needs a grid of its own
                tilted = special.logsumexp(self.grid(row, past, 1)[1]) - special.logsumexp(logs)
                answers.append(np.exp(tilted) * (1 - self.zero(row).item()))
            else:
                answers.append(special.softmax(logs) @ self.given(row, u, kind))
        return np.array(answers)


def history_from(data):
    """Two training clusters, a short new one, and one that nobody asks about."""
    renamed = data[data["id"] == "c11"][:2].assign(id="new")
    return shuffled(pd.concat([data[data["id"].isin(["c3", "c7", "c9"])], renamed]))


CASES = [(family, link, 1, None) for family, link in KERNELS]
CASES += [(family, link, 1, 6.0) for family, link in KERNELS if family in ("bernoulli", "ordinal")]
CASES += [(family, "log", 1, 3.0) for family in ("poisson", "gamma", "zero_inflated_poisson")]
CASES += [("bernoulli", "logit", 2, None), ("negative_binomial", "log", 2, None)]
CASES += [("gaussian", "identity", 2, None), ("ordinal", "probit", 2, 4.0)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_predictions_are_the_integrals(case):
    fit, data = fitted(*case)
    oracle, history = Oracle(fit), history_from(data)
    tolerance = {"rtol": 1e-6} if case[1] == "log" else {"rtol": 0, "atol": 1e-6}
    assert_allclose(fit.predict(NEW.drop(columns="id")), oracle.predict(NEW, data[:0]), **tolerance)
    assert_allclose(fit.predict(NEW, history), oracle.predict(NEW, history), **tolerance)
    expected = oracle.predict(NEW, history, "link")
    assert_allclose(fit.predict(NEW, history, kind="link"), expected, rtol=0, atol=1e-6)
    assert_allclose(fit.fitted()[:2], oracle.predict(data[:2], data), **tolerance)
    zero = [oracle.given(NEW.iloc[[k]], np.zeros((1, case[2])), None)[0] for k in range(len(NEW))]
    assert_allclose(fit.predict(NEW, effects="zero"), zero, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize(("family", "link"), KERNELS)
def test_the_loglik_of_new_clusters(family, link):
    fit, data = fitted(family, link, 1, None)
    history, oracle = history_from(data), Oracle(fit)
    found = fit.loglik_of(history)
    expected = [special.logsumexp(oracle.grid(own[:1], own)[1]) for _, own in history.groupby("id")]
    assert found.groups.tolist() == ["c3", "c7", "c9", "new"]
    assert_allclose(found.per_cluster, expected, rtol=0, atol=1e-6)
    assert fit.loglik_of(data).total == pytest.approx(fit.loglik, abs=1e-3)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "ordinal"])
def test_a_row_does_not_depend_on_the_others_or_on_blocks(family, monkeypatch):
    fit, data = fitted(family, None, 2)
    new = pd.concat([data[:40], NEW.assign(x=NEW["x"] * 4)])
    together = fit.predict(new, data)
    apart = [fit.predict(new.iloc[[k]], data)[0] for k in range(len(new))]
    assert_allclose(together, apart, rtol=2e-7, atol=2e-7)
    monkeypatch.setattr("quadmix.prediction.batches.ClusterBatch.block_rows", 17)
    assert_allclose(fit.predict(new, data), together, rtol=1e-7, atol=1e-7)


def test_more_rows_than_a_block_keep_their_order():
    fit, data = fitted("gaussian", None, 2)
    picks = np.random.default_rng(0).integers(0, len(data), 40_000)
    assert_allclose(fit.predict(data.iloc[picks], data), fit.fitted()[picks], atol=1e-9)


def test_clusters_that_nobody_asks_about_are_not_integrated():
    fit, data = fitted("gaussian", None, 2)
    overflowing = data[:1].assign(id="other", y=1e200)
    assert_array_equal(fit.predict(NEW, pd.concat([data, overflowing])), fit.predict(NEW, data))


def test_every_container_gives_the_same():
    fit, data = fitted("binomial", None, 2)
    expected = fit.predict(NEW, data)
    for make in (pl.DataFrame, dict, lambda own: pd.DataFrame(own).convert_dtypes()):
        assert_array_equal(fit.predict(*(make(t.to_dict("list")) for t in (NEW, data))), expected)

    def rows(table, **more):
        x = line(table["x"])
        return qm.Rows(x, x, groups=table["id"], offset=table["shift"], **more)

    history = rows(data, y=data["y"], trials=data["n"])
    assert_allclose(fit.predict(rows(NEW), history), expected, rtol=1e-12)
    x = line(data["x"])
    options = {"family": "binomial", "trials": data["n"], "offset": data["shift"]}
    from_arrays = qm.Model(qm.Outcome(data["y"], x, x, data["id"], **options)).fit(workers=1)
    assert_allclose(from_arrays.predict(rows(NEW), history), expected, atol=1e-5)
    assert_allclose(from_arrays.fitted(), fit.fitted(), atol=1e-5)
    with pytest.raises(TypeError, match="Rows, not DataFrame"):
        from_arrays.predict(NEW)


def test_missing_values_never_shift_rows():
    fit, data = fitted("poisson")
    holed = data.assign(y=data["y"].where(data.index != 4))
    refit = qm.fit("y ~ x + offset(shift) + (1 | id)", holed, family="poisson")
    assert np.flatnonzero(np.isnan(refit.fitted())).tolist() == [4]
    assert np.flatnonzero(np.isnan(refit.residuals(draws=3))).tolist() == [4]
    assert_allclose(np.delete(refit.fitted(), 4), np.delete(refit.predict(holed, holed), 4), 1e-6)
    assert_array_equal(fit.predict(NEW, data[:0]), fit.predict(NEW))
    with pytest.raises(ValueError, match="'x' has a missing value at row 2"):
        fit.predict(NEW.assign(x=[0, 0, np.nan, 0, 0]))


@pytest.mark.parametrize(
    "response", ["word", "C(word, ref='no')", "I(word == 'yes')", "flag", "I(scale(y) > 0)"]
)
def test_a_history_need_not_have_every_level_of_the_response(response):
    _, data = fitted("bernoulli")
    data = data.assign(word=np.where(data["y"], "yes", "no"), flag=data["y"] == 1)
    fit, plain = (qm.fit(f"{y} ~ x + (1 | id)", data, family="bernoulli") for y in (response, "y"))
    for value in (0, 1):
        history = data[data["y"] == value]
        assert_allclose(fit.predict(NEW, history), plain.predict(NEW, history), rtol=1e-12)


def test_ordinal_labels_are_matched_by_value():
    fit, data = fitted("ordinal")
    names = np.array(["none", "mild", "fair", "bad", "awful"])
    history = data[data["y"] > 2]
    for labels in (10 * data["y"] - 5, pd.Categorical(names[data["y"] - 1], names)):
        coded = data.assign(y=labels)
        other = qm.fit("y ~ x + offset(shift) + (1 | id)", coded, family="ordinal")
        past = coded.loc[history.index].to_dict("list")
        assert_allclose(other.predict(NEW, past), fit.predict(NEW, history), rtol=1e-9)
        assert set(other.simulate(NEW, rng=0, draws=50).ravel()) == set(labels)
    with pytest.raises(ValueError, match="'worse' at row 0"):
        other.predict(NEW, history.assign(y="worse"))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"arm": "c"}, {}, "'arm' has the value 'c' at row 0"),
        ({"arm": 1.0}, {}, "'arm' was text"),
        ({"x": "1"}, {}, "'x' was numeric"),
        ({"x": True}, {}, "'x' was numeric"),
        ({"id": 7}, {"history": True}, "ids that cannot be compared"),
        ({}, {"kind": "probabilities"}, "kind, for the poisson family"),
        ({}, {"time": "x"}, "time= orders"),
        ({}, {"submodel": "event"}, "submodel must be"),
        ({}, {"effects": "mode"}, "effects must be"),
        ({}, {"effects": "zero", "history": True}, "leave one out"),
    ],
)
def test_bad_requests_are_explained(change, options, message):
    data = clustered("poisson").assign(arm=["a", "b"] * 150)
    fit = qm.fit("y ~ x + arm + (1 | id)", data, family="poisson")
    with pytest.raises((ValueError, TypeError), match=message):
        fit.predict(data.assign(**change), **options | {"history": options.get("history") and data})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"x": np.ones((2, 3))}, r"x has shape \(2, 3\)"),
        ({"x": np.ones((0, 2))}, r"x has shape \(0, 2\)"),
        ({"x": [[1, np.nan]]}, "x is nan in row 0, column 1"),
        ({"z": None}, "need z"),
        ({"inner_z": [1]}, "leave inner_z out"),
        ({"offset": None}, "has an offset"),
        ({"trials": 3}, "no trials"),
        ({"zero_x": [1]}, "no zero_x"),
        ({"since": 1.0}, "since belongs"),
        ({"current": print}, "current="),
    ],
)
def test_bad_rows_are_explained(rows, message):
    with pytest.raises(ValueError, match=message):
        fitted("poisson", None, 2)[0].predict(
            qm.Rows(**{"x": [1, 0], "z": [1, 0], "offset": 0} | rows)
        )


def probit_mean(estimates, rows):
    intercept, slope, sd = estimates
    eta = intercept + slope * rows["x"] + rows["shift"]
    return special.ndtr(eta.to_numpy() / np.sqrt(1 + sd**2))


def test_confidence_intervals_follow_the_delta_method():
    fit, _ = fitted("bernoulli", "probit")
    point = np.array([*fit.estimates.values()])
    slopes = differences(lambda at: special.logit(probit_mean(at, NEW)), point, 1e-4)
    p, se = probit_mean(point, NEW), np.sqrt(np.diag(slopes.T @ fit.cov @ slopes))
    ends = (special.expit(special.logit(p) + z * se) for z in stats.norm.interval(0.9))
    assert_allclose(fit.predict_interval(NEW, level=0.9), [p, p * (1 - p) * se, *ends], rtol=1e-4)


def test_the_interval_of_a_probability_that_rounds_to_one():
    fit, _ = fitted("bernoulli", "logit")
    x = np.array([60.0, 200.0, -200.0])
    found = fit.predict_interval({"x": x, "shift": 0 * x})
    assert found.estimate[1] == pytest.approx(1, abs=1e-15)
    # So far out, the log odds is the linear predictor drawn in by half the variance.
    slopes = np.column_stack([line(x), -np.sign(x) * fit.random_sd])
    centre = line(x) @ [*fit.coef.values()] - np.sign(x) * fit.random_sd**2 / 2
    half = 1.959964 * np.sqrt(np.diag(slopes @ fit.cov @ slopes.T))
    assert_allclose(found.lower, special.expit(centre - half), rtol=1e-3)
    assert_allclose(found.upper, special.expit(centre + half), rtol=1e-3)


def test_intervals_under_the_log_link_and_for_categories():
    fit, _ = fitted("poisson")
    slopes = np.column_stack([line(NEW["x"]), np.full(len(NEW), fit.random_sd[0])])
    found, se = fit.predict_interval(NEW), np.sqrt(np.diag(slopes @ fit.cov @ slopes.T))
    assert_allclose(found.upper, found.estimate * np.exp(1.959964 * se), rtol=1e-5)
    fit, _ = fitted("ordinal", "probit")

    def categories(at):  # the slope, the thresholds, the SD
        gaps = at[1:-1] - (at[0] * NEW["x"] + NEW["shift"]).to_numpy()[:, None]
        return np.diff(special.ndtr(gaps / np.sqrt(1 + at[-1] ** 2)), prepend=0, append=1)

    slopes = differences(categories, np.array([*fit.estimates.values()]), 1e-4)
    se = np.sqrt(np.einsum("irk,ij,jrk->rk", slopes, fit.cov, slopes))
    assert_allclose(fit.predict_interval(NEW).sd, se, rtol=1e-3)
    assert_allclose(fit.contrast(NEW[:1], NEW[:1]).se, np.zeros(5))


def test_a_contrast_and_its_standard_error():
    fit, data = fitted("bernoulli", "probit")
    on, off, point = data.assign(x=1.0), data.assign(x=0.0), np.array([*fit.estimates.values()])

    def difference(at):
        return (probit_mean(at, on) - probit_mean(at, off)).mean()

    slopes, found = differences(difference, point, 1e-4), fit.contrast(on, off)
    estimate, se = difference(point), np.sqrt(slopes @ fit.cov @ slopes)
    assert found.estimate == pytest.approx(estimate, abs=1e-6)
    expected = se, *stats.norm.interval(0.95, estimate, se), 2 * stats.norm.sf(estimate / se)
    assert_allclose(found[1:], expected, rtol=1e-3)


def test_intervals_for_a_cluster_and_for_a_response():
    fit, data = fitted("gaussian", None, 2)
    new, z = NEW[:1], line(data.loc[data["id"] == "c7", "x"])
    cov = np.linalg.inv(np.linalg.inv(fit.random_cov) + z.T @ z / fit.dispersion**2)
    for history, own in ((data, cov), (None, fit.random_cov)):
        for of, noise in (("cluster", 0), ("response", fit.dispersion)):
            sd = np.sqrt([1, 0.5] @ own @ [1, 0.5] + noise**2)
            found = fit.predict_interval(new, history, of=of, draws=40_000)
            ends = (np.ravel(found[2:]) - found.estimate) / sd
            assert_allclose([found.sd[0] / sd, *ends], [1, -1.96, 1.96], atol=0.05)
    fit, data = fitted("binomial")
    counts = fit.predict_interval(NEW, data, of="response")
    assert_allclose(counts.estimate, 9 * fit.predict(NEW, data), rtol=1e-6)
    assert ((counts.lower < counts.estimate) & (counts.estimate < counts.upper)).all()


@pytest.mark.parametrize(("family", "link"), KERNELS)
def test_simulated_responses_have_the_predicted_mean(family, link):
    fit, data = fitted(family, link, 1, None)
    for history in (None, data):
        draws = fit.simulate(NEW, history, rng=1, draws=4000) / (9 if family == "binomial" else 1)
        if family == "ordinal":
            draws = draws[..., None] == np.arange(1, 6)
        errors = draws.mean(axis=0) - fit.predict(NEW, history)
        assert (abs(errors) < 4.5 * draws.std(axis=0) / np.sqrt(4000) + 1e-3).all()
    assert_array_equal(*(fit.simulate(NEW, data, rng=2) for _ in range(2)))
    assert fit.simulate(NEW, rng=2).shape == (5,)


def test_rows_with_one_id_share_their_effects():
    fit, _ = fitted("gaussian", None, 2)
    z, same = line(NEW["x"]), np.equal.outer(*[NEW["id"].to_numpy()] * 2)
    expected = same * (z @ fit.random_cov @ z.T) + fit.dispersion**2 * np.eye(5)
    scale = np.sqrt(np.outer(*[expected.diagonal()] * 2))
    found = np.cov(fit.simulate(NEW, rng=0, draws=40_000).T)
    assert_allclose(found / scale, expected / scale, atol=0.025)


def test_draws_follow_a_skewed_posterior():
    fit, data = fitted("bernoulli", "logit", 1, 6.0)
    oracle, history = Oracle(fit), data[:8].assign(id="c7", y=1)
    u, logs = oracle.grid(NEW[:1], history)
    weights = special.softmax(logs)
    found = fit.predict_interval(NEW[:1], history, of="cluster", kind="link", draws=40_000)
    below = np.interp(found[2:], oracle.eta(NEW[:1], u)[:, 0], weights.cumsum() - weights / 2)
    assert_allclose(below.ravel(), [0.025, 0.975], atol=0.004)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "ordinal", "binomial"])
def test_residuals_are_uniform_under_the_model(family):
    assert stats.kstest(fitted(family, None, 2)[0].residuals(), "uniform").pvalue > 0.01


def test_residuals_show_a_wrong_family():
    data = clustered("poisson")
    data["y"] = np.random.default_rng(0).negative_binomial(0.5, 0.05, len(data))
    residuals = qm.fit("y ~ x + (1 | id)", data, family="poisson").residuals()
    assert stats.kstest(residuals, "uniform").pvalue < 1e-6
