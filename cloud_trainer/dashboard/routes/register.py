"""Changing the register, and a household's rights over its data."""

import tempfile
from pathlib import Path

import polars as pl
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from cloud_trainer.dashboard.access import Operator, State
from cloud_trainer.dashboard.queries.common import Answer, Question
from cloud_trainer.dashboard.queries.household import find_household
from cloud_trainer.dashboard.rendering import download
from cloud_trainer.dashboard.routes.common import PathId, routers
from cloud_trainer.fleet.register import changes, privacy
from cloud_trainer.fleet.register.importing import import_register
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.readers.tables import read_table
from wattsift_proto.errors import UserError

UPLOAD = "the uploaded register"
_CSV_BODY = {"requestBody": {"required": True, "content": {"text/csv": {"schema": {"type": "string"}}}}}

api, pages = routers("Households")


class Imported(Answer):
    added: int
    updated: int


class OptOut(Question):
    opt_out: bool


class MovedOut(Answer):
    successor: int
    """The id of the next household at the meter."""


@api.post("/register", openapi_extra=_CSV_BODY)
async def upload_register(request: Request, state: State, person: Operator) -> Imported:
    """Import a CSV file, sent as the body, as `wattsift household import` does: all rows or none."""
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=state.folder) as folder:
        path = Path(folder) / "register.csv"
        with path.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        return await run_in_threadpool(_import_file, state, path, person.name)


@api.put("/households/{household_id}/opt-out", status_code=204)
def set_opt_out(state: State, person: Operator, household_id: PathId, choice: OptOut) -> None:
    """Record whether a household has opted out of programmes."""
    with state.read() as connection:
        home = find_household(connection, household_id)
    if home.closed_at is not None:
        raise UserError("this household has moved out")
    row = {"gateway": [home.gateway], "household": [home.name], "opt_out": ["yes" if choice.opt_out else "no"]}
    import_register(state, pl.DataFrame(row), person.name, f"household {household_id}")


@api.post("/households/{household_id}/move-out")
def move_out(state: State, person: Operator, household_id: PathId) -> MovedOut:
    """Close a household now. Later results begin a new one, and its gateway forgets what it learnt."""
    return MovedOut(successor=changes.move_out(state, household_id, actor=person.name))


@api.get("/households/{household_id}/export.zip", response_class=Response)
def export_household(state: State, person: Operator, household_id: PathId) -> Response:
    """Everything stored about a household. For operators only."""
    content = privacy.export_household(state, household_id, person.name)
    return Response(content, media_type="application/zip", headers=download(f"household-{household_id}.zip"))


@api.delete("/households/{household_id}", status_code=204)
def erase_household(state: State, person: Operator, household_id: PathId) -> None:
    """Erase everything stored about a household, for good."""
    privacy.erase_household(state, household_id, person.name)


def _import_file(state: FleetState, path: Path, actor: str) -> Imported:
    try:
        table = read_table(path, text=True)
    except UserError as error:
        raise UserError(str(error).replace(str(path), UPLOAD)) from error
    return Imported(**import_register(state, table, actor, UPLOAD)._asdict())
