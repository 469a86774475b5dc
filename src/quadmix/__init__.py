from ._core import build_info
from .likelihood.likelihood import Likelihood as Model
from .likelihood.marginal import marginal_loglik, order_study
from .likelihood.outcomes import Outcome
from .likelihood.parameters import Parameters
from .quadrature.grids import tensor_grid
from .quadrature.hermite import hermite_rule
from .quadrature.integrals import QuadratureWarning
from .quadrature.mixing import Discrete, Normal, NormalMixture
from .quadrature.marginalize import marginalize
from .likelihood.law import SharedEffectLaw
from .likelihood.conditionals import Conditional, CustomConditional
from .estimation.model import Model, ConvergenceWarning
from .estimation.comparison import compare
from .likelihood.outcomes import CurrentValue
from .frames.fit import fit
