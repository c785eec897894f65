"""Messages to readings: at once while the clock is right, and otherwise once it is."""

from collections.abc import Iterable

from edge_agent.clock import Clock
from edge_agent.meters.decoder import MeterDecoder
from edge_agent.meters.readings import MAX_PAYLOAD_BYTES
from edge_agent.pipeline.intake import Intake
from edge_agent.storage import undated
from edge_agent.storage.database import REJECTED, Database
from edge_agent.storage.undated import Undated

DATED_AT_ONCE = 20_000


class Reception:
    def __init__(self, database: Database, decoder: MeterDecoder, intake: Intake, clock: Clock) -> None:
        # While any message waits for its date, later ones queue behind it, since the decoder needs them in order.
        self.has_undated = database.counter("undated") > 0
        self._decoder = decoder
        self._intake = intake
        self._clock = clock
        self._undated: list[Undated] = []
        self._decoder_memory: bytes | None = None

    @property
    def undated_in_memory(self) -> int:
        return len(self._undated)

    @property
    def in_memory(self) -> int:
        return self._intake.waiting + len(self._undated)

    def receive(self, messages: Iterable[tuple[str, bytes, bool, bool]], *, clock_is_right: bool) -> None:
        decode, add, clock = self._decoder.decode, self._intake.add, self._clock
        if clock_is_right and not self.has_undated:
            uptime = clock.monotonic()
            for topic, payload, retain, backlog in messages:
                add(decode(topic, payload, retain, clock.wall(), backlog), uptime)
            return
        for topic, payload, retain, backlog in messages:
            text = payload[: MAX_PAYLOAD_BYTES + 1].decode("latin-1")  # enough to be refused for its size
            self._undated.append(Undated(topic, text, retain, backlog, clock.boot_id, clock.monotonic()))
            self.has_undated = True

    def write(self, database: Database, *, date: bool) -> None:
        """Before the intake is journalled, in the same transaction. With `date`, some undated messages join it."""
        undated.append(database, self._undated)
        if date:
            self._date(undated.take(database, DATED_AT_ONCE))
        database.count({f"{REJECTED}{reason}": count for reason, count in self._decoder.rejected.items()})
        self._decoder_memory = self._decoder.memory() or self._decoder_memory
        if self._decoder_memory:
            database.set_fact("decoder", self._decoder_memory)

    def committed(self, database: Database) -> None:
        self._decoder.rejected.clear()
        self._undated.clear()
        self._decoder_memory = None
        self.has_undated = self.has_undated and database.counter("undated") > 0

    def _date(self, messages: list[Undated]) -> None:
        """The monotonic clock says how long ago each came. Of an earlier boot it says nothing, so those are backlog."""
        now, uptime = self._clock.wall(), self._clock.monotonic()
        for topic, payload, retain, backlog, boot_id, came in messages:
            this_boot = boot_id == self._clock.boot_id
            received = now - uptime + (came if this_boot else 0)
            readings = self._decoder.decode(
                topic, payload.encode("latin-1"), retain, received, backlog or not this_boot
            )
            self._intake.add(readings, uptime)
