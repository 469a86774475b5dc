"""This package integrates random effects out of likelihoods: accurately, with the error, fast."""

from ._core import build_info
from .estimation.driver import ConvergenceWarning
from .fits import Fit, compare, load
from .fitting import fit, fit_joint
from .frames.schedules import dropout_table, missed_visit_table
from .frames.specification import Submodel
from .likelihood.outcome import CurrentValue, Outcome
from .marginal import marginal_loglik, order_study
from .model import Model
from .prediction.rows import Rows
from .quadrature.grids import tensor_grid
from .quadrature.hermite import hermite_rule
from .quadrature.integrals import QuadratureWarning
from .quadrature.marginalize import marginalize
from .quadrature.mixing import Discrete, Normal, NormalMixture
from .shared.conditionals import Conditional, CustomConditional
from .shared.law import SharedEffectLaw
from .spec.parameters import Parameters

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
