"""Restricted likelihoods and Satterthwaite's degrees of freedom, against dense matrices."""

import numpy as np
import oracles
import pandas as pd
import pytest
from crossed_samples import CROSSED, gaussian_loglik, ratings
from samples import fit, panel
from scipy import optimize, stats

import quadmix as qm

DATA = ratings(1, subjects=10, items=7, rows=80).assign(arm=lambda own: own.subject % 2)
FORMULA = "gaussian ~ x + arm + (1 | subject)"
SLEEP = "reaction ~ days + (1 + days | subject)"
READING = "y ~ x + native + (1 + x | subject) + (1 + x | item)"


def dense_fit(data, groupings, reml, weights=1.0):
    """The maximum, the SDs, the standard errors and the degrees of freedom, by differences."""
    x = np.c_[np.ones(len(data)), data.x, data.arm]
    parts = [
        np.eye(len(data)) / weights,
        *(np.equal.outer(*[data[k].values] * 2) for k in groupings),
    ]

    def at(logs):
        covariance = sum(np.exp(2 * k) * part for k, part in zip(logs, parts, strict=True))
        return gaussian_loglik(data.gaussian, x, covariance, reml=reml)

    def slopes(function, logs):
        steps = 1e-3 * np.eye(len(logs))
        return np.array([(function(logs + k) - function(logs - k)) / 2e-3 for k in steps])

    best = optimize.minimize(lambda logs: -at(logs)[0], np.zeros(len(parts)), tol=1e-5).x
    information = -slopes(lambda logs: slopes(lambda own: at(own)[0], logs), best)
    changes = slopes(lambda logs: np.log(at(logs)[1].diagonal()), best)
    df = 2 / (changes * np.linalg.solve(information, changes)).sum(axis=0)
    return at(best)[0], np.exp(best), np.sqrt(at(best)[1].diagonal()), df


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("groupings", [[], ["subject"], ["item", "subject"], ["arm2", "subject"]])
def test_fits_and_degrees_of_freedom_are_those_of_dense_matrices(groupings, reml):
    data = DATA.assign(arm2=DATA.subject // 2, gaussian=DATA.gaussian + DATA.subject // 2)
    formula = " + ".join(["gaussian ~ x + arm", *(f"(1 | {name})" for name in groupings)])
    found, (value, sds, errors, df) = (
        fit(formula, data, "gaussian", reml=reml),
        dense_fit(data, groupings, reml),
    )
    assert found.loglik == pytest.approx(value, abs=1e-6)
    assert [found.dispersion, *found.random_sd] == pytest.approx(sds, rel=1e-3)
    assert [found.df[name] for name in found.coef] == pytest.approx(df, rel=5e-3)
    assert found.df["sigma"] == np.inf
    if reml:
        assert [found.se[name] for name in found.coef] == pytest.approx(errors, rel=1e-3)


def test_row_weights_divide_the_variance():
    data = DATA.assign(w=1 + np.arange(len(DATA)) % 4)
    found = fit(FORMULA, data, "gaussian", reml=True, weights="w", weighting="row")
    assert found.loglik == pytest.approx(
        dense_fit(data, ["subject"], True, data.w.values)[0], abs=1e-6
    )


@pytest.mark.parametrize(
    ("file", "formula", "reml", "expected"),
    [
        ("examples/data/sleepstudy.csv", SLEEP, True, [17, 17]),
        ("examples/data/sleepstudy.csv", SLEEP, False, [18, 18]),
        ("tests/reference/data/reading.csv", READING, True, [43.791, 38.345, 28.329]),
        ("tests/reference/data/reading.csv", READING, False, [46.473, 39.045, 30.172]),
        (
            "tests/reference/data/schools.csv",
            "y ~ term + private + (1 | school/class/pupil)",
            True,
            [21.421, 535.61, 20.929],
        ),
    ],
)
def test_degrees_of_freedom_are_lmertests(file, formula, reml, expected):
    found = fit(formula, pd.read_csv(oracles.ROOT / file), "gaussian", reml=reml)
    assert [found.df[name] for name in found.coef] == pytest.approx(expected, rel=2e-3)


def test_a_balanced_trial_has_the_t_test_of_its_cluster_means(tmp_path):
    data = panel(clusters=10)
    found = fit("gaussian ~ arm + (1 | id)", data, "gaussian", reml=True)
    means = data.groupby("id").mean()
    test = stats.ttest_ind(means.gaussian[means.arm == 1], means.gaussian[means.arm == 0])
    found.save(tmp_path / "fit.json")
    for own in (found, qm.load(tmp_path / "fit.json")):
        row = own.table().loc["arm"]
        assert (row["z"], row["df"], row["p"]) == pytest.approx(
            (test.statistic, 8, test.pvalue), rel=1e-3
        )
        assert own.confint("arm")["arm"] == pytest.approx(
            tuple(test.confidence_interval()), abs=1e-3
        )
        assert "Restricted log-likelihood" in str(own.summary())
        assert own.summary().header == ("", "estimate", "se", "df", "t", "p", "lower", "upper")


def test_other_families_and_sandwich_errors_have_normal_tests():
    data = panel()
    for found in (
        fit("poisson ~ x + (1 | id)", data, "poisson"),
        fit("gaussian ~ x + (1 | id)", data, "gaussian", se="sandwich"),
    ):
        assert set(found.df.values()) == {np.inf}
        assert "df" not in found.table()


def test_held_and_aliased_columns_are_not_integrated_out():
    data = DATA.assign(twice=2 * DATA.x)
    expected = fit("gaussian ~ x + offset(arm) + (1 | subject)", data, "gaussian", reml=True)
    found = fit(FORMULA + " + twice", data, "gaussian", reml=True, fixed={"arm": 1})
    assert found.aliased == ("twice",)
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert found.df["x"] == pytest.approx(expected.df["x"], rel=1e-3)


def test_a_column_far_from_zero_changes_nothing_and_its_unit_only_the_constant():
    expected = fit(CROSSED.format("gaussian"), DATA, "gaussian", reml=True)
    found = fit(CROSSED.format("gaussian"), DATA.assign(x=1e6 + 10 * DATA.x), "gaussian", reml=True)
    assert found.loglik == pytest.approx(expected.loglik - np.log(10), abs=1e-5)
    assert found.df["x"] == pytest.approx(expected.df["x"], rel=1e-3)


def test_a_singular_fit_and_its_profile():
    data = panel(0, slope_sd=0)
    found = fit("gaussian ~ time + (1 + time | id)", data, "gaussian", reml=True)
    assert found.converged
    upper = found.confint("sd[time]", method="profile")["sd[time]"][1]
    held = fit(
        "gaussian ~ time + (1 + time | id)", data, "gaussian", reml=True, fixed={"sd[time]": upper}
    )
    assert 2 * (found.loglik - held.loglik) == pytest.approx(3.8415, abs=0.01)


def test_arrays_take_reml_too():
    x = np.c_[np.ones(len(DATA)), DATA.x, DATA.arm]
    found = qm.Model(qm.Outcome(DATA.gaussian, x, None, DATA.subject, family="gaussian")).fit(
        reml=True
    )
    assert found.loglik == pytest.approx(dense_fit(DATA, ["subject"], True)[0], abs=1e-6)


def test_compare_needs_the_same_fixed_effects():
    def restricted(formula):
        return fit(f"gaussian ~ {formula}", DATA, "gaussian", reml=True)

    small, large = restricted("x + (1 | subject)"), restricted("x + (1 | subject) + (1 | item)")
    assert qm.compare(small, large).statistic == pytest.approx(2 * (large.loglik - small.loglik))
    assert qm.compare(restricted("x"), small).df == 1
    for other in ("x + arm + (1 | subject)", "I(2 * x) + (1 | subject) + (1 | item)"):
        with pytest.raises(ValueError, match=r"REML fits with different fixed effects.*reml=False"):
            qm.compare(small, restricted(other))
    with pytest.raises(ValueError, match="one fit is by REML and the other is not"):
        qm.compare(fit("gaussian ~ x + (1 | subject)", DATA, "gaussian"), large)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("poisson", {}, "for one gaussian outcome, not for the poisson family"),
        ("gaussian", {"weights": "subject", "weighting": "sampling"}, "needs a likelihood"),
    ],
)
def test_reml_is_refused_where_it_has_no_meaning(family, options, message):
    with pytest.raises(ValueError, match=message):
        fit(f"{family} ~ x + (1 | subject)", DATA, family, reml=True, **options)
