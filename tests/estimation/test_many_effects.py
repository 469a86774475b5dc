"""Fits with many effects: reference maxima, singular covariances, and the promises of sampling."""

import io
import sys
import time

import numpy as np
import oracles
import pandas as pd
import pytest
from samples import assert_same_fit
from scipy.special import expit

import quadmix as qm
from quadmix.estimation import progress
from quadmix.likelihood.backends import accuracy

CASES = oracles.reference("many_effects")


def fit_reference(case):
    def with_data(options):
        return options | {"data": pd.read_csv(oracles.ROOT / options["data"])}

    if "fit" in case:
        return qm.fit(**with_data(case["fit"]))
    parts = case["fit_joint"]["submodels"].items()
    return qm.fit_joint({name: qm.Submodel(**with_data(own)) for name, own in parts})


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_reference_fits(case):
    fit, expected = fit_reference(case), case["expect"]
    assert fit.converged
    assert fit.loglik_error <= expected.get("loglik_within", 1e-3)
    # The tables of the joint fits were rounded for the reference.
    slack = expected.get("reference_error", 2e-4)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=fit.loglik_error + slack)
    for name, se in expected["se"].items():
        within = expected.get("estimates_within", 0.01) * se
        assert fit.estimates[name] == pytest.approx(expected["estimates"][name], abs=within)
        assert fit.se[name] == pytest.approx(se, rel=expected.get("se_within", 0.005))


def slopes(effects, clusters=60, rows=25, slope_sd=0.5, seed=0):
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(clusters), rows)
    z = np.c_[np.ones(len(ids)), rng.normal(size=(len(ids), effects - 1))]
    b = rng.normal(size=(clusters, effects)) * np.r_[1, [slope_sd] * (effects - 1)]
    data = pd.DataFrame(z).add_prefix("x").assign(id=ids)
    data["y"] = rng.random(len(ids)) < expit(0.2 * z[:, 1] + (z * b[ids]).sum(axis=1))
    return data, f"(1 + {' + '.join(data.columns[1:effects])} | id)"


@pytest.fixture(scope="module")
def sampled():
    data, term = slopes(5)
    return data, term, qm.fit(f"y ~ x1 + {term}", data, family="bernoulli", workers=1)


def test_the_summary_names_the_method_after_loading_too(sampled, tmp_path):
    fit = sampled[2]
    assert 1e-3 < fit.loglik_error <= 0.05
    fit.save(tmp_path / "fit.json")
    assert "scrambled Sobol points" in str(qm.load(tmp_path / "fit.json").summary())


def test_threads_ids_and_the_order_of_rows_do_not_matter(sampled):
    data, term, fit = sampled
    again = qm.fit(f"y ~ x1 + {term}", data, family="bernoulli", workers=3)
    assert (again.loglik, again.estimates) == (fit.loglik, fit.estimates)
    shuffled = data.assign(id=data.id.map(hex).str[::-1]).sample(frac=1, random_state=0)
    assert_same_fit(qm.fit(f"y ~ x1 + {term}", shuffled, family="bernoulli"), fit, ["x1"])


def test_a_smaller_tolerance_buys_more_and_one_out_of_reach_is_marked(sampled):
    data, term, fit = sampled
    finer = qm.fit(f"y ~ x1 + {term}", data, family="bernoulli", tol=0.004)
    assert finer.loglik_error <= 0.004
    assert fit.loglik == pytest.approx(finer.loglik, abs=fit.loglik_error + 0.004)
    data, term = slopes(9, clusters=25, rows=12)
    with pytest.warns(qm.ConvergenceWarning, match="quadrature error .* above tol=1e-08"):
        qm.fit(f"y ~ {term.replace('|', '||')}", data, family="bernoulli", tol=1e-8)


def test_compare_refines_sampled_fits(sampled):
    data, term, _ = sampled
    formulas = f"y ~ x1 + {term}", f"y ~ x1 + x2 + {term}"
    rough, fine = (
        [qm.fit(f, data, family="bernoulli", tol=tol) for f in formulas] for tol in (0.5, 0.003)
    )
    expected = 2 * (fine[1].loglik - fine[0].loglik)
    assert qm.compare(*rough).statistic == pytest.approx(expected, abs=0.03)


