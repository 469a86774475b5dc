# What a family provides, and the loops that run it.
#
# A family is two inline functions. `prepare` completes a Row and gives the part of the log
# density that is free of eta. `kernel` gives the rest, which is never positive, with all its
# derivatives. Each loop is compiled for each family, and drops the terms that it does not read.

cdef struct Row:
    vec y
    vec size  # the trials; in general, the count that multiplies any rounding in exp(eta)
    vec first, second  # the extra predictors
    vec dispersion, per_dispersion
    vec log_y, log_complement
    vec level  # of a TILTED family


cdef struct Predictor:
    vec value
    vec exp  # only if factorised
    bint factorised


cdef struct Terms:
    vec value  # the log density is value - log(divisor)
    vec divisor
    vec d1, d2, d3  # derivatives in eta
    vec[2] extra  # of the log density, in each extra
    vec[2] d1_extra  # of d1, in each extra
    vec[2] d2_extra
    vec[3] extra_extra  # first twice, first and second, second twice


ctypedef void (*Prepare)(Row* row, Terms* constant) noexcept nogil
ctypedef void (*Kernel)(const Row* row, Predictor eta, Terms* terms) noexcept nogil

cdef enum:
    STRIP_ROWS = 32

cdef enum TaskKind:
    DESCRIBE
    PREPARE
    NEWTON_TERMS  # the value and two derivatives at ETA, a register of rows at a time
    ALL_TERMS
    STRIP_VALUES  # add some rows' log densities to a tile, a register of nodes at a time
    STRIP_DERIVATIVES

cdef enum Sheet:  # what STRIP_DERIVATIVES writes, each [cell][row]
    # A score for each predictor, then a second derivative for each pair of predictors.
    SCORE_SHEETS = 0
    CURVATURE_SHEETS = 3
    SHEETS = 9


cdef struct Strip:  # eta of a few rows over a tile, as a part across lines plus a part along them
    double* across  # [line][row]
    double* across_exp
    vec* along  # [register][row * row_step]
    vec* along_exp
    int row_step  # 0 when the rows share the part along the lines


cdef struct Cell:  # a register of nodes in a tile
    int line
    int register


cdef struct Task:
    TaskKind kind
    int traits
    Rows* rows
    Py_ssize_t begin, end
    const Strip* strip
    Tile* tile
    const Cell* cells
    int cell_count
    vec* sheets
    Py_ssize_t sheet_stride


cdef inline int curvature_sheet(int predictor, int other) noexcept nogil:
    """The sheet of a second derivative, for predictor <= other."""
    return CURVATURE_SHEETS + other * (other + 1) // 2 + predictor


cdef inline vec fetch(const Rows* rows, int name, Py_ssize_t i, bint one_row) noexcept nogil:
    return splat(field(rows, name)[i]) if one_row else load(field(rows, name) + i)


cdef inline void clear(Terms* terms) noexcept nogil:
    cdef vec zero = splat(0.0)
    terms.divisor = splat(1.0)
    terms.value = -zero  # adding minus zero changes nothing, so the compiler can drop it
    terms.d1 = terms.d2 = terms.d3 = zero
    terms.extra[0] = terms.d1_extra[0] = terms.d2_extra[0] = zero
    terms.extra[1] = terms.d1_extra[1] = terms.d2_extra[1] = zero
    terms.extra_extra[0] = terms.extra_extra[1] = terms.extra_extra[2] = zero


cdef inline void apply_kernel(
    Kernel kernel, const Rows* rows, Py_ssize_t i, bint one_row, Predictor eta, Terms* terms
) noexcept nogil:
    cdef Row row
    row.y, row.size = fetch(rows, Y, i, one_row), fetch(rows, SIZE, i, one_row)
    row.first, row.second = fetch(rows, FIRST, i, one_row), fetch(rows, SECOND, i, one_row)
    row.dispersion = fetch(rows, DISPERSION, i, one_row)
    row.per_dispersion = fetch(rows, PER_DISPERSION, i, one_row)
    row.log_y = fetch(rows, LOG_Y, i, one_row)
    row.log_complement = fetch(rows, LOG_COMPLEMENT, i, one_row)
    clear(terms)
    kernel(&row, eta, terms)


