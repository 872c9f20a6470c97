"""Parses a command line that may hold a secret by mistake."""

import argparse
import re
from collections.abc import Sequence


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> argparse.Namespace:
    """Names the flags that it does not know, but not their values, as `--token abc` or an unquoted key would show."""
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        flags = [found[1] for word in unknown if (found := re.match(r"(--?[a-z][a-z_-]*)(=|$)", word))]
        parser.error(f"unrecognized arguments: {' '.join(flags) or 'words that follow no flag'}")
    return options
