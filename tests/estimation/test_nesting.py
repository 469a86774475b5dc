"""`compare` tests a pair only if the data are the same and one model contains the other."""

import numpy as np
import pytest
from oracles import dataset
from samples import fit, panel

import quadmix as qm

BASE = panel(2)
DATA = BASE.assign(
    half=np.where(BASE.time < 0, "early", "late"),
    shifted=BASE.time + 1,
    level=BASE.x + 9,
    inflated=BASE.poisson * (BASE.index % 3 > 0),
    days=np.exp(BASE.gaussian / 2),
    site=BASE.id // 4,
)
SHUFFLED = DATA.sample(frac=1, random_state=0)
WIDER = "x + time + arm + "


def gaussian(terms, data=DATA, **options):
    return fit(f"gaussian ~ {terms}", data, "gaussian", **options)


@pytest.mark.parametrize("data", [DATA, SHUFFLED], ids=["in order", "shuffled"])
@pytest.mark.parametrize(
    ("small", "large", "held", "message"),
    [
        ("(time | id)", "(time || id)", {}, "correlated"),
        ("(time | id)", "(time | id)", {"sd[time]": 0}, r"holds sd\[time\]"),
        ("(shifted || id)", "(time || id)", {}, "correlated"),
        ("(shifted || id)", "(time | id)", {"cor[Intercept, time]": 0}, "correlated"),
        ("(0 + shifted | id)", "(time | id)", {"sd[time]": 0}, "random effect 'shifted'"),
        ("(1 | id)", "(0 + half || id)", {}, "correlated"),
        ("(1 | id)", "(0 + half | id)", {}, None),
        ("(shifted || id)", "(time | id)", {}, None),
        ("(time || id)", "(time | id)", {"cor[Intercept, time]": 0}, None),
        ("(1 | id)", "(time || id)", {}, None),
        ("(1 | id)", "(1 | site/id)", {}, None),
        ("offset(level) + (1 | id)", "(1 | id)", {}, None),
        ("level + (1 | id)", "(1 | id)", {"x": 0}, "lacks 'level'"),
    ],
)
def test_covariances_offsets_and_held_values(small, large, held, message, data):
    pair = gaussian(small, data), gaussian(WIDER + large, fixed=held)
    if message:
        with pytest.raises(ValueError, match=message):
            qm.compare(*pair)
    else:
        assert qm.compare(*pair).statistic == pytest.approx(2 * (pair[1].loglik - pair[0].loglik))


def test_few_clusters_of_binary_rows_do_not_hide_a_missing_column():
    data = DATA.assign(id=DATA.id % 2, square=DATA.x**2)
    small = fit("bernoulli ~ effect + (1 | id)", data, "bernoulli")
    large = fit("bernoulli ~ x * time + square + half + (1 | id)", data.iloc[::-1], "bernoulli")
    with pytest.raises(ValueError, match="lacks 'effect'"):
        qm.compare(small, large)
    assert qm.compare(fit("bernoulli ~ level + time + (1 | id)", data, "bernoulli"), large).df == 3


@pytest.mark.parametrize(
    ("zero_formula", "contains"),
    [("~ 0 + x", False), ("~ 0 + arm", False), ("~ 0 + level", True), ("~ 0 + half", True)],
)
def test_a_zero_part_must_be_able_to_vanish(zero_formula, contains):
    small = fit("inflated ~ x + (1 | id)", DATA, "poisson")
    large = fit("inflated ~ x + (1 | id)", DATA, "zero_inflated_poisson", zero_formula=zero_formula)
    if contains:
        assert qm.compare(small, large).boundary
    else:
        with pytest.raises(ValueError, match="cannot fall to 0"):
            qm.compare(small, large)


@pytest.mark.parametrize("family", ["weibull", "spline_hazard"])
def test_frailty_models_need_the_same_times_and_values(family):
    def frailty(terms, data=DATA):
        return fit(f"Surv(days, bernoulli) ~ {terms} + (1 | id)", data, family)

    large = frailty("x + time")
    assert qm.compare(frailty("level", SHUFFLED), large).df == 1
    censored_later = DATA.days.where(DATA.index != DATA.bernoulli.idxmin(), DATA.days.median())
    for small, message in [
        (frailty("x", DATA.assign(days=365 * DATA.days)), "different rows"),
        (frailty("x", DATA.assign(days=censored_later)), "different rows"),
        (frailty("x", DATA.assign(x=DATA.effect)), "lacks 'x'"),
        (frailty("x + offset(arm)"), "offset"),
    ]:
        with pytest.raises(ValueError, match=message):
            qm.compare(small, large)


def test_joint_fits_need_the_same_times_and_offsets():
    patients = dataset("pbcseq_survival.csv").eval("odd = id % 2").eval("third = id % 3")
    marker = qm.Submodel("log_bili ~ year + (1 | id)", dataset("pbcseq.csv"), family="gaussian")

    def joint(formula):
        tie = {"family": "weibull", "association": "current_value", "time": "year"}
        return qm.fit_joint({"marker": marker, "event": qm.Submodel(formula, patients, **tie)})

    large = joint("Surv(years, death) ~ trt + odd")
    assert qm.compare(joint("Surv(years, death) ~ trt + offset(odd / 9)"), large).df == 1
    with pytest.raises(ValueError, match="different rows"):
        qm.compare(joint("Surv(I(1.5 * years), death) ~ trt"), large)
    with pytest.raises(ValueError, match="offset"):
        qm.compare(joint("Surv(years, death) ~ trt + offset(third)"), large)


def test_row_weights_are_data():
    with pytest.raises(ValueError, match="different rows"):
        qm.compare(gaussian("(1 | id)"), gaussian("x + (1 | id)", weights="level", weighting="row"))
