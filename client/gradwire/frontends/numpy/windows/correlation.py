"""The direct correlation that every convolution and linear filter shares: `out[i] = sum(x[i + k] * weights[k])`.

Only places where the weights lie wholly within `x` are computed, so callers pad first. Each output is a plain sum of
its own products, and so a NaN or an infinity reaches no other.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import product
from math import ceil, log2, prod

import numpy as np

from gradwire.frontends.numpy.core.primitives import apply, cast, reshaped, type_of
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape

Bilinear = Callable[[Symbolic, Symbolic], Symbolic]

# Up to this many weights, a pass over the data for each is cheaper than the convolution op.
FEW_WEIGHTS = 8
# float64 holds every integer of this many bits.
EXACT_BITS = 53
# The limits of the convolution op's window.
_MOST_DIMS = 3
_LONGEST_WINDOW = 1 << 20


def window(x: Symbolic, starts: Sequence[int], shape: Shape) -> Symbolic:
    """A box of `x`, which is not a view to the caller."""
    return x if shape == x.shape else apply("slice", x, starts=starts, counts=shape, steps=(1,) * x.ndim)


def window_along(x: Symbolic, axis: int, start: int, length: int) -> Symbolic:
    starts = [start * (dim == axis) for dim in range(x.ndim)]
    return window(x, starts, (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def pad_pairs(widths: Sequence[tuple[int, int]]) -> list[int]:
    """The widths before and after each axis, in the order of the padding ops."""
    return [width for pair in reversed(widths) for width in pair]


def zero_padded(x: Symbolic, widths: Sequence[tuple[int, int]]) -> Symbolic:
    return apply("pad", x, pad=pad_pairs(widths)) if any(map(any, widths)) else x


def valid_shape(data: Shape, weights: Shape) -> Shape:
    return tuple([length - reach + 1 for length, reach in zip(data, weights, strict=True)])


def added(terms: Iterable[Symbolic]) -> Symbolic:
    """One after another, so that the server holds one term at a time."""
    return reduce(partial(apply, "add"), terms)


def weighted_sum(terms: Iterable[tuple[Symbolic, Symbolic | float]], *, is_fused: bool = True) -> Symbolic:
    """A fused step is one pass, but may round once where a product and a sum round twice."""
    rest = iter(terms)
    total = apply("mul", *next(rest))
    for x, weight in rest:
        total = apply("add_scaled", total, x, weight) if is_fused else apply("add", total, apply("mul", x, weight))
    return total


def by_shifts(x: Symbolic, weights: Symbolic, *, is_fused: bool = True) -> Symbolic:
    """Adds the products in the row-major order of the weights."""
    shape, one = valid_shape(x.shape, weights.shape), (1,) * x.ndim
    terms = ((window(x, at, shape), window(weights, at, one)) for at in np.ndindex(weights.shape))
    return weighted_sum(terms, is_fused=is_fused)


def _by_convolution_op(x: Symbolic, weights: Symbolic) -> Symbolic:
    """For weights within the op's limits. The axes along which they do not slide are its batch."""
    # The op is fastest with the longest side of its window last.
    order = sorted(range(x.ndim), key=weights.shape.__getitem__)
    x, weights = (apply("permute", each, dims=order) for each in (x, weights))
    first = min(weights.shape.count(1), x.ndim - 1)
    samples = reshaped(x, (prod(x.shape[:first]), 1, *x.shape[first:]))
    found = apply("convolution", samples, reshaped(weights, (1, 1, *weights.shape[first:])))
    return apply("permute", reshaped(found, valid_shape(x.shape, weights.shape)), dims=np.argsort(order).tolist())


