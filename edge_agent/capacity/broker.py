"""Just enough of a broker to feed one client, so that a rehearsal pays for paho and leaves the site's broker alone."""

import socket
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress
from itertools import cycle

from wattsift_proto.loopback import LOOPBACK

# MQTT 5, sections 3.2 and 3.3: a connection accepted with no session, and the first byte of a message at QoS 1.
_ACCEPTED, _PUBLISH = b"\x20\x03\x00\x00\x00", 0x32


class StandInBroker:
    def __init__(self) -> None:
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = f"mqtt://{LOOPBACK}:{self._listener.getsockname()[1]}"
        self._packet_ids = cycle(range(1, 1 << 16))
        self._unsent = bytearray()
        threading.Thread(target=self._serve, daemon=True).start()

    def queue(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        """Topics and payloads."""
        for topic, payload in messages:
            body = struct.pack(f"!H{len(topic)}sHx", len(topic), topic, next(self._packet_ids)) + payload
            self._unsent += bytes([_PUBLISH, *_variable_length(len(body))]) + body

    def send(self) -> None:
        """As much as the client, which must have connected, has room for."""
        with suppress(BlockingIOError):
            del self._unsent[: self._client.send(self._unsent, socket.MSG_DONTWAIT)]

    def close(self) -> None:
        self._listener.close()

    def _serve(self) -> None:
        with suppress(OSError), self._listener.accept()[0] as self._client:
            self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._client.sendall(_ACCEPTED)
            while self._client.recv(1 << 16):
                pass


def _variable_length(length: int) -> list[int]:
    rest, low = divmod(length, 128)
    return [low | 128, *_variable_length(rest)] if rest else [low]
