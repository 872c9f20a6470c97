"""What torch does with memory in the common ops. An op that is not listed is taken to do the worst."""

from math import prod

from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply

# Below this, a view that keeps its base alive wastes little.
LARGE_BYTES = 64 << 10


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# On dense floats: one pass over operands of any strides, with no temporary.
ONE_PASS = _names("""
    add sub mul div neg abs relu sqrt rsqrt reciprocal pow exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos
    atan sinh cosh tanh asinh acosh atanh sigmoid erf erfc erfinv lgamma digamma ceil floor trunc round sgn maximum
    minimum fmax fmin clamp_min clamp_max atan2 hypot copysign logaddexp power floor_divide trunc_divide remainder fmod
    nextafter silu softplus where to conj complex eq ne lt le gt ge isnan signbit add_scaled lerp addcmul addcdiv
    sum mean amax amin
""")
# Given operands in row-major order, the result is in that order too, in memory of its own.
ROW_MAJOR = ONE_PASS | _names("""
    matmul cat pad gelu leaky_relu softmax log_softmax index_select embedding full arange set_slice to_dense
    random.uniform random.normal random.integers random.bernoulli
""")
# These pick from their first operand by the indices in the others.
GATHERING = _names("index_select embedding index")
# These make a complex result of real operands without converting them.
READS_REAL_PARTS = _names("fft.r2c complex view_as_complex set_real set_imag")
PERMUTING = _names("permute transpose t")
_VIEWS = PERMUTING | _names("reshape slice expand real imag detach checked as_strided view_as_real")

# What autograd keeps for the backward pass. Other ops may keep their operands, their results and their temporaries.
KEEP_RESULT = _names("exp exp2 expm1 tanh tan sigmoid sqrt rsqrt reciprocal relu softmax log_softmax")
# These keep just the operands that their record says their gradient reads.
KEEP_READ = _VIEWS | _names("""
    add sub mul div neg log log1p log2 log10 sin cos asin acos atan sinh cosh asinh acosh atanh erf erfc erfinv lgamma
    digamma ceil floor trunc round maximum minimum fmax fmin clamp_min clamp_max atan2 logaddexp silu softplus gelu
    where to conj sum mean matmul cat pad roll tril triu diagonal cumsum set_slice fft.fftshift fft.ifftshift fft.c2c
    fft.c2r fft.r2c sparse.mm sparse.values sparse.with_values coalesce to_dense convolution index_add
    complex view_as_complex set_real set_imag set_data
""")
# These keep all their operands, and no more.
KEEP_OPERANDS = _names("pow fmod remainder floor_divide trunc_divide lerp addcmul addcdiv add_scaled avg_pool")
# Their backward pass makes the gradients and nothing else.
LEAN_BACKWARD = PERMUTING | _names("""
    add neg mul tanh sigmoid relu exp log gelu silu softplus softmax log_softmax sum mean reshape expand cat to checked
    complex view_as_complex set_data index_add nansum
""")
# Theirs holds up to five tensors of the op's size besides, where that of the other ops holds up to three.
LONG_BACKWARD = _names("asin acos atanh erf erfc erfinv atan2 power")


def is_view(step: Step) -> bool:
    """Whether the result shares its operand's memory, where strides allow. The executor copies a small part instead."""
    if not isinstance(step.node, Apply) or not step.operands:
        return False
    x, result = step.operands[0], step.results[0]
    if step.node.name not in _VIEWS:
        is_real = not x.dtype.is_complex and x.dtype.itemsize >= 4
        return step.node.name in ("to", "conj", "to_dense") and is_real and x == result and not x.is_sparse
    whole, part = (prod(spec.shape) * spec.dtype.itemsize for spec in (x, result))
    is_reversed = step.node.name == "slice" and min(step.node.params["steps"], default=1) < 0
    # These kernels convert their operand to its working type first.
    is_converted = step.node.name in ("transpose", "t", "real", "imag") and x.dtype.itemsize < 4
    return not (x.is_sparse or is_reversed or is_converted) and (2 * part >= whole or whole < LARGE_BYTES)
