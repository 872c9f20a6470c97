"""A TCP relay on loopback that counts what crosses it, and can play a slower link."""

import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

_PREFACE_BYTES = 24
_FRAME_HEADER_BYTES = 9
_DATA_FRAME = 0


@dataclass
class Traffic:
    sent: int = 0
    received: int = 0
    # How often the client's data was followed by the server's. Pings and window updates are not data.
    round_trips: int = 0


class _Frames:
    """Follows HTTP/2 frame boundaries in one direction."""

    def __init__(self, skip):
        self._left, self._header, self._is_data = skip, b"", False

    def holds_data(self, block):
        found, at = False, 0
        while at < len(block):
            if self._left:
                step = min(self._left, len(block) - at)
                found, self._left = found or self._is_data, self._left - step
            else:
                step = _FRAME_HEADER_BYTES - len(self._header)
                self._header += block[at : at + step]
                if len(self._header) == _FRAME_HEADER_BYTES:
                    self._left, self._is_data = int.from_bytes(self._header[:3]), self._header[3] == _DATA_FRAME
                    self._header = b""
            at += step
        return found


class Relay:
    def __init__(self, address, *, bits_per_second=float("inf"), round_trip=0.0, port=0):
        host, _, upstream_port = address.rpartition(":")
        self._upstream = (host, int(upstream_port))
        self._rate, self._delay = bits_per_second / 8, round_trip / 2
        # A block arrives all at once, so on a slow link a long one would look like a silence.
        self._block_bytes = int(min(1 << 18, self._rate / 20 + 1))
        self._listener = socket.create_server(("127.0.0.1", port))
        self._sockets = [self._listener]
        self._client_spoke_last = False
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.traffic = Traffic()
        self.connections = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def count(self):
        """Starts a new count, and returns it."""
        self.traffic = Traffic()
        return self.traffic

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._upstream)
                except OSError:
                    client.close()
                    continue
                self.connections += 1
                self._sockets += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight = queue.SimpleQueue()
                    threading.Thread(target=self._read, args=(source, in_flight, source is client), daemon=True).start()
                    threading.Thread(target=self._write, args=(sink, in_flight), daemon=True).start()

    def _read(self, source, in_flight, from_client):
        frames, link_free_at = _Frames(_PREFACE_BYTES if from_client else 0), 0.0
        with suppress(OSError):
            while block := source.recv(self._block_bytes):
                if from_client:
                    self.traffic.sent += len(block)
                else:
                    self.traffic.received += len(block)
                if frames.holds_data(block):
                    self.traffic.round_trips += self._client_spoke_last and not from_client
                    self._client_spoke_last = from_client
                link_free_at = max(link_free_at, time.monotonic()) + len(block) / self._rate
                in_flight.put((link_free_at + self._delay, block))
        in_flight.put(None)

    def _write(self, sink, in_flight):
        with suppress(OSError):
            while item := in_flight.get():
                if (early := item[0] - time.monotonic()) > 0:
                    time.sleep(early)
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
