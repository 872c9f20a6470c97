"""A progress bar for a transfer that turns out to be long."""

import sys
import threading
import time
from typing import Any, Self

_SHOWN_AFTER_SECONDS = 2.0
# A smaller call takes long only if its kernel does, and a bar of bytes says nothing about that.
WATCHED_FROM_BYTES = 128 << 10


class Progress:
    """`is_shown` is True or False, or None for a terminal or a notebook only."""

    def __init__(self, is_shown: bool | None, total: int) -> None:
        self._is_shown = is_shown
        self._total = total
        self._done = 0
        # From the first bytes on, since a private server may have to start before them.
        self._began: float | None = None
        self._lock = threading.Lock()
        self._bar: Any = None

    def advance(self, nbytes: int) -> None:
        """A negative count takes back the bytes of an attempt that failed."""
        with self._lock:
            self._done += nbytes
            self._began = self._began or time.monotonic()
            if self._bar is None and self._is_shown is not False and self._done < self._total:
                if time.monotonic() - self._began > _SHOWN_AFTER_SECONDS:
                    self._open()
            elif self._bar is not None:
                self._bar.total = max(self._total, self._done)
                self._bar.update(nbytes)

    def _open(self) -> None:
        if self._is_shown is None:
            self._is_shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        if self._is_shown:
            # Few programs get here, so the others are spared its import.
            from tqdm import tqdm

            units: dict[str, Any] = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}
            self._bar = tqdm(desc="gradwire", total=self._total, initial=self._done, leave=False, **units)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            bar, self._bar, self._is_shown = self._bar, None, False
        if bar is not None:
            bar.close()
