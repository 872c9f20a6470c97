"""Whether two arrays would share memory at home, which is whether a write to one could show in the other."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import Remote
from gradwire.graph import strides
from gradwire.graph.symbolic import NotLocal, Symbolic

# Any address will do that no offset makes negative.
_ORIGIN = 2**46
_UNKNOWN = "whether these arrays would share memory at home is not known here; one made by .copy() shares none"


def _fake_layout(x: Remote) -> Any:
    """Tells NumPy where the elements would lie. There is no memory at these addresses, so nothing may read it."""
    source, steps, address = x._cell.ref.value.spec, x._cell_strides(), _ORIGIN
    for view in x._views:
        found = strides.placed(source, steps, [view])
        # The strides of `as_strided` count in a row-major source.
        if not found or (view.node.name == "as_strided" and not strides.is_row_major(source.shape, steps)):
            raise NotLocal(_UNKNOWN)
        source, steps, address = view.spec, found[0], address + found[1] * view.spec.dtype.itemsize
    interface = {
        "version": 3,
        "typestr": f"|V{x.itemsize}",
        "shape": x.shape,
        "strides": tuple([step * x.itemsize for step in steps]),
        "data": (address, True),
    }
    return SimpleNamespace(__array_interface__=interface)


def shares_memory(a: Any, b: Any, /, max_work: Any = -1) -> bool:
    if not all(isinstance(x, Symbolic) and not x._is_scalar and 0 not in x.shape for x in (a, b)):
        return False
    if a._cell is not b._cell:
        # Parts of sparse arrays, and reshapes that may be views, share memory at home without sharing a cell here.
        if all(cell.is_in_doubt or cell.followers or cell.refusal for cell in (a._cell, b._cell)):
            raise NotLocal(_UNKNOWN)
        return False
    layouts = _fake_layout(a), _fake_layout(b)
    if max_work != 0:
        return np.shares_memory(*layouts, max_work)
    if a._cell.strides != strides.UNKNOWN:
        return np.may_share_memory(*layouts)
    # Whether their bounds overlap depends on the order in memory, unless they have an element in common.
    if not np.shares_memory(*layouts):
        raise NotLocal(_UNKNOWN)
    return True


def may_share_memory(a: Any, b: Any, /, max_work: int | None = 0) -> bool:
    # `np.asarray(a)` is read-only, and would be `a` itself at home. Libraries ask this to decide whether to copy it.
    if any(isinstance(x, np.ndarray) and not x.flags.writeable for x in (a, b)):
        return 0 not in (*np.shape(a), *np.shape(b))
    if not max_work:
        return shares_memory(a, b, 0)
    try:
        return shares_memory(a, b, max_work)
    except np.exceptions.TooHardError:
        return True
