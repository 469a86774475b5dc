"""Effects, predictions and draws of crossed fits, against dense matrices and brute force."""

from functools import cache

import numpy as np
import oracles
import pandas as pd
import pytest
from crossed_samples import CROSSED, TwoItems, pupils, random_covariance, ratings
from numpy.testing import assert_allclose, assert_array_equal
from samples import fit, panel
from scipy import stats
from scipy.special import expit

import quadmix as qm

# Subjects from 20 and items from 2 are new.
NEW = pd.DataFrame(
    {"subject": [3, 3, 7, 20, 21, 20], "item": [0, 5, 1, 1, 5, 6], "x": np.linspace(-1, 1, 6)}
)
INVERSE_LINKS = {"bernoulli": expit, "poisson": np.exp}


@cache
def two_items(family):
    data = ratings(3, subjects=20, items=2, rows=60, sds=(1.5, 1))
    held = {"sd[Intercept | subject]": 1.5, "sd[Intercept | item]": 1.0}
    found = fit(CROSSED.format(family), data, family, fixed=held)
    options = {"thresholds": np.array(found.thresholds)} if family == "ordinal" else {}
    return found, data, TwoItems(found, data, family, **options)


@cache
def gaussian():
    data = ratings(2, subjects=20, items=5, rows=150, slope_sd=0.6)
    return fit("gaussian ~ x + (1 + x | subject) + (1 + x | item)", data, "gaussian"), data


@pytest.mark.parametrize("family", INVERSE_LINKS)
def test_means_for_known_new_and_mixed_levels(family):
    (found, data, truth), inverse = two_items(family), INVERSE_LINKS[family]
    for kind, function in (("mean", inverse), ("link", np.positive)):
        means, squares = (
            np.array(
                [
                    truth.mean(lambda eta, k=k, f=function: f(eta) ** k, row)
                    for row in NEW.itertuples()
                ]
            )
            for k in (1, 2)
        )
        predicted = found.predict(NEW, "training", kind=kind)
        assert (abs(predicted - means) < 0.03 * np.sqrt(squares - means**2)).all()
        assert_allclose(found.predict(NEW, data, kind=kind), predicted, rtol=1e-9)
    assert_allclose(found.predict(NEW)[4:], found.predict(NEW, "training")[4:], rtol=2e-4)
    assert_allclose(found.fitted(), found.predict(data, "training"), rtol=1e-6)


def test_category_probabilities():
    found, _, truth = two_items("ordinal")
    expected = [
        [truth.mean(lambda eta, y=y: np.exp(truth.log_density(y, eta)), row) for y in (1, 2, 3, 4)]
        for row in NEW[:4].itertuples()
    ]
    assert_allclose(found.predict(NEW[:4], "training"), expected, atol=0.005)


@pytest.mark.parametrize("family", INVERSE_LINKS)
def test_each_groupings_effects(family):
    found, _, truth = two_items(family)
    laws = {
        "item": (truth.items.T, truth.item_weights),
        "subject": (truth.subjects, truth.weights.sum(axis=1)),
    }
    for grouping, (values, weights) in laws.items():
        table, means = found.random_effects(grouping), (values * weights).sum(axis=1)
        sds = np.sqrt((values**2 * weights).sum(axis=1) - means**2)
        assert table.index.tolist() == list(range(len(means)))
        assert (abs(table["mean"].squeeze(axis=1) - means) < 0.03 * sds).all()
        assert_allclose(table["sd"].squeeze(axis=1), sds, rtol=0.04)
        assert (abs(table["mode"].squeeze(axis=1) - means) < 0.5 * sds).all()


def test_gaussian_effects_are_lme4s():
    data, expected = (
        pd.read_csv(oracles.REFERENCE / "data" / f"reading{k}.csv") for k in ("", "_effects")
    )
    found = fit("y ~ x + native + (1 + x | subject) + (1 + x | item)", data, "gaussian", reml=True)
    for (grouping, effect), rows in expected.groupby(["grouping", "effect"]):
        table, name = found.random_effects(grouping).loc[rows["id"]], f"{effect} | {grouping}"
        for column in ("mean", "mode", "sd"):
            assert_allclose(
                table[column, name], rows["sd" if column == "sd" else "mean"], atol=1e-3
            )


@pytest.mark.parametrize("informed", [False, True])
def test_gaussian_predictions_and_draws_have_the_normal_law(informed):
    found, data = gaussian()
    centre, spread = (found.predict(NEW), random_covariance(found, NEW))
    if informed:
        total = random_covariance(found, data) + found.dispersion**2 * np.eye(len(data))
        gain = np.linalg.solve(total, random_covariance(found, data, NEW)).T
        centre = centre + gain @ (data.gaussian - found.predict(data))
        spread = spread - gain @ random_covariance(found, data, NEW)
    history = "training" if informed else None
    assert_allclose(found.predict(NEW, history), centre, atol=1e-9)
    interval = found.predict_interval(NEW, history, of="cluster")
    assert_allclose(interval.sd, np.sqrt(spread.diagonal()), rtol=0.05)
    spread = spread + found.dispersion**2 * np.eye(len(NEW))
    sd = np.sqrt(spread.diagonal())
    draws = (found.simulate(NEW, history, rng=0, draws=8000) - centre) / sd
    assert_allclose(draws.T @ draws / 8000, spread / np.outer(sd, sd), atol=0.06)


