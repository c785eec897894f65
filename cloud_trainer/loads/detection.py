"""From one home's intervals to its big loads. Files and the fleet both come through `find_household_loads`.

Solar is estimated first and added back. A car is taken out next, and heating and a tank share what is left with
everything else, so in no hour do the loads add up to more than the home used.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cloud_trainer.loads import cars, solar
from cloud_trainer.loads.features import hour_features
from cloud_trainer.loads.grid import DayGrid, Power, day_grid, filled, hourly
from cloud_trainer.loads.kinds import CONSUMERS
from cloud_trainer.loads.network import LoadModel, load_networks
from cloud_trainer.loads.thermal import find_thermal_loads
from cloud_trainer.weather.climate import YEAR_DAYS, Floats, hourly_clear_sky, place_of, usual_temperatures
from edge_agent.analysis import profile, rules
from edge_agent.analysis.local_time import LocalTime
from edge_agent.analysis.rules import OWNS_FROM, IntervalEnergy

if TYPE_CHECKING:  # A worker process without weather need not import the readers.
    from cloud_trainer.weather.temperatures import Temperatures

LEAST_DAYS = 14
TOO_FEW_DAYS = f"under {LEAST_DAYS} days of hourly or finer readings"

_YEAR = 365
# A shorter record is not scaled up to a year, for a load that follows the seasons.
_LEAST_DAYS_OF_YEAR = 300
_WEATHER_COVERAGE = 0.8
# The sizes of heaters and chargers are read from the hours in which they draw at least this.
_RUNNING_KW = 0.3

Found = dict[str, tuple[float, Power]]
"""Each load's probability, and the kW by day and hour that it draws if it is there."""


class FinerLoad(NamedTuple):
    """What a gateway found in finer readings, which comes before anything that intervals can show."""

    probability: float
    kwh: Floats | None  # in each interval, with NaN where it was not estimated


class LoadEstimate(NamedTuple):
    """A home that probably lacks the load has no size, and an energy of zero."""

    probability: float
    size_kw: float | None
    yearly_kwh: float | None  # over the last year, if the record says enough of one
    monthly_kwh: Floats

    @property
    def is_owned(self) -> bool:
        return self.probability >= OWNS_FROM


@dataclass(frozen=True)
class HouseholdLoads:
    """Energies are of the hours that were measured. A load that the readings cannot show is missing from `loads`."""

    loads: dict[str, LoadEstimate] = field(default_factory=dict)
    months: list[str] = field(default_factory=list)  # local, as YYYY-MM
    monthly_days: Floats = field(default_factory=lambda: np.zeros(0))
    monthly_consumption_kwh: Floats = field(default_factory=lambda: np.zeros(0))
    consumption_is_estimate: bool = False  # It includes solar power that no meter saw.
    has_weather: bool = False
    mean_day_kw: Power | None = None  # as in LoadProfile
    note: str | None = None  # why there are no loads, or why one is missing


def find_household_loads(
    intervals: IntervalEnergy,
    local_time: LocalTime,
    temperatures: "Temperatures | None" = None,
    model: LoadModel | None = None,
    finer: Mapping[str, FinerLoad] | None = None,
) -> HouseholdLoads:
    """Find one home's loads. Its intervals must be in order of time."""
    sums = profile.empty(1)
    profile.add(sums, rules.usage(intervals), local_time)
    if fault := rules.faults(sums, profile.HOUR_S)[0]:
        return HouseholdLoads(note=fault)
    grid = day_grid(intervals, local_time)
    if grid is None or grid.known.sum() < 24 * LEAST_DAYS:
        return HouseholdLoads(note=TOO_FEW_DAYS)
    grid = grid.without_empty_days()
    model, known = model or load_networks(), grid.known
    kw, generated, sunny = _with_solar(grid, local_time, model)
    hours, features = hourly(kw), hour_features(kw, grid.step_s)
    found = {"solar": (sunny, generated), "ev_charger": cars.find_car(hours, features, grid.step_s, model)}
    left = hours
    if found["ev_charger"][0] >= OWNS_FROM:
        left = hours - found["ev_charger"][1]
        kw = kw * (left / np.maximum(hours, np.float32(1e-6))).repeat(4, axis=1)
        features = hour_features(kw, grid.step_s)
    temperature_c, has_weather = _daily_temperatures(grid, local_time, temperatures)
    found |= find_thermal_loads(kw, features, known, temperature_c, has_weather, model.thermal)
    found = _with_finer(found, finer or {}, intervals, local_time, grid)

    months, month_of = np.unique(grid.days.astype("datetime64[D]").astype("datetime64[M]"), return_inverse=True)
    drawn = {load: each * known * (chance >= OWNS_FROM) for load, (chance, each) in found.items()}
    room = hours
    for load in sorted(drawn.keys() & CONSUMERS, key=lambda load: (load not in (finer or {}), load)):
        drawn[load] = np.minimum(drawn[load], room)
        room = room - drawn[load]

    def monthly(by_hour: Power) -> Floats:
        return np.asarray(np.bincount(month_of, by_hour.sum(axis=1)), np.float64)

    loads = {
        load: LoadEstimate(chance, _size_kw(load, drawn[load]), _yearly(load, drawn[load], grid), monthly(drawn[load]))
        for load, (chance, _) in found.items()
    }
    day_sums = [(hours * known).sum(axis=0), *(drawn.get(load, 0 * hours).sum(axis=0) for load in CONSUMERS)]
    return HouseholdLoads(
        loads,
        months.astype(str).tolist(),
        np.bincount(month_of, known.sum(axis=1)) / 24,
        monthly(hours * known),
        sunny >= OWNS_FROM and grid.generated is None,
        has_weather,
        (np.array(day_sums) / np.maximum(known.sum(axis=0), 1)).astype(np.float32),
        None if "heating" in loads else "too few cold days to tell whether it has electric heating",
    )


