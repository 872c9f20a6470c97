"""The table of kernels, and what a kernel is told about its call."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from gradwire_protos.errors import Error
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply, Vjp
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_server import backend, constants
from gradwire_server.kernels.expectations import Expectations
from gradwire_server.kernels.usage import UNMEASURED, Sizes, Usage
from gradwire_server.sparse.tensor import Value
from gradwire_server.torch_types import TORCH, cast, working_type

F = TypeVar("F", bound=Callable[..., Any])


class Budget(Protocol):
    """What the server lets a running call ask of it."""

    def reserve(self, nbytes: int) -> None:
        """Claims memory whose size only the data shows, before it is allocated."""

    def check(self) -> None:
        """Raises if the caller has gone, or its time is up."""

    def reserve_beside_gpu(self, nbytes: int) -> None:
        """Grows what the call holds of the host's memory, besides its tensors in transit, to so much."""

    def recall(self, key: bytes) -> Tensor | None:
        """What `remember` was given for this caller, if the cache still has it, perhaps in the host's memory."""

    def remember(self, key: bytes, set_up: Tensor) -> None:
        """Leaves a solver's set-up in the cache, which may drop it at any time."""


class KernelCall(Budget, Protocol):
    """One run of a plan, as its kernels see it."""

    device: torch.device
    expectations: Expectations

    def holding(self, nbytes: int) -> AbstractContextManager[None]:
        """As `reserve`, for temporaries of the block."""

    def holding_on_host(self) -> AbstractContextManager[Callable[[int], None]]:
        """The same for the host's memory. It gives a function that grows the amount to its argument."""


class Context(NamedTuple):
    operands: tuple[Spec, ...]
    result: Spec
    # The specs of all results, of which `result` is the first.
    results: tuple[Spec, ...]
    # The type to compute in.
    dtype: torch.dtype
    # The op runs only to be differentiated, so a product may skip computing what nobody will read.
    graph_only: bool
    # For a backward rule, the positions of the operands whose gradients are needed.
    wanted: tuple[int, ...]
    # Names this step in an error that is found after it has ended.
    explain: Callable[[Error], Error]
    budget: KernelCall
    # The memory of an operand that nothing else can reach, just like the result. An elementwise kernel may pass it
    # as `out=` to its last torch call.
    out: Tensor | None = None
    # Of the operands that the kernel `updates`, the positions of those that it may overwrite.
    donated: frozenset[int] = frozenset()

    @property
    def device(self) -> torch.device:
        return self.budget.device

    @property
    def expectations(self) -> Expectations:
        return self.budget.expectations.explained_by(self.explain)

    def tensor(self, x: Tensor | Number, dtype: torch.dtype) -> Tensor:
        """An operand as a tensor of this type. A number costs no launch."""
        return cast(x, dtype) if isinstance(x, Tensor) else constants.on_device(x, dtype, self.device)

    def writable(self, x: Tensor) -> Tensor:
        """For a kernel that `patches`: its first operand if that is donated, or a copy with the same strides."""
        return x if self.out is x else x.clone()


class Halves(Enum):
    """When a kernel on CUDA takes float16 and bfloat16 as they are. Otherwise it computes in float32."""

    NEVER = auto()
    # torch's function works in float32 and rounds once, but its gradient's formula would round at each step.
    FORWARD = auto()
    ALWAYS = auto()


@dataclass
class Kernel:
    forward: Callable[..., Value | tuple[Value, ...]]
    # Whether operands arrive in the type to compute in.
    promotes: bool = True
    # Admission relies on this for the kernel's memory.
    usage: Usage = UNMEASURED
    halves: Halves = Halves.NEVER
    # Whether a number arrives as one, and not as a tensor without dims.
    takes_numbers: bool = False
    # Whether it calls cuBLAS's matrix products or cuDNN, which obey torch's flags for TF32.
    multiplies: bool = False
    # Whether its result is its first operand with some elements changed. It then starts from `Context.writable`.
    patches: bool = False
    # From the attributes and the number of operands, the positions of those whose new values are among the results.
    updates: Callable[[Params, int], Iterable[int]] | None = None
    # Whether, at these sizes, its result is sure to be `Context.out`, or each of `Context.donated` the result at the
    # same position. Admission then counts no memory for it.
    in_place: Callable[[Sizes], bool] | None = None
    # Whether it works value by value in one call to torch, whose first operand is its own first.
    keeps_order: bool = False
    # Whether it reserves only for making its results. Otherwise its gradient may count on that memory too.
    claims_for_results: bool = False
    backward: Callable[..., tuple[Tensor | None, ...]] | None = None
    is_backward_fused: bool = False


KERNELS: dict[str, Kernel] = {}


def kernel(*names: str, **facts: Any) -> Callable[[F], F]:
    """Registers `forward(context, *operands, **params)`, whose results are cast to the rule's types.

    `facts` are fields of `Kernel`.
    """

    def register(forward: F) -> F:
        for name in names:
            KERNELS[name] = Kernel(forward, **facts)
        return forward

    return register


def backward_of(name: str, *, is_fused: bool = False) -> Callable[[F], F]:
    """Registers `backward(context, cotangent, *operands, *saved, **params)`, which gives each operand's gradient.

    It spares a lone op from running forward again, and must be made of differentiable ops, unless it `is_fused`.
    Higher derivatives then come from autograd over `forward`.
    """

    def register(backward: F) -> F:
        KERNELS[name].backward, KERNELS[name].is_backward_fused = backward, is_fused
        return backward

    return register


def computing_type(step: Step, is_differentiated: bool) -> torch.dtype:
    assert isinstance(step.node, Apply)
    own, dtype = KERNELS[step.node.name], step.results[0].dtype
    allowed = own.halves is Halves.ALWAYS or (own.halves is Halves.FORWARD and not is_differentiated)
    if allowed and dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) and backend.active().is_cuda:
        # An operand of another type would be rounded before it is used, and not only the result.
        converts = own.promotes or step.node.op.mixes is Mixing.NOTHING
        tensors = [x for x in step.operands if x.layout is not Layout.SCALAR and x.dtype is not dtypes.BOOL]
        is_dense = not any(x.is_sparse for x in step.operands)
        if is_dense and (not converts or all(x.dtype is dtype for x in tensors)):
            return TORCH[dtype]
    return working_type(TORCH[dtype])


def lone_op(node: Vjp) -> Apply | None:
    """The one op that is differentiated, if nobody asked for its results."""
    sole = node.program.sole_node()
    return sole if isinstance(sole, Apply) and not node.with_outputs else None


def has_rule(node: Vjp, *, is_nested: bool = False) -> bool:
    """Whether a function from `backward_of` gives its gradients. Those of a nested Vjp are differentiated in turn."""
    sole = lone_op(node)
    if not sole or node.saved != sole.op.saves or node.seeded != (0,):
        return False
    own = KERNELS[sole.name]
    return own.backward is not None and not (is_nested and own.is_backward_fused)
