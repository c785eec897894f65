"""One household's work: store its readings, then derive the results that they change."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import inf, isfinite

import numpy as np

from edge_agent.analysis import rules
from edge_agent.analysis.alerts import AlertMonitor
from edge_agent.analysis.intervals import POWER, TIME, Floats, has_dated_power, interval_start
from edge_agent.household_state import Booking, FormerWiring, HouseholdPhase, HouseholdState, LastReading, Overload
from edge_agent.meters.decoder import MeterDecoder
from edge_agent.meters.households import HouseholdMeters
from edge_agent.pipeline.disaggregation import DisaggregationStream
from edge_agent.pipeline.energies import compute_results, note_earlier_wiring, revisable_from
from edge_agent.pipeline.ingest import ReadingBuffer
from edge_agent.pipeline.meter_history import MeterHistory, StoreResult
from edge_agent.pipeline.models import LoadedModels
from edge_agent.pipeline.plugs import HouseholdPlugs, PlugEnergies, put_measured
from edge_agent.pipeline.silence import GRACE_S, SilenceDetector, TimeSnapshot
from edge_agent.storage import households, readings, results
from edge_agent.storage.database import REJECTED, Database
from edge_agent.storage.results import Delivery, Result
from wattsift_proto.contract.appliance_model import OTHER
from wattsift_proto.contract.documents import INTERVAL_S
from wattsift_proto.contract.messages import Alert, NoAppliances

# The newest power waits this long for any reading that was overtaken, which is far cheaper than going back for it.
DISORDER_S = 30

Revision = tuple[Result, Result | None]
"""A result to write, and the closed one that it revises."""


class HouseholdProcessor:
    """Its methods work inside the caller's transaction. If that fails, `state` must be loaded again."""

    def __init__(
        self, household: HouseholdMeters, state: HouseholdState, alert_monitor: AlertMonitor, decoder: MeterDecoder
    ) -> None:
        self.household = household
        self.state = state
        self.alert_monitor = alert_monitor
        self.buffers: dict[str, ReadingBuffer] = {}
        self.silence = SilenceDetector(self.buffers)
        self.plugs = HouseholdPlugs(household.plugs, decoder)
        self.stream: DisaggregationStream | None = None
        self._decoder = decoder

    @property
    def name(self) -> str:
        return self.household.name

    @property
    def meters(self) -> list[str]:
        return [meter for meter, _ in self.household.channels]

    @property
    def needs_rewiring(self) -> bool:
        """Whether its state has yet to follow the meters that the configuration gives it."""
        return self.state.channels != list(self.household.channels)

    def histories(self, database: Database, *, with_waiting: bool = False) -> list[MeterHistory]:
        waiting = {meter: buffer.rows() for meter, buffer in self.buffers.items() if with_waiting}
        return [self.history(database, meter, waiting.get(meter)) for meter in self.meters]

    def history(self, database: Database, meter: str, waiting: Floats | None = None) -> MeterHistory:
        return MeterHistory(database, meter, self._decoder.traits(meter), waiting)

    def hold_s(self, meter: str) -> float | None:
        """Return how long a meter's power stands in silence, or None if it reports periodically."""
        return self._decoder.traits(meter).hold_s

    def save(self, database: Database) -> None:
        self.state.alert_state = self.alert_monitor.state()
        households.save(database, self.name, self.state)

    def last_power_w(self, meter: str, waiting: Floats) -> float | None:
        """Return the newest power among a meter's stored readings and those that wait."""
        last, powers = self.state.meters.get(meter), waiting[has_dated_power(waiting)]
        newest = powers[np.argmax(powers[:, TIME])] if len(powers) else None
        if newest is None or (last and newest[TIME] <= last.time):
            return last.power_w if last else None
        return float(newest[POWER]) if np.isfinite(newest[POWER]) else None

    def store_readings(self, database: Database, moment: TimeSnapshot, *, silent: bool) -> Counter[str]:
        """Put the buffers' readings in their meters' histories, and return what there is to count.

        The buffers are left as they are until `restart_buffers`, which must wait for the commit.
        """
        histories, counts = self.histories(database), Counter[str]()
        if self.needs_rewiring:
            self._rewire(database, histories)
        stored = []
        for history in histories:
            if (buffer := self.buffers.get(history.meter)) and buffer.values:
                stored.append(self._store(history, buffer.rows(), moment.now, counts))
            stored.append(self._hold_power(history, moment, silent))
            if silent and isfinite(history.end.latest):
                stored.append(StoreResult(affects_from=history.unconfirmed_from()))
            self.note_last_reading(history, moment.now if buffer and buffer.values else None)
        if isfinite(changed_from := min((each.affects_from for each in stored), default=inf)):
            if self.state.marks.phase == HouseholdPhase.NEW:  # Its state may have been lost with a damaged page.
                changed_from = min(changed_from, results.first_open(database, self.name))
            self.state.marks.stored(changed_from, min(each.power_from for each in stored))
            self.state.unanalysed += counts["readings"]
            self.state.first_reading = self.state.first_reading or changed_from
        marks, measured_from = self.state.marks, self.plugs.store(database, self.state, moment, counts)
        if marks.phase != HouseholdPhase.NEW and measured_from < marks.closed_until:
            marks.stored(max(measured_from, self.state.first_reading or 0))
        self.save(database)
        return counts

    def restart_buffers(self) -> None:
        self.plugs.restart_buffers()
        for meter, buffer in self.buffers.items():
            buffer.restart(self.state.meters[meter].time if meter in self.state.meters else -inf)

    def note_last_reading(self, history: MeterHistory, stored_at: float | None) -> None:
        """Bring what the state says of a meter up to date. `stored_at` is None if nothing new came from it."""
        end, before = history.end, self.state.meters.get(history.meter)
        if np.isnan(end.latest):
            return
        self.state.marks.reached(end.latest)
        self.state.meters[history.meter] = LastReading(
            time=end.latest,
            power_w=end.watts if isfinite(end.watts) else None,
            pace_s=end.pace_s,
            stored_at=stored_at or (before.stored_at if before else 0),
        )

    def power_to_disaggregate(
        self, histories: Sequence[MeterHistory], models: LoadedModels, *, silent: bool
    ) -> list[tuple[DisaggregationStream, tuple[Floats, Floats]]]:
        """Open the streams if need be, and return each with the power that it has yet to get. Raises ModelFailed."""
        state, marks = self.state, self.state.marks
        model = None if np.isnan(histories[0].end.power_time) else models.appliances(self.name)
        if model is None:
            self.stream = None
            return []
        digest, quick = model

        def changed_from(delay_s: int, power_from: float) -> int:
            # An estimate looks ahead, so a reading changes those up to a delay before it.
            return max(history.whole_from(interval_start(power_from - delay_s - DISORDER_S)) for history in histories)

        if marks.refeed_from is not None:
            marks.reopened(changed_from(quick.delay_s, marks.refeed_from))
            if quick.final and marks.refined_until is not None:
                marks.refined(min(marks.refined_until, changed_from(quick.final.delay_s, marks.refeed_from)))
            self.stream = None
        if self.stream is None or self.stream.digest != digest:
            self.stream = DisaggregationStream(digest, quick, state.appliance_memory, marks.closed_until)
            since = marks.closed_until if marks.refined_until is None else marks.refined_until
            marks.refined(max(since, state.moved_in, *(each.whole_from(since) for each in histories)))
            if quick.final:
                memory = state.final_memory or state.appliance_memory
                self.stream.final = DisaggregationStream(digest, quick.final, memory, marks.refined_until or 0)
        until, final = marks.stored_until - (0 if silent else DISORDER_S), self.stream.final
        due = [self.stream, *([final] if final and (silent or final.is_due(until)) else [])]
        return [(each, each.next_power(self.household, histories, until)) for each in due]

    def write_results(
        self, database: Database, histories: Sequence[MeterHistory], now: float, *, silent: bool
    ) -> list[Alert]:
        """Work out the intervals that are open or dirty, and write those that changed. `silent` closes them all."""
        state, marks, stream = self.state, self.state.marks, self.stream
        found = results.between(database, self.name, marks.derive_from)
        note_earlier_wiring(state, found)
        since = revisable_from(histories, found, marks.derive_from)
        is_netted = self._decoder.is_netted
        computed = compute_results(self.household, histories, found, since, state, silent=silent, is_netted=is_netted)
        if silent:
            closed_until = max((result.start + INTERVAL_S for result in computed), default=0)
        else:
            closed_until = interval_start(min(marks.stored_until, stream.stream.settled if stream else inf))
        closed_until = max(closed_until, marks.closed_until)

        stored = {result.start: result for result in found if result.start >= since}
        pairs = [(new, stored.pop(new.start, None)) for new in computed]
        # A power that was held, or a step that was taken on trust, can be disproved. The cloud can only be told a zero.
        results.discard(database, [old for old in stored.values() if old.delivery == Delivery.OPEN])
        pairs += [(Result(self.name, start), old) for start, old in stored.items() if old.delivery != Delivery.OPEN]
        has_power = not np.isnan(histories[0].end.power_time)
        measured = self.plugs.energies(database, state, since)
        revisions = [self._revise(new, old, closed_until, int(now), has_power, measured) for new, old in pairs]
        written = sorted(filter(None, revisions), key=lambda revision: revision[0].start)
        results.save(database, [new for new, _ in written])

        marks.derived(closed_until, stream.fed_until if stream else 0, silent=silent)
        state.unanalysed = 0
        closed = [revision for revision in written if revision[0].delivery != Delivery.OPEN]
        self.add_to_totals(closed)
        self._refine(database, int(now))
        if stream:
            stream.forget_before(closed_until)
            state.appliance_memory = stream.stream.memory()
            state.presence, state.validation = stream.presence(), stream.disaggregator.validation
        self.stream = None if silent else stream
        watched = (
            self.alert_monitor.interval(new.start, new.consumption_wh, new.coverage_s, new.appliance_wh)
            for new, _ in closed
        )
        return [alert for alerts in watched for alert in alerts]

    def add_to_totals(self, revisions: Sequence[Revision]) -> None:
        """Carry closed results, in order, into the running totals, and mark them for the profile."""
        if not revisions:
            return
        state = self.state
        state.marks.changed_results(revisions[0][0].start)
        totals = Counter(state.appliance_kwh)
        for new, old in revisions:
            if new.start >= state.moved_in:
                totals.subtract(appliance_kwh(old) if old else {})
                totals.update(appliance_kwh(new))
                state.import_kwh += (new.import_wh - (old.import_wh if old else 0)) / 1000
                state.export_kwh += (new.export_wh - (old.export_wh if old else 0)) / 1000
        state.appliance_kwh = dict(totals)
        shown = state.appliance_kwh_shown
        shown |= {name: max(kwh, shown.get(name, 0)) for name, kwh in totals.items()}

    def end_silence_alerts(self, now: float) -> list[Alert]:
        """Clear the alerts about its silent meters, which it is about to lose."""
        return [
            alert
            for meter in sorted({*self.state.meters, *self.meters})
            for alert in self.alert_monitor.silence(meter, now, now, None)
        ]

    def give_up_meters(self, database: Database) -> None:
        """Leave the household closed and without meters, once its results are closed."""
        state, taken = self.state, {meter: handover.latest for meter, handover in self.state.handovers.items()}
        if state.marks.is_open:
            state.marks.derived(state.marks.closed_until, 0, silent=True)
        self._hand_over(database, self.histories(database))
        bookings = {
            meter: Booking(after=taken.get(meter, 0), latest=each.latest) for meter, each in state.handovers.items()
        }
        state.former_wirings += [FormerWiring(state.channels, bookings)] if bookings else []
        state.channels, state.meters = [], {}
        self.save(database)

    def _refine(self, database: Database, now: int) -> None:
        """Revise the appliances of the closed results that the final estimate has reached.

        The running totals keep the quick estimate, since what they have shown can never fall.
        """
        marks, final = self.state.marks, self.stream and self.stream.final
        if not final or marks.refined_until is None:
            marks.refined(None)
            return
        since, until = marks.refined_until, int(min(final.complete_until, marks.closed_until))
        revised, measured = [], self.plugs.energies(database, self.state, since) if since < until else {}
        for old in results.between(database, self.name, max(since, marks.frozen_until), until) if since < until else ():
            # What another model estimated stays that model's, or a rollout would judge the one by the other's work.
            if old.model == final.digest and not old.no_appliances and (wh := final.appliance_wh(old.start)):
                new = replace(old, revision=old.revision + 1, delivery=Delivery.WAITING, changed=now)
                new.set_appliances(final.digest, wh)
                put_measured(new, measured.get(new.start, {}))
                revised += [] if new.has_same_values(old) else [new]
        results.save(database, revised)
        marks.refined(max(since, until))
        final.forget_before(max(since, until))
        self.state.final_memory = final.stream.memory()

    def _store(self, history: MeterHistory, rows: Floats, now: float, counts: Counter[str]) -> StoreResult:
        rows = rows[rows[:, TIME] >= self.state.erased_until]
        if (handover := self.state.handovers.get(history.meter)) and (
            is_booked := rows[:, TIME] <= handover.latest
        ).any():
            counts[f"{REJECTED}too_old"] += (new := history.count_new(rows[is_booked]))
            counts["duplicates"] += int(is_booked.sum()) - new
            rows = rows[~is_booked]
        if not len(rows):
            return StoreResult()
        stored = history.store(rows)
        counts.update({"readings": stored.new, f"{REJECTED}too_old": stored.too_old})
        counts["duplicates"] += len(rows) - stored.new - stored.too_old
        if len(stored.overloads):
            counts[f"{REJECTED}beyond_max_kw"] += len(stored.overloads)
            times, kwh = stored.overloads.T
            before = self.state.overload
            self.state.overload = Overload(
                meter=history.meter,
                kwh=kwh.sum() + (before.kwh if before and before.meter == history.meter else 0),
                last_at=now,
                unprofiled=len(np.unique(times // INTERVAL_S)) + (before.unprofiled if before else 0),
            )
        return stored

    def _hold_power(self, history: MeterHistory, moment: TimeSnapshot, silent: bool) -> StoreResult:
        """A household's time is its newest stamp. The gateway's clock moves it only while a power is being held."""
        hold_s, stored = history.traits.hold_s, StoreResult()
        if not (hold_s and moment.live_since and isfinite(history.end.watts)):
            return stored
        if silent or self.silence.is_quiet(moment):
            surely_arrived = moment.now - GRACE_S / 2
            # While the device says that it is online its power still stands, which is recorded by repeating it.
            if self._decoder.is_online(history.meter):
                stored = history.repeat_power(moment.live_since, surely_arrived)
            self.state.marks.reached(min(surely_arrived, history.end.power_time + hold_s))
        return stored

    def _rewire(self, database: Database, histories: Sequence[MeterHistory]) -> None:
        """Begin with other meters. All that they have stored so far has been booked, to this household or to another.

        A meter without stored readings goes on from where it left off, or else from where the one that it replaces did.
        """
        state, before = self.state, self.state.handovers
        state.channels = list(self.household.channels)
        self._hand_over(database, histories)
        if state.first_reading is None and state.handovers:
            state.first_reading = min(readings.first_time(database, meter) for meter in state.handovers)
        replaced = max((handover for meter, handover in before.items() if meter not in self.meters), default=None)
        for meter in self.meters:
            if meter not in state.handovers and (handover := before.get(meter, replaced)):
                state.handovers[meter] = handover

    def _hand_over(self, database: Database, histories: Sequence[MeterHistory]) -> None:
        """Note that the results as they stand hold all that these meters have stored."""
        state, found = self.state, {each.meter: each.handover(self.state.marks.stored_until) for each in histories}
        state.handovers = {meter: handover for meter, handover in found.items() if handover}
        state.rewired_until, state.rewirings = results.end(database, self.name), state.rewirings + 1

    def _revise(
        self, new: Result, old: Result | None, closed_until: int, now: int, has_power: bool, measured: PlugEnergies
    ) -> Revision | None:
        """Return what to write for one interval, or None to leave it as it is."""
        old = old if old and old.delivery != Delivery.OPEN else None
        new.changed = now
        if new.start >= closed_until:
            return None if old else (new, None)
        self._add_appliances(new, old, has_power)
        put_measured(new, measured.get(new.start, {}))
        new.delivery = Delivery.WAITING
        if old is None:
            new.revision = self.state.revision_of_new(new.start)
            return new, None
        # The cloud keeps the result with the most coverage, so a revision that lowered it would be ignored.
        new.coverage_s = max(new.coverage_s, old.coverage_s)
        if new.has_same_values(old):
            return None
        profiled = old.profiled_kwh, old.profiled_share
        return replace(new, revision=old.revision + 1, profiled_kwh=profiled[0], profiled_share=profiled[1]), old

    def _add_appliances(self, new: Result, old: Result | None, has_power: bool) -> None:
        stream = self.stream
        if new.export_wh and rules.hides_consumption(new.export_wh / 1000, self.household.has_generation):
            new.no_appliances = NoAppliances.NET_METERED
        elif old and new.start < max(self.state.marks.closed_until, self.state.rewired_until - INTERVAL_S):
            new.set_appliances(old.model, old.estimated_wh)
            new.no_appliances = old.no_appliances
        elif stream and (appliance_wh := stream.appliance_wh(new.start)):
            new.set_appliances(stream.digest, appliance_wh)
            new.no_appliances = NoAppliances.SLOW_METER if stream.pace.slow else None
        else:
            new.no_appliances = NoAppliances.NO_MODEL if has_power and not stream else NoAppliances.NO_POWER


def appliance_kwh(result: Result) -> dict[str, float]:
    """Return a result's appliances with `other`, or nothing if it has none."""
    if not result.appliance_wh:
        return {}
    other_wh = result.consumption_wh - sum(result.appliance_wh.values())
    return {name: wh / 1000 for name, wh in (result.appliance_wh | {OTHER: other_wh}).items()}
