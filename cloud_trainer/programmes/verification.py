"""What an event saved: the treated households' demand against what the control group says it would have been."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.analysis.local_time import DAY_S
from wattsift_proto.errors import UserError

BASELINE_DAYS = 10
LEAST_BASELINE_DAYS = 2
LEAST_GROUP = 5
LEAST_COVERAGE = 0.9
LONGEST_EVENT_S = DAY_S


@dataclass(frozen=True)
class Event:
    """In Unix seconds, `end` excluded."""

    start: int
    end: int

    def __post_init__(self) -> None:
        if not 0 < self.end - self.start <= LONGEST_EVENT_S:
            raise UserError("an event must end after it starts, and within 24 hours")

    def periods(self, timezone: str, other_events: Iterable["Event"] = ()) -> NDArray[np.int64]:
        """Rows of (start, end): the event, then its hours on earlier like days without an event, the latest first.

        The hours just before the event are not used: households that were given notice move load into them.
        """
        zone = ZoneInfo(timezone)
        start = datetime.fromtimestamp(self.start, zone)
        taken = {datetime.fromtimestamp(other.start, zone).date() for other in other_events}
        starts, day = [self.start], start
        while len(starts) <= BASELINE_DAYS:
            day -= timedelta(days=1)
            if (day.weekday() >= 5) == (start.weekday() >= 5) and day.date() not in taken:
                starts.append(int(day.timestamp()))
        return np.array([(each, each + self.end - self.start) for each in starts], np.int64)


@dataclass(frozen=True)
class Saving:
    """Totals over the treated households, with a 95% interval. `baseline_kw` is their demand without the event."""

    kw: float
    low_kw: float
    high_kw: float
    baseline_kw: float
    treated: int
    controls: int
    left_out: int

    @property
    def message(self) -> str:
        text = (
            f"{self.treated:,} treated households saved {self.kw:,.1f} kW of {self.baseline_kw:,.1f} kW "
            f"(95% interval {self.low_kw:,.1f} to {self.high_kw:,.1f} kW), judged by {self.controls:,} controls."
        )
        if self.low_kw <= 0 <= self.high_kw:
            text += " That cannot be told from no effect."
        return text + (f" {self.left_out:,} households had too few readings to count." if self.left_out else "")


def period_kw(
    household: ArrayLike,
    start: ArrayLike,
    duration: ArrayLike,
    kwh: ArrayLike,
    households: int,
    periods: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Mean kW by household and period, from interval readings. NaN where a period is not nearly all measured."""
    rows, begins, seconds, energy = np.broadcast_arrays(household, start, duration, np.asarray(kwh, np.float64))
    # A reading overlaps a period if more periods have begun by its end than had ended by its start.
    begun, ended = np.sort(periods, axis=0).T
    overlaps = np.searchsorted(begun, begins + seconds) > np.searchsorted(ended, begins, side="right")
    usable = overlaps & (energy >= 0) & (seconds > 0)
    rows, begins, seconds, energy = rows[usable].astype(np.int64), begins[usable], seconds[usable], energy[usable]
    kw = np.empty((households, len(periods)))
    for column, (since, until) in enumerate(periods):
        inside = np.maximum(np.minimum(begins + seconds, until) - np.maximum(begins, since), 0)
        # A reading that lies mostly outside a period, such as a day's, says little about it.
        inside = inside * (seconds <= 2 * (until - since))
        covered = np.bincount(rows, inside, households)
        known = np.where(covered >= LEAST_COVERAGE * (until - since), covered, np.nan)
        kw[:, column] = np.bincount(rows, energy * inside / seconds, households) * 3600 / known
    return kw


def verify(kw: NDArray[np.float64], control: NDArray[np.bool_]) -> Saving:
    """`kw` has a row for each household and a column for each of `Event.periods`.

    A line through the controls turns a household's usual demand into its demand on the event's day, weather and all.
    The saving is what that line predicts for the treated, less what they drew.
    """
    from scipy.special import stdtrit

    usable = ~np.isnan(kw[:, 0]) & ((~np.isnan(kw[:, 1:])).sum(axis=1) >= LEAST_BASELINE_DAYS)
    kw, control = kw[usable], control[usable]
    controls, treated = int(control.sum()), int((~control).sum())
    if min(controls, treated) < LEAST_GROUP:
        raise UserError(
            f"{treated} treated and {controls} control households have readings for the event and for "
            f"{LEAST_BASELINE_DAYS} like days before it; verifying needs {LEAST_GROUP} of each"
        )
    actual, usual = kw[:, 0], _usual_kw(kw[:, 1:])
    without, within = _fit(usual[control], actual[control]), _fit(usual[~control], actual[~control])
    influence = np.array([treated, usual[~control].sum()]) @ without.solver
    baseline_kw = float(influence @ actual[control])
    # Each group brings its own households' day-to-day scatter. The degrees of freedom are Welch's.
    variances = np.array([(influence**2 * without.scatter).sum(), within.scatter.sum()])
    freedom = variances.sum() ** 2 / (variances**2 / [controls - 2, treated - 2]).sum() if variances.any() else 1
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(variances.sum()))
    saved = baseline_kw - float(actual[~control].sum())
    return Saving(saved, saved - margin, saved + margin, baseline_kw, treated, controls, int((~usable).sum()))


def _usual_kw(earlier: NDArray[np.float64]) -> NDArray[np.float64]:
    """Recent days count most, as they share the event's weather and the household's present habits."""
    weights = 0.8 ** np.arange(earlier.shape[1]) * ~np.isnan(earlier)
    return np.asarray(np.nansum(earlier * weights, axis=1) / weights.sum(axis=1))


class _Line(NamedTuple):
    solver: NDArray[np.float64]
    """Takes the households' demands to the intercept and the slope."""
    scatter: NDArray[np.float64]
    """Each household's squared error, had it been left out of the fit."""


def _fit(usual: NDArray[np.float64], actual: NDArray[np.float64]) -> _Line:
    """Weighted least squares, since larger households scatter more."""
    design = np.column_stack([np.ones_like(usual), usual])
    weight = 1 / np.sqrt(usual + 0.1 * usual.mean() + 1e-6)
    solver = np.linalg.pinv(design * weight[:, None]) * weight
    leverage = np.minimum(np.einsum("ij,ji->i", design, solver), 0.9)
    return _Line(solver, ((actual - design @ (solver @ actual)) / (1 - leverage)) ** 2)
