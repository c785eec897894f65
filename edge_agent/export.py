"""The gateway's 15-minute results as a CSV file."""

import csv
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TextIO

from edge_agent.status import format_time
from edge_agent.storage.database import Database, read_database, reading_back
from wattsift_proto.errors import UserError
from wattsift_proto.spreadsheet import as_text

_COLUMNS = (
    "meter", "start", "import_kwh", "export_kwh", "consumption_kwh", "coverage_s", "revision", "closed", "model",
    "no_appliances",
)  # fmt: skip


def export_results(data_dir: Path, out: TextIO) -> int:
    """Returns the number of rows. An appliance's cell is empty where it could not be told. Raises UserError."""
    with read_database(data_dir) as database, reading_back("a result"):
        if database is None:
            raise UserError(f"{data_dir}: no agent has run here yet; start it with `wattsift-agent run`")
        names = [name for (name,) in database.execute("select distinct key from results, json_each(appliance_wh)")]
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow([*_COLUMNS, *(as_text(f"{name}_kwh") for name in names), "other_kwh"])
        writer.writerows(_rows(database, names))
        return int(database.scalar("select count(*) from results"))


def _rows(database: Database, names: list[str]) -> Iterator[list[object]]:
    text, stamp, kwh = cache(as_text), cache(format_time), "{:.6f}".format
    for household, start, imported, exported, consumed, appliances, *rest in database.execute(
        """select household, start, import_wh, export_wh, consumption_wh, appliance_wh, coverage_s, revision,
        case delivery when 0 then 'false' else 'true' end, model, no_appliances from results"""
    ):
        wh = json.loads(appliances)
        yield [
            text(household),
            stamp(start),
            *[kwh(each / 1000) for each in (imported, exported, consumed)],
            *rest,
            *[kwh(wh[name] / 1000) if name in wh else None for name in names],
            kwh(max(consumed - sum(wh.values()), 0) / 1000),
        ]
