"""This module prepares a Dask DataFrame as one model for each partition, kept on its worker."""

import itertools
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import pandas as pd

from ..data.crossing import cross_rows
from ..data.rows import MEAN
from ..likelihood.dask import DaskModel, Partitions
from ..likelihood.design import PreparedOutcome
from ..likelihood.prepared import PreparedModel
from ..prediction.inputs import RequiredColumns
from ..spec.model import ModelSpec
from .builder import ModelBuilder
from .columns import TooFewValues, missing_values, no_rows_left, require_one_column, require_rows
from .design import expressions_of, family_of, predictor_formulas, used_columns
from .expressions import Expression
from .formula import parse_formula
from .origins import naming_origins, with_origins
from .partition_summaries import learn_scaling, representative_rows, require_global_bases
from .shuffle import refuse_numbers_split_as_text, shuffle_by_cluster
from .specification import Submodel
from .submodel_encoder import EFFECTS, SubmodelEncoder
from .weights import WeightColumn, cluster_weights


def prepare_partitions(
    submodel: Submodel, weights: WeightColumn | None
) -> tuple[DaskModel, dict[str, SubmodelEncoder]]:
    """The workers' copies of the data frame are released when this returns."""
    family = family_of(submodel)
    others = predictor_formulas(submodel, family)
    used = used_columns(submodel.formula, others, weights)
    expressions = expressions_of(submodel.formula, others)
    for name in used:
        require_one_column(name, list(submodel.data.columns))
    if family.has_spline_baseline:
        raise ValueError(
            "a spline hazard places its knots, and refines its rule in time, from all the rows at "
            "once; with a Dask DataFrame use family='weibull', or pass data.compute()"
        )
    require_global_bases(expressions)
    independent = _independent_grouping(submodel.formula)
    _require_known_categories(submodel.data, expressions)
    ids = {name for term in parse_formula(submodel.formula).random for name in term.grouping}
    parts, dropped, missing = _complete_rows(submodel.data[used], ids)
    states = learn_scaling(parts, expressions)
    kinds = {"ordered_response": family.has_categories, "may_be_proportion": family.takes("trials")}
    few = parts.each(representative_rows, expressions=expressions, states=states, **kinds)
    example = pd.concat(few)
    try:
        with naming_origins(example):
            builder = ModelBuilder({"": replace(submodel, data=example)}, weights, states)
    except TooFewValues as error:
        raise error.after_dropping(dropped, missing) from None
    learned, encoder = builder.parts[""], builder.encoders[""]
    columns = *encoder.design.layouts[EFFECTS], *encoder.design.layouts[MEAN]
    clustered = shuffle_by_cluster(parts, example, independent) if independent else parts
    prepared = clustered.keep(
        _prepare_partition,
        spec=ModelSpec(
            {"": builder.outcome_spec("")}, builder.effects, tuple(builder.random_terms)
        ),
        encoder=encoder,
        identities=[frozenset(each._replace(name="") for each in own) for own in columns],
        weights=learned.cluster_weights,
    )
    totals = Partitions(prepared).each(_response_total)
    filled = [each for each, total in zip(prepared, totals, strict=True) if total is not None]
    notes = learned.notes(sum(filter(None, totals)), dropped)
    return DaskModel(filled), {"": replace(encoder, notes=notes, dropped=dropped)}


def _independent_grouping(formula: str) -> tuple[str, ...]:
    """Return the id columns of the grouping that holds all the others, as the formula shows."""
    groupings = sorted((term.grouping for term in parse_formula(formula).random), key=len)
    for other in (own for own in groupings if not set(groupings[0]) <= set(own)):
        one, second = ":".join(groupings[0]), ":".join(other)
        raise ValueError(
            f"only all the rows at once could show whether {one} and {second} are nested; with "
            f"a Dask DataFrame say so, outer first, as in (1 | {one}/{second}). If they are "
            "crossed, the rows do not split into independent partitions; pass data.compute()"
        )
    return groupings[0] if groupings else ()


def _require_known_categories(data: Any, expressions: Sequence[Expression]) -> None:
    for name in (name for each in expressions for name in each.root.columns()):
        if isinstance(data.dtypes[name], pd.CategoricalDtype) and not data[name].cat.known:
            raise ValueError(
                f"each partition has its own categories of {name!r}, so their order is unknown; "
                "convert it with astype(pandas.CategoricalDtype([...])), or to text"
            )


def _complete_rows(selected: Any, ids: Collection[str]) -> tuple[Partitions, int, dict[str, int]]:
    """Return the partitions' complete rows, the number of other rows, and what those lack."""
    # Tuning merges partitions, and errors must name the user's own.
    with dask.config.set({"optimization.tune.active": False}):
        source = selected.to_delayed()
    # They are kept, so that the source is read once.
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
    return parts, sum(totals) - sum(sizes), by_column


def _count(rows: pd.DataFrame) -> tuple[int, int, Any, list[str]]:
    """Count all the rows, the complete ones and each column's missing values; give its type."""
    missing = missing_values(rows)
    complete = int(np.count_nonzero(~missing.any(axis=0)))
    return len(rows), complete, missing.sum(axis=1), list(map(str, rows.dtypes))


def _without_missing(rows: pd.DataFrame, as_objects: Sequence[str]) -> pd.DataFrame:
    complete = rows.take(np.flatnonzero(~missing_values(rows).any(axis=0)))
    return complete.astype(dict.fromkeys(as_objects, object))


def _prepare_partition(
    rows: pd.DataFrame,
    spec: ModelSpec,
    encoder: SubmodelEncoder,
    identities: Sequence[Hashable],
    weights: str | None,
) -> PreparedModel | None:
    if not len(rows):
        return None
    rows = rows.sort_index()  # The sums must not depend on the order in which a shuffle delivers.
    with naming_origins(rows):
        extra = [] if weights is None else [weights]
        table, data = encoder.read(rows, RequiredColumns(ids=True), extra, history=True)
        refuse_numbers_split_as_text(table, encoder.id_columns)
        crossing = cross_rows(data) if encoder.is_crossed else None
        by_cluster = cluster_weights(data, crossing, table, weights)
    outcome = PreparedOutcome(spec.outcomes[""], data, identities, crossing)
    return PreparedModel({"": outcome}, spec.effects, spec.random_terms, by_cluster)


def _response_total(model: PreparedModel | None) -> float | None:
    """For event times this is the number of events."""
    return None if model is None else float(model.outcomes[""].kernel_rows().y.sum())
