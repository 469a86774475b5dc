"""This module finds where to split a hazard's integral, from the values of a design alone.

Breaks are a matrix with a row of times for each subject, in any order and padded with zeros.
"""

from collections.abc import Callable, Sequence

import numpy as np

from .._checks import Floats, Integers
from ..spec.time_rules import panels

MAX_BREAKS = 1000  # This is for one subject.
Columns = Callable[[Floats, Integers], Floats]  # It gives some subjects' design, one time each.

_SAMPLES = 17
_ANGLES = np.linspace(0, np.pi, _SAMPLES)
# These Chebyshev points are moved inwards, so that a jump at the end of a panel is not seen in it.
_FRACTIONS = 0.5 - (0.5 - 1e-9) * np.cos(_ANGLES)
_SHARES_OF_ENDS = np.array([1 - _FRACTIONS, _FRACTIONS])
# This matrix gives the last three Chebyshev coefficients from the values at those points.
_LAST_COEFFICIENTS = np.linalg.inv(np.cos(np.outer(_ANGLES, np.arange(_SAMPLES))))[-3:]
_TOLERANCE, _ROUNDING = 1e-7, 1e-12
_PANELS_AT_ONCE = 2**13


def require_few_breaks(count: float) -> None:
    if count > MAX_BREAKS:
        raise ValueError(
            f"the current value jumps, bends or turns more than {MAX_BREAKS:,} times in one "
            "subject's follow-up, which is the limit; make it a smoother function of time"
        )


def as_matrix(owners: Integers, times: Floats, subjects: int) -> Floats:
    """Return the breaks of that many subjects, from a list of times and of whose they are."""
    order = np.lexsort((times, owners))
    owners, times = owners[order], times[order]
    distinct = (np.diff(owners, prepend=-1) > 0) | (np.diff(times, prepend=0.0) > 0)
    owners, times = owners[distinct], times[distinct]
    indices = np.arange(len(owners)) - np.searchsorted(owners, owners)
    width = indices.max(initial=-1) + 1
    require_few_breaks(width)
    matrix = np.zeros((subjects, width))
    matrix[owners, indices] = times
    return matrix


def find_breaks(
    columns: Columns, ends: Floats, shared: Sequence[float], own: Floats | None, pieces: int = 1
) -> Floats:
    """Return further breaks, between which every column is nearly a polynomial up to `ends`.

    The search starts from the panels between the known breaks, each cut into so many `pieces`.
    A panel that fails is halved, which closes in on a jump, a kink or an infinite slope.
    """
    owners, low, high = panels(np.zeros(len(ends)), ends, shared, own)
    if pieces > 1:
        edges = np.linspace(low, high, pieces + 1, axis=1)
        owners, low, high = owners.repeat(pieces), edges[:, :-1].ravel(), edges[:, 1:].ravel()
    found_owners, found_times = [], []
    while len(rough := _rough_panels(columns, owners, low, high, ends)):
        owners, low, high = owners[rough], low[rough], high[rough]
        require_few_breaks(np.bincount(owners).max())
        middle = (low + high) / 2
        found_owners.append(np.tile(owners, 3))
        found_times += [low, middle, high]
        owners, low, high = np.tile(owners, 2), np.r_[low, middle], np.r_[middle, high]
    if not found_owners:
        return np.empty((len(ends), 0))
    return as_matrix(np.concatenate(found_owners), np.concatenate(found_times), len(ends))


def _rough_panels(
    columns: Columns, owners: Integers, low: Floats, high: Floats, ends: Floats
) -> Integers:
    """Return the panels whose distance from a polynomial matters to the whole integral."""
    if len(owners) > _PANELS_AT_ONCE:
        parts = np.array_split(np.arange(len(owners)), 1 + len(owners) // _PANELS_AT_ONCE)
        return np.concatenate(
            [k[_rough_panels(columns, owners[k], low[k], high[k], ends)] for k in parts]
        )
    # An empty panel at 0 must still be sampled at times that have a logarithm.
    times = np.array([low, high + 1e-280]).T.dot(_SHARES_OF_ENDS)
    values = columns(times.ravel(), owners.repeat(_SAMPLES)).reshape(len(owners), _SAMPLES, -1)
    residuals = _LAST_COEFFICIENTS @ values
    if np.vdot(residuals, residuals) <= _ROUNDING**2:  # The usual trend is a polynomial.
        return owners[:0]
    allowed = _TOLERANCE * np.ptp(values, axis=1) + _ROUNDING * (1 + abs(values[:, 0]))
    excess = (abs(residuals).max(axis=1) / allowed).max(axis=1)
    return np.flatnonzero(excess * (high - low) > ends[owners])
