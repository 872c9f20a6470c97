"""The one place where gRPC's errors become ours."""

from typing import Any

from grpc import StatusCode

from gradwire.transport.targets import Target
from gradwire_protos import errors
from gradwire_protos.v1.service_pb2 import Failure
from gradwire_protos.wire.failures import read_error

# Reasons that OpenSSL and gRPC give, each of which has one meaning.
_TLS_REASONS = {
    "unable to get local issuer certificate": "its certificate is not signed by the CA that this client trusts",
    "hostname verification check failed": "its certificate is for another name",
    "is not in peer certificate": "its certificate is for another name",
    "wrong_version_number": "this client uses TLS, and the answer did not use TLS",
    "certificate_verify_failed": "this client does not accept its certificate",
    "tls handshake failed": "the TLS handshake failed",
}
_SETTING_UP = "failed to connect to all addresses"
_HUNG_UP = ("socket closed", "connection reset", "end of tcp stream", "broken pipe")


class Unreachable(errors.Unavailable):
    """The connection has failed, as opposed to the server saying that it is busy."""


class Misconfigured(Unreachable):
    """Something answered, but not as this client is set up to expect."""


class Untrusted(Misconfigured):
    """TLS itself refused the server, which waiting will not cure unless somebody changes the server."""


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
        return errors.ServerError(f"{target} is not a gradwire server, or lacks this call: {details}")
    if code is StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
        return errors.LimitExceeded(f"a message is too large for {target}: {details}")
    return _connection_failure(details, target)


def _connection_failure(details: str, target: Target) -> Unreachable:
    reported = details.lower()
    if reason := next((meaning for sign, meaning in _TLS_REASONS.items() if sign in reported), None):
        return Untrusted(f"cannot reach {target}: {reason} ({details})")
    if _SETTING_UP in reported and any(sign in reported for sign in _HUNG_UP):
        return Misconfigured(f"cannot reach {target}: it hung up and gave no reason ({details}); {_set_up(target)}")
    return Unreachable(f"cannot reach {target}: {details}")


def _set_up(target: Target) -> str:
    """What to compare with the server's flags."""
    if target.pems is None:
        return "this client has no TLS (for servers with --tls-cert, pass tls=)"
    if target.pems[2] is None:
        return "this client has TLS but no certificate (servers with --tls-client-ca require a client certificate)"
    return "this client has TLS and a client certificate"
