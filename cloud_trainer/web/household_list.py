"""The list of households: searching, filtering and sorting it, as a page and as a file."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import polars as pl
import sqlalchemy as sa
from fastapi import Query, Request, Response
from pydantic import Field

from cloud_trainer.fleet.appliances import (
    IS_PRESENT,
    LOAD_APPLIANCES,
    OWNED,
    appliance_names,
    present_appliances,
    validations,
)
from cloud_trainer.fleet.database.schema import household_appliances, household_attributes, household_loads, households
from cloud_trainer.fleet.database.statements import in_array
from cloud_trainer.fleet.database.text import contains_text, fold_case
from cloud_trainer.fleet.documents import InputText, ResponseModel
from cloud_trainer.fleet.groups import MAX_TERMS, REGISTER_FIELDS, HouseholdGroup, load_names, register_fields
from cloud_trainer.fleet.load_figures import load_columns, owned_loads
from cloud_trainer.fleet.paging import Page, Paging, read_page, sort_order
from cloud_trainer.fleet.registry.headings import CLASHING_PREFIX
from cloud_trainer.fleet.registry.lookup import IS_OPEN, move_in_times
from cloud_trainer.fleet.segment_catalogue import SegmentName, read_segment_catalogue, segment_catalogue
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.fleet.times import local_datetime
from cloud_trainer.loads.kinds import KINDS, Load
from cloud_trainer.web.rendering import CsvResponse, as_csv, render
from cloud_trainer.web.security import CurrentFleet, routers
from wattsift_proto.contract.documents import INTERVAL_S
from wattsift_proto.runtime.errors import UserError

_SORTS = {
    "name": households.c.name,
    "account": households.c.account,
    "feeder": households.c.feeder,
    "segment": households.c.segment,
    "daily_kwh": households.c.daily_wh,
    "always_on_w": households.c.always_on_w,
    "last_result": households.c.last_start,
}
_STATUSES = {
    "open": IS_OPEN,
    "opted_out": IS_OPEN & households.c.opt_out,
    "not_opted_out": IS_OPEN & ~households.c.opt_out,
    "atypical": IS_OPEN & households.c.atypical,
    "net_metered": IS_OPEN & households.c.net_metered,
    "closed": ~IS_OPEN,
}
_NOT_COLUMNS = ("has", "moved_in", "appliances", "attributes", "estimates")

api, pages = routers("Households")


class HouseholdsQuery(Paging, HouseholdGroup):
    q: InputText = ""
    """Words that must each be part of its name, its gateway's, or anything that the register has about it."""
    status: Literal["open", "opted_out", "not_opted_out", "atypical", "net_metered", "closed"] = "open"
    """Every one but `closed`, which is for those that have moved out, holds current households only."""
    sort: InputText = Field(
        default="name",
        description=f"`{'`, `'.join(_SORTS)}`, or a load or an appliance for its energy. With `-` it sorts downwards.",
    )


class HouseholdRow(ResponseModel):
    id: int
    name: str
    gateway: str
    """Empty for a household whose readings come from meter files."""
    account: str | None
    feeder: str | None
    tariff: str | None
    opt_out: bool
    closed_at: datetime | None
    segment: SegmentName
    provisional: bool
    atypical: bool
    net_metered: bool
    daily_kwh: float | None
    """The mean over its last 30 days. Null until it has a whole day of results."""
    always_on_w: float | None
    """The lowest of its last three nights, as in the alert. Null until it has had three."""
    last_result: datetime | None
    meter_fault: str | None
    """Why its readings are unfit for segments and programmes, if they are."""
    has: list[Load]
    """The big loads that it probably has."""
    moved_in: datetime | None
    """When it took over from an earlier household, or from one that was erased."""
    appliances: list[str]
    """The appliances that its gateway has probably found."""
    attributes: dict[str, str]
    """The utility's own fields of the register."""
    estimates: dict[str, float | None]
    """Of what it probably has: `LOAD_yearly_kwh`, `LOAD_kw`, and `APPLIANCE_daily_kwh` over its last 30 days."""


class EstimateColumn(ResponseModel):
    """A load or an appliance by which the list was filtered or sorted."""

    name: str
    key: str
    """Its energy's name in each household's `estimates`, and in the CSV file."""
    validation: str
    """How far its estimates were checked."""


class HouseholdList(ResponseModel):
    households: Page[HouseholdRow]
    former: Page[HouseholdRow] | None
    """In a search of the current households, the first few that match but have moved out."""
    segments: list[SegmentName]
    fields: list[str]
    """What the register can be filtered by."""
    shown_fields: list[str]
    """Those that the filter names, or in which the search found a word for these households."""
    shown_estimates: list[EstimateColumn]


