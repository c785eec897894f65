"""What the collector has yet to confirm: results, daily scores and alerts."""

from collections.abc import Iterable
from typing import NamedTuple

from edge_agent.storage import results
from edge_agent.storage.database import Database, reading_back
from edge_agent.storage.overview import outbox_size
from edge_agent.storage.results import Delivery
from wattsift_proto.results import Alert, Batch, DailyScore

# With 32 appliances each, a full batch stays under half of the largest message.
BATCH_RESULTS = 2_000
BATCH_NOTICES = 200


class Parcel(NamedTuple):
    """A batch and the rows that it holds. A row that is revised meanwhile no longer matches, and so stays waiting."""

    batch: Batch
    results: list[tuple[str, int, int]]
    notices: list[int]

    @property
    def size(self) -> int:
        return len(self.results) + len(self.notices)


def add_score(database: Database, score: DailyScore, time: int, now: float) -> None:
    _add_notice(database, "score", score, score.day.isoformat(), time, now)


def add_alerts(database: Database, alerts: Iterable[Alert], now: float) -> None:
    for alert in alerts:
        _add_notice(database, "alert", alert, f"{alert.kind} {alert.time} {alert.subject}", alert.time, now)


def next_parcel(database: Database) -> Parcel | None:
    """The oldest results, and alerts ahead of scores."""
    waiting = list(results.select(database, "where delivery = 1 order by start limit ?", BATCH_RESULTS))
    waiting.sort(key=lambda result: result.household)
    notices = database.execute(
        "select id, kind, content from notices where delivery = 1 order by kind, id limit ?", (BATCH_NOTICES,)
    ).fetchall()
    if not waiting and not notices:
        return None
    unpacked = [unpack_notice(kind, content) for _, kind, content in notices]
    with reading_back("a result"):
        batch = Batch(
            intervals=list(results.as_blocks(waiting)),
            scores=[notice for notice in unpacked if isinstance(notice, DailyScore)],
            alerts=[notice for notice in unpacked if isinstance(notice, Alert)],
        )
    keys = [(result.household, result.start, result.revision) for result in waiting]
    return Parcel(batch, keys, [notice[0] for notice in notices])


def settle(database: Database, parcel: Parcel, delivery: Delivery, now: float) -> None:
    change = (delivery, int(now))
    database.executemany(
        "update results set delivery = ?, changed = ? where household = ? and start = ? and revision = ?",
        [change + key for key in parcel.results],
    )
    database.executemany(
        "update notices set delivery = ?, changed = ? where id = ?", [(*change, key) for key in parcel.notices]
    )


def resend(database: Database, since: int) -> None:
    database.execute("update results set delivery = 1 where delivery > 1 and start >= ?", (since,))
    database.execute("update notices set delivery = 1 where delivery > 1 and time >= ?", (since,))


def cap(database: Database, limit: int) -> int:
    """Drop the oldest results past the limit, then the oldest notices. Counts them, and returns how many."""
    excess = outbox_size(database) - limit
    if excess <= 0:
        return 0
    dropped = database.execute(
        """delete from results where (household, start) in (
            select household, start from results where delivery = 1 order by start limit ?
        )""",
        (excess,),
    ).rowcount
    database.execute(
        "delete from notices where id in (select id from notices where delivery = 1 order by id limit ?)",
        (excess - dropped,),
    )
    database.count({"dropped": excess})
    return excess


def prune(database: Database, before: float, revisable_s: float, *, keep_waiting: bool) -> None:
    """Forget what last changed `before` that time, unless a late reading could still revise it."""
    spared = Delivery.WAITING if keep_waiting else -1
    database.execute(
        """delete from results where changed < ? and delivery != ?
        and start < coalesce((select closed_until from households where name = household) - ?, 9e18)""",
        (before, spared, revisable_s),
    )
    database.execute("delete from notices where changed < ? and delivery != ?", (before, spared))


def unpack_notice(kind: str, content: str) -> DailyScore | Alert:
    with reading_back("a score or an alert"):
        return DailyScore.model_validate_json(content) if kind == "score" else Alert.model_validate_json(content)


def _add_notice(database: Database, kind: str, notice: DailyScore | Alert, key: str, time: int, now: float) -> None:
    """One that replaces another gets a new id."""
    database.execute(
        "replace into notices values (null, ?, ?, ?, ?, ?, 1, ?)",
        (kind, notice.household, key, time, notice.model_dump_json(exclude_defaults=True), int(now)),
    )
