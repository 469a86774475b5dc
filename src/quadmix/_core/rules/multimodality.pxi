# This checks the shape of an integrand that need not be log-concave, and looks for a second mode.
#
# The log integrand is read on lines through the mode, along the axes and the diagonals, out to
# where the prior leaves no mass. In logs a second mode shows from afar, since the values rise
# towards it or at least stop being concave.

cdef enum Shape:
    NEARLY_CONCAVE  # The log integrand is so nearly concave that Gauss-Hermite can be trusted.
    UNIMODAL  # The log integrand is not concave, but falls all the way from the mode.
    MULTIMODAL
    MODES_LOCATED  # There are several modes, and all have been sought, so the narrowest is known.


# This is the state of the check, and what it has found so far.
cdef struct ShapeCheck:
    Shape shape
    bint near_normal  # Wherever there is mass, the curvature is from half to twice the mode's.
    double roughness  # There the log of the curvature changes by at most this much in an SD.
    bint measures_roughness  # That costs a log at each point, so it is done only on request.
    bint shoulder
    int direction  # This numbers the line that is read next.
    double max_distance  # The lines reach at most this many SDs from the mode.
    double radius  # The ball in u of this radius holds all the mass.
    bint irregular  # A second mode was seen, or a feature so narrow that only a scan showed it.
    double[MAX_EFFECTS] restart  # This is the highest point seen at the top of a rise.
    double restart_value


# A chord is the part of a line through the mode that lies within the ball.
cdef struct Chord:
    double behind, ahead  # These are its lengths on each side of the mode, in SDs.
    double[MAX_EFFECTS] unit  # This is the change in u over one SD.


# This is the storage for the points of a listed grid.
cdef struct PointList:
    double* offsets  # [component][MAX_POINTS]
    double* distances  # These are signed, and in SDs from the mode.
    double spacing  # The points of a scan are this many SDs apart.
    int middle  # This is the index of the point at the mode.


cdef void reserve_points(PointList* points, Arena* arena, int q) noexcept nogil:
    points.offsets = reserve_doubles(arena, q * MAX_POINTS)
    points.distances = reserve_doubles(arena, MAX_POINTS)


cdef void begin_check(ShapeCheck* check, ModeSearch* search, bint concave, int q) noexcept nogil:
    # Where the likelihood is at most 1, the integrand is below exp(-|u|^2 / 2).
    cdef double depth = 0.5 * squared_norm(search.mode, q)
    if search.value > -INFINITY:
        depth = larger(depth, smaller(-search.value, 1e12))
    else:  # The integrand has been zero so far, so the points are put close to find its support.
        set_diagonal(search.scale, 0.05, q)
    check.shape, check.direction, check.restart_value = NEARLY_CONCAVE, 0, -INFINITY
    check.near_normal, check.roughness, check.irregular = True, 0.0, False
    check.shoulder = check.measures_roughness = False
    check.max_distance = 10.0 if concave else INFINITY
    check.radius = sqrt(2.0 * (depth + 36.0))


cdef int list_distances(double end, double widest_gap, double* distances) noexcept nogil:
    """List distances up to `end` that grow geometrically and then evenly, and count them."""
    cdef double distance = 0.0
    cdef int count = 0
    while distance < end and count < MAX_POINTS // 2 - 1:
        distance += larger(1.5, smaller(0.4 * distance, widest_gap))
        distances[count] = distance
        count += 1
    return count


cdef void set_direction(double* x, int direction, int q) noexcept nogil:
    """Set x to a unit vector along one of the q^2 axes and diagonals."""
    cdef int first = direction // q, second = direction % q
    fill(x, 0.0, q)
    x[first] = 1.0 if first == second else ROOT_HALF
    x[second] = -x[first] if first > second else x[first]


cdef inline void set_chord(
    Chord* chord, const ModeSearch* search, const double* x, double radius, int q
) noexcept nogil:
    multiply(search.scale, x, chord.unit, q)
    cdef double square = squared_norm(chord.unit, q)
    cdef double nearest = -inner_product(search.mode, chord.unit, q) / square
    cdef double room = radius * radius - squared_norm(search.mode, q)
    cdef double half = sqrt(nearest * nearest + room / square)
    chord.behind, chord.ahead = half - nearest, half + nearest


cdef inline void set_line_grid(
    Grid* grid, const ModeSearch* search, const Chord* chord, PointList* points, int count, int q
) noexcept nogil:
    for k in range(q):
        for i in range(count):
            points.offsets[k * MAX_POINTS + i] = points.distances[i] * chord.unit[k]
    set_listed_grid(grid, search.mode, Axis(count, points.offsets, NULL), MAX_POINTS, q)


