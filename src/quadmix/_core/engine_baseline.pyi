# Every build of the engine has this interface. The engine trusts its arguments: arrays must be
# C-contiguous, aligned and of the stated type. The records are defined in records.py.

from collections.abc import Sequence
from enum import IntEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .records import AxisRule, RowBlock

_Floats: TypeAlias = NDArray[np.float64]
_Integers: TypeAlias = NDArray[np.int64]

MAX_EFFECTS: int
MAX_GRID_NODES: int
MAX_AUTOMATIC_ORDER: int
BLOCK_POINTS: int
BLOCK_BITS: int
MAX_SCRAMBLINGS: int
MAX_SITE_NODES: int
SOBOL_DRAWS: int

class Status(IntEnum):
    CONVERGED = 0
    FIXED_ORDER = 1
    NODE_LIMIT = 2
    ROUNDING = 3
    NO_PEAK = 4
    SEVERAL_PEAKS = 5

class Method(IntEnum):
    AUTOMATIC = 0
    ADAPTIVE = 1
    NONADAPTIVE = 2
    DISCRETE = 3

class FinalGrid(IntEnum):
    NO_GRID = 0
    FINEST_GRID = 1
    COARSER_GRID = 2

class IntegrandKind(IntEnum):
    FAMILIES = 0
    SMOOTH_FACTORS = 1
    ANY_FACTORS = 2

class QuadratureScheme:
    typical_nodes: float
    samples: bool
    common_points: bool
    def __init__(
        self,
        method: Method,
        effects: int,
        rules: Sequence[AxisRule],
        *,
        tolerance: float,
        mode_tolerance: float,
        exact: bool = ...,
        tail_mass: float = ...,
        extrapolates: bool = ...,
        sobol: NDArray[np.uint32] | None = ...,  # (effects, BLOCK_POINTS + BLOCK_BITS)
        scramblings: int = ...,
        blocks: int = ...,
        common_points: bool = ...,
        rough: bool = ...,
    ) -> None: ...

class IntegralBatch:
    def __init__(
        self,
        scheme: QuadratureScheme,
        count: int,
        *,
        final_grid: FinalGrid,
        kind: IntegrandKind,
        log_concave: bool,
        query_slope: float,
        difference_step: float,
        centre_size: float,
        first_seed: int,
    ) -> None: ...
    def list_nodes(self, nodes: _Floats, owners: _Integers, log_weights: _Floats) -> int: ...
    def take_values(self, log_factors: _Floats, capacity: int) -> None: ...
    def write_results(
        self,
        values: _Floats,
        errors: _Floats,
        statuses: NDArray[np.int8],
        modes: _Floats,
        scales: _Floats,
    ) -> None: ...

class ClusteredRows:
    quadratic: bool
    quadratic_blocks: list[int]
    log_concave: bool
    predictors: int
    def __init__(self, blocks: Sequence[RowBlock], queries: RowBlock | None = ...) -> None: ...

class ClusterIntegration:
    def __init__(
        self,
        rows: ClusteredRows,
        scheme: QuadratureScheme,
        coefficients: _Floats,  # (1 or chunks, design columns, 1 + effects)
        chunks: NDArray[np.void],  # CHUNK records
        values: _Floats,
        errors: _Floats,
        statuses: NDArray[np.int8],
        modes: _Floats | None,
    ) -> None: ...
    def use_seeds(self, seeds: NDArray[np.uint64]) -> None: ...
    def nest(self, offsets: _Integers, outer: int) -> None: ...
    def request_posterior(self, means: _Floats, covariances: _Floats) -> None: ...
    def request_expectations(
        self, query_offsets: _Integers, row_offsets: _Integers, expectations: _Floats
    ) -> None: ...
    def request_derivatives(
        self,
        wanted: NDArray[np.void],  # COEFFICIENT records, sorted by block and column
        cluster_weights: _Floats | None,
        gradients: _Floats,  # zeros (chunks, wanted)
        information: _Floats | None,  # zeros (chunks, wanted, wanted), for upper triangles
        scores: _Floats | None,  # (clusters, wanted)
        sparse: bool,
    ) -> None: ...
    def request_working_model(
        self,
        effect_columns: _Floats,  # (effects, design columns)
        cluster_weights: _Floats | None,
        scores: _Floats,  # zeros (chunks, design columns)
        products: _Floats,  # zeros (chunks, design columns, design columns), for upper triangles
        effect_scores: _Floats,  # zeros (effects, clusters)
        effect_products: _Floats,  # zeros (effects, design columns, clusters)
    ) -> None: ...
    def run(self, interruptible: bool) -> None: ...
    def stop(self) -> None: ...

