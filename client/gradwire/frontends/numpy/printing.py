"""An Array as text, from only the values that NumPy would show."""

import numpy as np

from gradwire.frontends.numpy.core.primitives import apply
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers


def values_as_text(x: Symbolic, separator: str, prefix: str = "", suffix: str = "") -> str:
    options = np.get_printoptions()
    edge, threshold = options["edgeitems"], options["threshold"]
    is_summarised = np.prod(x.shape, dtype=float) > threshold
    cut = [axis for axis, length in enumerate(x.shape) if is_summarised and length > 2 * edge]
    for axis in cut:
        x = apply("index_select", x, np.r_[:edge, x.shape[axis] - edge : x.shape[axis]], dim=axis)
    shown = transfers.get(x)
    for axis in cut:
        # One value in the middle is enough to make NumPy write "..." in its place.
        shown = np.insert(shown, edge, 0, axis)
    return np.array2string(shown, separator=separator, prefix=prefix, suffix=suffix, threshold=0 if cut else threshold)
