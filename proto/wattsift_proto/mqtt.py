"""One MQTT connection that looks after itself: TLS, MQTT 5 or else 3.1.1, and jittered reconnects."""

import logging
import random
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from wattsift_proto.broker import BrokerSettings
from wattsift_proto.errors import UserError
from wattsift_proto.limits import MEBIBYTE

__all__ = ["BrokerSettings", "Connection", "Message", "tls_context"]

log = logging.getLogger(__name__)

KEEPALIVE_S = 60
CONNECT_TIMEOUT_S = 10
PROMPT_ANSWER_S = 0.2
SESSION_EXPIRY_S = 30 * 86_400
MAX_PACKET_BYTES = 2 * MEBIBYTE
MAX_MESSAGES_PER_POLL, MAX_BYTES_PER_POLL = 500, 4 * MEBIBYTE
# Mosquitto's default. Only MQTT 5 lets a client ask for more.
MQTT_311_WINDOW = 20
UNSUPPORTED_VERSION = "Unsupported protocol version"
_HUNG_UP_ON_TLS = "the broker hung up: it may need a client certificate, or ours may be expired or revoked"
_CERTIFICATE_NOT_YET_VALID, _CERTIFICATE_EXPIRED = 9, 10  # OpenSSL's X509_V_ERR codes


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False  # a stored message, replayed because we subscribed


