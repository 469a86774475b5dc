"""This module factors and applies the dense matrices of the coordinates, one for each component.

Large matrices are worked on in tiles. These depend on the size alone, and NumPy multiplies them
without the GIL, so any number of threads gives the same bits.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.linalg.lapack import dtrtri

from ...._checks import Floats, Integers
from ...._threads import in_parts

Result = TypeVar("Result")
_TILE = 128
_LEAST_SHARED_SIZE = 384


class DenseBlocks:
    """DenseBlocks lay square matrices end to end in one flat array.

    Component k has the coordinates from `offsets[k]`. A run of components of one size is a stack.
    """

    def __init__(self, offsets: Integers) -> None:
        sizes = np.diff(offsets)
        starts = np.append(0, np.cumsum(sizes**2))
        self.offsets, self.entries = offsets, int(starts[-1])
        within = np.arange(offsets[-1]) - offsets[:-1].repeat(sizes)
        self.rows = (starts[:-1] - offsets[:-1]).repeat(sizes) + within * sizes.repeat(sizes)
        self.diagonal = self.rows + np.arange(offsets[-1])
        edges = np.flatnonzero(np.diff(sizes, prepend=-1, append=-1)).tolist()
        self._runs = [
            (slice(k, end), slice(*offsets[[k, end]]), slice(*starts[[k, end]]), int(sizes[k]))
            for k, end in pairwise(edges)
            if sizes[k]
        ]

    def _stacks(self, flat: Floats) -> Iterator[Floats]:
        return (flat[entries].reshape(-1, size, size) for _, _, entries, size in self._runs)

    def sums(self, by_coordinate: Floats) -> Floats:
        """Sum an array over each component's coordinates, which are its first axis."""
        rest = by_coordinate.shape[1:]
        found = np.zeros((len(self.offsets) - 1, *rest))
        for components, own, _, size in self._runs:
            by_coordinate[own].reshape(-1, size, *rest).sum(axis=1, out=found[components])
        return found

    def to_inverse_root(self, flat: Floats, workers: int) -> None:
        """Replace the lower triangle of P by the lower triangular K for which P^-1 = K'K."""
        for stack in self._stacks(flat):
            _to_inverse_root(stack, workers)

    def covariance(self, root: Floats, workers: int) -> Floats:
        """Return K'K, of which only the lower triangle is set."""
        found = np.empty(self.entries)
        for own, out in zip(self._stacks(root), self._stacks(found), strict=True):
            _over_tiles(partial(_covariance_rows, own, out), len(own[0]), workers)
        return found

    def times(self, root: Floats, columns: Floats, workers: int, *, transposed: bool) -> Floats:
        """Return K or K' times an array (coordinates, columns)."""
        found, width = np.empty(columns.shape), columns.shape[1]
        for (_, own, _, size), stack in zip(self._runs, self._stacks(root), strict=True):
            right, out = (each[own].reshape(len(stack), size, width) for each in (columns, found))
            if size <= _TILE:
                np.matmul(stack.mT if transposed else stack, right, out=out)
                continue
            product = _transposed_rows if transposed else _product_rows
            _over_tiles(
                partial(product, stack, right, out), size, workers, last_first=not transposed
            )
        return found


def _over_tiles(
    function: Callable[[slice], Result], size: int, workers: int, *, last_first: bool = False
) -> list[Result]:
    """Threads share the work best if the costliest tiles go first."""
    tiles = [slice(first, min(first + _TILE, size)) for first in range(0, size, _TILE)]
    tiles = tiles[::-1] if last_first else tiles
    if workers > 1 and size >= _LEAST_SHARED_SIZE:
        return in_parts(function, tiles, workers)
    return list(map(function, tiles))


def _covariance_rows(root: Floats, out: Floats, tile: slice) -> None:
    below = root[:, tile.start :]
    np.matmul(below[:, :, tile].mT, below[:, :, : tile.stop], out=out[:, tile, : tile.stop])


def _product_rows(root: Floats, right: Floats, out: Floats, tile: slice) -> None:
    np.matmul(root[:, tile, : tile.stop], right[:, : tile.stop], out=out[:, tile])


def _transposed_rows(root: Floats, right: Floats, out: Floats, tile: slice) -> None:
    np.matmul(root[:, tile.start :, tile].mT, right[:, tile.start :], out=out[:, tile])


def _to_inverse_root(stack: Floats, workers: int) -> None:
    """Border the inverse root of the leading matrix with one tile of rows after another."""
    for done in range(0, len(stack[0]), _TILE):
        rows, known = stack[:, done : done + _TILE], stack[:, :done, :done]
        border, corner = rows[:, :, :done], rows[:, :, done : done + _TILE]
        solved = np.empty(border.shape)
        for part in _over_tiles(
            partial(_solve, known, border, solved), done, workers, last_first=True
        ):
            corner -= part
        root = np.linalg.cholesky(corner)
        corner[:] = np.linalg.inv(root) if len(stack) > 1 else dtrtri(root[0].T)[0].T
        _over_tiles(partial(_invert, known, solved, -corner, border), done, workers)


def _solve(known: Floats, border: Floats, solved: Floats, tile: slice) -> Floats:
    """Set a tile of the new rows of the Cholesky root, and return its part of their square."""
    own = np.matmul(
        border[:, :, : tile.stop], known[:, tile, : tile.stop].mT, out=solved[:, :, tile]
    )
    return own @ own.mT


def _invert(known: Floats, solved: Floats, corner: Floats, border: Floats, tile: slice) -> None:
    own = solved[:, :, tile.start :] @ known[:, tile.start :, tile]
    np.matmul(corner, own, out=border[:, :, tile])
