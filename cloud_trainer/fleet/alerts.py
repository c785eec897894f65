"""Alerts, grouped by cause. Their sources raise and clear them; operators only acknowledge and mute."""

import time
from collections import defaultdict
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from pydantic import Field

from cloud_trainer.fleet.database.schema import alert_mutes, alerts, cause_mutes, households
from cloud_trainer.fleet.database.statements import audit, upsert
from cloud_trainer.fleet.documents import Id, InputText, RequestModel, ResponseModel
from cloud_trainer.fleet.paging import Page, Paging, read_page
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.fleet.times import local_datetime
from wattsift_proto.runtime.errors import UserError

GATEWAY_OFFLINE = "gateway_offline"
GATEWAY_FAULT = "gateway_fault"
CLOCK_WRONG = "clock_wrong"
RESULTS_DROPPED = "results_dropped"
RESULTS_REFUSED = "results_refused"
READINGS_REJECTED = "readings_rejected"
FEEDER_OVER_LIMIT = "feeder_over_limit"
# Each kind of alert has a title and an explanation. They are listed in order of urgency.
CAUSES = {
    FEEDER_OVER_LIMIT: ("Feeder forecast over its limit", "A programme could take the excess off the peak."),
    GATEWAY_OFFLINE: ("Gateway offline", "It keeps its results, and sends them when it returns."),
    GATEWAY_FAULT: ("Gateway fault", "The agent reports a problem on the device."),
    RESULTS_DROPPED: ("Results dropped", "The gateway had no room for results that it had yet to send."),
    RESULTS_REFUSED: ("Results refused", "The collector did not store some of what the gateway sent."),
    READINGS_REJECTED: ("Readings rejected", "The gateway did not use some of what its meters sent."),
    CLOCK_WRONG: ("Gateway clock wrong", "Readings without their own time may be misdated."),
    "meter_silent": (
        "Meter silent",
        "A meter has stopped reporting, though its gateway or the meter files go on.",
    ),
    "long_run": ("Appliance running long", "An appliance has been on far longer than usual."),
    "always_on_risen": ("Always-on load risen", "Something new is drawing power day and night."),
    "atypical": ("Atypical consumption", "Its use no longer looks like that of its segment."),
    "segment_changed": ("Segment changed", "Its pattern of use has moved to another segment."),
}
RECENT_ALERTS = 20
EVERY_GATEWAY = ""
_NEWEST_FIRST = alerts.c.time.desc(), alerts.c.id.desc()

AlertStatus = Literal["open", "acknowledged", "muted", "cleared"]


class AlertsQuery(Paging):
    status: AlertStatus = "open"
    """`muted` also lists the cleared alerts that will be muted if they return."""
    kind: InputText = ""
    gateway: InputText = ""


class AlertAction(RequestModel):
    """Applies to the alerts with these `ids`, or to all of one `kind`. A muted kind mutes its future alerts too."""

    action: Literal["acknowledge", "reopen", "mute", "unmute"]
    ids: list[Id] = Field(default=[], max_length=1_000)
    kind: InputText = ""
    gateway: InputText = ""
    """With `kind`, only the alerts of this gateway and its households."""
    hours: int = Field(default=24, ge=1, le=24 * 366)
    """How long a mute lasts."""


class AlertRow(ResponseModel):
    """One occurrence of an alert. If its cause returns after it has cleared, that is another, with its own id."""

    id: int
    kind: str
    title: str
    status: AlertStatus
    household_id: int | None
    household: str | None
    gateway: str
    """Empty if the alert is about the fleet, or about a household with no gateway."""
    subject: str
    detail: str
    link: str | None
    """The path of the page where an operator acts on it, if it has one."""
    time: datetime
    """When it began or, once cleared, ended."""
    began_at: datetime | None
    """Null if only its end is known."""
    ended_at: datetime | None
    acknowledged_by: str | None
    muted_until: datetime | None
    """The end of its own mute or its cause's, whichever is later. A cleared alert has only its own."""
    muted_by: str | None


class CauseMute(ResponseModel):
    gateway: str | None
    """Null for every gateway."""
    until: datetime
    muted_by: str | None


class AlertCause(ResponseModel):
    kind: str
    title: str
    meaning: str
    open: int
    acknowledged: int
    muted: int
    """With the cleared alerts that will be muted if they return."""
    muted_until: datetime | None
    """Set while the whole cause is muted."""
    mutes: list[CauseMute]


class AlertList(ResponseModel):
    causes: list[AlertCause]
    alerts: Page[AlertRow]


class AlertActionResult(ResponseModel):
    alerts: int


