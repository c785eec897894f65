"""A household between analyses, and when silence should close its intervals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from edge_agent.analysis.alerts import SILENT_PERIODS, AlertWatch
from edge_agent.analysis.intervals import POWER, TIME, Floats, has_dated_power, interval_end
from edge_agent.meters.households import LONGEST_NIGHT_S, Household
from edge_agent.pipeline.feed import Feed
from edge_agent.pipeline.intake import Buffer
from edge_agent.storage.households import HouseholdState
from wattsift_proto.base import INTERVAL_S
from wattsift_proto.config import AnalysisSettings
from wattsift_proto.meter_config import AlertSettings
from wattsift_proto.results import Alert

# How long after its stamp a live reading may take to arrive, by the gateway's clock.
GRACE_S = 120
# The silence that shows a replay to have ended. Closing too soon is safe, since it only costs a revision.
PATIENCE_S = 3
REPLAY_SPEED = 4  # times real time


class Moment(NamedTuple):
    now: float
    uptime: float
    # Since when we have been connected with no backlog. Only then does a meter's silence mean anything.
    live_since: float | None


@dataclass
class Home:
    household: Household
    state: HouseholdState
    watch: AlertWatch
    buffers: dict[str, Buffer] = field(default_factory=dict)
    feed: Feed | None = None
    patience_s: float = PATIENCE_S
    heard_when_analysed: float = -inf

    @property
    def name(self) -> str:
        return self.household.name

    @property
    def has_readings(self) -> bool:
        return any(buffer.values for buffer in self.buffers.values())

    @property
    def heard(self) -> float:
        return max([-inf, *[buffer.heard for buffer in self.buffers.values()]])

    def last_power_w(self, meter: str, waiting: Floats) -> float | None:
        """Of a meter's stored readings and those that wait."""
        last, powers = self.state.meters.get(meter), waiting[has_dated_power(waiting)]
        newest = powers[np.argmax(powers[:, TIME])] if len(powers) else None
        if newest is None or (last and newest[TIME] <= last.time):
            return last.power_w if last else None
        return float(newest[POWER]) if np.isfinite(newest[POWER]) else None

    def silent_s(self, moment: Moment) -> float:
        if moment.live_since is None:
            return 0
        return min(moment.uptime - self.heard, moment.now - moment.live_since)

    def has_fallen_silent(self, moment: Moment, settings: AnalysisSettings, *, patient: bool = True) -> bool:
        """Whether to close its intervals, because by the gateway's clock they should have closed by themselves."""
        if moment.live_since is None or not (self.state.is_open or self.has_readings):
            return False
        silent_s = self.silent_s(moment)
        if settings.close_after_s is not None and silent_s >= settings.close_after_s:
            return True
        if patient and silent_s < self.patience_s:
            return False
        expected = [last.time + last.pace_s for last in self.state.meters.values()]
        expected += [buffer.newest for buffer in self.buffers.values() if buffer.values]
        return moment.now >= interval_end(max(expected, default=0)) + settings.delay_s + GRACE_S

    def learn_patience(self) -> None:
        """A meter whose stamps lag or stick, yet which keeps reporting, must not be closed after every reading."""
        if not self.has_readings:
            return
        advanced_s = max(buffer.newest - buffer.stored_until for buffer in self.buffers.values() if buffer.values)
        if advanced_s >= REPLAY_SPEED * (self.heard - self.heard_when_analysed):
            self.patience_s = PATIENCE_S
        elif not self.state.is_open:
            self.patience_s = min(2 * self.patience_s, INTERVAL_S)

    def analysed(self, *, silent: bool) -> None:
        self.heard_when_analysed = self.heard
        if silent:
            self.feed = None
        for meter, buffer in self.buffers.items():
            buffer.restart(self.state.meters[meter].time if meter in self.state.meters else -inf)

    def silence_alerts(self, moment: Moment, is_online: Callable[[str], bool], settings: AlertSettings) -> list[Alert]:
        if moment.live_since is None:
            return []
        alerts = []
        for meter, role in self.household.channels:
            last, buffer = self.state.meters.get(meter), self.buffers.get(meter)
            if is_online(meter):
                heard = moment.now
            elif buffer:
                heard = moment.now - (moment.uptime - buffer.heard)
            else:
                heard = last.time if last else moment.live_since
            # What it sent while we were away may not have been queued, so it gets time to be heard again.
            if heard >= moment.live_since or moment.now - moment.live_since > settings.silent_after_s:
                pace_s = LONGEST_NIGHT_S / SILENT_PERIODS if role == "solar" else last.pace_s if last else None
                alerts += self.watch.silence(meter, heard, moment.now, pace_s)
        return alerts
