"""The default method: boosted trees judge each step, and the factorial model makes their judgements agree in time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.appliances.factorial import Factorial
from edge_agent.analysis.appliances.features import HISTORY_S, Features, telling_steps
from edge_agent.analysis.appliances.method import Floats, Job, Timing, horizon_steps
from edge_agent.analysis.appliances.trees import Trees
from wattsift_proto.appliance_model import ApplianceSpec
from wattsift_proto.model_file import ModelFile

# Look-ahead helps the trees more than smoothing helps the chains, so a block is a fifth of the delay.
BLOCKS_PER_DELAY = 5
# While the mains is steady, the trees look once in this time.
QUIET_STRIDE_S = 60
# Below this probability an appliance's power hardly matters, and its second set of trees is not asked.
UNLIKELY = 0.02
# An appliance's power is a share of the load plus this, since the baseload may hide a little of it.
HEADROOM_W = 50
# Neighbouring steps tell much the same, so this long counts as one observation.
OBSERVATION_S = 120
# The chains' part in the final probability; the rest is the trees'.
CHAIN_WEIGHT = 0.3
# Slight suspicions would add up to much energy, so power counts by the odds to the first number, over the second.
OWN_HOUSE_DRAW = 2, 2
OTHER_HOMES_DRAW = 1.5, 1.5
# The chance that a home lacks an appliance which its list leaves out. That holds for those that are on for less than
# this share of the time, and not for a fridge, which is left out more often than it is absent.
UNLISTED_ABSENT = 0.85
OCCASIONAL = 0.1
HEAVY_W = 600


def hybrid_timing(delay_s: int, step_s: int) -> Timing:
    block = max(1, delay_s // BLOCKS_PER_DELAY // step_s)
    return Timing(HISTORY_S // step_s, block, horizon_steps(delay_s, step_s))


class Hybrid:
    def __init__(self, model: ModelFile[ApplianceSpec], chosen: list[int], delay_s: int) -> None:
        step_s, appliances = model.spec.step_s, model.spec.appliances
        self.timing = hybrid_timing(delay_s, step_s)
        self._stride = min(self.timing.block, QUIET_STRIDE_S // step_s)
        self._features = Features(step_s, self.timing.ahead, model.spec.bands_w)
        self._own_house = model.spec.houses == 1

        def load(part: str, indices: list[int]) -> list[Trees]:
            return [Trees(model.trees.get(f"{delay_s}/{index}/{part}", b""), self._features.count) for index in indices]

        self._on, self._share = load("on", chosen), load("share", chosen)
        occasional = [index for index, each in enumerate(appliances) if each.frequencies[0] > 1 - OCCASIONAL]
        self._unlisted = load("on", [] if self._own_house else [index for index in occasional if index not in chosen])
        self._chains = Factorial(model, chosen)
        levels, frequencies = self._chains.levels, self._chains.frequencies
        self._usual_w = (levels * frequencies).sum(axis=1) / frequencies[:, 1:].sum(axis=1)
        self._rarity = np.divide(1, frequencies**0.25, out=np.zeros_like(frequencies), where=frequencies > 0)
        self._odds = np.array([appliances[index].odds for index in chosen], np.float32)
        self._tempering = step_s / OBSERVATION_S

    def begin(self) -> Floats:
        return self._chains.begin()

    def summary(self) -> dict[str, float]:
        return {}

    def estimate(self, jobs: list[Job], load: Floats) -> tuple[Floats, Floats]:
        places, rows = self._look(jobs)
        on = np.column_stack([trees(rows) for trees in self._on])
        power = self._power_if_on(rows, on, load[places])
        self._inherit_from_unlisted(rows, on, power, load[places])
        latest = np.searchsorted(places, np.arange(len(load)), "right") - 1
        edges = np.zeros_like(load)
        edges[places] = rows[:, 0]
        forward, lengths = np.array([job.carried for job in jobs]), [job.steps for job in jobs]
        factors = self._factors(on, power)[latest]
        marginals = self._chains.smooth(forward, lengths, factors, edges, load, self.timing.block)
        for job, message in zip(jobs, forward, strict=True):
            job.carried[:] = message
        off = np.minimum((1 - CHAIN_WEIGHT) * (1 - on[latest]) + CHAIN_WEIGHT * marginals[:, :, 0], 1)
        on = self._odds * (1 - off)
        sharpness, doubt = OWN_HOUSE_DRAW if self._own_house else OTHER_HOMES_DRAW
        return _part(on**sharpness, doubt * off**sharpness) * power[latest], _part(on, off)

    def _look(self, jobs: list[Job]) -> tuple[NDArray[np.intp], Floats]:
        """The steps that the trees must judge, as places among all the jobs' steps, and their features."""
        rows = np.empty((sum(job.steps for job in jobs), self._features.count), np.float32)
        places = []
        found = done = 0
        for tape, start, count, _ in jobs:
            steps = telling_steps(tape.watts, tape.numbers, start, count, self._stride)
            self._features.compute(tape.watts, tape.base, steps, rows[found : found + len(steps)])
            places.append(steps + (done - start))
            found += len(steps)
            done += count
        return np.concatenate(places), rows[:found]

    def _power_if_on(self, rows: Floats, on: Floats, load: Floats) -> Floats:
        available = np.maximum(load, 0) + HEADROOM_W
        power: Floats = np.minimum(self._usual_w, available[:, None])
        for position, trees in enumerate(self._share):
            if len(likely := np.flatnonzero(on[:, position] > UNLIKELY)):
                power[likely, position] = trees(rows[likely]) * available[likely]
        return power

    def _inherit_from_unlisted(self, rows: Floats, on: Floats, power: Floats, load: Floats) -> None:
        """A heavy load that looks like an appliance left off the home's list is more likely one that is on it."""
        if not self._unlisted or not len(heavy := np.flatnonzero(load > HEAVY_W)):
            return
        ruled_out = UNLISTED_ABSENT * np.minimum(np.sum([trees(rows[heavy]) for trees in self._unlisted], axis=0), 1)
        share = power[heavy] / (load[heavy, None] + HEADROOM_W)
        on[heavy] = _part(on[heavy], (1 - on[heavy]) * (1 - ruled_out[:, None]) ** share)

    def _factors(self, on: Floats, power: Floats) -> Floats:
        """Each state's evidence. The probability of being on goes to the levels that are nearest to the power."""
        nearness = 1 / (1 + (np.sqrt(power)[:, :, None] - np.sqrt(self._chains.levels)) ** 2)
        nearness *= self._rarity > 0
        nearness[:, :, 0] = 0
        states = nearness * (on / nearness.sum(axis=2))[:, :, None]
        states[:, :, 0] = 1 - on
        factors: Floats = ((states + 0.001) * self._rarity) ** self._tempering
        return factors


def _part(some: NDArray[Any], rest: NDArray[Any]) -> Floats:
    return np.asarray(some / (some + rest), np.float32)
