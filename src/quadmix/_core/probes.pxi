# A look for further peaks, for integrands that need not be log-concave.
#
# The log integrand is read along the axes and the diagonals through the mode, out to where the
# prior leaves no mass. In logs a second peak shows from afar, as a rise or a bend the wrong way.

cdef enum Shape:
    CONCAVE
    DECLINING  # not concave, but falling all the way from the mode
    RISING

cdef enum:
    PROBE_POINTS = 640


cdef struct Probe:
    Shape shape
    # Wherever there is mass: whether the curvature is within a factor of 2 of the mode's, and the
    # most by which its log changes in a standard deviation.
    bint gentle
    double roughness
    int direction
    double reach  # how many standard deviations to look out
    double radius  # of the ball in u that holds the mass
    bint surprised  # by a second peak, or by a bend that only a scan showed
    double rival_value
    double[MAX_EFFECTS] rival  # the highest point seen at the top of a rise


cdef struct Chord:  # of the ball, through the mode
    double behind, ahead  # in standard deviations
    double unit  # the length in u of one of those


cdef struct PointList:  # scratch for a listed grid
    double* offsets  # [component][PROBE_POINTS]
    double* distances
    double spacing  # of a scan's points, in standard deviations
    int middle


cdef void lay_out_points(PointList* points, Arena* arena, int q) noexcept nogil:
    points.offsets = carve_doubles(arena, q * PROBE_POINTS)
    points.distances = carve_doubles(arena, PROBE_POINTS)


cdef void begin_probe(Probe* probe, Search* peak, bint concave, int q) noexcept nogil:
    # Where the likelihood is at most 1, the integrand is below exp(-|u|^2 / 2).
    cdef double depth = 0.5 * inner_product(peak.mode, peak.mode, q)
    if peak.value > -INFINITY:
        depth = larger(depth, smaller(-peak.value, 1e12))
    else:
        set_diagonal(peak.scale, 0.05, q)  # nothing found yet: look closely for the support
    probe.shape, probe.direction, probe.rival_value = CONCAVE, 0, -INFINITY
    probe.gentle, probe.roughness, probe.surprised = True, 0.0, False
    probe.reach = 10.0 if concave else INFINITY
    probe.radius = sqrt(2.0 * (depth + 36.0))


cdef int walk(double end, double widest, double* distances) noexcept nogil:
    """Distances in standard deviations up to `end`: geometric, then evenly spaced."""
    cdef double distance = 0.0
    cdef int count = 0
    while distance < end and count < PROBE_POINTS // 2 - 1:
        distance += larger(1.5, smaller(0.4 * distance, widest))
        distances[count] = distance
        count += 1
    return count


cdef void set_direction(double* x, int direction, int q) noexcept nogil:
    """One of the q^2 axes and diagonals, as a unit vector."""
    cdef int first = direction // q, second = direction % q
    fill(x, 0.0, q)
    x[first] = 1.0 if first == second else ROOT_HALF
    x[second] = -x[first] if first > second else x[first]


cdef inline Chord chord_of(
    double radius, const double* mode, const double* unit, int q
) noexcept nogil:
    cdef double square = inner_product(unit, unit, q)
    cdef double nearest = -inner_product(mode, unit, q) / square
    cdef double room = radius * radius - inner_product(mode, mode, q)
    cdef double half = sqrt(nearest * nearest + room / square)
    return Chord(half - nearest, half + nearest, sqrt(square))


cdef inline void set_line_grid(
    Grid* grid, const Search* peak, const double* unit, PointList* points, int count, int q
) noexcept nogil:
    cdef int k, i
    for k in range(q):
        for i in range(count):
            points.offsets[k * PROBE_POINTS + i] = points.distances[i] * unit[k]
    set_listed_grid(grid, peak.mode, Axis(count, points.offsets, NULL), PROBE_POINTS, q)


cdef void probe_grid(
    const Probe* probe, const Search* peak, PointList* points, Grid* grid, int q
) noexcept nogil:
    cdef double[MAX_EFFECTS] x, unit
    cdef double[PROBE_POINTS] behind
    cdef int count, i
    set_direction(x, probe.direction, q)
    multiply(peak.scale, x, unit, q)
    cdef Chord chord = chord_of(probe.radius, peak.mode, unit, q)
    cdef double widest = larger(0.25, probe.radius / 100.0) / chord.unit
    points.middle = walk(smaller(chord.behind, probe.reach), widest, behind)
    for i in range(points.middle):
        points.distances[i] = -behind[points.middle - 1 - i]
    points.distances[points.middle] = 0.0
    count = points.middle + 1
    count += walk(smaller(chord.ahead, probe.reach), widest, points.distances + count)
    set_line_grid(grid, peak, unit, points, count, q)


cdef inline void note_rise(
    Probe* probe, const Grid* grid, const PointList* points, int i, double value
) noexcept nogil:
    cdef int k
    probe.shape, probe.surprised = RISING, True
    if value > probe.rival_value:
        probe.rival_value = value
        for k in range(grid.q):
            probe.rival[k] = grid.centre[k] + points.offsets[k * PROBE_POINTS + i]


cdef bint advance_probe(
    Probe* probe, const Grid* grid, const PointList* points, const double* values
) noexcept nogil:
    """Read one line. True when it was the last."""
    cdef const double* at = points.distances
    cdef int count = grid.axes[0].count, i
    cdef double inward, behind, ahead, bulge, curvature, change, slack
    for i in range(count):
        if values[i] == -INFINITY:
            continue
        slack = 1e-3 + 1e-9 * fabs(values[i])
        inward = values[i + 1] if i < points.middle else values[i - (i > points.middle)]
        if values[i] > inward + slack:
            note_rise(probe, grid, points, i, values[i])
        elif probe.shape == CONCAVE and 0 < i < count - 1:
            behind, ahead = at[i] - at[i - 1], at[i + 1] - at[i]
            bulge = values[i] - (values[i - 1] * ahead + values[i + 1] * behind) / (behind + ahead)
            if bulge < -slack:
                probe.shape = DECLINING
            if values[i] > values[points.middle] - 36.0:
                curvature = 2.0 * bulge / (behind * ahead)
                probe.gentle &= 0.5 < curvature < 2.0
                if probe.reach < INFINITY:
                    change = fabs(log(larger(curvature, 0.05))) / larger(fabs(at[i]), 1.5)
                    probe.roughness = larger(probe.roughness, change)
    probe.direction += 1
    return probe.direction == grid.q * grid.q


cdef void choose_peak(Search* peak, Search* rival, bint sweeping, int q) noexcept nogil:
    """Keep the narrower peak for a grid that will cover both, and otherwise the heavier."""
    cdef double widening = log_determinant(rival.scale, q) - log_determinant(peak.scale, q)
    cdef double gain = rival.value - peak.value + widening
    if (widening < 0.0 if sweeping and fabs(gain) < 36.0 else gain > 0.0):
        peak[0], rival[0] = rival[0], peak[0]
