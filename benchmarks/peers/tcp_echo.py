"""The floor for any protocol: the bytes go to another process, and then come back."""

import multiprocessing
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def _echo(listener: socket.socket, nbytes: int) -> None:
    peer, _ = listener.accept()
    buffer = bytearray(nbytes)
    while peer.recv_into(buffer, nbytes, socket.MSG_WAITALL) == nbytes:
        peer.sendall(buffer)


@contextmanager
def start(nbytes: int) -> Iterator[Callable[[Any], Any]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        worker = multiprocessing.get_context("spawn").Process(target=_echo, args=(listener, nbytes), daemon=True)
        worker.start()
        with socket.create_connection(listener.getsockname()) as connection:

            def step(x: Any) -> Any:
                connection.sendall(x.data)
                # A new array, since a caller keeps what it gets.
                result = np.empty_like(x)
                connection.recv_into(result.data.cast("B"), nbytes, socket.MSG_WAITALL)
                return result

            yield step
        worker.join()
