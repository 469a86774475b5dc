"""What must hold of a fit of any family. A family's oracle is all that these tests need."""

import re

import numpy as np
import oracles
import pytest
from family_oracles import ORACLES
from numpy.testing import assert_array_equal
from samples import best_value, fit, panel
from scipy.special import expit

import quadmix as qm

LIMITS = [(family, *oracle.limit) for family, oracle in ORACLES.items() if oracle.limit]


def test_every_family_has_an_oracle_and_a_row_in_the_manual():
    with pytest.raises(ValueError, match="must be one of") as refusal:
        qm.Outcome([1], None, None, [0], family="unknown")
    names = set(re.findall(r"'(\w+)'", str(refusal.value))) - {"unknown"}
    assert names - {"weibull", "hazard"} == ORACLES.keys()  # Event times have tests of their own.
    manual = (oracles.ROOT / "docs" / "likelihood.md").read_text(encoding="utf-8")
    assert names <= set(re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE))


@pytest.mark.parametrize("family", ORACLES)
def test_a_fit_is_the_maximum_and_survives_saving(family, tmp_path):
    rng, data, link = np.random.default_rng(3), panel(), ORACLES[family].links[0]
    options = oracles.random_options(rng, family, len(data))
    y = oracles.draw(rng, family, link, (0.5 + 0.4 * data.x + data.effect).to_numpy(), **options)
    x = np.column_stack([data.x, *[np.ones(len(y))] * ("thresholds" not in options)])
    model = qm.Model(qm.Outcome(y, x, None, data.id, family=family, trials=options.get("trials")))
    found = model.fit(workers=1)
    assert found.converged
    start = model.to_vector(found.params).clip(-5, 5) + 0.1
    highest = best_value(lambda vector: model.loglik(vector.clip(-30, 30), tol=1e-9).total, start)
    assert highest - 1e-3 < found.loglik < highest + 0.01
    assert model.loglik(found.params).total == pytest.approx(found.loglik, abs=1e-3)

    found.save(tmp_path / "fit.json")
    loaded, rows = qm.load(tmp_path / "fit.json"), qm.Rows(x[:3])
    assert loaded.estimates == found.estimates
    assert_array_equal(loaded.predict(rows), found.predict(rows))


@pytest.mark.parametrize(("family", "simpler", "parameter"), LIMITS)
def test_data_with_light_tails_put_a_family_on_its_boundary(family, simpler, parameter):
    rng, data = np.random.default_rng(0), panel()
    eta = 0.3 * data.x + 0.5 * data.effect
    continuous = ORACLES[family].continuous
    data["y"] = eta + rng.uniform(-1, 1, len(eta)) if continuous else rng.binomial(6, expit(eta))
    found, expected = (fit("y ~ x + (1 | id)", data, each) for each in (family, simpler))
    assert found.converged
    assert found.boundary == (parameter,)
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-4)
    assert {name: found.se[name] for name in expected.se} == pytest.approx(expected.se, rel=5e-3)
    test = qm.compare(expected, found)
    assert (test.statistic, test.df, test.boundary) == (0, 1, (parameter,))
    # One end of the profile interval is the limit. The other is where the likelihood has fallen.
    ends = found.confint(parameter, method="profile")[parameter]
    (inner,) = (end for end in ends if end != 0 and np.isfinite(end))
    held = fit("y ~ x + (1 | id)", data, family, fixed={parameter: inner})
    assert 2 * (found.loglik - held.loglik) == pytest.approx(3.8415, abs=0.01)
