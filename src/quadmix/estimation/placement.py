"""Give some parameters new values, and move the others so that the model changes little.

With a covariate far from 0, such as a calendar year, its coefficient and the intercept nearly
cancel, and so do their random effects. Changing one alone gives linear predictors in the thousands.
"""

from collections.abc import Mapping

import numpy as np

from .._checks import Floats
from .charts import Chart


class Placement:
    """`start` is the default start, whose SDs are `typical_sds`."""

    def __init__(self, chart: Chart, start: Floats, typical_sds: Floats) -> None:
        self.chart, self.start, self.typical_sds = chart, start, typical_sds
        self.quantities = chart.restrictions.quantities

    def place(self, vector: Floats, wanted: Mapping[int, float]) -> Floats:
        placed = self._with_modest_spread(vector, wanted)
        roles = [each.role for each in self.quantities.all]
        adjustable = [k for k, role in enumerate(roles) if role in ("coef", "zero_coef")]
        free = [k for k in adjustable if k not in wanted]
        for entries in self.quantities.vector.thresholds:  # the first carries the others with it
            adjustable.append(entries.start)
            if wanted.keys().isdisjoint(range(entries.start, entries.stop)):
                free.append(entries.start)
        change = (placed - vector)[adjustable]
        if not (free and change.any()):
            return placed
        jacobian = self.chart.calculus.full_jacobian(self.start, self.chart.metric)
        sizes = self.chart.sizes(self.start)[free]
        offset = np.linalg.lstsq(jacobian[:, free] / sizes, jacobian[:, adjustable] @ change)[0]
        placed[free] -= offset / sizes
        return placed

    def _with_modest_spread(self, vector: Floats, wanted: Mapping[int, float]) -> Floats:
        """The other SDs stay if they can; or else are scaled alike; or else are made small."""
        quantities, flat, spread = self.quantities, self.quantities.vector, self.chart.spread
        plain = quantities.assign(vector, wanted, self.typical_sds)
        if max(wanted) < quantities.sd_index(0):
            return plain
        values = quantities.values(vector)
        sds = [quantities.sd_index(effect) for effect in range(len(self.typical_sds))]
        ratio = next((wanted[k] / values[k] for k in sds if wanted.get(k) and values[k]), 1.0)
        scaled = flat.with_factor(vector, ratio * flat.factor(vector))
        sizes = flat.factor(self.chart.sizes(self.start)).diagonal()
        small = {k: 0.5 / size for k, size in zip(sds, sizes, strict=True) if size}
        candidates = [
            plain,
            quantities.assign(scaled, wanted, self.typical_sds),
            quantities.assign(vector, {**small, **wanted}, self.typical_sds),
        ]
        enough = 3 * max(spread(vector), spread(self.start))
        return min(candidates, key=lambda each: max(spread(each), enough))