cdef inline void prepare_rows(Task* task, Prepare prepare, int traits) noexcept nogil:
    cdef Rows* rows = task.rows
    cdef Py_ssize_t i
    cdef int k
    cdef Row row
    cdef Terms constant
    for i from task.begin <= i < task.end + LANES by LANES:
        row.y, row.size = load(field(rows, Y) + i), load(field(rows, SIZE) + i)
        row.first, row.second = load(field(rows, FIRST) + i), load(field(rows, SECOND) + i)
        row.dispersion = row.per_dispersion = row.log_y = row.log_complement = splat(0.0)
        row.level = splat(0.0)
        clear(&constant)
        prepare(&row, &constant)
        store(field(rows, SIZE) + i, row.size)
        store(field(rows, LOG_Y) + i, row.log_y)
        store(field(rows, CONSTANT) + i, constant.value)
        if traits & TILTED:
            store(field(rows, LEVEL) + i, row.level)
        if extras_of(traits):
            store(field(rows, DISPERSION) + i, row.dispersion)
            store(field(rows, PER_DISPERSION) + i, row.per_dispersion)
            store(field(rows, LOG_COMPLEMENT) + i, row.log_complement)
        for k in range(extras_of(traits)):
            store(field(rows, CONSTANT_D1 + k) + i, constant.extra[k])
            store(field(rows, CONSTANT_D2 + k) + i, constant.extra_extra[2 * k])


cdef inline void row_terms(Task* task, Kernel kernel, int traits, bint complete) noexcept nogil:
    cdef Rows* rows = task.rows
    cdef Py_ssize_t i
    cdef int k
    cdef Terms terms
    cdef vec eta
    for i from task.begin <= i < task.end by LANES:
        eta = load(field(rows, ETA) + i)
        apply_kernel(kernel, rows, i, False, Predictor(eta, eta, False), &terms)
        if traits & PRODUCT:
            terms.value -= vlog(terms.divisor)
        store(field(rows, VALUE) + i, terms.value)
        store(field(rows, D1) + i, terms.d1)
        store(field(rows, D2) + i, terms.d2)
        if complete:
            store(field(rows, D3) + i, terms.d3)
            for k in range(extras_of(traits)):
                store(field(rows, D1_EXTRA + k) + i, terms.d1_extra[k])
                store(field(rows, D2_EXTRA + k) + i, terms.d2_extra[k])


cdef inline Predictor strip_eta(
    const Strip* strip, Cell cell, Py_ssize_t i, bint factorised
) noexcept nogil:
    cdef Py_ssize_t across = cell.line * STRIP_ROWS + i
    cdef Py_ssize_t along = cell.register * STRIP_ROWS + i * strip.row_step
    return Predictor(
        strip.along[along] + strip.across[across],
        strip.along_exp[along] * strip.across_exp[across],
        factorised,
    )


cdef inline void line_values(
    Task* task, Kernel kernel, int traits, bint factorised, int line, int j, int lines
) noexcept nogil:
    """One register of each of a few lines, whose sums do not wait for one another."""
    cdef Tile* tile = task.tile
    cdef vec[4] values, divisors
    cdef Terms terms
    cdef Predictor eta
    cdef Py_ssize_t i
    cdef int n, cell
    for n in range(lines):
        values[n], divisors[n] = splat(-0.0), splat(1.0)
    for i in range(task.end - task.begin):
        for n in range(lines):
            eta = strip_eta(task.strip, Cell(line + n, j), i, factorised)
            apply_kernel(kernel, task.rows, task.begin + i, True, eta, &terms)
            values[n] += terms.value
            divisors[n] *= terms.divisor
    for n in range(lines):
        cell = (line + n) * tile.registers + j
        if traits & PRODUCT:
            if tile.divided:
                divisors[n] *= tile.divisors[cell]
            values[n] -= split_off_log(&divisors[n])
            tile.divisors[cell] = divisors[n]
        tile.values[cell] += values[n]


