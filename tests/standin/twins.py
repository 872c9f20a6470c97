"""What the CPU runs in the place of each of torch's CUDA kernels: mostly its own kernel for the same op."""

from functools import cache, partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
# CUDA sorts slices that are longer than this by radix.
_LONGEST_COMPARING_SORT = 32
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
_CONVOLUTIONS = {"convolution", "convolution_backward"}
# These work on half types in single precision on CUDA, and on a CPU differently or not at all.
_WIDENING = ("native_", "upsample_", "_upsample_", "avg_pool", "_fused_rms_norm", "_efficient_attention")
# torch's notes on reproducibility list these as adding atomically on CUDA.
_ATOMIC = {
    *(f"upsample_{kind}_backward" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
    *(f"{kind}_pad{rank}d_backward" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    *(f"{kind}_pool{rank}d_backward" for kind in ("adaptive_max", "_adaptive_avg") for rank in (2, 3)),
    *("max_pool3d_with_indices_backward", "avg_pool3d_backward", "nll_loss2d_forward", "put_", "_ctc_loss_backward"),
}


def generator_for(generator):
    """A CPU generator at the same point. Each draw on the device moves its generator's offset on."""
    if generator.device.type == "cpu":
        return generator
    return torch.Generator().manual_seed(generator.initial_seed() ^ generator.get_offset() << 32)


def _refuse(name, *args, **kwargs):
    raise AssertionError(f"{name} adds atomically on CUDA, so its bits would differ from run to run")


def _adding(op, totals, dim, index, terms, **options):
    """Two terms give one sum in either order if they are added to zero, and so does any number of ones."""
    if (totals.is_floating_point() or totals.is_complex()) and not ((terms == 0) | (terms == 1)).all():
        counts, ones = (totals != 0).long(), torch.ones(terms.shape, dtype=torch.int64)
        counts = (counts.index_add_ if "index" in op.__name__ else counts.scatter_add_)(dim, index, ones)
        # The writes that lose to a later one are sent to a last row, which is then dropped.
        if (counts[:-1] if op is aten.index_add.default else counts).gt(2).any():
            _refuse(op.__name__)
    return op(totals, dim, index, terms, **options)


def _by_bits(x):
    """Keys in the order of a radix sort, in which a NaN with its sign bit set comes first, and -0 before 0."""
    if not x.is_floating_point():
        return x
    magnitude = x.abs().view({2: torch.int16, 4: torch.int32, 8: torch.int64}[x.element_size()])
    return torch.where(x.signbit(), ~magnitude, magnitude)


def _sort(x, dim=-1, descending=False, *, stable=True):
    keys = _by_bits(x) if x.ndim and x.shape[dim] > _LONGEST_COMPARING_SORT else x
    order = keys.argsort(dim=dim, descending=descending, stable=True)
    return x.gather(dim, order) if x.numel() else x, order


def _topk(x, k, dim=-1, largest=True, sorted=True):
    values, positions = (each.flip(dim) for each in x.topk(k, dim, largest))
    order = _sort(values, dim, largest)[1]
    return (values.gather(dim, order), positions.gather(dim, order)) if sorted else (values, positions)


def _to_tf32(x):
    return (x.contiguous().view(torch.int32) + (1 << 12) & -1 << 13).view(x.dtype) if x.dtype == torch.float32 else x


def _product(op, flags, *args, **kwargs):
    is_dense = all(x.layout == torch.strided for x in args if isinstance(x, Tensor))
    rounds = is_dense and flags.fp32_precision == "tf32"
    return _widening(op, *(tree_map_only(Tensor, _to_tf32, args) if rounds else args), **kwargs)


def _widening(function, *args, **kwargs):
    widened = tree_map_only(Tensor, lambda x: x.float() if x.element_size() == 2 and x.is_floating_point() else x, args)
    return function(*widened, **kwargs)


def _batch_norm(x, weight, bias, mean, variance, training, *settings):
    """It updates the running moments in place, though its schema does not say so."""
    moments = [
        each if each is None else each.to(torch.promote_types(x.dtype, torch.float32)) for each in (mean, variance)
    ]
    found = _widening(aten.native_batch_norm, x, weight, bias, *moments, training, *settings)
    if mean is not None:
        mean.copy_(moments[0])
        variance.copy_(moments[1])
    return found if training else (found[0], None, None)


def _dropout(x, chance_to_keep, generator):
    mask = torch.rand(x.shape, generator=generator) < chance_to_keep
    return x * mask / chance_to_keep, mask


def _pulled_back(function, cotangent, *operands):
    # An op is dispatched to Python with autograd switched off.
    excluded = torch._C._dispatch_tls_local_exclude_set().remove(torch._C.DispatchKey.AutogradFunctionality)
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded), torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in operands]
        return torch.autograd.grad(function(*leaves), leaves, cotangent)


def _rms_norm_backward(cotangent, x, shape, rstd, weight, wanted):
    dims, unit = list(range(-len(shape), 0)), x * rstd
    inner = cotangent if weight is None else cotangent * weight
    return (inner - unit * (inner * unit).mean(dims, True)) * rstd, (cotangent * unit).sum_to_size(shape)


def _attention_draws(draws, chance, seed, offset):
    return draws.uniform_(generator=torch.Generator().manual_seed(seed))