def _in_pieces(x: Symbolic, weights: Symbolic) -> Symbolic:
    """One piece, unless the weights have too many dims or are too long for the op."""
    sliding = np.argsort(weights.shape)[-_MOST_DIMS:]
    steps = [_LONGEST_WINDOW if dim in sliding else 1 for dim in range(x.ndim)]
    shape = valid_shape(x.shape, weights.shape)

    def of_piece(at: Shape) -> Symbolic:
        size = tuple([min(step, length - start) for step, length, start in zip(steps, weights.shape, at, strict=True)])
        spans = tuple([count + length - 1 for count, length in zip(shape, size, strict=True)])
        return _by_convolution_op(window(x, at, spans), window(weights, at, size))

    corners = product(*[range(0, length, step) for length, step in zip(weights.shape, steps, strict=True)])
    return added(map(of_piece, corners))._row_major_copy()


def of_doubles(x: Symbolic, weights: Symbolic) -> Symbolic:
    return (by_shifts if prod(weights.shape) <= FEW_WEIGHTS else _in_pieces)(x, weights)


def by_parts(function: Bilinear, x: Symbolic, y: Symbolic) -> Symbolic:
    """Extends a bilinear function of float64 to operands of one inexact type, which the result has too."""
    dtype = x._spec.dtype
    if not dtype.is_complex:
        return cast(function(cast(x, dtypes.FLOAT64), cast(y, dtypes.FLOAT64)), dtype)
    (a, b), (c, d) = ([cast(apply(part, z), dtypes.FLOAT64) for part in ("real", "imag")] for z in (x, y))
    real, imag = apply("sub", function(a, c), function(b, d)), apply("add", function(a, d), function(b, c))
    return cast(apply("complex", real, imag), dtype)


def _digit_count(x: Symbolic, bits: int) -> int:
    return ceil(8 * type_of(x).itemsize / bits)


def _digits(x: Symbolic, bits: int) -> list[Symbolic]:
    """In base `2**bits`, lowest first. Each has a sign, so the upper ones of a small negative number are zero too."""
    last, half = _digit_count(x, bits) - 1, 1 << (bits - 1)
    if not last:
        return [cast(x, dtypes.FLOAT64)]
    raised = apply("add", cast(x, dtypes.INT64), sum([half << (bits * at) for at in range(last)]))
    shifted = [raised, *[apply("bitwise_right_shift", raised, bits * at) for at in range(1, last + 1)]]
    lower = [apply("sub", apply("bitwise_and", each, 2 * half - 1), half) for each in shifted[:-1]]
    return [cast(each, dtypes.FLOAT64) for each in (*lower, shifted[-1])]


def by_digits(function: Bilinear, x: Symbolic, y: Symbolic, bits: int) -> Symbolic:
    """Extends a bilinear function of float64 to operands of one integer type, in which the result wraps round.

    For operands up to `2**bits`, the function must be within a half of the exact result.
    """
    of_x, of_y = _digits(x, bits), _digits(y, bits)

    def term(i: int, j: int) -> Symbolic:
        exact = cast(apply("round", function(of_x[i], of_y[j])), dtypes.INT64)
        return apply("bitwise_left_shift", exact, bits * (i + j)) if i + j else exact

    # Higher products are multiples of the type's range.
    return cast(added(term(i, j) for i in range(len(of_x)) for j in range(len(of_x) - i)), x._spec.dtype)


def correlate(x: Symbolic, weights: Symbolic) -> Symbolic:
    """For operands of one type and as many dims, neither of them empty. Floats are added in double precision."""
    if x._spec.dtype.is_inexact:
        return by_parts(of_doubles, x, weights)
    count = prod(weights.shape)
    bits = (EXACT_BITS - ceil(log2(count))) // 2
    if count > FEW_WEIGHTS * _digit_count(x, bits):
        return by_digits(of_doubles, x, weights, bits)
    return cast(by_shifts(cast(x, dtypes.INT64), cast(weights, dtypes.INT64), is_fused=False), x._spec.dtype)


def signs(x: Symbolic) -> Symbolic:
    """-1, 0 or 1, and 0 for NaN. Times an infinity, each gives what the value itself would."""
    return apply("sub", *[cast(apply(side, x, 0), dtypes.FLOAT64) for side in ("gt", "lt")])


def finite_part(x: Symbolic) -> Symbolic:
    """With its sign in place of each NaN and infinity."""
    return apply("where", apply("isfinite", x), x, signs(x))
