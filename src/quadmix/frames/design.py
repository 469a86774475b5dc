"""This module learns one submodel's formulas from its training data."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._checks import Floats, finite, flag, real_number
from ..data.rows import MEAN, OutcomeData
from ..families import Family, find_family
from .columns import Table, read_table
from .encoder import DesignEncoder, column_names, evaluate_variables, lay_out
from .expressions import Expression
from .formula import Term, parse_formula, parse_predictor_formula
from .groups import find_groupings
from .responses import choose_levels, read_response
from .specification import Submodel
from .submodel_encoder import EFFECTS, SubmodelEncoder
from .variables import Evaluator, TransformStates
from .weights import WeightColumn

_DEFAULT_KNOTS, _MOST_KNOTS = 2, 20


@dataclass(eq=False)
class SubmodelData:
    """A SubmodelData is a submodel with its training table read, and its encoder learned.

    Each of `random_terms` has the number of its grouping, that grouping as it was written, and the
    names of its columns. `knots` are those of a spline baseline. `cluster_weights` is any column of
    weights for whole clusters.
    """

    submodel: Submodel
    table: Table
    encoder: SubmodelEncoder
    data: OutcomeData
    random_terms: list[tuple[int, str, tuple[str, ...]]]
    knots: tuple[float, ...]
    cluster_weights: str | None

    def notes(self, events: float, dropped: int) -> tuple[str, ...]:
        """Return lines for the summary."""
        encoder, notes = self.encoder, [f"Formula: {self.submodel.formula}"]
        if (levels := encoder.response_levels) and encoder.family.has_categories:
            notes.append(f"Categories: {' < '.join(map(str, levels))}")
        elif levels:
            notes.append(f"Success is {levels[1]!r}, and failure {levels[0]!r}")
        if encoder.trials:
            notes.append(f"Trials: {encoder.trials}")
        for name, formula in _given_formulas(self.submodel).items():
            notes.append(f"{encoder.family.predictors[name].heading.partition(' (')[0]}: {formula}")
        if encoder.family.has_event_times:
            notes.append(f"Events: {int(events):,}")
        if self.knots:
            notes.append(f"Baseline knots: 0, {', '.join(f'{knot:.4g}' for knot in self.knots)}")
        if dropped:
            notes.append(f"Dropped for missing values: {dropped:,} rows")
        return tuple(notes)


def family_of(submodel: Submodel) -> Family:
    family = find_family(submodel.family, submodel.link, "formulas")
    if submodel.baseline_knots is not None and not family.has_spline_baseline:
        raise ValueError("baseline_knots belongs to family='spline_hazard'")
    if submodel.zero_formula is not None:
        family.check_option("zero_probability", submodel.zero_formula, "zero_formula")
    return family


def _given_formulas(submodel: Submodel) -> dict[str, str]:
    return {} if submodel.zero_formula is None else {"zero": submodel.zero_formula}


def predictor_formulas(submodel: Submodel, family: Family) -> dict[str, str]:
    """Return the formula of each predictor but the mean, which is a constant by default."""
    return {name: "~ 1" for name in family.predictors if name != MEAN} | _given_formulas(submodel)


def learn_submodel(
    submodel: Submodel,
    formula: str,
    weights: WeightColumn | None,
    extra: Sequence[str] = (),
    given: TransformStates | None = None,
) -> SubmodelData:
    """Read a submodel's table, and drop the rows that have a missing value in a column it uses.

    `extra` are more columns to read. `given` are means and scales that transforms need not learn.
    """
    family = family_of(submodel)
    others = predictor_formulas(submodel, family)
    used = used_columns(formula, others, weights, extra)
    table = read_table(submodel.data, used, drop_missing=True)
    parsed, predictors = parse_formula(formula), predictors_of(formula, others)

    # Its own evaluator keeps the response's levels and scaling out of the design.
    of_response, evaluator = (Evaluator(table, training=True, given=given or {}) for _ in range(2))
    response = read_response(parsed.response, of_response)
    variables = evaluate_variables(evaluator, predictors)
    layouts = {name: lay_out(_terms(name, text), variables) for name, text in others.items()}
    if family.has_categories:  # Categories are coded as if the thresholds were an intercept.
        layouts[MEAN] = lay_out(tuple(dict.fromkeys([(), *parsed.fixed])), variables)[1:]
    else:
        layouts[MEAN] = lay_out(parsed.fixed, variables)
    of_term = {term: lay_out(term.effects, variables) for term in parsed.random}
    groupings, is_crossed = find_groupings(parsed.random, [*map(len, of_term.values())], table)
    numbers = {frozenset(names): number for number, names in enumerate(groupings)}
    random = sorted(parsed.random, key=lambda term: numbers[frozenset(term.grouping)])
    by_term = [of_term[term] for term in random]
    layouts[EFFECTS] = tuple(itertools.chain(*by_term))
    terms = [
        (numbers[frozenset(term.grouping)], ":".join(term.grouping), own)
        for term, names in zip(random, map(column_names, by_term), strict=True)
        for own in ([names] if term.correlated else zip(names))
    ]
    inputs = [name for each in (*predictors, *parsed.offsets) for name in each.root.columns()]
    kinds = {name: table.columns[name].kind for name in inputs}
    design = DesignEncoder(layouts, parsed.offsets, kinds, evaluator.levels, evaluator.states)
    matrices, offset = design.assemble(evaluator, variables)

    levels = choose_levels(response, family, table)
    if family.has_categories and levels:
        family = replace(family, categories=len(levels))
    columns = {} if weights is None else {weights.meaning(response, family): weights.column}
    encoder = SubmodelEncoder(
        family=family,
        formula=formula,
        predictor_formulas=others,
        design=design,
        response_levels=levels,
        response_states=of_response.states,
        groupings=tuple(groupings),
        is_crossed=is_crossed,
        time=submodel.time,
        terminal=flag("terminal", submodel.terminal),
        weights=columns.get("row"),
        trials=columns.get("trials"),
        dropped=table.dropped,
        kept=table.rows if table.dropped else None,
    )
    data = encoder.rows(table, matrices, offset, response)
    if family.has_event_times and not data.y.any():
        raise table.too_few_values(f"{response.name} has no events to estimate a hazard from")
    knots: tuple[float, ...] = ()
    if family.has_spline_baseline:
        last, events = float(data.time.max()), data.time[data.y == 1]
        knots = (*_inner_knots(submodel.baseline_knots, events, last).tolist(), last)
    return SubmodelData(submodel, table, encoder, data, terms, knots, columns.get("cluster"))


def used_columns(
    formula: str, others: Mapping[str, str], weights: WeightColumn | None, extra: Sequence[str] = ()
) -> list[str]:
    _require_text(formula, "formula", "y ~ x + (1 | id)")
    used = [name for each in expressions_of(formula, others) for name in each.root.columns()]
    used += [*extra, *(name for term in parse_formula(formula).random for name in term.grouping)]
    if weights is not None:
        _require_text(weights.column, "weights", "name_of_a_column")
        used.append(weights.column)
    return list(dict.fromkeys(used))


def expressions_of(formula: str, others: Mapping[str, str]) -> list[Expression]:
    """Return the response, the predictors, and then the offsets."""
    parsed = parse_formula(formula)
    return [parsed.response, *predictors_of(formula, others), *parsed.offsets]


def predictors_of(formula: str, others: Mapping[str, str]) -> list[Expression]:
    """Return every distinct expression in the fixed and random terms, then in other formulas."""
    parsed = parse_formula(formula)
    terms = [*parsed.fixed, *(effect for term in parsed.random for effect in term.effects)]
    terms += [term for name, text in others.items() for term in _terms(name, text)]
    return list(dict.fromkeys(itertools.chain(*terms)))


def _terms(predictor: str, text: str) -> tuple[Term, ...]:
    _require_text(text, f"{predictor}_formula", "~ x")
    return parse_predictor_formula(text, f"{predictor}_formula")


def _require_text(value: object, argument: str, example: str) -> None:
    if not isinstance(value, str):
        raise TypeError(
            f"{argument} must be a string such as {example!r}, not {type(value).__name__}."
        )


def _inner_knots(given: int | Sequence[float] | None, events: Floats, last: float) -> Floats:
    if given is None:
        given = _DEFAULT_KNOTS
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        count = real_number("baseline_knots", given, 0, _MOST_KNOTS)
        knots: Floats = np.unique(np.quantile(events, np.arange(1, count + 1) / (count + 1)))
        return knots[knots < last]
    knots = finite("baseline_knots", given)
    if knots.ndim != 1 or len(knots) > _MOST_KNOTS or (np.diff([0, *knots, last]) <= 0).any():
        raise ValueError(
            f"baseline_knots must be a number of knots, or up to {_MOST_KNOTS} ascending times "
            f"between 0 and the last one, {last:g}"
        )
    return knots
