"""Where a client that came from a pickle finds its token and its TLS key, since no pickle holds them."""

import hashlib
import multiprocessing
from dataclasses import replace

from gradwire.transport.targets import Target, read_pems, read_token

# By a client's id, and by a server's addresses. A forked child inherits them.
_known: dict[str | tuple[str, ...], Target] = {}
# Goes ahead of a token that is sealed, so that a process with another key can tell.
_MARK = bytes(16)


def remember_server(target: Target) -> None:
    """A server has admitted this target, so copies of any client for that server may use its secrets."""
    _known[target.addresses] = target


def remember_client(target: Target) -> None:
    """Copies of this very client use its secrets, even where others for the same server have other ones."""
    if target.token or target.pems:
        _known.setdefault(target.client_id, target)


def with_secrets(target: Target) -> Target:
    if not target.is_copy:
        return target
    known = _known.get(target.client_id) or _known.get(target.addresses)
    token = target.token or (known and known.token) or (read_token(None) if target.needs_token else None)
    # A copy of a client with TLS never goes without it.
    pems = (known and known.pems) or (read_pems(target.files) if target.files else None)
    return replace(target, token=token, pems=pems)


def _masked(data: bytes, client_id: str) -> bytes:
    """`multiprocessing` gives a program and its workers one random key, which is never stored."""
    stream = hashlib.shake_256(multiprocessing.current_process().authkey + client_id.encode()).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, stream, strict=True))


def sealed_token(target: Target) -> bytes | None:
    """The token, in a form that only the processes of this program can read."""
    token = target.token or (known.token if (known := _known.get(target.client_id)) else None)
    return _masked(_MARK + token.encode(), target.client_id) if token else None


def unsealed_token(sealed: bytes, client_id: str) -> str | None:
    opened = _masked(sealed, client_id)
    return opened.removeprefix(_MARK).decode() if opened.startswith(_MARK) else None
