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
# The interpreter keeps the running program's number in a global.
_turn = threading.Lock() if _IS_INTERPRETED else nullcontext()


def device_kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, but with one binary for each set of constants and pointer types.

    Triton would also compile anew for arguments that equal 1 or divide by 16, and so serve with code never compared.
    """
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.annotation is not triton.language.constexpr]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


def share(on_a_gpu: int, total: int, *, most: int = 256) -> int:
    """How much of `total` a program takes. The interpreter's time goes by their number, so there it takes more.

    Inputs as small as the trials are still cut exactly as on a GPU.
    """
    if not _IS_INTERPRETED or total <= 3 * on_a_gpu:
        return on_a_gpu
    return min(int(triton.next_power_of_2(total)), most * on_a_gpu)


def launch(kernel: Any, programs: int, first: Tensor, *arguments: Tensor | int, **constants: Any) -> None:
    # Triton launches on the thread's current device, wherever the tensors are.
    with _turn, torch.cuda.device_of(first):
        kernel[(programs,)](first, *arguments, **constants)
