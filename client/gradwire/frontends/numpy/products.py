"""NumPy's products that the standard lacks."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.recording import (
    ArrayLike,
    apply,
    as_result,
    cast,
    flattened,
    in_common_type,
    lifted,
    reshaped,
    summable,
)
from gradwire.frontends.numpy.standard import elementwise, linear_algebra
from gradwire.graph.symbolic import Symbolic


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
    a, b = map(flattened, lifted(a, b))
    return elementwise.multiply(reshaped(a, (len(a), 1)), b)


def _labels(term: str) -> list[str]:
    return ["..."] * ("..." in term) + [letter for letter in term if letter != "."]


def einsum(subscripts: str, *operands: ArrayLike, optimize: Any = False, dtype: Any = None) -> Symbolic:
    """The op takes two operands, so more are contracted in pairs, in the order that NumPy finds cheapest."""
    if not isinstance(subscripts, str):
        raise TypeError("numpy.einsum runs on the server only with its subscripts as a string")
    given = in_common_type([x if dtype is None else cast(x, dtype) for x in lifted(*operands)])
    arrays = list(map(summable, given))
    equation = subscripts.replace(" ", "")
    if len(arrays) > 2:
        path = np.einsum_path(equation, *[np.broadcast_to(0, x.shape) for x in arrays], optimize=("greedy", 2**62))[0]
        listed, arrow, output = equation.partition("->")
        terms = listed.split(",")
        if not arrow:
            once = sorted(letter for letter in set(listed) if letter.isalpha() and listed.count(letter) == 1)
            output = "..." * ("..." in listed) + "".join(once)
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
