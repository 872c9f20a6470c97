"""Constants that stay on the server."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from gradwire.api.operators import Operators
from gradwire.calls.exchange import exchange
from gradwire.containers import SparseContainer
from gradwire.frontends.numpy import matrices, operators
from gradwire.frontends.numpy.array import LinearOperator
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.primitives import NUMBERS, lifted
from gradwire.frontends.numpy.ufuncs.lowerings import OPERATOR_UFUNCS
from gradwire.graph.refs import Cell, Ref, current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.values import Value
from gradwire.local import dense, numpy_library, readers
from gradwire.local.operand import Kind, Operand
from gradwire.local.torch_modes import not_compiled
from gradwire.transforms.dispatch import Dispatcher, runtime_of
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import OPS

# NumPy's ufunc for the op of each operator.
_UFUNCS = {op: getattr(np, name) for name, op in OPERATOR_UFUNCS.items()} | dict.fromkeys(("pow", "power"), np.power)


class Pin(Operators, LinearOperator):
    """A constant that stays on the server, made by `Client.pin`. Pass it to any op in place of the tensor.

    The client keeps a snapshot of the tensor, and uploads it again if the server has lost its copy.
    """

    _is_constant = True

    @not_compiled
    def __init__(self, dispatcher: Dispatcher, x: Any) -> None:
        if getattr(x.values if isinstance(x, SparseContainer) else x, "requires_grad", False):
            raise InvalidArgument("pin: x requires grad, but a pin is a constant; pin x.detach() instead")
        given = readers.to_operand(x)
        handle = dispatcher.connection.new_handle()
        operand = Operand(given.spec, dense.snapshot(given.values), given.kind, given.pattern, handle, True, {})
        self._hold(dispatcher, given.spec, given.kind, operand)
        exchange(dispatcher.connection, Program(1, (), ()), [operand], numpy_library.HOME)

    def _hold(self, dispatcher: Dispatcher, spec: Spec, kind: Kind, operand: Operand | None) -> None:
        self._dispatcher, self._kind, self._operand = dispatcher, kind, operand
        # The ref belongs to no graph, so each trace or runtime that meets the pin reads it like a local tensor.
        self._cell = Cell(Ref(Value(spec), None))  # type: ignore[arg-type]

    def release(self) -> None:
        """Frees the server's copy now. Calls made earlier can still be differentiated."""
        operand, self._operand = self._operand, None
        if operand and operand.handle:
            operand.handle.release()
            operand.handle = None
            self._dispatcher.connection.send_releases()

    def _apply(self, name: str, *operands: Any, **given: Any) -> Any:
        if name in _UFUNCS and self._needs_numpy(name, operands):
            return self._as_numpy(lambda: operators.operate(_UFUNCS[name], *operands, *given.values()), operands)
        if name in ("sum", "mean") and classes.is_matrix(self):
            return self._as_numpy(lambda: getattr(lifted(self)[0], name)(given["dim"]))
        # A copied pin has a copy of its client, which need not know of the trace.
        trace = current_trace.get()
        result = trace.apply(OPS[name], operands, given) if trace else self._dispatcher.apply(name, *operands, **given)
        if not classes.is_dense_matrix(self) or result.ndim != 2:
            return result
        return matrices.as_matrix(result) if isinstance(result, Symbolic) else result.view(np.matrix)

    def _needs_numpy(self, name: str, operands: Sequence[Any]) -> bool:
        """Whether the plain op, which is faster, might differ from NumPy's or SciPy's operator on these operands."""
        arrays = [x for x in operands if type(x) not in NUMBERS]
        homes = [x._kind.home.library if isinstance(x, Symbolic) else readers.library_of(x) for x in arrays]
        if set(homes) != {numpy_library.LIBRARY} or any(isinstance(x, SparseContainer) for x in arrays):
            return False
        special = [x for x in arrays if not classes.is_plain(x)]
        is_product_with_dense = name == "matmul" and len(special) == 1 and classes.is_scipy(special[0])
        has_one_type = len({getattr(x, "dtype", None) for x in arrays}) == 1
        has_float = self._spec.dtype.is_inexact or len(arrays) > 1
        return not (has_one_type and has_float and "pow" not in name and (not special or is_product_with_dense))

    def _as_numpy(self, steps: Callable[[], Any], operands: Sequence[Any] = ()) -> Any:
        is_recorded = current_trace.get() or runtime_of(operands)
        return steps() if is_recorded else self._dispatcher.call_fused(steps, (), {})

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        matrices.check_unambiguous(ufunc, method, operands, options)
        return super().__array_ufunc__(ufunc, method, *operands, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_":
            raise AttributeError(f"a pin is a constant, so its {name} cannot be assigned; pin the changed tensor")
        object.__setattr__(self, name, value)

    def transpose(self, dim0: int, dim1: int) -> Any:
        """For a dense NumPy matrix the arguments are the new order of the dims. Otherwise the two dims are swapped."""
        if self._kind.home.library is numpy_library.LIBRARY and self.ndim == 2 and not self._spec.is_sparse:
            return self.permute(dim0, dim1)
        return super().transpose(dim0, dim1)

    def _view(self, name: str, **given: Any) -> Any:
        """A pin cannot be written to, so it needs no views: this gives a new tensor."""
        return self._apply(name, self, **given)

    def _reshape(self, shape: Any) -> Any:
        return self._view("reshape", shape=shape)

    def __getitem__(self, key: Any) -> Any:
        if classes.is_dense_matrix(self):
            return self._as_numpy(lambda: lifted(self)[0][key])
        # Outside a trace, the slice is already a local tensor.
        sliced, shape = self._slice(key)
        return sliced if shape is None else sliced.reshape(shape)

    def _to_operand(self) -> Operand:
        if self._operand is None:
            raise InvalidArgument(f"this pin ({self._spec}) has been released")
        return self._operand

    def _refuse(self, use: str, function: str = "") -> NoReturn:
        raise NotLocal(
            f"a pin lives on the server, so it cannot be {use}; use a remote op, or the tensor that was pinned"
        )
