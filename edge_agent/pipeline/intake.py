"""Readings that wait for analysis. This is the path that every message takes, so it only appends."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from math import inf

import numpy as np

from edge_agent.analysis.intervals import COLUMNS, POWER, TIME, Floats
from edge_agent.meters.readings import Reading

# By its own stamps a meter may give this many readings a second, and this many more at once. Replays are unaffected.
MAX_READINGS_PER_S = 20
MAX_BURST = 5_000
TOO_FAST = "too_fast"


class Buffer:
    """One meter's readings since the last analysis."""

    __slots__ = ("counted", "heard", "journalled", "newest", "oldest", "stored_until", "values")

    def __init__(self, stored_until: float) -> None:
        self.heard = -inf  # monotonic
        self.restart(stored_until)

    def restart(self, stored_until: float) -> None:
        self.stored_until = stored_until
        self.values = array("d")
        self.journalled = self.counted = 0
        self.oldest, self.newest = inf, -inf

    def rows(self) -> Floats:
        return np.array(self.values).reshape(-1, COLUMNS)


class Intake:
    def __init__(self, admit: Callable[[str], Buffer | None], rejected: Counter[str]) -> None:
        """`admit` gives a buffer for a meter that is new to this process, or None to leave it out."""
        self.buffers: dict[str, Buffer] = {}
        self.waiting = 0
        self._admit = admit
        self._rejected = rejected

    def add(self, readings: Iterable[Reading], uptime: float) -> None:
        for reading in readings:
            buffer = self.buffers.get(reading[0]) or self._admit(reading[0])
            if buffer is None:
                continue
            time = reading[1]
            if time > buffer.newest:
                buffer.newest = time
            if time < buffer.oldest:
                buffer.oldest = time
            buffer.heard = uptime
            if len(buffer.values) >= COLUMNS * (MAX_BURST + MAX_READINGS_PER_S * (buffer.newest - buffer.oldest)):
                self._rejected[TOO_FAST] += 1
            else:
                buffer.values.extend(reading[1:])
                self.waiting += 1

    def restore(self, meter: str, rows: Floats, uptime: float) -> None:
        """Readings from the journal."""
        if buffer := self.buffers.get(meter) or self._admit(meter):
            buffer.values.frombytes(rows.tobytes())
            buffer.journalled, buffer.heard = len(buffer.values), uptime
            buffer.oldest = min(buffer.oldest, float(rows[:, TIME].min()))
            buffer.newest = max(buffer.newest, float(rows[:, TIME].max()))
            self.waiting += len(rows)

    def unjournalled(self) -> dict[str, Floats]:
        return {
            meter: np.frombuffer(buffer.values[buffer.journalled :]).reshape(-1, COLUMNS)
            for meter, buffer in self.buffers.items()
            if len(buffer.values) > buffer.journalled
        }


def count_readings(rows: Floats) -> int:
    """Rows with one time are one reading, and a row that only says that the power is unknown is none."""
    times = rows[np.isfinite(rows[:, POWER:]).any(axis=1), TIME]
    return len(times) if (times[1:] > times[:-1]).all() else len(np.unique(times))
