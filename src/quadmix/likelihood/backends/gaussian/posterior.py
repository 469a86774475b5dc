"""This module gives the normal law of standard normal effects, given some Gaussian rows.

The clusters are on the last axis of every array.
"""

from typing import NamedTuple

import numpy as np

from ...._checks import Floats, Integers
from ...._core import engine
from ..base import WorkingModel
from .sums import GaussianSums, LeadingRows


class NormalPosterior(NamedTuple):
    """A NormalPosterior has means (effects, sets of residuals), and a root of the covariance.

    `log_roots` is half the log determinant of the precision.
    """

    means: Floats
    roots: Floats
    log_roots: Floats


def whiten(slopes: Floats, table: Floats) -> Floats:
    """Whiten rows in place for the covariance I + B B', and return half its log determinant."""
    log_roots = np.empty(table.shape[2])
    engine.whiten_rows(np.ascontiguousarray(slopes), table, log_roots)
    return log_roots


def identities(size: int, count: int) -> Floats:
    return np.broadcast_to(np.eye(size)[:, :, None], (size, size, count))


def side_by_side(*tables: Floats) -> Floats:
    rows, _, count = tables[0].shape
    out = np.empty((rows, sum(each.shape[1] for each in tables), count))
    return np.concatenate(tables, axis=1, out=out)


def products(left: Floats, right: Floats) -> Floats:
    """Return left' right for each cluster."""
    found: Floats = np.einsum("kin,kjn->ijn", left, right)
    return found


def normal_posterior(slopes: Floats, residuals: Floats) -> NormalPosterior:
    """The rows have unit noise. `residuals` is an array (rows, sets, clusters)."""
    rows, effects, count = slopes.shape
    table = side_by_side(slopes.swapaxes(0, 1), identities(effects, count))
    log_roots = whiten(table[:, :rows], table)
    means = products(table[:, rows:], products(table[:, :rows].swapaxes(0, 1), residuals))
    return NormalPosterior(means, table[:, rows:].swapaxes(0, 1), log_roots)


def outer_posterior(slopes: Floats, residuals: Floats, offsets: Integers) -> NormalPosterior:
    """Return that of effects which runs of clusters share, from the clusters' whitened rows."""
    rows, effects, _ = slopes.shape
    columns = side_by_side(slopes, residuals[:, None]).transpose(1, 2, 0).reshape(effects + 1, -1)
    leading = np.empty((effects, effects + 1, len(offsets) - 1))
    engine.shorten_rows(
        np.ascontiguousarray(columns), None, None, rows * offsets, leading, None, None
    )
    return normal_posterior(leading[:, :-1], leading[:, -1:])


def residuals_at(rows: LeadingRows, u: Floats) -> Floats:
    found: Floats = rows.residuals - np.einsum("zen,en->zn", rows.slopes, u)
    return found


def squares(values: Floats) -> Floats:
    found: Floats = np.einsum("kn,kn->n", values, values)
    return found


def gram(design: Floats, other: Floats) -> Floats:
    """Return the products of two tables' columns, summed over the rows of all the clusters."""
    total: Floats = design[0] @ other[0].T
    for left, right in zip(design[1:], other[1:], strict=True):
        total += left @ right.T
    return total


def working_model(
    sums: GaussianSums, coefficients: Floats, columns: Floats, modes: Floats
) -> WorkingModel:
    """Return the Gaussian rows' part of the working model, which for them is the model itself."""
    rows, own, count = sums.leading_rows(coefficients, slice(None)), sums.columns, len(coefficients)
    residuals, weighted = residuals_at(rows, modes.T), rows.design * sums.weights
    scores, totals = np.zeros(count), np.zeros((count, count))
    scores[own] = gram(weighted, residuals[:, None])[:, 0]
    totals[np.ix_(own, own)] = gram(weighted, rows.design)
    for each, fit in zip(sums.outcomes, sums.within_fits(coefficients), strict=True):
        scores[each.within_columns] += each.within_gradient(fit)
        totals[each.within_columns, each.within_columns] += each.products * np.exp(
            -2 * fit.log_sigma
        )
    effects = columns[:, own[sums.carriers]] @ rows.design[:, sums.carriers]
    by_cluster = np.zeros((len(columns), count + 1, sums.clusters))
    by_cluster[:, own] = products(effects, rows.design)
    by_cluster[:, -1:] = products(effects, residuals[:, None])
    return WorkingModel(scores, totals, by_cluster, modes)
