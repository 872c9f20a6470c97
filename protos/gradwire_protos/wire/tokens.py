"""What a bearer token may look like, and where an RPC carries it."""

import re
from collections.abc import Iterable

from gradwire_protos.errors import InvalidArgument

# RFC 6750's token characters. Quotes, commas and spaces are signs of a file that holds more than tokens.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{1,4096}")


def check_token(token: str) -> str:
    if not token:
        raise InvalidArgument("the token is empty")
    if not _TOKEN.fullmatch(token):
        raise InvalidArgument("a token is 1 to 4096 letters, digits and . _ ~ + / = -, with nothing between them")
    return token


def authorization_in(metadata: Iterable[tuple[str, str | bytes]]) -> tuple[str, str]:
    """The scheme and the token that an RPC offers, unchecked. Both are empty if it offers none."""
    header = next((str(value) for key, value in metadata if key == "authorization"), "")
    scheme, _, token = header.partition(" ")
    return scheme, token.strip()
