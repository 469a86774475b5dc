"""A fit that knows its formulas, and so predicts from data frames."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from .._checks import Floats
from ..estimation.estimator import Estimator
from ..estimation.record import Record
from ..prediction.fit import Fit
from .columns import Table
from .intake import FrameIntake
from .readers import Reader
from .recipes import ModelRecipe
from .saving import reader_fields


class FormulaFit(Fit):
    """A `Fit` from formulas. Where a method takes rows, it takes data frames too."""

    _readers: Mapping[str, Reader]
    _kept: Mapping[str, Table]  # by submodel, which of the training rows were used, if not all
    _recipe: ModelRecipe | None  # if a hazard is integrated over time

    def __init__(
        self,
        record: Record,
        estimator: Estimator | None,
        readers: Mapping[str, Reader],
        kept: Mapping[str, Table],
        recipe: ModelRecipe | None,
    ) -> None:
        super().__init__(record, estimator)
        self._set(_readers=readers, _kept=kept, _recipe=recipe)

    def _like(self, record: Record, estimator: Estimator) -> Self:
        return type(self)(record, estimator, self._readers, self._kept, self._recipe)

    def _refit(self, fixed: Mapping[str, float], start: Floats) -> Self:
        fit = super()._refit(fixed, start)
        if self._recipe is None:
            return fit
        # A rule in time that served at the estimates may not serve far from them.
        own = fit._record
        record, estimator = self._recipe.refine(own, fit._with_data("fitting again"), False)
        described: dict[str, Any] = {"rows": own.rows, "dropped": own.dropped, "notes": own.notes}
        return self._like(replace(record, sample_size=own.sample_size, **described), estimator)

    @cached_property
    def _intake(self) -> FrameIntake:
        return FrameIntake(self._predictor, self._record.aliased, self._readers, self._kept)

    def _saved_formulas(self) -> Any:
        return {name: reader_fields(reader) for name, reader in self._readers.items()}

    @property
    def n_dropped(self) -> int:
        """How many rows were left out for a missing value."""
        return self._record.dropped

    def levels(self, submodel: str | None = None) -> tuple[Any, ...] | None:
        """The labels of an ordinal response in order, or those of failure and success."""
        return self._readers[self._intake.name(submodel)].coding.levels