def find_alerts(state: FleetState, query: AlertsQuery) -> AlertList:
    """Count alerts by cause, and return one page of them. The gateway's filter applies to both."""
    zone = state.timezone
    with state.read() as connection:
        matching = sa.select(alerts.c.id).where(_has_status(query.status), _on_gateway(query.gateway))
        if query.kind:
            matching = matching.where(alerts.c.kind == query.kind)
        # The page is chosen by id first, as SQLite would work out every alert's mutes before it sorted them.
        ids = read_page(connection, matching.order_by(*_NEWEST_FIRST), query, lambda row: row.id)
        rows = connection.execute(select_alerts().where(alerts.c.id.in_(ids.items)).order_by(*_NEWEST_FIRST))
        page = Page.of([alert_row(row, zone) for row in rows], ids.total, query)
        return AlertList(causes=open_causes(connection, zone, query.gateway), alerts=page)


def recent_alerts(connection: sa.Connection, which: sa.ColumnElement[bool], zone: ZoneInfo) -> list[AlertRow]:
    """Return the first RECENT_ALERTS of these alerts: those that are active, and then the newest."""
    chosen = select_alerts().where(which).order_by(alerts.c.active.desc(), *_NEWEST_FIRST)
    return [alert_row(row, zone) for row in connection.execute(chosen.limit(RECENT_ALERTS))]


def household_alerts(connection: sa.Connection, household_id: int, zone: ZoneInfo) -> list[AlertRow]:
    return recent_alerts(connection, alerts.c.household_id == household_id, zone)


def gateway_alerts(connection: sa.Connection, gateway: str, zone: ZoneInfo) -> list[AlertRow]:
    """Return the recent alerts about a gateway itself, without those of its households."""
    return recent_alerts(connection, _on_gateway(gateway) & alerts.c.household_id.is_(None), zone)


def count_open_alerts(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(alerts).where(_has_status("open"))).scalar_one()


def open_causes(connection: sa.Connection, zone: ZoneInfo, gateway: str = "") -> list[AlertCause]:
    """Count the alerts of each cause that has active or muted alerts, or is itself muted."""
    tallies = (sa.func.count().filter(_has_status(each)) for each in ("open", "acknowledged", "muted"))
    shown = (alerts.c.active == sa.true()) | _has_own_mute()
    by_kind = sa.select(alerts.c.kind, *tallies).where(shown, _on_gateway(gateway)).group_by(alerts.c.kind)
    counts = {kind: numbers for kind, *numbers in connection.execute(by_kind)}
    mutes: dict[str, list[CauseMute]] = defaultdict(list)
    for row in connection.execute(sa.select(cause_mutes).where(_lasts(cause_mutes)).order_by(cause_mutes.c.gateway)):
        if not gateway or row.gateway in (gateway, EVERY_GATEWAY):
            until = datetime.fromtimestamp(row.until, zone)
            mutes[row.kind].append(CauseMute(gateway=row.gateway or None, until=until, muted_by=row.muted_by))
    return [
        AlertCause(
            kind=kind,
            title=title_and_meaning(kind)[0],
            meaning=title_and_meaning(kind)[1],
            muted_until=next((each.until for each in mutes[kind] if each.gateway is None), None),
            mutes=mutes[kind],
            **dict(zip(("open", "acknowledged", "muted"), counts.get(kind, (0, 0, 0)), strict=True)),
        )
        for kind in CAUSES | counts | mutes
        if kind in counts or mutes[kind]
    ]


def act_on_alerts(state: FleetState, change: AlertAction, actor: str) -> AlertActionResult:
    """Acknowledge, reopen, mute or unmute alerts. Raises UserError if the choice of alerts is invalid."""
    if bool(change.ids) == bool(change.kind):
        raise UserError("choose some alerts, or one cause")
    chosen = alerts.c.kind == change.kind if change.kind else alerts.c.id.in_(change.ids)
    chosen &= _on_gateway(change.gateway)
    with state.write() as connection:
        if change.action in ("acknowledge", "reopen"):
            by = actor if change.action == "acknowledge" else None
            pending = alerts.c.acknowledged_by.is_(None) if by else alerts.c.acknowledged_by.is_not(None)
            changing = alerts.update().where(chosen, alerts.c.active, pending)
            count = connection.execute(changing.values(acknowledged_by=by)).rowcount
        elif change.action == "mute":
            count = _mute(connection, change, chosen, actor)
        else:
            count = _unmute(connection, change, chosen)
        detail = change.model_dump(include={"gateway"}, exclude_defaults=True)
        detail |= {"hours": change.hours} if change.action == "mute" else {}
        audit(connection, actor, f"alerts: {change.action}", change.kind or "chosen alerts", alerts=count, **detail)
    return AlertActionResult(alerts=count)