class Connection:
    """Use it from one thread, and call `poll` often. Nothing here blocks or raises because of the network.

    Messages are delivered at QoS 1. With `durable`, the broker queues them while we are away, and keeps each until
    `acknowledge` is called; it sends at most `window` before it waits for that. What we publish is not kept across a
    lost connection: `on_connect` is the place to send it again.
    """

    def __init__(
        self,
        broker: BrokerSettings,
        client_id: str,
        *,
        subscriptions: Sequence[str] = (),
        on_connect: Callable[[], None] = lambda: None,
        durable: bool = False,
        window: int = 65_535,
        will: tuple[str, bytes] | None = None,
        longest_retry_s: float = 30,
        max_packet_bytes: int = MAX_PACKET_BYTES,
        protocol: MQTTProtocolVersion = MQTTProtocolVersion.MQTTv5,
    ) -> None:
        if broker.uses_tls:
            tls_context(broker)
        self.broker = broker
        self.connected = False
        self.fault: str | None = None
        self.protocol = self._first_choice = protocol
        self.session_resumed = False
        self._client_id = client_id
        self._subscriptions = list(subscriptions)
        self._on_connect = on_connect
        self._durable = durable
        self._window = window
        self._will = will
        self._longest_retry_s = longest_retry_s
        self._max_packet_bytes = max_packet_bytes
        self._client: Client | None = None
        self._dialling: Future[Client] | None = None
        self._deadline = 0.0  # for the next attempt or, once a socket is open, for the broker's answer
        self._failures = 0
        self._has_spoken_5 = False
        self._answer: ReasonCode | None = None
        self._connected_at = 0.0
        self._requested: dict[int | None, Sequence[str]] = {}
        self._inbox: list[Message] = []
        self._unacknowledged: list[int] = []

    @property
    def window(self) -> int:
        return self._window if self.protocol == MQTTProtocolVersion.MQTTv5 else MQTT_311_WINDOW

    @property
    def unacknowledged(self) -> int:
        return len(self._unacknowledged)

    @property
    def is_connecting(self) -> bool:
        return not self.connected and (self._dialling or self._client) is not None

    def socket(self) -> Any:
        """For waiting on several connections at once; None while there is none."""
        return self._client.socket() if self._client else None

    def poll(self, timeout: float = 0) -> list[Message]:
        """Keep the connection alive, and return what has arrived, waiting up to `timeout` for something to."""
        if self._client is None:
            self._dial(timeout)
            return []
        self._exchange(self._client, timeout)
        messages, self._inbox = self._inbox, []
        self._follow_state()
        return messages

    def publish(self, topic: str, payload: bytes | str, retain: bool = False, qos: int = 1) -> None:
        """Does nothing while disconnected. A will is retained, so pass `retain` on its topic."""
        if self._client and self.connected:
            self._client.publish(topic, payload, qos, retain)

    def subscribe(self, topics: Sequence[str], qos: int = 1) -> None:
        """For this connection only, so call it from `on_connect`."""
        if self._client and topics:
            _, request = self._client.subscribe([(topic, qos) for topic in topics])
            self._requested[request] = topics

    def acknowledge(self) -> None:
        """Tell the broker that every message returned so far is safe with us."""
        if self._client and self._unacknowledged:
            with self.corked():
                for message_id in self._unacknowledged:
                    self._client.ack(message_id, 1)
        self._unacknowledged.clear()

    @contextmanager
    def corked(self) -> Iterator[None]:
        """Send what is written inside as a few packets rather than one each, where the system can."""
        self._cork(True)
        try:
            yield
        finally:
            self._cork(False)

    def close(self) -> None:
        """Leave without the will being sent. A later `poll` connects again, reading the certificates afresh."""
        if self._client:
            deadline = time.monotonic() + 1
            # Closing a socket with unread data resets it, and the broker would lose what we wrote last.
            peer = socket.fromfd(self.socket().fileno(), socket.AF_INET, socket.SOCK_STREAM) if self.socket() else None
            self._client.disconnect()
            while self._client.socket() and self._client.want_write() and time.monotonic() < deadline:
                self._exchange(self._client, 0.01)
            if peer:
                with peer, suppress(OSError):
                    peer.settimeout(1)
                    peer.shutdown(socket.SHUT_WR)
                    while peer.recv(MEBIBYTE) and time.monotonic() < deadline:
                        pass
        self._hang_up()
        self._inbox.clear()
        self._deadline = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _exchange(self, client: Client, timeout: float) -> None:
        link, inbox, room = self.socket(), self._inbox, MAX_BYTES_PER_POLL
        if link is None:
            return
        if timeout and not _buffered(link):
            select.select([link], [link] if client.want_write() else [], [], timeout)
        for _ in range(MAX_MESSAGES_PER_POLL):
            before = len(inbox)
            if client.loop_read() or client.socket() is None:
                return
            if len(inbox) > before:
                if (room := room - len(inbox[-1].payload)) < 0:
                    break
            elif not _buffered(link) and not select.select([link], [], [], 0)[0]:
                break
        if client.want_write():
            client.loop_write()
        client.loop_misc()

    def _follow_state(self) -> None:
        is_open = self.socket() is not None
        if self.connected:
            if not is_open:
                # A broker that drops us at once, for a duplicate id say, must not be hammered.
                if time.monotonic() - self._connected_at > CONNECT_TIMEOUT_S:
                    self._failures = 0
                self._fail("the connection was lost")
        elif is_open and self._answer is not None and not self._answer.is_failure:
            self._begin_session()
        elif not is_open or time.monotonic() > self._deadline:
            self._refused()

    def _begin_session(self) -> None:
        self.connected, self.fault, self._connected_at = True, None, time.monotonic()
        self._has_spoken_5 |= self.protocol == MQTTProtocolVersion.MQTTv5
        log.info("Connected to %s", self.broker.url)
        self.subscribe(self._subscriptions)
        self._on_connect()

    def _refused(self) -> None:
        answer = self._answer
        # A broker without MQTT 5 says so, or just hangs up. So does one that is restarting.
        lacks_5 = not self._has_spoken_5 if answer is None else answer == UNSUPPORTED_VERSION
        if self.protocol == MQTTProtocolVersion.MQTTv5 and lacks_5:
            self._hang_up()
            self.protocol, self._deadline = MQTTProtocolVersion.MQTTv311, 0.0
        elif answer is not None and answer.is_failure:
            self._fail(f"the broker refused us ({str(answer).lower()}): check the user name, password and certificate")
        elif self.broker.uses_tls:
            self._fail(_HUNG_UP_ON_TLS)
        else:
            self._fail("the broker hung up: if this port is for TLS, use an mqtts:// address")

    def _dial(self, timeout: float) -> None:
        """Name look-up and handshakes can take seconds, so a thread does them."""
        if self._dialling is None:
            if (wait := self._deadline - time.monotonic()) > 0:
                time.sleep(min(wait, timeout))
                return
            self._answer, self._dialling = None, Future()
            threading.Thread(target=self._open, args=(self._dialling,), daemon=True).start()
        try:
            error = self._dialling.exception(timeout)
        except TimeoutError:
            return
        if error:
            self._fail(_explain(error, self.broker.uses_tls))
        else:
            self._client, self._dialling = self._dialling.result(), None
            self._deadline = time.monotonic() + CONNECT_TIMEOUT_S

    def _open(self, opened: Future[Client]) -> None:
        try:
            client = self._new_client()
            if self.protocol == MQTTProtocolVersion.MQTTv5 and _stalls_on_mqtt_5(client, self.broker):
                self.protocol = MQTTProtocolVersion.MQTTv311
                client = self._new_client()
            opened.set_result(client)
        except Exception as error:
            opened.set_exception(error)

    def _new_client(self) -> Client:
        broker, is_5 = self.broker, self.protocol == MQTTProtocolVersion.MQTTv5
        client = _client(broker, self._client_id, self.protocol, self._durable)
        client.on_connect, client.on_subscribe, client.on_message = self._answered, self._subscribed, self._received
        if broker.username:
            client.username_pw_set(broker.username, broker.password.get_secret_value() if broker.password else None)
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        if is_5:
            wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            wishes.ReceiveMaximum, wishes.MaximumPacketSize = self._window, self._max_packet_bytes
            wishes.SessionExpiryInterval = SESSION_EXPIRY_S if self._durable else 0
            client.connect(broker.host, broker.port, KEEPALIVE_S, clean_start=not self._durable, properties=wishes)
        else:
            client.connect(broker.host, broker.port, KEEPALIVE_S)
        _socket_of(client).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return client

    def _received(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        """paho's own message takes several kilobytes, so it is not kept."""
        if message.qos and self._durable:
            self._unacknowledged.append(message.mid)
        try:
            self._inbox.append(Message(message.topic, bytes(message.payload), message.retain))
        except UnicodeDecodeError:
            log.debug("%s passed on a topic that is not UTF-8", self.broker.url)

    def _answered(self, _client: Client, _data: Any, flags: ConnectFlags, answer: ReasonCode, _more: Any) -> None:
        self._answer, self.session_resumed = answer, flags.session_present

    def _subscribed(self, _client: Client, _data: Any, request: int, answers: list[ReasonCode], _more: Any) -> None:
        topics = self._requested.pop(request, ())
        if denied := [topic for topic, answer in zip(topics, answers, strict=False) if answer.is_failure]:
            self._report(f"the broker does not let us read {', '.join(denied)}")

    def _fail(self, cause: str) -> None:
        self._hang_up()
        self._report(cause)
        self.protocol = self._first_choice
        self._failures = min(self._failures + 1, 20)
        # Random waits keep a fleet from returning all at once.
        self._deadline = time.monotonic() + random.uniform(0.25, 1) * min(2**self._failures / 4, self._longest_retry_s)

    def _report(self, cause: str) -> None:
        if (fault := f"{self.broker.url}: {cause}") != self.fault:
            log.warning("%s", fault)
            self.fault = fault

    def _hang_up(self) -> None:
        if link := self.socket():
            link.close()
        self._client = self._dialling = None
        self.connected = False
        self._unacknowledged.clear()

    def _cork(self, corked: bool) -> None:
        if (link := self.socket()) and hasattr(socket, "TCP_CORK"):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)


