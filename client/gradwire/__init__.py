"""Sparse, FFT, median and general tensor ops on a remote GPU, with gradients.

Start with `connect`, which returns a `Client`.
"""

from gradwire.api import pickles, released_pickles
from gradwire.api.client import Client, connect
from gradwire.api.pins import Pin
from gradwire.api.placeholders import Placeholder
from gradwire.api.reports import Info, Stats
from gradwire.containers import Coo, Csr
from gradwire.frontends.numpy.array import Array
from gradwire.frontends.numpy.downloads import DownloadWarning
from gradwire.graph.symbolic import NotLocal
from gradwire.transport.targets import TLS
from gradwire_protos.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    LimitExceeded,
    NotConverged,
    ServerError,
    StateLost,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "TLS",
    "Array",
    "Client",
    "Coo",
    "Csr",
    "DeadlineExceeded",
    "DownloadWarning",
    "Error",
    "Info",
    "InvalidArgument",
    "LimitExceeded",
    "NotConverged",
    "NotLocal",
    "Pin",
    "Placeholder",
    "ServerError",
    "StateLost",
    "Stats",
    "Unauthenticated",
    "Unavailable",
    "connect",
]

# Pickles call it by this name.
_load = pickles.load
pickles.register()
released_pickles.register()


def __getattr__(name: str) -> str:
    """`__version__` is looked up on demand, since reading the metadata would slow every import."""
    if name != "__version__":
        raise AttributeError(f"module 'gradwire' has no attribute {name!r}")
    from importlib.metadata import version

    return version("gradwire")
