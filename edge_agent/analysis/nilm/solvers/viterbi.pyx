"""Exact Viterbi over the joint states of all chains, at M K^(M+1) operations a step where the product HMM takes K^2M.

A row of scores holds every joint state, the first chain varying slowest. No back-pointers are kept, since they would
stop the loops from vectorising: the way back finds each predecessor by one search of the row before.
"""

import math

import numpy as np

from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uintptr_t
from libc.string cimport memcpy

from edge_agent.analysis.nilm.solvers.sizes cimport MAX_STATES
from edge_agent.analysis.simd cimport vectorised

MAX_CHAIN_STATES = MAX_STATES
MAX_JOINT_STATES = 1 << 18
# Scores kept at once, so that they stay in the processor's cache. Longer paths are recomputed from checkpoints.
cdef Py_ssize_t CACHED_SCORES = 1 << 19

# Floats that are not negative order as their bits do, and compilers vectorise a minimum only over integers.
ctypedef union Score:
    float value
    int32_t bits


def viterbi(problem, stretch=None):
    """Return the path with the least objective. `stretch`, the steps between checkpoints, changes only the cost."""
    return decode_each([Trellis(problem, stretch)])[0]


def viterbi_each(problems):
    """Return each problem's best path. The interpreter's lock is given up once for all, so that threads pay."""
    return decode_each([Trellis(problem, None) for problem in problems])


cdef list decode_each(list trellises):
    cdef const uintptr_t[::1] addresses = np.array([<uintptr_t><void*>each for each in trellises], np.uintp)
    cdef Py_ssize_t index
    with nogil:
        for index in range(addresses.shape[0]):
            (<Trellis><void*>addresses[index]).decode()
    return [(<Trellis>each).path.base for each in trellises]


