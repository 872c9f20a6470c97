"""Reads pickled jobs from standard input, and answers each with a length and a packed set-up.

A negative length announces the text of an error. A first length of 0 says that the libraries have loaded.
"""

import ctypes
import os
import pickle
import signal
import sys
import threading
import traceback
from queue import SimpleQueue
from typing import Any, BinaryIO

from gradwire_server.solvers.host import jobs, packing

_SET_PARENT_DEATH_SIGNAL = 1


def _read_jobs(waiting: SimpleQueue[Any]) -> None:
    try:
        while True:
            waiting.put(pickle.load(sys.stdin.buffer))
    finally:
        # The server has gone, perhaps in the middle of a factorisation.
        os._exit(0)


def _answer(replies: BinaryIO, job: str, *arguments: Any) -> None:
    try:
        pieces, sign = packing.pieces(jobs.run(job, *arguments)), 1
    except Exception as error:
        pieces, sign = [memoryview(traceback.format_exception_only(error)[-1].encode())], -1
    replies.write((sign * sum(map(len, pieces))).to_bytes(8, signed=True))
    replies.writelines(pieces)
    replies.flush()


def main() -> None:
    if sys.platform == "linux":
        # The thread that reads jobs notices the server's end too, but not while compiled code holds the interpreter.
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    # SuperLU prints.
    os.dup2(2, 1)
    # On Windows, loading a library can block for as long as another thread waits on standard input.
    jobs.load_libraries()
    waiting: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_jobs, args=(waiting,), daemon=True).start()
    replies.write(bytes(8))
    replies.flush()
    while True:
        _answer(replies, *waiting.get())


main()
