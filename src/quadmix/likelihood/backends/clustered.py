"""This module defines the backend for one grouping, whose clusters are independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._checks import Floats, Integers
from ..._core import engine
from ...quadrature.integrals import Integrals
from ...quadrature.mixing import MixingComponent
from ...quadrature.schemes import normal_scheme, scheme_for
from .accuracy import Accuracy
from .base import CoefficientDerivatives, DerivativeRequest, LocalBackend, WorkingModel
from .metropolis import LogLikelihood, metropolis
from .passes import MODES_ONLY, EngineData, EnginePass, ShiftedPasses, mirrored


class ClusteredBackend(LocalBackend):
    """This backend gives each cluster its own quadrature rule. Its warm start is their modes."""

    difference_step = 1e-5

    def __init__(self, data: EngineData) -> None:
        self.data, self.weights, self.is_exact = data, data.weights, data.compiled.quadratic

    def _pass(
        self,
        scheme: engine.QuadratureScheme,
        coefficients: Floats,
        modes: Floats | None = None,
        matrix_size: int = 0,
    ) -> EnginePass:
        chunks = self.data.chunks_for(matrix_size)
        return EnginePass(self.data, scheme, coefficients[None], chunks, self.data.clusters, modes)

    def derivative_scheme(
        self, accuracy: Accuracy, effects: int, information: bool
    ) -> engine.QuadratureScheme:
        # A Gaussian model's scores are quadratic in u, so order 3 integrates their squares.
        return normal_scheme(accuracy, effects, 2 + information if self.is_exact else None)

    def derivatives(self, request: DerivativeRequest, warm_start: Any) -> CoefficientDerivatives:
        accuracy, coefficients, wanted, workers, information, with_scores = request
        clusters, effects = self.data.clusters, coefficients.shape[1] - 1
        scheme = self.derivative_scheme(accuracy, effects, information)
        modes = np.zeros((clusters, effects)) if warm_start is None else warm_start.copy()
        scores = np.empty((clusters, len(wanted))) if with_scores else None
        run = self._pass(scheme, coefficients, modes, len(wanted))
        integrals, gradients, uppers = run.derivatives(wanted, information, workers, scores)
        with np.errstate(all="ignore"):
            matrix = mirrored(uppers.sum(axis=0)) if information else None
            return CoefficientDerivatives(integrals, gradients.sum(axis=0), matrix, scores, modes)

    def integrate(
        self,
        component: MixingComponent,
        accuracy: Accuracy,
        coefficients: Floats,
        workers: int,
        posterior: bool = False,
    ) -> Integrals:
        scheme = scheme_for(component, accuracy, 1 if self.is_exact else None)
        if not posterior:
            return self._pass(scheme, coefficients).run(workers)
        modes = np.zeros((self.data.clusters, coefficients.shape[1] - 1))
        return self._pass(scheme, coefficients, modes).posterior(workers).of_effects(component)

    def expect(
        self, accuracy: Accuracy, coefficients: Floats, workers: int
    ) -> tuple[Integrals, Floats]:
        assert self.data.queries is not None
        run = self._pass(normal_scheme(accuracy, coefficients.shape[1] - 1), coefficients)
        return run.expect(len(self.data.queries.row_offsets) - 1, workers)

    def sample_effects(
        self,
        accuracy: Accuracy,
        coefficients: Floats,
        posterior: Integrals,
        draws: int,
        rng: np.random.Generator,
        workers: int,
    ) -> Floats:
        return metropolis(self.given_effects(coefficients, workers), posterior, draws, rng)

    def given_effects(self, coefficients: Floats, workers: int) -> LogLikelihood:
        """Return the function that gives the log-likelihood of clusters at given effects."""
        without = np.c_[coefficients[:, 0], np.zeros(len(coefficients))]
        offsets, scheme = (
            np.arange(self.data.clusters + 1),
            normal_scheme(Accuracy(1, False, None), 1),
        )
        shifted = ShiftedPasses(self.data, offsets, without, coefficients[:, 1:])

        def log_likelihood(u: Floats, owners: Integers) -> Floats:
            passes = (
                shifted.at(scheme, u[part], owners[part])[0] for part in shifted.parts(owners)
            )
            return np.concatenate([each.run(workers).values for each in passes])

        return log_likelihood

    def working_model(
        self, coefficients: Floats, effect_columns: Floats, workers: int, warm_start: Any
    ) -> WorkingModel:
        scheme = normal_scheme(MODES_ONLY, coefficients.shape[1] - 1)
        run = self._pass(scheme, coefficients, warm_start.copy(), len(coefficients))
        return run.working_model(effect_columns, workers)

    def with_designs(self, designs: Sequence[Floats | None]) -> "ClusteredBackend":
        pairs = zip(self.data.blocks, designs, strict=True)
        blocks = [block if new is None else block._replace(design=new) for block, new in pairs]
        return ClusteredBackend(EngineData(blocks, self.weights, None))
