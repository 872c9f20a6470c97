"""Sparse, FFT and nanmedian ops on a remote GPU, gradients included."""

from gradwire.api.client import Client, Info, connect
from gradwire.api.pins import Pin
from gradwire.containers import Coo, Csr
from gradwire.graph.tracing import Placeholder
from gradwire.transport.targets import TLS
from gradwire_protos.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    LimitExceeded,
    NotConverged,
    ServerError,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "TLS",
    "Client",
    "Coo",
    "Csr",
    "DeadlineExceeded",
    "Error",
    "Info",
    "InvalidArgument",
    "LimitExceeded",
    "NotConverged",
    "Pin",
    "Placeholder",
    "ServerError",
    "Unauthenticated",
    "Unavailable",
    "connect",
]
