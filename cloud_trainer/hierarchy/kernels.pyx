"""The loops that arrays express badly: growing a set, counting neighbours' votes, and dynamic time warping."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t

from edge_agent.analysis.simd cimport vectorised

cdef enum:
    LANES = 32
    NEVER = 255


cdef class ClosureKernel:
    """Applies a pseudoclosure until nothing joins, touching each edge once.

    Row `graph * sites + x` of the sparse matrix lists the sites that give weight to x in that graph.
    `clause_ends` splits the graphs into runs, and a site joins when it passes every graph of one run.
    """

    cdef const int64_t[::1] indptr, clause_ends
    cdef const int32_t[::1] indices
    cdef const float[::1] weights
    cdef Py_ssize_t sites, graphs

    def __init__(self, matrix, clause_ends):
        self.indptr, self.indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        self.weights, self.clause_ends = matrix.data, np.asarray(clause_ends, np.int64)
        self.sites, self.graphs = matrix.shape[1], self.clause_ends[self.clause_ends.shape[0] - 1]
        if matrix.shape[0] != self.sites * self.graphs:
            raise ValueError("the matrix must stack one square for each graph")

    def grow(self, const uint8_t[:, ::1] seeds, const double[:, ::1] thresholds, Py_ssize_t most_steps):
        """Return, for each seed and site, the stage and the step at which the site joined; the seed is step 0.

        `thresholds` has a row for each stage, and each stage goes on from where the last one stopped.
        """
        if seeds.shape[1] != self.sites or thresholds.shape[1] != self.graphs or thresholds.shape[0] >= NEVER:
            raise ValueError("seeds need a column for each site, and thresholds one for each graph")
        stages = np.full((seeds.shape[0], self.sites), NEVER, np.uint8)
        steps = np.full((seeds.shape[0], self.sites), -1, np.int32)
        cdef uint8_t[:, ::1] stage = stages
        cdef int32_t[:, ::1] step = steps
        cdef Py_ssize_t row
        cdef double[::1] in_set = np.empty(self.graphs * self.sites)  # each site's weight in the set, by graph
        cdef int32_t[::1] queue = np.empty(self.sites, np.int32)
        with nogil:
            for row in range(seeds.shape[0]):
                in_set[:] = 0
                self._grow(&seeds[row, 0], thresholds, most_steps, &stage[row, 0], &step[row, 0], &in_set[0], &queue[0])
        return stages, steps

    cdef void _grow(
        self, const uint8_t* seed, const double[:, ::1] thresholds, Py_ssize_t most_steps, uint8_t* stage,
        int32_t* step, double* in_set, int32_t* queue,
    ) noexcept nogil:
        cdef Py_ssize_t site, now, counted = 0, size = 0
        cdef int32_t steps = 0
        for site in range(self.sites):
            if seed[site]:
                stage[site], step[site], queue[size] = 0, 0, site
                size += 1
        for now in range(thresholds.shape[0]):
            while steps < most_steps and size < self.sites:
                while counted < size:
                    self._count(queue[counted], in_set)
                    counted += 1
                for site in range(self.sites):
                    if stage[site] == NEVER and self._passes(site, in_set, &thresholds[now, 0]):
                        stage[site], step[site], queue[size] = now, steps + 1, site
                        size += 1
                if size == counted:
                    break
                steps += 1

    cdef inline void _count(self, Py_ssize_t member, double* in_set) noexcept nogil:
        cdef Py_ssize_t graph, edge, row
        cdef double* weight_in_set
        cdef const int32_t* indices = &self.indices[0]
        cdef const float* weights = &self.weights[0]
        for graph in range(self.graphs):
            row, weight_in_set = graph * self.sites + member, in_set + graph * self.sites
            for edge in range(self.indptr[row], self.indptr[row + 1]):
                weight_in_set[indices[edge]] += weights[edge]

    cdef inline bint _passes(self, Py_ssize_t site, const double* in_set, const double* thresholds) noexcept nogil:
        cdef Py_ssize_t clause, graph = 0
        for clause in range(self.clause_ends.shape[0]):
            while graph < self.clause_ends[clause] and in_set[graph * self.sites + site] >= thresholds[graph]:
                graph += 1
            if graph == self.clause_ends[clause]:
                return True
            graph = self.clause_ends[clause]
        return False


def vote(matrix, const int32_t[::1] labels):
    """Return each row's label of greatest weight, and the weight on its own label. Nobody votes for -1."""
    if matrix.shape != (labels.shape[0], labels.shape[0]):
        raise ValueError("each row and column needs a label")
    cdef const int64_t[::1] indptr = matrix.indptr.astype(np.int64)
    cdef const int32_t[::1] columns = matrix.indices.astype(np.int32, copy=False)
    cdef const float[::1] weights = matrix.data
    winners, agreeing = np.array(labels), np.zeros(labels.shape[0])
    cdef int32_t[::1] winner = winners
    cdef double[::1] own = agreeing
    cdef double[::1] tally = np.zeros(winners.max() + 2)
    cdef Py_ssize_t row, edge, slot
    cdef double most
    for row in range(labels.shape[0]):
        for edge in range(indptr[row], indptr[row + 1]):
            tally[labels[columns[edge]] + 1] += weights[edge]
        tally[0] = 0
        own[row] = most = tally[labels[row] + 1]
        for edge in range(indptr[row], indptr[row + 1]):
            slot = labels[columns[edge]] + 1
            if tally[slot] > most:
                most, winner[row] = tally[slot], slot - 1
            tally[slot] = 0
    return winners, agreeing


