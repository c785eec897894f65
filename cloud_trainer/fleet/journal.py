"""What a restore must not undo: who may connect or log in, which keys are retired, who opted out or was erased.

Each such change is entered in the database by the transaction that makes it, and then copied to a file in the state
folder. An entry in the file that the database lacks was made after its backup, and is carried out again.
"""

import json
import secrets
import time
from enum import StrEnum
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from cloud_trainer.fleet.database.statements import take_turn
from cloud_trainer.fleet.database.tables import journal
from cloud_trainer.fleet.state import FleetState
from wattsift_proto.errors import UserError
from wattsift_proto.files import write_atomically

JOURNAL_VERSION = 1
JOURNAL_FILE = "journal.jsonl"

Lines = dict[str, str]
"""By id. Ids sort in order of time."""


class Change(StrEnum):
    ENROLMENT = "enrolment"
    RENEWAL = "renewal"
    REVOCATION = "revocation"
    ROTATION = "rotation"
    ASSIGNMENT = "assignment"
    ERASURE = "erasure"
    OPT_OUT = "opt_out"
    ACCOUNT = "account"
    TOKEN = "token"


def record(connection: sa.Connection, change: Change, **facts: Any) -> None:
    """The facts hold no secret, and are the arguments of the change's function in `fleet.replay`."""
    key = f"{time.time_ns():020}-{secrets.token_hex(4)}"
    line = json.dumps({"version": JOURNAL_VERSION, "id": key, "change": change, "facts": facts})
    connection.execute(journal.insert(), {"id": key, "line": line})


def keep_journal(state: FleetState) -> None:
    """Give the file and the database each what only the other has."""
    path = state.folder / JOURNAL_FILE
    filed = read_journal(path)
    with state.read() as connection:
        stored = set(connection.scalars(sa.select(journal.c.id)).all())
    if stored - filed.keys():
        merge_journal(state, {})
    if lost := sorted(filed.keys() - stored):
        from cloud_trainer.fleet.replay import replay  # it loads most of the service, and is seldom needed

        replay(state, {key: filed[key] for key in lost})


def merge_journal(state: FleetState, more: Lines) -> None:
    """Write the file afresh with its own entries, the database's and these."""
    path = state.folder / JOURNAL_FILE
    with state.write() as connection:
        take_turn(connection, "journal")  # or an older file could be written over a newer one
        lines = read_journal(path) | more | dict(connection.execute(sa.select(journal.c.id, journal.c.line)).all())
        write_atomically(path, "".join(f"{lines[key]}\n" for key in sorted(lines)).encode(), secret=True)


def read_journal(path: Path) -> Lines:
    """Empty if there is no such file."""
    lines = {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            entry = json.loads(line)
            if entry["version"] != JOURNAL_VERSION:
                raise UserError(f"{path}: a newer Wattsift wrote this journal: upgrade this one")
            lines[entry["id"]] = line.decode()
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{path}, line {number}: this is not an entry of a fleet's journal") from error
    return lines
