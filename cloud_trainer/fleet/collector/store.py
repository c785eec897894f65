"""Storing many batches in one transaction. Storing one twice, or in another order, leaves the same results."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from cloud_trainer.fleet.collector.alerts import store_alerts
from cloud_trainer.fleet.collector.scores import Scores, midnight
from cloud_trainer.fleet.database.bulk import among
from cloud_trainer.fleet.database.tables import gateways
from cloud_trainer.fleet.ledger.days import Ledger
from cloud_trainer.fleet.placing import Household, Source, Tenancy, lock_households, place
from cloud_trainer.fleet.retention import kept_from
from cloud_trainer.fleet.roster import lock_gateways
from cloud_trainer.fleet.state import FleetState
from edge_agent.analysis.local_time import DAY_S
from wattsift_proto.codec import BadMessage
from wattsift_proto.results import Batch, Intervals

MAX_FUTURE_S = 2 * DAY_S  # a score is dated by a local day, which can be a day ahead of ours
MAX_DAYS_A_BLOCK = 4_000

Delivery = tuple[str, Batch]


class Entry(NamedTuple):
    """The part of a block that falls in one tenancy."""

    block: Intervals
    tenancy: Tenancy


def store_batches(state: FleetState, deliveries: Sequence[Delivery]) -> None:
    """All or nothing. Raises BadMessage if one of the batches can never be stored."""
    now = int(time.time())
    names = {gateway for gateway, _ in deliveries}
    spans = _spans(deliveries, now)
    with state.write() as connection:
        if lock_gateways(connection, names):
            raise BadMessage("revoked", "the gateway has been revoked")
        connection.execute(gateways.update().where(among(connection, gateways.c.name, names)).values(last_seen=now))
        tenancies = place(connection, spans)
        homes = lock_households(connection, {each.household_id for found in tenancies.values() for each in found})

        def occupant(gateway: str, name: str, when: int) -> Iterator[int]:
            return (each.household_id for each in tenancies[gateway, name] if each.since <= when < each.until)

        ledger, scores = Ledger(connection), Scores(connection)
        scores.enter(
            ledger,
            [
                (homes[household], score)
                for gateway, batch in deliveries
                for score in batch.scores
                for household in occupant(gateway, score.household, midnight(score.day))
            ],
        )
        store_alerts(
            connection,
            [
                (household, gateway, alert)
                for gateway, batch in deliveries
                for alert in batch.alerts
                for household in occupant(gateway, alert.household, alert.time)
            ],
        )
        entries = [
            Entry(block, tenancy)
            for gateway, batch in deliveries
            for block in batch.intervals
            for tenancy in tenancies.get((gateway, block.household), ())
        ]
        enter_intervals(connection, ledger, homes, entries)
        ledger.save()
        scores.save_totals()


def enter_intervals(
    connection: sa.Connection, ledger: Ledger, homes: dict[int, Household], entries: Sequence[Entry]
) -> None:
    days = [{start // DAY_S for start in block.start} for block, _ in entries]
    if max(map(len, days), default=0) > MAX_DAYS_A_BLOCK:
        raise BadMessage("oversized", f"it spreads over more than {MAX_DAYS_A_BLOCK} days")
    ledger.load((entry.tenancy.household_id, day) for entry, each in zip(entries, days, strict=True) for day in each)
    oldest = kept_from(connection)  # a deleted day is still in the demand, and must not enter it again
    for (block, (since, until, household)), block_days in zip(entries, days, strict=True):
        for day in block_days:
            ledger.enter((household, day), homes[household].segment, block, max(since, oldest), until)


def _spans(deliveries: Sequence[Delivery], now: int) -> dict[Source, tuple[int, int]]:
    times: dict[Source, list[int]] = defaultdict(list)
    for gateway, batch in deliveries:
        for block in batch.intervals:
            times[gateway, block.household] += block.start
        for score in batch.scores:
            times[gateway, score.household].append(midnight(score.day))
        for alert in batch.alerts:
            times[gateway, alert.household].append(alert.time)
    spans = {source: (min(each), max(each)) for source, each in times.items() if each}
    if any(last > now + MAX_FUTURE_S for _, last in spans.values()):
        raise BadMessage("future", "it is dated more than two days ahead of the collector's clock")
    return spans
