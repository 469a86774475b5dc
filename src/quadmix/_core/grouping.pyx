"""These functions bring the rows of each cluster together, in linear time."""

from libc.stdint cimport int64_t

import numpy as np


def encode_objects(object[:] ids):
    """Give a code for each id, and the distinct ids in order of first appearance."""
    result = np.empty(ids.shape[0], dtype=np.int64)
    cdef int64_t[::1] codes = result
    cdef dict seen = {}
    for row in range(ids.shape[0]):
        code = seen.get(ids[row])
        if code is None:
            code = seen[ids[row]] = len(seen)
        codes[row] = code
    return result, list(seen)


def run_offsets(const int64_t[:] codes):
    """Give where each run of equal codes starts, and then the end. Give None unless they ascend."""
    cdef Py_ssize_t rows = codes.shape[0], runs = 1
    result = np.empty(rows + 1, dtype=np.int64)
    cdef int64_t[::1] offsets = result
    cdef bint ascending = True
    with nogil:
        offsets[0] = 0
        for row in range(1, rows):
            if codes[row] < codes[row - 1]:
                ascending = False
                break
            offsets[runs] = row
            runs += codes[row] != codes[row - 1]
        offsets[runs] = rows
    return result[: runs + 1].copy() if ascending else None


def counting_sort_order(const int64_t[:] codes, Py_ssize_t code_count):
    """Give the stable order that sorts codes in [0, code_count)."""
    result = np.empty(codes.shape[0], dtype=np.int64)
    cdef int64_t[::1] order = result
    cdef int64_t[::1] positions = np.zeros(code_count + 1, dtype=np.int64)
    with nogil:
        for row in range(codes.shape[0]):
            positions[codes[row] + 1] += 1
        for code in range(code_count):
            positions[code + 1] += positions[code]
        for row in range(codes.shape[0]):
            order[positions[codes[row]]] = row
            positions[codes[row]] += 1
    return result
