# These functions place the grids of an outer cluster, whose members are its inner clusters.
#
# A member's effects are its own u followed by the outer v. The joint posterior is approximated by
# one normal law. In it each member has an upper triangular scale whose last block, that of v, is
# the same for all. So the members' tensor grids all have the same nodes in v.

cdef enum:
    MAX_JOINT_EVALUATIONS = 100


# These are the members of the current outer cluster. Each has a search, which places its grid.
cdef struct Members:
    int inner, outer  # These count the effects of each level.
    Py_ssize_t first, count
    ModeSearch* searches
    # These are sums over the members, with each one's u at its best for the trial v.
    double value, decrement, rounding
    double[MAX_EFFECTS] gradient
    double[MAX_SQUARE] precision  # This is replaced by the scale of v.


cdef inline ModeSearch* batch_searches(const Members* members, const Batch* batch) noexcept nogil:
    return members.searches + (batch.first - members.first)


cdef bint load_members(const Members* members, Batch* batch, Py_ssize_t first) noexcept nogil:
    """Load a batch of members from the cluster `first` on, and return whether there was any."""
    cdef Py_ssize_t end = members.first + members.count
    if first == end or stopped(batch):
        return False
    if not (batch.first == members.first and batch.count == members.count):
        choose_batch(batch, first, end, BATCH_ROWS)
        load_batch(batch)
    return not must_stop(&batch.interrupts, batch.count * TILE_NODES)


cdef void eliminate_member(
    Members* members, ModeSearch* search, const Quadratic* own
) noexcept nogil:
    """Add what a member says of v, and keep in its search what is needed to follow a step in v.

    That is the step in u at the present v, in `trial`, and the slopes of u on v, in `scale`.
    """
    cdef int inner = members.inner, outer = members.outer, q = inner + outer
    cdef double[MAX_SQUARE] of_outer, root
    cdef double[MAX_EFFECTS] standardised, gradient
    cdef const double* v = search.trial + inner
    cdef const double* row
    # The member's quadratic includes the prior of v, which must count only once in the sums.
    search.value = own.value
    members.value += own.value + 0.5 * squared_norm(v, outer)
    for k in range(outer):
        copy(of_outer + k * (outer + 1), own.scale + (inner + k) * (q + 1), outer - k)
    invert(of_outer, root, outer)
    multiply_transposed(own.scale, own.gradient, standardised, q)
    multiply_transposed(root, standardised + inner, gradient, outer)
    for k in range(outer):
        members.gradient[k] += gradient[k] + v[k]
        members.precision[k * (outer + 1)] -= 1.0
        for j in range(k, outer):
            for i in range(k + 1):
                members.precision[k * outer + j] += root[i * outer + k] * root[i * outer + j]
    members.decrement += squared_norm(standardised, inner)
    for k in range(inner):
        row = own.scale + k * q
        search.trial[k] = inner_product(row + k, standardised + k, inner - k)
        copy(search.scale + k * (q + 1), row + k, inner - k)
        multiply_transposed(root, row + inner, search.scale + k * q + inner, outer)


cdef void expand_members(Members* members, Batch* batch, double size, bint averaged) noexcept nogil:
    """Take the quadratic approximation at `size` times the step from the centres."""
    cdef Quadratic quadratic
    cdef int q = batch.q
    cdef Py_ssize_t first = members.first
    cdef const double* v = members.searches.trial + members.inner
    members.value = members.decrement = members.rounding = 0.0
    fill(members.gradient, 0.0, members.outer)
    set_diagonal(members.precision, 1.0, members.outer)
    while load_members(members, batch, first):
        searches, first = batch_searches(members, batch), first + batch.count
        for n in range(batch.count):
            for k in range(q):
                searches[n].trial[k] = searches[n].mode[k] + size * searches[n].step[k]
        if averaged:
            average_batch(batch, searches)
        for b in range(0 if averaged else batch.model.block_count):
            for n in range(batch.count):
                set_eta(&batch.rows[b], batch.first + n, searches[n].trial, q)
            evaluate_rows(&batch.rows[b], ROW_VALUES, 0, batch.rows[b].count)
        for n in range(batch.count):
            select_cluster(batch, batch.first + n)
            approximate_any(batch, searches[n].trial, &quadratic)
            members.rounding += rounding_error(batch, searches[n].mode, q) if averaged else 0.0
            eliminate_member(members, &searches[n], &quadratic)
    members.value -= 0.5 * squared_norm(v, members.outer)
    for k in range(members.outer):
        members.gradient[k] -= v[k]


cdef void move_members(Members* members, double size) noexcept nogil:
    for n in range(members.count):
        for k in range(members.inner + members.outer):
            members.searches[n].mode[k] += size * members.searches[n].step[k]


cdef void set_joint_step(Members* members) noexcept nogil:
    """Finish the last expansion: give each member its part of the Newton step, and its scale."""
    cdef int inner = members.inner, outer = members.outer, q = inner + outer
    cdef double[MAX_SQUARE] root
    cdef double[MAX_EFFECTS] step, slopes
    copy(root, members.precision, outer * outer)
    cholesky(root, outer)
    invert(root, members.precision, outer)
    members.decrement += solve(members.precision, members.gradient, step, outer)
    for n in range(members.count):
        search = &members.searches[n]
        for k in range(inner):
            copy(slopes, search.scale + k * q + inner, outer)
            search.step[k] = search.trial[k] + inner_product(slopes, step, outer)
            multiply_transposed(members.precision, slopes, search.scale + k * q + inner, outer)
        for k in range(outer):
            search.step[inner + k] = step[k]
            diagonal = members.precision + k * (outer + 1)
            copy(search.scale + (inner + k) * (q + 1), diagonal, outer - k)


cdef bint find_joint_mode(Members* members, Batch* batch) noexcept nogil:
    """Take the members' searches to the joint mode by Newton's method, or return False."""
    cdef double size = 0.0, best = -INFINITY
    for _ in range(MAX_JOINT_EVALUATIONS):
        expand_members(members, batch, size, False)
        if not members.value > best:
            size *= 0.25
            if size == 0.0 or stopped(batch):
                return False
            continue
        move_members(members, size)
        set_joint_step(members)
        best, size = members.value, 1.0
        if members.decrement < 0.05:
            move_members(members, 1.0)
            return True
    return False


cdef bint move_to_joint_moments(Members* members, Batch* batch) noexcept nogil:
    """Do for the members together what move_to_moments() does, or return False."""
    for _ in range(CENTRING_STEPS):
        expand_members(members, batch, 0.0, True)
        if stopped(batch):
            return False
        set_joint_step(members)
        if not members.decrement < members.count * members.inner + members.outer:
            return False
        move_members(members, 1.0)
    return True
