"""This module builds tensor products of Gauss-Hermite rules, for normal expectations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from .._checks import Floats, finite, numeric, read_only, require, vector, whole_number
from .._limits import MAX_ORDER, MAX_STORED_ENTRIES
from .covariance import covariance_matrix, lower_cholesky
from .hermite import hermite_rule


@dataclass(frozen=True, eq=False)
class TensorGrid:
    """This holds the nodes and weights for a normal law. The arrays are read-only.

    Attributes
    ----------
    nodes : ndarray of shape (N, q)
        The last axis varies fastest.
    weights, log_weights : ndarray of shape (N,)
        The weights sum to 1.
    orders : tuple of int
    """

    nodes: Floats
    weights: Floats
    log_weights: Floats
    orders: tuple[int, ...]

    def expect(self, f: Callable[[Floats], ArrayLike]) -> Any:
        """The expectation of `f`, which maps all the nodes at once to an array (N, ...)."""
        values = finite("f(nodes)", self._values("f", f))
        return np.tensordot(self.weights, values, axes=1)[()]

    def log_expect(self, log_f: Callable[[Floats], ArrayLike]) -> Any:
        """The log of the expectation of exp(log_f), without leaving logs. -inf stands for 0."""
        values = self._values("log_f", log_f)
        require(values < np.inf, "log_f(nodes)", values, "it must be finite or -inf")
        return logsumexp(np.moveaxis(values, 0, -1) + self.log_weights, axis=-1)[()]

    def _values(self, name: str, f: Callable[[Floats], ArrayLike]) -> Floats:
        values = numeric(f"{name}(nodes)", f(self.nodes))
        if values.shape[:1] != self.weights.shape:
            raise ValueError(
                f"{name} returned shape {values.shape} for nodes of shape {self.nodes.shape}; it "
                "must return one value, or one row of values, for each row of the nodes"
            )
        return values


def tensor_grid(
    order: int | Sequence[int],
    *,
    dim: int | None = None,
    mean: ArrayLike | None = None,
    cov: ArrayLike | None = None,
) -> TensorGrid:
    """The tensor-product Gauss-Hermite grid for a normal law.

    The nodes are ``mean + L x``, where L is the lower Cholesky factor of `cov` and each
    coordinate of x runs over a standard-normal rule. The weights are products.

    Parameters
    ----------
    order : int or sequence of int
        One for all axes, or one for each.
    dim : int, optional
        Needed only when no other argument shows it; otherwise 1.
    mean : array_like of shape (q,), optional
        Zero by default.
    cov : array_like of shape (q, q), optional
        The identity by default. It may be singular.

    Examples
    --------
    >>> import quadmix as qm
    >>> grid = qm.tensor_grid((3, 5), mean=[1, 2], cov=[[1, 0.5], [0.5, 2]])
    >>> print(grid.expect(lambda b: b[:, 0] * b[:, 1]).round(12))
    2.5
    """
    per_axis = isinstance(order, Sequence | np.ndarray) and not isinstance(order, str)
    given: Any = order if per_axis else [order]
    orders = tuple(whole_number("order", each, MAX_ORDER) for each in given)
    matrix = None if cov is None else covariance_matrix("cov", cov)
    sizes = {
        "order": len(orders) if per_axis else None,
        "dim": None if dim is None else whole_number("dim", dim, MAX_ORDER),
        "mean": None if mean is None else numeric("mean", mean).size,
        "cov": None if matrix is None else len(matrix),
    }
    stated = {name: size for name, size in sizes.items() if size is not None}
    dim = max(stated.values(), default=1)
    if dim == 0 or min(stated.values(), default=1) != dim:
        shown = ", ".join(f"{name} gives {size}" for name, size in stated.items())
        raise ValueError(f"the arguments must agree on a dimension of at least 1, but {shown}")
    if not per_axis:
        orders *= dim
    count = math.prod(orders)
    if count * dim > MAX_STORED_ENTRIES:
        raise ValueError(
            f"this order in {dim} dimensions gives about 10^{math.log10(count):.1f} nodes, past "
            f"the limit of {MAX_STORED_ENTRIES // dim:,}; lower the order"
        )

    nodes, weights, log_weights = np.empty((count, dim)), np.ones(1), np.zeros(1)
    for axis, rule in enumerate(map(hermite_rule, orders)):
        nodes.reshape(len(weights), rule.order, -1, dim)[..., axis] = rule.nodes[:, None]
        with np.errstate(under="ignore"):
            weights = np.multiply.outer(weights, rule.weights).ravel()
        log_weights = np.add.outer(log_weights, rule.log_weights).ravel()
    if matrix is not None:
        nodes = nodes @ lower_cholesky(matrix).T
    if mean is not None:
        nodes += vector("mean", mean, dim, "dimension")
    return TensorGrid(read_only(nodes), read_only(weights), read_only(log_weights), orders)