def _with_finer(
    found: Found, finer: Mapping[str, FinerLoad], intervals: IntervalEnergy, local_time: LocalTime, grid: DayGrid
) -> Found:
    """Take each finer load's probability, and its energy in the hours in which that was estimated."""
    found = dict(found)
    for load, (probability, kwh) in finer.items():
        kw = found[load][1] if load in found else np.zeros(grid.known.shape, np.float32)
        if kwh is not None and (own := day_grid(intervals._replace(consumption_kwh=kwh), local_time)):
            _, rows, theirs = np.intersect1d(grid.days, own.days, return_indices=True)
            estimated = hourly(own.used[theirs])
            kw[rows] = np.where(np.isnan(estimated), kw[rows], estimated)
        found[load] = probability, kw
    return found


def _with_solar(grid: DayGrid, local_time: LocalTime, model: LoadModel) -> tuple[Power, Power, float]:
    """Return true consumption by quarter-hour, generation by hour, and the probability of panels."""
    used = filled(grid.used, grid.known)
    if grid.generated is not None:
        return used, hourly(grid.generated), 1.0
    first, last = grid.days[[0, -1]].tolist()
    clear_sky = hourly_clear_sky(local_time.timezone, local_time.southern, first, last - first + 1)[grid.days - first]
    probability = solar.solar_probability(grid, clear_sky)
    if probability < OWNS_FROM:
        return used, np.zeros_like(clear_sky), probability
    exported = hourly(filled(grid.exported, grid.known))
    own = solar.self_consumed_kw(hourly(used) - exported, clear_sky, solar.has_export(grid), model.solar)
    return used + own.repeat(4, axis=1), own + exported, probability


def _daily_temperatures(grid: DayGrid, local_time: LocalTime, given: "Temperatures | None") -> tuple[Floats, bool]:
    """Return each day's mean °C, and whether most were measured. The seasons fill in the others."""
    usual = usual_temperatures(place_of(local_time), grid.days)
    if given is None:
        return usual, False
    measured = given.daily(local_time, grid.days)
    is_known = np.isfinite(measured)
    if not is_known.any():
        return usual, False
    filling = usual + (measured - usual)[is_known].mean()
    return np.where(is_known, measured, filling), bool(is_known.mean() >= _WEATHER_COVERAGE)


def _size_kw(load: str, kw: Power) -> float | None:
    if load == "solar":
        return float(np.quantile(kw[kw > 0], 0.98)) if kw.any() else None
    # Only some of a load's hours are whole hours at full power.
    peaks = kw.max(axis=1)
    peaks = peaks[peaks > max(_RUNNING_KW, peaks.max() / 4)]
    return float(np.quantile(peaks, 0.9)) if len(peaks) else None


def _yearly(load: str, kw: Power, grid: DayGrid) -> float | None:
    last_year = grid.days > grid.days[-1] - _YEAR
    days = grid.known[last_year].sum() / 24
    if days < (_LEAST_DAYS_OF_YEAR if load in ("heating", "solar") else LEAST_DAYS):
        return None
    return float(kw[last_year].sum() * YEAR_DAYS / days)
