"""Fit a Dask DataFrame: one prepared model for each partition, which stays on its worker."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd

from ..estimation.estimator import Settings
from ..estimation.fitting import estimate, warn_if_failed
from ..estimation.partitions import PartitionedSample, Partitions, PartModel
from ..likelihood.hazards import SplineHazard
from ..likelihood.likelihood import require_some_weight
from ..prediction.rows import Inputs
from .columns import TooFewValues, missing_values, no_rows_left, require_one_column, require_rows
from .design import expressions_of, used_columns
from .expressions import Expression
from .formula import parse_formula
from .formula_fit import FormulaFit
from .origins import naming_origins, with_origins
from .parts import family_of
from .recipes import OutcomeRecipe
from .shuffle import refuse_numbers_split_as_text, shuffle_by_cluster
from .specification import Submodel
from .submodels import Assembly
from .survey import learn_scaling, require_global_bases, specimen_rows
from .weights import Weights, cluster_weights


def fit_partitions(
    submodel: Submodel,
    weights: Weights | None,
    settings: Settings,
    start: Any,
    fixed: Any,
    progress: bool | None,
) -> FormulaFit:
    assembly, sample, description = _prepare(submodel, weights)
    record, estimator = estimate(sample, settings, start, fixed, progress)
    record = replace(record, **description)
    warn_if_failed(record)
    return FormulaFit(record, estimator, assembly.readers, {}, None)


def _prepare(
    submodel: Submodel, weights: Weights | None
) -> tuple[Assembly, PartitionedSample, dict[str, Any]]:
    """The workers' copies of the data frame are released when this returns."""
    family = family_of(submodel)
    used = used_columns(
        submodel.formula, submodel.zero_formula, None if weights is None else weights.column
    )
    expressions = expressions_of(submodel.formula, submodel.zero_formula)
    for name in used:
        require_one_column(name, list(submodel.data.columns))
    if isinstance(family, SplineHazard):
        raise ValueError(
            "a spline hazard places its knots, and refines its rule in time, from all the rows at "
            "once; with a Dask DataFrame use family='weibull', or pass data.compute()"
        )
    require_global_bases(expressions)
    _require_written_nesting(submodel.formula)
    _require_known_categories(submodel.data, expressions)

    ids = {name for term in parse_formula(submodel.formula).random for name in term.grouping}
    parts, rows, dropped, missing = _complete_rows(submodel.data[used], ids)
    states = learn_scaling(parts, expressions)
    specimen = pd.concat(
        parts.each(specimen_rows, expressions=expressions, states=states, family=family)
    )
    try:
        with naming_origins(specimen):
            assembly = Assembly({"": replace(submodel, data=specimen)}, weights, states)
    except TooFewValues as error:
        raise error.after_dropping(dropped, missing) from None

    shuffled = shuffle_by_cluster(parts, specimen, assembly.first.design.levels[0])
    sample, events, sample_size = _prepare_parts(shuffled, assembly)
    notes = assembly.first.describe(events, dropped)
    counts = {"rows": {"": rows}, "sample_size": sample_size, "dropped": dropped}
    return assembly, sample, {**counts, "notes": {"": notes}}


def _require_written_nesting(formula: str) -> None:
    groupings = (term.grouping for term in parse_formula(formula).random)
    for first, second in itertools.combinations(groupings, 2):
        if not (set(first) <= set(second) or set(second) <= set(first)):
            one, other = ":".join(first), ":".join(second)
            raise ValueError(
                f"only all the rows at once could show whether {one} and {other} are nested; with "
                f"a Dask DataFrame say so, outer first, as in (1 | {one}/{other})"
            )


def _require_known_categories(data: Any, expressions: Sequence[Expression]) -> None:
    for name in (name for each in expressions for name in each.root.columns()):
        if isinstance(data.dtypes[name], pd.CategoricalDtype) and not data[name].cat.known:
            raise ValueError(
                f"each partition has its own categories of {name!r}, so their order is unknown; "
                "convert it with astype(pandas.CategoricalDtype([...])), or to text"
            )


