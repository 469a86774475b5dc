"""This module defines the backend for models without random effects, whose rows are independent."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._checks import Floats
from ...quadrature.integrals import Integrals
from ...quadrature.mixing import MixingComponent
from .accuracy import Accuracy
from .base import NO_COEFFICIENTS, BackendRequest, CoefficientDerivatives
from .clustered import ClusteredBackend

_ONE_NODE = Accuracy(1, False, None)


class NoEffectsBackend(ClusteredBackend):
    """This backend gives the engine one effect on which no row depends, and one node for it."""

    def directions(self, coefficients: Floats) -> tuple[int, ...]:
        return ()

    @staticmethod
    def _with_idle_effect(request: BackendRequest) -> BackendRequest:
        coefficients = np.zeros((len(request.coefficients), 2))
        coefficients[:, 0] = request.coefficients[:, 0]
        return request._replace(accuracy=_ONE_NODE, coefficients=coefficients)

    @staticmethod
    def _as_exact(found: Integrals, accuracy: Accuracy) -> Integrals:
        roundings = np.finfo(float).eps * (1 + abs(found.values))
        return Integrals.exact(found.values, roundings, replace(accuracy, tol=np.inf))

    def derivatives(self, request: BackendRequest, warm_start: Any) -> CoefficientDerivatives:
        found = super().derivatives(self._with_idle_effect(request), None)
        integrals = self._as_exact(found.integrals, request.accuracy)
        return found._replace(integrals=integrals, warm_start=None)

    def integrate(
        self, request: BackendRequest, law: MixingComponent, posterior: bool
    ) -> Integrals:
        return self.derivatives(request._replace(wanted=NO_COEFFICIENTS), None).integrals

    def expect(self, request: BackendRequest) -> tuple[Integrals, Floats]:
        found, expectations = super().expect(self._with_idle_effect(request))
        return self._as_exact(found, request.accuracy), expectations
