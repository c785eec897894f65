"""What the network sees of a window of the mains. Training and the gateway both compute it here.

Every input comes from inside the window, so nothing later than its end can leak in. There is no time of day.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.nilm.estimates import Float32s

MINUTE_S = 60
# The windows of the final estimate and of the quick one. Any window is a multiple of eight minutes.
WINDOW_MINUTES = 512
QUICK_WINDOW_MINUTES = 128
# In training, one batch in this many is cut into the quick estimate's windows.
QUICK_EVERY = 3
MINUTE_INPUTS = 28
STEP_INPUTS = 22
# An appliance's power is a share of the load plus this, since the baseload may hide a little of it.
BASELOAD_MARGIN_W = 50
# Loads that are shorter than these many minutes stand out from the longer ones beneath them.
OPENINGS = (9, 41, 121)


class MainsWindows:
    """Windows of equal length, one a row, each of whole minutes."""

    def __init__(self, watts: Float32s, baseload: Float32s, step_s: int) -> None:
        """`watts` has a column for each step, and `baseload` one value for each window."""
        self._watts, self.steps_a_minute = watts, MINUTE_S // step_s
        halves = _half_minutes(watts.reshape(len(watts), -1, self.steps_a_minute))
        self._first, self._second = halves
        self._minutes = (self._first + self._second) / 2
        self._floor = np.minimum(baseload, self._minutes.min(axis=1))[:, None]
        self._openings = [_opening(self._minutes, width) for width in OPENINGS]

    def minute_inputs(self) -> Float32s:
        """Return the inputs of the network's body, by window, input and minute."""
        minutes, first, second = self._minutes, self._first, self._second
        load = minutes - self._floor
        backward = minutes - _shifted(minutes, -1)
        centred = _shifted(minutes, 1) - _shifted(minutes, -1)
        into, within = first - _shifted(second, -1), second - first
        short, medium, long = (minutes - opening for opening in self._openings)
        dips = -_opening(-minutes, 5) - minutes
        inputs: list[NDArray[Any]] = [
            np.log(minutes / 400 + 0.02) / 2,
            *(_level(each) for each in (load, short, medium, long, dips)),
            np.minimum(load / 2500, 5),
            *(np.minimum(each / 1500, 4) for each in (short, medium)),
            np.minimum(long / 150, 2),
            *(form(each) for each in (backward, centred, into, within) for form in (_signed_level, _clipped)),
            _log_level(np.abs(backward), 5) / 3,
            _log_level(np.abs(into) + np.abs(within), 5) / 3,
            # Heaters differ by a few hundred watts in some thousands, which the other inputs hardly show.
            *_dial(np.maximum(first, second) - self._openings[0]),
            # A ripple that goes up and down within a minute marks a drum.
            _signed_level(np.minimum(np.abs(into), np.abs(within)) * -np.sign(into * within)),
            # The zeros beyond the ends of a constant show the network where its window stops.
            np.ones_like(minutes),
            # So do a charger and a water heater, in their level and in their edges.
            *_dial(self._openings[1] - self._floor),
            *_dial(np.abs(centred)),
        ]
        return np.stack(inputs, axis=1)

    def step_inputs(self, steps: NDArray[np.intp]) -> Float32s:
        """Return the inputs of the network's last layers at some steps of each window, by window, input and step."""
        watts, minute = self._watts[:, steps], steps // self.steps_a_minute
        beneath = [
            *(self._watts[:, np.clip(steps + lag, 0, self._watts.shape[1] - 1)] for lag in (-3, -1, 1, 3)),
            *(self._minutes[:, np.clip(minute + lag, 0, self._minutes.shape[1] - 1)] for lag in (-1, 0, 1)),
            *(opening[:, minute] for opening in self._openings[:2]),
            self._floor,
        ]
        rises = [watts - each for each in beneath]
        return np.stack([*map(_signed_level, rises), *map(_clipped, rises), *_dial(rises[7])], axis=1)

    def available_w(self, steps: NDArray[np.intp]) -> Float32s:
        """Return the power of which the network gives each appliance a share, by window and step."""
        return np.asarray(np.maximum(self._watts[:, steps] - self._floor, 0) + BASELOAD_MARGIN_W)


def _half_minutes(by_minute: Float32s) -> list[Float32s]:
    # A sum in a fixed order, unlike a matrix product, is the same however many windows there are.
    return [
        sum((weight * by_minute[:, :, step] for step, weight in half), np.zeros(by_minute.shape[:2], np.float32))
        for half in _half_weights(by_minute.shape[2])
    ]


@cache
def _half_weights(steps: int) -> list[list[tuple[int, float]]]:
    """Each step's part in the mean of each half of a minute."""
    first = np.clip(steps / 2 - np.arange(steps), 0, 1)
    return [
        [(step, 2 * part / steps) for step, part in enumerate(half.tolist()) if part] for half in (first, 1 - first)
    ]


def _shifted(values: Float32s, by: int) -> Float32s:
    """The values one minute later (1) or earlier (-1), with the end repeated."""
    parts = (values[:, 1:], values[:, -1:]) if by > 0 else (values[:, :1], values[:, :-1])
    return np.concatenate(parts, axis=1)


def _opening(values: Float32s, width: int) -> Float32s:
    """The running maximum of the running minimum, which removes every peak narrower than `width`."""
    return -_running_minimum(-_running_minimum(values, width), width)


def _running_minimum(values: Float32s, width: int) -> Float32s:
    ends = [np.repeat(end, width // 2, axis=1) for end in (values[:, :1], values[:, -1:])]
    lows, covered = np.concatenate([ends[0], values, ends[1]], axis=1), 1
    while covered < width:
        reach = min(covered, width - covered)
        lows, covered = np.minimum(lows[:, :-reach], lows[:, reach:]), covered + reach
    return lows


def _log_level(watts: Float32s, unit_w: float) -> Float32s:
    # NumPy vectorises `log` on more processors than `log1p`, whose precision near zero is not needed.
    return np.asarray(np.log(watts / unit_w + 1))


def _level(watts: Float32s) -> Float32s:
    return _log_level(np.maximum(watts, 0), 30) / 2.5


def _signed_level(watts: Float32s) -> Float32s:
    return np.copysign(_log_level(np.abs(watts), 15) / 3, watts)


def _clipped(watts: Float32s) -> Float32s:
    return np.clip(watts / 1500, -4, 4)


def _dial(watts: Float32s) -> tuple[Float32s, Float32s]:
    """Power as an angle that turns once in 2.5 kW, faded out for small loads."""
    angle, size = watts * np.float32(2 * np.pi / 2500), np.clip(watts / 600, 0, 1)
    return size * np.sin(angle), size * np.cos(angle)
