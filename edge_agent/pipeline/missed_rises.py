"""A register's rise across a leap of the clock, for a household that gave the meter up while the time was wrong.

The leap may have made the rise look too long or too steep to count. A household that still has the meter finds the rise
when its results are derived again. One that has given the meter up derives nothing more, so it is worked out here.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_agent.analysis.intervals import Floats, interval_start
from edge_agent.clock import Correction
from edge_agent.meters.households import HouseholdChannel, HouseholdMeters
from edge_agent.meters.settings import Role
from edge_agent.pipeline.energies import add_amounts
from edge_agent.pipeline.household import HouseholdProcessor
from edge_agent.pipeline.meter_history import Rise
from edge_agent.storage.database import Database
from edge_agent.storage.results import Result
from wattsift_proto.contract.documents import INTERVAL_S


def missed_results(database: Database, home: HouseholdProcessor, correction: Correction) -> list[Result]:
    """Return what a household's former meters add once the time is corrected. No reading may have moved yet."""
    since, shift_s, _ = correction
    if shift_s is None:
        return []
    found = []
    for channels, bookings in home.state.former_wirings:
        rises = {}
        for meter, booking in bookings.items():
            if booking.latest < correction.wrong_from:
                continue
            if rise := home.history(database, meter).gain_from_move(since, shift_s, booking.after, booking.latest):
                owed_wh = rise.wh - booking.surplus_wh
                booking.surplus_wh = (-owed_wh).clip(0).tolist()
                if owed_wh.max() > 0:
                    rises[meter] = rise._replace(wh=owed_wh.clip(0))
        found += _spread(home.name, channels, rises) if rises else []
    return [each for each in found if each.start >= home.state.erased_until]


def _spread(name: str, channels: Sequence[tuple[str, Role]], rises: Mapping[str, Rise]) -> list[Result]:
    """Spread the meters' rises evenly over the leap, and add them up by role. That time is known but not covered."""
    since, until = min(each.since for each in rises.values()), max(each.until for each in rises.values())
    starts = np.arange(interval_start(since), until, INTERVAL_S).astype(np.int64)
    known_s = np.diff(np.append(starts, until).clip(since))
    shares, coverage_s = known_s / (until - since), np.zeros(len(starts))
    in_order: list[Floats] = [rises[meter].wh if meter in rises else np.zeros(2) for meter, _ in channels]
    household = HouseholdMeters(name, tuple(map(HouseholdChannel._make, channels)))
    amounts = household.energies(
        [(imported * shares, exported * shares, coverage_s) for imported, exported in in_order]
    )
    return add_amounts(name, [], dict(zip(starts.tolist(), np.column_stack([*amounts, known_s]).tolist(), strict=True)))