def test_binary_draws_and_intervals_follow_the_posterior():
    found, _, truth = two_items("bernoulli")
    means, squares = (
        np.array([truth.mean(lambda eta, k=k: expit(eta) ** k, row) for row in NEW.itertuples()])
        for k in (1, 2)
    )
    assert_allclose(
        found.simulate(NEW, "training", rng=0, draws=6000).mean(axis=0), means, atol=0.025
    )
    interval = found.predict_interval(NEW, "training", of="cluster")
    assert_allclose(interval.sd, np.sqrt(squares - means**2), rtol=0.06)


def test_an_estimates_interval_has_the_slopes_of_brute_force():
    found, data, _ = two_items("bernoulli")

    def predicted(shift):
        moved = {
            name: found.estimates[name] + own
            for name, own in zip(found.names, [*shift, 0, 0], strict=True)
        }
        truth = TwoItems(type("Moved", (), {"estimates": moved}), data, "bernoulli")
        return np.array([truth.mean(expit, row) for row in NEW[[True, False] * 3].itertuples()])

    root = np.linalg.cholesky(found.cov[:2, :2])
    slopes = [(predicted(0.05 * own) - predicted(-0.05 * own)) / 0.1 for own in root.T]
    interval = found.predict_interval(NEW[::2], "training")
    assert_allclose(interval.sd, np.linalg.norm(slopes, axis=0), rtol=0.05)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "ordinal"])
def test_residuals_are_uniform_and_new_data_have_the_fits_likelihood(family):
    data = ratings(8, rows=600)
    found = fit(CROSSED.format(family), data, family)
    assert stats.kstest(found.residuals(), "uniform").pvalue > 0.01
    again = found.loglik_of(data)
    assert again.total == pytest.approx(
        found.loglik, abs=again.total_error + found.loglik_error + 1e-3
    )


def test_deep_nesting_has_a_likelihood_for_each_school_and_ids_for_each_level():
    data = pupils()[5:]
    found = fit("gaussian ~ x + (1 | school/room/pupil)", data, "gaussian")
    by_school = found.loglik_of(data)
    assert by_school.groups.tolist() == list(range(12))
    assert by_school.per_cluster[0] == pytest.approx(found.loglik_of(data[data.school == 0]).total)
    assert found.random_effects("school:room").index[:2].tolist() == [(0, 0), (0, 1)]
    assert len(found.random_effects("school:room:pupil")) == 107
    with pytest.raises(ValueError, match="must be one of 'school', 'school:room'"):
        found.random_effects()
    with pytest.raises(ValueError, match="use random_effects"):
        found.posterior()


def test_a_saved_fit_predicts_from_a_history_that_is_given(tmp_path):
    found, data, _ = two_items("poisson")
    found.save(tmp_path / "fit.json")
    loaded = qm.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(found.summary())
    assert_array_equal(loaded.predict(NEW, data), found.predict(NEW, data))
    with pytest.raises(ValueError, match="pass that data frame as the history"):
        loaded.predict(NEW, "training")


def test_blocks_of_new_rows_share_one_posterior(monkeypatch):
    found, data = gaussian()
    monkeypatch.setattr("quadmix.prediction.crossed.CrossedBatch.block_rows", 16)
    assert_allclose(found.predict(data, "training"), found.fitted(), atol=1e-9)


def test_an_id_of_another_type_is_refused():
    with pytest.raises(ValueError, match="convert them to one type"):
        gaussian()[0].predict(NEW.astype({"item": str}), "training")


@pytest.mark.parametrize("terms", ["(1 + time | id)", "(1 | site/id)", "(1 | site) + (1 | id)"])
def test_the_training_history_is_the_data_that_were_fitted(terms):
    data = panel().sample(frac=1, random_state=0).assign(site=lambda own: own.id // 4)
    data = data.assign(id=data.id.map("s{}".format), x=data.x.mask(data.index == 7))
    found, new = (
        fit(f"poisson ~ x + {terms}", data, "poisson"),
        data.dropna()[:9].replace({"id": {"s3": "other"}}),
    )
    assert_allclose(found.predict(new, "training"), found.predict(new, data), rtol=1e-6)
    assert found.random_effects("site:id" if "/" in terms else "id").shape[0] == 40
    with pytest.raises(ValueError, match="must be one of 'training'"):
        found.predict(new, "train")


def test_the_training_history_of_a_joint_fit():
    visits, patients = oracles.dataset("pbcseq.csv"), oracles.dataset("pbcseq_survival.csv")[::-1]
    tie = {"association": "current_value", "time": "year"}
    tables = {"marker": visits, "event": patients}
    found = qm.fit_joint(
        {
            "marker": qm.Submodel("log(bili) ~ year + (year | id)", visits, family="gaussian"),
            "event": qm.Submodel("Surv(years, death) ~ trt", patients, family="weibull", **tie),
        }
    )
    new = patients[patients.death == 0][:5].assign(years=14.5, year=3.0)
    for submodel in tables:
        expected = found.predict(new, tables, submodel=submodel)
        assert_allclose(found.predict(new, "training", submodel=submodel), expected, rtol=1e-5)
