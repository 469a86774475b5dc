# The interface of every build of the engine.

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]
_Integers: TypeAlias = NDArray[np.int64]

LIMITS: dict[str, int]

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
    PLAIN = 2
    DISCRETE = 3

class Report(IntEnum):
    NO_GRID = 0
    FINEST_GRID = 1
    COARSER_GRID = 2

class Source(IntEnum):
    FAMILIES = 0
    SMOOTH_FACTORS = 1
    ANY_FACTORS = 2

class Scheme:
    nodes: float
    def __init__(
        self,
        method: Method,
        effects: int,
        rules: Sequence[tuple[int, _Floats, _Floats]],
        tolerance: float,
        mode_tolerance: float,
        exact: bool,
        tail: float = ...,
    ) -> None: ...

class Batch:
    def __init__(
        self,
        scheme: Scheme,
        count: int,
        report: Report,
        concave: bool,
        query_slope: float,
        width: float,
        offset: float,
        source: Source,
    ) -> None: ...
    def propose(self, nodes: _Floats, owners: _Integers, log_weights: _Floats) -> int: ...
    def absorb(self, log_factors: _Floats, room: int) -> None: ...
    def results(
        self,
        values: _Floats,
        errors: _Floats,
        statuses: NDArray[np.int8],
        modes: _Floats,
        scales: _Floats,
    ) -> None: ...

class Blocks:
    quadratic: bool
    concave: bool
    def __init__(self, arrays: Sequence[tuple[Any, ...]], queries: bool) -> None: ...

class Job:
    def __init__(
        self,
        blocks: Blocks,
        scheme: Scheme,
        coefficients: _Floats,
        chunks: _Integers,
        values: _Floats,
        errors: _Floats,
        statuses: NDArray[np.int8],
        modes: _Floats | None,
    ) -> None: ...
    def ask_posterior(self, means: _Floats, covariances: _Floats) -> None: ...
    def ask_answers(self, starts: _Integers, rows: _Integers, answers: _Floats) -> None: ...
    def ask_derivatives(
        self,
        terms: NDArray[np.intc],
        weights: _Floats | None,
        sums: _Floats,
        scores: _Floats | None,
    ) -> None: ...
    def ask_expansion(
        self, effects: _Floats, weights: _Floats | None, sums: _Floats, by_cluster: _Floats
    ) -> None: ...
    def work(self, interruptible: bool) -> None: ...
    def stop(self) -> None: ...

def special_functions(x: _Floats) -> list[list[float]]: ...
