# These loops run a family over rows and tiles. A family instantiates them all through run_task().

from ..math.elementary cimport split_off_log, vlog
from ..math.simd cimport LANES, aliasing_vec, load, splat, store, vec
from ..rules.tile cimport Cell, Tile
from .kernel cimport (
    HAS_DIVISOR, HEAVY_TAILS, LINEAR_TERM, MAX_EXTRAS, OWN_SCALE, USES_EXP, Eta, Kernel, LogDensity,
    Prepare, Row, extras_of,
)
from .rows cimport (
    DESCRIBE, PREPARE, ROW_DERIVATIVES, ROW_SCORES, ROW_VALUES, SLICE_ROWS, TILE_VALUES, Rows,
    SliceEta, Task, pair_index, row_weights, weighted,
)


cdef inline vec fetch(const double* values, Py_ssize_t i, bint one_row) noexcept nogil:
    return splat(values[i]) if one_row else load(values + i)


cdef inline void read_row(
    Row* row, const Rows* rows, Py_ssize_t i, bint one_row, int traits, int own
) noexcept nogil:
    """Read the rows from i on, or with `one_row` put row i in every lane."""
    row.single, row.table = one_row, &rows.table
    row.y, row.denominator = fetch(rows.y, i, one_row), fetch(rows.denominator, i, one_row)
    for k in range(extras_of(traits)):
        row.extras[k] = fetch(rows.extras[k], i, one_row)
    for k in range(own):
        (<aliasing_vec*>row.own)[k] = fetch(rows.own[k], i, one_row)


cdef inline void clear(LogDensity* out) noexcept nogil:
    cdef vec zero = splat(0.0)
    out.value, out.divisor = -zero, splat(1.0)  # The compiler can drop an addition of minus zero.
    out.d1 = out.d2 = out.d3 = zero
    for k in range(MAX_EXTRAS):
        out.extra[k] = out.d1_extra[k] = out.d2_extra[k] = zero
        out.extra_extra[0][k] = out.extra_extra[1][k] = zero


cdef inline LogDensity density_of(Kernel kernel, const Row* row, Eta eta) noexcept nogil:
    cdef LogDensity out
    clear(&out)
    kernel(row, eta, &out)
    return out


cdef inline LogDensity apply_kernel(
    Kernel kernel, int traits, int own, const Rows* rows, Py_ssize_t i, bint one_row, Eta eta
) noexcept nogil:
    cdef Row row
    read_row(&row, rows, i, one_row, traits, own)
    return density_of(kernel, &row, eta)


cdef inline void prepare_rows(Rows* rows, Prepare prepare, int traits, int own) noexcept nogil:
    cdef Row row
    cdef LogDensity constant
    for i from 0 <= i < rows.count + LANES by LANES:
        read_row(&row, rows, i, False, traits, 0)
        row.error_gain, row.linear_intercept = splat(1.0), splat(0.0)
        clear(&constant)
        prepare(&row, &constant)
        store(rows.error_gain + i, row.error_gain)
        store(rows.constant + i, constant.value)
        if traits & LINEAR_TERM:
            store(rows.linear_intercept + i, row.linear_intercept)
        if traits & OWN_SCALE:
            store(rows.per_scale + i, row.per_scale)
        if traits & HEAVY_TAILS:
            store(rows.best_eta + i, row.best_eta)
        for k in range(own):
            store(rows.own[k] + i, (<aliasing_vec*>row.own)[k])
        for k in range(extras_of(traits)):
            store(rows.constant_extra[k] + i, constant.extra[k])
            for j in range(k + 1):
                store(rows.constant_extra_extra[j][k] + i, constant.extra_extra[j][k])


cdef inline void store_rows(
    Task* task, Kernel kernel, int traits, int own, bint complete
) noexcept nogil:
    cdef Rows* rows = task.rows
    cdef vec eta
    for i from task.begin <= i < task.end by LANES:
        eta = load(rows.eta + i)
        density = apply_kernel(kernel, traits, own, rows, i, False, Eta(eta, eta, False))
        if traits & HAS_DIVISOR:
            density.value -= vlog(density.divisor)
        store(rows.value + i, density.value)
        store(rows.d1 + i, density.d1)
        store(rows.d2 + i, density.d2)
        if complete:
            store(rows.d3 + i, density.d3)
            for k in range(extras_of(traits)):
                store(rows.d1_extra[k] + i, density.d1_extra[k])
                store(rows.d2_extra[k] + i, density.d2_extra[k])
            for k in range(extras_of(traits) if task.kind == ROW_SCORES else 0):
                store(rows.extra[k] + i, density.extra[k] + load(rows.constant_extra[k] + i))
                for j in range(k + 1):
                    density.extra_extra[j][k] += load(rows.constant_extra_extra[j][k] + i)
                    store(rows.extra_extra[j][k] + i, density.extra_extra[j][k])


cdef inline Eta eta_at(const SliceEta* eta, Cell cell, Py_ssize_t i, bint has_exp) noexcept nogil:
    cdef Py_ssize_t across = cell.line * SLICE_ROWS + i
    cdef Py_ssize_t along = cell.register * SLICE_ROWS + i * eta.row_step
    return Eta(
        eta.along[along] + eta.across[across], eta.along_exp[along] * eta.across_exp[across],
        has_exp,
    )


