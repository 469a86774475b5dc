"""How the conclusions of a fit depend on parameters that are held at a range of values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from .._checks import finite

if TYPE_CHECKING:
    import pandas as pd

    from .inference import Inference

_Fit = TypeVar("_Fit", bound="Inference")


@dataclass(frozen=True, eq=False)
class Sensitivity(Generic[_Fit]):
    """The result of `Fit.sensitivity`.

    Attributes
    ----------
    held : tuple of dict
        The values of each fit.
    fits : tuple of Fit
    original : Fit
    """

    held: tuple[dict[str, float], ...]
    fits: tuple[_Fit, ...]
    original: _Fit

    def table(self) -> "pd.DataFrame":
        """A row for each fit: the log-likelihood, and every estimate with its standard error."""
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
    return [
        dict(zip(values, row, strict=True))
        for row in np.transpose(np.broadcast_arrays(*arrays)).tolist()
    ]
