"""Integrate random effects out of likelihoods, accurately, with the error, and fast."""

from ._core import build_info
from .estimation.comparison import compare
from .estimation.fitting import ConvergenceWarning
from .frames.entry import fit, fit_joint, load
from .frames.schedules import dropout_table, missed_visit_table
from .frames.specification import Submodel
from .likelihood.conditionals import Conditional, CustomConditional
from .likelihood.law import SharedEffectLaw
from .likelihood.marginal import marginal_loglik, order_study
from .likelihood.outcomes import CurrentValue, Outcome
from .likelihood.parameters import Parameters
from .model import Model
from .prediction.fit import Fit
from .prediction.rows import Rows
from .quadrature.grids import tensor_grid
from .quadrature.hermite import hermite_rule
from .quadrature.integrals import QuadratureWarning
from .quadrature.marginalize import marginalize
from .quadrature.mixing import Discrete, Normal, NormalMixture

__version__ = "0.1.0"

__all__ = [
    "Conditional",
    "ConvergenceWarning",
    "CurrentValue",
    "CustomConditional",
    "Discrete",
    "Fit",
    "Model",
    "Normal",
    "NormalMixture",
    "Outcome",
    "Parameters",
    "QuadratureWarning",
    "Rows",
    "SharedEffectLaw",
    "Submodel",
    "build_info",
    "compare",
    "dropout_table",
    "fit",
    "fit_joint",
    "hermite_rule",
    "load",
    "marginal_loglik",
    "marginalize",
    "missed_visit_table",
    "order_study",
    "tensor_grid",
]
