# A scan looks in a user's integrand for narrow features between the points of the shape check.
#
# It reads evenly spaced points on the same lines, or with two effects on a fan of lines. If it
# finds nothing new it leaves the check's findings alone, so the result is as if it was not made.

cdef enum:
    FAN_LINES = 48

cdef double ORIGIN = 0.0


cdef void scan_one_effect(
    double radius, const ModeSearch* search, PointList* points, Grid* grid
) noexcept nogil:
    """With one effect, the points do not move with the mode, and the radius is rounded up.

    So most integrals of a batch share their points, and a costly quantile is found once for all.
    """
    cdef double step = ceil(2.0 * radius) / <double>TILE_NODES
    cdef double* offsets = points.offsets
    cdef int half = TILE_NODES // 2, i
    for i in range(TILE_NODES):
        offsets[i] = (i - half) * step
    points.spacing = step / search.scale[0]
    points.middle = <int>smaller(larger(search.mode[0] / step + half + 0.5, 0.0), TILE_NODES - 1)
    set_listed_grid(grid, &ORIGIN, Axis(TILE_NODES, offsets, NULL), MAX_POINTS, 1)


cdef void scan_grid(
    const ShapeCheck* check, const ModeSearch* search, PointList* points, Grid* grid, int q
) noexcept nogil:
    """Build the next line of points."""
    cdef double[MAX_EFFECTS] x
    cdef Chord chord
    cdef int count = TILE_NODES // 4, i
    if q == 1:
        scan_one_effect(check.radius, search, points, grid)
        return
    if q == 2:
        angle = M_PI * check.direction / <double>FAN_LINES
        x[0], x[1] = cos(angle), sin(angle)
    else:
        set_direction(x, check.direction, q)
    set_chord(&chord, search, x, check.radius, q)
    cdef double spacing = (chord.behind + chord.ahead) / count
    points.spacing, points.middle = spacing, <int>smaller(chord.behind / spacing, count - 1)
    for i in range(count):
        points.distances[i] = (i - points.middle) * spacing
    set_line_grid(grid, search, &chord, points, count, q)


cdef bint advance_scan(
    ShapeCheck* check, const Grid* grid, const PointList* points, const double* values
) noexcept nogil:
    """Read the values on one line, and return whether it was the last."""
    cdef int count = grid.axes[0].count, top = points.middle
    cdef double smooth_fourth = 10.0 * power(points.spacing, 4)
    cdef bint rough
    # The mode is known less finely than these points are spaced, so find the highest near it.
    while top > 0 and values[top - 1] > values[top]:
        top -= 1
    while top < count - 1 and values[top + 1] > values[top]:
        top += 1
    for i in range(2, count - 2):
        if not values[i] > values[top] - 30.0:
            continue
        slack = 1e-3 + 1e-9 * fabs(values[i])
        concavity = 2.0 * values[i] - values[i - 1] - values[i + 1]
        # A nearly normal integrand is trusted to be smooth. A fourth difference shows if it is not.
        fourth = 4.0 * concavity + values[i - 2] - 2.0 * values[i] + values[i + 2]
        rough = check.near_normal and fabs(fourth) > smooth_fourth + 0.01 * slack
        if values[i] > values[i + (i < top) - (i > top)] + slack:
            note_rise(check, grid, i, values[i])
        elif check.shape == NEARLY_CONCAVE and (concavity < -slack or rough):
            check.shape, check.irregular = UNIMODAL, True
    check.direction += 1
    return check.direction == (FAN_LINES if grid.q == 2 else grid.q * grid.q)
