"""Each plot draws the numbers that it claims to."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from prediction.trials import VISITS, clustered, line, pbc_fit

import quadmix as qm
from quadmix import plots

HISTORY = VISITS[VISITS["id"] == 3]
NEW = {"id": [3] * 3, "year": [5.0, 3.0, 4.0], "years": [5.0, 3.0, 4.0], "trt": [1] * 3}


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def test_order_study(ax):
    data = clustered("bernoulli")
    model = qm.Model(qm.Outcome(data["y"], line(data["x"]), None, data["id"], family="bernoulli"))
    study = model.order_study(qm.Parameters(coef=[0, 1], cov=4.0), orders=[1, 3, 5])
    drawn = plots.order_study(study, ax=ax).lines[0]
    assert_allclose(drawn.get_data(), [[1, 3, 5], abs(study.error)])


@pytest.mark.parametrize(("effect", "level"), [(0, "outer"), (1, "inner")])
def test_random_effects_of_either_level(effect, level, ax):
    data = clustered("gaussian", clusters=10).assign(side=["$", "$^"] * 25)
    fit = qm.fit("y ~ (1 | id/side)", data, family="gaussian")
    name = fit.effect_names[effect]
    means = fit.random_effects(level)["mean", name].sort_values(kind="stable")
    assert_allclose(plots.random_effects(fit, name, ax=ax).lines[0].get_xdata(), means)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, means.index))


def test_trajectory(ax):
    fit, order = pbc_fit(), [1, 2, 0]
    own, population = plots.trajectory(fit, NEW, HISTORY, time="year", ax=ax).lines
    assert_allclose(own.get_data(), [[3, 4, 5], fit.predict(NEW, HISTORY)[order]])
    assert_allclose(population.get_ydata(), fit.predict(NEW)[order])
    with pytest.raises(ValueError, match="one subject's rows"):
        plots.trajectory(fit, VISITS, time="year", ax=ax)


@pytest.mark.parametrize("family", ["weibull", "bernoulli"])
def test_survival(family, ax):
    fit = pbc_fit(family)
    (drawn,) = plots.survival(fit, NEW, time="year", submodel="event", ax=ax).lines
    expected = fit.predict(NEW, submodel="event", kind="survival")
    assert_allclose(drawn.get_ydata(), expected[[1, 2, 0]])


def test_sensitivity(ax):
    result = pbc_fit().sensitivity({"event.trt": 0, "event.alpha": [0, 1]})
    drawn = plots.sensitivity(result, "outcome.year", ax=ax).lines[0]
    assert_allclose(drawn.get_xydata(), result.table()[["event.alpha", "outcome.year"]])


def test_residuals(ax):
    uniform, excess = plots.residuals(pbc_fit(), ax=ax).lines[-1].get_data()
    assert_allclose(uniform + excess, np.sort(pbc_fit().residuals()))
