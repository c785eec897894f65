"""Importing households' accounts, feeders, tariffs, opt-outs and further attributes."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from cloud_trainer.fleet.database.bulk import among, put_rows, update_rows
from cloud_trainer.fleet.database.statements import audit
from cloud_trainer.fleet.database.tables import gateways, household_attributes, households, placements
from cloud_trainer.fleet.journal import Change, record
from cloud_trainer.fleet.placing import Source, lock_households, occupants
from cloud_trainer.fleet.register.lookup import IS_OPEN, note_register_change
from cloud_trainer.fleet.roster import lock_gateways
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.fleet.summaries import mark_changed
from wattsift_proto.codec import BadMessage
from wattsift_proto.errors import UserError
from wattsift_proto.limits import MAX_NAME_LENGTH

MAX_COLUMNS = 64
FIELDS = ("account", "feeder", "tariff", "opt_out")
_HEADINGS = {
    **{name: name for name in ("gateway", "household", *FIELDS)},
    "meter_id": "household",
    "optout": "opt_out",
    "opted_out": "opt_out",
}
_LIKE_OPT_OUT = re.compile(r"(^|_)opt(ed)?_?out")
_YES, _NO = ("yes", "y", "true", "1", "1.0", "x"), ("no", "n", "false", "0", "0.0", "")
_CONTROL = r"[\x00-\x1f\x7f]"


class Imported(NamedTuple):
    added: int
    updated: int


@dataclass(frozen=True)
class _Sheet:
    """A checked table of text, and how to point a user at one of its rows."""

    table: pl.DataFrame
    source: str

    def mistake(self, index: int, what: str) -> UserError:
        return UserError(f"{self.source}, data row {index + 1}: {what}")

    def refuse_any(self, wrong: pl.Expr, what: str) -> None:
        if len(found := self.table.select(wrong).to_series().arg_true()):
            raise self.mistake(found[0], what)


def import_register(
    state: FleetState, table: pl.DataFrame, actor: str | None = None, source: str = "the register"
) -> Imported:
    """All rows or none. A blank cell clears its value, and a column that is left out changes nothing.

    `household` is the name that its gateway uses. `gateway` may be left out where that name is unique in the fleet.
    """
    sheet = _checked(table, source)
    with state.write() as connection:
        sources = _sources(connection, sheet)
        names = {gateway for gateway, _ in sources}
        lock_gateways(connection, names)
        known = sa.select(households.c.id).where(IS_OPEN, among(connection, households.c.gateway, names))
        before = set(connection.scalars(known))
        try:
            ids = occupants(connection, sources)
        except BadMessage as error:
            raise UserError(f"{source}: {error}") from error
        lock_households(connection, ids)
        _journal_opt_outs(connection, dict(zip(ids, sources, strict=True)), sheet.table)
        _write(connection, ids, sheet.table)
        note_register_change(connection, names)
        mark_changed(connection)
        imported = Imported(added=len(set(ids) - before), updated=len(before.intersection(ids)))
        audit(connection, actor, "import register", source, columns=sheet.table.columns, **imported._asdict())
    return imported


def _plain(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def _checked(table: pl.DataFrame, source: str) -> _Sheet:
    headings = [_HEADINGS.get(_plain(name), name.strip()) for name in table.columns]
    if "opt_out" not in headings and (alike := [name for name in headings if _LIKE_OPT_OUT.search(_plain(name))]):
        raise UserError(f"{source}: the column {alike[0]!r} would opt nobody out; call it opt_out, with yes or no")
    if "household" not in headings:
        raise UserError(f"{source}: a column `household` must give each one's name on its gateway")
    if len(headings) > MAX_COLUMNS:
        raise UserError(f"{source}: {len(headings)} columns is over the limit of {MAX_COLUMNS}")
    for heading in headings:
        if headings.count(heading) > 1:
            raise UserError(f"{source}: two columns both mean {heading!r}; remove one")
        if not 0 < len(heading) <= MAX_NAME_LENGTH or re.search(_CONTROL, heading):
            raise UserError(f"{source}: each column needs a heading of one line and up to {MAX_NAME_LENGTH} characters")
    try:
        text = table.select(pl.all().cast(pl.String).str.replace_all(r"\s*[\r\n\t\xa0]\s*", " ").str.strip_chars())
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{source}: each cell must be text or a number") from error
    text = text.rename(dict(zip(table.columns, headings, strict=True))).select(pl.all().replace("", None))

    sheet = _Sheet(text, source)
    sheet.refuse_any(pl.col("household").is_null(), "the household has no name")
    for index, heading in enumerate(headings):
        cell = pl.nth(index)
        sheet.refuse_any(cell.str.len_chars() > MAX_NAME_LENGTH, f"{heading} is over {MAX_NAME_LENGTH} characters long")
        sheet.refuse_any(cell.str.contains(_CONTROL), f"{heading} holds a control character")
    if "opt_out" not in headings:
        return sheet
    answer = pl.col("opt_out").fill_null("").str.to_lowercase()
    sheet.refuse_any(~answer.is_in(_YES + _NO), "opt_out must be yes, no or blank")
    return _Sheet(text.with_columns(answer.is_in(_YES)), source)


def _sources(connection: sa.Connection, sheet: _Sheet) -> list[Source]:
    names = sheet.table["household"].to_list()
    given = sheet.table["gateway"].to_list() if "gateway" in sheet.table.columns else [None] * len(names)
    enrolled = set(connection.scalars(sa.select(gateways.c.name)))
    unplaced = [name for name, gateway in zip(names, given, strict=True) if gateway is None]
    reporting = defaultdict(list)
    by_name = sa.select(*households.c["name", "gateway"]).where(IS_OPEN, among(connection, households.c.name, unplaced))
    for name, gateway in connection.execute(by_name):
        reporting[name].append(gateway)

    sources: dict[Source, int] = {}
    for index, (name, gateway) in enumerate(zip(names, given, strict=True)):
        if gateway is None:
            if len(reporting[name]) != 1:
                how_many = "several gateways have" if reporting[name] else "no gateway has reported"
                raise sheet.mistake(index, f"{how_many} a household {name!r}: name its gateway in a column `gateway`")
            gateway = reporting[name][0]
        elif gateway not in enrolled:
            raise sheet.mistake(index, f"no gateway is called {gateway!r}: enrol it with `wattsift gateway add`")
        if sources.setdefault((gateway, name), index) != index:
            raise sheet.mistake(index, f"{gateway}/{name} is in data row {sources[gateway, name] + 1} too")
    return list(sources)


def _journal_opt_outs(connection: sa.Connection, sources: dict[int, Source], table: pl.DataFrame) -> None:
    if "opt_out" in table.columns:
        asked = list(compress(sources, table["opt_out"]))
        fresh = sa.select(households.c.id).where(among(connection, households.c.id, asked), ~households.c.opt_out)
        if ids := connection.scalars(fresh).all():
            # A backup may know a household only by a meter that has since been replaced.
            theirs = sa.select(placements).where(among(connection, placements.c.household_id, ids))
            earlier = [
                (row.gateway, row.name, row.since)
                for row in connection.execute(theirs)
                if (row.gateway, row.name) != sources[row.household_id]
            ]
            record(connection, Change.OPT_OUT, sources=[sources[each] for each in ids], earlier=earlier)


def _write(connection: sa.Connection, ids: list[int], table: pl.DataFrame) -> None:
    if fields := [name for name in FIELDS if name in table.columns]:
        rows = [(*row, each) for row, each in zip(table[fields].iter_rows(), ids, strict=True)]
        update_rows(connection, households, (*fields, "id"), rows)
    for key in set(table.columns) - set(_HEADINGS.values()):
        values = list(zip(ids, table[key].to_list(), strict=True))
        blank = among(connection, household_attributes.c.household_id, [each for each, value in values if not value])
        connection.execute(household_attributes.delete().where(blank, household_attributes.c.key == key))
        given = [(each, key, value) for each, value in values if value]
        put_rows(connection, household_attributes, ("household_id", "key", "value"), given)
