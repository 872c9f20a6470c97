"""Sparse, FFT and nanmedian ops on a remote GPU, gradients included."""

from gradwire.client import Client, Info, connect
from gradwire.containers import Coo, Csr
from gradwire.pins import Pin
from gradwire.tracing import Placeholder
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
