"""The collector: many batches to a commit, and a confirmation for each only after it."""

import gc
import logging
import secrets
import time
from typing import NamedTuple

from paho.mqtt.enums import MQTTProtocolVersion
from prometheus_client import Counter, Histogram

from cloud_trainer.fleet.collector.received import Received, receive
from cloud_trainer.fleet.collector.refusals import describe, record_refusals
from cloud_trainer.fleet.collector.store import store_batches
from cloud_trainer.fleet.database.engine import OUTAGES
from cloud_trainer.fleet.database.statements import insert_missing, read_setting
from cloud_trainer.fleet.database.tables import settings
from cloud_trainer.fleet.enrolment.broker import WINDOW
from cloud_trainer.fleet.state import FleetState
from cloud_trainer.fleet.worker import Worker
from wattsift_proto import topics
from wattsift_proto.base import short_digest
from wattsift_proto.codec import BadMessage, decode, encode
from wattsift_proto.limits import MEBIBYTE
from wattsift_proto.mqtt import BrokerSettings, Connection
from wattsift_proto.results import Batch, Confirmation
from wattsift_proto.topics import Down, Up

log = logging.getLogger(__name__)

# A commit takes what has arrived, up to the window and these. So an idle collector answers at once, and a busy one
# saves work.
MAX_RESULTS_A_COMMIT = 50_000
MAX_WAITING_BYTES = 32 * MEBIBYTE
IDLE_WAIT_S = 0.2
# A group holds this many objects until its commit. By default Python would search them all for cycles many times
# over, in vain, and that took 40% of the collector's time.
OBJECTS_A_GROUP = 100 * WINDOW

BATCHES = Counter("wattsift_collector_batches", "Batches stored and confirmed.")
INTERVALS = Counter("wattsift_collector_intervals", "Household-intervals in those batches, repeats included.")
COMMIT_SECONDS = Histogram("wattsift_collector_commit_seconds", "Time taken to store a group of batches.")


class Arrival(NamedTuple):
    gateway: str
    id: str
    batch: Batch | BadMessage


class Collector(Worker):
    """Collectors on one database share the batches. With a `session`, the broker queues this one's while it is away.

    paho takes twice as long to read a message in MQTT 5 as in 3.1.1. The fleet's `own_broker` gives 3.1.1 both
    shared subscriptions and the whole window, for which any other broker needs MQTT 5.
    """

    def __init__(
        self, state: FleetState, broker: BrokerSettings, session: str | None = None, *, own_broker: bool = False
    ) -> None:
        super().__init__()
        gc.set_threshold(OBJECTS_A_GROUP)
        self._state = state
        self._group = _share_group(state)
        self._own_broker = own_broker
        self._waiting: list[Received] = []
        self.has_backlog = True  # until it has looked
        self.link = Connection(
            broker,
            f"wattsift:collector:{session or secrets.token_hex(8)}",
            on_connect=self._subscribe,
            durable=session is not None,
            window=WINDOW,
            longest_retry_s=4,
            protocol=MQTTProtocolVersion.MQTTv311 if own_broker else MQTTProtocolVersion.MQTTv5,
        )

    def step(self) -> None:
        # What a failed step was holding stays in `_waiting`, so it is stored when the database returns.
        while self._has_room() and (messages := receive(self.link, 0 if self._waiting else IDLE_WAIT_S)):
            self._waiting += messages
        self.has_backlog = len(self._waiting) >= WINDOW // 2
        while group := _next_group(self._waiting):
            self._collect(group)
            del self._waiting[: len(group)]
        self.link.acknowledge()

    def finish(self) -> None:
        self.link.close()

    def _has_room(self) -> bool:
        return len(self._waiting) < WINDOW and sum(len(each.payload) for each in self._waiting) < MAX_WAITING_BYTES

    def _subscribe(self) -> None:
        batches = topics.up("+", Up.BATCH)
        can_share = self._own_broker or self.link.protocol == MQTTProtocolVersion.MQTTv5
        self.link.subscribe([f"$share/{self._group}/{batches}" if can_share else batches])

    def _collect(self, group: list[Arrival]) -> None:
        started = time.perf_counter()
        outcomes = [each for each in group if isinstance(each.batch, BadMessage)]
        outcomes += self._store([each for each in group if isinstance(each.batch, Batch)])
        record_refusals(self._state, [(name, why) for name, _, why in outcomes if isinstance(why, BadMessage)])
        COMMIT_SECONDS.observe(time.perf_counter() - started)
        with self.link.corked():
            for gateway, batch_id, batch in outcomes:
                refused = describe(batch) if isinstance(batch, BadMessage) else None
                answer = encode(Confirmation(batch=batch_id, refused=refused))
                # QoS 0 is enough: a gateway that hears nothing sends the batch again.
                self.link.publish(topics.down(gateway, Down.CONFIRMATION), answer, qos=0)
        stored = [batch for _, _, batch in outcomes if isinstance(batch, Batch)]
        BATCHES.inc(len(stored))
        INTERVALS.inc(sum(len(block.start) for batch in stored for block in batch.intervals))

    def _store(self, group: list[Arrival]) -> list[Arrival]:
        """Gives each batch that was stored or refused. Halving finds the bad ones, so that they block nothing."""
        try:
            if group:
                store_batches(self._state, [(name, batch) for name, _, batch in group if isinstance(batch, Batch)])
        except OUTAGES:
            raise
        except Exception as error:
            if len(group) > 1:
                return self._store(group[: len(group) // 2]) + self._store(group[len(group) // 2 :])
            if isinstance(error, BadMessage):
                return [group[0]._replace(batch=error)]
            # The fault may be ours, so give no answer: the gateway keeps the batch and tries again.
            log.exception("A batch from gateway %s could not be stored", group[0].gateway)
            return []
        return group


def _next_group(waiting: list[Received]) -> list[Arrival]:
    """Decodes the first messages, as many as one commit should hold."""
    group, results = [], 0
    for gateway, _, payload, _ in waiting:
        batch: Batch | BadMessage
        try:
            batch = decode(Batch, payload)
            results += len(batch.scores) + len(batch.alerts) + sum(len(block.start) + 1 for block in batch.intervals)
        except BadMessage as error:
            batch = error
        group.append(Arrival(gateway, short_digest(payload), batch))
        if results >= MAX_RESULTS_A_COMMIT:
            break
    return group


def _share_group(state: FleetState) -> str:
    """A secret, because Mosquitto lets anyone join a group, and would drop the share of one who may not read it."""
    with state.write() as connection:
        insert_missing(connection, settings, [{"key": "share_group", "value": f"collectors-{secrets.token_hex(16)}"}])
        return str(read_setting(connection, "share_group"))
