"""Fit one or several submodels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._blas import one_blas_thread
from ..estimation.estimator import Settings
from ..estimation.fitting import estimate, warn_if_failed
from .columns import Table
from .formula_fit import FormulaFit
from .specification import Submodel
from .submodels import Assembly
from .weights import Weights


@one_blas_thread()
def fit_submodels(
    submodels: Mapping[str, Submodel],
    weights: Weights | None,
    settings: Settings,
    start: Any,
    fixed: Any,
    progress: bool | None,
) -> FormulaFit:
    assembly = Assembly(submodels, weights)
    recipe, rules, readers = assembly.recipe(), assembly.rules, assembly.readers
    model = recipe.make(rules)
    description = assembly.description(recipe.weights)
    tables = ((name, part.design.table) for name, part in assembly.parts.items())
    kept = {name: Table({}, table.rows, table.dropped) for name, table in tables if table.dropped}
    del assembly  # the outcomes hold copies of its design matrices

    record, estimator = estimate(model, settings, start, fixed, progress)
    if rules:
        record, estimator = recipe.refine(record, estimator, progress)
    record = replace(record, **description)
    warn_if_failed(record)
    return FormulaFit(record, estimator, readers, kept, recipe if rules else None)
