"""Whether float32 products on a GPU may round their factors to TF32.

torch reads that from flags of the whole process. So steps that want the same run side by side, and others take turns.
"""

import threading

import torch

_changed = threading.Condition()
# Held by the step that waits for a change, so that later steps cannot keep it waiting for ever.
_turnstile = threading.Lock()
_is_allowed: bool | None = None
_steps_inside = 0


def enter(is_allowed: bool) -> None:
    global _is_allowed, _steps_inside
    with _turnstile, _changed:
        if is_allowed is not _is_allowed:
            _changed.wait_for(lambda: not _steps_inside)
            for flags in (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn):  # type: ignore[attr-defined]
                flags.fp32_precision = "tf32" if is_allowed else "ieee"  # type: ignore[union-attr]
            _is_allowed = is_allowed
        _steps_inside += 1


def leave() -> None:
    global _steps_inside
    with _changed:
        _steps_inside -= 1
        if not _steps_inside:
            _changed.notify()
