"""The last line of `gradwire run`: how long the script waited for its server, and where."""

import os
import sys
from collections import Counter

from gradwire import Client
from gradwire.frontends.numpy import library_calls


class Waits:
    def __init__(self, remote: Client) -> None:
        self._remote, self._pid = remote, os.getpid()
        self._seconds = 0.0
        self._reads: Counter[tuple[str, int]] = Counter()
        remote._dispatcher.runtime.on_wait = self._note

    def _note(self, seconds: float, is_read: bool) -> None:
        self._seconds += seconds
        if is_read and (call := library_calls.current()):
            self._reads[call.line.f_code.co_filename, call.line.f_lineno] += 1

    def sync(self) -> None:
        """Syncs without counting that as one of the script's reads."""
        reads = self._reads.copy()
        try:
            self._remote.sync()
        finally:
            self._reads = reads

    def report(self) -> None:
        if os.getpid() != self._pid:
            return
        line = f"gradwire: {self._remote.stats().round_trips:,} round trips, {self._seconds:,.1f} s spent waiting"
        for (file, number), count in self._reads.most_common(1):
            line += f"; most reads ({count:,}) at {file}:{number}"
        print(line, file=sys.stderr)