def tls_context(broker: BrokerSettings) -> ssl.SSLContext:
    """Trusts `ca` alone if it is given, otherwise the system's authorities. Raises UserError."""
    try:
        context = ssl.create_default_context(cafile=broker.ca)
    except OSError as error:
        raise UserError(f"{broker.ca}: this is not a readable certificate in PEM form ({error.strerror})") from error
    if broker.certificate:
        try:
            context.load_cert_chain(broker.certificate, broker.key, password="")
        except OSError as error:
            files = " and ".join(str(path) for path in (broker.certificate, broker.key) if path)
            raise UserError(f"{files}: not a readable certificate with its own key ({error.strerror})") from error
    return context


def _client(broker: BrokerSettings, client_id: str, protocol: MQTTProtocolVersion, durable: bool) -> Client:
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if protocol == MQTTProtocolVersion.MQTTv5 else not durable,
        protocol=protocol,
        reconnect_on_failure=False,
        manual_ack=durable,
    )
    client.connect_timeout = CONNECT_TIMEOUT_S
    if broker.uses_tls:
        client.tls_set_context(tls_context(broker))
    return client


def _stalls_on_mqtt_5(waiting: Client, broker: BrokerSettings) -> bool:
    """amqtt misreads MQTT 5 properties and waits for ever. A request without any tells it from a slow broker."""
    if select.select([_socket_of(waiting)], [], [], PROMPT_ANSWER_S)[0]:
        return False
    answers: list[ReasonCode] = []
    probe = _client(broker, "", MQTTProtocolVersion.MQTTv5, durable=False)
    probe.on_connect = lambda _client, _data, _flags, answer, _more: answers.append(answer)
    probe.connect(broker.host, broker.port)
    select.select([_socket_of(probe)], [], [], CONNECT_TIMEOUT_S)
    probe.loop_read()
    probe.disconnect()
    if stalls := answers == [UNSUPPORTED_VERSION]:
        _socket_of(waiting).close()
    return stalls


def _socket_of(client: Client) -> socket.socket:
    if not isinstance(link := client.socket(), socket.socket):
        raise ConnectionAbortedError
    return link


def _buffered(link: Any) -> bool:
    return isinstance(link, ssl.SSLSocket) and link.pending() > 0


def _explain(error: BaseException, uses_tls: bool) -> str:
    match error:
        case ssl.SSLCertVerificationError() if error.verify_code in (_CERTIFICATE_NOT_YET_VALID, _CERTIFICATE_EXPIRED):
            today = time.strftime("%Y-%m-%d", time.gmtime())
            return f"the broker's {error.verify_message}; if today is not {today}, this machine's clock is the cause"
        case ssl.SSLCertVerificationError():
            return f"the broker's certificate is not trusted ({error.verify_message}): check `ca` and the host name"
        case ssl.SSLError() | ConnectionResetError() if uses_tls:
            return f"the TLS handshake failed ({error.strerror}): check that this port is for TLS, and our certificate"
        case ConnectionAbortedError() if uses_tls:
            return _HUNG_UP_ON_TLS
        case ConnectionRefusedError():
            return "nothing is listening there: check that the broker runs, and the port"
        case socket.gaierror():
            return "the host name cannot be found"
    return f"cannot connect: {error!r}"
