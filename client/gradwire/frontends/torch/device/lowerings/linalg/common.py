"""What the lowerings of `torch.linalg` share: its errors, its checks, and LAPACK's column-major layout."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.recording import run_all
from gradwire.frontends.torch.device.tensor import with_strides
from gradwire.graph import waiting
from gradwire_protos import errors
from gradwire_protos.ir.spec import row_major

Tensors = tuple[Tensor, ...]

# These fail for a matrix that is not finite.
_ITERATIVE = frozenset(("eigh", "eig", "svd", "pinv", "lstsq"))


class LinAlgError(errors.LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc, name-defined]
    """The server's error, as torch code expects to catch it."""


class BadOperands(errors.InvalidArgument, RuntimeError):
    """For shapes and types that do not fit, which are a RuntimeError in torch."""


errors.BY_REASON[LinAlgError.reason] = LinAlgError


def run_linalg(name: str, *operands: Any, **attributes: Any) -> Tensors:
    """Records an op. One that can fail on its data is waited for only if the caller could catch the error."""
    try:
        results = run_all(f"linalg.{name}", *operands, **attributes)
    except errors.InvalidArgument as error:
        raise BadOperands(*error.args) from None
    if name in _ITERATIVE or attributes.get("check"):
        if waiting.must_raise_at_once():
            results[0].any().item()
        elif waiting.is_caught_within_transform():
            waiting.refuse_handler(name)
    return results


def require(condition: object, message: str) -> None:
    if not condition:
        raise BadOperands(message)


def column_major(x: Tensor) -> Tensor:
    *outer, column_step, row_step = row_major((*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return with_strides(x, (*outer, row_step, column_step))


def adjoint_of(x: Tensor, is_wanted: bool = True) -> Tensor:
    """`x.mH` if it is wanted. A tensor of under 2 dims passes unchanged, so that the op refuses it."""
    return x.mH if is_wanted and x.ndim > 1 else x


def identity(like: Tensor, *lengths: int) -> Tensor:
    return torch.eye(*lengths, dtype=like.dtype, device=like.device)


def require_square(a: Tensor) -> None:
    require(a.ndim > 1 and a.size(-1) == a.size(-2), f"expected square matrices, but the shape is {tuple(a.shape)}")


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]
