"""`torch.autocast` on the device. Each op is cast as CUDA's autocast would cast it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire.frontends.torch.device import patches, private
from gradwire.frontends.torch.device.lowerings.table import overload
from gradwire.frontends.torch.device.private import Op
from gradwire.frontends.torch.device.tensor import DeviceTensor
from gradwire.graph.watching import current_watcher

# The recurrent layers are here because CUDA casts their operands in cuDNN's op, which we never reach.
_IN_LOWER_PRECISION = """
    _convolution _convolution.deprecated addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru.data gru.input gru_cell
    linalg_multi_dot linalg_vecdot linear lstm.data lstm.input lstm_cell matmul mm mv prelu rnn_relu.data rnn_relu.input
    rnn_relu_cell rnn_tanh.data rnn_tanh.input rnn_tanh_cell scaled_dot_product_attention"""
_IN_FLOAT32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity dist erfinv exp expm1 frobenius_norm.dim group_norm hinge_embedding_loss huber_loss kl_div l1_loss
    layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d norm.Scalar norm.ScalarOpt_dim nuclear_norm nuclear_norm.dim pdist
    poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss
    soft_margin_loss softplus tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d"""
# CUDA would transform half precision into complex32, which we lack.
_FFTS = " ".join(f"fft_{i}{kind}fft{dims}" for i in ("", "i") for kind in ("", "r", "h") for dims in ("", "2", "n"))
_IN_FLOAT32_BY_DEFAULT = """
    cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm log_softmax.int prod prod.dim_int
    softmax.int sum sum.dim_IntList"""
_IN_WIDEST_TYPE = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
# A sparse tensor's functions do not pass through torch's dispatcher, and these end in one of the ops above.
_SPARSE_NAMES = {
    **dict.fromkeys(("__matmul__", "__rmatmul__", "_sparse_addmm", "_sparse_mm", "spmm"), "mm"),
    **dict.fromkeys(("__pow__", "pow"), "pow.Tensor_Scalar"),
}

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class _CachedCast(NamedTuple):
    # Keeps the weight's id from being used again.
    weight: Tensor
    version: tuple[object, int]
    result: Tensor


class _CastCache(threading.local):
    """A weight that an autocast block uses again and again is cast once, so that backward keeps one copy of it."""

    def __init__(self) -> None:
        self.by_weight: dict[tuple[int, torch.dtype], _CachedCast] = {}


_casts = _CastCache()


def state() -> torch.dtype | None:
    """The lower precision, if this thread is within an autocast block for the device."""
    return torch.get_autocast_dtype(private.AUTOCAST_FLAGS) if private.is_autocast_on() else None


def _is_eligible(x: Any) -> bool:
    return isinstance(x, Tensor) and private.is_on_device(x) and x.is_floating_point() and x.dtype is not torch.float64


def _cast_weight(weight: DeviceTensor, dtype: torch.dtype) -> Tensor:
    key, cell = (id(weight), dtype), weight._held._cell
    known = _casts.by_weight.get(key)
    if known is None or known.version != (cell, cell.version):
        known = _casts.by_weight[key] = _CachedCast(weight, (cell, cell.version), weight.to(dtype))
    return known.result


def _cast(dtype: torch.dtype, x: Any) -> Any:
    if type(x) in (list, tuple):
        return [_cast(dtype, each) for each in x]
    if not _is_eligible(x) or x.dtype is dtype:
        return x
    is_weight = type(x) is DeviceTensor and x.requires_grad and x.is_leaf and torch.is_grad_enabled()
    # A captured function must record its own cast, or its replays would use a stale one.
    may_keep = is_weight and torch.is_autocast_cache_enabled() and not current_watcher.get()
    return _cast_weight(x, dtype) if may_keep and not private.is_intercepted() else x.to(dtype)


def _all_cast(dtype: torch.dtype, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    return _cast(dtype, args), {name: _cast(dtype, x) for name, x in kwargs.items()}


def _in_lower_precision(lower: torch.dtype, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    return _all_cast(lower, args, kwargs)


def _in_float32(lower: torch.dtype, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    return _all_cast(torch.float32, args, kwargs)


def _in_float32_by_default(lower: torch.dtype, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    has_type = any(isinstance(x, torch.dtype) for x in (*args, *kwargs.values()))
    return (args, kwargs) if has_type or not _is_eligible(args[0]) else (args, {**kwargs, "dtype": torch.float32})


def _in_widest_type(lower: torch.dtype, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    is_narrow = all(x.dtype is lower for x in (*args, *kwargs.values()) if _is_eligible(x))
    return _all_cast(lower if is_narrow else torch.float32, args, kwargs)


def _refused(lower: torch.dtype, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    if private.is_on_device(args[0]):
        raise RuntimeError(
            "binary_cross_entropy and BCELoss are unsafe to autocast; "
            "give the logits to binary_cross_entropy_with_logits or BCEWithLogitsLoss"
        )
    return args, kwargs


RULES = {
    name: rule
    for rule, names in {
        _in_lower_precision: _IN_LOWER_PRECISION,
        _in_float32: f"{_IN_FLOAT32} {_FFTS}",
        _in_float32_by_default: _IN_FLOAT32_BY_DEFAULT,
        _in_widest_type: _IN_WIDEST_TYPE,
        _refused: "binary_cross_entropy",
    }.items()
    for name in names.split()
}


@private.never_compiled
def _kernel(op: Op, rule: Callable[..., Arguments] | None, /, *args: Any, **kwargs: Any) -> Any:
    lower = state()
    with private.without_autocast(), private.without_torch_function():
        cast_args, cast_kwargs = rule(lower, args, kwargs) if rule else (args, kwargs)
        return op(*cast_args, **cast_kwargs)


def call_sparse(name: str, handler: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls the handler of a function of sparse tensors, with the casts that its name calls for."""
    return _kernel(handler, RULES.get(_SPARSE_NAMES.get(name, name)), *args, **kwargs)


def install() -> None:
    patches.register_autocast(
        {overload(name): partial(_kernel, overload(name), rule) for name, rule in RULES.items()},
        on_leaving=lambda: _casts.by_weight.clear(),
    )
