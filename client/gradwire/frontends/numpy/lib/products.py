"""NumPy's products that the standard lacks, or defines more narrowly."""

from typing import Any

import numpy as np

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    Remote,
    apply,
    as_result,
    cast,
    flattened,
    in_common_type,
    lifted,
)
from gradwire.frontends.numpy.core.uint64 import summable
from gradwire.frontends.numpy.lib.operands import arrays
from gradwire.frontends.numpy.standard import elementwise, linalg, linear_algebra
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def dot(a: ArrayLike, b: ArrayLike) -> Symbolic:
    a, b = lifted(a, b)
    if not (a.ndim and b.ndim):
        return elementwise.multiply(a, b)
    return linear_algebra.matmul(a, b) if b.ndim <= 2 else linear_algebra.tensordot(a, b, (-1, -2))


def inner(a: ArrayLike, b: ArrayLike, /) -> Symbolic:
    a, b = lifted(a, b)
    return as_result(linear_algebra.tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else elementwise.multiply(a, b)


def vdot(a: ArrayLike, b: ArrayLike, /) -> Symbolic:
    return linear_algebra.vecdot(*map(flattened, lifted(a, b)))


def outer(a: ArrayLike, b: ArrayLike) -> Symbolic:
    return linalg.outer(*map(flattened, lifted(a, b)))


def _labels(term: str) -> list[str]:
    return ["..."] * ("..." in term) + [letter for letter in term if letter != "."]


def _sides(equation: str) -> tuple[list[str], str]:
    """The operands' terms, and the output, which NumPy lets an equation leave out."""
    listed, arrow, output = equation.partition("->")
    if not arrow:
        once = sorted(letter for letter in set(listed) if letter.isalpha() and listed.count(letter) == 1)
        output = "..." * ("..." in listed) + "".join(once)
    return listed.split(","), output


def _rearranged(x: Symbolic, equation: str) -> Symbolic | None:
    """A view, as NumPy gives for an equation of one operand that sums over nothing. None for any other."""
    (term, *others), output = _sides(equation)
    # Control characters stand for the dims of "...", since no label can be one.
    unnamed = "".join(chr(dim) for dim in range(x.ndim - len(term.replace("...", ""))))
    labels, wanted = list(term.replace("...", unnamed)), output.replace("...", unnamed)
    is_valid = not others and term.replace("...", "a").isalpha() and term.isascii() and len(labels) == x.ndim
    if not is_valid or not wanted or x._spec.is_sparse or sorted(set(labels)) != sorted(wanted):
        return None
    if len(set(zip(labels, x.shape, strict=True))) != len(wanted):
        # A repeated label has two lengths, which the op will report.
        return None
    for label in wanted:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = x._view("diagonal", dim1=first, dim2=second)
            labels = [*[each for dim, each in enumerate(labels) if dim not in (first, second)], label]
    return x._view("permute", dims=tuple(map(labels.index, wanted)))


def einsum(subscripts: str, *operands: ArrayLike, optimize: Any = False, dtype: Any = None) -> Symbolic:
    """The op takes two operands, so more are contracted in pairs, in the order that NumPy finds cheapest."""
    if not isinstance(subscripts, str):
        raise TypeError("numpy.einsum runs on the server only with its subscripts as a string")
    given = in_common_type([x if dtype is None else cast(x, dtype) for x in lifted(*operands)])
    equation = subscripts.replace(" ", "")
    if len(given) == 1 and (view := _rearranged(given[0], equation)) is not None:
        return view
    arrays = list(map(summable, given))
    if len(arrays) > 2:
        path = np.einsum_path(equation, *[np.broadcast_to(0, x.shape) for x in arrays], optimize=("greedy", 2**62))[0]
        terms, output = _sides(equation)
        for step in path[1:]:
            for pair in [sorted(step)[-2:], *([-1, position] for position in sorted(step)[-3::-1])]:
                if len(arrays) > 2:
                    _contract(arrays, terms, pair, output)
        equation = f"{','.join(terms)}->{output}"
    return as_result(cast(apply("einsum", *arrays, equation=equation), given[0]._spec.dtype))


def _contract(arrays: list[Symbolic], terms: list[str], pair: list[int], output: str) -> None:
    """Takes two operands out of the lists, and appends their product."""
    positions = sorted((position % len(arrays) for position in pair), reverse=True)
    operands, own = [arrays.pop(position) for position in positions], [terms.pop(position) for position in positions]
    needed = set(_labels("".join([*terms, output])))
    kept = "".join(label for label in dict.fromkeys(_labels("".join(own))) if label in needed)
    arrays.append(apply("einsum", *operands, equation=f"{','.join(own)}->{kept}"))
    terms.append(kept)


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
