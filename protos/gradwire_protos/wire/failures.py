"""The facts of an error to and from a Failure message."""

from gradwire_protos.errors import BY_REASON, Error, LimitExceeded, NotConverged, ServerError, Unavailable
from gradwire_protos.v1.service_pb2 import Failure


def facts_of(error: Error) -> Failure:
    """What a trailer carries: all but the reason and the message, which the status has."""
    failure = Failure(node_path=error.node_path)
    if isinstance(error, NotConverged) and error.residual is not None:
        failure.residual, failure.iterations = error.residual, error.iterations or 0
    if isinstance(error, LimitExceeded):
        failure.lacks_memory = error.lacks_memory
    if isinstance(error, Unavailable):
        failure.needed_bytes, failure.draining = error.needed_bytes, error.is_draining
    return failure


def read_error(reason: str, message: str, facts: Failure) -> Error:
    error = BY_REASON.get(reason, ServerError)(message)
    error.node_path = tuple(facts.node_path)
    if isinstance(error, NotConverged) and facts.HasField("residual"):
        error.residual, error.iterations = facts.residual, facts.iterations
    if isinstance(error, LimitExceeded):
        error.lacks_memory = facts.lacks_memory
    if isinstance(error, Unavailable):
        error.needed_bytes, error.is_draining = facts.needed_bytes, facts.draining
    return error
