"""The service's background work, paced so that it never crowds out the collector or the dashboard."""

import math
import time

from cloud_trainer.fleet.collector.batches import Collector
from cloud_trainer.fleet.collector.health import mark_silent_offline
from cloud_trainer.fleet.retention import prune
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.fleet.summaries import refresh_some
from cloud_trainer.fleet.worker import Worker

SHARE_OF_TIME = 0.1
IDLE_S = 1
CHORES_EVERY_S = 60
PRUNE_EVERY_S = 6 * 3_600


class Summariser(Worker):
    """The busier the fleet, the more new results each refresh of a household takes in.

    It waits while the collector beside it drains a backlog, in which the same households are about to change again.
    """

    def __init__(self, state: FleetState, collector: Collector) -> None:
        super().__init__()
        self._state = state
        self._collector = collector

    def step(self) -> None:
        started = time.monotonic()
        busy = not self._collector.has_backlog and refresh_some(self._state)
        rest = (time.monotonic() - started) * (1 / SHARE_OF_TIME - 1)
        self.stopping.wait(rest if busy else IDLE_S)


class Housekeeper(Worker):
    def __init__(self, state: FleetState) -> None:
        super().__init__()
        self._state = state
        self._pruned_at = -math.inf

    def step(self) -> None:
        mark_silent_offline(self._state, time.time())
        if time.monotonic() - self._pruned_at > PRUNE_EVERY_S:
            prune(self._state, time.time(), self.stopping.is_set)
            self._pruned_at = time.monotonic()
        self.stopping.wait(CHORES_EVERY_S)