def select_alerts() -> sa.Select[Any]:
    """Return the query whose rows `alert_row` takes."""
    household = sa.select(households.c.name).where(households.c.id == alerts.c.household_id)
    own = sa.select(alert_mutes).where(alert_mutes.c.alert_id == alerts.c.id, _lasts(alert_mutes))
    of_cause = _mutes_of_cause().order_by(cause_mutes.c.until.desc()).limit(1)
    mutes = (
        query.with_only_columns(table.c[column]).scalar_subquery().label(f"{name}_{column}")
        for name, table, query in (("own", alert_mutes, own), ("cause", cause_mutes, of_cause))
        for column in ("until", "muted_by")
    )
    return sa.select(alerts, household.scalar_subquery().label("household"), *mutes, _is_muted().label("muted"))


def alert_row(row: sa.Row[Any], zone: ZoneInfo) -> AlertRow:
    status = "muted" if row.muted else "acknowledged" if row.acknowledged_by else "open"
    by_cause = row.active and (row.cause_until or 0) > (row.own_until or 0)
    derived = {
        "title": title_and_meaning(row.kind)[0],
        "status": status if row.active else "cleared",
        "time": local_datetime(row.time, zone),
        "began_at": local_datetime(row.began_at, zone),
        "ended_at": None if row.active else local_datetime(row.time, zone),
        "muted_until": local_datetime(row.cause_until if by_cause else row.own_until, zone),
        "muted_by": row.cause_muted_by if by_cause else row.own_muted_by,
    }
    return AlertRow.model_validate(row._asdict() | derived)


def title_and_meaning(kind: str) -> tuple[str, str]:
    return CAUSES.get(kind, (kind, ""))


def _mute(connection: sa.Connection, change: AlertAction, chosen: sa.ColumnElement[bool], actor: str) -> int:
    found = connection.scalars(sa.select(alerts.c.id).where(chosen, alerts.c.active)).all()
    mute = {"until": int(time.time()) + change.hours * 3600, "muted_by": actor}
    if change.kind:
        upsert(connection, cause_mutes, [{"kind": change.kind, "gateway": change.gateway, **mute}])
    else:
        upsert(connection, alert_mutes, [{"alert_id": each, **mute} for each in found])
    return len(found)


def _unmute(connection: sa.Connection, change: AlertAction, chosen: sa.ColumnElement[bool]) -> int:
    """End a cause's mute or single alerts' own, but never the one with the other, and count the alerts set free."""
    muted = sa.select(sa.func.count()).select_from(alerts).where(chosen, _has_status("muted"))
    before = connection.execute(muted).scalar_one()
    if change.kind:
        connection.execute(cause_mutes.delete().filter_by(kind=change.kind, gateway=change.gateway))
        return before - connection.execute(muted).scalar_one()
    connection.execute(alert_mutes.delete().where(alert_mutes.c.alert_id.in_(sa.select(alerts.c.id).where(chosen))))
    if connection.scalar(muted):
        raise UserError("that alert's whole cause is muted: unmute the cause")
    return before


def _has_status(status: str) -> sa.ColumnElement[bool]:
    if status == "cleared":
        return alerts.c.active == sa.false()
    active, acknowledged = alerts.c.active == sa.true(), alerts.c.acknowledged_by.is_not(None)
    if status == "muted":
        return _has_own_mute() | (active & _has_muted_cause())
    return active & ~_is_muted() & (acknowledged if status == "acknowledged" else ~acknowledged)


def _on_gateway(gateway: str) -> sa.ColumnElement[bool]:
    return alerts.c.gateway == gateway if gateway else sa.true()


def _is_muted() -> sa.ColumnElement[bool]:
    return _has_own_mute() | _has_muted_cause()


def _has_own_mute() -> sa.ColumnElement[bool]:
    return alerts.c.id.in_(sa.select(alert_mutes.c.alert_id).where(_lasts(alert_mutes)))


def _has_muted_cause() -> sa.ColumnElement[bool]:
    # The first test is made once for all alerts, and spares nearly all of them the second.
    return alerts.c.kind.in_(sa.select(cause_mutes.c.kind).where(_lasts(cause_mutes))) & _mutes_of_cause().exists()


def _mutes_of_cause() -> sa.Select[Any]:
    there = (cause_mutes.c.gateway == EVERY_GATEWAY) | (cause_mutes.c.gateway == alerts.c.gateway)
    return sa.select(cause_mutes).where(cause_mutes.c.kind == alerts.c.kind, there, _lasts(cause_mutes))


def _lasts(mutes: sa.Table) -> sa.ColumnElement[bool]:
    return mutes.c.until > int(time.time())
