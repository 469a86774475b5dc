"""This module defines the result of a fit, which is all that is known of it without its data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._blas import one_blas_thread
from .._checks import Floats, read_only
from ..spec.space import ParameterSpace
from .aliasing import Aliased
from .constraints import FixedParameters


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult:
    """A FitResult holds the estimates of a fit, their covariance, and whether to believe them.

    Attributes
    ----------
    vector, root
        The estimates as a flat vector, and a matrix whose product with its transpose is their
        covariance.
    error, time_error
        The errors of `loglik` from integrating over the effects, or None if that has not been
        measured, and over time.
    failure
        Why the fit did not converge, if it did not.
    boundary, undetermined
        The names of the parameters that have no standard error.
    held, aliased
        The parameters that were not estimated. The aliased ones are held too, at 0.
    order, sampled
        The order that the user gave, if any, and whether the automatic rule used samples.
    reml
        Whether `loglik` is the restricted log-likelihood.
    df
        The degrees of freedom of the parameters that have a finite number, or None if they have
        not been worked out.
    rows, clusters, sample_size
        The numbers of rows in each outcome, of levels in each grouping, and of weighted rows. With
        crossed groupings, the number of independent clusters comes before theirs.
    """

    space: ParameterSpace
    vector: Floats
    root: Floats
    loglik: float
    error: float | None
    time_error: float
    failure: str | None
    boundary: tuple[str, ...]
    undetermined: tuple[str, ...]
    held: dict[str, float]
    aliased: Aliased
    order: int | None
    sampled: bool
    reml: bool
    df: dict[str, float] | None
    standard_errors: str
    weighting: str | None
    rows: tuple[int, ...]
    clusters: tuple[int, ...]
    sample_size: float
    passes: int

    @cached_property
    def fixed(self) -> FixedParameters:
        return FixedParameters(self.space, self.space.checked(self.held, "fixed"))

    @cached_property
    def reported(self) -> dict[str, int]:
        """The index of each parameter that is not aliased, by name."""
        return {name: k for name, k in self.space.index.items() if name not in self.aliased}

    @cached_property
    def estimates(self) -> Floats:
        """The estimates of all the parameters, as users read them."""
        values = self.space.estimates(self.vector)
        values[list(self.fixed.held)] = list(self.fixed.held.values())
        return read_only(values)

    @cached_property
    @one_blas_thread()
    def estimates_root(self) -> Floats:
        """The root of their covariance, with NaN for those that have no standard error."""
        root = self.space.estimates_jacobian(self.vector) @ self.root
        root[list(self.fixed.held)] = 0
        root[[self.space.index[name] for name in self.boundary + self.undetermined]] = np.nan
        return read_only(root)

    @cached_property
    def errors(self) -> Floats:
        return read_only(np.asarray(np.linalg.norm(self.estimates_root, axis=1)))

    def by_name(self, values: Floats) -> dict[str, float]:
        """Return the entries of an array over all the parameters, for those that are reported."""
        return {name: values.item(k) for name, k in self.reported.items()}

    def find(self, name: str, argument: str) -> tuple[int, bool]:
        if name in self.aliased:
            raise ValueError(
                f"{argument} names {name!r}, which was dropped as a combination of earlier columns"
            )
        return self.space.find(name, argument)

    def require_likelihood(self, purpose: str) -> None:
        if self.weighting == "sampling":
            raise ValueError(
                f"{purpose} needs a true likelihood, which sampling weights do not give; use the "
                "Wald intervals and tests"
            )