def _attention(query, key, value, bias, chance, is_causal, scale, seed):
    scores = scale * query.transpose(1, 2) @ key.permute(0, 2, 3, 1) + (0 if bias is None else bias)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:], dtype=torch.bool).triu(1), -torch.inf)
    weights = aten._safe_softmax(scores, -1)
    weights = weights * (_attention_draws(torch.empty(scores.shape), chance, seed, 0) > chance) / (1 - chance)
    return (weights @ value.transpose(1, 2)).transpose(1, 2), scores.logsumexp(-1).nan_to_num(neginf=0)


def _attention_forward(query, key, value, bias, *rest, scale):
    chance, is_causal = rest[4:6]
    result, logsumexp = _attention(query, key, value, bias, chance, is_causal, scale, torch.cuda.initial_seed())
    return result, torch.nn.functional.pad(logsumexp, (0, -query.shape[1] % 32), value=torch.inf), *[None] * 4


def _attention_backward(cotangent, query, key, value, bias, result, *rest, scale, num_splits_key=None):
    logsumexp, chance, seed, _, is_causal, _ = rest[4:]
    assert num_splits_key == 1, "with the keys split among blocks, the queries' gradient depends on timing"
    assert result.is_contiguous() and logsumexp.is_contiguous() and logsumexp.shape[2] % 32 == 0
    operands = (query, key, value, torch.zeros(()) if bias is None else bias)
    return _pulled_back(lambda *x: _attention(*x, chance, is_causal, scale, int(seed))[0], cotangent, *operands)


def _lstm_cell(from_input, from_hidden, memory, *biases):
    """The last result is a workspace: the gates after their activations."""
    admit, keep, candidate, emit = (from_input + from_hidden + sum(x for x in biases if x is not None)).chunk(4, 1)
    gates = admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    memory = keep * memory + admit * candidate
    return emit * memory.tanh(), memory, torch.cat(gates, 1)


def _lstm_cell_backward(of_hidden, of_memory, before, after, workspace, has_bias):
    admit, keep, candidate, emit = workspace.chunk(4, 1)
    of_hidden, of_memory = (torch.zeros_like(after) if x is None else x for x in (of_hidden, of_memory))
    of_memory = of_memory + aten.tanh_backward(of_hidden * emit, after.tanh())
    of_gates = torch.cat(
        [
            aten.sigmoid_backward(of_memory * candidate, admit),
            aten.sigmoid_backward(of_memory * before, keep),
            aten.tanh_backward(of_memory * admit, candidate),
            aten.sigmoid_backward(of_hidden * after.tanh(), emit),
        ],
        1,
    )
    return of_gates, of_memory * keep, of_gates.sum(0)


def _gru_cell(from_input, from_hidden, hidden, *biases):
    shares = zip((from_input, from_hidden), (*biases, None, None), strict=False)
    x, h = ((share if bias is None else share + bias).chunk(3, 1) for share, bias in shares)
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    candidate = (x[2] + reset * h[2]).tanh()
    return candidate + keep * (hidden - candidate), torch.cat([reset, keep, candidate, hidden, h[2]], 1)


def _gru_cell_backward(cotangent, workspace, has_bias):
    reset, keep, candidate, hidden, news = workspace.chunk(5, 1)
    of_news = aten.tanh_backward(cotangent * (1 - keep), candidate)
    gates = aten.sigmoid_backward(of_news * news, reset), aten.sigmoid_backward(cotangent * (hidden - candidate), keep)
    of_input, of_hidden = torch.cat([*gates, of_news], 1), torch.cat([*gates, of_news * reset], 1)
    return of_input, of_hidden, cotangent * keep, of_input.sum(0), of_hidden.sum(0)


def _log_sigmoid_backward(cotangent, x, empty_buffer):
    return aten.log_sigmoid_backward(cotangent, x, aten.log_sigmoid_forward(x)[1])


def _pseudo_inverse(a, **options):
    # It is made of other ops, and an op is dispatched to Python with lazy conjugates switched off.
    excluded = torch._C._dispatch_tls_local_exclude_set().remove(torch._C.DispatchKey.Conjugate)
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded):
        return torch.linalg.pinv(a, **options).resolve_conj()


_OWN = {
    "linalg_pinv": _pseudo_inverse,
    "sort": _sort,
    "topk": _topk,
    "native_batch_norm": _batch_norm,
    "_fused_dropout": _dropout,
    "_masked_scale": lambda x, mask, scale: x * mask * scale,
    "_fused_rms_norm_backward": _rms_norm_backward,
    "_fill_mem_eff_dropout_mask_": _attention_draws,
    "_efficient_attention_forward": _attention_forward,
    "_efficient_attention_backward": _attention_backward,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "log_sigmoid_backward": _log_sigmoid_backward,
}


@cache
def twin_of(op):
    name = op.overloadpacket.__name__
    if name in _ATOMIC:
        return partial(_refuse, name)
    if name.removesuffix("_") in ("index_add", "scatter_add"):
        return partial(_adding, op)
    if name in _PRODUCTS | _CONVOLUTIONS and not op._schema.is_mutable:
        flags = torch.backends.cuda.matmul if name in _PRODUCTS else torch.backends.cudnn.conv
        return partial(_product, op, flags)
    twin = _OWN.get(name, op)
    return partial(_widening, twin) if name.startswith(_WIDENING) and twin is not _batch_norm else twin
