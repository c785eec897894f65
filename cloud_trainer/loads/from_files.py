"""`wattsift loads`: every home's loads, from files of readings."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from cloud_trainer.cluster import LOCAL, Cluster
from cloud_trainer.loads.detection import HouseholdLoads, find_household_loads
from cloud_trainer.loads.kinds import LOADS, WITHOUT_WEATHER, LoadProfile
from cloud_trainer.loads.network import LoadModel, load_networks
from cloud_trainer.progress import Progress, silent
from cloud_trainer.readers.options import DEFAULTS, ReadOptions, Source
from cloud_trainer.readers.profiles import site_time
from cloud_trainer.readers.readings import meter_intervals, open_readings
from cloud_trainer.readers.tables import Sites, read_sites
from cloud_trainer.reports.output import output_folder
from cloud_trainer.weather.temperatures import METER, Weather, read_weather, station_names
from edge_agent.analysis.local_time import LocalTime
from edge_agent.analysis.rules import IntervalEnergy
from edge_agent.analysis.threads import thread_count
from wattsift_proto.runtime.errors import UserError

# Starting other processes takes about as long as analysing this many intervals.
_LEAST_SHARED_INTERVALS = 100_000


@dataclass(frozen=True)
class LoadResults:
    """The two tables that the command writes, and what a reader of them must know."""

    households: pl.DataFrame
    months: pl.DataFrame
    notes: list[str]

    def save(self, folder: str | Path) -> None:
        """Write everything that `wattsift loads` writes."""
        from cloud_trainer.loads.report import write_results

        with output_folder(Path(folder)) as draft:
            write_results(self.households, self.months, self.notes, draft)


@dataclass(frozen=True)
class LoadFinder:
    """Finds the loads in a batch of readings. It may be sent to a cluster's workers."""

    local_time: LocalTime
    weather: Weather
    station_of: Mapping[str, str] | None = None  # by default, a meter's own id
    model: LoadModel | None = None
    processes: int = 1
    only: Collection[str] | None = None

    def __call__(self, batch: pl.DataFrame) -> dict[str, HouseholdLoads]:
        # A home's arrays are so small that threads would only wait for the interpreter's lock.
        processes = self.processes if len(batch) >= _LEAST_SHARED_INTERVALS else 1
        if (
            self.only is not None
            and (batch := batch.filter(pl.col("meter_id").cast(pl.String).is_in(self.only))).is_empty()
        ):
            return {}
        ids, rows, intervals = meter_intervals(batch)
        bounds = np.searchsorted(rows, np.arange(len(ids) + 1))

        homes = (
            delayed(find_household_loads)(
                IntervalEnergy._make(column[first:stop] for column in intervals),
                self.local_time,
                self.weather.at(name if self.station_of is None else self.station_of.get(name)),
                self.model,
            )
            for name, (first, stop) in zip(ids, pairwise(bounds), strict=True)
        )
        try:
            with threadpool_limits(1, "blas"), parallel_config("loky", inner_max_num_threads=1):
                return dict(zip(ids, Parallel(processes, max_nbytes=None)(homes), strict=True))
        except BrokenExecutor as error:
            raise UserError("a process that was finding loads was ended, probably for lack of memory") from error


def _processes(cluster: Cluster) -> int:
    """Return how many homes to analyse at once. A cluster's workers have their own threads."""
    return thread_count() if cluster is LOCAL else 1


def find_loads(
    source: Source,
    reading: ReadOptions = DEFAULTS,
    *,
    timezone: str | None = None,
    weather: Source | None = None,
    attributes: Sites | None = None,
    southern: bool | None = None,
    model: str | Path | None = None,
    progress: Progress = silent,
    cluster: Cluster = LOCAL,
) -> LoadResults:
    """Find who has electric heating, a timed water heater, an EV or solar in files of readings. Raises UserError.

    `attributes` is a table of ids with the column, such as a region, by which the weather is given.
    """
    reading = replace(reading, timezone=timezone or reading.timezone)
    local_time, networks = site_time(reading, southern), None if model is None else load_networks(Path(model))
    finder = LoadFinder(local_time, *_weather(weather, attributes, reading), networks, _processes(cluster))
    readings = open_readings(source, reading)
    parts = readings.map(finder, cluster=cluster, progress=progress)
    homes = dict(sorted((item for part in parts for item in part.items()), key=lambda item: item[0]))
    analysed = [home for home in homes.values() if home.loads]
    if not analysed:
        name, home = next(iter(homes.items()))
        raise UserError(f"no household's loads can be found; {name!r} has {home.note}")
    notes = readings.findings.sentences()
    if weather is None:
        notes.append(f"{WITHOUT_WEATHER} Give them with --weather.")
    elif lacking := sum(not home.has_weather for home in analysed):
        if lacking == len(analysed) and not _overlaps(finder, homes):
            raise UserError(
                f"{weather}: none of it is for these meters; spell its places as the readings or --attributes do"
            )
        notes.append(
            f"The weather covers too few of the days of {lacking:,} households, so the seasons stand in for it."
        )
    return LoadResults(*_tables(homes), notes)


