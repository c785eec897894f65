"""When to store the households' readings and derive their results, and what happens when one of them fails."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np

from edge_agent.analysis.intervals import Floats
from edge_agent.analysis.local_time import DAY_S
from edge_agent.clock import STEP_S, Clock, Correction
from edge_agent.config import Config
from edge_agent.household_state import HouseholdPhase
from edge_agent.meters.decoder import MeterDecoder
from edge_agent.pipeline import retention
from edge_agent.pipeline.disaggregation import advance_streams, consumption_power
from edge_agent.pipeline.household import HouseholdProcessor
from edge_agent.pipeline.ingest import Ingest
from edge_agent.pipeline.meter_history import MeterHistory, count_readings
from edge_agent.pipeline.missed_rises import missed_results
from edge_agent.pipeline.models import LoadedModels, ModelFailed
from edge_agent.pipeline.redating import redate, redate_plugs_and_former_meters
from edge_agent.pipeline.retention import GatewayRetention, TimeAgo
from edge_agent.pipeline.roster import Roster
from edge_agent.pipeline.scoring import Scoring
from edge_agent.pipeline.silence import GRACE_S, PATIENCE_S, TimeSnapshot
from edge_agent.storage import outbox, pending_readings, readings, results
from edge_agent.storage.database import MUST_SCRUB, REJECTED, Database
from edge_agent.storage.pending_readings import PendingReadings
from edge_agent.storage.write_ahead import WriteAheadLog
from wattsift_proto.contract.documents import INTERVAL_S
from wattsift_proto.contract.messages import Alert

log = logging.getLogger(__name__)

# This many readings take 8 MB. Fewer would have a large gateway rewrite every household's state too often.
MAX_WAITING = 250_000
# While they cannot be stored, this many are kept in memory.
MAX_UNSTORED = 4 * MAX_WAITING
# These give the classifiers enough rows to run at full speed, and a warm-up's readings take little memory.
HOMES_AT_ONCE = 8
# Deriving pauses after this long, so that the messages which came meanwhile reach the card in time.
DERIVE_SLICE_S = 0.3
FIRST_RETRY_S = 10
TRIAL_S = 6 * 3_600


@dataclass
class PipelineEvents:
    """What a transaction has for others, once it is committed."""

    alerts: list[Alert] = field(default_factory=list)
    vacated: list[str] = field(default_factory=list)  # households whose occupant has gone
    is_history: bool = False  # a replay or a silence gave results, which should not wait for the hour


class Failure(NamedTuple):
    fault: str
    retry_at: float  # monotonic
    wait_s: float


class _Abandoned(Exception):
    """Rolls a transaction back."""


class Pipeline:
    """Each public method that writes commits its own work, but for `write_pending`. If one raises, call `reload`."""

    def __init__(
        self, config: Config, decoder: MeterDecoder, models: LoadedModels, clock: Clock, wal: WriteAheadLog
    ) -> None:
        self._scoring = Scoring(config, models)
        self.roster = Roster(config, decoder, self._scoring, clock.monotonic)
        self.ingest = Ingest(decoder, clock, wal, self.roster.buffers, self.roster.admit)
        self._config = config
        self._decoder = decoder
        self._models = models
        self._clock = clock
        self._period_s = min(INTERVAL_S, config.analysis.delay_s, config.cloud.sync_every_s if config.cloud else inf)
        self._store_at = inf
        self._round: float | None = None
        self._generation: int | None = None
        self._to_derive: dict[HouseholdProcessor, bool] = {}  # and whether each has fallen silent
        self._is_replay = False
        self._failures: dict[str, Failure] = {}
        self._failed_now: set[HouseholdProcessor] = set()  # in the transaction that is under way, or was last

    @property
    def has_derivations(self) -> bool:
        return bool(self._to_derive)

    @property
    def can_redate(self) -> bool:
        """False while a household has just failed. One that goes on failing does not hold the others up."""
        return all(failure.wait_s >= INTERVAL_S for failure in self._failures.values())

    @property
    def newest_reading(self) -> float:
        stored = [home.state.marks.stored_until for home in self.roster.all_households]
        return max([0, *stored, *(buffer.newest for buffer in self.ingest.buffers.values())])

    def faults(self) -> list[str]:
        """Return a sentence for each household that cannot be analysed, and for meters that none takes."""
        return [*(failure.fault for failure in self._failures.values()), *self.roster.faults()]

    def overloads(self, now: float) -> list[str]:
        """Return a sentence for each register that has lately risen too fast to be believed."""
        return [
            f"The register of meter {each.meter} has risen faster than max_kw allows, and about {each.kwh:,.0f} kWh "
            "were not counted. Unless the meter is new or faulty, raise max_kw."
            for home in self.roster.homes.values()
            if (each := home.state.overload) and abs(now - each.last_at) < DAY_S
        ]

    def start(self, database: Database) -> None:
        """Load the households, and the readings that the run before had not stored."""
        self.roster.load(database)
        for meter, rows in pending_readings.read(database):
            self.ingest.restore(meter, rows)
        for meter, buffer in self.ingest.buffers.items():
            buffer.counted = self._count_new(database, meter, buffer.rows())
        self.ingest.recover(database)

    def reload(self, database: Database) -> None:
        self.roster.reload(database, self.roster.all_households)
        self._to_derive.clear()
        self._round = self._generation = None

    def write_pending(self, database: Database) -> dict[str, int]:
        """Write new readings in the caller's transaction. After its commit, give the result to `pending_committed`."""
        entry, counted = self.uncommitted_readings(database)
        pending_readings.append(database, entry)
        return counted

    def pending_committed(self, counted: Mapping[str, int]) -> None:
        for meter, count in counted.items():
            buffer = self.ingest.buffers[meter]
            buffer.committed_values, buffer.counted = len(buffer.values), count

    def uncommitted_readings(self, database: Database) -> tuple[PendingReadings, dict[str, int]]:
        """Return what the next commit will add, and how many of each of those meters' waiting readings are new."""
        added, counted, new, latest = self.ingest.uncommitted_readings(), dict[str, int](), 0, []
        for home in (*self.roster.homes.values(), *self.roster.former.values()):
            for meter in home.buffers:
                if meter in added and meter not in counted:
                    buffer = home.buffers[meter]
                    counted[meter] = self._count_new(database, meter, waiting := buffer.rows())
                    new += counted[meter] - buffer.counted
                    latest.append((home.name, meter, buffer.newest, home.last_power_w(meter, waiting)))
            for meter in home.plugs.buffers.keys() & added.keys():
                buffer = home.plugs.buffers[meter]
                counted[meter] = self._count_new(database, meter, buffer.rows())
                new += counted[meter] - buffer.counted
        return PendingReadings(added, new, latest), counted

    def is_due(self, moment: TimeSnapshot) -> bool:
        """Return whether it is time for `store`."""
        sound = [home for home in self.roster.ready() if home.name not in self._failures]
        return (
            moment.uptime >= min([self._store_at, *(failure.retry_at for failure in self._failures.values())])
            or self.roster.has_new_meter  # An installer should see it at once.
            or self._round_at(moment) != self._round
            or self._models.generation != self._generation
            or _is_replaying(sound, moment)
            or any(home.silence.has_fallen_silent(home.state, moment, self._config.analysis) for home in sound)
        )

    def store(self, database: Database, moment: TimeSnapshot, *, patient: bool = True) -> PipelineEvents:
        """Move the pending readings into their meters' histories, and queue the households that need deriving."""
        is_rewired = bool(self.roster.to_close())
        events = self._close_former(database, moment)
        homes, due, counts = self.roster.ready(), {}, Counter[str]()
        is_regular, generation = self._round_at(moment) != self._round, self._models.generation
        for home in homes:
            marks, silence = home.state.marks, home.silence
            silence.learn_patience(marks.phase)
            silent = silence.has_fallen_silent(home.state, moment, self._config.analysis, patient=patient)
            is_behind = (
                marks.phase == HouseholdPhase.DIRTY
                or home.name in self._failures
                or (is_rewired and home.needs_rewiring)
            )
            if silent or silence.has_readings or home.plugs.has_readings or is_behind or (is_regular and marks.is_open):
                due[home] = silent
        is_replay = _is_replaying([home for home in homes if home.name not in self._failures], moment)

        with self._transaction(database):
            for home, silent in due.items():
                with self._isolated(database, home):
                    counts.update(home.store_readings(database, moment, silent=silent))
            stored = {home: silent for home, silent in due.items() if home not in self._failed_now}
            unstored = self._rewrite_pending(
                database, {meter for home in stored for meter in (*home.buffers, *home.plugs.buffers)}
            )
            database.count(counts)

        for home in stored:
            home.restart_buffers()
        self.ingest.begin_round(unstored)
        if generation != self._generation:
            rescored = [home for home in homes if home.state.meters and home not in self._failed_now]
            self._to_derive = dict.fromkeys(rescored, False) | self._to_derive
        self._to_derive |= stored
        self._round, self._generation, self.roster.has_new_meter = self._round_at(moment), generation, False
        # A replay that runs up to the present ends with readings that look live.
        self._store_at, self._is_replay = moment.uptime + PATIENCE_S if is_replay else inf, is_replay
        return events

    def derive(self, database: Database, moment: TimeSnapshot) -> PipelineEvents:
        """Write the results of some queued households. Those that fail stay dirty, and are tried again."""
        events, queue, done = PipelineEvents(), iter(self._to_derive.items()), list[HouseholdProcessor]()
        deadline = self._clock.monotonic() + DERIVE_SLICE_S
        with self._transaction(database):
            while not (done and self._clock.monotonic() > deadline) and (group := dict(islice(queue, HOMES_AT_ONCE))):
                self._derive_together(database, group, moment.now, events)
                done += group
        for home in done:
            events.is_history |= self._to_derive.pop(home) or self._is_replay
            if home not in self._failed_now:
                self._failures.pop(home.name, None)
        return events

    def watch_silence(self, database: Database, moment: TimeSnapshot) -> PipelineEvents:
        """Raise an alert for each meter that has fallen silent, and clear it when the meter is heard again."""
        events, is_online, settings = PipelineEvents(), self._decoder.is_online, self._config.alerts
        with database.transaction():
            for home in self.roster.ready():
                channels = home.household.channels
                if alerts := home.silence.alerts(channels, home.state, home.alert_monitor, moment, is_online, settings):
                    home.save(database)
                    events.alerts += alerts
            outbox.add_alerts(database, events.alerts, moment.now)
        return events

    def redate(self, database: Database, correction: Correction) -> bool:
        """Follow a correction of the clock, after `store` has left no pending reading with the old time.

        If a household fails, nothing changes and False is returned, since its readings would keep their wrong times.
        """
        if not self.can_redate:
            return False
        homes = [*self.roster.ready(), *(each for each in self.roster.former.values() if not each.meters)]
        homes, missed = [home for home in homes if not home.silence.has_readings], {}
        moved = {meter for home in self.roster.all_households for meter in home.meters}  # which `redate` moves
        with suppress(_Abandoned), self._transaction(database):
            for home in homes:
                with self._isolated(database, home):
                    missed[home] = missed_results(database, home, correction)
            for home, results_missed in missed.items():
                with self._isolated(database, home):
                    redate_plugs_and_former_meters(database, home, correction, moved)
                    redate(database, home, self._scoring, correction, results_missed)
            if self._failed_now:
                raise _Abandoned
            outbox.withdraw_future(database, correction.now)
        self.reload(database)
        return not self._failed_now

    def has_future_readings(self, now: float) -> bool:
        """Return whether any stored reading is dated after `now`, as a clock that was once ahead can leave them."""
        return any(home.state.marks.stored_until > now + 2 * STEP_S for home in self.roster.ready())

    def has_erasures(self) -> bool:
        return any(self._new_erasures(home) for home in self.roster.all_households)

    def erase(self, database: Database, now: float) -> PipelineEvents:
        """Carry out the erasures that the cloud has ordered. Call `store` first, so that no reading is pending."""
        events = PipelineEvents()
        with database.transaction():
            for home in self.roster.all_households:
                if spans := self._new_erasures(home):
                    for since, until in spans:
                        retention.erase(database, home, since, until, now)
                    if self._scoring.follow_occupancy(database, home):
                        events.vacated.append(home.name)
                    home.state.erased = list(self._models.assigned(home.name).erased)
                    home.save(database)
            homes = self.roster.all_households
            readings.delete_others(
                database, [m for home in homes for m in (*home.meters, *home.plugs.meters(home.state))], inf
            )
            database.set_meta(MUST_SCRUB, 1)
        return events

    def prune(self, database: Database, keep: GatewayRetention, time_ago: TimeAgo) -> PipelineEvents:
        """Delete what is past keeping, and forget households of which nothing has been heard for long."""
        expired = retention.expired(database, self.roster.unlisted, time_ago, is_full=self.roster.is_full)
        events = PipelineEvents()
        with database.transaction():
            for home in expired:
                events.alerts += home.end_silence_alerts(time_ago(0))
                retention.forget(database, home)
            outbox.add_alerts(database, events.alerts, time_ago(0))
            retention.prune(database, set(self.roster.all_households).difference(expired), keep, time_ago)
        for home in expired:
            self.roster.forget(home)
            self._to_derive.pop(home, None)
        return events

    def free_disk_space(self, database: Database) -> None:
        with database.transaction():
            retention.free_disk_space(database, self.roster.all_households)

    def recent_power(self, database: Database) -> tuple[Floats, Floats]:
        """Return the last hours of one household's consumption, to try a new model on."""
        for home in self.roster.ready():
            if until := home.state.marks.fed_until:
                times, watts, _ = consumption_power(home.household, home.histories(database), until - TRIAL_S, until)
                return times[times > until - TRIAL_S], watts[times > until - TRIAL_S]
        return np.empty(0), np.empty(0)

    def _close_former(self, database: Database, moment: TimeSnapshot) -> PipelineEvents:
        """Book all that the meters of an earlier configuration gave to the households that they then belonged to."""
        events, homes = PipelineEvents(), self.roster.to_close()
        if not homes:
            return events
        with self._transaction(database):
            for home in homes:
                with self._isolated(database, home):
                    if home.meters:
                        database.count(home.store_readings(database, moment, silent=True))
                        self._derive_together(database, {home: True}, moment.now, events)
                if home not in self._failed_now:
                    results.close_open(database, home.name)
                    outbox.add_alerts(database, ended := home.end_silence_alerts(moment.now), moment.now)
                    events.alerts += ended
                    home.give_up_meters(database)
        for home in set(homes) - self._failed_now:
            self.roster.closed(home)
            self._failures.pop(home.name, None)
        return events

    def _derive_together(
        self, database: Database, homes: Mapping[HouseholdProcessor, bool], now: float, events: PipelineEvents
    ) -> None:
        """Derive for some households, each with whether it has fallen silent. They share the disaggregator's work."""
        histories = {home: home.histories(database) for home in homes if home.state.marks.is_open}
        for home in homes:
            with self._isolated(database, home):
                if self._scoring.follow_occupancy(database, home):
                    events.vacated.append(home.name)
        while not self._disaggregate(database, homes, histories):
            pass
        for home, silent in homes.items():
            if home not in self._failed_now:
                with self._isolated(database, home):
                    alerts = (
                        home.write_results(database, histories[home], now, silent=silent) if home in histories else []
                    )
                    alerts += self._score(database, home, now)
                    home.save(database)
                    outbox.add_alerts(database, alerts, now)
                    events.alerts += alerts

    def _disaggregate(
        self,
        database: Database,
        silent: Mapping[HouseholdProcessor, bool],
        histories: Mapping[HouseholdProcessor, Sequence[MeterHistory]],
    ) -> bool:
        """Return False if a model failed. It is then out of use, and another try will take the next best."""
        jobs, succeeded = [], True
        for home in histories:
            if home not in self._failed_now:
                with self._isolated(database, home):
                    try:
                        due = home.power_to_disaggregate(histories[home], self._models, silent=silent[home])
                        jobs += [(stream, power, silent[home]) for stream, power in due]
                    except ModelFailed:
                        succeeded = False
        return advance_streams(jobs, self._models) and succeeded

    def _score(self, database: Database, home: HouseholdProcessor, now: float) -> list[Alert]:
        while True:  # A model that fails is out of use, so this ends.
            with suppress(ModelFailed):
                return self._scoring.update(database, home, now)

    def _rewrite_pending(self, database: Database, stored: set[str]) -> dict[str, Floats]:
        """Leave pending only the readings of other meters than these, and return them."""
        pending_readings.clear(database)
        left = {
            meter: each.rows() for meter, each in self.ingest.buffers.items() if each.values and meter not in stored
        }
        kept = {meter: rows[-(MAX_UNSTORED // len(left)) :] for meter, rows in left.items()}
        database.count({f"{REJECTED}not_stored": sum(len(left[meter]) - len(kept[meter]) for meter in left)})
        pending_readings.append(database, PendingReadings(kept, 0, []))
        return kept

    @contextmanager
    def _transaction(self, database: Database) -> Iterator[None]:
        self._failed_now = set()
        with database.transaction():
            yield
            database.set_meta("underived", sum(home.state.unanalysed for home in self.roster.all_households))

    @contextmanager
    def _isolated(self, database: Database, home: HouseholdProcessor) -> Iterator[None]:
        """Undo one household's work if it raises, and try it again later. A fault of ours must not stop the others."""
        try:
            with database.transaction():
                yield
        except sqlite3.Error:
            raise
        except Exception as error:
            log.exception("Household %r could not be analysed", home.name)
            self.roster.reload(database, [home])
            before = self._failures.get(home.name)
            wait_s = min(2 * before.wait_s, INTERVAL_S) if before else FIRST_RETRY_S
            fault = f"Household {home.name} could not be analysed, and will be tried again: {error!r:.200}"
            self._failures[home.name] = Failure(fault, self._clock.monotonic() + wait_s, wait_s)
            self._failed_now.add(home)

    def _new_erasures(self, home: HouseholdProcessor) -> list[tuple[int, int]]:
        return [span for span in self._models.assigned(home.name).erased if span not in home.state.erased]

    def _count_new(self, database: Database, meter: str, waiting: Floats) -> int:
        buffer = self.ingest.buffers[meter]
        if buffer.oldest <= buffer.stored_until:
            try:
                return MeterHistory(database, meter, self._decoder.traits(meter)).count_new(waiting)
            except sqlite3.Error:
                raise
            except Exception:  # The count is only for `status`, and storing will report the fault.
                log.debug("The duplicates of meter %r could not be counted", meter, exc_info=True)
        return count_readings(waiting)

    def _round_at(self, moment: TimeSnapshot) -> float:
        """Rounds begin shortly after each boundary, when the readings from before it have come."""
        return (moment.now - min(GRACE_S, self._period_s / 2)) // self._period_s


def _is_replaying(homes: Sequence[HouseholdProcessor], moment: TimeSnapshot) -> bool:
    long_ago = moment.now - 2 * INTERVAL_S
    buffers = (buffer for home in homes for buffer in home.buffers.values())
    return any(each.oldest < long_ago and each.newest >= each.stored_until + INTERVAL_S for each in buffers)