class CrossedRows:
    def __init__(
        self,
        rows: ClusteredRows,
        q: int,
        coordinates: NDArray[np.int32],  # (other effects, rows)
        links: NDArray[np.int32],  # (other effects, rows)
        link_offsets: _Integers,
        link_coordinates: NDArray[np.int32],
        matrix_rows: _Integers,
    ) -> None: ...
    def find_sites(
        self,
        first: int,
        end: int,
        coefficients: _Floats,  # (design columns, 2), whose second column is 0
        eta: _Floats,  # All arrays with an entry for each row are padded.
        out: Sequence[_Floats],  # values, scores, information and changes
        matched: Sequence[_Floats] | None = ...,
    ) -> None: ...

class EliminatedClusters:
    def __init__(
        self,
        rows: CrossedRows,
        slopes: _Floats,  # (effects, padded rows)
        precisions: _Floats,
        scales: _Floats,  # zeros (clusters, q, q)
        couplings: _Floats,  # zeros (links, q)
    ) -> None: ...
    def eliminate(self, first: int, end: int, log_roots: _Floats) -> None: ...
    def add_precision(
        self, first: int, end: int, top: int, bottom: int, matrices: _Floats
    ) -> None: ...
    def project(
        self, first: int, end: int, column: _Floats, whitened: _Floats, by_coordinate: _Floats
    ) -> None: ...
    def substitute(
        self,
        first: int,
        end: int,
        whitened: _Floats,  # (clusters, q)
        coordinates: _Floats,
        effects: _Floats,  # (clusters, q)
        eta: _Floats,
    ) -> None: ...
    def covariances(
        self,
        first: int,
        end: int,
        matrices: _Floats,
        by_cluster: _Floats,  # (clusters, q, q)
        with_eta: _Floats,  # (effects, rows)
        variances: _Floats,
    ) -> None: ...

class ConditionalIntegration:
    def __init__(
        self,
        law: EliminatedClusters,
        coefficients: _Floats,  # (design columns, 2), whose second column is 0
        whitened: _Floats,  # (clusters, q)
        v: _Floats,  # (coordinates, draws), with a multiple of 8 draws
        rules: Sequence[tuple[_Floats, _Floats] | int],  # nodes and log weights, or Sobol points
        choices: NDArray[np.int8],  # (clusters,)
        owners: _Integers,  # (clusters,)
        sobol: NDArray[np.uint32] | None,
        seed: int,
    ) -> None: ...
    def request_scores(self, wanted: NDArray[np.void]) -> None: ...
    def request_moments(self, moments: _Floats) -> None: ...  # zeros (clusters, q + q q, draws)
    def request_effects(self, effects: _Floats) -> None: ...  # uniform (clusters, q, draws)
    def request_expectations(
        self,
        offsets: _Integers,
        row_offsets: _Integers,
        slopes: _Floats,  # (effects, padded rows)
        coordinates: NDArray[np.int32],  # (other effects, rows)
        own_slopes: _Floats,
        rules: _Floats,
        expectations: _Floats,  # zeros (queries, draws)
    ) -> None: ...
    def run(
        self,
        first: int,
        end: int,
        first_owner: int,
        first_coordinate: int,
        values: _Floats | None,  # (owners, draws)
        gradient: _Floats | None,  # (coordinates, draws)
        scores: _Floats | None,  # (owners, wanted, draws)
        controls: Sequence[_Floats] | None = ...,
    ) -> None: ...

def shorten_rows(
    design: _Floats,  # (columns, rows)
    response: _Floats | None,  # This is one more column.
    multipliers: _Floats | None,
    offsets: _Integers,
    leading: _Floats,  # (rows kept, columns, clusters)
    others: _Floats | None,  # (columns - rows kept, rows)
    other_offsets: _Integers | None,
) -> None: ...
def whiten_rows(
    slopes: _Floats,  # (rows, effects, clusters)
    table: _Floats,  # (rows, columns, clusters)
    log_roots: _Floats,
) -> None: ...
def differentiate_pairs(
    table: _Floats,  # (rows, columns, clusters)
    scores: _Floats,  # (residuals, columns, clusters)
    priors: _Floats,  # (columns,)
    weights: _Floats,  # (clusters,)
    pairs: _Integers,  # (pairs, 2)
    pair_scores: _Floats,  # (pairs, clusters)
    information: _Floats | None,  # zeros (pairs, pairs), for the upper triangle
) -> None: ...
def cross_pairs(
    design: _Floats,  # (rows, width, clusters), times the clusters' weights
    table: _Floats,  # (rows, columns, clusters)
    scores: _Floats,  # (1, columns, clusters)
    pairs: _Integers,  # (pairs, 2)
    information: _Floats,  # (pairs, width)
) -> None: ...
def turn_roots(
    slopes: _Floats,  # (clusters, rows, effects)
    roots: _Floats,  # (clusters, effects, effects)
    ranks: _Integers,
) -> None: ...
def special_functions(x: float) -> dict[str, float]: ...
