"""What a correction of the clock means for the meters that a household gave up while the time was wrong.

A register's rise across the leap may have looked too long or too steep to count. A household that still has the meter
finds that rise when its results are derived again. One that has given the meter up derives nothing more from it, so the
rise is worked out here.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_agent.analysis.intervals import interval_start
from edge_agent.clock import Correction
from edge_agent.meters.households import HouseholdChannel, HouseholdMeters
from edge_agent.meters.settings import Role
from edge_agent.pipeline.energies import add_amounts
from edge_agent.pipeline.household import HouseholdProcessor
from edge_agent.pipeline.meter_history import MissedRise
from edge_agent.storage.database import Database
from edge_agent.storage.results import Result
from wattsift_proto.contract.documents import INTERVAL_S


def missed_results(database: Database, home: HouseholdProcessor, correction: Correction) -> list[Result]:
    """Return what a household's former meters would have added at the right time. No reading may have moved yet."""
    since, shift_s, _ = correction
    if shift_s is None:
        return []
    found = []
    for channels, booked in home.state.former_wirings:
        rises = {
            meter: rise
            for meter, (after, latest) in booked.items()
            if latest >= correction.wrong_from
            and (rise := home.history(database, meter).missed_rise(since, shift_s, after, latest))
        }
        found += _spread(home.name, channels, rises) if rises else []
    return [each for each in found if each.start >= home.state.erased_until]


def redate_former_meters(database: Database, home: HouseholdProcessor, correction: Correction, moved: set[str]) -> None:
    """Move the readings of a household's former meters, unless they are among `moved`, which they then join.

    Readings that stayed in the future would outlast their retention, and mislead a household that takes the meter up.
    """
    for _, booked in home.state.former_wirings:
        for meter, (after, latest) in booked.items():
            if latest < correction.wrong_from:
                continue
            history = home.history(database, meter)
            if meter not in moved and history.end.latest >= correction.wrong_from:
                history.move(correction.since, correction.shift_s)
                moved.add(meter)
            booked[meter] = correction.right_time(after), correction.right_time(latest)
            home.save(database)


def _spread(name: str, channels: Sequence[tuple[str, Role]], rises: Mapping[str, MissedRise]) -> list[Result]:
    """Spread the meters' rises evenly over the leap, and add them up as their roles say."""
    since, until = min(each.since for each in rises.values()), max(each.until for each in rises.values())
    starts = np.arange(interval_start(since), until, INTERVAL_S).astype(np.int64)
    seconds = np.diff(np.append(starts, until).clip(since))
    shares, nothing = seconds / (until - since), MissedRise(since, until, 0, 0)
    in_order = (rises.get(meter, nothing) for meter, _ in channels)
    household = HouseholdMeters(name, tuple(map(HouseholdChannel._make, channels)))
    amounts = household.energies([(each.import_wh * shares, each.export_wh * shares, seconds) for each in in_order])
    return add_amounts(name, [], dict(zip(starts.tolist(), np.column_stack([*amounts, seconds]).tolist(), strict=True)))
