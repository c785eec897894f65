"""A household's energy in each interval, from the stored readings of its meters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge_agent.analysis import intervals
from edge_agent.analysis.held_power import is_asleep
from edge_agent.analysis.intervals import Floats, Spans
from edge_agent.household_state import Handover, HouseholdState
from edge_agent.meters.households import HouseholdMeters
from edge_agent.pipeline.meter_history import MeterHistory
from edge_agent.storage.results import Result
from wattsift_proto.contract.documents import INTERVAL_S

# The fields of a result that add up over its meters.
AMOUNTS = ("import_wh", "export_wh", "consumption_wh", "coverage_s", "known_s")


def revisable_from(histories: Sequence[MeterHistory], stored: Sequence[Result], since: int) -> int:
    """Return `since`, or the first interval after it for which enough is still known to work it out again."""
    whole_from = [history.whole_from(since) for history in histories]
    # These were written before results held each meter's share.
    opaque = [each.start + INTERVAL_S for each in stored if each.start < max(whole_from) and not each.channel_wh]
    return max([min(whole_from), *opaque])


def compute_results(
    household: HouseholdMeters,
    histories: Sequence[MeterHistory],
    stored: Sequence[Result],
    since: int,
    state: HouseholdState,
    *,
    silent: bool,
    is_netted: Callable[[str], bool],
) -> list[Result]:
    """Return the intervals from `since` on, without appliances.

    Where one meter's readings have been pruned, its share is taken from the `stored` result. So is what earlier
    meters gave, which `note_earlier_wiring` must have marked.
    """
    horizon, key = state.marks.stored_until, _earlier_key(state)
    whole_from = [history.whole_from(since) for history in histories]
    spans = [each.spans(first, horizon, silent=silent) for each, first in zip(histories, whole_from, strict=True)]
    spans = [_after(state.handovers.get(each.meter), whole) for each, whole in zip(histories, spans, strict=True)]
    channels = list(map(intervals.energies, spans, whole_from))
    roles = [role for _, role in household.channels]
    recalled = [each for each in stored if since <= each.start < max(whole_from)]
    grid_starts = [each.start for each, role in zip(channels, roles, strict=True) if role == "grid"]
    starts = np.unique(np.concatenate([*grid_starts, np.array([each.start for each in recalled], np.int64)]))

    aligned = np.zeros((len(channels), 4, len(starts)))
    for columns, channel, history, role, first in zip(aligned, channels, histories, roles, whole_from, strict=True):
        _, ours, theirs = np.intersect1d(starts, channel.start, assume_unique=True, return_indices=True)
        columns[:, ours] = np.array(channel[1:])[:, theirs]
        if role == "solar":
            power = history.generation(first, starts.max(initial=first) + INTERVAL_S)
            night = is_asleep(starts.astype(float), *power) | is_asleep(starts + float(INTERVAL_S), *power)
            columns[2:, night] = INTERVAL_S
        for each in recalled:
            if each.start < first:
                columns[:, np.searchsorted(starts, each.start)] = each.channel_wh.get(history.meter, 0)

    counterflow_wh = household.counterflow_wh(is_netted, [each.power for each in spans], starts)
    if counterflow_wh is not None:
        counterflow_wh[np.isin(starts, [each.start for each in recalled])] = [
            min(each.import_wh, each.export_wh) for each in recalled
        ]
    *wh, coverage_s = household.energies([(each[0], each[1], each[3]) for each in aligned], counterflow_wh)
    known_s = household.energies([(each[0], each[1], each[2]) for each in aligned])[3]
    table = (starts, *np.round(wh, 3), coverage_s.round().astype(int), known_s.round(3))
    results = [Result(household.name, *row) for row in zip(*(column.tolist() for column in table), strict=True)]
    if not household.is_plain:
        meters = [history.meter for history in histories]
        for result, shares in zip(results, aligned.transpose(2, 0, 1).round(3).tolist(), strict=True):
            result.channel_wh = dict(zip(meters, shares, strict=True))
    if since >= state.rewired_until:
        return results
    earlier = {each.start: each.channel_wh[key] for each in stored if each.start >= since and key in each.channel_wh}
    results = add_amounts(household.name, results, earlier)
    for result in results:
        if result.start < state.rewired_until:
            result.channel_wh[key] = earlier.get(result.start, [0] * len(AMOUNTS))
    return results


def note_earlier_wiring(state: HouseholdState, stored: Sequence[Result]) -> None:
    """Mark all that a result holds as given by earlier meters, if it has not been written since they changed."""
    key = _earlier_key(state)
    for each in stored:
        if each.start < state.rewired_until and key not in each.channel_wh:
            each.channel_wh = {key: list(amounts(each))}


def earlier_parts(state: HouseholdState, stored: Sequence[Result]) -> list[Result]:
    """Return what earlier meters gave to these results."""
    note_earlier_wiring(state, stored)
    parts = [(each, each.channel_wh.get(_earlier_key(state), ())) for each in stored]
    return [replace(each, **dict(zip(AMOUNTS, part, strict=True))) for each, part in parts if any(part)]  # type: ignore[arg-type]


def with_earlier_part(state: HouseholdState, result: Result, more: Sequence[float]) -> Result:
    """Return a copy of a result from before the last rewiring, to which earlier meters gave these amounts too."""
    note_earlier_wiring(state, [result := replace(result)])
    key = _earlier_key(state)
    result.channel_wh = result.channel_wh | {key: np.add(result.channel_wh[key], more).tolist()}
    return add_amounts(result.household, [result], {result.start: more})[0]


def amounts(result: Result | None) -> tuple[float, ...]:
    return tuple(getattr(result, name) if result else 0 for name in AMOUNTS)


def add_amounts(name: str, results: Sequence[Result], extra: Mapping[int, Sequence[float]]) -> list[Result]:
    """Return the results, in order, with these amounts added to the intervals that they are given for."""
    by_start = {result.start: result for result in results}
    for start, more in extra.items():
        result = by_start.setdefault(start, Result(name, start))
        *wh, coverage_s, known_s = np.maximum(np.add(amounts(result), more), 0).round(3).tolist()
        result.import_wh, result.export_wh, result.consumption_wh = wh
        result.coverage_s, result.known_s = min(round(coverage_s), INTERVAL_S), min(known_s, INTERVAL_S)
        if not any(amounts(result)):
            del by_start[start]
    return [by_start[start] for start in sorted(by_start)]


def _earlier_key(state: HouseholdState) -> str:
    """No meter's name has a control character."""
    return f"\t{state.rewirings}"


def _after(handover: Handover | None, spans: Spans) -> Spans:
    """Return the spans without what was booked before the handover."""
    if handover is None:
        return spans
    latest, since = handover

    def later(rows: Floats) -> Floats:
        rows = rows[rows[:, 1] > since]
        rows[:, 0] = np.maximum(rows[:, 0], since)
        return rows

    def unbooked(steps: Floats, sign: int) -> Floats:
        is_booked = steps[:, 1] <= latest
        counted_until, steps = steps[is_booked, 1].max(initial=0), steps[~is_booked]
        # Where a coarse register stood still, the power was booked in its place.
        for step in np.flatnonzero(steps[:, 0] < since):
            seconds = np.diff(spans.power[:, :2].clip(min(max(steps[step, 0], counted_until), since), since))[:, 0]
            steps[step, 2] = max(steps[step, 2] - seconds @ np.maximum(sign * spans.power[:, 2], 0) / 3.6e6, 0)
        return later(steps)

    return Spans(later(spans.power), unbooked(spans.imports, 1), unbooked(spans.exports, -1), later(spans.observed))