def test_compare_refuses_an_error_that_it_cannot_remove(sampled, monkeypatch):
    data, term, fit = sampled
    monkeypatch.setattr(accuracy, "MOST_SAMPLES", 3000)
    with pytest.raises(ValueError, match=r"cannot be found to 0\.01"):
        qm.compare(fit, qm.fit(f"y ~ x1 + x2 + {term}", data, family="bernoulli"))


@pytest.mark.parametrize(("outer", "inner"), [(5, 1), (1, 5)])
def test_a_sampled_level_beside_one_on_grids(outer, inner):
    """The SD of the other level is held near 0, which leaves the fit with the five effects."""
    data, term = slopes(5, clusters=12, rows=30)
    data = data.assign(finer=data.index // 10, coarser=data.id // 2)
    other, term = "finer" if outer > inner else "coarser", term.replace("|", "||")
    options = {"family": "bernoulli", "fixed": {f"sd[Intercept | {other}]": 1e-4}}
    nested = qm.fit(f"y ~ x1 + {term} + (1 | {other})", data, **options)
    single = qm.fit(f"y ~ x1 + {term}", data, family="bernoulli", tol=0.005)
    assert nested.converged
    assert nested.loglik == pytest.approx(single.loglik, abs=nested.loglik_error + 0.005)
    assert nested.coef["x1"] == pytest.approx(single.coef["x1"], abs=0.03 * single.se["x1"])
    assert nested.se["x1"] == pytest.approx(single.se["x1"], rel=0.02)


def test_prediction_and_its_interval_from_sobol_points(sampled):
    data, _, fit = sampled
    history, new = data[data.id == 0].iloc[:20], data[data.id == 0].iloc[20:]
    means = np.r_[list(fit.coef.values()), 0, 0, 0]
    b = np.random.default_rng(0).multivariate_normal(means, fit.random_cov, 400_000)

    def chances(rows):
        return expit(rows.filter(like="x").to_numpy() @ b.T)

    seen = chances(history)
    weights = np.where(history.y.to_numpy()[:, None], seen, 1 - seen).prod(axis=0)
    found = fit.predict_interval(new, history)
    assert found.estimate == pytest.approx(chances(new) @ weights / weights.sum(), abs=4e-3)
    assert (found.sd > 0.002).all()
    assert (found.sd < 0.1).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("effects", [3, 4, 6])
def test_slopes_that_do_not_vary_end_at_a_proper_maximum(effects, seed):
    """It lies between that of the intercept alone and what chance could add to that."""
    data, term = slopes(effects, clusters=120, rows=15, slope_sd=0, seed=seed)
    fit, least = (qm.fit(f"y ~ x1 + {own}", data, family="bernoulli") for own in (term, "(1 | id)"))
    assert fit.converged
    assert fit.passes < 60
    assert -fit.loglik_error < fit.loglik - least.loglik < effects * (effects + 1) / 2
    assert fit.boundary or np.linalg.eigvalsh(fit.random_cov)[0] > 1e-4
    # Whatever variance chance gives the slopes adds to that of their mean.
    spread = np.sqrt(least.se["x1"] ** 2 + fit.random_cov[1, 1] / 120)
    assert fit.se["x1"] == pytest.approx(spread, rel=0.2)


@pytest.mark.parametrize(("effects", "bar", "seed"), [(7, "||", 176), (7, "||", 246), (5, "|", 9)])
def test_noise_in_the_curvature_of_an_sd_of_zero_is_no_failure(effects, bar, seed):
    """In these data one SD has hardly any curvature at 0, and sampling can make it negative."""
    data, term = slopes(effects, clusters=40, rows=12, slope_sd=0, seed=seed)
    formula = f"y ~ x1 + {term.replace('|', bar)}"
    fit, finer = (qm.fit(formula, data, family="bernoulli", tol=tol) for tol in (None, 0.003))
    assert fit.converged
    assert fit.loglik == pytest.approx(finer.loglik, abs=fit.loglik_error + 0.003)
    for name, value in finer.coef.items():
        assert fit.coef[name] == pytest.approx(value, abs=0.03 * finer.se[name])
        assert fit.se[name] == pytest.approx(finer.se[name], rel=0.02)


def test_a_loading_on_an_effect_that_does_not_vary_is_still_undetermined():
    rng, ids = np.random.default_rng(37), np.repeat(np.arange(60), 6)
    b, x = rng.normal(size=60), rng.normal(size=(2, 360))
    counts = {"id": ids, "s": x[0], "t": x[1], "y": rng.poisson(np.exp(1 + 0.5 * b[ids]))}
    events = {"id": np.arange(60), "y": rng.random(60) < expit(b)}
    submodels = {
        "counts": qm.Submodel("y ~ 1 + (1 + s + t | id)", counts, family="poisson"),
        "event": qm.Submodel("y ~ 1", events, family="bernoulli", association="loadings"),
    }
    with pytest.warns(qm.ConvergenceWarning, match=r"do not determine event\.loading"):
        qm.fit_joint(submodels)


@pytest.mark.parametrize(("effects", "clusters"), [(2, 300), (3, 60), (4, 30)])
def test_loose_steps_keep_the_promise(effects, clusters):
    """At the estimates, a strict rule must give the same value and information, and no slope."""
    data, _ = slopes(effects, clusters, rows=8 * effects, slope_sd=0.8)
    z = data.filter(like="x")
    model = qm.Model(qm.Outcome(data.y, z, z, data.id, family="bernoulli"))
    fit = model.fit()
    strict = model.derivatives(fit.params, tol=1e-7)
    assert abs(fit.loglik - strict.total) <= fit.loglik_error <= 1e-3
    covariance = np.linalg.inv(strict.information)
    errors = np.sqrt(covariance.diagonal())
    assert abs(covariance @ strict.gradient / errors).max() < 0.01
    assert [fit.se[name] for name in z] == pytest.approx(errors[:effects], rel=0.005)


@pytest.mark.parametrize("term", ["(1 | id)", "(1 | school/id)", "(1 + x1 | id)"])
def test_a_factor_of_many_levels_is_its_dense_columns(term):
    """Adding one column to all the others spans the same model, and leaves no zeros."""
    data, _ = slopes(2, clusters=120, rows=10)
    ranks = data.groupby("id").y.mean().rank(method="first")  # Alike clusters share a school.
    data = data.assign(school=data.id.map(ranks % 2 + 2 * (ranks // 60)), level=data.index % 31)
    dense = pd.get_dummies(data.level).iloc[:, 1:].add(data.x1, axis=0).add_prefix("d")
    sparse = qm.fit(f"y ~ x1 + C(level) + {term}", data, family="bernoulli")
    formula = f"y ~ x1 + {' + '.join(dense)} + {term}"
    expected = qm.fit(formula, data.join(dense), family="bernoulli")
    assert_same_fit(
        sparse, expected, [name for name in sparse.names if name.startswith(("In", "sd"))]
    )
    assert sparse.se["C(level)[T.7]"] == pytest.approx(expected.se["d7"], rel=1e-3)


@pytest.mark.parametrize(
    ("term", "order", "remedy"),
    [("{}", 25, "order='auto'"), ("{} + (1 + x1 + x2 + x3 | school)", 9, "a lower order")],
)
def test_a_fit_that_cannot_finish_is_refused(term, order, remedy):
    data, own = slopes(6, clusters=400)
    with pytest.raises(ValueError, match=f"past the limit .* {remedy}"):
        qm.fit(
            f"y ~ {term.format(own)}",
            data.assign(school=data.id // 9),
            family="bernoulli",
            order=order,
        )


def test_progress_shows_before_the_first_pass_ends(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", 0.01)
    with progress.Progress(None):
        deadline = time.monotonic() + 30
        while not stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert "quadmix: pass 1, " in stream.getvalue()
    assert stream.getvalue().endswith(" \r")
