"""NaN and +inf from a factor are forgiven only where there is no mass."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import quadmix as qm

STANDARD = qm.Normal(0, 1)


def cut_off(b, y, sd, edge, beyond=np.nan):
    """A normal reading of the first effect, which is not defined past the edge."""
    return np.where(abs(b).max(axis=1) > edge, beyond, stats.norm.logpdf(y, b[:, 0], sd))


@pytest.mark.parametrize("beyond", [np.nan, np.inf])
@pytest.mark.parametrize("effects", [1, 2])
@pytest.mark.parametrize("options", [{}, {"smooth": True}, {"order": 60}])
def test_values_beyond_the_mass_are_forgiven(beyond, effects, options):
    y, edge = np.array([0.0, 1.0, 500.0, -3.0]), np.array([7.0, 300.0, 260.0, 8.0])
    mixing = qm.Normal(0, np.eye(effects))
    found = qm.marginalize(cut_off, mixing=mixing, args=(y, 1.0, edge, beyond), **options)
    np.testing.assert_allclose(found.log_value, stats.norm.logpdf(y, 0, 2**0.5), rtol=0, atol=1e-6)


def test_a_tiny_likelihood_is_searched_past_where_it_overflows():
    """A low likelihood widens the search for other peaks to hundreds of prior SDs."""

    def factor(b):
        return np.log(np.exp(5 * b[:, 0])) - 1e5

    assert qm.marginalize(factor, mixing=STANDARD).log_value == pytest.approx(12.5 - 1e5, abs=1e-6)


def test_a_naive_logistic_under_heavy_tails():
    def outcome(b, y):
        return y * b - np.log1p(np.exp(b))  # -inf past b = 710

    def response(b, r):
        return np.log(np.exp(r * b) / (1 + np.exp(b)))  # NaN there

    law = qm.SharedEffectLaw(outcome, response, stats.t(4))
    mass, moment = (
        integrate.quad(
            lambda b, k=k: b**k * special.expit(b) * special.expit(-b) * stats.t.pdf(b, 4), -50, 50
        )[0]
        for k in (0, 2)
    )
    found = law.posterior(0, 1)
    assert (found.value, found.cov[0, 0]) == pytest.approx((mass, moment / mass), rel=1e-6)


def test_a_cauchy_tail_counts_only_if_the_integrand_keeps_it():
    def count(b):  # NaN past b = 710, where the prior still has 4e-4 of its mass
        return stats.poisson.logpmf(3, np.exp(b[:, 0]))

    exact, _ = integrate.quad(lambda b: stats.poisson.pmf(3, np.exp(b)) / (1 + b**2), -20, 6)
    found = qm.marginalize(count, mixing=stats.cauchy())
    assert found.value == pytest.approx(exact / np.pi, rel=1e-6)
    with pytest.raises(ValueError, match="returned nan"):
        qm.marginalize(cut_off, mixing=stats.cauchy(), args=(0.0, 1e4, 710.0))


@pytest.mark.parametrize(
    ("y", "sd", "edge", "options"),
    [
        (0.0, 0.01, 3.0, {}),  # the prior has mass there
        (500.0, 1.0, 100.0, {}),  # the peak lies beyond the edge
        (500.0, 1.0, 252.0, {}),  # the edge cuts the peak's tail
        (500.0, 1.0, 252.0, {"smooth": True}),
        (20.0, 0.01, 20.02, {}),
        (30.0, 1.0, 12.0, {"order": 200, "adaptive": False}),
    ],
)
@pytest.mark.parametrize("beyond", [np.nan, np.inf])
def test_values_where_there_is_mass_are_refused(y, sd, edge, options, beyond):
    args = ([0.0, 0.0, y], [1.0, 1.0, sd], [1e9, 7.0, edge], beyond)
    with pytest.raises(ValueError, match=rf"\(cut_off\) returned {beyond} at .* in integral 2"):
        qm.marginalize(cut_off, mixing=STANDARD, args=args, **options)


def test_a_posterior_wider_than_the_prior_has_mass_further_out():
    def factor(b):
        return np.where(b[:, 0] > 25, np.nan, 0.495 * b[:, 0] ** 2)

    with pytest.raises(ValueError, match="returned nan"):
        qm.marginalize(factor, mixing=STANDARD)


def test_every_point_of_a_discrete_law_has_mass():
    with pytest.raises(ValueError, match=r"returned nan at b = \[500"):
        qm.marginalize(cut_off, mixing=qm.Discrete([0, 500], [0.5, 0.5]), args=(0.0, 1.0, 100.0))
