"""Counting, by gateway and reason, the messages that can never be stored."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

from prometheus_client import Counter as Metric

from cloud_trainer.fleet.database.statements import upsert
from cloud_trainer.fleet.database.tables import gateways, refusals
from cloud_trainer.fleet.roster import lock_gateways
from cloud_trainer.fleet.state import FleetState
from wattsift_proto.codec import BadMessage

log = logging.getLogger(__name__)

MAX_DETAIL_LENGTH = 300
REFUSED = Metric("wattsift_collector_refused", "Messages from gateways that can never be stored.", ["reason"])


def describe(error: BadMessage) -> str:
    """Short and printable, since it may quote what a gateway sent."""
    return "".join(each if each.isprintable() else "?" for each in str(error)[:MAX_DETAIL_LENGTH])


def record_refusals(state: FleetState, refused: Sequence[tuple[str, BadMessage]]) -> None:
    if not refused:
        return
    now = int(time.time())
    counts = Counter((gateway, error.reason) for gateway, error in refused)
    details = {(gateway, error.reason): describe(error) for gateway, error in refused}
    totals = Counter(gateway for gateway, _ in refused)
    rows = [
        {"gateway": gateway, "reason": reason, "messages": count, "time": now, "detail": details[gateway, reason]}
        for (gateway, reason), count in counts.items()
    ]
    with state.write() as connection:
        lock_gateways(connection, totals)
        upsert(connection, refusals, rows, add=["messages"])
        upsert(connection, gateways, [{"name": name, "refused": n} for name, n in totals.items()], add=["refused"])
    for (gateway, reason), count in counts.items():
        REFUSED.labels(reason).inc(count)
        log.warning("Refused %d from gateway %s: %s", count, gateway, details[gateway, reason])
