"""What a bearer token may look like."""

import re

from gradwire_protos.errors import InvalidArgument

# RFC 6750's token characters. Quotes, commas and spaces are signs of a file that holds more than tokens.
_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{1,4096}")


def check_token(token: str) -> str:
    if not token:
        raise InvalidArgument("the token is empty")
    if not _TOKEN.fullmatch(token):
        raise InvalidArgument("a token is 1 to 4096 letters, digits and . _ ~ + / = -, with nothing between them")
    return token
