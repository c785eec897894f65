"""The gateway's households: taking their readings in, making them safe, and deciding when to analyse them."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from edge_agent.analysis.intervals import Floats
from edge_agent.meters.decoder import MeterDecoder
from edge_agent.meters.households import Household, Households
from edge_agent.pipeline.analysis import Analysis
from edge_agent.pipeline.feed import consumption_power
from edge_agent.pipeline.history import History
from edge_agent.pipeline.home import GRACE_S, PATIENCE_S, Home, Moment
from edge_agent.pipeline.intake import Buffer, Intake, count_readings
from edge_agent.pipeline.models import Models
from edge_agent.pipeline.scoring import Scoring
from edge_agent.storage import households, journal, outbox, results
from edge_agent.storage.database import Database
from edge_agent.storage.households import HouseholdState
from edge_agent.storage.journal import Entry
from wattsift_proto.base import INTERVAL_S
from wattsift_proto.config import Config
from wattsift_proto.limits import MAX_HOUSEHOLDS_PER_GATEWAY
from wattsift_proto.results import Alert

# 8 MB. Fewer would have a large gateway rewrite every household's state too often.
MAX_WAITING = 250_000
# Enough rows for the classifiers to run at full speed, and few enough for a warm-up's readings to take little memory.
HOMES_AT_ONCE = 8
TRIAL_S = 6 * 3_600


class News(NamedTuple):
    """What an analysis has for others, once it is committed."""

    alerts: list[Alert]
    visited: list[Home]
    is_history: bool  # a replay or a silence gave results, which should not wait for the hour


class Pipeline:
    """`journal`, `analyse` and `watch_silence` are a transaction each. If one fails, `reload` before the next."""

    def __init__(self, config: Config, decoder: MeterDecoder, models: Models, keep_alive: Callable[[], None]) -> None:
        self.intake = Intake(self._admit, decoder.rejected)
        self.homes: dict[str, Home] = {}
        self.faults: dict[str, str] = {}
        self._config = config
        self._decoder = decoder
        self._models = models
        self._keep_alive = keep_alive
        self._households = Households(config.households)
        self._scoring = Scoring(config, models)
        self._period_s = min(INTERVAL_S, config.analysis.delay_s, config.cloud.sync_every_s if config.cloud else inf)
        self._due_at = inf
        self._round: float | None = None
        self._generation: int | None = None

    def start(self, database: Database, uptime: float) -> None:
        stored = households.load_all(database)
        alone = [self._households.place(name) for name, state in stored.items() if name in state.meters]
        for household in self._households.configured or filter(None, alone):
            self._add_home(household, stored.get(household.name, HouseholdState()))
        with database.transaction():
            for name, state in stored.items():
                meters = {meter for meter, _ in self.homes[name].household.channels} if name in self.homes else set()
                if state.meters.keys() - meters:
                    _retire_meters(database, name, state, meters)
        for meter, rows in journal.read(database):
            self.intake.restore(meter, rows, uptime)
        for meter, buffer in self.intake.buffers.items():
            buffer.counted = self._count_new(database, meter, buffer.rows())

    def reload(self, database: Database, names: list[str] | None = None) -> None:
        for home in self.homes.values() if names is None else map(self.homes.__getitem__, names):
            home.state, home.feed = households.load(database, home.name), None
            home.watch = self._scoring.new_watch(home.name, home.state.alert_state)

    def journal(self, database: Database) -> Callable[[], None]:
        """Write the new readings. Call the result once that is committed."""
        entry, counted = self.unjournalled(database)
        journal.append(database, entry)

        def committed() -> None:
            for meter, count in counted.items():
                buffer = self.intake.buffers[meter]
                buffer.journalled, buffer.counted = len(buffer.values), count

        return committed

    def unjournalled(self, database: Database) -> tuple[Entry, dict[str, int]]:
        """What the next commit will add, and how many of each of those meters' waiting readings are new."""
        readings, counted, new, latest = self.intake.unjournalled(), {}, 0, []
        for home in self.homes.values():
            for meter in home.buffers.keys() & readings.keys():
                buffer = home.buffers[meter]
                counted[meter] = self._count_new(database, meter, waiting := buffer.rows())
                new += counted[meter] - buffer.counted
                latest.append((home.name, meter, buffer.newest, home.last_power_w(meter, waiting)))
        return Entry(readings, new, latest), counted

    def analyse_by(self, uptime: float) -> None:
        self._due_at = min(self._due_at, uptime)

    def is_due(self, moment: Moment) -> bool:
        return (
            moment.uptime >= self._due_at
            or self._round_at(moment) != self._round
            or self._models.generation != self._generation
            or self._is_replaying(moment)
            or any(home.has_fallen_silent(moment, self._config.analysis) for home in self.homes.values())
        )

    def analyse(self, database: Database, moment: Moment, *, patient: bool = True) -> News:
        """Move every waiting reading into its meter's history, and write the results that follow."""
        is_regular, generation = self._round_at(moment) != self._round, self._models.generation
        due = []
        for home in self.homes.values():
            home.learn_patience()
            silent = home.has_fallen_silent(moment, self._config.analysis, patient=patient)
            if silent or home.has_readings or (is_regular and home.state.is_open):
                due.append((home, silent))
        is_replaying = self._is_replaying(moment)

        analysis = Analysis(database, moment, self._decoder, self._models, self._scoring)
        with database.transaction():
            for first in range(0, len(due), HOMES_AT_ONCE):
                analysis.visit(due[first : first + HOMES_AT_ONCE])
                self._keep_alive()
            for home in self.homes.values() if generation != self._generation else ():
                if home.state.meters and home.name not in analysis.failed:
                    analysis.rescore(home)
            journal.clear(database)
            database.count(analysis.counts)

        self._round, self._generation = self._round_at(moment), generation
        # A replay that runs up to the present ends with readings that look live.
        self._due_at = moment.uptime + PATIENCE_S if is_replaying else inf
        self._after_analysis(due, analysis.failed)
        self.reload(database, list(analysis.failed))
        return News(analysis.alerts, [home for home, _ in due], is_replaying or any(silent for _, silent in due))

    def watch_silence(self, database: Database, moment: Moment) -> list[Alert]:
        """Alerts for meters that have fallen silent, or are heard again."""
        alerts = []
        with database.transaction():
            for home in self.homes.values():
                if changes := home.silence_alerts(moment, self._decoder.is_online, self._config.alerts):
                    home.state.alert_state = home.watch.state()
                    households.save(database, home.name, home.state)
                    alerts += changes
            outbox.add_alerts(database, alerts, moment.now)
        return alerts

    def recent_power(self, database: Database) -> tuple[Floats, Floats]:
        """The last hours of one household's consumption, to try a new model on."""
        for home in self.homes.values():
            if until := home.state.fed_until:
                channels = [History(database, each, self._decoder.traits(each)) for each, _ in home.household.channels]
                times, watts, _ = consumption_power(home.household, channels, until - TRIAL_S, until)
                return times[times > until - TRIAL_S], watts[times > until - TRIAL_S]
        return np.empty(0), np.empty(0)

    def _count_new(self, database: Database, meter: str, waiting: Floats) -> int:
        buffer = self.intake.buffers[meter]
        if buffer.oldest > buffer.stored_until:
            return count_readings(waiting)
        return History(database, meter, self._decoder.traits(meter)).count_new(waiting)

    def _admit(self, meter: str) -> Buffer | None:
        household = self._households.place(meter)
        if household is None:
            return None
        if household.name not in self.homes:
            if len(self.homes) >= MAX_HOUSEHOLDS_PER_GATEWAY:
                self._decoder.rejected["too_many_households"] += 1
                return None
            self._add_home(household, HouseholdState())
        home = self.homes[household.name]
        last = home.state.meters.get(meter)
        if last is None:
            self.analyse_by(-inf)  # so that an installer sees it at once
        buffer = home.buffers[meter] = self.intake.buffers[meter] = Buffer(last.time if last else -inf)
        return buffer

    def _add_home(self, household: Household, state: HouseholdState) -> None:
        self.homes[household.name] = Home(household, state, self._scoring.new_watch(household.name, state.alert_state))

    def _after_analysis(self, due: list[tuple[Home, bool]], failed: dict[str, str]) -> None:
        for home, silent in due:
            self.faults.pop(home.name, None)
            home.analysed(silent=silent)
        self.faults |= failed
        self.intake.waiting = 0

    def _round_at(self, moment: Moment) -> float:
        """Rounds begin shortly after each boundary, when the readings from before it have come."""
        return (moment.now - min(GRACE_S, self._period_s / 2)) // self._period_s

    def _is_replaying(self, moment: Moment) -> bool:
        long_ago = moment.now - 2 * INTERVAL_S
        buffers = self.intake.buffers.values()
        return any(each.oldest < long_ago and each.newest >= each.stored_until + INTERVAL_S for each in buffers)


def _retire_meters(database: Database, name: str, state: HouseholdState, remaining: set[str]) -> None:
    """The configuration has taken meters from a household. What they gave must be neither lost nor worked out anew."""
    state.unprofiled_from = state.unprofiled_from or state.closed_until
    state.closed_until = state.rewired_at = results.close_open(database, name)
    state.meters = {meter: last for meter, last in state.meters.items() if meter in remaining}
    state.is_open, state.fed_until = False, 0
    households.save(database, name, state)
