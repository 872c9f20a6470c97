"""Token and PEM files, which mean the same however an editor has saved them."""

import codecs
import os
import re
import ssl
from pathlib import Path

from gradwire_protos.errors import InvalidArgument


def lines_of(data: bytes) -> list[str]:
    """Without byte order marks, line ends or indentation. Bytes that are not text become U+FFFD."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    # Files that were joined into a chain each bring their own mark.
    return [line.strip() for line in data.decode(encoding, errors="replace").replace("\ufeff", "").splitlines()]


def plain_pem(data: bytes) -> bytes:
    return "".join(f"{line}\n" for line in lines_of(data)).encode("ascii", errors="replace")


def read_named(path: str | os.PathLike[str], name: str, *, is_secret: bool = False) -> bytes:
    """A path that leads to no file may be a secret itself, given in place of its path, so errors may leave it out."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        is_in_a_folder = os.path.isdir(os.path.dirname(path).rstrip("/"))
        shown = f" {str(path)!r}" if is_path(path) and (is_in_a_folder or not is_secret) else ""
        reason = f"{name}{shown} cannot be read: {error.strerror}; expected the path of a file, not its contents"
    raise InvalidArgument(reason)


def is_path(given: object) -> bool:
    """False for the text of a PEM file, also where it has been put on one line or encoded as base64."""
    return isinstance(given, str | os.PathLike) and not re.search(r"\n|-----BEGIN|LS0tLS1CRUdJT", str(given))


def _is_plain(data: bytes) -> bool:
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip() == plain_pem(data).rstrip()


def is_certificate_and_key(certificate: str | os.PathLike[str], key: str | os.PathLike[str]) -> bool:
    """Whether they are a PEM certificate and its unencrypted key. gRPC would only fail to bind or to connect."""
    certificate_data, key_data = Path(certificate).read_bytes(), Path(key).read_bytes()
    if not (_is_plain(certificate_data) and _is_plain(key_data)):
        # The standard library matches the two only from paths, and a key must not be written to another file.
        pem = plain_pem(key_data)
        return holds_certificate(plain_pem(certificate_data)) and b"PRIVATE KEY" in pem and b"ENCRYPTED" not in pem
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        return False
    return True


def holds_certificate(pem: bytes) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
    except (ssl.SSLError, ValueError):
        return False
    return True
