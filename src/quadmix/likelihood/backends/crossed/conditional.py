"""This module runs the engine on the clusters, given draws of the coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._checks import Floats, aligned
from ...._core import engine
from ....quadrature.sobol import sobol_table
from .layout import ClusterRange
from .rules import Rule, ladder
from .sites import NormalApproximation


class ConditionalPass:
    """A ConditionalPass integrates each cluster at each of some draws `v`, by its chosen rule.

    Its sums are over each component, or with `apart` are not summed at all.
    """

    def __init__(
        self,
        at: NormalApproximation,
        v: Floats,
        choices: NDArray[np.int8],
        workers: int,
        *,
        seed: int = 0,
        apart: bool = False,
        rules: Sequence[Rule] = (),
    ) -> None:
        layout = self.layout = at.model.layout
        self.v, self.apart, self.workers = v, apart, workers
        rules = (rules or ladder(layout.q))[: max(choices.max(), 0) + 1]
        self.job = engine.ConditionalIntegration(
            at.law.compiled,
            at.model.on_one,
            at.means.whitened,
            v,
            rules,
            aligned(choices),
            np.arange(layout.clusters) if apart else layout.owners,
            sobol_table(layout.q) if isinstance(rules[0], int) else None,
            seed,
        )

    def _run(self, *totals: Floats | None, controls: Any = None) -> None:
        """Add to the values, the gradient and the scores. Each chunk first has sums of its own."""

        def own_sums(chunk: ClusterRange) -> list[tuple[Floats, Floats]]:
            owners = slice(chunk.first, chunk.end) if self.apart else chunk.components
            ranges = owners, chunk.coordinates, owners
            parts: Any = [k if k is None else k[own] for k, own in zip(totals, ranges, strict=True)]
            is_alone = self.apart or chunk.first == 0
            sums: Any = parts if is_alone else [k if k is None else np.zeros_like(k) for k in parts]
            starts = owners.start, chunk.coordinates.start
            self.job.run(chunk.first, chunk.end, *starts, sums[0], sums[1], sums[2], controls)
            return [(part, own) for part, own in zip(parts, sums, strict=True) if part is not own]

        for pairs in self.layout.over_chunks(own_sums, self.workers):
            for total, own in pairs:
                total += own

    def _zeros(self, *middle: int) -> Floats:
        owners = self.layout.clusters if self.apart else self.layout.components
        return np.zeros((owners, *middle, self.v.shape[1]))

    def request_moments(self) -> Floats:
        """Return the array that a run will fill with each cluster's u, and its products."""
        q = self.layout.q
        self.job.request_moments(
            found := np.zeros((self.layout.clusters, q + q * q, self.v.shape[1]))
        )
        return found

    def values(self) -> Floats:
        self._run(values := self._zeros(), None, None)
        return values

    def derivatives(self, wanted: Any) -> tuple[Floats, Floats, Floats]:
        """Return the values, the gradient of the log posterior in v, and the scores."""
        found = self._zeros(), -self.v, self._zeros(len(wanted))
        self.job.request_scores(aligned(wanted))
        self._run(*found)
        return found

    def add_control_variates(self, scores: Floats, controls: Sequence[Floats]) -> None:
        self._run(None, None, scores, controls=controls)
