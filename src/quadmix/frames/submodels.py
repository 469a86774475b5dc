"""From formulas and tables to the outcomes of a model."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._checks import finite, one_of, whole_number
from ..likelihood.families import FAMILIES, find_family
from ..likelihood.hazards import TimeRule
from ..likelihood.outcomes import CurrentValue, Outcome
from ..likelihood.schema import qualified
from ..prediction.rows import Inputs, over_time
from .columns import as_written, column_names_of
from .design import Design, build_design
from .encoder import Matrices
from .formula import has_random_term
from .readers import Reader, covariates_of, match_rows, trajectory
from .responses import choose_coding
from .specification import Submodel

_FAMILY_NAMES = [*(name for name in FAMILIES if name != "hazard"), "spline_hazard"]
_MOST_KNOTS = 20


class Part:
    """One submodel with its data read."""

    def __init__(
        self, name: str, submodel: Submodel, formula: str, weights: str | None, extra: Sequence[str]
    ) -> None:
        asked = one_of("family", submodel.family, _FAMILY_NAMES)
        self.name, self.submodel, self.formula = name, submodel, formula
        self.family = find_family("hazard" if asked == "spline_hazard" else asked, submodel.link)
        if submodel.zero_formula is not None:
            self.family.check_option("zero_probability", True, "zero_formula")
        if submodel.baseline_knots is not None and asked != "spline_hazard":
            raise ValueError("baseline_knots belongs to family='spline_hazard'")
        self.design: Design = build_design(
            formula,
            submodel.data,
            zero_formula=submodel.zero_formula,
            weights=weights,
            intercept=self.family.support != "categories",
            extra=extra,
        )
        self.coding = choose_coding(self.design.response, self.family, asked)
        self.y = self.coding.encode(self.design.response, self.family, self.design.table)
        self.rule: TimeRule | None = None
        self.reader: Reader

    def notes(self) -> list[str]:
        own, dropped = self.submodel, self.design.table.dropped
        notes = [f"Formula: {own.formula}", self.coding.note(self.family)]
        notes.append(own.zero_formula and f"Zero probability: {own.zero_formula}")
        if self.family.support == "events":
            notes.append(f"Events: {int(self.y.sum()):,}")
        notes.append(f"Dropped for missing values: {dropped:,} rows" if dropped else None)
        return [note for note in notes if note]

    def spline_knots(self) -> tuple[float, ...]:
        times, given = self.design.response.times, self.submodel.baseline_knots
        assert times is not None
        if given is None or isinstance(given, int | np.integer):
            count = (
                2
                if given is None
                else 0
                if given == 0
                else whole_number("baseline_knots", given, _MOST_KNOTS)
            )
            knots = np.unique(np.quantile(times[self.y == 1], np.linspace(0, 1, count + 2)[1:-1]))
            knots = knots[knots < times.max()]
        else:
            knots = finite("baseline_knots", given)
            if (
                knots.ndim != 1
                or len(knots) > _MOST_KNOTS
                or (np.diff([0, *knots, times.max()]) <= 0).any()
            ):
                raise ValueError(
                    f"baseline_knots must be a number of knots, or up to {_MOST_KNOTS} ascending times "
                    f"between 0 and the last one, {times.max():g}"
                )
        return (*knots.tolist(), float(times.max()))


class Assembly:
    """Several submodels over one set of effects: those of their random terms, side by side."""

    def __init__(self, submodels: Mapping[str, Submodel], weights: str | None) -> None:
        direct = {name: each for name, each in submodels.items() if each.association is None}
        if not direct:
            raise ValueError(
                "one submodel needs a random term, such as (1 | id), and no association"
            )
        parts = {}
        for name, each in direct.items():
            if each.time is not None or each.source is not None:
                raise ValueError(
                    f"time and source belong to a submodel with an association, not {name!r}"
                )
            if name and not has_random_term(each.formula):
                raise ValueError(
                    f"{name!r} has no random term, so it needs association='loadings' or 'current_value'"
                )
            parts[name] = Part(name, each, each.formula, None if parts else weights, ())
        self.first = next(iter(parts.values()))
        self._place_effects(list(parts.values()))
        self.sources: dict[str, str] = {}
        for name, each in submodels.items():
            if name not in direct:
                parts[name] = self._tie(name, each, {key: parts[key] for key in direct})
        self.parts = {name: parts[name] for name in submodels}
        for part in self.parts.values():
            self._plan_hazard(part)
            self._require_shared_ids(part)

    def _place_effects(self, parts: list[Part]) -> None:
        levels = self.first.design.levels
        if any(part.design.levels != levels for part in parts):
            raise ValueError("the submodels' random terms must all have the same grouping columns")
        # Outer effects come first, whichever submodel they belong to.
        keys = sorted(
            (k >= len(part.design.z_names) - part.design.inner_effects, order, k)
            for order, part in enumerate(parts)
            for k in range(len(part.design.z_names))
        )
        self.split, self.effect_count = sum(not inner for inner, _, _ in keys), len(keys)
        self.effect_names = [
            qualified(parts[order].name if len(parts) > 1 else "", parts[order].design.z_names[k])
            for _, order, k in keys
        ]
        blocks = []
        for order, part in enumerate(parts):
            places = [place for place, key in enumerate(keys) if key[1] == order]
            part.reader = self._reader(part, tuple(places))
            blocks += [[places[k] for k in block] for block in part.design.z_blocks]
        levels_blocks = [
            [b for b in blocks if (b[0] >= self.split) == inner] for inner in (False, True)
        ]
        if len(parts) > 1:  # they are joint only through the correlations between their effects
            if any(len(each) not in (0, len(parts)) for each in levels_blocks):
                raise ValueError(
                    "when several submodels have random terms, each has one per level, with a single bar"
                )
            blocks = [list(itertools.chain(*each)) for each in levels_blocks if each]
        self.blocks = blocks

    def _reader(self, part: Part, effects: tuple[int, ...]) -> Reader:
        design = part.design
        return Reader(
            part.formula,
            part.submodel.zero_formula,
            part.family,
            design.encoder,
            part.coding,
            design.response.states,
            tuple(self.first.design.levels),
            effects,
            self.split,
            self.effect_count,
            part.submodel.time,
        )

    def _tie(self, name: str, own: Submodel, direct: Mapping[str, Part]) -> Part:
        if has_random_term(own.formula):
            raise ValueError(
                f"{name!r} gets its effects through its association; remove its random term"
            )
        available, extra = column_names_of(own.data), self.first.reader.id_columns
        if one_of("association", own.association, ("loadings", "current_value")) == "current_value":
            only = next(iter(direct)) if len(direct) == 1 and own.source is None else own.source
            source = direct[
                one_of("source, the submodel whose current value is meant,", only, direct)
            ]
            if own.time is None or source.design.encoder.kinds.get(own.time) != "numeric":
                raise ValueError(
                    f"association='current_value' needs time=, a numeric column in the formula of "
                    f"{source.name!r}: one of {list(source.design.encoder.kinds)}"
                )
            extra += [each for each in covariates_of(source.reader, own.time) if each in available]
            extra += [own.time] * (own.family not in ("weibull", "spline_hazard"))
            self.sources[name] = source.name
        elif own.source is not None:
            raise ValueError("source belongs to association='current_value'")
        elif own.time is not None and not any(
            own.time in column_names_of(each.data)
            for each in (own, *(p.submodel for p in direct.values()))
        ):
            raise ValueError(f"time names the column {own.time!r}, which no table has")
        formula = f"{own.formula} + (1 | {':'.join(map(as_written, self.first.design.levels[0]))})"
        part = Part(name, own, formula, None, extra)
        part.reader = self._reader(part, ())
        return part

    def _require_shared_ids(self, part: Part) -> None:
        if part is self.first:
            return
        own, theirs, count = match_rows(part.reader, part.design.table, self.first.design.table)
        if not np.bincount(theirs, minlength=count)[own].any():
            raise ValueError(
                f"{part.name!r} and {self.first.name!r} have no id in common; check their id columns"
            )
        if (
            part.family.support == "events"
            and part.submodel.association
            and np.bincount(own).max() > 1
        ):
            row = part.design.table.rows[np.flatnonzero(own == np.bincount(own).argmax())[1]]
            raise ValueError(
                f"{part.name!r} must have one row for each subject, but row {row} repeats one"
            )

    def _plan_hazard(self, part: Part) -> None:
        if part.family.support != "events":
            return
        if not part.y.any():
            raise ValueError(
                f"{part.design.response.name} has no events, so no hazard can be estimated"
            )
        knots = part.spline_knots() if part.family.name == "hazard" else ()
        breaks = set(knots)
        if part.name in self.sources:  # a spline in time has kinks at its knots too
            states = self.parts[self.sources[part.name]].design.encoder.states
            for node, state in states.items():
                if node.operands[0].value == part.submodel.time:
                    breaks.update(float(knot) for knot in state.get("knots", ()) if knot > 0)
        if knots or part.name in self.sources:
            part.rule = TimeRule(
                power=1.0 if knots else 3.0, breaks=tuple(sorted(breaks)), knots=knots
            )

    def outcomes(self, rules: Mapping[str, TimeRule]) -> dict[str, Outcome]:
        return {name: self._outcome(part, rules.get(name)) for name, part in self.parts.items()}

    def _outcome(self, part: Part, rule: TimeRule | None) -> Outcome:
        design, family, response = part.design, part.family, part.design.response
        arrays = part.reader.arrays(Matrices(design.x, design.offset, design.z, None))
        groups, inner_groups = part.reader.ids(design.table)
        y, x_names, rows, time = part.y, design.x_names, np.arange(0), response.times
        if rule is not None:
            subjects = Inputs(design.x, design.z, y, offset=design.offset, time=time)
            inputs, rows = over_time(subjects, rule, np.zeros(len(y)), False)
            assert inputs.y is not None
            y, time, x_names = inputs.y, inputs.time, x_names + rule.baseline_names()
            arrays = part.reader.arrays(Matrices(inputs.x, inputs.offset, inputs.z, None))
            arrays["exposure"] = inputs.sizes
            groups, inner_groups = groups.take(rows), inner_groups and inner_groups.take(rows)
        association: Any = part.submodel.association
        if part.name in self.sources and part.submodel.time is not None:
            source = self.parts[self.sources[part.name]]
            if rule is None:
                rows, time = np.arange(len(y)), design.table.numbers(part.submodel.time)
            assert time is not None
            current = trajectory(
                source.reader, part.submodel.time, design.table, source.design.table
            )(time, rows)
            association = CurrentValue(source.name, current.x, current.offset)
            arrays |= {"z": current.z, "inner_z": current.inner_z}
        outcome = Outcome(
            y,
            groups=groups,
            inner_groups=inner_groups,
            family=family.name,
            link=family.link,
            trials=1 if response.trials is None and "trials" in family.options else response.trials,
            zero_x=design.zero_x,
            time=time if "time" in family.options else None,
            association=association,
            x_names=x_names,
            z_names=["Intercept"] if association == "loadings" else self.effect_names,
            zero_names=design.zero_names,
            **arrays,
        )
        return outcome if rule is None else outcome._with_time_rule(rule)

    def cluster_weights(self) -> dict[Any, float] | None:
        design = self.first.design
        if design.weights is None:
            return None
        groups = self.first.reader.ids(design.table)[0]
        weights = np.zeros(len(groups.labels))
        weights[groups.codes] = design.weights
        for row in np.flatnonzero((design.weights != weights[groups.codes]) | (design.weights < 0)):
            raise ValueError(
                f"the weight in row {design.table.rows[row]} is {design.weights[row]:g}, but weights "
                "belong to whole clusters: the same in all of a cluster's rows, and not negative"
            )
        return dict(zip(groups.labels.tolist(), weights.tolist(), strict=True))
