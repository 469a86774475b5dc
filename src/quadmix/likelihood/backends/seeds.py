"""This module gives each cluster the seed that scrambles its Sobol points.

Seeds come from the clusters' own rows. So neither their ids, nor the order of the rows, nor their
division into partitions changes a result, and the errors of any two clusters are independent.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..._core.records import PADDING, RowBlock

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def cluster_seeds(blocks: Sequence[RowBlock]) -> NDArray[np.uint64]:
    seeds = np.zeros(len(blocks[0].row_offsets) - 1, dtype=np.uint64)
    for block in blocks:
        hashes = np.zeros(len(block.response) - PADDING, dtype=np.uint64)
        for column in (block.response, *block.design):
            # Single precision hides the rounding, which may depend on the order of the rows.
            with np.errstate(over="ignore", under="ignore"):
                hashes += (column[:-PADDING].astype(np.float32) + 0).view(np.uint32)
            hashes *= _MULTIPLIER
            hashes ^= hashes >> 29
        totals = np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])
        seeds = seeds * _MULTIPLIER + np.diff(totals[block.row_offsets])
    # Clusters with the same rows are told apart by how many such came before them.
    order = np.argsort(seeds, kind="stable")
    repeats = np.arange(len(seeds)) - np.searchsorted(seeds[order], seeds[order])
    seeds[order] += repeats.astype(np.uint64)
    return seeds
