"""Following a correction of the gateway's clock: the readings that it dated get their right times, and results follow.

Results at the wrong times are deleted. Those that the cloud may hold become zeros instead, which replace them there.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from edge_agent.analysis.intervals import Floats, interval_start
from edge_agent.analysis.local_time import DAY_S
from edge_agent.clock import STEP_S, Correction
from edge_agent.household_state import Handover, HouseholdState, LastReading
from edge_agent.pipeline.energies import AMOUNTS, add_amounts, amounts, earlier_parts, with_earlier_part
from edge_agent.pipeline.household import HouseholdProcessor, Revision
from edge_agent.pipeline.meter_history import MeterHistory
from edge_agent.pipeline.scoring import Scoring
from edge_agent.storage import outbox, results
from edge_agent.storage.database import REJECTED, Database
from edge_agent.storage.results import Delivery, Result
from wattsift_proto.contract.documents import INTERVAL_S
from wattsift_proto.contract.limits import MAX_AHEAD_S
from wattsift_proto.contract.messages import NoAppliances

# This is more than a result is ever revised.
REVISIONS_SKIPPED = 10_000


def redate(
    database: Database, home: HouseholdProcessor, scoring: Scoring, correction: Correction, missed: Sequence[Result]
) -> None:
    """Move a household's readings as the correction says, withdraw their results, and leave it dirty.

    `missed` is what its former meters add across the leap.
    """
    (since, shift_s, now), state, histories = correction, home.state, home.histories(database)
    wrong_from = correction.wrong_from
    wrong = [
        each
        for each in histories
        if each.end.latest >= wrong_from or _kept_the_wrong_time(state.meters.get(each.meter), correction)
    ]
    if not wrong and state.marks.stored_until < wrong_from:
        return
    first = interval_start(since)
    whole_from = max([state.marks.frozen_until, *(history.whole_from(first) for history in wrong)])
    # Results whose readings are gone can only move as they are, and so by whole intervals.
    carries_results = shift_s is not None and whole_from > first and bool(wrong)
    if shift_s is not None and carries_results:
        shift_s = interval_start(shift_s)
    _move_handovers(state, {each.meter: each.last_before(since) for each in wrong}, since, wrong_from, shift_s)
    moves = [history.move(since, shift_s) for history in wrong]
    if shift_s is None:
        database.count({f"{REJECTED}clock_wrong": sum(count for _, count in moves)})
    changed_from = interval_start(
        min([now, *(affects_from for affects_from, _ in moves), *(each.start for each in missed)])
    )
    # What earlier meters gave has no readings behind it either.
    has_earlier = shift_s is not None and state.rewired_until > (since if wrong else wrong_from)
    whole_shift_s = interval_start(shift_s or 0)
    if carries_results or has_earlier:
        changed_from = min(changed_from, first, first + whole_shift_s)

    if carries_results or abs(whole_shift_s) > DAY_S:  # Then results that the cloud took may have been pruned here.
        state.misdated_until, state.first_revision = int(now) + MAX_AHEAD_S, state.first_revision + REVISIONS_SKIPPED

    if carries_results:
        withdrawn_from, frozen_until, right_until = changed_from, whole_from + whole_shift_s, -inf
    else:
        frozen_until, right_until = min(state.marks.frozen_until, interval_start(now)), now
        withdrawn_from = max([changed_from, frozen_until, *(each.whole_from(changed_from) for each in histories)])
    withdrawn = _withdraw(database, home, scoring, withdrawn_from, now)
    kept = [each for each in withdrawn if carries_results and each.start < whole_from]
    kept += [each for each in earlier_parts(state, withdrawn[len(kept) :]) if has_earlier or each.start <= now]
    by_s = whole_shift_s if carries_results or has_earlier else 0
    kept_until = _put_back(database, home, [*missed, *_moved(kept, first, by_s, right_until)], now)
    state.rewired_until = max(min(state.rewired_until, withdrawn_from), kept_until)

    for history in wrong:
        last = state.meters.pop(history.meter, None)
        home.note_last_reading(history, min(last.stored_at + (shift_s or 0), now) if last and last.stored_at else now)
    state.marks.redated(changed_from, frozen_until, max((last.time for last in state.meters.values()), default=0))
    if not home.meters:
        state.marks.reached(max((handover.latest for handover in state.handovers.values()), default=0))
        state.marks.derived(max(frozen_until, state.rewired_until), 0, silent=True)
    state.moved_in = min(state.moved_in, state.marks.closed_until) if state.moved_in >= since else state.moved_in
    if state.live_until is not None and state.live_until >= since:
        state.live_until = int(since if shift_s is None else state.live_until + shift_s)
    state.first_reading = min(state.first_reading or inf, changed_from)
    home.stream = None
    scoring.rewind(home, changed_from)
    home.restart_buffers()
    home.save(database)


def redate_plugs_and_former_meters(
    database: Database, home: HouseholdProcessor, correction: Correction, moved: set[str]
) -> None:
    """Move their readings too, which would otherwise stay in the future and outlast their retention.

    Several households may have had one of them, so those that are among `moved` are left, and the others join them.
    """
    if not (home.state.plug_uses or home.state.former_wirings):
        return

    def move_once(history: MeterHistory, since: float) -> None:
        if history.meter not in moved and history.end.latest >= correction.wrong_from:
            history.move(since, correction.shift_s)
            moved.add(history.meter)

    for history in home.plugs.histories(database, home.state):
        move_once(history, correction.since)
    for use in home.state.plug_uses:
        if use.meter in moved:
            use.since, use.until = correction.right_time(use.since), correction.right_time(use.until)
    for meter, booking in (each for wiring in home.state.former_wirings for each in wiring.bookings.items()):
        if booking.latest >= correction.wrong_from:
            # Where readings have nowhere to go, a former meter's results stay up to now, and so must its readings.
            since = correction.wrong_from if correction.shift_s is None else correction.since
            move_once(home.history(database, meter), since)
            booking.after, booking.latest = correction.right_time(booking.after), correction.right_time(booking.latest)
    home.save(database)


def _kept_the_wrong_time(last: LastReading | None, correction: Correction) -> bool:
    """Return whether a meter with nothing in the future was dated by a fast clock all the same, and then fell silent.

    One whose own stamps were right lagged behind that clock by all of its error, and needs no correction.
    """
    if last is None or correction.shift_s is None or not last.stored_at:
        return False
    return last.time >= correction.since and last.stored_at - last.time < -correction.shift_s - STEP_S


def _move_handovers(
    state: HouseholdState, staying: dict[str, float], since: float, wrong_from: float, shift_s: float | None
) -> None:
    """Move each handover with its reading, but never to before the meter's last reading that had the right time."""
    for meter, (latest, placed_until) in state.handovers.items():
        if latest >= (since if meter in staying else wrong_from):
            by_s = max(since - latest if shift_s is None else shift_s, staying.get(meter, -inf) - latest)
            state.handovers[meter] = Handover(latest + by_s, placed_until + by_s * (placed_until >= since))


