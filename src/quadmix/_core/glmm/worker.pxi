# A worker holds the settings, the outputs and the scratch space of one thread.


# These arrays get a result for each cluster. The last three are NULL if they are not wanted.
cdef struct Results:
    double* values
    double* errors
    int8_t* statuses
    double* modes  # These are also where the searches start.
    double* means
    double* covariances


# Only the drivers, which come after this file, see the whole of it.
cdef struct Worker:
    Settings settings
    Batch batch
    Results results
    Derivatives derivatives
    Queries queries
    WorkingModel working_model
    Integrand integrand
    Modes modes
    Moments moments
    Recentring recentring
    ActiveColumns active
    double* axes


cdef void reserve_worker(Worker* worker, Arena* arena) noexcept nogil:
    cdef Batch* batch = &worker.batch
    cdef Rows measured
    batch.rows = <Rows*>reserve(arena, batch.model.loaded_count * sizeof(Rows))
    for b in range(batch.model.loaded_count):
        rows = &batch.rows[b] if arena.memory != NULL else &measured
        reserve_rows(rows, &batch.model.blocks[b], arena, batch.q)
        if worker.derivatives.count:
            reserve_row_moments(rows, arena, batch.q)
    reserve_modes(&worker.modes, arena, batch.q)
    if worker.derivatives.count:
        reserve_moments(&worker.moments, batch, worker.derivatives.count, arena)
        reserve_recentring(&worker.recentring, batch, worker.derivatives.count, arena)
    if worker.active.in_use:
        reserve_active_columns(&worker.active, batch, worker.derivatives.count, arena)
    worker.queries.log_terms = <vec*>reserve_doubles(arena, TILE_NODES)
    reserve_integrand(&worker.integrand, batch, arena)
    worker.axes = reserve_axes(arena, batch.q)
