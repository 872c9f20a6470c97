"""How a private server is found from its name, which holds no secret, so that pickles can carry it.

A name is `unix:PATH`, or without Unix sockets `tls:FINGERPRINT:FOLDER`. Anyone can take the port of a server that has
died, and the path of a folder that has been removed, so only the certificate with that fingerprint is trusted.
"""

import hashlib
import os
import socket
import ssl
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gradwire.transport.targets import Target
from gradwire_protos.wire.addresses import has_unix_sockets, split_host_port
from gradwire_protos.wire.private_folder import CERTIFICATE, HOST, KEY, PORT

_HANDSHAKE_SECONDS = 5.0


def _fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def tls_name(folder: Path) -> str:
    return f"tls:{_fingerprint((folder / CERTIFICATE).read_bytes())}:{folder}"


def located(name: str, target: Target) -> Target | None:
    """`target` with the way to where that server has listened last. None if its folder does not say."""
    if name.startswith("unix:"):
        return replace(target, addresses=(name,))
    _, fingerprint, folder = name.split(":", 2)
    with suppress(OSError, ValueError):
        certificate, key, port = (Path(folder, file).read_bytes() for file in (CERTIFICATE, KEY, PORT))
        if _fingerprint(certificate) == fingerprint:
            return replace(target, addresses=(f"{HOST}:{int(port)}",), pems=(certificate, key, certificate))
    return None


def serving(name: str, target: Target) -> Target | None:
    """As `located`, but None unless that very server still listens there."""
    found = located(name, target)
    with suppress(OSError, ValueError):
        if found and (_is_own_socket(name) if name.startswith("unix:") else _has_certificate(found, name)):
            return found
    return None


def _is_own_socket(address: str) -> bool:
    if not has_unix_sockets():
        return False
    path = Path(address.removeprefix("unix:"))
    with socket.socket(socket.AF_UNIX) as probe:
        return path.parent.lstat().st_uid == os.getuid() and not probe.connect_ex(str(path))


def _has_certificate(target: Target, name: str) -> bool:
    """Raises if it has not."""
    assert target.pems and target.pems[0]
    context, folder = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), Path(name.split(":", 2)[2])
    context.load_verify_locations(cadata=target.pems[0].decode())
    context.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection(split_host_port(target.addresses[0]), _HANDSHAKE_SECONDS) as probe,
        context.wrap_socket(probe, server_hostname=HOST),
    ):
        return True
