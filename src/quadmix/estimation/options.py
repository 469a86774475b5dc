"""This module checks the options of a fit."""

from dataclasses import dataclass, field
from typing import Any

from .._checks import flag, one_of, real_number, whole_number
from .._threads import worker_count
from ..quadrature.schemes import check_options
from .aliasing import Aliased


@dataclass(eq=False)
class FitOptions:
    """FitOptions are those of `Model.fit`, in its order. They are checked when they are made.

    In a refit, `aliased` says which of the parameters in `fixed` were dropped before.
    """

    start: Any
    fixed: Any
    order: Any
    tol: float | None
    weighting: str | None
    se: Any
    max_iterations: int
    workers: Any
    progress: bool | None
    reml: bool = False
    aliased: Aliased = field(default_factory=dict)

    def __post_init__(self) -> None:
        default = "sandwich" if self.weighting == "sampling" else "information"
        self.se = one_of("se", default if self.se is None else self.se, ("information", "sandwich"))
        if self.se != default == "sandwich":
            raise ValueError("with sampling weights only se='sandwich' is valid")
        self.reml = flag("reml", self.reml)
        if self.reml and self.weighting == "sampling":
            raise ValueError(
                "reml=True needs a likelihood, which sampling weights do not give; leave it out"
            )
        self.fixed_order = check_options(self.order, True, None).order  # "auto" gives None.
        self.tol = None if self.tol is None else real_number("tol", self.tol, 1e-9, 10.0)
        self.max_iterations = whole_number("max_iterations", self.max_iterations)
        self.workers = worker_count(self.workers)
        self.progress = None if self.progress is None else flag("progress", self.progress)


def check_weighting(weighting: str, weighted: bool, choices: tuple[str, ...]) -> None:
    """Without weights each cluster is one copy, so only "frequency" then makes sense."""
    if one_of("weighting", weighting, choices) != "frequency" and not weighted:
        raise ValueError(f"weighting={weighting!r} needs weights")
