"""Demand-response programmes."""

from typing import Annotated

import polars as pl
from fastapi import BackgroundTasks, Query, Request, Response

from cloud_trainer.dashboard.access import Operator, State
from cloud_trainer.dashboard.queries import programmes, selection
from cloud_trainer.dashboard.queries.common import Paging
from cloud_trainer.dashboard.queries.events import EventRow, NewEvent, delete_event, record_event
from cloud_trainer.dashboard.queries.programmes import NewProgramme, Programme, ProgrammeRow, Programmes
from cloud_trainer.dashboard.queries.selection import Assumptions, Member, SelectionQuestion, Shortlist
from cloud_trainer.dashboard.rendering import CsvResponse, as_csv, render
from cloud_trainer.dashboard.routes.common import Loads, PathId, routers
from wattsift_proto.errors import UserError

api, pages = routers("Programmes")
Asked = Annotated[SelectionQuestion, Query()]
Paged = Annotated[Paging, Query()]


@api.get("/programmes")
def get_programmes(state: State) -> Programmes:
    """The saved programmes, and the shares of load that are assumed to be shiftable."""
    return programmes.list_programmes(state)


@api.post("/programmes", status_code=201)
def save_programme(state: State, loads: Loads, person: Operator, new: NewProgramme) -> ProgrammeRow:
    """Select households on these terms, and keep them with their control group."""
    return programmes.save_programme(state, loads, new, person.name)


@api.get("/programmes/selection")
def get_selection(state: State, loads: Loads, question: Asked) -> Shortlist:
    """The households to recruit for a window and a target, in rank order. Opted-out homes are never among them."""
    return selection.shortlist(state, loads, question)


@api.get("/programmes/selection.csv", response_class=CsvResponse)
def get_selection_csv(state: State, loads: Loads, question: Asked) -> Response:
    """The whole selection, whatever the page."""
    return _call_list("selection.csv", selection.members_of(state, selection.choose(state, loads, question)))


@api.put("/programmes/assumptions", status_code=204)
def set_assumptions(state: State, person: Operator, assumptions: Assumptions) -> None:
    """Set the shares of load that later selections assume to be shiftable."""
    selection.save_assumptions(state, assumptions, person.name)


@api.get("/programmes/{programme_id}")
def get_programme(state: State, programme_id: PathId, paging: Paged) -> Programme:
    """A programme's households, its events and what each saved."""
    return programmes.programme(state, programme_id, paging)


@api.get("/programmes/{programme_id}/members.csv", response_class=CsvResponse)
def get_members_csv(state: State, programme_id: PathId) -> Response:
    """Its treated and control households, without those that have since opted out or moved out."""
    return _call_list(f"programme-{programme_id}.csv", programmes.all_members(state, programme_id))


@api.delete("/programmes/{programme_id}", status_code=204)
def delete_programme(state: State, person: Operator, programme_id: PathId) -> None:
    """Delete a programme with its events."""
    programmes.delete_programme(state, programme_id, person.name)


@api.post("/programmes/{programme_id}/events", status_code=201)
def add_event(state: State, person: Operator, programme_id: PathId, new: NewEvent) -> EventRow:
    """Record an event. Once it has ended, its saving is measured against the control group."""
    return record_event(state, programme_id, new, person.name)


@api.delete("/programmes/{programme_id}/events/{event_id}", status_code=204)
def remove_event(state: State, person: Operator, programme_id: PathId, event_id: PathId) -> None:
    """Delete an event."""
    delete_event(state, programme_id, event_id, person.name)


@pages.get("/programmes")
def programmes_page(request: Request, state: State, loads: Loads, afterwards: BackgroundTasks) -> Response:
    afterwards.add_task(loads.get)  # so that the profiles are in memory by the time that the form is filled in
    return render(request, "programmes.html", data=get_programmes(state), asked=request.query_params)


@pages.get("/programmes/selection")
def selection_page(request: Request, state: State, loads: Loads, question: Asked) -> Response:
    context = {"choices": programmes.segment_choices(state), "asked": request.query_params, "question": question}
    try:
        return render(request, "selection.html", 200, data=get_selection(state, loads, question), **context)
    except UserError as error:
        return render(request, "selection.html", 400, data=None, mistake=str(error), **context)


@pages.get("/programmes/{programme_id}")
def programme_page(request: Request, state: State, programme_id: PathId, paging: Paged) -> Response:
    return render(request, "programme.html", data=get_programme(state, programme_id, paging))


def _call_list(name: str, members: list[Member]) -> Response:
    called = [each for each in members if each.group != "withdrawn"]
    columns = {field: [getattr(each, field) for each in called] for field in Member.model_fields}
    return as_csv(name, pl.DataFrame(columns | {"segment": [each.segment.name for each in called]}))
