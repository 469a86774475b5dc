"""The simulation of examples/informative_dropout.py."""

import runpy

import numpy as np
from oracles import ROOT
from scipy import stats

import quadmix as qm

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "informative_dropout.py"))


def test_the_joint_fit_removes_the_bias():
    results = EXAMPLE["study"]()
    alone, joint = (results.xs(name, level="analysis") for name in ("visits alone", "joint"))
    assert (abs(alone["bias"]) > 10 * alone["se_of_bias"]).all()
    assert (abs(joint["bias"]) < 3 * joint["se_of_bias"]).all()
    assert (joint["coverage"] > 0.87).all()


def test_dropout_does_not_skew_the_residuals_of_the_correct_model():
    visits = EXAMPLE["simulate_visits"](np.random.default_rng(0), 2000)
    at_risk = qm.dropout_table(visits, EXAMPLE["SCHEDULE"], id="id", time="month", keep="treated")
    outcome = qm.Submodel(EXAMPLE["FORMULA"], visits, family="gaussian")
    event = qm.Submodel("dropout ~ treated", at_risk, family="bernoulli", association="loadings")
    fit = qm.fit_joint({"outcome": outcome, "event": event})
    for name in fit.submodels:
        assert stats.kstest(fit.residuals(submodel=name), "uniform").pvalue > 0.01