def find_households(state: FleetState, query: HouseholdsQuery) -> HouseholdList:
    """Return a page of the matching households. Raises UserError for a field, a load or a sort that is unknown."""
    zone = state.timezone
    with state.read() as connection:

        def page_of(asked: HouseholdsQuery, paging: Paging) -> Page[HouseholdRow]:
            found = read_page(connection, _matching(connection, asked), paging, lambda row: row)
            return Page.of(household_rows(connection, found.items, zone), found.total, paging)

        page, former, fields = page_of(query, query), None, register_fields(connection)
        if query.q and query.status == "open":
            former = page_of(query.model_copy(update={"status": "closed"}), Paging(page_size=10))
        return HouseholdList(
            households=page,
            former=former,
            segments=segment_catalogue(connection).choices(query.segment),
            fields=fields,
            shown_fields=_shown_fields(query, fields, page.items),
            shown_estimates=_shown_estimates(connection, query),
        )


def household_rows(connection: sa.Connection, rows: Sequence[sa.Row[Any]], zone: ZoneInfo) -> list[HouseholdRow]:
    """Describe some rows of `households`, as both the list and a household's own page do."""
    ids, catalogue = [row.id for row in rows], segment_catalogue(connection)
    owned, present = owned_loads(connection, ids), present_appliances(connection, ids)
    moved_in, attributes = move_in_times(connection, ids, zone), _attributes(connection, ids)
    estimates: dict[int, dict[str, float | None]] = defaultdict(dict)
    loads = sa.select(household_loads).where(in_array(connection, household_loads.c.household_id, ids), OWNED)
    for load in connection.execute(loads):
        estimates[load.household_id] |= {_energy_key(load.load): load.yearly_kwh, f"{load.load}_kw": load.size_kw}
    for household, key, kwh in _appliance_energies(connection, ids):
        estimates[household][key] = kwh
    return [
        HouseholdRow.model_validate(
            row._asdict()
            | {
                "closed_at": local_datetime(row.closed_at, zone),
                "segment": catalogue.name(row.segment),
                "daily_kwh": None if row.daily_wh is None else row.daily_wh / 1000,
                "last_result": None if row.last_start is None else local_datetime(row.last_start + INTERVAL_S, zone),
                "has": owned[row.id],
                "moved_in": moved_in[row.id],
                "appliances": present[row.id],
                "attributes": attributes[row.id],
                "estimates": estimates[row.id],
            }
        )
        for row in rows
    ]


def all_households(state: FleetState, query: HouseholdsQuery) -> pl.DataFrame:
    """Return every match, whatever the page, with its loads, its appliances and its fields of the register."""
    stored = {"daily_kwh": households.c.daily_wh / 1000, "last_result": households.c.last_start + INTERVAL_S}
    fields = [name for name in HouseholdRow.model_fields if name not in _NOT_COLUMNS]
    columns = {name: stored[name] if name in stored else households.c[name] for name in fields}
    with state.read() as connection:
        rows = connection.execute(_matching(connection, query).with_only_columns(*columns.values())).all()
        ids = [row.id for row in rows]
        loads, energies = load_columns(connection, ids), _appliance_energies(connection, ids)
        attributes = connection.execute(_attribute_rows(connection, ids)).all()
    schema = {name: column.type.python_type for name, column in columns.items()}
    table = pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col")
    catalogue = read_segment_catalogue(state)
    names = {segment: catalogue.name(segment).name for segment in table["segment"].unique()}
    table = table.with_columns(
        pl.col("segment").replace_strict(names, return_dtype=pl.String),
        *(pl.from_epoch(name) for name in ("closed_at", "last_result")),
    ).join(loads, on="id", how="left", maintain_order="left")
    return _with_columns(_with_columns(table, energies, pl.Float64), attributes, pl.String)


ListParams = Annotated[HouseholdsQuery, Query()]


@api.get("/households")
def get_households(state: CurrentFleet, query: ListParams) -> HouseholdList:
    """Search, filter and sort the households."""
    return find_households(state, query)


@api.get("/households.csv", response_class=CsvResponse)
def get_households_csv(state: CurrentFleet, query: ListParams) -> Response:
    """Export every household that matches, whatever the page, with its loads, appliances and fields of the register."""
    return as_csv("households.csv", all_households(state, query))


@pages.get("/households")
def households_page(request: Request, state: CurrentFleet, query: ListParams) -> Response:
    return render(request, "households.html", data=get_households(state, query), query=query)


