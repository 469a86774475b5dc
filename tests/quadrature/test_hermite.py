import math

import mpmath as mp
import numpy as np
import pytest
from oracles import reference
from scipy.special import factorial2, logsumexp

import quadmix as qm


@pytest.mark.parametrize("case", reference("hermite"), ids=lambda case: str(case["order"]))
def test_nodes_and_log_weights_match_high_precision(case):
    rule, half = qm.hermite_rule(case["order"]), case["order"] // 2
    np.testing.assert_allclose(rule.nodes[half:], np.float64(case["nodes"]), rtol=0, atol=1e-11)
    expected = np.float64(case["log_weights"])
    np.testing.assert_allclose(rule.log_weights[half:], expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("index", [500, 777, 999])
def test_order_1000_matches_mpmath(index):
    rule = qm.hermite_rule(1000, convention="physicists")
    with mp.workdps(60):
        x = mp.mpf(rule.nodes[index])
        for _ in range(3):
            x -= mp.hermite(1000, x) / (2000 * mp.hermite(999, x))
        weight = 2**999 * mp.factorial(1000) * mp.sqrt(mp.pi) / (1000 * mp.hermite(999, x)) ** 2
        assert rule.nodes[index] == pytest.approx(float(x), abs=1e-11)
        assert rule.log_weights[index] == pytest.approx(float(mp.log(weight)), abs=1e-11)


def test_three_nodes():
    rule = qm.hermite_rule(3)
    np.testing.assert_allclose(rule.nodes, [-math.sqrt(3), 0, math.sqrt(3)], rtol=1e-15)
    np.testing.assert_allclose(rule.weights, [1 / 6, 2 / 3, 1 / 6], rtol=1e-15)


@pytest.mark.parametrize("order", [*range(1, 41), 99, 372, 1001, 10_000])
def test_rules_are_symmetric_ascending_and_normalised(order):
    for convention, mass in (("probabilists", 1), ("physicists", math.sqrt(math.pi))):
        rule = qm.hermite_rule(order, convention=convention)
        assert rule.order == order
        assert np.array_equal(rule.nodes, -rule.nodes[::-1])
        assert np.array_equal(rule.log_weights, rule.log_weights[::-1])
        assert (np.diff(rule.nodes) > 0).all()
        assert rule.weights.sum() == pytest.approx(mass, rel=1e-13)


@pytest.mark.parametrize("order", [2, 5, 12, 40])
def test_even_moments_are_exact_up_to_the_degree(order):
    rule = qm.hermite_rule(order)
    for degree in range(2, 2 * order, 2):
        assert rule.weights @ rule.nodes**degree == pytest.approx(factorial2(degree - 1), rel=1e-12)


def test_log_weights_serve_where_weights_underflow():
    rule = qm.hermite_rule(1000)
    assert rule.weights[0] == 0
    assert logsumexp(rule.log_weights + 45 * rule.nodes) == pytest.approx(45**2 / 2, abs=1e-10)


def test_rules_are_cached_and_cannot_be_changed():
    rule = qm.hermite_rule(7)
    assert qm.hermite_rule(np.int64(7)) is rule
    for array in (rule.nodes, rule.weights, rule.log_weights):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        (0, ValueError, "at least 1"),
        (10**12, ValueError, "limit of 10,000"),
        (2.0, TypeError, "integer"),
        (True, TypeError, "integer"),
    ],
)
def test_bad_orders(order, error, message):
    with pytest.raises(error, match=message):
        qm.hermite_rule(order)


def test_unknown_convention():
    with pytest.raises(ValueError, match="'physicists'"):
        qm.hermite_rule(3, convention="physics")
