"""Prediction, simulation and saving with two nested levels."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import draw, log_density
from prediction.trials import line, shuffled
from scipy import special, stats

import quadmix as qm

# Known classes, a new class in a known school, and a new school.
NEW = pd.DataFrame({"school": [1, 0, 1, 77, 1], "room": list("baZab"), "x": [0.5, 1, -1, 0, -0.4]})
THRESHOLDS = np.array([-1.0, 0.8])


@cache
def fitted(family, terms="(1 | school/room)"):
    rng = np.random.default_rng(3)
    school, room = np.repeat(np.arange(14), 12), np.repeat(np.arange(42), 4)
    x = rng.uniform(-1, 1, len(room))
    eta = 0.5 * x + rng.normal(size=14)[school] * (1 + x) + 1.2 * rng.normal(size=42)[room]
    y = draw(rng, family, "logit", eta, dispersion=0.5, thresholds=THRESHOLDS)
    rooms = np.array(list("abc"))[room % 3]
    data = shuffled(pd.DataFrame({"y": y, "x": x, "school": school, "room": rooms}))
    return qm.fit(f"y ~ x + {terms}", data, family=family, workers=1), data


def brute_force(fit, row, history, given):
    axis, own = np.arange(-9, 9, 0.1), fit.submodels[""]
    prior, (outer, inner) = stats.norm.pdf(axis), fit.random_sd
    level = own.coef.get("Intercept", 0) + outer * axis[:, None] + inner * axis

    def likelihood(rows):
        eta = level[..., None] + own.coef["x"] * rows["x"].to_numpy()
        y = rows["y"].to_numpy()
        return np.exp(log_density(own.family, own.link, y, eta, thresholds=own.thresholds).sum(-1))

    school = history[history["school"] == row.school]
    weights = prior[:, None] * prior * likelihood(school[school["room"] == row.room])
    for _, rows in school[school["room"] != row.room].groupby("room"):
        weights *= (likelihood(rows) @ prior)[:, None]
    return np.tensordot(weights, given(level + own.coef["x"] * row.x), 2) / weights.sum()


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "ordinal"])
def test_predictions_are_the_integrals(family):
    fit, data = fitted(family)

    def categories(eta):
        return np.diff(special.expit(fit.thresholds - eta[..., None]), prepend=0, append=1)

    mean = {"bernoulli": special.expit, "poisson": np.exp, "ordinal": categories}[family]
    for kind, given in ((None, mean), ("link", np.asarray)):
        for history in (data, data[:0]):
            expected = [brute_force(fit, row, history, given) for row in NEW.itertuples()]
            assert_allclose(fit.predict(NEW, history, kind=kind), expected, rtol=1e-6, atol=1e-6)
    assert_allclose(fit.fitted()[:9], fit.predict(data[:9], data), rtol=1e-6, atol=1e-6)
    assert fit.loglik_of(data).total == pytest.approx(fit.loglik, abs=1e-3)


def test_gaussian_predictions_and_draws_have_the_closed_form():
    fit, data = fitted("gaussian", "(1 + x | school) + (1 | school:room)")
    rows, n = pd.concat([NEW, data]), len(NEW)
    school, room = (np.equal.outer(*[rows[name].to_numpy()] * 2) for name in ("school", "room"))
    z, cov = line(rows["x"]), fit.random_cov
    joint = school * (z @ cov[:2, :2] @ z.T + room * cov[2, 2])
    joint += fit.dispersion**2 * np.eye(len(rows))
    prior, gain = z @ [*fit.coef.values()], np.linalg.solve(joint[n:, n:], joint[n:, :n]).T
    mean, spread = prior[:n] + gain @ (data["y"] - prior[n:]), joint[:n, :n] - gain @ joint[n:, :n]
    assert_allclose(fit.predict(NEW, data), mean, rtol=0, atol=1e-6)
    for history, centre, expected in ((data, mean, spread), (None, prior[:n], joint[:n, :n])):
        sd = np.sqrt(expected.diagonal())
        draws = (fit.simulate(NEW, history, rng=0, draws=8000) - centre) / sd
        assert_allclose(draws.T @ draws / 8000, expected / np.outer(sd, sd), atol=0.06)
    assert stats.kstest(fit.residuals(), "uniform").pvalue > 0.01


def test_blocks_keep_schools_whole(monkeypatch):
    fit, data = fitted("bernoulli")
    monkeypatch.setattr("quadmix.prediction.batches.ClusterBatch.block_rows", 20)
    assert_allclose(fit.predict(data[:30], data), fit.fitted()[:30], rtol=0, atol=1e-6)


def test_arrays_intervals_and_saving(tmp_path):
    fit, data = fitted("bernoulli")
    expected = fit.predict(NEW, data)

    def rows(table, y=None):
        return qm.Rows(line(table["x"]), y=y, groups=table["school"], inner_groups=table["room"])

    assert_allclose(fit.predict(rows(NEW), rows(data, data["y"])), expected, rtol=1e-12)
    fit.save(tmp_path / "fit.json")
    assert_array_equal(qm.load(tmp_path / "fit.json").predict(NEW, data), expected)
    for of in ("estimate", "cluster"):
        found = fit.predict_interval(NEW, data, of=of, draws=400)
        assert ((found.lower < expected) & (expected < found.upper)).all()
    with pytest.raises(ValueError, match="groups and inner_groups"):
        fit.predict(qm.Rows([1, 0], groups=[1]), rows(data, data["y"]))
