"""The table of kernels, and what a kernel is told about its call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.spec import Spec
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.sparse.tensor import Value

F = TypeVar("F", bound=Callable[..., Any])


class Budget(Protocol):
    def reserve(self, nbytes: int) -> None:
        """Claims memory whose size only the data shows, before it is allocated."""

    def check(self) -> None:
        """Raises if the caller has gone, or its time is up."""


class Context(NamedTuple):
    operands: tuple[Spec, ...]
    result: Spec
    budget: Budget
    expectations: Expectations
    # The op runs only to be differentiated, so a product may skip computing what nobody will read.
    graph_only: bool
    # Where a result without operands is to be made.
    device: torch.device
    # The specs of all results, of which `result` is the first.
    results: tuple[Spec, ...]
    # The memory of an operand that nothing else can reach, just like the result. An elementwise kernel may pass it
    # as `out=` to its last torch call.
    out: Tensor | None = None


@dataclass
class Kernel:
    forward: Callable[..., Value | tuple[Value, ...]]
    promotes: bool
    workspace: float
    extra_bytes: Callable[[Step], int] | None
    backward: Callable[..., tuple[Tensor | None, ...]] | None = None


KERNELS: dict[str, Kernel] = {}


def kernel(
    *names: str, promotes: bool = True, workspace: float = 1, extra_bytes: Callable[[Step], int] | None = None
) -> Callable[[F], F]:
    """Registers `forward(context, *operands, **params)`. Its results are cast to the rule's types.

    With `promotes`, operands arrive in the result's working type. Admission allows for `workspace`
    times the size of the operands and results in temporaries, and for `extra_bytes` on top.
    """

    def register(forward: F) -> F:
        for name in names:
            KERNELS[name] = Kernel(forward, promotes, workspace, extra_bytes)
        return forward

    return register


def backward_of(name: str) -> Callable[[F], F]:
    """Registers `backward(context, cotangent, *operands, *saved, **params)`, which gives each operand's gradient.

    It spares a lone op from running forward again, and must itself be made of differentiable ops.
    """

    def register(backward: F) -> F:
        KERNELS[name].backward = backward
        return backward

    return register
