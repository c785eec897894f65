"""The method without trees: the factorial model on the edges of the mains alone."""

import numpy as np

from edge_agent.analysis.appliances.edges import edge_sizes
from edge_agent.analysis.appliances.factorial import Factorial
from edge_agent.analysis.appliances.method import Floats, Job, Timing, horizon_steps
from wattsift_proto.appliance_model import ApplianceSpec
from wattsift_proto.model_file import ModelFile

# A chain learns of its state only at edges, so it must look back to where a long run began.
HISTORY_S = 3600


class Events:
    """Decodes a window around each block. Chains without trees forget too slowly to be carried between blocks."""

    def __init__(self, model: ModelFile[ApplianceSpec], chosen: list[int], delay_s: int) -> None:
        self._step_s = model.spec.step_s
        horizon = horizon_steps(delay_s, self._step_s)
        self.timing = Timing(HISTORY_S // self._step_s, max(1, horizon // 2), horizon)
        self._chains = Factorial(model, chosen)
        self._prior = self._chains.begin()[None]
        self._possible = np.tile(np.sign(self._chains.frequencies), (self.timing.history + horizon + 1, 1, 1))

    def begin(self) -> Floats:
        return np.empty(0, np.float32)

    def summary(self) -> dict[str, float]:
        return {}

    def estimate(self, jobs: list[Job], load: Floats) -> tuple[Floats, Floats]:
        history, block, horizon = self.timing
        blocks = []
        for tape, first, steps, _ in jobs:
            for start in range(first, first + steps, block):
                span = slice(start - history, start + horizon + 1)
                edges, room = edge_sizes(tape.watts[span], self._step_s), tape.watts[span] - tape.base[span]
                window = self._chains.smooth(self._prior.copy(), [len(room)], self._possible, edges, room, len(room))
                blocks.append(window[history : history + block].copy())
        marginals = np.concatenate(blocks)
        return (marginals * self._chains.levels).sum(axis=2), 1 - marginals[:, :, 0]
