"""torch's thread-local modes, which a remote call must follow or step out of. Nothing here imports torch."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def is_recording_gradients() -> bool:
    torch = sys.modules.get("torch")
    return torch is None or bool(torch.is_grad_enabled())


def is_within_custom_function() -> bool:
    """`Function.forward` runs without gradients, as `no_grad` does, but it turns forward mode off too."""
    torch = sys.modules.get("torch")
    return torch is not None and not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def is_in_backward() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch._C._current_graph_task_id() != -1


def recording_gradients(is_on: bool) -> AbstractContextManager[Any]:
    if is_on == is_recording_gradients():
        return nullcontext()
    context: AbstractContextManager[Any] = sys.modules["torch"].set_grad_enabled(is_on)
    return context


def default_modes() -> AbstractContextManager[Any]:
    """Undoes an enclosing `no_grad`, `inference_mode` or custom Function."""
    if is_recording_gradients() and not is_within_custom_function():
        return nullcontext()
    context: AbstractContextManager[Any] = sys.modules["torch"].inference_mode(False)
    return context


def not_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a call a graph break for `torch.compile`, which would otherwise rewrite our NumPy code as torch's."""
    shielded: Callable[P, R] | None = None

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal shielded
        # The compiler takes seconds to import, and cannot be at work until it has been.
        if shielded is None and "torch._dynamo" in sys.modules:
            shielded = sys.modules["torch"].compiler.disable(function)
        return (shielded or function)(*args, **kwargs)

    return call
