"""The solvers as a method for streams: each block of steps is read off the best path through a window around it.

A window's path depends on nothing but the readings, so chunks, restarts and threads cannot change the result.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from edge_agent.analysis.nilm.edges import edge_sizes
from edge_agent.analysis.nilm.estimates import Float32s
from edge_agent.analysis.nilm.features import HISTORY_S
from edge_agent.analysis.nilm.fhmm import Chain
from edge_agent.analysis.nilm.methods import BlockTiming, StepRange, horizon_steps
from edge_agent.analysis.nilm.solvers.admm_rr import admm_rr
from edge_agent.analysis.nilm.solvers.beam import beam
from edge_agent.analysis.nilm.solvers.problem import (
    UNREGISTERED_STATES,
    EdgeTerm,
    Floats,
    Problem,
    States,
    switch_sizes,
    unregistered_chain,
)
from edge_agent.analysis.nilm.solvers.viterbi import MAX_JOINT_STATES, viterbi_each
from edge_agent.analysis.threads import map_on_threads
from wattsift_proto.runtime.errors import UserError

# This is far above a meter's own noise, since it stands for all the load that no chain explains.
NOISE_W = 250.0
EDGES = EdgeTerm(noise_w=150, cap=10)
ADMM_ITERATIONS = 250
ADMM_DRAWS = 16
# An iteration's cost grows with the cube of the number of states.
MAX_ADMM_STATES = 64
_MIN_PAST_STEPS = 4
# Viterbi decodes a small window faster than threads can take turns, so it takes windows of this many states in all.
_STATES_AT_ONCE = 16_384


class _Window(NamedTuple):
    recent: Float32s  # the mains from the start of the history, whose edges tell of unregistered loads
    load: Floats  # above the baseload, and NaN in a gap


class _Decoded(NamedTuple):
    states: States
    objective: float
    lower_bound: float = 0.0


class WindowMethod:
    """`solver` is `viterbi`, `beam` or `admm-rr`. All three are given the same problems."""

    def __init__(self, solver: str, chains: Sequence[Chain], step_s: int, delay_s: int) -> None:
        _check_size(solver, sizes := [len(each.levels) for each in chains])
        horizon = horizon_steps(delay_s, step_s)
        self.timing = BlockTiming(HISTORY_S // step_s, max(1, 2 * (horizon + 1) // 3), horizon)
        self._past = max(self.timing.block, _MIN_PAST_STEPS)
        self._solver, self._chains, self._step_s = solver, list(chains), step_s
        joint_states = math.prod(sizes) * UNREGISTERED_STATES
        self._at_once = 1 + min(_STATES_AT_ONCE // joint_states, 64) if solver == "viterbi" else 1
        self._known_sizes = switch_sizes(chains)
        self._objective = self._lower_bound = 0.0

    def initial_state(self) -> Float32s:
        return np.empty(0, np.float32)

    def summary(self) -> dict[str, float]:
        """Return sums over the overlapping windows. `gap` is the most that an exact solver could save, as a share."""
        if self._solver != "admm-rr":
            return {"objective": self._objective}
        gap = 1 - self._lower_bound / self._objective if self._objective else 0.0
        return {"objective": self._objective, "lower_bound": self._lower_bound, "gap": gap}

    def estimate(self, jobs: list[StepRange], load: Float32s) -> tuple[Float32s, Float32s]:
        block = self.timing.block
        windows = [window for job in jobs for window in self._windows(job)]
        wanted = np.flatnonzero(np.isfinite(load).reshape(-1, block).any(axis=1))
        groups = [
            [windows[index] for index in wanted[first : first + self._at_once]]
            for first in range(0, len(wanted), self._at_once)
        ]
        results = chain.from_iterable(map_on_threads(self._decode, groups, is_large=len(groups) > 1))

        states = np.zeros((len(windows), block, len(self._chains)), np.uint8)
        for index, result in zip(wanted, results, strict=True):
            states[index] = result.states[self._past : self._past + block, : len(self._chains)]
            self._objective += result.objective
            self._lower_bound += result.lower_bound
        paths = states.reshape(len(load), -1)
        watts = np.column_stack([each.levels[path] for each, path in zip(self._chains, paths.T, strict=True)])
        return watts.astype(np.float32), (paths > 0).astype(np.float32)

    def _windows(self, job: StepRange) -> list[_Window]:
        history, block, horizon = self.timing
        span = slice(job.start - history, job.start + job.steps - block + horizon + 1)
        watts = job.buffer.watts[span]
        load = np.where(job.buffer.numbers[span] >= 0, watts - job.buffer.base[span], np.float64("nan"))
        return [
            _Window(watts[start - history : start + horizon + 1], load[start - self._past : start + horizon + 1])
            for start in range(history, history + job.steps, block)
        ]

    def _decode(self, windows: list[_Window]) -> list[_Decoded]:
        problems = list(map(self._problem, windows))
        if self._solver == "admm-rr":
            solutions = (admm_rr(problem, ADMM_ITERATIONS, ADMM_DRAWS) for problem in problems)
            return [_Decoded(each.states, each.objective, each.lower_bound) for each in solutions]
        paths = viterbi_each(problems) if self._solver == "viterbi" else map(beam, problems)
        return [_Decoded(path, problem.objective(path)) for problem, path in zip(problems, paths, strict=True)]

    def _problem(self, window: _Window) -> Problem:
        recent, load = window
        # Whatever is running as the window opens counts as one jump up from the baseload.
        jumps = np.concatenate([edge_sizes(recent, self._step_s), load[np.isfinite(load)][:1]])
        others = unregistered_chain(jumps, len(recent), self._known_sizes)
        return Problem.of([*self._chains, others] if others else self._chains, load, NOISE_W, EDGES)


def _check_size(solver: str, sizes: list[int]) -> None:
    sizes = [*sizes, UNREGISTERED_STATES]
    cure = "name fewer appliances, or choose the solver beam or hybrid"
    if solver == "viterbi" and math.prod(sizes) > MAX_JOINT_STATES:
        raise UserError(
            f"these {len(sizes) - 1} appliances make {math.prod(sizes):,} combinations of states, "
            f"and the solver viterbi takes at most {MAX_JOINT_STATES:,}; {cure}"
        )
    if solver == "admm-rr" and sum(sizes) > MAX_ADMM_STATES:
        raise UserError(
            f"these {len(sizes) - 1} appliances have {sum(sizes) - UNREGISTERED_STATES} states in all, "
            f"and the solver admm-rr takes at most {MAX_ADMM_STATES - UNREGISTERED_STATES}; {cure}"
        )
