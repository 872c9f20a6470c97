"""Ops that slide a window over the last one to three dims: convolution, pooling and resampling.

`stride`, `padding` and the like have one entry for each such dim, or one for all, or none for the default.
"""

from typing import Literal, NamedTuple

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category
from gradwire_protos.ir.op import BILINEAR, LINEAR
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import arithmetic_type, require, require_real_floating
from gradwire_protos.ops.registry import op

# torch's kernels multiply these numbers in 32 bits.
_LONGEST_STEP = 1 << 20
_LONGEST_DIM = 1 << 30


class Window(NamedTuple):
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def of(cls, size: Shape, stride: Shape, padding: Shape, dilation: Shape = ()) -> "Window":
        rank = len(size)
        require(1 <= rank <= 3, f"the window has {rank} dims; expected 1 to 3")
        window = cls(
            for_each_dim(size, "the window's size", rank, 1),
            for_each_dim(stride, "stride", rank, 1),
            for_each_dim(padding, "padding", rank, 0),
            for_each_dim(dilation, "dilation", rank, 1),
        )
        require(max(window.reach) <= _LONGEST_DIM, f"the window spans {window.reach}; expected at most 2^30")
        return window

    @property
    def reach(self) -> Shape:
        """The distance from a window's first element to just past its last."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    def counts(self, lengths: Shape, ceil_mode: bool = False) -> Shape:
        """How many windows fit along each dim. With `ceil_mode`, the last may overhang, if it starts on the data."""
        counts = []
        for length, reach, stride, padding in zip(lengths, self.reach, self.stride, self.padding, strict=True):
            count = (length + 2 * padding - reach + (stride - 1) * ceil_mode) // stride + 1
            counts.append(count - (ceil_mode and (count - 1) * stride >= length + padding))
        require(min(counts) > 0, f"a window of {self.reach} does not fit {lengths} with padding {self.padding}")
        return tuple(counts)


def for_each_dim(given: Shape, name: str, rank: int, least: int) -> Shape:
    full = given * rank if len(given) == 1 else given or (least,) * rank
    fits = len(full) == rank and least <= min(full) and max(full) <= _LONGEST_STEP
    require(fits, f"{name} is {list(given)}; expected 1 or {rank} numbers from {least} to 2^20")
    return full


def _lengths(x: Spec, rank: int) -> Shape:
    require(1 <= rank <= min(x.ndim, 3), f"the window has {rank} dims; expected 1 to 3, and no more than x has")
    lengths = x.shape[-rank:]
    require(0 < min(lengths) <= max(lengths) <= _LONGEST_DIM, f"the last {rank} dims of x must have 1 to 2^30 elements")
    return lengths


@op("convolution", reads=BILINEAR, sparse=False)
def convolution(
    x: Spec,
    weight: Spec,
    *bias: Spec,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool = False,
    output_padding: Shape,
    groups: int = 1,
    tf32: bool = False,
) -> Spec:
    """As `torch.convolution`: `x` is (batch, channels, ...). `tf32` is as for `addmm`."""
    dtype = arithmetic_type(x, weight, *bias)
    require(dtype.category is Category.FLOAT, "x and weight must be real and floating")
    require(x.ndim == weight.ndim, "x and weight must have as many dims")
    window = Window.of(weight.shape[2:], stride, padding, dilation)
    lengths = _lengths(x, len(window.size))
    require(
        groups > 0 and weight.shape[0] % groups == 0, f"groups is {groups}; expected a divisor of {weight.shape[0]}"
    )
    require(0 not in weight.shape, "weight must not be empty")
    channels = (weight.shape[1] * groups, weight.shape[0])
    taken, made = reversed(channels) if transposed else channels
    require(x.shape[1] == taken, f"x has {x.shape[1]} channels; expected {taken}")
    require([each.shape for each in bias] in ([], [(made,)]), f"bias must be one vector of {made}")
    extra = for_each_dim(output_padding, "output_padding", len(lengths), 0)
    if not transposed:
        require(not any(extra), "only a transposed convolution has output_padding")
        return Spec(dtype, (x.shape[0], made, *window.counts(lengths)))
    grown = []
    for d, length in enumerate(lengths):
        require(extra[d] < max(window.stride[d], window.dilation[d]), "output_padding must be below stride or dilation")
        grown.append((length - 1) * window.stride[d] - 2 * window.padding[d] + window.reach[d] + extra[d])
    require(0 < min(grown) <= max(grown) <= _LONGEST_DIM, f"the result would span {grown}; expected 1 to 2^30")
    return Spec(dtype, (x.shape[0], made, *grown))


def _pooled(x: Spec, counts: Shape) -> Spec:
    require_real_floating(x)
    return Spec(x.dtype, x.shape[: -len(counts)] + counts)


def _pooling_counts(x: Spec, window: Window, ceil_mode: bool) -> Shape:
    fits = all(2 * padding <= size for padding, size in zip(window.padding, window.size, strict=True))
    require(fits, f"padding is {list(window.padding)}; expected at most half of the window's size")
    return window.counts(_lengths(x, len(window.size)), ceil_mode)


@op("max_pool", results=2, saves=(1,), reads=LINEAR, sparse=False)
def max_pool(
    x: Spec, *, size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool = False
) -> tuple[Spec, Spec]:
    """Each window's largest value, and its row-major position within the pooled dims."""
    window = Window.of(size, stride or size, padding, dilation)
    values = _pooled(x, _pooling_counts(x, window, ceil_mode))
    for length, step, before in zip(x.shape[-len(size) :], window.dilation, window.padding, strict=True):
        require(not before or step <= length, f"with dilation {step}, a window could hold nothing but padding")
    return values, values.with_dtype(dtypes.INT64)


