import numpy as np
import pytest

import quadmix as qm


def test_three_by_three_has_product_weights():
    grid = qm.tensor_grid(3, dim=2)
    weights = dict(zip(map(tuple, grid.nodes.round(6)), grid.weights, strict=True))
    assert len(weights) == 9
    assert weights[0, 1.732051] == pytest.approx(1 / 9, rel=1e-14)
    assert weights[1.732051, -1.732051] == pytest.approx(1 / 36, rel=1e-14)
    assert grid.weights.sum() == pytest.approx(1, rel=1e-15)
    np.testing.assert_allclose(np.exp(grid.log_weights), grid.weights, rtol=1e-14)


def test_each_axis_has_its_own_order():
    grid = qm.tensor_grid((2, 5, 3))
    assert [len(np.unique(column)) for column in grid.nodes.T] == [2, 5, 3]
    assert grid.expect(lambda b: b[:, 0] ** 2 * b[:, 1] ** 8 * b[:, 2] ** 4) == pytest.approx(315)


@pytest.mark.parametrize("seed", range(40))
def test_mean_and_covariance_at_any_rank_and_scale(seed):
    rng = np.random.default_rng(seed)
    dim = rng.integers(1, 7)
    root = rng.normal(size=(dim, rng.integers(0, dim + 1))) * (rng.random((dim, 1)) > 0.15)
    scales = 10.0 ** rng.uniform(-6, 6, dim)
    mean, cov = scales * rng.normal(size=dim), np.outer(scales, scales) * (root @ root.T)
    grid = qm.tensor_grid(2, mean=mean, cov=cov)
    np.testing.assert_allclose(grid.expect(lambda b: (b - mean) / scales), 0, atol=1e-12)
    scatter = grid.expect(lambda b: np.einsum("ni,nj->nij", *[(b - mean) / scales] * 2))
    np.testing.assert_allclose(scatter, root @ root.T, atol=1e-12)


def test_an_effect_with_no_variance_keeps_its_axis():
    grid = qm.tensor_grid((1, 5), cov=[[0, 0], [0, 4]])
    assert grid.expect(lambda b: b[:, 1] ** 4) == pytest.approx(48)


def test_log_expect_stays_in_logs():
    mean, cov, slope = np.array([1, -2]), np.array([[1, 0.6], [0.6, 2]]), np.array([0.5, 1])
    found = qm.tensor_grid(30, mean=mean, cov=cov).log_expect(lambda b: b @ slope - 5000)
    assert found == pytest.approx(slope @ mean + slope @ cov @ slope / 2 - 5000, abs=1e-10)
    half = qm.tensor_grid(4).log_expect(lambda b: np.where(b[:, 0] > 0, 0, -np.inf))
    assert half == pytest.approx(np.log(0.5))


def test_many_dimensions():
    assert qm.tensor_grid((3,) + (1,) * 99).nodes.shape == (3, 100)


@pytest.mark.parametrize(
    ("order", "options", "message"),
    [
        (100, {"dim": 9}, "past the limit"),
        ((3, 3), {"dim": 3}, "order gives 2, dim gives 3"),
        ((), {}, "at least 1"),
        (3, {"mean": [0, 0], "cov": 1.0}, "mean gives 2, cov gives 1"),
        (3, {"mean": [0, np.nan]}, "mean is nan in row 1"),
        (3, {"cov": [1, 2]}, "must be square"),
        (3, {"cov": [[1, 0.5], [0.4, 1]]}, "not symmetric"),
        (3, {"cov": [[1, 2], [2, 1]]}, "semidefinite"),
        (3, {"cov": [[1e12, 0], [0, -1e-9]]}, r"variance cov\[1, 1\]"),
        (3, {"cov": [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]}, "eigenvalue"),
    ],
)
def test_bad_grids(order, options, message):
    with pytest.raises(ValueError, match=message):
        qm.tensor_grid(order, **options)


def test_bad_integrands():
    grid = qm.tensor_grid(3, dim=2)
    with pytest.raises(ValueError, match=r"returned shape \(2,\)"):
        grid.expect(lambda b: b.sum(axis=0))
    with pytest.raises(ValueError, match="is nan in row 0"):
        grid.log_expect(lambda b: np.full(9, np.nan))
