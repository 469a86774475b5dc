# A long evaluation can be stopped by a signal such as Ctrl-C, or by another thread.

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"() noexcept

cdef enum:
    POLL_WORK = 2000000  # The clock is read after this many evaluations of a row at a node.


# This is what one thread needs in order to notice that it should stop.
cdef struct Interrupts:
    volatile int* stop  # All the threads of an evaluation share this flag.
    bint handles_signals
    bint exception_set  # A signal handler has raised, and its exception is still pending.
    Py_ssize_t work
    clock_t last_poll


cdef void poll_signals(Interrupts* interrupts) noexcept nogil:
    cdef clock_t now = clock()
    if interrupts.last_poll == 0:
        interrupts.last_poll = now
    # Taking the GIL can mean a wait of 5 ms, so it is not done often.
    if now - interrupts.last_poll < CLOCKS_PER_SEC // 20:
        return
    interrupts.last_poll = now
    with gil:
        if check_signals() < 0:
            interrupts.exception_set = interrupts.stop[0] = True


cdef inline bint must_stop(Interrupts* interrupts, Py_ssize_t work) noexcept nogil:
    """Count some work, look for signals if enough has been done, and say whether to stop."""
    interrupts.work += work
    if interrupts.work > POLL_WORK:
        interrupts.work = 0
        if interrupts.handles_signals and not interrupts.exception_set:
            poll_signals(interrupts)
    return interrupts.stop[0]
