"""What a server does for the one client that has started it."""

import ipaddress
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from gradwire_protos.wire.private_folder import CERTIFICATE, HOST, KEY, PORT
from gradwire_server.config import Config, ConfigError

_VALID_FOR = timedelta(days=3650)


def _new_identity() -> tuple[bytes, bytes]:
    """A key, and a certificate that it has signed for the loopback address."""
    try:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec
    except ModuleNotFoundError:
        raise ConfigError("--private-folder needs the cryptography package; install it") from None
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=gradwire private server")
    # It is valid in the past too, since the clock may be set back.
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - _VALID_FOR, now + _VALID_FOR
    ).add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), critical=False)
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key_pem, builder.sign(key, hashes.SHA256()).public_bytes(pem)


def with_identity(config: Config) -> Config:
    """With `--private-folder`: mutual TLS by that folder's key, which is made at the first start."""
    if config.private_folder is None:
        return config
    key, certificate = config.private_folder / KEY, config.private_folder / CERTIFICATE
    try:
        if not certificate.exists():
            for path, pem in zip((key, certificate), _new_identity(), strict=True):
                path.touch(0o600)
                path.write_bytes(pem)
    except OSError as error:
        raise ConfigError(f"--private-folder {str(config.private_folder)!r}: {error.strerror}") from None
    return replace(config, tls_cert=certificate, tls_key=key, tls_client_ca=certificate)


def publish_port(config: Config, address: str) -> None:
    if config.private_folder:
        (config.private_folder / PORT).write_text(address.rpartition(":")[2])


def watch_parent(pid: int | None) -> Callable[[], bool]:
    """A function that tells whether the parent has gone."""
    if pid is None:
        return lambda: False
    if hasattr(os, "fork"):
        return lambda: os.getppid() != pid
    # Windows gives an orphan no new parent, and puts a virtual environment's launcher between the two processes.
    try:
        parent = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return lambda: True
    # It goes by the time of creation too, so a later process with the same id does not count.
    return lambda: not parent.is_running()


def remove_folder(config: Config) -> None:
    """The client has made a folder for the socket or the key, and was killed before it could remove it."""
    files = [config.private_folder / name for name in (KEY, CERTIFICATE, PORT)] if config.private_folder else []
    if config.listen.startswith("unix:"):
        files.append(Path(config.listen.removeprefix("unix:")))
    for file in files:
        with suppress(OSError):
            file.unlink()
            file.parent.rmdir()
