"""The work that each op does beyond reading its operands and writing its results.

The unit is what one core takes to move an element: about a nanosecond. Being off by a few times does no harm, but
missing a factor that a caller chooses, such as the size of a window, lets one small request hold a thread for minutes.
"""

from collections.abc import Callable
from math import inf, log2, prod

from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.op import Mixing, Op
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops import einsum, fft, recurrent
from gradwire_protos.ops.indexing import selected_shape
from gradwire_protos.ops.windows import Window

# Takes the operands, the first result and the attributes.
Count = Callable[[tuple[Spec, ...], Spec, Params], float]

# BLAS multiplies and adds this many float32 pairs in a unit of time.
_MULTIPLICATIONS_PER_UNIT = 32
_COMPARISON = 4


def extent(shape: Shape) -> int:
    """The elements, but an empty dim counts as one, since kernels may still loop over the others."""
    return prod(shape) or prod(filter(None, shape))


def _multiplying(count: int, result: Spec) -> float:
    dtype = result.dtype
    if not dtype.is_inexact:
        # BLAS has no integers.
        return count
    return count * max(dtype.itemsize / 4, 1) * (1 + dtype.is_complex) / _MULTIPLICATIONS_PER_UNIT


def _each(weight: float) -> Count:
    """For an op that takes this many units for each element of its largest operand or its result."""
    return lambda operands, result, params: weight * max([extent(x.values_shape) for x in (*operands, result)])


