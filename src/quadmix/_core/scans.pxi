# A closer look at a user's integrand, for narrow features that lie between the points of a probe.
#
# It reads evenly spaced points on the probe's lines, or with two effects on a fan of lines. If it
# finds nothing new it leaves the probe as it was, so the result does not show that it was made.

cdef enum:
    FAN_LINES = 48


cdef double ORIGIN = 0.0


cdef void scan_axis(
    double radius, const Search* peak, PointList* points, Grid* grid
) noexcept nogil:
    """With one effect, the points do not move with the peak, and the radius is rounded up.

    So most integrals of a batch share their points, and a costly quantile is found once for all.
    """
    cdef double step = ceil(2.0 * radius) / <double>TILE_NODES
    cdef double* offsets = points.offsets
    cdef int half = TILE_NODES // 2, i
    for i in range(TILE_NODES):
        offsets[i] = (i - half) * step
    points.spacing = step / peak.scale[0]
    points.middle = <int>smaller(larger(peak.mode[0] / step + half + 0.5, 0.0), TILE_NODES - 1)
    set_listed_grid(grid, &ORIGIN, Axis(TILE_NODES, offsets, NULL), PROBE_POINTS, 1)


cdef void scan_grid(
    const Probe* probe, const Search* peak, PointList* points, Grid* grid, int q
) noexcept nogil:
    cdef double[MAX_EFFECTS] x, unit
    cdef int count = TILE_NODES // 4, i
    if q == 1:
        scan_axis(probe.radius, peak, points, grid)
        return
    if q == 2:
        x[0] = cos(M_PI * probe.direction / <double>FAN_LINES)
        x[1] = sin(M_PI * probe.direction / <double>FAN_LINES)
    else:
        set_direction(x, probe.direction, q)
    multiply(peak.scale, x, unit, q)
    cdef Chord chord = chord_of(probe.radius, peak.mode, unit, q)
    cdef double spacing = (chord.behind + chord.ahead) / count
    points.spacing, points.middle = spacing, <int>smaller(chord.behind / spacing, count - 1)
    for i in range(count):
        points.distances[i] = (i - points.middle) * spacing
    set_line_grid(grid, peak, unit, points, count, q)


cdef bint advance_scan(
    Probe* probe, const Grid* grid, const PointList* points, const double* values
) noexcept nogil:
    """Read one line. True when it was the last."""
    cdef int count = grid.axes[0].count, top = points.middle, i
    cdef double smooth_jolt = 10.0 * power(points.spacing, 4), slack, bend, jolt
    cdef bint rough
    # The mode is known less finely than these points are spaced.
    while top > 0 and values[top - 1] > values[top]:
        top -= 1
    while top < count - 1 and values[top + 1] > values[top]:
        top += 1
    for i in range(2, count - 2):
        if not values[i] > values[top] - 30.0:
            continue
        slack = 1e-3 + 1e-9 * fabs(values[i])
        bend = 2.0 * values[i] - values[i - 1] - values[i + 1]
        # The ladder trusts a gentle integrand to be smooth. A fourth difference shows if it is not.
        jolt = 4.0 * bend + values[i - 2] - 2.0 * values[i] + values[i + 2]
        rough = probe.gentle and fabs(jolt) > smooth_jolt + 0.01 * slack
        if values[i] > values[i + (i < top) - (i > top)] + slack:
            note_rise(probe, grid, points, i, values[i])
        elif probe.shape == CONCAVE and (bend < -slack or rough):
            probe.shape, probe.surprised = DECLINING, True
    probe.direction += 1
    return probe.direction == (FAN_LINES if grid.q == 2 else grid.q * grid.q)
