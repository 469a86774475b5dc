"""Row weights, known variances, and a proportion with its trials as weights."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import KERNELS, dataset, differences, prepared, random_clusters
from samples import assert_same_fit, best_value, fit, panel
from scipy import stats

import quadmix as qm

RNG = np.random.default_rng(0)
DATA = panel(3).assign(
    w=RNG.integers(0, 4, 240), precision=RNG.uniform(0.2, 5, 240), site=lambda d: d.id // 4
)
COPIES = DATA.loc[DATA.index.repeat(DATA.w)]
ROW = {"weights": "w", "weighting": "row"}


@pytest.mark.parametrize(("family", "link"), [each for each in KERNELS if each[0] != "gaussian"])
@pytest.mark.parametrize("order", ["auto", 3])
def test_whole_weights_are_copies_of_rows_in_every_kernel(family, link, order):
    rng = np.random.default_rng(1)
    data = random_clusters(rng, family, link, 6, 2, most_rows=12)
    weights = rng.integers(0, 4, len(data["y"]))
    weights[np.unique(data["groups"], return_index=True)[1]] = 2
    by_row = ("y", "eta", "z", "groups", "trials", "zero_probability")
    copied = {k: v.repeat(weights, axis=0) if k in by_row else v for k, v in data.items()}
    found, expected = (
        model.derivatives(params, order=order)
        for model, params in (prepared(data | {"weights": weights}), prepared(copied))
    )
    assert_allclose(found.per_cluster, expected.per_cluster, atol=2e-6)
    assert_allclose(found.scores, expected.scores, rtol=1e-4, atol=1e-4)
    assert_allclose(found.information, expected.information, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("bernoulli ~ x + (1 + time | id)", "bernoulli"),
        ("negative_binomial ~ x + (1 | id)", "negative_binomial"),
        ("poisson ~ x + (1 | site/id)", "poisson"),
        ("Surv(precision, bernoulli) ~ x + (1 | id)", "weibull"),
        ("Surv(precision, bernoulli) ~ x + (1 | id)", "spline_hazard"),
    ],
)
def test_a_fit_and_its_predictions_are_those_of_the_copies(formula, family, tmp_path):
    options = {"baseline_knots": [2]} if family == "spline_hazard" else {}
    data, copies = (each[each.precision < 4.5] for each in (DATA[DATA.w > 0], COPIES))
    found, expected = (
        fit(formula, data, family, **ROW, **options),
        fit(formula, copies, family, **options),
    )
    assert_same_fit(found, expected, [name for name in found.names if name not in found.boundary])
    found.save(tmp_path / "fit.json")
    loaded = qm.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(DATA[:9], data), expected.predict(DATA[:9], copies), rtol=2e-3)
    assert loaded.loglik_of(data).total == pytest.approx(found.loglik, abs=1e-3)
    with pytest.raises(ValueError, match="no column 'w'"):
        loaded.predict(DATA[:9], data.drop(columns="w"))


def gaussian_loglik(values):
    intercept, slope, sigma, sd = values
    return sum(
        stats.multivariate_normal.logpdf(
            rows.gaussian, intercept + slope * rows.x, sd**2 + np.diag(sigma**2 / rows.precision)
        )
        for _, rows in DATA.groupby("id")
    )


GAUSSIAN = fit("gaussian ~ x + (1 | id)", DATA, "gaussian", weights="precision", weighting="row")


def test_a_gaussian_weight_divides_the_variance():
    values = np.array(list(GAUSSIAN.estimates.values()))
    assert GAUSSIAN.loglik == pytest.approx(gaussian_loglik(values), abs=1e-6)
    assert_allclose(differences(gaussian_loglik, values, 1e-3), 0, atol=1e-2)
    assert "240 rows with weights" in str(GAUSSIAN.summary())
    assert_allclose(GAUSSIAN.fitted(), GAUSSIAN.predict(DATA, DATA), atol=1e-6)
    assert stats.kstest(GAUSSIAN.residuals(), "uniform").pvalue > 0.01


def test_gaussian_draws_follow_the_weights():
    new = {"x": [0, 0], "id": [0, 0], "precision": [0.25, 100]}
    variances = GAUSSIAN.dispersion**2 / np.array(new["precision"]) + GAUSSIAN.random_cov[0, 0]
    assert_allclose(GAUSSIAN.simulate(new, rng=0, draws=20_000).var(axis=0), variances, rtol=0.05)
    with pytest.raises(ValueError, match="need their weights"):
        GAUSSIAN.simulate({"x": [0], "id": [0]}, rng=0)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("frame", [DATA, dd.from_pandas(DATA, 3)], ids=["pandas", "dask"])
def test_a_row_of_weight_zero_counts_for_nothing(family, frame):
    formula = f"{family} ~ x + (1 | id)"
    assert_same_fit(
        fit(formula, frame, family, **ROW), fit(formula, DATA[DATA.w > 0], family, **ROW)
    )


def test_a_meta_analysis_with_known_variances():
    variances = np.random.default_rng(2).uniform(0.01, 0.5, 15)
    effects = np.random.default_rng(3).normal(-0.7, np.sqrt(variances + 0.3))
    data = {"effect": effects, "w": 1 / variances, "study": np.arange(15)}
    found = fit("effect ~ 1 + (1 | study)", data, "gaussian", **ROW, fixed={"sigma": 1})

    def loglik(v):
        return stats.norm.logpdf(effects, v[0], np.sqrt(variances + v[1] ** 2)).sum()

    assert found.loglik == pytest.approx(best_value(loglik, [0, 1]), abs=1e-5)


HERDS = (
    dataset("cbpp.csv").eval("size = incidence + healthy").eval("share = incidence / size").round(6)
)


@pytest.mark.parametrize("weighting", [None, "row"])
@pytest.mark.parametrize("frame", [HERDS, dd.from_pandas(HERDS, 3)], ids=["pandas", "dask"])
def test_the_weights_of_a_proportion_are_its_trials(weighting, frame, tmp_path):
    expected = fit("cbind(incidence, healthy) ~ period2 + (1 | herd)", HERDS, "binomial")
    found = fit(
        "share ~ period2 + (1 | herd)", frame, "binomial", weights="size", weighting=weighting
    )
    assert_same_fit(found, expected)
    found.save(tmp_path / "fit.json")
    loaded = qm.load(tmp_path / "fit.json")
    assert_allclose(loaded.predict(HERDS, HERDS), expected.fitted(), atol=1e-4)
    assert (loaded.simulate(HERDS, rng=0) == expected.simulate(HERDS, rng=0)).all()


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("poisson ~ x", "poisson", {"weights": "arm"}, "needs weighting="),
        ("bernoulli ~ x", "binomial", {"weights": "w"}, "needs weighting="),
        ("cbind(bernoulli, w) ~ x", "binomial", {"weights": "w"}, "needs weighting="),
        ("poisson ~ x", "poisson", {"weighting": "row"}, "needs weights"),
        ("poisson ~ x", "poisson", {"weights": "time", "weighting": "row"}, "in row 0.*negative"),
        ("poisson ~ x", "poisson", {"weights": "w", "weighting": "frequency"}, "weighting='row'"),
        ("I(bernoulli / 7) ~ x", "binomial", {"weights": "w"}, "no whole number of the trials"),
        ("I(poisson / 7) ~ x", "binomial", {"weights": "w"}, "from 0 to 1"),
        ("I(bernoulli / 2) ~ x", "binomial", {"weights": "precision"}, "whole numbers"),
        ("poisson ~ x", "poisson", {"weights": "none", "weighting": "row"}, "all 0"),
    ],
)
def test_unclear_weights_are_refused(formula, family, options, message):
    with pytest.raises(ValueError, match=message):
        fit(f"{formula} + (1 | id)", DATA.assign(none=0), family, **options)
