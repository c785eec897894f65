"""Recording which release each gateway and household should run. `delivery` sends what has changed."""

import sqlalchemy as sa

from cloud_trainer.fleet.database.statements import audit, insert_missing, upsert
from cloud_trainer.fleet.database.tables import gateways, households
from cloud_trainer.fleet.journal import Change, record
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.fleet.updates.keys import release_keys
from cloud_trainer.fleet.updates.plan import State
from cloud_trainer.fleet.updates.releases import Release, find_release, find_trusted_release
from cloud_trainer.fleet.updates.tables import assignments, household_releases, rollouts
from wattsift_proto.errors import UserError

CHANGED = 0
"""The `send_at` of an assignment that needs a new sequence and signature."""


def assign(connection: sa.Connection, release_by_gateway: dict[str, str | None]) -> None:
    upsert(connection, assignments, _rows(release_by_gateway, held=False))


def last_standing_rollout() -> sa.Select[int]:
    """The latest that has not been rolled back."""
    return sa.select(sa.func.max(rollouts.c.id)).where(rollouts.c.state.not_in([State.ROLLED_BACK, State.ABORTED]))


def standing_releases(connection: sa.Connection) -> dict[str | None, str]:
    """What the latest completed rollouts left each group on. The key None stands for every other group."""
    standing: dict[str | None, str] = {}
    completed = sa.select(rollouts.c.release, rollouts.c.plan).where(rollouts.c.state == State.COMPLETED)
    for release, plan in connection.execute(completed.order_by(rollouts.c.id)):
        standing = {**standing, plan["group"]: release} if plan["group"] else {None: release}
    return standing


def current_release(connection: sa.Connection) -> Release | None:
    """That of the latest completed rollout to the whole fleet."""
    digest = standing_releases(connection).get(None)
    return find_release(connection, digest) if digest else None


def standing_release_of(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[str, str | None]:
    """For the `chosen` gateways, by name."""
    standing = standing_releases(connection)
    rows = connection.execute(sa.select(gateways.c.name, gateways.c.group_name).outerjoin(assignments).where(chosen))
    return {name: standing.get(group) or standing.get(None) for name, group in rows}


def adopt_new_gateways(connection: sa.Connection) -> None:
    """A gateway enrolled after a rollout joins its group on that release, once it has said what it runs."""
    new = standing_release_of(connection, assignments.c.gateway.is_(None))
    insert_missing(connection, assignments, _rows(new, held=True))


def assign_household(state: FleetState, household_id: int, release: str | None, actor: str | None = None) -> None:
    """Give one home models of its own or, with None, return it to its gateway's."""
    trusted, _ = release_keys(state)
    with state.write() as connection:
        home = connection.execute(households.select().where(households.c.id == household_id)).one()
        connection.execute(household_releases.delete().where(household_releases.c.household_id == household_id))
        if release:
            row = {"household_id": household_id, "release": find_trusted_release(connection, release, trusted).digest}
            connection.execute(household_releases.insert(), row)
        its = assignments.c.gateway == home.gateway
        # What a restored database says that the gateway runs may be out of date.
        if connection.execute(
            assignments.select().where(its, assignments.c.held, assignments.c.reported_sequence > 0)
        ).first():
            raise UserError(
                f"gateway {home.gateway} is held since the restore: let it report, and if it stays held, "
                "roll a release out to it"
            )
        connection.execute(assignments.update().where(its).values(send_at=CHANGED, held=False))
        record(connection, Change.ASSIGNMENT)
        audit(connection, actor, "household.assign", f"household {household_id}", release=release)


def _rows(release_by_gateway: dict[str, str | None], *, held: bool) -> list[dict[str, object]]:
    changed = {"send_at": CHANGED, "held": held}
    return [{"gateway": name, "release": digest, **changed} for name, digest in release_by_gateway.items()]
