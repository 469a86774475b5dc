# An outcome's rows: the prepared table, and the working copy for one batch of clusters.

cdef enum Trait:  # of a family
    FACTORISES = 1  # its kernel can use an exp(eta) built from per-axis factors
    PRODUCT = 2  # its kernel returns a divisor, so that rows share one logarithm
    ONE_EXTRA = 4  # how many predictors it has besides eta
    TWO_EXTRAS = 8
    NOT_CONCAVE = 16
    QUADRATIC = 32
    TILTED = 64  # when factorised its kernel leaves out y eta + level, a linear function
    STEEP = 128  # many rows together make a wall that is sharper than one row's

cdef enum:
    PREDICTORS = 3  # eta and two extras: log dispersion, zero logit, or ordinal thresholds

cdef enum Field:  # the arrays of the working copy
    # Those of a Row. FIXED, FIRST and SECOND are the three predictors, without the effects.
    Y, SIZE, FIXED, FIRST, SECOND, DISPERSION, PER_DISPERSION, LOG_Y, LOG_COMPLEMENT, LEVEL
    # The part of the log density that is free of eta, and its derivatives in each extra.
    CONSTANT, CONSTANT_D1, CONSTANT_D1_SECOND, CONSTANT_D2, CONSTANT_D2_SECOND
    # The Terms at ETA, which is taken at a trial point or at the mode.
    ETA, VALUE, D1, D2, D3, D1_EXTRA, D1_EXTRA_SECOND, D2_EXTRA, D2_EXTRA_SECOND
    SLOPES  # one for each effect: eta = fixed + slopes . u


ctypedef void (*Runner)(Task* task) noexcept nogil


cdef struct Block:
    Runner run
    int traits
    const double* response
    Py_ssize_t stride
    const int64_t* starts  # the first row of each cluster
    const double* denominators
    const double* weights  # which multiply the rows' log densities; NULL when all are 1
    const double* design
    int[PREDICTORS + 1] spans  # the first design column of each predictor
    int first_column  # among the design columns of all blocks
    Py_ssize_t largest  # rows in one cluster


cdef struct Rows:
    const Block* block
    double* fields
    Py_ssize_t stride
    Py_ssize_t origin  # the table's row at the start of the batch
    Py_ssize_t count
    bint one_slope  # all rows have the same slope on u[0], as with a random intercept
    # The cluster being integrated.
    Py_ssize_t begin, end
    double highest_eta  # in size, at the centre; infinite if the counts forbid factorising
    double[MAX_EFFECTS] spreads  # the largest slope of eta on each axis of the grid
    Tilt tilt
    # The grid being summed.
    bint factorised
    int strip_rows


cdef inline double* field(const Rows* rows, int name) noexcept nogil:
    return rows.fields + name * rows.stride


cdef inline const double* design_column(const Rows* rows, int column) noexcept nogil:
    return rows.block.design + column * rows.block.stride + rows.origin


cdef inline const double* row_weights(const Rows* rows) noexcept nogil:
    return rows.block.weights + rows.origin


cdef inline vec weighed(vec value, vec weight) noexcept nogil:
    """A row of weight 0 counts for nothing, even where its value has overflowed."""
    return keep(less(splat(0.0), weight), value * weight)


cdef void weigh_fields(
    const Rows* rows, int first, int last, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef double* values
    cdef Py_ssize_t i
    cdef int name
    for name in range(first, last + 1):
        values = field(rows, name)
        for i from begin <= i < end by LANES:
            store(values + i, weighed(load(values + i), load(row_weights(rows) + i)))


cdef inline int extras_of(int traits) noexcept nogil:
    return 2 if traits & TWO_EXTRAS else 1 if traits & ONE_EXTRA else 0


cdef Py_ssize_t field_stride(Py_ssize_t rows) noexcept nogil:
    # An odd number of cache lines keeps the fields out of each other's cache sets.
    return ((rows // MAX_LANES + 3) | 1) * MAX_LANES


cdef void combine_columns(
    Rows* rows, double* target, int predictor, const double* coefficients, int step
) noexcept nogil:
    cdef const double* source
    cdef double coefficient
    cdef Py_ssize_t i, padded = rows.count + LANES
    cdef int column
    for i from 0 <= i < padded by LANES:
        store(target + i, splat(0.0))
    for column in range(rows.block.spans[predictor], rows.block.spans[predictor + 1]):
        coefficient, source = coefficients[column * step], design_column(rows, column)
        if coefficient != 0.0:
            for i from 0 <= i < rows.count by LANES:
                store(target + i, load(target + i) + coefficient * load(source + i))


cdef void load_rows(
    Rows* rows, Py_ssize_t begin, Py_ssize_t end, const double* coefficients, int q
) noexcept nogil:
    """Take rows of the table. Each design column has a coefficient on 1 and on each u[k]."""
    cdef const Block* block = rows.block
    cdef double* slopes = field(rows, SLOPES)
    cdef Py_ssize_t i
    cdef int k
    cdef Task task
    cdef vec variation = splat(0.0)
    rows.origin, rows.count = begin, end - begin
    for i from 0 <= i < rows.count + LANES by LANES:
        store(field(rows, Y) + i, load(block.response + begin + i))
        store(
            field(rows, SIZE) + i,
            load(block.denominators + begin + i) if block.denominators != NULL else splat(1.0),
        )
    coefficients += block.first_column * (q + 1)
    for k in range(1 + extras_of(block.traits)):
        combine_columns(rows, field(rows, FIXED + k), k, coefficients, q + 1)
    for k in range(q):
        combine_columns(rows, field(rows, SLOPES + k), 0, coefficients + 1 + k, q + 1)
    for i from 0 <= i < rows.count by LANES:
        variation += keep(first_lanes(rows.count - i), magnitude(load(slopes + i) - slopes[0]))
    rows.one_slope = lane_sum(variation) == 0.0
    task.kind, task.rows, task.begin, task.end = PREPARE, rows, 0, rows.count
    block.run(&task)
    if block.weights != NULL:  # the constant's derivatives are weighed with the kernel's
        weigh_fields(rows, CONSTANT, CONSTANT, 0, rows.count)


cdef inline void set_eta(
    Rows* rows, Py_ssize_t begin, Py_ssize_t end, const double* u, int q
) noexcept nogil:
    """Whole registers are written, so clusters must be set in order."""
    cdef Py_ssize_t i
    cdef vec eta
    cdef int k
    for i from begin <= i < end by LANES:
        eta = load(field(rows, FIXED) + i)
        for k in range(q):
            eta += u[k] * load(field(rows, SLOPES + k) + i)
        store(field(rows, ETA) + i, eta)


cdef inline void evaluate_rows(
    Rows* rows, TaskKind kind, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef Task task
    task.kind, task.rows, task.begin, task.end = kind, rows, begin, end
    rows.block.run(&task)
    if rows.block.weights != NULL:
        weigh_fields(rows, VALUE, D2 if kind == NEWTON_TERMS else D2_EXTRA_SECOND, begin, end)


cdef inline vec axis_slope(
    const Rows* rows, Py_ssize_t i, const double* scale, int axis, int q
) noexcept nogil:
    """The slope of eta on one axis of a grid with this scale."""
    cdef vec slope = splat(0.0)
    cdef int k
    for k in range(axis + 1):
        slope += scale[k * q + axis] * load(field(rows, SLOPES + k) + i)
    return slope
