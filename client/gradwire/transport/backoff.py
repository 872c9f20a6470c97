"""How long to wait before the next attempt at a server that is lost or busy, and when to give up."""

import random
import time

from gradwire.callers import warn_caller
from gradwire.transport.failures import Misconfigured, Untrusted
from gradwire_protos.errors import Unavailable

# How long a first contact is tried: when nothing listens, and when something hangs up.
_REFUSED_SECONDS = 4.0
_MISCONFIGURED_SECONDS = 1.0
_FIRST_PAUSE_SECONDS = 0.02
# A last attempt at a full server needs this long, or it would end in a timeout that does not say why.
_LAST_ATTEMPT_SECONDS = 0.25
_SILENT_WAIT_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 1.0
# The shared generator is the user's: a retry must not change what a seeded program draws next.
_jitter = random.SystemRandom()


class Backoff:
    """At a first contact nothing says yet that the address is right, so that gives up early."""

    def __init__(self, began: float, timeout: float, *, is_first_contact: bool) -> None:
        self._began = began
        self._timeout = timeout
        self._is_first_contact = is_first_contact
        self._has_warned = False
        # The first retry is immediate: most often, a kept stream had merely been closed.
        self._pause = 0.0

    def pause_after(self, error: Unavailable) -> float:
        """In seconds. It raises if no time would be left after them."""
        patience = self._timeout
        if self._is_first_contact:
            patience = min(patience, _MISCONFIGURED_SECONDS if isinstance(error, Misconfigured) else _REFUSED_SECONDS)
        elif error.needed_bytes:
            patience -= _LAST_ATTEMPT_SECONDS
        pause, spent = _jitter.uniform(0.5, 1) * self._pause, time.monotonic() - self._began
        if spent + pause >= patience:
            raise Unavailable(f"{error}; gave up after {spent:.1f} s")
        self._pause = min(2 * self._pause + _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        return pause

    def warn_once(self, error: Unavailable) -> None:
        """Of an outage that may well last until the timeout."""
        is_long_wait = error.needed_bytes and time.monotonic() - self._began > _SILENT_WAIT_SECONDS
        if (is_long_wait or isinstance(error, Untrusted)) and not (self._has_warned or self._is_first_contact):
            self._has_warned = True
            warn_caller(f"{error}; trying again for up to {self._timeout:g} s")
