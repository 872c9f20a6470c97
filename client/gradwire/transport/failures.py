"""The one place where gRPC's errors become ours."""

from typing import Any

from grpc import StatusCode

from gradwire.transport.targets import Target
from gradwire_protos import errors
from gradwire_protos.v1.service_pb2 import Failure
from gradwire_protos.wire.failures import read_error

_UNTRUSTED = ("certificate_verify_failed", "peer name", "hostname verification", "verification check failed")
_HANDSHAKE = ("wrong_version_number", "handshake", "ssl")
_HUNG_UP = ("socket closed", "connection reset", "end of tcp stream", "broken pipe", "settings frame")


class Misconfigured(errors.Unavailable):
    """Something answered, but not as this client is set up to expect."""


def translate(failure: Any, target: Target) -> errors.Error:
    code, details = failure.code(), failure.details() or ""
    trailers = dict(failure.trailing_metadata() or ())
    kind = errors.BY_REASON.get(trailers.get(errors.REASON_TRAILER, ""))
    if kind is errors.CacheMiss:
        listed = trailers.get(errors.MISSING_TRAILER, "").split(",")
        return errors.CacheMiss(details, [int(position) for position in listed if position.isdecimal()])
    if kind:
        return read_error(kind.reason, details, Failure.FromString(trailers.get(errors.FAILURE_TRAILER, b"")))
    if code is StatusCode.DEADLINE_EXCEEDED:
        return errors.DeadlineExceeded(f"{target} did not answer in time")
    if code in (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED):
        return errors.Unauthenticated(f"{target} refused the call: {details}")
    if code is StatusCode.UNIMPLEMENTED:
        return errors.ServerError(
            f"{target} is not a gradwire server, or this server is too old for this call: {details}"
        )
    if code is StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return errors.LimitExceeded(f"a message is too large for {target}: {details}")
    return _connection_failure(details, target)


def _connection_failure(details: str, target: Target) -> errors.Unavailable:
    def mentions(signs: tuple[str, ...]) -> bool:
        return any(sign in details.lower() for sign in signs)

    if target.pems is None:
        cause = mentions(_HUNG_UP) and "it hung up; if it uses TLS, pass tls="
    elif mentions(_UNTRUSTED):
        cause = "its certificate is not signed by the CA given, or is for another name"
    elif target.pems[2] is None and ("certificate_required" in details.lower() or mentions(_HUNG_UP)):
        cause = "it hung up; it may require a client certificate, or not use TLS"
    else:
        cause = (
            mentions(_HANDSHAKE + _HUNG_UP) and "TLS failed; it may not use TLS, or not trust the client certificate"
        )
    if cause:
        return Misconfigured(f"cannot reach {target}: {cause} ({details})")
    return errors.Unavailable(f"cannot reach {target}: {details}")