def squared_dtw(const float[:, ::1] series, const int64_t[::1] rows, const int64_t[:, ::1] others, Py_ssize_t band):
    """Return the squared DTW distance from each of `rows` to its `others`, within a Sakoe-Chiba `band`."""
    if others.shape[0] != rows.shape[0] or series.shape[1] == 0 or band < 0:
        raise ValueError("each row needs its others, and the series a length")
    cdef Py_ssize_t length = series.shape[1], count = others.shape[1], row, group, first, lane, at
    squares = np.empty((rows.shape[0], count), np.float32)
    cdef float[:, ::1] out = squares
    cdef float[:, ::1] lanes = np.zeros((length, LANES), np.float32)
    cdef float[:, ::1] costs = np.empty((length + 1, LANES), np.float32)
    cdef int64_t[::1] loaded = np.full(LANES, -1, np.int64)
    with nogil:
        for group in range((count + LANES - 1) // LANES):
            first = group * LANES
            for row in range(rows.shape[0]):
                for lane in range(min(LANES, count - first)):
                    if loaded[lane] != others[row, first + lane]:
                        loaded[lane] = others[row, first + lane]
                        for at in range(length):
                            lanes[at, lane] = series[loaded[lane], at]
                _warp(&series[rows[row], 0], &lanes[0, 0], &costs[0, 0], length, band)
                for lane in range(min(LANES, count - first)):
                    out[row, first + lane] = costs[length, lane]
    return squares


cdef vectorised _warp(
    const float* one, const float* lanes, float* costs, Py_ssize_t length, Py_ssize_t band
) noexcept nogil:
    """One series against LANES others. `costs` is the table's latest row, overwritten in place."""
    cdef float left[LANES]
    cdef float diagonal[LANES]
    cdef float above, best, gap, value
    cdef Py_ssize_t i, j, lane, first
    for j in range((length + 1) * LANES):
        costs[j] = INFINITY
    for i in range(length):
        first, value = max(i - band, 0), one[i]
        for lane in range(LANES):
            left[lane] = INFINITY
            diagonal[lane] = costs[first * LANES + lane] if i else 0
        for j in range(first, min(i + band + 1, length)):
            for lane in range(LANES):
                above = costs[(j + 1) * LANES + lane]
                best = above if above < diagonal[lane] else diagonal[lane]
                best = left[lane] if left[lane] < best else best
                gap = value - lanes[j * LANES + lane]
                diagonal[lane] = above
                left[lane] = best + gap * gap
                costs[(j + 1) * LANES + lane] = left[lane]