@op("avg_pool", reads=LINEAR, sparse=False)
def avg_pool(
    x: Spec,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Spec:
    require(divisor is None or 0 < abs(divisor) < 2**31, f"divisor is {divisor}; expected 32 bits, and not 0")
    return _pooled(x, _pooling_counts(x, Window.of(size, stride or size, padding), ceil_mode))


@op("adaptive_avg_pool", reads=LINEAR, sparse=False)
def adaptive_avg_pool(x: Spec, *, counts: Shape) -> Spec:
    """The means of `counts` windows that cover the last dims as evenly as they can."""
    _lengths(x, len(counts))
    return _pooled(x, for_each_dim(counts, "counts", len(counts), 1))


@op("adaptive_max_pool", results=2, sparse=False)
def adaptive_max_pool(x: Spec, *, counts: Shape) -> tuple[Spec, Spec]:
    values = adaptive_avg_pool(x, counts=counts)
    return values, values.with_dtype(dtypes.INT64)


@op("resample", reads=LINEAR, sparse=False)
def resample(
    x: Spec,
    *,
    size: Shape,
    mode: Literal["nearest", "nearest-exact", "linear", "cubic"] = "nearest",
    align_corners: bool = False,
    scale_0: float | None = None,
    scale_1: float | None = None,
    scale_2: float | None = None,
) -> Spec:
    """As `interpolate` of (batch, channels, ...). A scale stands in for the ratio of its dim's new and old lengths."""
    lengths = _lengths(x, len(size))
    require(x.ndim == len(size) + 2 and x.shape[1], f"x must have a batch, some channels, and {len(size)} more dims")
    require(0 < min(size) <= max(size) <= _LONGEST_DIM, f"size is {list(size)}; expected lengths of 1 to 2^30")
    require(mode != "cubic" or len(size) == 2, "cubic resampling takes two dims")
    for scale, old, new in zip((scale_0, scale_1, scale_2), lengths, size, strict=False):
        # Some of torch's kernels would read beyond `x` at a smaller scale.
        require(
            scale is None or new - 1e-3 <= scale * old < 2**31, f"a scale of {scale} does not give {new} from {old}"
        )
    return _pooled(x, size)
