"""This module defines the families of event times."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._checks import Floats, require
from ..data.rows import OutcomeData
from .base import Family, FamilyColumn, FamilyParameter, Values


class EventTimes(Family):
    """A row of such a family adds y * eta - exposure * exp(eta), where eta is the log hazard."""

    links = ("log",)
    kernel = "hazard_log"
    has_event_times = True
    typical_effect_sd = 0.7

    def checked(self, y: Floats, trials: Floats | None) -> Floats:
        require((y == 0) | (y == 1), "y", y, "it must be 1 for an event and 0 for none")
        return y

    def extras(self, y: Any, values: Values) -> list[Any]:
        return [None, None]

    def for_rows(self, data: OutcomeData, eta: Floats, values: Values) -> tuple[Any, Values]:
        return data.exposure, values

    def start_sums(self, data: OutcomeData, known: Any) -> Floats:
        return np.array([data.y.sum(), (np.exp(known) * data.exposure).sum()])

    def start_target(self, data: OutcomeData, known: Any, sums: Floats) -> Any:
        events, exposure = sums
        return np.full(len(data.y), np.log(max(events, 0.5) / exposure))


class Weibull(EventTimes):
    """The Weibull hazard is shape * time^(shape - 1) * exp(eta).

    Its integral has a closed form. Among rows that have a `start`, one without an event stands for
    that whole integral, and one with an event for the hazard at its time.
    """

    name = "weibull"
    aliases = ("weibullphagh", "weibullphgh")
    options = ("time",)
    parameters = (FamilyParameter("shape", degenerate_at=np.inf),)

    def design_columns(self, data: OutcomeData) -> Iterator[FamilyColumn]:
        log_time = np.log(np.where((data.y > 0) | (data.exposure > 0), data.time, 1.0))
        # The integral from 0 is time^shape * exp(eta), which lacks the hazard's shape / time.
        is_hazard = np.ones(len(data)) if data.start is None else data.y
        yield FamilyColumn(0, "shape", log_time)
        yield FamilyColumn(0, "log(shape)", is_hazard)
        yield FamilyColumn(0, None, -log_time * is_hazard)

    def for_rows(self, data: OutcomeData, eta: Floats, values: Values) -> tuple[Any, Values]:
        time, exposure, shape = data.time, data.exposure, values["shape"]
        if data.start is not None:
            exposure = (time**shape - data.start**shape) / shape * exposure
            time = np.where(data.y, time, 1.0)
        eta += (shape - 1) * np.log(time) + math.log(shape)
        return exposure, values

    def shape_near_zero(self, values: Values) -> float | None:
        return float(values["shape"])


class Hazard(EventTimes):
    """In this family the user gives the whole log hazard, and each row's exposure."""

    name = "hazard"
    only_from = "arrays"
    options = ("exposure",)


class SplineHazard(EventTimes):
    """In this family the last columns of the log hazard are a cubic spline in time."""

    name = "spline_hazard"
    aliases = ("splinephagh", "splinephgh")
    only_from = "formulas"
    has_spline_baseline = True
