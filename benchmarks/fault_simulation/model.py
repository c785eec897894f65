"""The true energy, and how much of it a gateway can know. Nothing here comes from the product but its manual.

A meter's power is constant from one reading to the next, so readings that all arrive give every interval exactly.
Each reading is either certain (the gateway must count it), possible (it may have been lost, as the manual allows) or
absent. From those follow the least and the most that each interval may hold, which are equal wherever it can be known.
"""

from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

INTERVAL_S = 900
# A periodic meter's power stands until its next reading if that is within three steps, and otherwise for one step.
BRIDGED_STEPS = 3
# Its pace is known from this many steps, of which one may be a gap. With more gaps it can seem to be as slow as this.
PACE_STEPS, SLOWEST_PACE_S = 8, 7_500
# A register's step of more than this is counted once the next rise confirms it. Until then the value may be a cache's.
LARGE_STEP_WH = 10_000


class Gap(NamedTuple):
    """Energy whose time is unknown, but for lying between two instants."""

    since: float
    until: float
    least_wh: float
    most_wh: float

    def intervals(self, edges: Floats) -> slice:
        return slice(max(np.searchsorted(edges, self.since, "right") - 1, 0), np.searchsorted(edges, self.until))


@dataclass
class Bounds:
    """The least and the most energy in each interval, besides that of the gaps which reach into it."""

    least_wh: Floats
    most_wh: Floats
    gaps: list[Gap]

    def __add__(self, other: "Bounds") -> "Bounds":
        return Bounds(self.least_wh + other.least_wh, self.most_wh + other.most_wh, self.gaps + other.gaps)

    def ceiling(self, edges: Floats) -> Floats:
        """Give the most that each interval may hold, were all of every gap to fall in it."""
        ceiling = self.most_wh.copy()
        for gap in self.gaps:
            ceiling[gap.intervals(edges)] += gap.most_wh
        return ceiling


