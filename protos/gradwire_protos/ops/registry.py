"""The table of ops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Layout, Spec, check_spec
from gradwire_protos.v1.program_pb2 import Node
from gradwire_protos.wire.signatures import Params, Signature

Rule = Callable[..., Spec | tuple[Spec, ...]]
R = TypeVar("R", bound=Rule)
# For each operand, those whose values its gradient reads. Patterns are always at hand.
Reads = Mapping[int, tuple[int, ...]]

LINEAR: Reads = {}
BILINEAR: Reads = {0: (1,), 1: (0,)}


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    field: str
    signature: Signature
    rule: Rule
    reads: Reads | None
    saves: tuple[int, ...]
    saving_params: Mapping[str, Any]
    takes_numbers: bool
    takes_sparse: bool

    @property
    def defaults(self) -> Mapping[str, Any]:
        return self.rule.__kwdefaults__ or {}

    def infer(self, operands: Sequence[Spec], params: Params, prefer_double: bool) -> tuple[Spec, ...]:
        try:
            for position, spec in enumerate(operands):
                if spec.layout is Layout.SCALAR and not self.takes_numbers:
                    raise InvalidArgument(f"{self.signature.operand_name(position)} must be a tensor")
                if not self.takes_sparse and spec.is_sparse:
                    name = self.signature.operand_name(position)
                    raise InvalidArgument(f"{name} must be dense; to_dense converts it")
            results = self.rule(*operands, **params)
            results = (results,) if isinstance(results, Spec) else results
            return tuple([_settle(spec, prefer_double) for spec in results])
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(self.explain(error, operands)) from None

    def explain(self, error: Exception, operands: Sequence[Spec]) -> str:
        found = ", ".join(f"{self.signature.operand_name(i)} is {spec}" for i, spec in enumerate(operands[:8]))
        return f"{self.name}: {error} ({found})"


def _settle(spec: Spec, prefer_double: bool) -> Spec:
    if spec.dtype in dtypes.DEFAULTS:
        spec = spec.with_dtype(dtypes.DEFAULTS[spec.dtype][prefer_double])
    return check_spec(spec._replace(listed=False) if spec.listed else spec)


OPS: dict[str, Op] = {}


def rule(
    *names: str,
    reads: Reads | None = None,
    saves: tuple[int, ...] = (),
    saving_params: Mapping[str, Any] | None = None,
    numbers: bool = False,
    sparse: bool = True,
) -> Callable[[R], R]:
    """Registers a shape rule, whose keyword defaults are the op's defaults.

    `reads` left out means that backward reads every operand. `saves` lists the results that backward
    takes too, and `saving_params` what makes forward give them. `numbers` and `sparse` say whether
    an operand may be a Python number, or sparse.
    """

    def register(function: R) -> R:
        for name in names:
            field = name.replace(".", "_")
            message = Node.DESCRIPTOR.fields_by_name[field].message_type
            assert message is not None
            signature = Signature(message.fields)
            OPS[name] = Op(name, field, signature, function, reads, saves, saving_params or {}, numbers, sparse)
        return function

    return register
