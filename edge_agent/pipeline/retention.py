"""What the gateway deletes: readings and results that are past keeping, erased occupants, and stray meters.

Every age here is time that was seen to pass, so no setting of the clock can make anything older.
"""

from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple

from edge_agent.analysis.intervals import LONGEST_SPAN_S, interval_end, interval_start
from edge_agent.analysis.local_time import DAY_S
from edge_agent.config import Config
from edge_agent.household_state import HouseholdState
from edge_agent.pipeline.household import HouseholdProcessor
from edge_agent.storage import households, outbox, readings, results
from edge_agent.storage.database import Database
from wattsift_proto.contract.documents import INTERVAL_S

# With a cloud, confirmed results are kept only to be sent again. Alone, they are the only record there is.
KEEP_RESULTS_DAYS, KEEP_RESULTS_ALONE_DAYS = 30, 730
# This is enough to warm the disaggregator after a restart.
KEEP_WHEN_FULL_S = 6 * 3_600
# A meter that was heard for less than the first of these is a stray, such as a device that makes up a new id.
STRAY_S, FORGET_STRAY_S, FORGET_STRAY_WHEN_FULL_S = 600, 30 * DAY_S, 3_600

TimeAgo = Callable[[float], float]
"""Gives the time since which that many seconds have been seen to pass."""


class GatewayRetention(NamedTuple):
    """How long things are kept, in seconds."""

    readings_s: float
    results_s: float
    longest_s: float  # for what is spared the others, because it may yet be needed
    keep_unsent: bool

    @classmethod
    def of(cls, config: Config, fleet_keep_days: int | None) -> "GatewayRetention":
        """Return the gateway's own settings, cut down to the fleet's retention."""
        settings, has_cloud = config.storage, config.cloud is not None
        results_days = settings.keep_results_days or (KEEP_RESULTS_DAYS if has_cloud else KEEP_RESULTS_ALONE_DAYS)
        limit_s = (fleet_keep_days or inf) * DAY_S
        readings_s, results_s = settings.keep_readings_days * DAY_S, results_days * DAY_S
        return cls(min(readings_s, limit_s), min(results_s, limit_s), min(LONGEST_SPAN_S, limit_s), has_cloud)


def prune(database: Database, homes: Iterable[HouseholdProcessor], keep: GatewayRetention, time_ago: TimeAgo) -> None:
    """Delete the readings, results and notices that are past keeping."""
    readings_before, results_before, oldest = map(time_ago, keep[:3])
    meters, unowned = [], set(results.households(database))
    for home in homes:
        meters += home.meters
        unowned.discard(home.name)
        for history in home.histories(database):
            history.prune(_prune_before(home.state, history.meter, readings_before, keep.readings_s))
        for history in home.plugs.histories(database, home.state):
            history.prune(readings_before)
        # A late reading revises a result from the stored one. A meter that is silent may yet revise all since its last.
        held_from = min((readings.first_time(database, meter) for meter in home.meters), default=inf)
        before = inf if held_from == inf else interval_start(max(held_from, oldest))
        pruned_until = results.prune(database, home.name, results_before, before, keep_unsent=keep.keep_unsent)
        if home.meters and home.state.marks.frozen_until < pruned_until > held_from:
            home.state.marks.froze(pruned_until)
            home.save(database)
        _prune_former_wirings(database, home)
    for name in unowned:
        results.prune(database, name, results_before, inf, keep_unsent=keep.keep_unsent)
    readings.delete_others(database, meters, readings_before)
    outbox.prune_notices(database, results_before, keep_unsent=keep.keep_unsent)


def free_disk_space(database: Database, homes: Iterable[HouseholdProcessor]) -> None:
    """On a full disk, delete raw readings whose results are closed, since they are the least valuable."""
    for home in homes:
        for meter, last in home.state.meters.items():
            before = min(last.time - KEEP_WHEN_FULL_S, home.state.marks.derive_from)
            readings.delete_whole_chunks(database, meter, before)
        for use in home.state.plug_uses:
            readings.delete_whole_chunks(database, use.meter, use.until - KEEP_WHEN_FULL_S)


def expired(
    database: Database, unlisted: Iterable[HouseholdProcessor], time_ago: TimeAgo, *, is_full: bool
) -> list[HouseholdProcessor]:
    """Return the households to forget. A real one is waited for as long as its register could still be used."""
    found = []
    for home in unlisted:
        state, marks = home.state, home.state.marks
        is_stray = marks.stored_until - (state.first_reading or inf) < STRAY_S
        if not home.meters:  # An erasure must be able to find its results, and a correction of the clock its readings.
            patience_s = inf if results.first(database, home.name) < inf or state.former_wirings else 0
        elif is_stray and is_full:
            patience_s = FORGET_STRAY_WHEN_FULL_S
        else:
            patience_s = FORGET_STRAY_S if is_stray or is_full else LONGEST_SPAN_S
        last_heard = max([marks.stored_until, *(last.stored_at for last in state.meters.values())])
        if last_heard < time_ago(patience_s) and not (marks.is_open or home.silence.has_readings):
            found.append(home)
    return found


def forget(database: Database, home: HouseholdProcessor) -> None:
    """Delete a household's state and readings. Its results stay until their retention ends."""
    households.delete(database, home.name)
    for meter in home.meters:
        readings.replace(database, meter, -inf, inf, [])


def erase(database: Database, home: HouseholdProcessor, since: int, until: int, now: float) -> None:
    """Delete all that is kept of an occupant, and see that nothing of that time is stored or derived again."""
    results.erase(database, home.name, since, until)
    outbox.erase_notices(database, home.name, since, until)
    # The span is by the cloud's clock, which must not be able to stop the gateway's work for long.
    until = min(interval_end(until), interval_end(now) + INTERVAL_S)
    for history in (*home.histories(database), *home.plugs.histories(database, home.state)):
        history.delete_before(until)
    state = home.state
    state.erased_until = max(state.erased_until, until)
    state.meters = {meter: last for meter, last in state.meters.items() if last.time >= until}
    state.marks.froze(until)
    home.stream = None


def _prune_former_wirings(database: Database, home: HouseholdProcessor) -> None:
    kept = [
        wiring
        for wiring in home.state.former_wirings
        if any(readings.first_time(database, meter) <= booking.latest for meter, booking in wiring.bookings.items())
    ]
    if kept != home.state.former_wirings:
        home.state.former_wirings = kept
        home.save(database)


def _prune_before(state: HouseholdState, meter: str, usual: float, keep_s: float) -> float:
    """Spare what has yet to be derived, and count the age of a replay from its own last reading."""
    last = state.meters.get(meter)
    before = min(usual, last.time - keep_s) if last and last.stored_at > usual else usual
    return min(before, state.marks.derive_from) if state.marks.is_open else before
