"""One meter's stored readings, for the length of one transaction: change them, and read back what follows."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

import numpy as np

from edge_agent.analysis import intervals
from edge_agent.analysis.intervals import COLUMNS, IMPORT, POWER, TIME, Floats, MeterIntegrator, Spans
from edge_agent.analysis.local_time import DAY_S
from edge_agent.analysis.nilm.pace import Pace, meter_pace
from edge_agent.analysis.registers import UNDATED
from edge_agent.analysis.rules import LONGEST_NIGHT_S, SHORTEST_NIGHT_S
from edge_agent.household_state import Handover
from edge_agent.meters.readings import Traits
from edge_agent.storage import readings
from edge_agent.storage.database import Database
from edge_agent.storage.readings import ReadingChunk

# A chunk shorter than the first is rewritten with what follows, so that a slow meter does not make a row of each value.
SHORT_CHUNK, LONG_CHUNK = 256, 4_096
# A register's step must be this large to count as too steep, since one that shows whole kWh moves in jumps.
LEAST_OVERLOAD_KWH = 1

_NO_ROWS = np.empty((0, COLUMNS))


class StoreResult(NamedTuple):
    new: int = 0
    too_old: int = 0
    affects_from: float = inf  # the earliest time whose energy may have changed
    power_from: float = inf  # the earliest new power
    overloads: Floats = _NO_ROWS[:, :2]  # the time and the kWh of each step of a register that is beyond `max_kw`


class Rise(NamedTuple):
    """Energy that flowed at some time between two readings."""

    since: float
    until: float
    wh: Floats  # import and export


class MeterHistory:
    def __init__(self, database: Database, meter: str, traits: Traits, waiting: Floats | None = None) -> None:
        """`waiting` has readings that are not stored yet. Only `power` and what follows from it take them in."""
        self._waiting = _NO_ROWS if waiting is None else waiting[intervals.has_dated_power(waiting)]
        self.meter = meter
        self.traits = traits
        self._database = database
        self._chunks: list[ReadingChunk] = []
        self._loaded_from = inf
        self._end: MeterIntegrator | None = None

    @property
    def end(self) -> MeterIntegrator:
        """The track after the last reading."""
        if self._end is None:
            last = self._since(np.finfo(float).max)
            self._end = self._track(last)
            self._end.advance(_rows(last))
        return self._end

    @property
    def has_power(self) -> bool:
        """Whether the meter has ever given a power."""
        return len(self._waiting) > 0 or not np.isnan(self.end.power_time)

    def pace(self, times: Floats) -> Pace:
        """Return the meter's pace, given the times of some of its powers."""
        return meter_pace(times) if self.traits.hold_s is None else Pace(1, self.traits.hold_s, on_change=True)

    def repeat_power(self, heard_since: float, until: float) -> StoreResult:
        """Record that a power which is reported on change still stands, if no report can have been missed."""
        hold_s, end = self.traits.hold_s, self.end
        if not (hold_s and np.isfinite(end.watts) and end.power_time + hold_s > heard_since):
            return StoreResult()
        times = np.arange(end.power_time + hold_s / 2, until, hold_s / 2)
        if not len(times):
            return StoreResult()
        repeats = self.store(np.array([(time, end.watts, np.nan, np.nan) for time in times]))
        return StoreResult(affects_from=repeats.affects_from)

    def store(self, rows: Floats) -> StoreResult:
        """Store readings that came in any order. Duplicates change nothing."""
        chunks, old, merged, too_old = self._merge(rows)
        same = _common_rows(old, merged)
        if same == len(merged):
            return StoreResult(too_old=too_old)

        track = self._track(chunks)
        track.advance(old[:same])
        state = track.state()
        if same == len(old) and chunks and len(chunks[-1].rows) >= SHORT_CHUNK:
            self._rewrite(merged[same, TIME], merged[same:], state)
        else:
            self._rewrite(merged[0, TIME], merged, self._track(chunks).state())
        had_power = old[same:][intervals.has_dated_power(old[same:]), TIME]
        has_power = merged[same:][intervals.has_dated_power(merged[same:]), TIME]
        overloads = _overloads(merged, self.traits.max_kw)
        return StoreResult(
            new=count_readings(merged[same:]) - count_readings(old[same:]),
            too_old=too_old,
            affects_from=self._earliest_affected(state, old[same:], merged[same:]),
            power_from=float(np.setdiff1d(has_power, had_power, assume_unique=True).min(initial=inf)),
            overloads=overloads[~np.isin(overloads[:, 0], old[:, TIME])] if len(overloads) else overloads,
        )

    def move(self, since: float, shift_s: float | None) -> tuple[float, int]:
        """Add `shift_s` to the times from `since` on, or with None delete those readings.

        Return the earliest time whose energy may have changed, and how many readings were there.
        """
        chunks = self._since(min(since, since + (shift_s or 0)))
        old, before = _rows(chunks), self._track(chunks)
        if before.latest >= since:  # What it remembers of the pruned readings has the wrong times too.
            if shift_s is None:
                before = MeterIntegrator(*self.traits)
            else:
                before.move(since, shift_s)
        is_moved = old[:, TIME] >= since
        moved = _NO_ROWS if shift_s is None else old[is_moved] + np.array([shift_s, 0, 0, 0])
        new = intervals.merge_readings(np.concatenate([old[~is_moved], moved[~(moved[:, TIME] <= before.latest)]]))
        same = min(_common_rows(*sorted((old, new), key=len)), int((~is_moved).sum()))
        self._rewrite(min(old[0, TIME], new[:, TIME].min(initial=inf)), new, before.state())
        before.advance(old[:same])
        return self._earliest_affected(before.state(), old[same:], new[same:]), count_readings(old[is_moved])

    def gain_from_move(self, since: float, shift_s: float, after: float, latest: float) -> Rise | None:
        """Return how much more the readings from `after` up to `latest` would give after such a `move`, if it is known.

        They need not span the leap, since a register whose step was rejected is doubted for its next step too.
        """
        last_right = self.last_before(since)
        rows = _rows(chunks := self._since(last_right))
        right, wrong = rows[rows[:, TIME] < since], rows[rows[:, TIME] >= since]
        begins, ends = last_right if after < since else after + shift_s, wrong[wrong[:, TIME] > after, TIME] + shift_s
        if not (len(right) and len(ends) and ends[0] > begins):
            return None

        def total_wh(until: float, by_s: float) -> Floats:
            moved = wrong[wrong[:, TIME] <= until] + np.array([by_s, 0, 0, 0])
            chunk = ReadingChunk(chunks[0].track_state, np.concatenate([right, moved]))
            spans = self._spans([chunk], chunk.last, silent=True)
            # How long the last power stood was settled by the handover, and the next household has counted the rest.
            found = intervals.energies(spans._replace(power=spans.power[spans.power[:, 1] <= chunk.last]), 0)
            return np.array([found.import_wh.sum(), found.export_wh.sum()])

        should_wh, was_wh = (total_wh(latest, by_s) - total_wh(after, by_s) for by_s in (shift_s, 0))
        return Rise(begins, ends[0], (should_wh - was_wh).round(3))

    def prune(self, before: float) -> None:
        """Delete the readings before that time, but for the interval of the last, whose energy may yet change.

        A chunk is rewritten only when a day or more of it can go, to spare the card.
        """
        readings.delete_whole_chunks(self._database, self.meter, before)
        if readings.first_time(self._database, self.meter) < before - DAY_S:
            times = readings.load(self._database, self.meter, before, np.nextafter(before, inf))[-1].rows[:, TIME]
            self.delete_before(intervals.interval_start(times[times <= before][-1]))

    def delete_before(self, time: float) -> None:
        """Delete the readings before that time. What they imply for the later ones is remembered."""
        chunks = readings.load(self._database, self.meter, time, time)
        if not chunks:
            return
        track, rows = self._track(chunks), chunks[-1].rows
        track.advance(rows[rows[:, TIME] < time])
        kept = rows[rows[:, TIME] >= time]
        readings.replace(
            self._database, self.meter, -inf, time, [ReadingChunk(track.state(), kept)] if len(kept) else []
        )
        self._chunks, self._loaded_from, self._end = [], inf, None

    def count_new(self, rows: Floats) -> int:
        """Return how many of these readings `store` would add."""
        _, old, merged, _ = self._merge(rows)
        return count_readings(merged) - count_readings(old)

    def whole_from(self, since: int) -> int:
        """Return `since`, or the first boundary after it from which no reading has been pruned."""
        pruned_until = self._track(self._since(since)).latest
        return intervals.interval_end(pruned_until) if pruned_until > since else since

    def spans(self, since: int, horizon: float, *, silent: bool) -> Spans:
        """Return all the spans that are needed for the energies from `since` on."""
        chunks = self._since(since)
        spans = self._spans(chunks, horizon, silent)
        earliest = _earliest(intervals.register_spans(spans, since))
        if chunks and earliest < chunks[0].first and not np.isnan(self._track(chunks).power_time):
            spans = self._spans(self._since(earliest), horizon, silent)
        return spans

    def last_before(self, time: float) -> float:
        """Return the time of the last stored reading before that one, or minus infinity."""
        times = _rows(self._since(time - 1e-3))[:, TIME]
        return float(times[times < time].max(initial=-inf))

    def unconfirmed_from(self) -> float:
        """Return where a register's step begins that waits to be confirmed, or infinity if none does."""
        return _earliest(intervals.register_spans(self._last_spans(self.end.latest), 0))

    def handover(self, horizon: float) -> Handover | None:
        """Return how far the energy reaches if the meter falls silent now, or None if it has no readings."""
        if np.isnan(latest := self.end.latest):
            return None
        dated = self._since(np.finfo(float).max)[-1].rows
        dated = dated[dated[:, POWER] != UNDATED, TIME]
        held_until = self._last_spans(horizon).power[:, 1]
        return Handover(latest, max([*dated[-1:], *held_until], default=latest))

    def power(self, since: float) -> tuple[Floats, Floats]:
        """Return times and watts, beginning no later than the last power before `since`."""
        chunks = self._since(since)
        rows, before = _rows(chunks), self._track(chunks)
        rows = rows[intervals.has_dated_power(rows)]
        if len(self._waiting):
            rows = intervals.merge_readings(np.concatenate([rows, self._waiting]))
            rows = rows[~(rows[:, TIME] <= before.power_time)]
        if np.isnan(before.power_time):
            return rows[:, TIME], rows[:, POWER]
        return np.append(before.power_time, rows[:, TIME]), np.append(before.watts, rows[:, POWER])

    def generation(self, since: float, until: float) -> tuple[Floats, Floats]:
        """Return an inverter's power as `power` does, with the day before any silence that may outlast its night."""
        times, watts = self.power(since)
        if (np.diff(times[np.isfinite(watts)], append=until) >= SHORTEST_NIGHT_S).any() or np.isinf(watts[:1]).any():
            return self.power(since - 2 * LONGEST_NIGHT_S)
        return times, watts

    def _merge(self, rows: Floats) -> tuple[list[ReadingChunk], Floats, Floats, int]:
        """The chunks that these rows touch, their rows before and after, and how many are too old to be placed."""
        chunks = self._since(rows[:, TIME].min())
        too_old = rows[:, TIME] <= self._track(chunks).latest  # whether these are duplicates can no longer be told
        old = _rows(chunks)
        return chunks, old, intervals.merge_readings(np.concatenate([old, rows[~too_old]])), int(too_old.sum())

    def _since(self, time: float) -> list[ReadingChunk]:
        """From the last chunk that begins by `time`. Each is read from the database once."""
        if time < self._loaded_from:
            self._chunks[:0] = readings.load(self._database, self.meter, time, self._loaded_from)
            self._loaded_from = self._chunks[0].first if self._chunks and self._chunks[0].first <= time else -inf
        return self._chunks[max(sum(chunk.first <= time for chunk in self._chunks) - 1, 0) :]

    def _track(self, chunks: list[ReadingChunk]) -> MeterIntegrator:
        """Return the integrator as it was before these chunks."""
        return MeterIntegrator(*self.traits, chunks[0].track_state if chunks else None)

    def _spans(self, chunks: list[ReadingChunk], horizon: float, silent: bool) -> Spans:
        track = self._track(chunks)
        return Spans.join([track.advance(_rows(chunks)), track.finish(horizon, silent=silent)])

    def _last_spans(self, horizon: float) -> Spans:
        return MeterIntegrator(*self.traits, self.end.state()).finish(horizon, silent=True)

    def _rewrite(self, since: float, rows: Floats, state: bytes) -> None:
        """Make these rows the meter's last, in the place of the chunks from `since` on."""
        track, chunks = MeterIntegrator(*self.traits, state), []
        for first in range(0, len(rows), LONG_CHUNK):
            chunks.append(ReadingChunk(track.state(), rows[first : first + LONG_CHUNK]))
            track.advance(chunks[-1].rows)
        readings.replace(self._database, self.meter, since, inf, chunks)
        self._chunks = [chunk for chunk in self._chunks if chunk.first < since] + chunks
        self._end = track

    def _earliest_affected(self, state: bytes, old: Floats, new: Floats) -> float:
        """Where the earliest span begins that these rows gave before, or give now."""
        earliest = float(min(old[:1, TIME].min(initial=inf), new[:1, TIME].min(initial=inf)))
        for rows in (old, new):
            track = MeterIntegrator(*self.traits, state)
            spans: list[Floats] = [*track.advance(rows)]
            if np.isfinite(new[:, IMPORT:]).any():
                # A register's step that was taken on trust in a silence may now be disproved.
                spans += intervals.register_spans(track.finish(earliest, silent=True), 0)
            earliest = min(earliest, _earliest(spans))
        return earliest


