"""How the Triton kernels are declared and launched."""

import inspect
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import triton
from torch import Tensor

_IS_INTERPRETED = triton.knobs.runtime.interpret
# The interpreter runs programs one by one, and its time goes by their number, so there each takes a larger share.
TILE_SCALE = 64 if _IS_INTERPRETED else 1
# The interpreter keeps the running program's number in a global.
_turn = threading.Lock() if _IS_INTERPRETED else nullcontext()


def device_kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, but with one binary for each set of constants and pointer types.

    Triton would also compile anew for arguments that equal 1 or divide by 16, and so serve with code never compared.
    """
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.annotation is not triton.language.constexpr]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


def launch(kernel: Any, programs: int, first: Tensor, *arguments: Tensor | int, **constants: Any) -> None:
    # Triton launches on the thread's current device, wherever the tensors are.
    with _turn, torch.cuda.device_of(first):
        kernel[(programs,)](first, *arguments, **constants)