def _complete_rows(
    selected: Any, ids: Collection[str]
) -> tuple[Partitions, int, int, dict[str, int]]:
    """The partitions' rows with no missing value, their number, that of the others, and why."""
    # Tuning merges partitions, and errors must name the user's own.
    with dask.config.set({"optimization.tune.active": False}):
        source = selected.to_delayed()
    # Kept, so that the source is read once.
    numbered = Partitions(Partitions(source).keep(with_origins, range(len(source))))
    totals, sizes, missing, types = zip(*numbered.each(_count), strict=True)
    require_rows(sum(totals))
    by_column = dict(zip(selected.columns, np.sum(missing, axis=0), strict=True))
    if not any(sizes):
        raise no_rows_left(sum(totals), by_column)
    filled = Partitions(list(itertools.compress(numbered.values, sizes)))
    by_name = zip(
        selected.columns, zip(*itertools.compress(types, sizes), strict=True), strict=True
    )
    # To join partitions pandas would round long integers to the floats of another one.
    mixed = [name for name, own in by_name if name in ids and len(set(own)) > 1]
    parts = Partitions(filled.keep(_without_missing, as_objects=mixed))
    return parts, sum(sizes), sum(totals) - sum(sizes), by_column


def _count(rows: pd.DataFrame) -> tuple[int, int, Any, list[str]]:
    """All the rows, the complete ones, and each column's missing values and type."""
    missing = missing_values(rows)
    complete = int(np.count_nonzero(~missing.any(axis=0)))
    return len(rows), complete, missing.sum(axis=1), list(map(str, rows.dtypes))


def _without_missing(rows: pd.DataFrame, as_objects: Sequence[str]) -> pd.DataFrame:
    complete = rows.take(np.flatnonzero(~missing_values(rows).any(axis=0)))
    return complete.astype(dict.fromkeys(as_objects, object))


def _prepare_parts(
    shuffled: Partitions, assembly: Assembly
) -> tuple[PartitionedSample, float, float]:
    """The sample, with its number of events and its weighted number of rows."""
    recipe, design = assembly.outcome_recipe(assembly.first), assembly.first.design
    identities = [
        frozenset((factor.expression, factor.position, factor.coding) for factor in column)
        for column in (*design.encoder.z, *design.encoder.x)
    ]
    prepared = Partitions(
        shuffled.keep(
            _prepare_part,
            recipe=replace(recipe, identities=identities),
            weights=assembly.first.weights.get("cluster"),
            blocks=assembly.blocks,
        )
    )
    filled, events, sizes = zip(*prepared.each(_tallies), strict=True)
    require_some_weight(sum(sizes))
    models = Partitions(list(itertools.compress(prepared.values, filled))).keep(_model)
    return PartitionedSample(models), sum(events), sum(sizes)


def _prepare_part(
    rows: pd.DataFrame, recipe: OutcomeRecipe, weights: str | None, blocks: Sequence[Sequence[int]]
) -> list[Any]:
    """A model, or None if no row adds to the likelihood; the events; the weighted rows."""
    if not len(rows):
        return [None, 0.0, 0.0]
    rows = rows.sort_index()  # the sums must not depend on the order in which a shuffle delivers
    by_cluster, size = None, float(len(rows))
    with naming_origins(rows):
        table, read = recipe.reader.read(rows, True, True, True, [weights] if weights else [])
        refuse_numbers_split_as_text(table, recipe.reader.id_columns)
        if weights is not None:
            by_cluster = cluster_weights(read["groups"], table.numbers(weights), table)
            size = float(table.numbers(weights).sum())
    y, time = read["y"], read["time"]
    if time is not None and not time.any():  # all are censored at 0
        return [None, 0.0, size]
    z = read["z"] if read["inner_z"] is None else np.hstack([read["z"], read["inner_z"]])
    inputs = Inputs(read["x"], z, y, read["trials"], read["offset"], read["zero_x"], time)
    inputs.weights = read.get("weights")
    outcome = replace(recipe, inputs=inputs, ids=(read["groups"], read["inner_groups"])).make(None)
    model = PartModel(outcome, weights=by_cluster, covariance=blocks)
    return [model, 0.0 if time is None else float(y.sum()), size]


def _tallies(prepared: list[Any]) -> tuple[bool, float, float]:
    model, events, size = prepared
    return model is not None, events, size


def _model(prepared: list[Any]) -> Any:
    return prepared[0]
