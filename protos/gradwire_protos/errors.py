"""The errors that users see, and how each crosses the wire."""

from collections.abc import Sequence

import numpy as np
from grpc import StatusCode

REASON_TRAILER = "gradwire-reason"
MISSING_TRAILER = "gradwire-missing"
FAILURE_TRAILER = "gradwire-failure-bin"


class Error(Exception):
    """The base of every gradwire error."""

    reason = "server-error"
    status = StatusCode.INTERNAL
    # Which node of the program failed, as in Failure.node_path. Empty where no one node did.
    node_path: tuple[int, ...] = ()


class InvalidArgument(Error, ValueError):
    """The request has no meaning."""

    reason = "invalid-argument"
    status = StatusCode.INVALID_ARGUMENT


class LinAlgError(InvalidArgument, np.linalg.LinAlgError):
    """A matrix is singular, not positive definite or not finite. The torch device makes this torch's error too."""

    reason = "linalg-error"


class LimitExceeded(Error):
    """The request is more than this server will ever take."""

    reason = "limit-exceeded"
    status = StatusCode.RESOURCE_EXHAUSTED

    def __init__(self, *message: object, lacks_memory: bool = False) -> None:
        super().__init__(*message)
        # Whether it is the call's own size that was refused, so that smaller calls might fit.
        self.lacks_memory = lacks_memory


class Unavailable(Error, ConnectionError):
    """No server could be reached, or none had room."""

    reason = "busy"
    status = StatusCode.UNAVAILABLE
    # If other clients' values are in the way: the bytes that this client needs on a server.
    needed_bytes = 0
    # Whether the server is stopping, and takes no new client.
    is_draining = False


class DeadlineExceeded(Error, TimeoutError):
    """The call ran out of time."""

    reason = "deadline-exceeded"
    status = StatusCode.DEADLINE_EXCEEDED


class Unauthenticated(Error):
    """The server refused the token."""

    reason = "unauthenticated"
    status = StatusCode.UNAUTHENTICATED


class NotConverged(Error):
    """A solver stopped short of its tolerance, at the relative `residual` after so many `iterations`."""

    reason = "not-converged"
    status = StatusCode.ABORTED

    def __init__(self, *message: object, residual: float | None = None, iterations: int | None = None) -> None:
        super().__init__(*message)
        self.residual = residual
        self.iterations = iterations


class StateLost(Error):
    """The server has lost a value, and the client cannot rebuild it."""

    reason = "state-lost"


class ServerError(Error):
    """The server failed, through no fault of the request."""


class CacheMiss(Error):
    """The server does not hold these operands. The client sends them again, so users never see this."""

    reason = "cache-miss"
    status = StatusCode.FAILED_PRECONDITION

    def __init__(self, message: str, positions: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.positions = positions


class ProgramMiss(Error):
    """The server knows no program by this hash. The client sends it whole, so users never see this."""

    reason = "program-miss"
    status = StatusCode.FAILED_PRECONDITION


BY_REASON = {kind.reason: kind for kind in Error.__subclasses__()} | {LinAlgError.reason: LinAlgError}
