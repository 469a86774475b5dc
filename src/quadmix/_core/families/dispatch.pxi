# This enters every kernel under the name that its Python family gives it.
# The cimports are relative to _core, since that is where this file is included.

from .families.bernoulli cimport run_bernoulli_cloglog, run_bernoulli_logit, run_bernoulli_probit
register("bernoulli_logit", run_bernoulli_logit)
register("bernoulli_probit", run_bernoulli_probit)
register("bernoulli_cloglog", run_bernoulli_cloglog)

from .families.beta cimport run_beta
register("beta_logit", run_beta)

from .families.binomial cimport run_binomial_cloglog, run_binomial_logit, run_binomial_probit
register("binomial_logit", run_binomial_logit)
register("binomial_probit", run_binomial_probit)
register("binomial_cloglog", run_binomial_cloglog)

from .families.gamma cimport run_gamma
register("gamma_log", run_gamma)

from .families.gaussian cimport run_gaussian
register("gaussian_identity", run_gaussian)

from .families.hazard cimport run_hazard
register("hazard_log", run_hazard)

from .families.negative_binomial cimport run_negative_binomial
register("negative_binomial_log", run_negative_binomial)

from .families.negative_binomial_1 cimport run_negative_binomial_1
register("negative_binomial_1_log", run_negative_binomial_1)

from .families.ordinal cimport run_ordinal_logit, run_ordinal_probit
register("ordinal_logit", run_ordinal_logit)
register("ordinal_probit", run_ordinal_probit)

from .families.poisson cimport run_poisson
register("poisson_log", run_poisson)

from .families.student_t cimport run_student_t
register("student_t_identity", run_student_t)

from .families.zero_inflated cimport run_zi_negative_binomial, run_zi_poisson
register("zero_inflated_poisson_log", run_zi_poisson)
register("zero_inflated_negative_binomial_log", run_zi_negative_binomial)
