"""The functions that take formulas. They load pandas and formulaic when first called."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..estimation.fitting import check_weighting, fit_settings
from ..estimation.record import Record
from ..prediction import saving
from ..prediction.fit import Fit
from ..quadrature.schemes import Order
from .specification import Submodel

if TYPE_CHECKING:
    from .formula_fit import FormulaFit
    from .weights import Weights


def fit(
    formula: str,
    data: Any,
    *,
    family: str,
    link: str | None = None,
    zero_formula: str | None = None,
    baseline_knots: int | Sequence[float] | None = None,
    weights: str | None = None,
    weighting: str | None = None,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    order: Order = "auto",
    tol: float = 1e-3,
    se: str | None = None,
    max_iterations: int = 200,
    workers: int | None = None,
    progress: bool | None = None,
) -> "FormulaFit":
    """Fit a mixed model by maximum likelihood.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ time * treated + (1 + time | id)"``; see docs/formulas.md.
    data : pandas, polars or Dask DataFrame, or dict of columns
        Rows with a missing value in a column that is used are dropped, and counted. A Dask
        DataFrame is fitted on its workers; see docs/distributed.md.
    family, link : str
        See docs/likelihood.md. ``Surv(time, event)`` takes "weibull" or "spline_hazard".
    zero_formula : str, optional
        For the logit of the zero probability, such as ``"~ mined"``; a constant by default.
    baseline_knots : int or sequence of float, optional
        The inner knots of a spline hazard, or how many to place at quantiles of the event times;
        two by default.
    weights : str, optional
        A column of weights. For a binomial response that is a proportion they are its trials;
        otherwise they need `weighting`.
    weighting : {"row", "frequency", "sampling"}, optional
        With "row" a Gaussian row has the variance ``sigma^2 / weight``, and any other row's log
        density is multiplied by its weight. The others are the same in all of a cluster's rows:
        its number of copies, or its inverse sampling probability.
    start, fixed, order, tol, se, max_iterations, workers, progress
        As in `Model.fit`. With Dask, `workers` is the threads for each partition, 1 by default.

    Warns
    -----
    ConvergenceWarning
        If no proper maximum was reached.

    Examples
    --------
    >>> import quadmix as qm
    >>> data = {"y": [2, 4, 0, 1, 9, 7], "id": list("aabbcc")}
    >>> result = qm.fit("y ~ 1 + (1 | id)", data, family="poisson")
    >>> print(f"{result.loglik:.3f} {result.coef['Intercept']:.2f} {result.converged}")
    -13.266 0.98 True
    """
    from .columns import is_dask_frame
    from .joint import fit_submodels

    partitioned = is_dask_frame(data)
    if partitioned and workers is None:  # Dask already runs a partition on each of its threads
        workers = 1
    settings = fit_settings(weighting == "sampling", order, tol, se, max_iterations, workers)
    only = Submodel(
        formula,
        data,
        family=family,
        link=link,
        zero_formula=zero_formula,
        baseline_knots=baseline_knots,
    )
    if partitioned:
        from .distributed import fit_partitions

        return fit_partitions(only, _weights(weights, weighting), settings, start, fixed, progress)
    return fit_submodels({"": only}, _weights(weights, weighting), settings, start, fixed, progress)


def fit_joint(
    submodels: Mapping[str, Submodel],
    *,
    weights: str | None = None,
    weighting: str | None = None,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    order: Order = "auto",
    tol: float = 1e-3,
    se: str | None = None,
    max_iterations: int = 200,
    workers: int | None = None,
    progress: bool | None = None,
) -> "FormulaFit":
    """Fit submodels that share random effects, by maximum likelihood.

    Their tables are joined by the grouping columns of the random term. If several submodels have
    random terms, each has its own effects, and all of these may be correlated.

    Parameters
    ----------
    submodels : dict of Submodel
        A parameter's name starts with that of its submodel, as in "event.alpha".
    weights, weighting : str, optional
        As in `fit`, with a column of the first table that has a random term. Row weights are for
        that table's rows alone.
    start, fixed, order, tol, se, max_iterations, workers, progress
        As in `Model.fit`.
    """
    from .joint import fit_submodels

    if not isinstance(submodels, Mapping) or len(submodels) < 2:
        raise TypeError("fit_joint takes a dict of two or more quadmix.Submodel; for one, use fit")
    for name, each in submodels.items():
        if not (name and isinstance(name, str) and isinstance(each, Submodel)):
            raise TypeError(
                f"submodels must map names to quadmix.Submodel, but maps {name!r} to a "
                f"{type(each).__name__}"
            )
    settings = fit_settings(weighting == "sampling", order, tol, se, max_iterations, workers)
    return fit_submodels(submodels, _weights(weights, weighting), settings, start, fixed, progress)


def _weights(column: str | None, weighting: str | None) -> "Weights | None":
    from .weights import Weights

    if weighting is not None:
        check_weighting(weighting, column is not None, ("row", "frequency", "sampling"))
    return None if column is None else Weights(column, weighting)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run as code.

    It has no training data, so it predicts and summarises, but cannot refit or profile.
    """
    return saving.load(path, _make_fit)


def _make_fit(record: Record, formulas: Any) -> Fit:
    if formulas is None:
        return Fit(record, None)
    from .formula_fit import FormulaFit
    from .saving import rebuild_readers

    return FormulaFit(record, None, rebuild_readers(formulas, record.schema), {}, None)