def _transcendental(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Only real ones are vectorized."""
    return 32 * extent(result.values_shape) * result.dtype.is_complex


def _unbounded(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """For an op whose data decides how long it runs."""
    return inf


def _dense_product(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    return _multiplying(extent(result.shape) * operands[0].shape[-1], result)


def _einsum(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    if len(operands) == 1:
        return 0
    terms = params["equation"].partition("->")[0]
    letters = "".join(set(filter(str.isalpha, terms)))
    return _multiplying(extent(einsum.result_shape(f"{terms}->...{letters}", [x.shape for x in operands])), result)


def _sparse_terms(a: Spec, b: Spec) -> int:
    """An entry of one factor meets a row or a column of the other, in each batch that it serves."""
    batches = max(prod(a.shape[:-2]), prod(b.shape[:-2]))
    in_a, in_b = extent(a.values_shape), extent(b.values_shape)
    from_a = in_a * (b.shape[-1] if b.ndim > 1 else 1) * (batches if a.ndim < 3 else 1)
    from_b = in_b * (a.shape[-2] if a.ndim > 1 else 1) * (batches if b.ndim < 3 else 1)
    return min(from_a, from_b, in_a * in_b)


def _sparse_product(weight: float) -> Count:
    """The factors are the last two operands. The terms of two sparse ones have to be listed and merged."""

    def count(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
        a, b = operands[-2:]
        return _sparse_terms(a, b) * (32 if a.is_sparse and b.is_sparse else weight)

    return count


def _sampled_product(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    return extent(result.values_shape) * operands[1].shape[-1]


def _attention(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    query, key, value = operands[:3]
    scores = extent((*query.shape[:3], key.shape[2]))
    return _multiplying(scores * (query.shape[3] + value.shape[3]), result) + scores * (16 if params["dropout"] else 4)


def _recurrence(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Each row meets every weight, and each step of a direction is a dozen calls."""
    x, states, weights, batch_sizes = recurrent.parts_of(operands, params["cell"], operands[0].ndim == 2)
    products = _multiplying(prod(x.shape[:-1]) * sum([prod(each.shape) for each in weights]), result)
    return products + 32 * extent(result.shape) + (1 << 15) * states[0].shape[0] * (batch_sizes or x).shape[0]


def _alignments(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Each step of each sample takes a logsumexp for each label and blank of its target."""
    (steps, batch, _), targets = operands[0].shape, operands[1]
    return 64 * steps * batch * (2 * targets.shape[-1] + 1)


def _convolution(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """The products, and the padded and the unfolded copy that they may be read from."""
    x, weight = operands[:2]
    window = Window.of(weight.shape[2:], params["stride"], params["padding"], params["dilation"])
    wide, narrow = (result, x) if params["transposed"] else (x, result)
    places = extent((x.shape[0], *narrow.shape[2:]))
    padded = [length + 2 * padding for length, padding in zip(wide.shape[2:], window.padding, strict=True)]
    unfolded = places * wide.shape[1] * prod(window.size)
    copying = extent((*wide.shape[:2], *padded)) + unfolded / 2
    # oneDNN prepares a gradient, or a transposed convolution, for each offset within a stride, however small the data.
    preparing = 128 * prod(window.stride) + 4 * max(window.stride) ** 2
    return _multiplying(places * prod(weight.shape), result) + copying + preparing


def _pooling(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    # A mean over three dims takes two passes, and the first covers even what the strides of the second skip.
    x, size = operands[0], params["size"]
    rank = len(size)
    read = map(max, x.shape[-rank:], map(int.__mul__, result.shape[-rank:], size))
    return 2 * extent((*x.shape[:-rank], *read))


def _adaptive_pooling(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Along each dim, neighbouring windows share one element at most."""
    x, rank = operands[0], len(params["counts"])
    return 4 * extent((*x.shape[:-rank], *map(int.__add__, x.shape[-rank:], result.shape[-rank:])))


def _resampling(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """A gradient may grow one dim before it shrinks another."""
    taps = {"linear": 2, "cubic": 4}.get(params["mode"], 1)
    return float(taps ** len(params["size"]) * extent(tuple(map(max, operands[0].shape, result.shape))))


def _passes(length: int) -> float:
    # A length with a prime factor above 7 does not divide a power of 210, and takes several longer transforms.
    return log2(length) * (8 if pow(210, 63, length) else 0.5)


def _transform(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    x = operands[0]
    signal = fft.signal_lengths(x.shape, params["dim"], params["lengths"], from_half=not result.dtype.is_complex)
    return extent(fft.resized(x.shape, signal)) * sum(map(_passes, signal.values()))


def _real_transform(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Type 1 is a Fourier transform of twice the length, less 2 for cosines and plus 2 for sines."""
    lengths = [result.shape[dim] for dim in params["dim"]]
    if params["type"] == 1:
        return 2 * extent(result.shape) * sum([max(_passes(2 * n + 2), _passes(max(2 * n - 2, 1))) for n in lengths])
    return extent(result.shape) * sum([4 + _passes(length) for length in lengths])


def _median_filter(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """The values are ranked, margins included. Windows along several dims then count their ranks, 64 at a time."""
    size: Shape = params["size"]
    padded = extent(tuple([length + each - 1 for length, each in zip(result.shape, size, strict=True)]))
    dims = len(size) - size.count(1)
    ranking = 16 * max(padded, extent(result.shape) << dims) * log2(prod(size) + 1)
    return ranking + (dims > 1) * extent(result.shape) * prod(size) / 4


def _comparing(count: int, among: int) -> float:
    return _COMPARISON * count * log2(among + 1)


def _sorting(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Along the dims that `dim` names, or all if it names none. It also bounds a selection."""
    shape, dim = operands[0].shape, params["dim"]
    dims = (dim,) if isinstance(dim, int) else dim or ()
    return _comparing(extent(shape), prod([shape[d] for d in dims] if dims and shape else shape))


def _quantiles(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    return _sorting(operands, result, params) + 32 * extent(result.shape)


def _top(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    return _comparing(extent(operands[0].shape), params["k"])


def _searching(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    sequence = operands[0]
    return 8 * extent(sequence.shape) + _comparing(extent(result.shape), sequence.shape[-1])


def _indexing(first_index: int) -> Count:
    """The indices broadcast together, so they may pick far more elements than any operand has."""

    def count(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
        x, indices = operands[0], operands[first_index:]
        picked = selected_shape(x, indices)
        return 2 * extent(picked) + 8 * len(indices) * extent(picked[: len(picked) - x.ndim + len(indices)])

    return count


def _rolling(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """Each shift is a copy, with a call's overhead, and a dim may be named any number of times."""
    return len(params["shifts"]) * (extent(result.shape) + 4096)


def _padding_edges(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
    """One dim may be padded before another is cropped."""
    return 4 * extent(tuple(map(max, operands[0].shape, result.shape)))


def cubic(weight: float) -> Count:
    """For a decomposition or a direct solver that takes `weight` times as long as a product of its matrix's size.

    The first operand is the matrix, or a batch. The first result covers any right-hand sides.
    """

    def count(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
        matrix = operands[0]
        size = max(extent(matrix.shape), extent(result.shape))
        return weight * _multiplying(size * min(matrix.shape[-2:], default=1), result)

    return count


def _lapack(weight: float) -> Count:
    """On small matrices, the calls and the loops that LAPACK does not vectorize outweigh the products."""
    products = cubic(weight)

    def count(operands: tuple[Spec, ...], result: Spec, params: Params) -> float:
        shape = operands[0].shape
        return products(operands, result, params) + weight * (2 * extent(shape) + 64 * extent(shape[:-2]))

    return count


# Each key lists ops. One that works value by value needs no entry, unless it is slow. Any other must have one.
_COUNTS: dict[str, Count | None] = {
    # These only move their elements, or pass over them once.
    "reshape permute cat pad slice full fill arange expand triu tril diagonal fft.fftshift fft.ifftshift": None,
    "as_strided set_strided view_as_real view_as_complex set_slice set_real set_imag set_data": None,
    "slice_at set_slice_at as_strided_at index_select embedding nll_loss weighted_nll_loss checked": None,
    "sum mean prod amin amax all any foreach foreach_norm fused_adam softmax_backward bin_edges": None,
    # A sparse tensor's entries are weighed wherever they occur.
    "coalesce transpose t sparse_mask to_dense to_sparse to_sparse_csr is_nonzero coo csr": None,
    "sparse.values sparse.indices sparse.with_values sparse.drop_zeros sparse.softmax": None,
    "standardize layer_norm rms_norm group_norm batch_norm softmax log_softmax log_softmax_backward": _each(2),
    "nansum nanmean norm vector_norm var std logsumexp argmin argmax cumsum cumprod gather nonzero": _each(4),
    "random.uniform random.normal random.integers random.bernoulli dropout": _each(8),
    "random.gamma random.poisson random.binomial gamma_slope dirichlet_slope": _each(128),
    "special.unary": _each(64),
    "special.binary special.polygamma": _each(512),
    "special.polynomial": _unbounded,
    "index_add segment_reduce": _each(2),
    "scatter scatter_reduce random.permutation": _each(16),
    "lgamma digamma erfinv power pow_by atan2 logaddexp mish fmod remainder floor_divide": _each(16),
    "sqrt rsqrt pow exp exp2 expm1 log log2 log10 log1p sigmoid": _transcendental,
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh": _transcendental,
    "matmul addmm": _dense_product,
    "einsum": _einsum,
    "linalg.permutation": _each(1),
    "linalg.lu_factor linalg.cholesky linalg.det linalg.slogdet linalg.ldl_factor linalg.geqrf": _lapack(2),
    "linalg.solve linalg.lu_solve linalg.solve_triangular linalg.ldl_solve": _lapack(4),
    "linalg.qr linalg.householder_product linalg.ormqr": _lapack(8),
    "linalg.eigh linalg.matrix_exp": _lapack(32),
    "linalg.svd linalg.pinv linalg.lstsq linalg.eig": _lapack(128),
    "sparse.mm sparse.addmm smm hspmm sspaddmm": _sparse_product(0.5),
    "sparse.mm_reduce": _sparse_product(4),
    "sparse.sampled_addmm": _sampled_product,
    "sparse.cg sparse.cg_from sparse.solve sparse.solve_from sparse.lstsq sparse.lsqr": _unbounded,
    "sparse.eigsh sparse.eigsh_generalized sparse.svds": _unbounded,
    "attention": _attention,
    "rnn_layer": _recurrence,
    "ctc_loss ctc_loss_backward": _alignments,
    "convolution": _convolution,
    "max_pool avg_pool": _pooling,
    "adaptive_avg_pool adaptive_max_pool": _adaptive_pooling,
    "resample": _resampling,
    "fft.c2c fft.r2c fft.c2r": _transform,
    "fft.dct fft.dst": _real_transform,
    "sort nanmedian": _sorting,
    "nanmedian_filter": _median_filter,
    "quantile nanquantile": _quantiles,
    "topk": _top,
    "searchsorted": _searching,
    "index": _indexing(1),
    "index_put": _indexing(2),
    "roll": _rolling,
    "pad_edges": _padding_edges,
}
COUNT_OF = {name: count for names, count in _COUNTS.items() for name in names.split()}


def is_classed(op: Op) -> bool:
    return op.name in COUNT_OF or op.mixes is Mixing.NOTHING


def of_op(step: Step) -> float:
    node = step.node
    assert isinstance(node, Apply)
    if count := COUNT_OF.get(node.op.name):
        return count(step.operands, step.results[0], node.params)
    return 0 if is_classed(node.op) else inf