cdef class Trellis:
    cdef const double[:] mains, weights
    cdef const double[:, :, :, :] costs
    cdef const Py_ssize_t[:] sizes
    cdef float[::1] totals
    cdef float[:, ::1] spare, checkpoints, rows
    cdef uint8_t[:, ::1] path
    cdef Py_ssize_t joint, chains

    def __init__(self, problem, stretch):
        cdef Py_ssize_t steps = problem.steps, joint = min(math.prod(problem.sizes.tolist()), MAX_JOINT_STATES + 1)
        if joint > MAX_JOINT_STATES:
            raise ValueError(f"Exact decoding takes at most {MAX_JOINT_STATES} joint states.")
        cdef Py_ssize_t span = min(steps, stretch or max(CACHED_SCORES // joint, math.isqrt(steps)))
        cdef float[:, ::1] scores = np.empty((2 + span + (steps + span - 1) // span, joint), np.float32)
        self.spare, self.rows, self.checkpoints = scores[:2], scores[2 : 2 + span], scores[2 + span :]
        self.path = np.empty((steps, problem.chains), np.uint8)
        self.mains, self.weights, self.costs, self.sizes = problem.mains, problem.weights, problem.costs, problem.sizes
        self.joint, self.chains = joint, problem.chains
        cdef const double[:, :] levels = problem.levels
        cdef double[::1] totals = np.zeros(joint)
        cdef Py_ssize_t chain, index, k, filled = 1
        for chain in range(self.chains):
            for index in reversed(range(filled)):
                for k in reversed(range(self.sizes[chain])):
                    totals[index * self.sizes[chain] + k] = totals[index] + levels[chain, k]
            filled *= self.sizes[chain]
        self.totals = totals.base.astype(np.float32)

    cdef void decode(self) noexcept nogil:
        cdef Py_ssize_t steps = self.path.shape[0], span = self.rows.shape[0], stretches = self.checkpoints.shape[0]
        cdef Py_ssize_t index, row, first, count
        for index in range(stretches):
            self.fill(&self.checkpoints[index, 0], &self.rows[0, 0], index * span, min(span, steps - index * span))
            if index + 1 < stretches:
                memcpy(&self.checkpoints[index + 1, 0], &self.rows[span - 1, 0], self.joint * sizeof(float))
        for index in reversed(range(stretches)):
            first = index * span
            count = min(span, steps - first)
            if index + 1 < stretches:
                self.fill(&self.checkpoints[index, 0], &self.rows[0, 0], first, count)
            for row in reversed(range(count)):
                self.backtrack(&self.rows[row, 0], first + row, &self.path[first + row, 0])

    cdef void fill(self, const float* before, float* rows, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        """Scores `count` steps from `first` on, given the row of the step before."""
        cdef float costs[MAX_STATES * MAX_STATES]
        cdef Py_ssize_t step, chain, size, k, m
        for step in range(first, first + count):
            if step == 0:
                self.spare[0, :] = 0
                before = &self.spare[0, 0]
            else:
                for chain in range(self.chains):
                    size = self.sizes[chain]
                    for k in range(size):
                        for m in range(size):
                            costs[k * size + m] = self.costs[step - 1, chain, k, m]
                    move_chain(before, &self.spare[chain & 1, 0], costs, size, self.joint // size)
                    before = &self.spare[chain & 1, 0]
            add_emissions(before, rows, &self.totals[0], self.mains[step], self.weights[step], self.joint)
            before = rows
            rows += self.joint

    cdef void backtrack(self, const float* scores, Py_ssize_t step, uint8_t* states) noexcept nogil:
        """Writes the best states at `step`, given those of the next step, which follow them in memory."""
        cdef float* onward = &self.spare[0, 0]
        cdef Py_ssize_t chain, k, filled = 1
        cdef int32_t best
        cdef bint last = step + 1 == self.mains.shape[0]
        onward[0] = 0
        for chain in reversed(range(self.chains)):
            for k in reversed(range(self.sizes[chain])):
                add(onward, onward + k * filled, 0 if last else self.costs[step, chain, k, states[self.chains + chain]],
                    filled)
            filled *= self.sizes[chain]
        find_least_sum(scores, onward, self.joint, &best)
        for chain in reversed(range(self.chains)):
            states[chain] = best % self.sizes[chain]
            best //= self.sizes[chain]


cdef vectorised move_chain(
    const float* before, float* after, const float* costs, Py_ssize_t size, Py_ssize_t rest
) noexcept nogil:
    """The min-plus product for the slowest chain, which becomes the fastest: M moves restore the order."""
    # With the size a constant, the compiler unrolls the states and vectorises over the other chains.
    if size == 2:
        move_small_chain(before, after, costs, 2, rest)
    elif size == 3:
        move_small_chain(before, after, costs, 3, rest)
    elif size == 4:
        move_small_chain(before, after, costs, 4, rest)
    else:
        move_large_chain(before, after, costs, size, rest)


cdef inline void move_small_chain(
    const float* before, float* after, const float* shared_costs, Py_ssize_t size, Py_ssize_t rest
) noexcept nogil:
    cdef float costs[16]
    cdef float scores[4]
    cdef float best
    cdef Py_ssize_t index, k, m
    memcpy(costs, shared_costs, size * size * sizeof(float))
    for index in range(rest):
        for k in range(size):
            scores[k] = before[k * rest + index]
        for m in range(size):
            best = scores[0] + costs[m]
            for k in range(1, size):
                best = min(best, scores[k] + costs[k * size + m])
            after[index * size + m] = best


cdef inline void move_large_chain(
    const float* before, float* after, const float* costs, Py_ssize_t size, Py_ssize_t rest
) noexcept nogil:
    cdef float best[64]
    cdef Py_ssize_t start = 0, count, index, k, m
    while start < rest:
        count = min(64, rest - start)
        for m in range(size):
            for index in range(count):
                best[index] = before[start + index] + costs[m]
            for k in range(1, size):
                for index in range(count):
                    best[index] = min(best[index], before[k * rest + start + index] + costs[k * size + m])
            for index in range(count):
                after[(start + index) * size + m] = best[index]
        start += count


cdef vectorised add_emissions(
    const float* before, float* after, const float* totals, float mains, float weight, Py_ssize_t joint
) noexcept nogil:
    """Adds each joint state's squared residual, and takes off the least score so that single precision lasts."""
    cdef Score score, least
    cdef int32_t least_bits = INT32_MAX
    cdef Py_ssize_t index
    for index in range(joint):
        score.value = before[index] + weight * (mains - totals[index]) * (mains - totals[index])
        after[index] = score.value
        least_bits = min(least_bits, score.bits)
    least.bits = least_bits
    for index in range(joint):
        after[index] -= least.value


cdef inline void add(const float* source, float* target, float amount, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(count):
        target[index] = source[index] + amount


cdef vectorised find_least_sum(const float* first, const float* second, int32_t count, int32_t* found) noexcept nogil:
    cdef Score score
    cdef int32_t index, least_bits = INT32_MAX, place = count - 1
    for index in range(count):
        score.value = first[index] + second[index]
        least_bits = min(least_bits, score.bits)
    for index in range(count):
        score.value = first[index] + second[index]
        place = min(place, index + count * (score.bits != least_bits))
    found[0] = place
