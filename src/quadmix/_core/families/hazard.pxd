# The log density is y eta - exposure exp(eta), where eta is a log hazard and the exposure is the
# row's denominator. A row with y = 1 and no exposure is an event. Rows with y = 0 are the terms of
# a quadrature of the hazard over time.

from ..kernels.kernel cimport LINEAR_TERM, USES_EXP, Eta, LogDensity, Row, prepare_nothing
from ..kernels.loops cimport Task, run_task
from .links cimport beyond_cap, exp_of


cdef inline void hazard(const Row* row, Eta eta, LogDensity* out) noexcept nogil:
    out.value = out.d2 = out.d3 = -row.denominator * exp_of(eta)
    out.d1 = row.y + out.d2
    if not eta.has_exp:
        out.value = row.y * eta.value + out.d2 * beyond_cap(eta.value)


cdef inline void run_hazard(Task* task) noexcept nogil:
    run_task(task, prepare_nothing, hazard, USES_EXP | LINEAR_TERM, 0)
