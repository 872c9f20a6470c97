"""Reductions, scans and softmax."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, cast, lowers
from gradwire.frontends.torch.device.recording import run

Dims = Ints | int | None


def _accumulating(name: str) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
        if name == "mean" and not ((dtype or x.dtype).is_floating_point or (dtype or x.dtype).is_complex):
            raise RuntimeError(f"mean: the type is {dtype or x.dtype}; expected a floating or complex one")
        return cast(run(name, cast(x, dtype), dim=dim, keepdim=keepdim), dtype)

    return reduce


def _reduction(name: str) -> Callable[..., Tensor]:
    return lambda x, dim=None, keepdim=False: run(name, x, dim=dim, keepdim=keepdim)


def _logical(name: str) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        # Here, unlike in other reductions, an empty list of dims means none of them.
        found = run("ne", x, 0) if dim in ([], ()) else run(name, x, dim=dim, keepdim=keepdim)
        return cast(found, torch.uint8) if x.dtype is torch.uint8 else found

    return reduce


def _variance(name: str) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
        return run(name, x, dim=dim, keepdim=keepdim, correction=correction)

    return reduce


def _with_mean(variance: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    def reduce(x: Tensor, dim: Dims = None, *, correction: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        return variance(x, dim, correction=correction, keepdim=keepdim), run("mean", x, dim=dim, keepdim=keepdim)

    return reduce


def _with_position(name: str) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda x, dim, keepdim=False: (
        _reduction(f"a{name}")(x, dim, keepdim),
        _reduction(f"arg{name}")(x, dim, keepdim),
    )


def _scan(name: str) -> Callable[..., Tensor]:
    return lambda x, dim, *, dtype=None: cast(run(name, cast(x, dtype), dim=dim), dtype)


lowers("sum", "sum.dim_IntList")(_accumulating("sum"))
lowers("mean", "mean.dim")(_accumulating("mean"))
lowers("prod", "prod.dim_int")(_accumulating("prod"))
lowers("nansum")(_accumulating("nansum"))
lowers("logsumexp")(_reduction("logsumexp"))
for _name in ("max", "min"):
    lowers(_name, f"a{_name}")(_reduction(f"a{_name}"))
    lowers(f"arg{_name}")(_reduction(f"arg{_name}"))
    lowers(f"{_name}.dim")(_with_position(_name))
for _name in ("any", "all"):
    lowers(_name, f"{_name}.dim", f"{_name}.dims")(_logical(_name))
for _name in ("var", "std"):
    lowers(f"{_name}.correction")(_variance(_name))
    lowers(f"{_name}_mean.correction")(_with_mean(_variance(_name)))
for _name in ("cumsum", "cumprod"):
    lowers(_name)(_scan(_name))


@lowers("linalg_vector_norm")
def vector_norm(x: Tensor, p: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return run("vector_norm", cast(x, dtype), p=p, dim=dim, keepdim=keepdim)


lowers("norm.Scalar", "norm.ScalarOpt_dim")(lambda x, p=2, *where: vector_norm(x, 2 if p is None else p, *where))


def _softmax(name: str) -> Callable[..., Tensor]:
    return lambda x, dim, half_to_float: run(name, cast(x, torch.float32) if half_to_float else x, dim=dim)


lowers("_softmax")(_softmax("softmax"))
lowers("_log_softmax")(_softmax("log_softmax"))


@lowers("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Attention's softmax, which gives zeros for a row that is masked out entirely."""
    is_masked = run("all", x == -torch.inf, dim=dim, keepdim=True)
    return run("where", is_masked, 0, run("softmax", cast(x, dtype), dim=dim))


def _softmax_backward(name: str) -> Callable[..., Tensor]:
    return lambda cotangent, result, dim, dtype: cast(run(name, cotangent, result, dim=dim), dtype)


lowers("_softmax_backward_data")(_softmax_backward("softmax_backward"))
lowers("_log_softmax_backward_data")(_softmax_backward("log_softmax_backward"))


def _doubling(combine: Callable[..., list[Tensor]], parts: list[Tensor], dim: int) -> list[Tensor]:
    """A scan in a logarithmic number of passes. `combine` takes the earlier parts and then the later ones."""
    length, reach = parts[0].shape[dim] if parts[0].ndim else 1, 1
    while reach < length:
        earlier, later = ([each.narrow(dim, start, length - reach) for each in parts] for start in (0, reach))
        pairs = zip(parts, combine(*earlier, *later), strict=True)
        parts, reach = [torch.cat([old.narrow(dim, 0, reach), new], dim) for old, new in pairs], 2 * reach
    return parts


def _running_extreme(is_as_good: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, int], list[Tensor]]:
    def combine(best: Tensor, best_at: Tensor, value: Tensor, value_at: Tensor) -> list[Tensor]:
        wins = is_as_good(value, best) | value.isnan()
        return [torch.where(wins, value, best), torch.where(wins, value_at, best_at)]

    return lambda x, dim: _doubling(combine, [x.clone(), torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1], dim)


lowers("cummax")(_running_extreme(torch.ge))
lowers("cummin")(_running_extreme(torch.le))


@lowers("_logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """In double precision, as torch's is: its gradient subtracts two of these."""
    wide = x.to(torch.promote_types(x.dtype, torch.float64), copy=True)
    return cast(_doubling(lambda a, b: [torch.logaddexp(a, b)], [wide], dim)[0], x.dtype)
