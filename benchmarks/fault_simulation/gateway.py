"""The real agent as a process on a Pi: started, stopped and killed, with its card, its clock and its site's broker."""

import csv
import io
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.fault_simulation.cloud import Key, Row
from benchmarks.fault_simulation.fakes import Clock, Disk, Session
from edge_agent.agent import Agent
from edge_agent.config import Config
from edge_agent.export import export_results
from edge_agent.status import read_status
from edge_agent.storage.database import FILE_NAME, open_database
from wattsift_proto.runtime.errors import UserError
from wattsift_proto.runtime.mqtt import Message


class Killed(BaseException):
    """Raised inside the agent, to end it in the midst of its work."""


class Gateway:
    """`on_delivery` is told the note of each meter's message as the agent takes it."""

    def __init__(self, folder: Path, clock: Clock, uplink: Session, on_delivery: Callable[[Any], None]) -> None:
        self.clock, self.uplink = clock, uplink
        self.site = Session(self._echo, on_delivery)
        self.disk = Disk(folder / "data")
        self.agent: Agent | None = None
        self._backup = folder / "backup"
        self.disk.folder.mkdir()
        (self.disk.folder / FILE_NAME).write_bytes(_empty_database(folder.parent))

    def start(self, config: Config) -> None:
        """Start the agent, unless a full disk keeps it from starting."""
        self._config = config

        def connect(settings: object, _client_id: str, **options: Any) -> Session:
            return (self.site if settings is config.broker else self.uplink).attach(**options)

        with self.disk.in_use(), suppress(*(() if self.disk.limit_bytes is None else (UserError,))):
            self.agent = Agent(config, self.clock, connect)

    def step(self) -> bool:
        """Give the agent one step, and say whether it has more to do. Raises Killed."""
        assert self.agent
        with self.disk.in_use():
            return self.agent.step() or self.site.has_mail

    def now(self) -> float | None:
        """Give the time that the agent keeps, or None while it waits to learn it."""
        assert self.agent
        return None if self.agent.time.offset is None else self.agent.time.now()

    def stop(self) -> None:
        if self.agent:
            with self.disk.in_use():
                self.agent.close()
            self.agent = None

    def kill(self) -> None:
        if self.agent:
            with self.disk.in_use():
                self.agent.abandon()
            self.agent = None
        self.site.close()
        self.uplink.close()

    def back_up(self) -> None:
        shutil.rmtree(self._backup, ignore_errors=True)
        shutil.copytree(self.disk.folder, self._backup, ignore=shutil.ignore_patterns("reserve"))

    def restore(self) -> None:
        shutil.rmtree(self.disk.folder)
        self._backup.rename(self.disk.folder)
        self.disk.flush_all()

    def status(self) -> dict[str, Any]:
        assert self.agent
        return read_status(self._config, households=False, live_status=self.agent.live_status())

    def export(self) -> dict[Key, Row]:
        """Read the rows of `wattsift-agent export`."""
        export_results(self.disk.folder, text := io.StringIO())
        text.seek(0)
        return {
            (row["meter"], int(datetime.fromisoformat(row["start"]).timestamp())): Row(
                int(row["coverage_s"]),
                int(row["revision"]),
                *(1000 * float(row[f"{name}_kwh"]) for name in ("import", "export", "consumption")),
            )
            for row in csv.DictReader(text)
        }

    def meters_with_readings_after(self, time: float) -> list[str]:
        with closing(sqlite3.connect(self.disk.folder / FILE_NAME)) as database:
            return [
                meter for (meter,) in database.execute("select distinct meter from readings where last > ?", [time])
            ]

    def _echo(self, message: Message) -> None:
        """The agent finds the end of a backlog by a message to itself."""
        if message.topic.endswith("/backlog"):
            self.site.send(message.topic, message.payload)


@cache
def _empty_database(folder: Path) -> bytes:
    open_database(folder / FILE_NAME).close()
    return (folder / FILE_NAME).read_bytes()
