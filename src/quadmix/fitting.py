"""This module fits formulas to data frames. It loads pandas and formulaic on the first call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ._blas import one_blas_thread
from .estimation.driver import estimate, warn_if_failed
from .estimation.options import FitOptions, check_weighting
from .estimation.progress import Progress
from .estimation.satterthwaite import degrees_of_freedom
from .fits import Fit
from .frames.specification import Submodel
from .likelihood.prepared import PartitionedModel, PreparedModel
from .quadrature.schemes import Order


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
    reml: bool = False,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    order: Order = "auto",
    tol: float | None = None,
    se: str | None = None,
    max_iterations: int = 200,
    workers: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a mixed model by maximum likelihood.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ time * treated + (1 + time | id)"``; see docs/formulas.md. It may have any
        number of random terms, crossed or nested, or none.
    data : data frame (pandas, polars, Arrow or Dask), or dict of columns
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
    reml, start, fixed, order, tol, se, max_iterations, workers, progress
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
    from .frames.columns import is_dask_frame

    if is_dask_frame(data) and workers is None:  # Dask runs a partition on each of its threads.
        workers = 1
    options = FitOptions(
        start, fixed, order, tol, weighting, se, max_iterations, workers, progress, reml
    )
    own: Any = {"link": link, "zero_formula": zero_formula, "baseline_knots": baseline_knots}
    return _fit({"": Submodel(formula, data, family=family, **own)}, weights, options)


def fit_joint(
    submodels: Mapping[str, Submodel],
    *,
    weights: str | None = None,
    weighting: str | None = None,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    order: Order = "auto",
    tol: float | None = None,
    se: str | None = None,
    max_iterations: int = 200,
    workers: int | None = None,
    progress: bool | None = None,
) -> Fit:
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
    if not isinstance(submodels, Mapping) or len(submodels) < 2:
        raise TypeError("fit_joint takes a dict of two or more quadmix.Submodel; for one, use fit")
    for name, each in submodels.items():
        if not (name and isinstance(name, str) and isinstance(each, Submodel)):
            raise TypeError(
                f"submodels must map names to quadmix.Submodel, but maps {name!r} to a "
                f"{type(each).__name__}"
            )
    options = FitOptions(start, fixed, order, tol, weighting, se, max_iterations, workers, progress)
    return _fit(submodels, weights, options)


@one_blas_thread()
def _fit(submodels: Mapping[str, Submodel], weights: str | None, options: FitOptions) -> Fit:
    from .frames.builder import ModelBuilder
    from .frames.columns import is_dask_frame
    from .frames.weights import WeightColumn

    if (weighting := options.weighting) is not None:
        check_weighting(weighting, weights is not None, ("row", "frequency", "sampling"))
    column = None if weights is None else WeightColumn(weights, weighting)
    model: PartitionedModel
    with Progress(options.progress) as display:
        if "" in submodels and is_dask_frame(submodels[""].data):
            from .frames.distributed import prepare_partitions

            model, encoders = prepare_partitions(submodels[""], column)
        else:
            builder = ModelBuilder(submodels, column)
            model, encoders = builder.prepare(), builder.encoders
            del builder  # The model holds copies of its design matrices.
        result, problem = estimate(model, options, display)
        if not isinstance(model, PreparedModel):  # A summary must not need the Dask cluster.
            result = replace(result, df=degrees_of_freedom(problem, result))
    return Fit(warn_if_failed(result), problem, encoders)
