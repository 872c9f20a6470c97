"""Dense references for the ops that torch has in no matching form."""

import math

import numpy as np
import scipy.fft
import torch


def _listed(dim):
    return [dim] if isinstance(dim, int) else list(dim)


def _scale(lengths, norm, forward):
    n = math.prod(lengths)
    return n**-0.5 if norm == "ortho" else 1 / n if (norm == "forward") == forward else 1


def _dft(x, dim, forward, n=None, weights=1):
    """A product with the matrix of the definition, so no FFT library is involved."""
    n = n or x.shape[dim]
    turns = torch.outer(torch.arange(x.shape[dim]), torch.arange(n)).double() / n
    matrix = torch.exp((-2j if forward else 2j) * math.pi * turns)
    return ((x.to(torch.complex128).movedim(dim, -1) * weights) @ matrix).movedim(-1, dim)


def c2c(x, dim, norm=None, forward=True):
    for d in _listed(dim):
        x = _dft(x, d, forward) * _scale([x.shape[d]], norm, forward)
    return x


def r2c(x, dim, norm=None, forward=True, onesided=True):
    last, full = _listed(dim)[-1], c2c(x, dim, norm, forward)
    return full.narrow(last, 0, x.shape[last] // 2 + 1) if onesided else full


def c2r(x, dim, norm=None, forward=False, last_dim_size=None):
    *others, last = _listed(dim)
    n = last_dim_size or 2 * (x.shape[last] - 1)
    half = c2c(x, others, norm, forward).narrow(last, 0, min(n // 2 + 1, x.shape[last]))
    weights = torch.tensor([1 if 2 * k % n == 0 else 2 for k in range(half.shape[last])])
    return _dft(half, last, forward, n, weights).real * _scale([n], norm, forward)


def middles(row):
    """The positions of the two middles of a list, by Python's stable sort."""
    order = sorted((i for i, value in enumerate(row) if value == value), key=row.__getitem__)
    return [order[(len(order) - 1) // 2], order[len(order) // 2]] if order else [-1, -1]


def as_rows(x, dim, keepdim):
    """A row of the values that each result of a reduction comes from, and the results' shape."""
    dims = sorted(d % x.ndim for d in _listed([] if dim is None else dim)) or list(range(x.ndim))
    kept = [d for d in range(x.ndim) if d not in dims]
    shape = [1 if d in dims else x.shape[d] for d in range(x.ndim) if keepdim or d in kept]
    return x.permute(kept + dims).reshape(math.prod(shape), math.prod(x.shape[d] for d in dims)), shape


def nanmedian(x, dim=None, keepdim=False, mode="avg", dtype=None, return_indices=False):
    rows, shape = as_rows(x, dim, keepdim)
    positions = torch.tensor([middles(row) for row in rows.tolist()], dtype=torch.int64).reshape(-1, 2)
    if mode == "min":
        positions = positions[:, [0, 0]]
    if x.is_floating_point():
        rows = torch.cat([rows, rows.new_full((len(rows), 1), math.nan)], 1)
    total = rows.gather(1, positions % max(rows.shape[1], 1)).sum(1).reshape(shape)
    values = total / 2 if x.is_floating_point() else total.div(2, rounding_mode="trunc")
    return (values, positions.reshape(*shape, 2)) if return_indices else values


PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}


def window_positions(shape, size, mode, origin):
    """For each window, the flat positions of its values plus 1, or 0 for the constant beyond an edge."""
    widths = [(length // 2 + shift, (length - 1) // 2 - shift) for length, shift in zip(size, origin, strict=True)]
    padded = np.pad(np.arange(1, math.prod(shape) + 1).reshape(shape), widths, PAD_MODES[mode])
    return np.lib.stride_tricks.sliding_window_view(padded, size).reshape(*shape, -1).copy()


def nanmedian_filter(x, size, mode="reflect", cval=0, origin=None, middle="avg", dtype=None):
    if not x.numel() or not x.ndim:
        return x
    positions = torch.from_numpy(window_positions(x.shape, size, mode, origin or [0] * x.ndim))
    windows = torch.cat([x.new_full((1,), cval), x.flatten()])[positions]
    return nanmedian(windows, -1, mode="min" if middle == "lower" else "avg")


def real_transform(name, x, type=2, s=None, axes=None, **options):
    """By SciPy's matrix for each dim."""
    for at, dim in enumerate(range(x.ndim) if axes is None else axes):
        matrix = getattr(scipy.fft, name)(np.eye(x.shape[dim]), type, s and s[at], **options)
        x = (x.movedim(dim, -1) @ torch.from_numpy(matrix).to(x.dtype)).movedim(-1, dim)
    return x


def softmax(x, dim):
    weights = torch.where(x.stored, x.exp(), 0)
    total = weights.sum(dim, keepdim=True)
    return weights / torch.where(total > 0, total, 1)


def addmm(c, a, b, beta=1, alpha=1):
    return (beta * c if beta else 0) + alpha * (a @ b)


def total(x, dim=None, keepdim=False, function=torch.sum):
    return function(x, list(range(x.ndim)) if dim in (None, []) else dim, keepdim)
