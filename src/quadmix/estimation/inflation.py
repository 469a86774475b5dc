"""This module studies a predictor that is the logit of a probability of inflation.

Some rows may have no inflation at all, and their logits are then minus infinity. If the columns can
lower those and leave the other rows alone, as for one level of a category, that is a proper model.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from .._checks import Booleans, Floats
from ..likelihood.prepared import PartitionedModel, PreparedModel
from .conditioning import triangular_root

DEEP_LOGIT = -15.0  # Below this, a row's derivatives may be all rounding.
FLAT_LOGIT = -4.0  # Below this, the likelihood flattens exponentially.
FAR_DEPTH = 40.0  # A logit of minus this is as good as infinite in double precision.
_ROUNDING = 1e-6


class VanishingRows(NamedTuple):
    """VanishingRows have logits of -depth or less at the coefficients ``base + depth * direction``.

    The other rows' logits do not depend on the depth. They leave some coefficients `undetermined`,
    and holding those in `pivots` is enough to determine the rest.
    """

    base: Floats
    direction: Floats
    undetermined: Booleans
    pivots: Booleans


@dataclass(frozen=True, eq=False)
class InflationLogit:
    """An InflationLogit is such a predictor, with coefficients `entries` in the flat vector."""

    model: PartitionedModel
    key: tuple[str, str]  # This names the outcome and the predictor.
    entries: list[int]

    def vanishing_rows(
        self, vector: Floats, step: Floats | None, held: Collection[int]
    ) -> VanishingRows | None:
        """Find rows whose logits are very low already, and that any `step` takes lower still."""
        coef = vector[self.entries]
        own_step = None if step is None else step[self.entries]
        selection = {"key": self.key, "coef": coef, "step": own_step}
        parts = self.model.each(_split_sums, **selection)
        roots, products, sums = zip(*parts, strict=True)
        products, sums = np.sum(products, axis=0), np.sum(sums, axis=0)
        if not products.any():
            return None
        # These directions move no other row, and each has a 1 for one dependent column.
        free = np.array([k not in held for k in self.entries])
        others = np.concatenate(roots)[:, free]
        sizes = np.sqrt(np.square(others).sum(axis=0) + products.diagonal()[free])
        root = triangular_root(others, 100 * sizes)
        dependent = root.diagonal() == 0
        null = np.zeros((len(coef), len(dependent)))
        null[free] = np.linalg.inv(root + np.diag(dependent))
        squares = ((products @ null) * null).sum(axis=0)
        dependent &= squares > 1e-14 * sizes**2  # An aliased column moves no row at all.
        if not dependent.any():
            return None
        null = null[:, dependent] / np.sqrt(squares[dependent])
        null[free] *= abs(null[free]) * sizes[:, None] > _ROUNDING

        # Least squares gives the direction that lowers the rows most evenly, and their own.
        targets = null.T @ np.column_stack([-sums, products @ coef])
        directions = null @ np.linalg.lstsq(null.T @ products @ null, targets)[0]
        base = coef - directions[:, 1]
        combinations = np.column_stack([directions, base])
        found = self.model.each(_highest, null=null, combinations=combinations, **selection)
        *rises, highest = np.max(found, axis=0)
        pivots = np.zeros(len(coef), dtype=bool)
        pivots[free] = dependent
        for k in np.flatnonzero(np.less(rises, -1e-2)):
            direction = directions[:, k] / -rises[k]
            return VanishingRows(base + highest * direction, direction, null.any(axis=1), pivots)
        return None

    def directions(self, held: Collection[int]) -> tuple[Floats, Floats]:
        """Return two stacks of coefficients: of levels, and of standardised covariates.

        A level is 1 in a set of rows and 0 in the rest. The sets are all the rows, either value of
        a binary column, and the reference level of each category, whose dummies are neighbours that
        exclude one another. Those that the free columns cannot make are left out.
        """
        parts = self.model.each(_products_and_range, key=self.key)
        products, lows, highs = (np.array(each) for each in zip(*parts, strict=True))
        low, high, gram = lows.min(axis=0), highs.max(axis=0), products.sum(axis=0)
        gram /= gram[-1, -1]
        # Each of these combines the columns and a last one of ones.
        *columns, one = np.eye(len(gram))
        levels, covariates, covered = [], [], 0 * one
        for k in np.flatnonzero(low < high):
            dummy = (columns[k] - low[k] * one) / (high[k] - low[k])
            if abs(dummy @ gram @ (one - dummy)) > 1e-10:
                centred = columns[k] - gram[k, -1] * one
                covariates.append(centred / np.sqrt(max(centred @ gram @ centred, 1e-300)))
                continue
            if covered @ gram @ dummy > 1e-10:
                levels.append(one - covered)
                covered = 0 * one
            levels.append(dummy)
            covered = covered + dummy
        levels += [one - covered] * bool(covered.any()) + [one]

        free = [k for k, entry in enumerate(self.entries) if entry not in held]

        def in_free_columns(combinations: list[Floats]) -> Floats:
            wanted = np.reshape(combinations, (-1, len(gram)))
            found = np.zeros(wanted.shape)
            found[:, free] = np.linalg.lstsq(gram[np.ix_(free, free)], gram[free] @ wanted.T)[0].T
            sizes, misses = (((v @ gram) * v).sum(axis=1) for v in (wanted, wanted - found))
            return found[(sizes > 1e-10) & (abs(misses) < 1e-6 * sizes), :-1]

        return in_free_columns(levels), in_free_columns(covariates)

    def mean_rows(self, vector: Floats, levels: Floats) -> Floats:
        """Return the mean of the rows of each level, weighted by their probabilities."""
        coef = vector[self.entries]
        sums, weights = self.model.total(_level_sums, key=self.key, coef=coef, levels=levels)
        means: Floats = sums / weights[:, None]
        return means


def _columns(part: PreparedModel, key: tuple[str, str]) -> Floats:
    name, predictor = key
    indices = part.outcomes[name].layout.of(predictor)
    return part.outcomes[name].design[indices[0] : indices[-1] + 1]


def _vanishing(columns: Floats, coef: Floats, step: Floats | None) -> Booleans:
    logits = coef @ columns
    if step is None:
        return logits < FLAT_LOGIT
    # Within a fifth of a standard error the likelihood is a parabola in exp(logit), and a step
    # of over a half puts its top at 0 or beyond.
    return (logits < DEEP_LOGIT) | ((logits < FLAT_LOGIT) & (step @ columns < -0.6))


def _split_sums(
    part: PreparedModel, key: tuple[str, str], coef: Floats, step: Floats | None
) -> Any:
    """Return a root of the other rows' products, and the vanishing rows' products and sums."""
    columns = _columns(part, key)
    vanishing = _vanishing(columns, coef, step)
    own = columns[:, vanishing]
    return np.linalg.qr(columns[:, ~vanishing].T, mode="r"), own @ own.T, own.sum(axis=1)


def _highest(
    part: PreparedModel, null: Floats, combinations: Floats, key: tuple[str, str], **at: Any
) -> Floats:
    """Return the largest value of each combination of the columns, in the rows that can move."""
    columns = _columns(part, key)
    own = columns[:, _vanishing(columns, **at)]
    movable = (abs(null.T @ own) > _ROUNDING * (abs(null.T) @ abs(own))).any(axis=0)
    highest: Floats = (combinations.T @ own[:, movable]).max(axis=1, initial=-np.inf)
    return highest


def _products_and_range(part: PreparedModel, key: tuple[str, str]) -> tuple[Floats, Floats, Floats]:
    columns = _columns(part, key)
    with_ones = np.vstack([columns, np.ones(columns.shape[1])])
    return with_ones @ with_ones.T, columns.min(axis=1), columns.max(axis=1)


def _level_sums(
    part: PreparedModel, key: tuple[str, str], coef: Floats, levels: Floats
) -> tuple[Floats, Floats]:
    columns = _columns(part, key)
    weights = (levels @ columns > 0.5) * expit(np.maximum(coef @ columns, -500))
    return weights @ columns.T, weights.sum(axis=1)
