"""What must hold once the faults have ended and everything has settled. Each check yields what it finds wrong."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import add
from time import gmtime, strftime

import numpy as np

from benchmarks.fault_simulation.cloud import Key, Row
from benchmarks.fault_simulation.model import INTERVAL_S, Bounds, Floats, disagreements
from benchmarks.fault_simulation.schedule import DAY_S, Kind
from benchmarks.fault_simulation.simulation import Simulation

# For each interval. Results are rounded to a thousandth of a Wh, and one such digit is not worth a revision.
SLACK_WH = 0.004
# The manual's defaults for `keep_results_days`.
KEEP_DAYS, KEEP_ALONE_DAYS = 30, 730
# A score that a misled gateway has sent stays in the cloud until its day comes. The cloud takes them this far ahead.
CLOUD_TAKES_AHEAD_S = 2 * DAY_S


def problems(simulation: Simulation, export: dict[Key, Row], ledger: dict[Key, Row]) -> list[str]:
    """List everything that is wrong with the gateway's export and the cloud's ledger."""
    demand = list(_demand_is_the_sum_of_households(simulation, ledger))
    if simulation.fates.was_misled:
        past = {key for key in ledger if key[1] < simulation.time.now}.difference(export)
        ledger = {key: row for key, row in ledger.items() if not (key in past and _is_withdrawn(row))}
    if simulation.fates.shared_a_wrong_time:
        ledger = {key: row for key, row in ledger.items() if key in export or key[1] < simulation.time.now}
    return [
        *_nothing_is_out_of_its_time(simulation, export, ledger),
        *_energy_is_true(simulation, export, ledger),
        *(_ledger_equals_export(simulation, export, ledger) if simulation.schedule.has_cloud else ()),
        *demand,
        *_nothing_is_left_waiting(simulation),
    ]


def _nothing_is_out_of_its_time(
    simulation: Simulation, export: dict[Key, Row], ledger: dict[Key, Row]
) -> Iterator[str]:
    now, began = simulation.time.now, _earliest(simulation) - INTERVAL_S
    for where, rows in (("export", export), ("ledger", ledger)):
        if future := sorted(start for _, start in rows if start > now):
            yield f"future: the {where} has {len(future)} intervals from {_shown(future[0])} on"
        if past := sorted(start for _, start in rows if start <= began):
            yield f"misdated: the {where} has {len(past)} intervals before the first reading, from {_shown(past[0])}"
    if meters := simulation.gateway.meters_with_readings_after(now):
        yield f"future: the gateway keeps readings of {meters}, which retention would not reach"
    fates = simulation.fates
    if (
        latest := simulation.cloud.latest_notice()
    ) > now + fates.was_misled * CLOUD_TAKES_AHEAD_S and not fates.shared_a_wrong_time:
        yield f"future: the cloud has a score or an alert of {_shown(latest)}"


def _energy_is_true(simulation: Simulation, export: dict[Key, Row], ledger: dict[Key, Row]) -> Iterator[str]:
    """A home's energy is that of all the names that it has had. Where the gateway may have pruned, the cloud counts."""
    schedule, now = simulation.schedule, simulation.time.now
    edges = np.arange(_earliest(simulation) // INTERVAL_S * INTERVAL_S, now + INTERVAL_S, INTERVAL_S, float)
    kept_from = _gateway_keeps_from(simulation)
    # After a restored card the cloud holds what the gateway has forgotten, and the model follows the gateway.
    pruned = {} if simulation.before_card_restore else {key: row for key, row in ledger.items() if key[1] < kept_from}
    rows = pruned | export
    is_all_kept = schedule.has_cloud and not (
        simulation.cloud.was_restored
        or simulation.cloud.spoilt
        or simulation.happened[Kind.NO_CLOUD]
        or simulation.before_card_restore
    )
    known_from = min(kept_from, _cloud_keeps_from(simulation)) if is_all_kept else kept_from
    for home in dict.fromkeys(meter.home for meter in schedule.meters):
        found = np.zeros((len(edges) - 1, len(Row._fields)))
        for (name, start), row in rows.items():
            if simulation.homes.get(name) == home and edges[0] <= start < edges[-1]:
                found[int(start - edges[0]) // INTERVAL_S] += row
        for column, bounds in _bounds(simulation, home, edges).items():
            for since, until, figures in disagreements(bounds, edges, found[:, Row._fields.index(column)], SLACK_WH):
                if since >= known_from or not figures.startswith("lost"):
                    yield f"{figures} of {column} in {home}, from {_shown(since)} to {_shown(until)}"


def _bounds(simulation: Simulation, home: str, edges: Floats) -> dict[str, Bounds]:
    devices = [device for device in simulation.devices if device.meter.home == home]
    grid, solar = ([each.truth for each in devices if each.meter.is_solar == is_solar] for is_solar in (False, True))
    imports, exports = (reduce(add, [meter.bounds(sign, edges) for meter in grid]) for sign in (1, -1))
    bounds = {"import_wh": imports, "export_wh": exports}
    if not solar:
        bounds["consumption_wh"] = imports
    elif not simulation.ever_unlisted:
        # This can be known only in the intervals for which each of the three is known in full.
        generated = reduce(add, [meter.bounds(1, edges) for meter in solar])
        wires = (imports, grid[0], 1), (exports, grid[0], -1), (generated, solar[0], 1)
        is_known = np.all([meter.is_known(each, sign, edges) for each, meter, sign in wires], axis=0)
        # At a change of households each meter is handed over at its own last reading, so they do not add up just then.
        for time, newest in simulation.fates.rewirings:
            since = min((each for device, each in newest.items() if device.meter.home == home), default=time)
            is_known &= (edges[1:] <= since) | (edges[:-1] >= time + simulation.schedule.pace_s)
        used_wh = imports.least_wh - exports.least_wh + generated.least_wh
        bounds["consumption_wh"] = Bounds(np.where(is_known, used_wh, 0), np.where(is_known, used_wh, np.inf), [])
    return bounds


def _ledger_equals_export(simulation: Simulation, export: dict[Key, Row], ledger: dict[Key, Row]) -> Iterator[str]:
    """They differ by what either has pruned, by the bad items themselves, and by what a restored card has forgotten."""
    cloud_from, gateway_from = _cloud_keeps_from(simulation), _gateway_keeps_from(simulation)
    for key in sorted(export.keys() | ledger.keys()):
        ours, theirs, earlier = export.get(key), ledger.get(key), simulation.before_card_restore.get(key)
        if ours and theirs and np.abs(np.subtract(ours, theirs)).max() < SLACK_WH:
            continue
        is_pruned = (theirs is None and key[1] < cloud_from) or (ours is None and key[1] < gateway_from)
        is_fuller = earlier is not None and theirs == earlier and (ours is None or earlier[:2] >= ours[:2])
        if not (is_pruned or is_fuller or key in simulation.cloud.spoilt):
            yield f"unequal: {key[0]} at {_shown(key[1])} is {ours} in the export and {theirs} in the ledger"


def _demand_is_the_sum_of_households(simulation: Simulation, ledger: dict[Key, Row]) -> Iterator[str]:
    """The fleet's totals outlive the retention of its households' results."""
    sums: dict[int, Floats] = defaultdict(lambda: np.zeros(4))
    for (_, start), row in ledger.items():
        sums[start] += 1, row.import_wh, row.export_wh, row.consumption_wh
    demand, kept_from = simulation.cloud.demand(), _cloud_keeps_from(simulation)
    for start in sorted(sums.keys() | {start for start in demand if start >= kept_from}):
        if np.abs(sums[start] - demand.get(start, 0)).max() > SLACK_WH:
            yield f"demand: at {_shown(start)} it is {demand.get(start)}, and the households add up to {sums[start]}"


def _nothing_is_left_waiting(simulation: Simulation) -> Iterator[str]:
    status = simulation.gateway.status()
    if simulation.fates.confusion:
        yield f"unsettled: the agent has not taken the right time, with the faults {status['faults']}"
    for name in ("unanalysed", "undated", "open_intervals", "outbox", "dropped"):
        if status[name] and not (name == "outbox" and simulation.fates.shared_a_wrong_time):
            yield f"unsettled: `{name}` is {status[name]}, with the faults {status['faults']}"


def _earliest(simulation: Simulation) -> float:
    """Give the earliest time that a reading may have been given."""
    blurred = (each.since - INTERVAL_S for each in simulation.fates.confusions if each.is_blurred)
    return min([simulation.schedule.start, *blurred])


def _is_withdrawn(row: Row) -> bool:
    """The cloud cannot be told to delete a result that it took at a wrong time, so it is sent a zero for it."""
    return row.revision > 0 and not (row.import_wh or row.export_wh or row.consumption_wh)


def _gateway_keeps_from(simulation: Simulation) -> float:
    schedule = simulation.schedule
    days = schedule.keep_results_days or (KEEP_DAYS if schedule.has_cloud else KEEP_ALONE_DAYS)
    fleet_days = schedule.cloud_keep_days if schedule.has_cloud else None
    return simulation.time.now - min(days, fleet_days or days) * DAY_S


def _cloud_keeps_from(simulation: Simulation) -> float:
    days = simulation.schedule.cloud_keep_days
    return (simulation.time.now // DAY_S - days) * DAY_S if days else 0


def _shown(time: float) -> str:
    return strftime("%Y-%m-%d %H:%M", gmtime(time))