@dataclass
class TrueMeter:
    """Reading `n` is taken at `times[n]`, and `watts[n]` flows from then until the next. Export is negative."""

    times: Floats
    watts: Floats
    has_power: bool
    has_register: bool
    certain: set[int] = field(default_factory=set)
    possible: set[int] = field(default_factory=set)
    # The register says nothing of the steps that end at these readings, because it was replaced or not listened to.
    breaks: set[int] = field(default_factory=set)
    # A queued register value without a stamp is placed no later than this.
    last_arrival: float = 0
    # The readings of each of these spans of time may be dated anywhere in it.
    blurs: list[tuple[float, float]] = field(default_factory=list)

    @property
    def pace_s(self) -> float:
        return float(self.times[1] - self.times[0])

    def step_wh(self, sign: int) -> Floats:
        """Give the energy of each step, with a sign of 1 for import and -1 for export."""
        return np.maximum(sign * self.watts, 0) * self.pace_s / 3600

    def bounds(self, sign: int, edges: Floats) -> Bounds:
        """Work out what the intervals between these edges may hold."""
        true_wh = self.step_wh(sign)
        least, most, gaps = self._by_register(true_wh) if self.has_register else self._by_power(true_wh)
        for since, until in self.blurs:
            within = true_wh[self._within(since, until)]
            gaps = [
                gap._replace(since=min(gap.since, since)) if since < gap.until and gap.since < until else gap
                for gap in gaps
            ]
            gaps.append(Gap(since, until, 0, 0 if self.has_register else within.max(initial=0) * (len(within) + 1)))
        return Bounds(self._by_interval(least, edges), self._by_interval(most, edges), gaps)

    def blur(self, since: float, until: float) -> None:
        """Let the readings between these times be lost or misplaced."""
        numbers = np.flatnonzero(self._within(since, until)).tolist()
        self.possible |= self.certain.intersection(numbers)
        self.certain.difference_update(numbers)
        self.blurs.append((since, until))

    def hand_over(self, time: float) -> None:
        """Note that the reading at this time was a household's last, so that its power stood for the usual step."""
        recent = sorted(each for each in self.certain if self.times[each] <= time)[-PACE_STEPS - 1 :]
        if not self.has_register and (np.diff(recent) > 1).sum() > 1:
            self.blur(time, time + SLOWEST_PACE_S)

    def _within(self, since: float, until: float) -> NDArray[np.bool_]:
        return (self.times > since - self.pace_s) & (self.times <= until)

    def is_known(self, bounds: Bounds, sign: int, edges: Floats) -> NDArray[np.bool_]:
        """Say for which intervals these bounds leave nothing but this meter's true energy."""
        true_wh = self._by_interval(self.step_wh(sign), edges)
        return np.isclose(bounds.least_wh, true_wh) & np.isclose(bounds.ceiling(edges), true_wh)

    def _by_register(self, true_wh: Floats) -> tuple[Floats, Floats, list[Gap]]:
        """Between two certain readings of one register the total is known, whatever came between."""
        exact, gaps = np.zeros(len(true_wh)), []
        certain, heard = self._telling(np.append(0, np.cumsum(true_wh))), sorted(self.certain | self.possible)

        def unknown(first: int, last: int, until: float) -> Gap:
            held_wh = self.has_power * true_wh[first : last + 1].max() * (last - first)
            return Gap(self.times[first], until, 0, max(true_wh[first:last].sum(), held_wh))

        for (first, last), after in zip_longest(pairwise(certain), certain[2:], fillvalue=len(true_wh)):
            confirmed_at = after if true_wh[first:last].sum() > LARGE_STEP_WH else last
            is_broken = any(first < each <= confirmed_at for each in self.breaks)
            if last == first + 1 and (self.has_power or not is_broken):
                exact[first] = true_wh[first]
            elif is_broken:
                gaps.append(unknown(first, last, self.times[last]))
            else:
                gaps.append(Gap(self.times[first], self.times[last], *[true_wh[first:last].sum()] * 2))
        if certain and heard[0] < certain[0]:
            gaps.append(unknown(heard[0], certain[0], self.times[certain[0]]))
        if heard and heard[-1] > (last := certain[-1] if certain else heard[0]):
            gaps.append(unknown(last, heard[-1], max(self.times[heard[-1]], self.last_arrival)))
        return exact, exact, gaps

    def _telling(self, register_wh: Floats) -> list[int]:
        """Give the certain readings but for those that a register holds in doubt, and books with the next."""
        telling: list[int] = []
        for number in sorted(self.certain):
            before, last = register_wh[telling[-2:]] if len(telling) > 1 else (0, 0)
            repeats_large_step = last - before > LARGE_STEP_WH and register_wh[number] == last
            # A new register is accepted at its second rise.
            is_first_rise = any(sum(start <= each < number for each in self.certain) == 1 for start in self.breaks)
            # Where it stands still at the end of a gap although power flows, its next step is spread over the gap too.
            ends_gap = self.has_power and bool(telling) and telling[-1] < number - 1
            stands = ends_gap and register_wh[number - 1] == register_wh[number] < register_wh[number + 1]
            if not (repeats_large_step or is_first_rise or stands):
                telling.append(number)
        return telling

    def _by_power(self, true_wh: Floats) -> tuple[Floats, Floats, list[Gap]]:
        """What flowed while nothing was heard is lost, but for the last power that is held for a while."""
        least, most = np.zeros(len(true_wh)), np.zeros(len(true_wh))
        heard = np.array(sorted(self.certain | self.possible), int)
        is_certain = np.isin(heard, list(self.certain))
        steps = np.diff(heard, append=len(true_wh) + BRIDGED_STEPS)
        next_certain = np.append(heard[is_certain], len(true_wh))
        for place, number in enumerate(heard.tolist()):
            recent = slice(max(place - PACE_STEPS, 0), place)
            if steps[place] == 1 and is_certain[place : place + 2].all():
                least[number] = most[number] = true_wh[number]
            elif place > 2 and is_certain[recent.start : place + 2].all() and (steps[recent] > 1).sum() <= 1:
                held = slice(number, number + (steps[place] if steps[place] <= BRIDGED_STEPS else 1))
                least[held] = most[held] = true_wh[number]
            else:
                until = next_certain[np.searchsorted(next_certain, number, "right")]
                held = slice(number, min(until, number + int(np.ceil(SLOWEST_PACE_S / self.pace_s))))
                least[number] = true_wh[number] * (is_certain[place] and self._seems_to_have_a_pace(number))
                most[held] = np.maximum(most[held], true_wh[number])
        return least, most, []

    def _seems_to_have_a_pace(self, number: int) -> bool:
        before = sorted(each for each in self.certain if each <= number)[-PACE_STEPS - 1 :]
        return len(before) > 2 and (np.diff(before) * self.pace_s > SLOWEST_PACE_S).sum() <= 1

    def _by_interval(self, step_wh: Floats, edges: Floats) -> Floats:
        times = np.append(self.times, self.times[-1] + self.pace_s)
        return np.diff(np.interp(edges, times, np.append(0, np.cumsum(step_wh))))


def disagreements(bounds: Bounds, edges: Floats, found_wh: Floats, slack_wh: float) -> list[tuple[float, float, str]]:
    """Give the spans of time whose energy is out of bounds, each with its figures.

    Every interval is checked alone, and every run of intervals that gaps join is checked as a whole.
    """
    least, most, joined = bounds.least_wh.copy(), bounds.most_wh.copy(), np.zeros(len(found_wh), bool)
    for gap in bounds.gaps:
        reach = gap.intervals(edges)
        joined[reach][1:] = True
        least[reach.start] += gap.least_wh
        most[reach.start] += gap.most_wh
    firsts = np.flatnonzero(~joined)
    singly = np.arange(len(found_wh) + 1), found_wh, bounds.least_wh, bounds.ceiling(edges)
    in_runs = np.append(firsts, len(found_wh)), *(np.add.reduceat(each, firsts) for each in (found_wh, least, most))
    wrong = {}
    for places, found, low, high in (singly, in_runs):
        slack = slack_wh * np.diff(places)
        for each in np.flatnonzero((found < low - slack) | (found > high + slack)):
            expected = f"{low[each]:.2f}" + (f" to {high[each]:.2f}" if high[each] - low[each] > slack_wh else "")
            verdict = "lost" if found[each] < low[each] else "too much"
            span = float(edges[places[each]]), float(edges[places[each + 1]])
            wrong[span] = f"{verdict}: {found[each]:.2f} Wh for {expected}"
    return [(*span, figures) for span, figures in sorted(wrong.items())]
