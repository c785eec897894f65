"""Choosing the steps that each appliance's trees learn from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from cloud_trainer.appliances.recordings import Recording
from edge_agent.analysis.appliances.features import HISTORY_S, Features, telling_steps
from edge_agent.analysis.appliances.hybrid import HEADROOM_W, QUIET_STRIDE_S
from edge_agent.analysis.appliances.method import Floats
from edge_agent.analysis.appliances.tape import Baseload, Tape
from wattsift_proto.appliance_model import DELAYS_S, Appliance


class Scene:
    """A mains as the gateway would see it: its tape, and the steps that the trees would be asked about."""

    def __init__(self, mains: Floats, step_s: int) -> None:
        self.history = HISTORY_S // step_s
        count = len(mains)
        tape = Tape(step_s, self.history, 1, max(DELAYS_S) // step_s + 1, step_s, Baseload())
        tape.extend(np.arange(0, count * step_s, step_s, dtype=np.float64), mains.astype(np.float64))
        tape = tape.ending(step_s)
        self.watts, self.base = tape.watts, tape.base
        self.steps = telling_steps(tape.watts, tape.numbers, self.history, count, QUIET_STRIDE_S // step_s)
        # A judgement stands until the next one.
        self.spans = np.diff(self.steps, append=self.history + count)
        self.load = np.maximum(self.watts[self.steps] - self.base[self.steps], 0)


@dataclass(frozen=True)
class Sample:
    """Some steps of one scene, with what one appliance was doing in them. Weights undo the uneven sampling."""

    tape: tuple[Floats, Floats]
    steps: NDArray[np.int32]
    weights: Floats
    on: NDArray[np.bool_]
    available_w: Floats
    watts: Floats


class Examples:
    """One appliance's samples of many scenes, end to end."""

    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples
        self.weights = np.concatenate([each.weights for each in samples])
        self.on = np.concatenate([each.on for each in samples])
        self.available_w = np.concatenate([each.available_w for each in samples])
        self.watts = np.concatenate([each.watts for each in samples])

    def rows(self, features: Features) -> Floats:
        rows = np.empty((len(self.on), features.count), np.float32)
        done = 0
        for each in self._samples:
            features.compute(*each.tape, each.steps, rows[done : done + len(each.steps)])
            done += len(each.steps)
        return rows


def sample_recordings(
    recordings: Iterable[Recording],
    appliances: list[Appliance],
    counts: list[float],
    step_s: int,
    own_house: bool,
    random: np.random.Generator,
) -> list[list[Sample]]:
    """By appliance: about its count of steps from each recording that labels it."""
    samples: list[list[Sample]] = [[] for _ in appliances]
    for recording in recordings:
        scene = Scene(recording.mains, step_s)
        for found, appliance, count in zip(samples, appliances, counts, strict=True):
            if appliance.name in recording.appliances:
                found.append(_sample(scene, recording.appliances[appliance.name], appliance, count, own_house, random))
    return samples


def _sample(
    scene: Scene, trace: Floats, appliance: Appliance, count: float, own_house: bool, random: np.random.Generator
) -> Sample:
    """Many of the steps are in and around the appliance's runs, and where the house is busy."""
    watts = trace[scene.steps - scene.history]
    on = watts >= appliance.on_threshold_w
    known = ~np.isnan(watts)
    near = maximum_filter1d(on, 9)
    powerful = np.where(on, watts, 0) ** 2
    busy = np.minimum(scene.load, appliance.levels_w[-1])
    mixture = ((0.3, scene.spans), (0.3, busy), (0.3, near), (0.1, powerful))
    mass = sum(share * (part * known) / max(np.sum(part * known), 1) for share, part in mixture)
    chance = np.minimum(count * mass, 1)
    taken = np.flatnonzero(random.random(len(on)) < chance)
    known_steps = max(scene.spans[known].sum(), 1)
    weights = scene.spans[taken] / chance[taken] * count / known_steps
    if own_house:
        # A remix may use the appliance more than the house does, which must not make it seem more likely.
        weights[on[taken]] /= max(1, scene.spans[on].sum() / known_steps / (1 - appliance.frequencies[0]))
    return Sample(
        (scene.watts, scene.base),
        scene.steps[taken],
        weights.astype(np.float32),
        on[taken],
        scene.load[taken] + HEADROOM_W,
        watts[taken] - appliance.standby_w,
    )
