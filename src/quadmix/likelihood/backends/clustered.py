"""This module defines the backend that gives each independent cluster a rule in every effect."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._checks import Floats, Integers, aligned
from ..._core import engine
from ...quadrature.integrals import Integrals
from ...quadrature.mixing import MixingComponent
from ...quadrature.schemes import normal_scheme, scheme_for
from .accuracy import Accuracy
from .base import BackendRequest, CoefficientDerivatives, HierarchicalBackend, WorkingModel
from .metropolis import metropolis
from .passes import MODES_ONLY, EngineData, EnginePass, ShiftedPasses


class ClusteredBackend(HierarchicalBackend):
    """This backend gives each cluster its own quadrature rule. Its warm start is their modes."""

    difference_step = 1e-5

    def __init__(self, data: EngineData) -> None:
        self.data, self.weights, self.is_exact = data, data.weights, data.compiled.quadratic

    def __reduce__(self) -> tuple[Any, ...]:
        """Whatever was derived from the rows stays behind, and is made again where it is needed."""
        return type(self), (self.data,)

    def _pass(
        self,
        scheme: engine.QuadratureScheme,
        request: BackendRequest,
        modes: Any = None,
        size: int = 0,
    ) -> EnginePass:
        """`size` is that of any square matrix that each chunk sums."""
        chunks, coefficients = self.data.chunks_for(size), request.coefficients[None]
        return EnginePass(self.data, scheme, coefficients, chunks, self.data.clusters, modes)

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        clusters, count = self.data.clusters, len(request.wanted)
        modes = np.zeros((clusters, request.effects)) if warm_start is None else warm_start.copy()
        scheme = normal_scheme(request.accuracy, request.effects)
        return self._pass(scheme, request, modes, count).summed_derivatives(request)

    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        scheme = scheme_for(law, request.accuracy, self.is_exact)
        if not posterior:
            return self._pass(scheme, request).run(request.workers)
        modes = np.zeros((self.data.clusters, request.effects))
        return self._pass(scheme, request, modes).posterior(request.workers).of_effects(law)

    def expect(self, request: BackendRequest) -> tuple[Integrals, Floats]:
        assert self.data.queries is not None
        run = self._pass(normal_scheme(request.accuracy, request.effects), request)
        expectations = np.empty(len(self.data.queries.row_offsets) - 1)
        return run.expect(expectations, request.workers), expectations

    def sample_effects(
        self, request: BackendRequest, posterior: Integrals, draws: int, rng: np.random.Generator
    ) -> Floats:
        return metropolis(partial(self.given_effects, request), posterior, draws, rng)

    def given_effects(self, request: BackendRequest, u: Floats, owners: Integers) -> Floats:
        """Return the log-likelihood of some clusters at given effects."""
        coefficients, offsets = request.coefficients, np.arange(self.data.clusters + 1)
        without = np.c_[coefficients[:, 0], np.zeros(len(coefficients))]
        shifted = ShiftedPasses(self.data, offsets[:-1], offsets[1:], without, coefficients[:, 1:])
        scheme = normal_scheme(Accuracy(1, False, None), 1)
        passes = (shifted.at(scheme, u[part], owners[part])[0] for part in shifted.parts(owners))
        return np.concatenate([each.run(request.workers).values for each in passes])

    def working_model(
        self, request: BackendRequest, columns: Floats, warm_start: Any
    ) -> WorkingModel:
        scheme = normal_scheme(MODES_ONLY, request.effects)
        run = self._pass(scheme, request, warm_start, len(request.coefficients))
        return run.working_model(columns, request.workers)

    def with_designs(self, designs: Sequence[Floats | None]) -> "ClusteredBackend":
        pairs = zip(self.data.blocks, designs, strict=True)
        blocks = [
            block if new is None else block._replace(design=aligned(new)) for block, new in pairs
        ]
        return type(self)(EngineData(blocks, self.weights, None))
