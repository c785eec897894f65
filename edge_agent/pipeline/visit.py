"""One household's part in one analysis: file its readings, feed its power, then write the results that changed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, isfinite, nan

import numpy as np

from edge_agent.analysis.intervals import Floats, interval_start
from edge_agent.meters.decoder import MeterDecoder
from edge_agent.meters.households import is_asleep
from edge_agent.pipeline.feed import Feed
from edge_agent.pipeline.history import Filed, History
from edge_agent.pipeline.home import GRACE_S, Home, Moment
from edge_agent.pipeline.models import Models
from edge_agent.storage import results
from edge_agent.storage.database import REJECTED, Database
from edge_agent.storage.households import LastReading
from edge_agent.storage.results import Delivery, Result
from wattsift_proto.appliance_model import OTHER
from wattsift_proto.base import INTERVAL_S
from wattsift_proto.results import Alert, NoAppliances

# The newest power waits this long for any reading that was overtaken, which is far cheaper than going back for it.
DISORDER_S = 30
# Less than this in an interval is a meter's noise around zero.
NET_METERED_WH = 5


@dataclass
class Visit:
    home: Home
    database: Database
    moment: Moment
    silent: bool  # close every interval, as if no more readings will come

    def __post_init__(self) -> None:
        self.histories: list[History] = []
        self.counts: Counter[str] = Counter()
        self._changed_from = inf
        self._late_from = inf

    def file_readings(self, decoder: MeterDecoder) -> None:
        home, state = self.home, self.home.state
        if not state.is_open and home.has_readings and state.fed_until:
            self._late_from = state.fed_until
        for meter, _ in home.household.channels:
            history = History(self.database, meter, decoder.traits(meter))
            self.histories.append(history)
            if (buffer := home.buffers.get(meter)) and buffer.values:
                self._note(history.file(rows := buffer.rows()), len(rows))
            self._follow_time(history, decoder.is_online)
        if not state.closed_until and isfinite(self._changed_from):
            # A new household, or one whose state was lost with a damaged page.
            state.closed_until = interval_start(min(self._changed_from, results.first_open(self.database, home.name)))
        if not isfinite(self._changed_from):
            self._late_from = inf  # nothing but duplicates

    @property
    def has_work(self) -> bool:
        return self.home.state.is_open or isfinite(self._changed_from)

    def next_power(self, models: Models) -> tuple[Floats, Floats] | None:
        """What to give the home's feed, if it has one. Raises ModelFailed."""
        home, state = self.home, self.home.state
        has_power = not np.isnan(self.histories[0].end.power_time)
        model = models.appliances(home.name) if has_power else None
        if model is None:
            home.feed, state.fed_until = None, 0
            return None
        if isfinite(self._late_from):
            # An estimate looks ahead, so a reading changes those up to a delay before it.
            reopened = self._whole_from(interval_start(self._late_from - model[1].delay_s - DISORDER_S))
            home.feed, state.closed_until = None, min(state.closed_until, reopened)
        if home.feed is None or home.feed.digest != model[0]:
            home.feed = Feed(*model, state.appliance_memory, state.closed_until)
        return home.feed.next_power(home.household, self.histories, state.reached - (0 if self.silent else DISORDER_S))

    def write_results(self) -> list[Alert]:
        home, state, feed = self.home, self.home.state, self.home.feed
        since = self._whole_from(interval_start(min(self._changed_from, state.closed_until)))
        computed = self._energies(since)
        if self.silent:
            closed_until = max((result.start + INTERVAL_S for result in computed), default=0)
        else:
            closed_until = interval_start(min(state.reached, feed.stream.settled if feed else inf))
        closed_until = max(closed_until, state.closed_until)

        stored = {result.start: result for result in results.between(self.database, home.name, since)}
        changes = [self._change(new, stored.pop(new.start, None), closed_until) for new in computed]
        # What was held or taken on trust can turn out not to have been. The cloud can only be told a zero.
        results.discard(self.database, [old for old in stored.values() if old.delivery == Delivery.OPEN])
        changes += [
            self._change(Result(home.name, start), old, closed_until)
            for start, old in stored.items()
            if old.delivery != Delivery.OPEN
        ]
        written = sorted((change for change in changes if change), key=lambda change: change[0].start)
        results.save(self.database, [new for new, _ in written])

        state.closed_until, state.is_open = closed_until, not self.silent
        if feed:
            feed.forget_before(closed_until)
            state.fed_until, state.appliance_memory = feed.fed_until, feed.stream.memory()
        return self._account([change for change in written if change[0].delivery != Delivery.OPEN])

    def _note(self, filed: Filed, rows: int) -> None:
        self.counts.update({"readings": filed.new, f"{REJECTED}too_old": filed.too_old})
        self.counts["duplicates"] += rows - filed.new - filed.too_old
        self._changed_from = min(self._changed_from, filed.affects_from)
        if filed.power_from <= self.home.state.fed_until:
            self._late_from = min(self._late_from, filed.power_from)

    def _follow_time(self, history: History, is_online: Callable[[str], bool]) -> None:
        """A household's time is its newest stamp. The gateway's clock moves it only while a power is being held."""
        state, hold_s, moment = self.home.state, history.traits.hold_s, self.moment
        if np.isnan(history.end.latest):
            return
        is_waiting = self.silent or self.home.silent_s(moment) >= self.home.patience_s
        if hold_s and is_waiting and moment.live_since and isfinite(history.end.watts):
            surely_arrived = moment.now - GRACE_S / 2
            # While the device says that it is online its power still stands, which is recorded by repeating it.
            if history.end.power_time + hold_s > moment.live_since and is_online(history.meter):
                times = np.arange(history.end.power_time + hold_s / 2, surely_arrived, hold_s / 2)
                if len(times):
                    repeats = history.file(np.array([(time, history.end.watts, nan, nan) for time in times]))
                    self._changed_from = min(self._changed_from, repeats.affects_from)
            state.reached = max(state.reached, min(surely_arrived, history.end.power_time + hold_s))
        end = history.end
        state.reached = max(state.reached, end.latest)
        power_w = end.watts if isfinite(end.watts) else None
        state.meters[history.meter] = LastReading(time=end.latest, power_w=power_w, pace_s=end.pace_s)

    def _whole_from(self, since: int) -> int:
        return max(self.home.state.rewired_at, *(history.whole_from(since) for history in self.histories))

    def _energies(self, since: int) -> list[Result]:
        """Each channel's intervals, combined into the household's."""
        household = self.home.household
        channels = [each.energies(since, self.home.state.reached, silent=self.silent) for each in self.histories]
        roles = [role for _, role in household.channels]
        starts = np.unique(
            np.concatenate([each.start for each, role in zip(channels, roles, strict=True) if role == "grid"])
        )
        aligned = np.zeros((len(channels), 4, len(starts)))
        for columns, channel in zip(aligned, channels, strict=True):
            _, ours, theirs = np.intersect1d(starts, channel.start, assume_unique=True, return_indices=True)
            columns[:, ours] = np.array(channel[1:])[:, theirs]
        for columns, history, role in zip(aligned, self.histories, roles, strict=True):
            if role == "solar":
                power = history.power(since)
                night = is_asleep(starts.astype(float), *power) | is_asleep(starts + float(INTERVAL_S), *power)
                columns[2:, night] = INTERVAL_S
        *wh, coverage_s = household.energies([(each[0], each[1], each[3]) for each in aligned])
        known_s = household.energies([(each[0], each[1], each[2]) for each in aligned])[3]
        table = (starts, *np.round(wh, 3), coverage_s.round().astype(int), known_s.round(3))
        return [Result(household.name, *row) for row in zip(*(column.tolist() for column in table), strict=True)]

    def _change(self, new: Result, old: Result | None, closed_until: int) -> tuple[Result, Result | None] | None:
        """The result to write and the closed one that it revises, or None to leave things as they are."""
        old = old if old and old.delivery != Delivery.OPEN else None
        new.changed = int(self.moment.now)
        if new.start >= closed_until:
            return None if old else (new, None)
        self._add_appliances(new, old)
        new.delivery = Delivery.WAITING
        if old is None:
            return new, None
        # The cloud keeps the result with the most coverage, so a revision that lowered it would be ignored.
        new.coverage_s = max(new.coverage_s, old.coverage_s)
        if new.says_the_same(old):
            return None
        kept = {"revision": old.revision + 1, "profiled_kwh": old.profiled_kwh, "profiled_share": old.profiled_share}
        return replace(new, **kept), old  # type: ignore[arg-type]

    def _add_appliances(self, new: Result, old: Result | None) -> None:
        home, feed = self.home, self.home.feed
        if new.export_wh >= NET_METERED_WH and not home.household.has_generation:
            new.no_appliances, home.state.net_metered = NoAppliances.NET_METERED, True
        elif old and new.start < home.state.closed_until:
            new.set_appliances(old.model, old.estimated_wh)
            new.no_appliances = old.no_appliances
        elif feed and (appliance_wh := feed.appliance_wh(new.start)):
            new.set_appliances(feed.digest, appliance_wh)
            new.no_appliances = NoAppliances.SLOW_METER if feed.pace.slow else None
        elif feed or np.isnan(self.histories[0].end.power_time):
            new.no_appliances = NoAppliances.NO_POWER
        else:
            new.no_appliances = NoAppliances.NO_MODEL

    def _account(self, closed: list[tuple[Result, Result | None]]) -> list[Alert]:
        """Carry closed results into the running totals and the alert rules, and mark them for the profile."""
        if not closed:
            return []
        state = self.home.state
        state.unprofiled_from = min(closed[0][0].start, state.unprofiled_from or closed[0][0].start)
        totals = Counter(state.appliance_kwh)
        alerts = []
        for new, old in closed:
            totals.subtract(_appliance_kwh(old) if old else {})
            totals.update(_appliance_kwh(new))
            alerts += self.home.watch.interval(new.start, new.consumption_wh, new.coverage_s, new.appliance_wh)
        state.appliance_kwh = dict(totals)
        state.appliance_kwh_shown |= {
            name: max(kwh, state.appliance_kwh_shown.get(name, 0)) for name, kwh in totals.items()
        }
        return alerts


def _appliance_kwh(result: Result) -> dict[str, float]:
    if not result.appliance_wh:
        return {}
    other_wh = result.consumption_wh - sum(result.appliance_wh.values())
    return {name: wh / 1000 for name, wh in (result.appliance_wh | {OTHER: other_wh}).items()}
