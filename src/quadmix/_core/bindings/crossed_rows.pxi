# These classes do the algebra of crossed rows, and find their sites.
#
# Each method works on the clusters from `first` to `end`, without the GIL. engine_baseline.pyi
# gives the shapes.


cdef class CrossedRows:
    """This holds the rows of one outcome, sorted by cluster, with the coordinates of each."""

    cdef ClusteredRows rows
    cdef Crossing crossing
    cdef Py_ssize_t most_links
    cdef tuple owned  # This keeps alive whatever `crossing` points into.

    def __init__(
        self, ClusteredRows rows, int q, coordinates, links, const int64_t[::1] link_offsets,
        link_coordinates, matrix_rows,
    ):
        c, by_row = &self.crossing, array_of(coordinates)
        self.rows = rows
        self.owned = coordinates, links, link_offsets, link_coordinates, matrix_rows
        c.q, c.others, c.rows = q, by_row.rows, by_row.width
        c.row_offsets, c.link_offsets = rows.model.blocks[0].row_offsets, &link_offsets[0]
        c.coordinates, c.links = <int32_t*>by_row.data, <int32_t*>array_of(links).data
        c.link_coordinates = <int32_t*>array_of(link_coordinates).data
        c.matrix_rows = <int64_t*>array_of(matrix_rows).data
        for k in range(link_offsets.shape[0] - 1):
            self.most_links = max(self.most_links, link_offsets[k + 1] - link_offsets[k])

    def find_sites(self, Py_ssize_t first, Py_ssize_t end, coefficients, eta, out, matched=None):
        """`matched` has the variances, slopes, precisions and rules. Without it, expand at eta."""
        cdef Arena arena = Arena(NULL, 0)
        cdef Batch batch
        cdef Sites sites
        sites.eta, sites.stride = doubles_of(eta), len(eta)
        sites.values, sites.scores, sites.information, sites.changes = (
            doubles_of(out[0]), doubles_of(out[1]), doubles_of(out[2]), doubles_of(out[3])
        )
        sites.variances = NULL
        if matched is not None:
            sites.variances, sites.slopes = doubles_of(matched[0]), doubles_of(matched[1])
            sites.precisions, sites.rules = doubles_of(matched[2]), doubles_of(matched[3])
        batch.model, batch.coefficients = self.rows.model, doubles_of(coefficients)
        batch.model.loaded_count = 1
        reserve_batch(&batch, &arena)
        allocate(&arena)
        with nogil:
            reserve_batch(&batch, &arena)
            find_sites(&sites, &batch, first, end)
            free(arena.memory)


cdef class EliminatedClusters:
    """This holds the normal law of each cluster's effects given the coordinates."""

    cdef CrossedRows rows
    cdef Elimination law
    cdef tuple owned

    def __init__(self, CrossedRows rows, slopes, precisions, scales, couplings):
        self.rows, self.owned = rows, (slopes, precisions, scales, couplings)
        self.law = Elimination(
            doubles_of(slopes), array_of(slopes).width, doubles_of(precisions), doubles_of(scales),
            doubles_of(couplings),
        )

    def eliminate(self, Py_ssize_t first, Py_ssize_t end, log_roots):
        """Fill the scales and the couplings, which start as zeros."""
        c, law, out = &self.rows.crossing, &self.law, doubles_of(log_roots)
        with nogil:
            for k in range(first, end):
                if c.q == 1:
                    out[k] = eliminate_cluster(c, law, k, 1)
                else:
                    out[k] = eliminate_cluster(c, law, k, c.q)

    def add_precision(self, Py_ssize_t first, Py_ssize_t end, int top, int bottom, matrices):
        """Add to the lower triangles, in the rows of the coordinates from `top` to `bottom`."""
        c, law, out = &self.rows.crossing, &self.law, doubles_of(matrices)
        with nogil:
            for k in range(first, end):
                if c.q == 1:
                    add_cluster_precision(c, law, k, top, bottom, out, 1)
                elif c.q == 2:
                    add_cluster_precision(c, law, k, top, bottom, out, 2)
                else:
                    add_cluster_precision(c, law, k, top, bottom, out, c.q)

    def project(self, Py_ssize_t first, Py_ssize_t end, column, whitened, by_coordinate):
        c, law, by_row = &self.rows.crossing, &self.law, doubles_of(column)
        t, out = doubles_of(whitened), doubles_of(by_coordinate)
        with nogil:
            for k in range(first, end):
                if c.q == 1:
                    project_cluster(c, law, k, by_row, t, out, 1)
                else:
                    project_cluster(c, law, k, by_row, t, out, c.q)

    def substitute(self, Py_ssize_t first, Py_ssize_t end, whitened, coordinates, effects, eta):
        c, law, t, v = &self.rows.crossing, &self.law, doubles_of(whitened), doubles_of(coordinates)
        u, out = doubles_of(effects), doubles_of(eta)
        with nogil:
            for k in range(first, end):
                if c.q == 1:
                    substitute_cluster(c, law, k, t, v, u, out, 1)
                else:
                    substitute_cluster(c, law, k, t, v, u, out, c.q)

    def covariances(
        self, Py_ssize_t first, Py_ssize_t end, matrices, by_cluster, with_eta, variances
    ):
        c, law = &self.rows.crossing, &self.law
        scratch = bytearray((self.rows.most_links * c.q + 1) * sizeof(double))
        cdef Covariances out = Covariances(
            doubles_of(matrices), <double*><char*>scratch, doubles_of(by_cluster),
            doubles_of(with_eta), doubles_of(variances),
        )
        with nogil:
            for k in range(first, end):
                if c.q == 1:
                    write_covariances(c, law, k, &out, 1)
                elif c.q == 2:
                    write_covariances(c, law, k, &out, 2)
                else:
                    write_covariances(c, law, k, &out, c.q)
