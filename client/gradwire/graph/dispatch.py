"""Sends an op to the server at once, or records it in the trace under way."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gradwire.containers import SparseContainer
from gradwire.graph import tracing
from gradwire.graph.exchange import exchange
from gradwire.graph.tracing import Placeholder, Trace
from gradwire.local import convert, trees
from gradwire.local.operand import Operand, joint_kind
from gradwire.local.torch_modes import not_compiled
from gradwire.transport.connection import Connection
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Apply, Program, program_of
from gradwire_protos.ops import OPS, Op


@cache
def _autograd() -> ModuleType:
    from gradwire.frontends.torch import autograd

    return autograd


class Dispatcher:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def trace(self) -> Trace | None:
        trace = tracing.current.get()
        return trace if trace and trace.dispatcher is self else None

    @not_compiled
    def apply(self, name: str, *arguments: Any, **given: Any) -> Any:
        """The op's result, or a tuple if it has several."""
        op, trace = OPS[name], self.trace()
        if trace is None and (given.get("union") or any(map(_needs_program, arguments))):
            return self.call_fused(lambda: self.apply(name, *arguments, **given), (), {})
        operands = _read_operands(op, arguments, trace.lift if trace else convert.to_operand)
        specs = [x._spec for x in operands] if trace else [x.spec for x in operands]
        if name == "matmul" and any(spec.is_sparse for spec in specs):
            op = OPS["sparse.mm"]
        if name == "sparse.values" and specs[0].is_sparse:
            given = {"count": _count_distinct(operands[0]._counted if trace else operands[0].pattern)}
        try:
            params = op.bind(given)
        except InvalidArgument as error:
            raise InvalidArgument(op.explain(error, specs)) from None
        results = trace.apply(op, operands, params) if trace else self._apply_now(op, operands, params)
        return results[0] if len(results) == 1 else tuple(results)

    def _apply_now(self, op: Op, operands: Sequence[Operand], params: Params) -> list[Any]:
        kind = joint_kind([operand.kind for operand in operands])
        program = program_of(Apply(op, tuple(range(len(operands))), params, kind.device is None))
        return [convert.to_caller(result, kind) for result in self._run(program, operands, kind.device)]

    def _run(self, program: Program, operands: Sequence[Operand], device: str | None) -> list[Operand]:
        if device is None:
            return exchange(self.connection, program, operands, None)
        results: list[Operand] = _autograd().run(self.connection, program, operands, device)
        return results

    @not_compiled
    def call_fused(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.trace():
            return function(*args, **kwargs)
        with Trace(self).active() as trace:
            args, kwargs = lift_arguments(trace, (tuple(args), kwargs))
            returned, outputs = lift_outputs(trace, function(*args, **kwargs))
        program, inputs = trace.finish(outputs)
        operands = [each.operand for each in inputs if each.operand]
        device = joint_kind(operand.kind for operand in operands).device
        return fill_outputs(returned, outputs, self._run(program, operands, device), device)


def lift_arguments(trace: Trace, tree: Any) -> Any:
    """Tensors become placeholders. Numbers, strings and the rest stay, so that the function can branch on them."""
    return trees.map_leaves(lambda x: trace.lift(x) if convert.is_tensor(x) else x, tree)


def lift_outputs(trace: Trace, returned: Any) -> tuple[Any, list[Placeholder]]:
    """What a function returned with placeholders for its tensors, and those placeholders, each once."""
    returned = lift_arguments(trace, returned)
    outputs = {id(leaf): leaf for leaf in trees.leaves(returned) if isinstance(leaf, Placeholder)}
    if not outputs:
        raise InvalidArgument(f"a traced function must return a tensor or a tuple of them, but returned {returned!r}")
    return returned, list(outputs.values())


def fill_outputs(returned: Any, outputs: Sequence[Placeholder], results: Sequence[Operand], device: str | None) -> Any:
    found = {
        id(output): convert.to_caller(result, output._kind._replace(device=device))
        for output, result in zip(outputs, results, strict=False)
    }
    return trees.map_leaves(lambda leaf: found.get(id(leaf), leaf), returned)


def _needs_program(argument: Any) -> bool:
    return isinstance(argument, SparseContainer) and argument._is_symbolic()


def _read_operands(op: Op, arguments: Sequence[Any], read: Callable[[Any], Any]) -> list[Any]:
    takes_numbers = op.numbers and not all(isinstance(x, Number | np.generic) for x in arguments)
    operands = []
    for position, argument in enumerate(arguments):
        try:
            if takes_numbers and isinstance(argument, Number | np.number | np.bool_):
                number: Any = argument.item() if isinstance(argument, np.generic) else argument
                argument = convert.number_operand(number)
            operands.append(read(argument))
        except InvalidArgument as error:
            raise type(error)(f"{op.name}: {op.operand_name(position)}: {error}") from None
    return operands


def _count_distinct(pattern: Any) -> int:
    if pattern is None:
        raise InvalidArgument(
            "sparse.values: only the server will know how many entries x has, so the result would have no shape; "
            "return x from the traced function and take its values there, or use sum or norm"
        )
    return int(pattern.count_distinct())
