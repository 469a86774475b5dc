"""Columns that are combinations of earlier ones are dropped, and rows that need them refused."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dataset
from samples import assert_same_fit, fit, panel

import quadmix as qm

BASE = panel(1, slope_sd=0)
DATA = BASE.assign(
    twice=2 * BASE.x + 1,
    zero=0,
    one=1,
    side=np.array(["left", "right"])[BASE.arm],
    dose=np.array(["a", "b", "c"])[(BASE.index % 3).where(BASE.arm == 0, BASE.index % 2)],
    inflated=BASE.poisson * (BASE.index % 4 > 0),
)


@pytest.mark.parametrize(
    ("terms", "family", "aliased"),
    [
        ("x + twice + time", "poisson", ("twice",)),
        ("x + zero + one + time", "gaussian", ("zero", "one")),
        ("x + one + twice + time", "ordinal", ("one", "twice")),
    ],
)
@pytest.mark.parametrize("frame", [DATA, dd.from_pandas(DATA, 3)], ids=["pandas", "dask"])
def test_the_fit_is_that_without_them(terms, family, aliased, frame):
    found = fit(f"{family} ~ {terms} + (1 | id)", frame, family)
    expected = fit(f"{family} ~ x + time + (1 | id)", DATA, family)
    assert_same_fit(found, expected)
    assert (found.aliased, found.names, found.n_parameters) == (
        aliased,
        expected.names,
        expected.n_parameters,
    )
    assert list(found.coef) == list(found.submodels[""].coef) == list(expected.coef)
    assert_allclose(found.cov, expected.cov, atol=1e-4)
    assert_allclose(found.table(), expected.table(), atol=0.01)
    assert f"earlier columns: {', '.join(aliased)}" in str(found.summary())
    assert_allclose(found.predict(DATA, DATA), expected.fitted(), rtol=1e-3, atol=1e-4)
    with pytest.raises(ValueError, match=f"row 1 of new needs the coefficient '{aliased[0]}'"):
        found.predict(DATA[:2].assign(**{aliased[0]: DATA[aliased[0]][:2].add([0, 0.01])}))


def test_an_empty_cell(tmp_path):
    found, name = (
        fit("poisson ~ side * dose + (1 | id)", DATA, "poisson"),
        "side[T.right]:dose[T.c]",
    )
    cells = fit("poisson ~ cell + (1 | id)", DATA.assign(cell=DATA.side + DATA.dose), "poisson")
    assert found.aliased == (name,)
    assert found.loglik == pytest.approx(cells.loglik, abs=1e-5)
    assert qm.compare(fit("poisson ~ side + dose + (1 | id)", DATA, "poisson"), found).df == 1
    assert np.isfinite(found.table(method="profile")[["lower", "upper"]]).all(axis=None)
    assert found.sensitivity({"dose[T.c]": [0.1]}).fits[0].aliased == (name,)
    with pytest.raises(ValueError, match="was dropped"):
        found.confint(name)
    found.save(tmp_path / "fit.json")
    loaded, unseen = qm.load(tmp_path / "fit.json"), DATA[:1].assign(side="right", dose="c")
    assert_allclose(
        loaded.predict(DATA), cells.predict(DATA.assign(cell=DATA.side + DATA.dose)), rtol=1e-3
    )
    for call in (
        lambda: loaded.predict(unseen),
        lambda: loaded.predict(DATA, unseen),
        lambda: loaded.simulate(unseen, rng=0),
        lambda: loaded.contrast(DATA, unseen),
    ):
        with pytest.raises(ValueError, match="no row with this combination"):
            call()


def test_in_the_zero_part_and_from_arrays():
    x, family = DATA[["one", "x", "twice"]], "zero_inflated_poisson"
    found = qm.Model(qm.Outcome(DATA.inflated, x, None, DATA.id, family=family, zero_x=x)).fit()
    expected = fit("inflated ~ x + (1 | id)", DATA, family, zero_formula="~ x")
    assert found.aliased == ("twice", "zero[twice]")
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-5)
    assert_allclose(found.predict(qm.Rows(x, zero_x=x)), expected.predict(DATA), rtol=1e-3)
    with pytest.raises(ValueError, match=r"zero\[twice\]"):
        found.predict(qm.Rows([1, 0, 1], zero_x=[1, 0, 0]))


def joint(term):
    patients = dataset("pbcseq_survival.csv")
    marker = qm.Submodel(
        f"log_bili ~ year + {term} + (1 | id)", dataset("pbcseq.csv"), family="gaussian"
    )
    tie = {"family": "weibull", "association": "current_value", "time": "year"}
    return qm.fit_joint(
        {"marker": marker, "event": qm.Submodel("Surv(years, death) ~ 1", patients, **tie)}
    )


def test_a_current_value_may_not_need_one():
    found = joint("I(year > 20)")
    assert found.aliased == ("marker.I(year > 20)",)
    assert found.predict({"years": [19.0]}, submodel="event") < 0.5
    with pytest.raises(ValueError, match="needs the coefficient"):
        found.predict({"years": [21.0]}, submodel="event")
    with pytest.raises(ValueError, match="in the current value that 'event' needs"):
        joint("I(year > 14.2)")  # after the last visit, and before the last time at risk


def test_a_zero_part_whose_covariate_is_always_zero():
    formula, family = "inflated ~ x + (1 | id)", "zero_inflated_poisson"
    found, expected = fit(formula, DATA, family, zero_formula="~ zero"), fit(formula, DATA, family)
    assert found.aliased == ("zero[zero]",)
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-3)
    assert found.zero_coef == pytest.approx(expected.zero_coef, abs=1e-3)


@pytest.mark.parametrize(
    ("repeat", "random"), [("one", "(1 | id)"), ("I(x)", "(x | id)"), ("twice", "(1 | ward/id)")]
)
def test_a_column_that_repeats_one_with_a_random_effect(repeat, random):
    data = DATA.assign(ward=DATA.id // 4)
    found = fit(f"gaussian ~ x + {repeat} + {random}", data, "gaussian")
    expected = fit(f"gaussian ~ x + {random}", data, "gaussian")
    assert found.aliased == (repeat,)
    assert_same_fit(found, expected, ["Intercept", "x", "sigma"])