def _matching(connection: sa.Connection, query: HouseholdsQuery) -> sa.Select[Any]:
    found = sa.select(households).where(_STATUSES[query.status], query.condition(connection))
    for word in _words(query.q):
        own = contains_text(connection, word, *households.c[("name", "gateway", *REGISTER_FIELDS)])
        holders = sa.select(household_attributes.c.household_id)
        holders = holders.where(contains_text(connection, word, household_attributes.c.value))
        found = found.where(own | households.c.id.in_(holders))
    downwards = query.sort.startswith("-")
    # Ties follow the direction of the sort, so that one index gives the whole order.
    ties = households.c.id.desc() if downwards else households.c.id
    if (name := _sorted_load(connection, query)) is None:
        return found.order_by(sort_order(_SORTS, query.sort), ties)
    if name in KINDS:
        theirs = (
            sa.select(*household_loads.c["yearly_kwh", "size_kw", "household_id"]).filter_by(load=name).where(OWNED)
        )
    else:
        theirs = (
            sa.select(*household_appliances.c["daily_wh", "household_id"]).filter_by(appliance=name).where(IS_PRESENT)
        )
    owners = theirs.subquery()
    # Homes that have it come before those that do not, even while its energy is not known.
    order = [(each.desc() if downwards else each.asc()).nulls_last() for each in owners.c]
    return found.outerjoin(owners, owners.c.household_id == households.c.id).order_by(*order, ties)


def _words(text: str) -> list[str]:
    if len(words := list(dict.fromkeys(text.split()))) > MAX_TERMS:
        raise UserError(f"a search may have {MAX_TERMS} words")
    return words


def _sorted_load(connection: sa.Connection, query: HouseholdsQuery) -> str | None:
    """Return the load or appliance by which the list is sorted, if it is. Raises UserError for an unknown order."""
    if (name := query.sort.removeprefix("-")) in _SORTS:
        return None
    known = load_names(connection)
    if found := next((each for each in known if fold_case(each) == fold_case(name)), None):
        return found
    raise UserError(f"households cannot be sorted by {name!r}: choose from {', '.join([*_SORTS, *known])}")


def _energy_key(name: str) -> str:
    return f"{name}_yearly_kwh" if name in KINDS else f"{name}_daily_kwh"


def _shown_fields(query: HouseholdsQuery, fields: Sequence[str], homes: Sequence[HouseholdRow]) -> list[str]:
    named, words = {fold_case(field) for field, _ in query.register_terms}, _words(fold_case(query.q))
    for home in homes:
        values = home.attributes | {"tariff": home.tariff or ""}
        named |= {fold_case(key) for key, value in values.items() if any(word in fold_case(value) for word in words)}
    return [field for field in fields if fold_case(field) in named]


def _shown_estimates(connection: sa.Connection, query: HouseholdsQuery) -> list[EstimateColumn]:
    known, asked = load_names(connection), {fold_case(name) for name in (*query.has, query.sort.removeprefix("-"))}
    names = [name for name in known if fold_case(name) in asked and name not in _SORTS]
    estimated = set(appliance_names(connection)) if names else set()
    appliances = {name: LOAD_APPLIANCES.get(name, name) for name in names}
    by_gateways = validations(connection, estimated.intersection(appliances.values())) if estimated else {}
    columns = []
    for name, appliance in appliances.items():
        sources = {"From a gateway": by_gateways.get(appliance)}
        sources["From interval readings"] = KINDS[name].validation if name in KINDS else None
        words = " ".join(f"{source}: {each}." for source, each in sources.items() if each)
        columns.append(EstimateColumn(name=name, key=_energy_key(name), validation=words))
    return columns


def _attribute_rows(connection: sa.Connection, ids: Collection[int]) -> sa.Select[int, str, str]:
    theirs = in_array(connection, household_attributes.c.household_id, ids)
    return sa.select(*household_attributes.c["household_id", "key", "value"]).where(theirs)


def _attributes(connection: sa.Connection, ids: Collection[int]) -> dict[int, dict[str, str]]:
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for household, key, value in connection.execute(_attribute_rows(connection, ids).order_by("key")):
        found[household][key] = value
    return found


def _appliance_energies(connection: sa.Connection, ids: Collection[int]) -> list[tuple[int, str, float | None]]:
    columns = household_appliances.c
    theirs = in_array(connection, columns.household_id, ids) & IS_PRESENT
    found = connection.execute(
        sa.select(columns.household_id, columns.appliance, columns.daily_wh / 1000).where(theirs)
    )
    return [(household, f"{name}_daily_kwh", kwh) for household, name, kwh in found.all()]


def _with_columns(table: pl.DataFrame, cells: Sequence[Any], kind: type[pl.DataType]) -> pl.DataFrame:
    """Add cells, each an id, a heading and a value. A heading that the table has already gets a prefix."""
    by_heading: dict[str, dict[int, Any]] = defaultdict(dict)
    for household, heading, value in cells:
        by_heading[heading][household] = value
    ids = table["id"].to_list()
    return table.hstack(
        [
            pl.Series(CLASHING_PREFIX * (heading in table.columns) + heading, [*map(values.get, ids)], kind)
            for heading, values in sorted(by_heading.items())
        ]
    )