def count_readings(rows: Floats) -> int:
    """Count the distinct times among the rows, leaving out rows that only say that the power is unknown."""
    times = rows[np.isfinite(rows[:, POWER:]).any(axis=1), TIME]
    return len(times) if (times[1:] > times[:-1]).all() else len(np.unique(times))


def _overloads(rows: Floats, max_kw: float) -> Floats:
    """Return the time and the kWh of each rise of the import register that `max_kw` cannot explain."""
    times, kwh = rows[rows[:, IMPORT] > 0][:, [TIME, IMPORT]].T
    steps = np.diff(kwh)
    if not (steps >= LEAST_OVERLOAD_KWH).any():
        return _NO_ROWS[:, :2]
    # A register that stands still and then catches up had all that time, and one that recovers from a dip used nothing.
    rises = np.flatnonzero(kwh > np.maximum.accumulate(np.append(0, kwh[:-1])))
    times, steps = times[rises], np.diff(kwh[rises])
    is_steep = (steps >= LEAST_OVERLOAD_KWH) & (steps > max_kw * np.diff(times) / 3600)
    return np.column_stack([times[1:][is_steep], steps[is_steep]])


def _earliest(spans: Iterable[Floats]) -> float:
    return float(min(each[:, 0].min(initial=inf) for each in spans))


def _rows(chunks: list[ReadingChunk]) -> Floats:
    return np.concatenate([_NO_ROWS, *(chunk.rows for chunk in chunks)])


def _common_rows(old: Floats, merged: Floats) -> int:
    """How many rows at the start the merge left as they were."""
    head = merged[: len(old)]
    differs = ((old != head) & ~(np.isnan(old) & np.isnan(head))).any(axis=1)
    return int(differs.argmax()) if differs.any() else len(old)
