"""The Kronecker product and the cross product."""

import numpy as np

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core.primitives import ArrayLike
from gradwire.frontends.numpy.lib.operands import Remote, arrays
from gradwire_protos.errors import InvalidArgument


def kron(a: ArrayLike, b: ArrayLike) -> Remote:
    a, b = arrays(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape, strict=True))
    blocks = a.reshape([n for outer, _ in pairs for n in (outer, 1)])
    within = b.reshape([n for _, inner in pairs for n in (1, inner)])
    return (blocks * within).reshape([outer * inner for outer, inner in pairs])


def _component(a: Remote, b: Remote, first: int, second: int) -> Remote:
    """A missing third component gives no term, where a zero would make NaN of an infinity."""
    plus, minus = (
        a[..., i] * b[..., j] if i < a.shape[-1] and j < b.shape[-1] else None
        for i, j in ((first, second), (second, first))
    )
    return plus if minus is None else -minus if plus is None else np.subtract(plus, minus)


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Remote:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = arrays(a, b)
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    lengths = {a.shape[-1], b.shape[-1]}
    if not lengths <= {2, 3}:
        raise InvalidArgument(f"cross: the vectors have {a.shape[-1]} and {b.shape[-1]} components; expected 2 or 3")
    if 2 in lengths:
        warn_caller("NumPy 2.0 has deprecated cross of 2-dimensional vectors", DeprecationWarning)
    if lengths == {2}:
        return _component(a, b, 0, 1).copy()
    components = [_component(a, b, *pair) for pair in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(components, -1).copy(), -1, axisc)
