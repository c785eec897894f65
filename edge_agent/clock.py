"""What time it is, on a machine whose clock may be wrong. A Raspberry Pi has no battery to keep its time.

The agent keeps its own time, as the monotonic clock plus an offset. The system's clock gives that offset after a boot,
and small corrections to it afterwards. When the system's clock leaps, the agent goes on by its own time and names the
dispute as a fault, so a clock that is wrong for a while changes nothing.

A dispute ends in a `Correction` if the new time has the better source, or lasts. The readings that were dated wrongly
are then moved. They are moved back only into time that nobody saw pass, so they never land on other readings.

    ...---- stretch ----]      gap: switched off, or a leap      [---- stretch ----> now
"""

import ctypes
import time
from collections.abc import Mapping
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import BaseModel, Field

from edge_agent.analysis.local_time import DAY_S

MINUTE_S, HOUR_S = 60, 3_600
# 2026-01-01. No Wattsift is older, so a clock that says so was never set.
EARLIEST_TIME = 1_767_225_600
# Unless NTP says so, a clock this far past the last known time is doubtful, and this far has gone wild.
LONG_ABSENCE_S, LONGEST_ABSENCE_S = 30 * DAY_S, 5 * 365 * DAY_S
# The agent follows a smaller step of the clock at once, since it misplaces next to nothing.
STEP_S = 120
# A crystal can drift this far in some months without NTP.
DRIFT_S = 900
# How long after a boot NTP is given to correct a plausible clock, and a doubtful one.
BOOT_WAIT_S, LONG_BOOT_WAIT_S = 600, HOUR_S
# A new time must last as long as the one before it did, within these bounds. One with a worse source needs the last.
LEAST_DISPUTE_S, LONGEST_DISPUTE_S, OUTRANKED_DISPUTE_S = HOUR_S, DAY_S, 7 * DAY_S
# Only a stretch this young is taken to have been wrong from its start by a small amount, or to have been slow.
YOUNG_S = 2 * DAY_S
# The first time that the gateway ever knew may have been wrong. After this long with NTP, it is no longer doubted.
FIRST_TIME_SETTLES_S = 7 * DAY_S
MAX_STRETCHES = 32
MARK_S = 300

_TIME_ERROR = 5  # what adjtimex(2) returns until the clock is synchronised
_TIMEX_BYTES = 512  # more than any struct timex; all zero, it changes nothing
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Clock(Protocol):
    boot_id: str

    def wall(self) -> float: ...

    def monotonic(self) -> float:
        """Return the seconds since the boot."""

    def is_synchronised(self) -> bool: ...


class SystemClock:
    wall = staticmethod(time.time)
    # Unlike `time.monotonic`, this goes on while the machine is suspended.
    monotonic = staticmethod(partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)))

    def __init__(self) -> None:
        self.boot_id = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else ""
        self._adjtimex = getattr(ctypes.CDLL(None), "adjtimex", None)

    def is_synchronised(self) -> bool:
        if self._adjtimex is None:
            return True  # This is not Linux, so it is a computer whose clock has a battery.
        return 0 <= int(self._adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))) < _TIME_ERROR


class TimeSource(IntEnum):
    """Where a time came from. The greater is the better."""

    ESTIMATE = 0  # the last known time, plus the time since the boot
    CLOCK = 1
    NTP = 2


class Stretch(BaseModel):
    """Time that was seen to pass without a break."""

    start: float
    gap_s: float  # since the stretch before it ended
    source: TimeSource
    moved_s: float = 0  # by corrections, so that a wrong one can be undone


class Dispute(BaseModel):
    since: float
    error_s: float  # the system's clock less the agent's time
    was_set: bool  # while the agent watched; otherwise the clock was like that after the boot


class ClockState(BaseModel):
    """What must outlive the process."""

    time: float = 0  # the last that was known
    boot_id: str | None = None
    offset: float | None = None
    stretches: list[Stretch] = Field(default_factory=list)
    dispute: Dispute | None = None
    # By boot, how long each lasted that never learnt the time, and later the offset that puts it just before the next.
    waited_s: dict[str, float] = Field(default_factory=dict)
    earlier_offsets: dict[str, float] = Field(default_factory=dict)


