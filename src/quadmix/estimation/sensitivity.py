"""This module holds refits in which some parameters are held at a range of values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._checks import finite

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """This is the result of `Fit.sensitivity`.

    Attributes
    ----------
    held : tuple of dict
        The values of each fit.
    fits : tuple of Fit
    original : Fit
    """

    held: tuple[dict[str, float], ...]
    fits: tuple[Any, ...]
    original: Any

    def table(self) -> "pd.DataFrame":
        """Return a row for each fit, with its log-likelihood, estimates and standard errors."""
        import pandas as pd

        rows = []
        for held, fit in zip(self.held, self.fits, strict=True):
            row: dict[str, Any] = {**held, "loglik": fit.loglik, "converged": fit.converged}
            for (name, estimate), se in zip(fit.estimates.items(), fit.se.values(), strict=True):
                if name not in held:
                    row[name], row[f"se({name})"] = estimate, se
            rows.append(row)
        return pd.DataFrame(rows)


def settings_to_try(values: Any) -> list[dict[str, float]]:
    if not isinstance(values, Mapping) or not values:
        raise TypeError("values must be a dict from parameter names to sequences of values")
    arrays = [np.atleast_1d(finite(f"values[{name!r}]", each)) for name, each in values.items()]
    if (
        any(each.ndim > 1 or not each.size for each in arrays)
        or len({len(a) for a in arrays} - {1}) > 1
    ):
        raise ValueError("values must be sequences of one length, or single numbers")
    rows = np.transpose(np.broadcast_arrays(*arrays)).tolist()
    return [dict(zip(values, row, strict=True)) for row in rows]