cdef void check_grid(
    const ShapeCheck* check, const ModeSearch* search, PointList* points, Grid* grid, int q
) noexcept nogil:
    """Build the next line of points."""
    cdef double[MAX_EFFECTS] x
    cdef double[MAX_POINTS] behind
    cdef Chord chord
    set_direction(x, check.direction, q)
    set_chord(&chord, search, x, check.radius, q)
    cdef double gap = larger(0.25, check.radius / 100.0) / sqrt(squared_norm(chord.unit, q))
    points.middle = list_distances(smaller(chord.behind, check.max_distance), gap, behind)
    for i in range(points.middle):
        points.distances[i] = -behind[points.middle - 1 - i]
    points.distances[points.middle] = 0.0
    cdef int count = points.middle + 1
    count += list_distances(smaller(chord.ahead, check.max_distance), gap, points.distances + count)
    set_line_grid(grid, search, &chord, points, count, q)


cdef inline void note_rise(ShapeCheck* check, const Grid* grid, int i, double value) noexcept nogil:
    check.shape, check.irregular = MULTIMODAL, True
    if value > check.restart_value:
        check.restart_value = value
        for k in range(grid.q):
            check.restart[k] = grid.centre[k] + grid.axes[0].nodes[k * MAX_POINTS + i]


cdef bint has_shoulder(
    const Grid* grid, const PointList* points, const double* values
) noexcept nogil:
    """Say whether the values on a line level out again, anywhere that they hold mass.

    While the log falls by at least 1 in each SD, there is no more mass beyond the outer node of a
    rule than next to it, so two orders that agree have missed nothing. A shoulder can hide more.
    """
    cdef const double* at = points.distances
    cdef int middle = points.middle, count = grid.axes[0].count, i, side
    for side in range(-1, 2, 2):
        steepest, i = 0.0, middle
        while 0 <= i + side < count and values[i] > values[middle] - 36.0:
            fall = (values[i] - values[i + side]) / fabs(at[i + side] - at[i])
            if fall < smaller(steepest, 1.0):
                return True
            steepest, i = larger(steepest, fall), i + side
    return False


cdef bint advance_check(
    ShapeCheck* check, const Grid* grid, const PointList* points, const double* values
) noexcept nogil:
    """Read the values on one line, and return whether it was the last."""
    cdef const double* at = points.distances
    cdef int count = grid.axes[0].count
    cdef double inward
    for i in range(count):
        if values[i] == -INFINITY:
            continue
        slack = 1e-3 + 1e-9 * fabs(values[i])
        inward = values[i + 1] if i < points.middle else values[i - (i > points.middle)]
        if values[i] > inward + slack:
            note_rise(check, grid, i, values[i])
        elif check.shape <= UNIMODAL and 0 < i < count - 1:
            # A concave function lies above the straight line between the neighbouring points.
            behind, ahead = at[i] - at[i - 1], at[i + 1] - at[i]
            above = values[i] - (values[i - 1] * ahead + values[i + 1] * behind) / (behind + ahead)
            if above < -slack:
                check.shape = UNIMODAL
            if values[i] > values[points.middle] - 36.0:
                curvature = 2.0 * above / (behind * ahead)
                check.near_normal &= 0.5 < curvature < 2.0
                if check.measures_roughness:
                    change = fabs(log(larger(curvature, 0.05))) / larger(fabs(at[i]), 1.5)
                    check.roughness = larger(check.roughness, change)
    check.shoulder |= has_shoulder(grid, points, values)
    check.direction += 1
    return check.direction == grid.q * grid.q


cdef inline void trust_one_peak(ShapeCheck* check) noexcept nogil:
    """A built-in family is smooth, so in its integrand convexity without a shoulder is harmless."""
    if check.shape == UNIMODAL and not check.shoulder:
        check.shape = NEARLY_CONCAVE


cdef void choose_mode(ModeSearch* kept, ModeSearch* other, bint covering, int q) noexcept nogil:
    """Keep the narrower mode if the grid will be `covering` both, and otherwise the heavier."""
    cdef double widening = log_determinant(other.scale, q) - log_determinant(kept.scale, q)
    cdef double gain = other.value - kept.value + widening
    if (widening < 0.0 if covering and fabs(gain) < 36.0 else gain > 0.0):
        kept[0], other[0] = other[0], kept[0]