def load_search(
    source: Source,
    reading: ReadOptions,
    local_time: LocalTime,
    ids: Collection[str],
    weather: Source | None = None,
    cluster: Cluster = LOCAL,
) -> Callable[[Progress], dict[str, LoadProfile]]:
    """Read the weather, and return a job that finds the loads of those of these meters whose readings show them.

    Both raise UserError.
    """
    finder = LoadFinder(local_time, *_weather(weather, None, reading), processes=_processes(cluster), only=ids)
    return lambda progress: {
        name: LoadProfile({load: each.is_owned for load, each in home.loads.items()}, home.mean_day_kw)
        for part in open_readings(source, reading).map(finder, cluster=cluster, progress=progress)
        for name, home in part.items()
        if home.mean_day_kw is not None
    }


def _weather(
    source: Source | None, attributes: Sites | None, reading: ReadOptions
) -> tuple[Weather, dict[str, str] | None]:
    if attributes is None:
        return Weather() if source is None else read_weather(source, reading), None
    ids, table = read_sites(attributes, reading.for_other_files(), need_ids=True)
    weather = Weather() if source is None else read_weather(source, reading, table.columns)
    if weather.by is None or weather.by == METER:
        raise UserError("--attributes only says where each home's weather is, and no --weather has any of its columns")
    return weather, dict(zip(ids, station_names(table[weather.by]), strict=True))


def _overlaps(finder: LoadFinder, ids: Collection[str]) -> bool:
    stations = ids if finder.station_of is None else {finder.station_of.get(name) for name in ids}
    return any(finder.weather.at(station) for station in stations)


def _tables(homes: Mapping[str, HouseholdLoads]) -> tuple[pl.DataFrame, pl.DataFrame]:
    every = list(homes.values())
    counts = [len(home.months) for home in every]
    months = {
        "id": np.repeat(list(homes), counts),
        "month": [month for home in every for month in home.months],
        "days": np.concatenate([home.monthly_days for home in every]),
        "consumption_kwh": np.concatenate([home.monthly_consumption_kwh for home in every]),
    }
    households: dict[str, list[object]] = {
        "id": list(homes),
        "days": [float(home.monthly_days.sum()) if home.loads else None for home in every],
        "consumption_kwh": [float(home.monthly_consumption_kwh.sum()) if home.loads else None for home in every],
        "consumption_is_estimate": [home.consumption_is_estimate for home in every],
    }
    for load in LOADS:
        found = [home.loads.get(load) for home in every]
        households |= {
            f"{load}_probability": [each and each.probability for each in found],
            f"{load}_kw": [each and each.size_kw for each in found],
            f"{load}_kwh": [each and float(each.monthly_kwh.sum()) for each in found],
            f"{load}_yearly_kwh": [each and each.yearly_kwh for each in found],
        }
        parts = (
            each.monthly_kwh if each else np.full(count, np.nan) for each, count in zip(found, counts, strict=True)
        )
        months[f"{load}_kwh"] = np.concatenate(list(parts))
    households |= {"has_weather": [home.has_weather for home in every], "note": [home.note for home in every]}
    kinds = {"id": pl.String, "note": pl.String, "consumption_is_estimate": pl.Boolean, "has_weather": pl.Boolean}
    schema = {name: kinds.get(name, pl.Float64) for name in households}
    return pl.DataFrame(households, schema), pl.DataFrame(months, nan_to_null=True)