def _withdraw(database: Database, home: HouseholdProcessor, scoring: Scoring, since: int, now: float) -> list[Result]:
    """Take the results from `since` on out of the totals, the profile and the table, and return them."""
    found = results.between(database, home.name, since)
    closed = [each for each in found if each.delivery != Delivery.OPEN]
    scoring.remove_from_profile(database, home, closed)
    home.add_to_totals([(Result(home.name, old.start), old) for old in closed])
    results.discard(database, found)
    taken_until = min(outbox.offered_until(database), now + MAX_AHEAD_S)
    zeros = [
        Result(
            home.name,
            old.start,
            coverage_s=old.coverage_s,
            no_appliances=NoAppliances.NO_POWER,
            revision=old.revision + 1,
            delivery=Delivery.WAITING,
            changed=int(now),
        )
        for old in closed
        if old.delivery == Delivery.CONFIRMED or old.start < taken_until
    ]
    results.save(database, zeros)
    return found


def _moved(found: list[Result], since: int, shift_s: int, right_until: float) -> Iterator[Result]:
    """Yield the results that have energy, at their right times.

    What a register spread over the leap joins the first of them. Before the leap, those up to `right_until` stay, since
    a meter's own stamps may have dated them.
    """
    for old in filter(_has_energy, found):
        if old.start >= since:
            yield replace(old, start=old.start + shift_s)
        else:
            yield old if old.start <= max(right_until, since + shift_s) else replace(old, start=since + shift_s)


def _put_back(database: Database, home: HouseholdProcessor, parts: list[Result], now: float) -> int:
    """Write what has no readings behind it, adding up the parts of one interval, and return where the last ends."""
    if not parts:
        return 0
    totals: dict[int, Floats] = defaultdict(lambda: np.zeros(len(AMOUNTS)))
    for part in parts:
        totals[part.start] += amounts(part)
    sources = {part.start: part for part in parts}
    present = {each.start: each for each in results.between(database, home.name, min(totals))}
    revisions: list[Revision] = []
    for new in add_amounts(home.name, [], {start: total.tolist() for start, total in totals.items()}):
        source, there = sources[new.start], present.get(new.start)
        # One that has energy was not withdrawn, since some meter's readings of that time are gone.
        kept = there if there and _has_energy(there) else None
        if kept:
            new = with_earlier_part(home.state, kept, amounts(new))
        else:
            new.set_appliances(source.model, source.estimated_wh)
            new.no_appliances = source.no_appliances
        new.delivery, new.changed = Delivery.WAITING, int(now)
        new.revision = there.revision + 1 if there else home.state.revision_of_new(new.start)
        new.coverage_s = max(new.coverage_s, there.coverage_s if there else 0)
        revisions.append((new, kept))
    results.save(database, [new for new, _ in revisions])
    home.add_to_totals(revisions)
    return max(totals) + INTERVAL_S


def _has_energy(result: Result) -> bool:
    """Return False for the zero that stands for a withdrawn result."""
    return bool(result.known_s or result.import_wh or result.export_wh)
