"""What `scipy.optimize` needs of a function that computes on the server.

Its methods step on a local point, and their compiled parts take only local arrays. The function's results stay Arrays
for as long as the user's code holds them, and become local where SciPy takes them in.
"""

import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from gradwire.graph.refs import Ref
from gradwire.graph.watching import current_watcher
from gradwire.local import numpy_library
from gradwire.runtime.runtime import Runtime, data_of

# SciPy passes gradients, residuals, Jacobians and Hessians through these, and counts on getting an ndarray.
CONVERSIONS = (np.atleast_1d, np.atleast_2d)


def is_optimizers(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("scipy.optimize.")


def is_waiting() -> bool:
    """Whether an optimizer has called the code that is running, and so is about to read its results."""
    if "scipy.optimize" not in sys.modules or current_watcher.get():
        return False
    return any(is_optimizers(frame) for frame, _ in traceback.walk_stack(sys._getframe()))


def fetched(runtime: Runtime, refs: Sequence[Ref]) -> list[Any]:
    """The same values, read together in one round trip, so that reading each of them costs no other."""
    homes = [numpy_library.HOME] * len(refs)
    return [runtime.lift(operand)._ref() for operand in data_of(runtime.start_read(refs, homes, waits=True), homes)]