cdef inline void add_to_lines(
    Task* task, Kernel kernel, int traits, int own, bint has_exp, int line, int lines
) noexcept nogil:
    """Several lines are taken together, so that their sums do not wait for one another."""
    cdef vec[4] values, divisors
    tile = task.tile
    for j in range(tile.registers):
        for n in range(lines):
            values[n], divisors[n] = splat(-0.0), splat(1.0)
        for i in range(task.end - task.begin):
            for n in range(lines):
                eta = eta_at(task.slice_eta, Cell(line + n, j), i, has_exp)
                density = apply_kernel(kernel, traits, own, task.rows, task.begin + i, True, eta)
                values[n] += density.value
                divisors[n] *= density.divisor
        for n in range(lines):
            cell = (line + n) * tile.registers + j
            if traits & HAS_DIVISOR:
                if tile.has_divisors:
                    divisors[n] *= tile.divisors[cell]
                values[n] -= split_off_log(&divisors[n])
                tile.divisors[cell] = divisors[n]
            tile.values[cell] += values[n]


cdef inline void add_row_by_row(
    Task* task, Kernel kernel, int traits, int own, bint has_exp
) noexcept nogil:
    """Each row covers the whole tile in turn, so that a kernel's branches go one way for long."""
    cdef SliceEta slice_eta = task.slice_eta[0]  # The stores below cannot change a copy.
    cdef Tile tile = task.tile[0]
    cdef int cells = tile.lines * tile.registers if traits & HAS_DIVISOR else 0
    cdef Row row
    for cell in range(0 if tile.has_divisors else cells):
        tile.divisors[cell] = splat(1.0)
    for i in range(task.end - task.begin):
        read_row(&row, task.rows, task.begin + i, True, traits, own)
        for j in range(tile.registers):
            for line in range(tile.lines):
                density = density_of(kernel, &row, eta_at(&slice_eta, Cell(line, j), i, has_exp))
                tile.values[line * tile.registers + j] += density.value
                if traits & HAS_DIVISOR:
                    tile.divisors[line * tile.registers + j] *= density.divisor
    for cell in range(cells):
        tile.values[cell] -= split_off_log(&tile.divisors[cell])


cdef inline void add_to_tile(
    Task* task, Kernel kernel, int traits, int own, bint has_exp
) noexcept nogil:
    cdef int lines = task.tile.lines
    if has_exp and traits & LINEAR_TERM and not extras_of(traits):  # Such a kernel is very short.
        for line in range(0, lines - 3, 4):
            add_to_lines(task, kernel, traits, own, has_exp, line, 4)
        for line in range(lines - lines % 4, lines):
            add_to_lines(task, kernel, traits, own, has_exp, line, 1)
    else:
        add_row_by_row(task, kernel, traits, own, has_exp)
    if traits & HAS_DIVISOR:
        task.tile.has_divisors = True


cdef inline void add_weighted(Task* task, Kernel kernel, int traits, int own) noexcept nogil:
    """Rows with unequal weights cannot share a logarithm, so each takes its own."""
    cdef const double* weights = row_weights(task.rows) + task.begin
    cdef vec total
    tile = task.tile
    for line in range(tile.lines):
        for j in range(tile.registers):
            total = splat(0.0)
            for i in range(task.end - task.begin):
                eta = eta_at(task.slice_eta, Cell(line, j), i, False)
                density = apply_kernel(kernel, traits, own, task.rows, task.begin + i, True, eta)
                if traits & HAS_DIVISOR:
                    density.value -= vlog(density.divisor)
                total += weighted(density.value, splat(weights[i]))
            tile.values[line * tile.registers + j] += total


cdef inline void store_derivatives(
    Task* task, Kernel kernel, int traits, int own, bint has_exp
) noexcept nogil:
    cdef SliceEta slice_eta = task.slice_eta[0]  # The stores below cannot change a copy.
    cdef const Rows* rows = task.rows
    cdef Py_ssize_t begin = task.begin, count = task.end - begin, stride = count * task.cell_count
    first, second = task.first_derivatives, task.second_derivatives
    for n in range(task.cell_count):
        cell = task.cells[n]
        for i in range(count):
            eta = eta_at(&slice_eta, cell, i, has_exp)
            density = apply_kernel(kernel, traits, own, rows, begin + i, True, eta)
            first[0], second[0] = density.d1, density.d2
            # The constant's part is added here, since it may cancel nearly all of the kernel's.
            for k in range(extras_of(traits)):
                first[(1 + k) * stride] = density.extra[k] + rows.constant_extra[k][begin + i]
                second[pair_index(0, 1 + k) * stride] = density.d1_extra[k]
                for j in range(k + 1):
                    density.extra_extra[j][k] += rows.constant_extra_extra[j][k][begin + i]
                    second[pair_index(1 + j, 1 + k) * stride] = density.extra_extra[j][k]
            first, second = first + 1, second + 1


cdef inline void run_task(
    Task* task, Prepare prepare, Kernel kernel, int traits, size_t own_size
) noexcept nogil:
    """Do a task for a family. `own_size` is the size of the struct that it saves, or 0."""
    cdef int own = own_size // sizeof(vec)
    if task.kind == DESCRIBE:
        task.traits, task.own_values = traits, own
    elif task.kind == PREPARE:
        prepare_rows(task.rows, prepare, traits, own)
    elif task.kind == ROW_VALUES:
        store_rows(task, kernel, traits, own, False)
    elif task.kind == ROW_DERIVATIVES or task.kind == ROW_SCORES:
        store_rows(task, kernel, traits, own, True)
    elif traits & USES_EXP and task.rows.has_exp:
        if task.kind == TILE_VALUES:
            add_to_tile(task, kernel, traits, own, True)
        else:
            store_derivatives(task, kernel, traits, own, True)
    elif task.kind == TILE_VALUES and task.rows.block.weights != NULL:
        add_weighted(task, kernel, traits, own)
    elif task.kind == TILE_VALUES:
        add_to_tile(task, kernel, traits, own, False)
    else:
        store_derivatives(task, kernel, traits, own, False)
