"""Keeping each gateway's row up to date with what it says of itself."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from cloud_trainer.fleet.database.bulk import among
from cloud_trainer.fleet.database.statements import upsert
from cloud_trainer.fleet.database.tables import gateways
from cloud_trainer.fleet.roster import lock_gateways
from cloud_trainer.fleet.state import FleetState
from wattsift_proto.health import Health

# A broker that is killed sends no last wills, so silence too must end a gateway's time online.
SILENCE_S = 3 * 3_600
_FIGURES = {"agent_version", "households", "readings", "outbox", "dropped", "rejected", "faults"}


class Report(NamedTuple):
    gateway: str
    health: Health
    retained: bool


def store_health(state: FleetState, reports: Sequence[Report]) -> None:
    if not reports:
        return
    now = int(time.time())
    names = {report.gateway for report in reports}
    with state.write() as connection:
        revoked = lock_gateways(connection, names)
        stored = sa.select(*gateways.c[("name", "online", "last_seen", "clock_skew_s", *_FIGURES)])
        found = connection.execute(stored.where(among(connection, gateways.c.name, names - revoked)))
        rows = {row.name: dict(row._mapping) for row in found}
        for report in reports:
            if report.gateway in rows:
                _apply(rows[report.gateway], report, now)
        upsert(connection, gateways, list(rows.values()))


def mark_silent_offline(state: FleetState, now: float) -> None:
    silent = gateways.c.online & (gateways.c.last_seen < now - SILENCE_S)
    with state.write() as connection:
        names = connection.scalars(sa.select(gateways.c.name).where(silent)).all()
        lock_gateways(connection, names)
        connection.execute(
            gateways.update().where(silent, among(connection, gateways.c.name, names)).values(online=False)
        )


def _apply(row: dict[str, Any], report: Report, now: int) -> None:
    health = report.health
    was_online, row["online"] = row["online"], health.online
    if not health.online and health.time is None:  # the last will, which says no more
        if was_online and not report.retained:  # it speaks hourly, but was connected until now
            row["last_seen"] = now
        return
    row.update(health.model_dump(include=_FIGURES))
    if not report.retained:
        row["last_seen"] = now
        row["clock_skew_s"] = None if health.time is None else health.time - now
    elif health.time is not None:  # it may be old, so only its own date can say when the gateway was there
        row["last_seen"] = max(row["last_seen"] or 0, min(health.time - (row["clock_skew_s"] or 0), now))