class Correction(NamedTuple):
    """Readings from `since` on are to move by `shift_s`, after which the time is `now`."""

    since: float
    shift_s: float | None  # None if they have nowhere to go
    now: float

    @property
    def wrong_from(self) -> float:
        """A reading from this time on cannot be right. Under a fast clock, a meter's own stamps may have been."""
        is_forwards = self.shift_s is not None and self.shift_s > 0
        return self.since if is_forwards else max(self.since, self.now + STEP_S)

    def right_time(self, time: float) -> float:
        return time if time < self.since else self.since if self.shift_s is None else time + self.shift_s


class AgentClock:
    def __init__(self, clock: Clock, mark: ClockState, newest_reading: float = 0) -> None:
        self._clock = clock
        self._mark = mark
        # The stored time is rounded down, and readings go on for a while after it is stored.
        mark.time = max(mark.time, min(newest_reading, mark.time + 3 * MARK_S) if mark.time else newest_reading)
        self._has_rebooted = mark.boot_id not in (None, clock.boot_id)
        self._started = clock.monotonic()
        is_lost = mark.offset is None or mark.offset + clock.monotonic() < mark.time - STEP_S
        if self._has_rebooted or is_lost or not clock.boot_id:
            mark.offset = mark.dispute = None
        self._first_offset = clock.wall() - clock.monotonic()
        self.fault: str | None = None

    @property
    def offset(self) -> float | None:
        """What to add to the monotonic clock to get the time, or None while the time is not known."""
        return self._mark.offset

    @property
    def earlier_offsets(self) -> Mapping[str, float]:
        """An estimate of the offset for each recent boot that ended before the time was known."""
        return self._mark.earlier_offsets

    @property
    def is_certain(self) -> bool:
        """Whether NTP agrees with the agent's time."""
        return self.offset is not None and self._mark.dispute is None and self._clock.is_synchronised()

    def now(self) -> float:
        """Return the time, or the last that was known."""
        return self._mark.time if self.offset is None else self.offset + self._clock.monotonic()

    def time_ago(self, seconds: float) -> float:
        """Return the time since which that many seconds have been seen to pass."""
        until = self.now()
        for stretch in reversed(self._mark.stretches):
            if seconds <= until - stretch.start:
                break
            seconds, until = seconds - (until - stretch.start), stretch.start - stretch.gap_s
        return until - seconds

    def mark(self) -> ClockState:
        """Return what to store. It is rounded, so that storing it seldom changes a page."""
        offset = None if self.offset is None else round(self.offset)
        return self._mark.model_copy(update={"time": self.now() // MARK_S * MARK_S, "offset": offset}, deep=True)

    def check(self) -> None:
        """Compare the system's clock with the agent's time, and set `offset` and `fault`."""
        wall, uptime, mark = self._clock.wall(), self._clock.monotonic(), self._mark
        if mark.offset is None:
            self._begin(wall, uptime)
        if mark.offset is None:
            return
        error_s = wall - uptime - mark.offset
        if abs(error_s) <= STEP_S:
            mark.offset, mark.dispute, self.fault = wall - uptime, None, None
            if mark.stretches[-1].source < TimeSource.NTP and self._clock.is_synchronised():
                mark.stretches[-1].source = TimeSource.NTP
            return
        if mark.dispute is None or abs(error_s - mark.dispute.error_s) > STEP_S:
            was_set = abs(wall - uptime - self._first_offset) > STEP_S or not self._has_rebooted
            mark.dispute = Dispute(since=self.now(), error_s=round(error_s), was_set=was_set)
        self.fault = (
            f"The gateway's clock is {_in_words(mark.dispute.error_s)} the time that the agent has kept. "
            "Readings are dated by the agent's time; set the clock or let NTP through."
        )

    def correction(self) -> tuple[Correction, ClockState] | None:
        """If the system's clock has won a dispute, return what to do, and the mark to store with it and `accept`."""
        dispute, now = self._mark.dispute, self.now()
        if dispute is None or clock_fault(now + dispute.error_s):
            return None
        shift_s = self._clock.wall() - now
        source = TimeSource.NTP if self._clock.is_synchronised() else TimeSource.CLOCK
        if source < TimeSource.NTP and (shift_s > LONGEST_ABSENCE_S or not dispute.was_set):
            return None
        stretches = self._mark.stretches
        first = self._slow_since(shift_s, source) if shift_s > 0 else self._room_for(-shift_s)
        if first is None and (first := self._last_of_leaps(-shift_s)) is not None:
            shift_s = -stretches[first].gap_s
        if first is None and shift_s < -DRIFT_S:
            return None
        doubted = stretches[-1:] if first is None else stretches[first:]
        if now - dispute.since < _patience_s(doubted, source, dispute.since, is_undoing=first is not None):
            return None

        mark = self.mark()
        mark.offset, mark.time, mark.dispute = now + shift_s - self._clock.monotonic(), now + shift_s, None
        if abs(dispute.error_s - shift_s) > 2 * STEP_S:  # The dispute goes on, about the leap before this one.
            mark.dispute = Dispute(since=dispute.since + shift_s, error_s=dispute.error_s - shift_s, was_set=True)
        if first is not None:
            since = stretches[first].start
            mark.stretches[first].gap_s = max(stretches[first].gap_s + shift_s, 0)
            mark.stretches[first].moved_s += shift_s
            for stretch in mark.stretches[first:]:
                stretch.start += shift_s
            mark.stretches[-1].source = mark.stretches[-1].source if mark.dispute else source
        elif shift_s > 0:
            # No reading moves. A meter with right stamps goes on from its last ones, which must not be in its future.
            since = now + STEP_S
            _add_stretch(mark, Stretch(start=mark.time, gap_s=shift_s, source=source))
        else:
            return Correction(mark.time, None, mark.time), mark
        return Correction(since, shift_s, mark.time), mark

    def accept(self, mark: ClockState) -> None:
        self._mark, self.fault = mark, None

    def _begin(self, wall: float, uptime: float) -> None:
        """Choose the offset after a boot, or say why readings must wait for it."""
        mark, known, is_synchronised = self._mark, self._mark.time, self._clock.is_synchronised()
        earlier = {boot: seconds for boot, seconds in mark.waited_s.items() if boot != self._clock.boot_id}
        seen_s = uptime + sum(earlier.values()) if self._has_rebooted else 0
        if wall >= known - STEP_S and (is_synchronised or self._started > LONG_BOOT_WAIT_S):
            seen_s = min(seen_s, max(wall - known, 0))  # The data folder may have come from another machine.
        gap_s = wall - seen_s - known
        is_wild = gap_s > LONGEST_ABSENCE_S and not is_synchronised
        is_wrong = wall < EARLIEST_TIME or (known > 0 and (gap_s < -STEP_S or is_wild))
        if self._must_wait(wall, uptime, gap_s, is_wrong=is_wrong):
            self.fault = clock_fault(wall) or _why_readings_wait(wall, known, is_wrong=is_wrong)
            mark.waited_s[self._clock.boot_id] = uptime // MINUTE_S * MINUTE_S + MINUTE_S
            return

        mark.boot_id, mark.offset = self._clock.boot_id, (known + seen_s if is_wrong else wall) - uptime
        ends, mark.waited_s, mark.earlier_offsets = mark.offset, {}, {}
        for boot in reversed(earlier):
            ends = mark.earlier_offsets[boot] = ends - earlier[boot]
        start = max(mark.offset + uptime - seen_s, known + 1e-3)
        source = TimeSource.ESTIMATE if is_wrong else TimeSource.CLOCK
        _add_stretch(mark, Stretch(start=start, gap_s=0 if is_wrong else max(gap_s, 0), source=source))

    def _must_wait(self, wall: float, uptime: float, gap_s: float, *, is_wrong: bool) -> bool:
        """Return whether to give NTP more time. With no known time to go on from, a wrong clock is waited out."""
        if not self._mark.time:
            return is_wrong
        was_set = abs(wall - uptime - self._first_offset) > STEP_S
        is_vouched_for = (self._clock.is_synchronised() and wall >= EARLIEST_TIME) or (was_set and not is_wrong)
        wait_s = LONG_BOOT_WAIT_S if is_wrong or gap_s > LONG_ABSENCE_S else BOOT_WAIT_S
        return self._has_rebooted and not is_vouched_for and uptime < wait_s

    def _slow_since(self, slow_s: float, source: TimeSource) -> int | None:
        """Return the first stretch that has been slow by this much, or None if none is known to have been."""
        stretches = self._mark.stretches
        for index, stretch in enumerate(stretches):
            if abs(stretch.moved_s + slow_s) <= STEP_S:
                return index
        last = stretches[-1]
        is_young = self.now() - last.start <= YOUNG_S or last.source == TimeSource.ESTIMATE
        return len(stretches) - 1 if last.source < source and is_young else None

    def _room_for(self, fast_s: float) -> int | None:
        """Return the latest stretch that follows a gap this long, and so can have been fast by this much."""
        stretches, now = self._mark.stretches, self.now()
        for index, stretch in reversed(list(enumerate(stretches))):
            age_s, is_first_ever = now - stretch.start, stretch.gap_s >= EARLIEST_TIME / 2
            if fast_s <= DRIFT_S and age_s > YOUNG_S:
                return None
            if is_first_ever and age_s > FIRST_TIME_SETTLES_S and any(s.source == TimeSource.NTP for s in stretches):
                return None
            if stretch.gap_s >= fast_s - STEP_S:
                return index
        return None

    def _last_of_leaps(self, fast_s: float) -> int | None:
        """Return the stretch after the latest gap, if only several gaps together have room for being this fast."""
        gaps = {index: each.gap_s for index, each in enumerate(self._mark.stretches) if index and each.gap_s > STEP_S}
        return max(gaps) if fast_s > DRIFT_S and sum(gaps.values()) >= fast_s - STEP_S else None


def clock_fault(wall: float) -> str | None:
    """Return a fault if no clock that had ever been set could show this time."""
    if wall >= EARLIEST_TIME:
        return None
    return f"The gateway's clock says {time.gmtime(wall).tm_year}. Set it or let NTP through; readings wait meanwhile."


def _patience_s(doubted: list[Stretch], source: TimeSource, disputed_since: float, *, is_undoing: bool) -> float:
    """Return how long a new time must last before it displaces that of the doubted stretches."""
    best = max(stretch.source for stretch in doubted)
    if source > best:
        return 0
    if source < best:
        return OUTRANKED_DISPUTE_S
    least_s = BOOT_WAIT_S if is_undoing else LEAST_DISPUTE_S
    return min(max(disputed_since - doubted[0].start, least_s), LONGEST_DISPUTE_S)


def _add_stretch(mark: ClockState, stretch: Stretch) -> None:
    """Append a stretch. Past the limit the shortest gap joins the next, so things seem younger, which is safe."""
    stretches = mark.stretches
    stretches.append(stretch)
    if len(stretches) > MAX_STRETCHES:
        index = min(range(1, len(stretches) - 1), key=lambda index: stretches[index].gap_s)
        dropped = stretches.pop(index)
        stretches[index].gap_s += dropped.gap_s
        stretches[index - 1].source = max(stretches[index - 1].source, dropped.source)


def _why_readings_wait(wall: float, known: float, *, is_wrong: bool) -> str:
    if not is_wrong:
        return "The gateway's clock has not been synchronised since it booted; readings wait for NTP."
    last = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(known))
    moved = "leapt ahead" if wall > known + LONG_ABSENCE_S else "went back"
    return f"The gateway's clock {moved} from {last}. Set it or let NTP through; readings wait meanwhile."


def _in_words(error_s: float) -> str:
    size = f"{abs(error_s) / DAY_S:,.0f} days" if abs(error_s) >= 2 * DAY_S else f"{abs(error_s) / 60:,.0f} minutes"
    return f"{size} {'ahead of' if error_s > 0 else 'behind'}"
