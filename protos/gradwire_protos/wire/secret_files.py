"""Token and PEM files, which mean the same however an editor has saved them."""

import json
import os
import re
import ssl
from pathlib import Path

from gradwire_protos.errors import InvalidArgument

_UNENCRYPTED_KEY = re.compile(rb"-----BEGIN (?!ENCRYPTED)[A-Z ]*PRIVATE KEY-----\n[A-Za-z0-9+/=\n]+-----END")


def lines_of(data: bytes) -> list[str]:
    """Without byte order marks, line ends or indentation. Bytes that are not text become U+FFFD."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    # Files that were joined into a chain each bring their own mark.
    return [line.strip() for line in text.replace("\ufeff", "").splitlines()]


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


def is_certificate_and_key(certificate: str | os.PathLike[str], key: str | os.PathLike[str]) -> bool:
    """Whether they are a PEM certificate and its unencrypted key. gRPC would only fail to bind or to connect."""
    certificate_pem, key_pem = (plain_pem(Path(path).read_bytes()) for path in (certificate, key))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        # OpenSSL matches the two only from their own files, whose encoding it may not read. That gives no reason.
        if error.reason:
            return False
    return holds_certificate(certificate_pem) and bool(_UNENCRYPTED_KEY.search(key_pem))


def holds_certificate(pem: bytes) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
    except (ssl.SSLError, ValueError):
        return False
    return True