cdef inline void strip_values(
    Task* task, Kernel kernel, int traits, bint factorised
) noexcept nogil:
    cdef bint cheap = factorised and traits & TILTED and not extras_of(traits)
    cdef int line = 0, j
    while cheap and line + 4 <= task.tile.lines:
        for j in range(task.tile.registers):
            line_values(task, kernel, traits, factorised, line, j, 4)
        line += 4
    while line < task.tile.lines:
        for j in range(task.tile.registers):
            line_values(task, kernel, traits, factorised, line, j, 1)
        line += 1
    if traits & PRODUCT:
        task.tile.divided = True


cdef inline void weighted_strip_values(Task* task, Kernel kernel, int traits) noexcept nogil:
    """Rows with unequal weights cannot share a logarithm, so each takes its own."""
    cdef Tile* tile = task.tile
    cdef const double* weights = row_weights(task.rows) + task.begin
    cdef Terms terms
    cdef vec total
    cdef Py_ssize_t i
    cdef int line, j
    for line in range(tile.lines):
        for j in range(tile.registers):
            total = splat(0.0)
            for i in range(task.end - task.begin):
                apply_kernel(
                    kernel, task.rows, task.begin + i, True,
                    strip_eta(task.strip, Cell(line, j), i, False), &terms,
                )
                if traits & PRODUCT:
                    terms.value -= vlog(terms.divisor)
                total += weighed(terms.value, splat(weights[i]))
            tile.values[line * tile.registers + j] += total


cdef inline void strip_derivatives(
    Task* task, Kernel kernel, int traits, bint factorised
) noexcept nogil:
    cdef Strip strip = task.strip[0]  # copies, which the stores below cannot alias
    cdef Rows rows = task.rows[0]
    cdef Py_ssize_t begin = task.begin, count = task.end - task.begin, i
    cdef Py_ssize_t cells = task.cell_count, stride = task.sheet_stride, cell
    cdef Terms terms
    cdef Predictor eta
    cdef vec* entry = task.sheets
    cdef Cell at
    cdef int k
    for cell in range(cells):
        at = task.cells[cell]
        for i in range(count):
            eta = strip_eta(&strip, at, i, factorised)
            apply_kernel(kernel, &rows, begin + i, True, eta, &terms)
            entry[0] = terms.d1
            entry[curvature_sheet(0, 0) * stride] = terms.d2
            for k in range(extras_of(traits)):
                # The constant's part goes in here, since it may cancel nearly all of the kernel's.
                terms.extra[k] += field(&rows, CONSTANT_D1 + k)[begin + i]
                terms.extra_extra[2 * k] += field(&rows, CONSTANT_D2 + k)[begin + i]
                entry[(1 + k) * stride] = terms.extra[k]
                entry[curvature_sheet(0, 1 + k) * stride] = terms.d1_extra[k]
                entry[curvature_sheet(1 + k, 1 + k) * stride] = terms.extra_extra[2 * k]
            if traits & TWO_EXTRAS:
                entry[curvature_sheet(1, 2) * stride] = terms.extra_extra[1]
            entry += 1


cdef inline void run_task(Task* task, Prepare prepare, Kernel kernel, int traits) noexcept nogil:
    if task.kind == DESCRIBE:
        task.traits = traits
    elif task.kind == PREPARE:
        prepare_rows(task, prepare, traits)
    elif task.kind == NEWTON_TERMS:
        row_terms(task, kernel, traits, False)
    elif task.kind == ALL_TERMS:
        row_terms(task, kernel, traits, True)
    elif traits & FACTORISES and task.rows.factorised:
        if task.kind == STRIP_VALUES:
            strip_values(task, kernel, traits, True)
        else:
            strip_derivatives(task, kernel, traits, True)
    elif task.kind == STRIP_VALUES and task.rows.block.weights != NULL:
        weighted_strip_values(task, kernel, traits)
    elif task.kind == STRIP_VALUES:
        strip_values(task, kernel, traits, False)
    else:
        strip_derivatives(task, kernel, traits, False)
