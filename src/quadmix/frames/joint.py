"""Fit an assembly of submodels, checking any quadrature over time at the maximum."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..estimation.estimator import Settings
from ..estimation.fitting import estimate, warn_if_failed
from ..likelihood.hazards import TimeRule
from ..likelihood.likelihood import Likelihood
from .formula_fit import FormulaFit
from .specification import Submodel
from .submodels import Assembly

_REFINEMENTS = 3


def fit_submodels(
    submodels: Mapping[str, Submodel],
    weights: str | None,
    settings: Settings,
    start: Any,
    fixed: Any,
    progress: bool | None,
) -> FormulaFit:
    assembly = Assembly(submodels, weights)
    parts, by_cluster = assembly.parts, assembly.cluster_weights()

    def model_with(rules: Mapping[str, TimeRule]) -> Likelihood:
        outcomes = assembly.outcomes(rules)
        return Likelihood(
            outcomes.get("", outcomes), weights=by_cluster, covariance=assembly.blocks
        )

    rules = {name: part.rule for name, part in parts.items() if part.rule is not None}
    model, time_error = model_with(rules), 0.0
    for _ in range(_REFINEMENTS):
        record, estimator = estimate(model, settings, start, fixed, progress)
        if not rules or record.findings.problem:
            break
        start = record.findings.vector
        shapes = FormulaFit(record, None, {}, {})._shapes
        rules = {name: rule.for_shape(shapes[name], finer=True) for name, rule in rules.items()}
        model = model_with(rules)
        finer = model._integrate(*model._values(start), estimator.options, settings.workers, False)
        time_error = abs(model._integrator.total(finer.values) - record.findings.loglik)
        if time_error < 0.5 * settings.tol * estimator.scale:
            break
    else:
        problem = (
            f"the hazard's integral over time has an error of about {time_error:.2g}; the current "
            "value must be a smooth function of time"
        )
        record = replace(record, findings=replace(record.findings, problem=problem))

    kept, sample_size = {}, 0.0
    for name, part in parts.items():
        table = part.design.table
        if table.dropped:
            kept[name] = np.isin(np.arange(len(table.rows) + table.dropped), table.rows)
        if by_cluster is None:
            sample_size += len(table.rows)
        else:
            groups = part.reader.ids(table)[0]
            sample_size += np.bincount(groups.codes) @ [
                by_cluster[each] for each in groups.labels.tolist()
            ]
    record = replace(
        record,
        time_error=time_error,
        rows={name: len(part.y) for name, part in parts.items()},
        dropped=sum(part.design.table.dropped for part in parts.values()),
        sample_size=float(sample_size),
        notes={name: part.notes() for name, part in parts.items()},
    )
    warn_if_failed(record)
    return FormulaFit(record, estimator, {name: part.reader for name, part in parts.items()}, kept)
