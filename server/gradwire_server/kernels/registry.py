"""The table of kernels, and what a kernel is told about its call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from gradwire_protos.ir.program import Apply, Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.kernels.usage import UNMEASURED, Usage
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
    usage: Usage
    backward: Callable[..., tuple[Tensor | None, ...]] | None = None


KERNELS: dict[str, Kernel] = {}


def kernel(*names: str, promotes: bool = True, usage: Usage = UNMEASURED) -> Callable[[F], F]:
    """Registers `forward(context, *operands, **params)`. Its results are cast to the rule's types.

    With `promotes`, operands arrive in the result's working type. Admission relies on `usage` for its memory.
    """

    def register(forward: F) -> F:
        for name in names:
            KERNELS[name] = Kernel(forward, promotes, usage)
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


def lone_op(node: Vjp) -> Apply | None:
    """The one op that is differentiated, if nobody asked for its results."""
    sole = node.program.sole_node()
    return sole if isinstance(sole, Apply) and not node.with_outputs else None


def has_rule(node: Vjp) -> bool:
    """Whether a function from `backward_of` gives its gradients."""
    sole = lone_op(node)
    return bool(sole and KERNELS[sole.name].backward and node.saved == sole.op.saves and node.seeded == (0,))
