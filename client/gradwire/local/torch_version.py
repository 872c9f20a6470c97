"""The oldest releases of torch that the client takes."""

import sys

from gradwire_protos.errors import Error

FOR_DIRECT_CALLS = (2, 4)
FOR_THE_DEVICE = (2, 11)


def is_at_least(oldest: tuple[int, int]) -> bool:
    """False if the program has not imported torch."""
    version = getattr(sys.modules.get("torch"), "__version__", "0.0")
    return tuple(map(int, version.split(".")[:2])) >= oldest


def require(oldest: tuple[int, int], purpose: str) -> None:
    """Ahead of our imports from torch, which would fail obscurely on an older one."""
    if not is_at_least(oldest):
        raise Error(
            f"gradwire needs torch {oldest[0]}.{oldest[1]} or later for {purpose}, "
            f"and this is torch {sys.modules['torch'].__version__}; upgrade it"
        )
