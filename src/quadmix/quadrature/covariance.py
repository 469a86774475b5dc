"""This module checks covariances, which may be singular, and finds their Cholesky roots."""

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Floats, finite, numeric
from .._core.small_arrays import definite_cholesky

_ROUNDING = 1e-8  # Correlations may be this far from symmetric or semidefinite.
_SINGLE_ROUNDING = 1e-6  # In single precision they may be this far.


def covariance_matrix(name: str, cov: ArrayLike, size: int | None = None) -> Floats:
    """Give a checked, symmetric, semidefinite copy. A number is a variance."""
    given = numeric(name, cov)
    matrix = finite(name, given)
    if matrix.size == 1:
        matrix = matrix.reshape(1, 1)
    if (
        matrix.ndim != 2
        or not 0 < len(matrix) == matrix.shape[1]
        or size not in (None, len(matrix))
    ):
        wanted = "square" if size is None else f"{size} by {size}, a row for each effect"
        raise ValueError(f"{name} has shape {given.shape}, but must be {wanted}")
    if definite_cholesky(matrix := matrix.copy(), False) is not None:
        return matrix

    variances = matrix.diagonal()
    if variances.min() < 0:
        effect = variances.argmin()
        raise ValueError(
            f"{name} is not positive semidefinite: the variance {name}[{effect}, {effect}] is "
            f"{variances[effect]}"
        )
    slack = _SINGLE_ROUNDING if given.dtype == np.float32 else _ROUNDING
    scales = np.outer(np.sqrt(variances), np.sqrt(variances))
    for i, j in np.argwhere(abs(matrix - matrix.T) > slack * scales):
        raise ValueError(
            f"{name} is not symmetric: {name}[{i}, {j}] is {matrix[i, j]}, but {name}[{j}, {i}] is "
            f"{matrix[j, i]}. Pass the covariance matrix itself, not a factor of it."
        )
    for i, j in np.argwhere(abs(matrix) > (1 + slack) * scales):
        raise ValueError(
            f"{name} is not positive semidefinite: {name}[{i}, {j}] is {matrix[i, j]}, which makes "
            "a correlation beyond 1 in size"
        )
    matrix = (matrix + matrix.T) / 2
    least = np.linalg.eigvalsh(_correlations(matrix))[0]
    if least < -slack * len(matrix):
        raise ValueError(
            f"{name} is not positive semidefinite: its correlation matrix has the eigenvalue "
            f"{least:.3g}, so no effects can have these correlations"
        )
    return matrix


def _correlations(cov: Floats) -> Floats:
    deviations = np.sqrt(cov.diagonal())
    deviations = np.where(deviations > 0, deviations, 1.0)
    return cov / deviations / deviations[:, None]


def lower_cholesky(cov: Floats) -> Floats:
    """Give L with L L' = cov. An effect that the earlier ones determine has a column of zeros."""
    if (cholesky := definite_cholesky(np.ascontiguousarray(cov), False)) is not None:
        return cholesky

    # Eliminating on cov would square the condition number, so orthogonalise a root instead.
    values, vectors = np.linalg.eigh(_correlations(cov))
    kept = values > 1e-15 * len(cov) * max(values[-1], 1)
    root = vectors[:, kept] * np.sqrt(values[kept])
    basis = np.zeros_like(root)
    for effect, row in enumerate(root):
        for _ in range(2):
            row = row - basis.T @ (basis @ row)
        if (length := np.linalg.norm(row)) > 1e-12:
            basis[effect] = row / length
    # Independent sets of effects get exact zeros between them.
    linked = np.linalg.matrix_power(cov != 0, len(cov))
    full: Floats = root @ basis.T * np.sqrt(cov.diagonal())[:, None] * linked
    return np.tril(full)


def upper_cholesky(cov: Floats) -> Floats:
    """Give the upper triangle A with A A' = cov.

    Adaptive grids built on it move the first effect alone along their first axis, and do not
    change when a covariate with a random slope is shifted or rescaled.
    """
    return lower_cholesky(cov[::-1, ::-1])[::-1, ::-1]


def checked_upper_cholesky(name: str, cov: ArrayLike, size: int) -> Floats:
    """Give the upper root of a user's covariance. A definite one needs no other check."""
    given = numeric(name, cov)
    if given.shape == (size, size) or given.size == size == 1:
        matrix = np.ascontiguousarray(given, dtype=np.float64).reshape(size, size)
        if (cholesky := definite_cholesky(matrix, True)) is not None:
            return cholesky
    return upper_cholesky(covariance_matrix(name, given, size))
