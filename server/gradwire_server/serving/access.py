"""Who may call: bearer tokens and TLS."""

import hashlib
import hmac
from collections.abc import Iterable
from pathlib import Path

import grpc

from gradwire_protos.errors import InvalidArgument, Unauthenticated
from gradwire_protos.wire.secret_files import holds_certificate, is_certificate_and_key, lines_of, plain_pem, read_named
from gradwire_protos.wire.tokens import authorization_in, check_token
from gradwire_server.config import Config, ConfigError


def _read(flag: str, path: Path, *, is_secret: bool = False) -> bytes:
    try:
        return read_named(path, flag, is_secret=is_secret)
    except InvalidArgument as error:
        raise ConfigError(str(error)) from None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read_tokens(path: Path) -> list[tuple[str, int]]:
    """Each with the number of its line."""
    where = f"--token-file {str(path)!r}"
    tokens = []
    for number, line in enumerate(lines_of(_read("--token-file", path, is_secret=True)), 1):
        if line and not line.startswith("#"):
            try:
                tokens.append((check_token(line), number))
            except InvalidArgument as error:
                raise ConfigError(f"{where}, line {number}: {error}") from None
    if not tokens:
        raise ConfigError(f"{where} holds no token")
    return tokens


class Tokens:
    def __init__(self, path: Path | None) -> None:
        # For each owner, the line that its token is on. That tells the operator which it is, and gives nothing away.
        self.lines = {_digest(token): line for token, line in reversed(_read_tokens(path))} if path else {}

    def __len__(self) -> int:
        return len(self.lines)

    def owner_of(self, metadata: Iterable[tuple[str, str | bytes]]) -> bytes:
        """Checks the caller's token, and returns what its cache entries are filed under."""
        if not self.lines:
            return b""
        scheme, token = authorization_in(metadata)
        if scheme.lower() != "bearer":
            raise Unauthenticated("this server needs a token: pass token= or set GRADWIRE_TOKEN")
        # Digests have one length, and all are compared, so the time taken says nothing about any token.
        offered = _digest(token)
        if not sum(hmac.compare_digest(offered, known) for known in self.lines):
            raise Unauthenticated("the token is not one that this server accepts")
        return offered


def tls_credentials(config: Config) -> grpc.ServerCredentials | None:
    if config.tls_cert is None or config.tls_key is None:
        return None
    certificate = plain_pem(_read("--tls-cert", config.tls_cert))
    key = plain_pem(_read("--tls-key", config.tls_key, is_secret=True))
    client_ca = plain_pem(_read("--tls-client-ca", config.tls_client_ca)) if config.tls_client_ca else None
    if not is_certificate_and_key(config.tls_cert, config.tls_key):
        raise ConfigError("--tls-cert and --tls-key are not a PEM certificate and its unencrypted key")
    if client_ca is not None and not holds_certificate(client_ca):
        raise ConfigError(f"--tls-client-ca {str(config.tls_client_ca)!r} holds no PEM certificate")
    return grpc.ssl_server_credentials([(key, certificate)], client_ca, require_client_auth=bool(client_ca))
