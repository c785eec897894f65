"""What became of each reading that reached the agent: whether the manual promises that it counts, and in its place.

Every exception to "nothing is lost" is made here, and each is one that docs/gateway.md states.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import inf

from benchmarks.fault_simulation.fakes import Clock, Time
from benchmarks.fault_simulation.model import INTERVAL_S
from benchmarks.fault_simulation.schedule import DAY_S, Dialect, Schedule
from benchmarks.fault_simulation.site import Device, Sent

# A reading is on the disk this soon, and a disk that was full is tried again this soon.
SAFE_AFTER_S, RETRY_S = 2, 60
# Once NTP has given the agent its time, a wrong clock must last this long to mislead it, with NTP and without.
MISLEADS_AFTER_S = {True: 600, False: 7 * DAY_S}
SMALL_STEP_S = 120
KEEP_READINGS_DAYS = 7


class Misled(Exception):
    """The agent has taken a time that the manual says it would not."""


@dataclass
class Receipt:
    """A message that the agent took."""

    sent: Sent
    time: float
    is_certain: bool


@dataclass
class Confusion:
    """A spell in which the agent's time was unknown or wrong. Afterwards its readings must be in their right places.

    That cannot be done exactly if it is `blurred`, though no register's step may be lost.
    """

    since: float
    until: float = inf
    was_wrong: bool = False
    was_fast: bool = False
    set_back_s: float = 0  # by NTP, which makes the agent move its earlier readings back too
    spans_a_boot: bool = False
    is_blurred: bool = False


class Fates:
    """The simulation tells this all that happens, and at the end it tells the model."""

    def __init__(self, schedule: Schedule, time: Time, server_clock: Clock) -> None:
        self.confusions: list[Confusion] = []
        # The agent and the server were ahead together. What the cloud took then keeps its date until that comes.
        self.shared_a_wrong_time = False
        # Each change of households: when it was, and the time of the newest reading that each meter had given.
        self.rewirings: list[tuple[float, dict[Device, float]]] = []
        self._time, self._start, self._server_clock = time, schedule.start, server_clock
        self._keep_readings_s = (schedule.keep_readings_days or KEEP_READINGS_DAYS) * DAY_S
        self._receipts: list[Receipt] = []
        self._newest: dict[Device, int] = {}
        self._booked: dict[Device, int] = {}  # the newest at the last change of households
        self._unwritable_since, self._writable_at = inf, -inf
        self._clock_wrong_since, self._boot_with_ntp, self._may_be_misled = inf, "", False
        self._last_right = self._retried_by = -inf
        self._is_rewiring = False  # A change of households waits for the time, and for an analysis that succeeds.

    @property
    def confusion(self) -> Confusion | None:
        """The spell that is under way."""
        return self.confusions[-1] if self.confusions and self.confusions[-1].until == inf else None

    @property
    def was_misled(self) -> bool:
        return any(each.was_wrong for each in self.confusions)

    def delivered(self, sent: Sent, listed: Collection[str]) -> None:
        """Note a message that the agent takes while these meters are listed, if any are."""
        device, now, oldest = sent.device, self._time.now, min(sent.numbers)
        age_s, is_listed = now - device.truth.times[oldest], not listed or device.meter.name in listed
        if not is_listed:
            device.truth.breaks.update(sent.numbers)
        can_be_dated = device.meter.dialect != Dialect.UNSTAMPED or age_s == 0
        is_too_old = age_s > self._keep_readings_s and oldest < self._newest.get(device, 0)
        is_booked = oldest < self._booked.get(device, 0)
        self._receipts.append(Receipt(sent, now, is_listed and can_be_dated and not (is_too_old or is_booked)))
        self._newest[device] = max(self._newest.get(device, 0), *sent.numbers)

    def stepped(self, clock: Clock, agent_time: float | None, *, is_failing: bool) -> None:
        """Note the time that the agent keeps after a step, and whether its analysis is made to fail. Raises Misled."""
        now = self._time.now
        if now >= self._writable_at + RETRY_S:
            self._unwritable_since = inf
        if is_failing or agent_time is None:
            self._retried_by = now + INTERVAL_S
        if self._is_rewiring:
            self._booked, self._is_rewiring = dict(self._newest), now < self._retried_by
            self.rewirings[-1] = now, self.rewirings[-1][1]
        self._follow_time(clock, agent_time)

    def _follow_time(self, clock: Clock, agent_time: float | None) -> None:
        now = self._time.now
        if clock.error_s:
            self._clock_wrong_since = min(self._clock_wrong_since, now)
            has_lasted = now - self._clock_wrong_since >= MISLEADS_AFTER_S[clock.claims_ntp]
            self._may_be_misled |= has_lasted or clock.boot_id != self._boot_with_ntp
        if agent_time is not None and abs(agent_time - now) < 1:
            self._last_right = now
            if self.confusion:
                self.confusion.until = now
            if not clock.error_s:
                self._clock_wrong_since, self._boot_with_ntp, self._may_be_misled = inf, clock.boot_id, False
            return
        if agent_time is not None and not self._may_be_misled:
            raise Misled(f"its time is {agent_time - now:.0f} s ahead, while the clock's is {clock.error_s:.0f} s")
        if not self.confusion:
            self.confusions.append(Confusion(min(self._last_right, self._clock_wrong_since)))
        confusion = self.confusions[-1]
        confusion.was_wrong |= agent_time is not None
        confusion.was_fast |= agent_time is not None and agent_time > now
        if agent_time is not None and clock.claims_ntp and abs(agent_time - clock.wall()) < 1:
            confusion.set_back_s = max(confusion.set_back_s, -clock.error_s)
        confusion.spans_a_boot |= clock.boot_id != self._boot_with_ntp
        self.shared_a_wrong_time |= agent_time is not None and min(agent_time, self._server_clock.wall()) > now + 1
        # A stamp cannot be judged by a wrong time unless it is live, and readings that are pruned cannot be moved.
        arrived = (each.sent for each in self._receipts[-50:] if each.time == now)
        if agent_time is not None and any(each.device.truth.times[min(each.numbers)] < now for each in arrived):
            confusion.is_blurred = True
        # A small error is followed without moving anything.
        confusion.is_blurred |= agent_time is not None and abs(agent_time - now) <= SMALL_STEP_S
        if confusion.was_wrong and now - confusion.since > self._keep_readings_s:
            confusion.is_blurred = True

    def disk_is_full(self, is_full: bool) -> None:
        if is_full:
            self._unwritable_since, self._writable_at = min(self._unwritable_since, self._time.now), inf
        elif self._writable_at == inf:
            self._writable_at = self._time.now

    def stopped(self) -> None:
        if self._unwritable_since < inf:
            self.killed()

    def killed(self) -> None:
        """Note that what was not yet on the disk is lost, unless the broker delivers it again."""
        for receipt in self._receipts:
            receipt.is_certain &= receipt.time <= min(self._time.now, self._unwritable_since) - SAFE_AFTER_S

    def rebooted(self) -> None:
        """Note that the monotonic clock starts again, which leaves only an estimate for what had no right time."""
        if self.confusion:
            self.confusion.is_blurred = self.confusion.spans_a_boot = True

    def rewired(self, listed_before: Collection[str]) -> None:
        """Note a change of households. What has been booked by then stays as it is, or moves by whole intervals."""
        for device, number in self._newest.items():
            is_old = self._time.now - device.truth.times[number] > self._keep_readings_s
            is_old |= bool(self.confusion and self.confusion.was_fast)  # That ages a meter's own stamps.
            if is_old and listed_before and device.meter.name not in listed_before:  # so its readings were not kept
                device.truth.breaks.add(number + 1)
        self._booked, self._is_rewiring = dict(self._newest), True
        self.rewirings.append((self._time.now, {each: each.truth.times[n] for each, n in self._newest.items()}))
        if self.confusion:
            self.confusion.is_blurred = True

    def card_restored(self, backed_up_at: float) -> None:
        """Note that the agent is back where it was then, even if that was at a wrong time, and that it reboots."""
        for place, confusion in enumerate(self.confusions):
            if confusion.since <= backed_up_at < confusion.until:
                self.confusions[place:] = [replace(confusion, until=inf, was_wrong=self.was_misled)]
                self._may_be_misled = True
        self.rebooted()
        self._receipts = [receipt for receipt in self._receipts if receipt.time <= backed_up_at]

    def tell_model(self, devices: Collection[Device]) -> None:
        """Give each meter's model its certain and its possible readings."""
        for receipt in self._receipts:
            device, numbers = receipt.sent
            (device.truth.certain if receipt.is_certain else device.truth.possible).update(numbers)
            if device.meter.dialect != Dialect.STAMPED:
                device.truth.last_arrival = max(device.truth.last_arrival, receipt.time)
        for _, newest in self.rewirings:
            for device, time in newest.items():
                device.truth.hand_over(time)
        for each in self.confusions:
            # Earlier readings were moved back too. After a boot, part of the error looks like time spent switched off.
            if each.set_back_s and (each.spans_a_boot or each.is_blurred):
                each.since, each.is_blurred = self._start - each.set_back_s, True
            for device in devices if each.is_blurred else ():
                until = min(each.until + INTERVAL_S, self._time.now)
                device.truth.blur(each.since - INTERVAL_S, until)
