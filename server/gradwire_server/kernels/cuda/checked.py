"""Kernels that serve only after they have agreed with the plain version, on the device at hand."""

import importlib
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import structlog
import torch

from gradwire_server.out_of_memory import is_out_of_memory

R = TypeVar("R")

log = structlog.get_logger()


class HandWritten(Protocol):
    """What the module of a kernel offers. A variant is all that decides which binary a call runs."""

    # The variant that is tried when the server starts.
    FIRST: Hashable

    def run(self, *arguments: Any) -> Any: ...

    def variant_of(self, *arguments: Any) -> Hashable: ...

    def trials(self, variant: Any, device: torch.device) -> Sequence[tuple[Any, ...]]:
        """Arguments that try this variant hard."""

    def agree(self, found: Any, expected: Any) -> bool: ...


class Checked(Generic[R]):
    """There are hundreds of variants, so each is built and compared just before its first use.

    One failure retires the whole kernel in favour of `plain`.
    """

    def __init__(self, name: str, module: str, plain: Callable[..., R], device: torch.device) -> None:
        self.name = name
        self.fault: str | None = None
        self._plain = plain
        self._device = device
        self._passed: set[Hashable] = set()
        self._lock = threading.Lock()
        try:
            self._kernel: HandWritten = importlib.import_module(module)
        except Exception as error:
            self._retire(f"it cannot be loaded: {error}")
        else:
            self._try(self._kernel.FIRST)

    def __call__(self, *arguments: Any) -> R:
        is_served = not self.fault and self.passes(self._kernel.variant_of(*arguments))
        result: R = (self._kernel.run if is_served else self._plain)(*arguments)
        return result

    def passes(self, variant: Hashable) -> bool:
        """Whether the variant has agreed, now or before."""
        if not self.fault and variant not in self._passed:
            with self._lock:
                if not self.fault and variant not in self._passed:
                    self._try(variant)
        return variant in self._passed

    def _try(self, variant: Hashable) -> None:
        kernel = self._kernel
        try:
            trials = kernel.trials(variant, self._device)
            assert {kernel.variant_of(*trial) for trial in trials} == {variant}, "its trials are of another variant"
            agrees = all(kernel.agree(kernel.run(*trial), self._plain(*trial)) for trial in trials)
        except Exception as error:
            # A full device says nothing about the kernel. The call is tried again with room, and so is this.
            if self._passed and is_out_of_memory(error):
                raise
            self._retire(f"it cannot be built or run for {variant}: {type(error).__name__}: {error}")
        else:
            if agrees:
                self._passed.add(variant)
            else:
                self._retire(f"it differs from the plain version for {variant}")

    def _retire(self, fault: str) -> None:
        self.fault = fault
        log.warning("kernel_replaced_by_plain", kernel=self.name, because=fault)

    def state(self, in_use: str = "triton") -> str:
        return f"plain, because {self.fault.splitlines()[0][:200]}" if self.fault else in_use
