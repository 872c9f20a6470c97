"""Token and PEM files, which mean the same however an editor has saved them."""

import codecs
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def lines_of(data: bytes) -> list[str]:
    """Without byte order marks, line ends or indentation. Bytes that are not text become U+FFFD."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    # Files that were joined into a chain each bring their own mark.
    return [line.strip() for line in data.decode(encoding, errors="replace").replace("\ufeff", "").splitlines()]


def plain_pem(data: bytes) -> bytes:
    return "".join(f"{line}\n" for line in lines_of(data)).encode("ascii", errors="replace")


@contextmanager
def _as_plain_file(path: str | os.PathLike[str]) -> Iterator[str | os.PathLike[str]]:
    """The standard library reads a key only from a path. A key that is plain already is not copied."""
    data = Path(path).read_bytes()
    if data.replace(b"\r\n", b"\n").rstrip() == plain_pem(data).rstrip():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="gradwire-") as private_folder:
        Path(private_folder, "pem").write_bytes(plain_pem(data))
        yield Path(private_folder, "pem")


def is_certificate_and_key(certificate: str | os.PathLike[str], key: str | os.PathLike[str]) -> bool:
    """Whether they are a PEM certificate and its unencrypted key. gRPC would only fail to bind or to connect."""
    with _as_plain_file(certificate) as plain_certificate, _as_plain_file(key) as plain_key:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(plain_certificate, plain_key, password="")
        except ssl.SSLError:
            return False
    return True


def holds_certificate(pem: bytes) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
    except (ssl.SSLError, ValueError):
        return False
    return True
