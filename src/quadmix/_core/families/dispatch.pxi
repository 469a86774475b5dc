# Every kernel, by the name that its Python family gives it.

include "links.pxi"
include "bernoulli.pxi"
include "binomial.pxi"
include "poisson.pxi"
include "negative_binomial.pxi"
include "gaussian.pxi"
include "gamma.pxi"
include "beta.pxi"
include "ordinal.pxi"
include "zero_inflated.pxi"
include "hazard.pxi"

cdef dict RUNNERS = {
    "bernoulli_logit": <size_t>run_bernoulli_logit,
    "bernoulli_probit": <size_t>run_bernoulli_probit,
    "bernoulli_cloglog": <size_t>run_binomial_cloglog,
    "binomial_logit": <size_t>run_binomial_logit,
    "binomial_probit": <size_t>run_binomial_probit,
    "binomial_cloglog": <size_t>run_binomial_cloglog,
    "poisson_log": <size_t>run_poisson,
    "negative_binomial_log": <size_t>run_negative_binomial,
    "gaussian_identity": <size_t>run_gaussian,
    "gamma_log": <size_t>run_gamma,
    "beta_logit": <size_t>run_beta,
    "ordinal_logit": <size_t>run_ordinal_logit,
    "ordinal_probit": <size_t>run_ordinal_probit,
    "zero_inflated_poisson_log": <size_t>run_inflated_poisson,
    "zero_inflated_negative_binomial_log": <size_t>run_inflated_negative_binomial,
    "hazard_log": <size_t>run_hazard,
    "weibull_log": <size_t>run_hazard,
}


cdef int set_kernel(Block* block, str name) except -1:
    cdef Task task
    task.kind = DESCRIBE
    block.run = <Runner><size_t>RUNNERS[name]
    block.run(&task)
    block.traits = task.traits
    return 0
