"""JAX's tracers. A program that takes one becomes a step of whatever JAX is tracing."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from gradwire.frontends.jax import primitive
from gradwire.frontends.jax.arrays import JaxLibrary
from gradwire.frontends.jax.calls import Call
from gradwire.frontends.jax.patterns import result_patterns
from gradwire.local import dense, matching, numpy_library, readers
from gradwire.local.library import Home
from gradwire.local.operand import Kind, Operand
from gradwire.local.pattern import Pattern
from gradwire.transforms.named_ops import NamedOp, add_op, add_program, numbered
from gradwire.transport.connection import Connection
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Layout

# A smaller constant is cheaper to send again than to keep.
_KEPT_FROM_BYTES = 16 << 10


def _refuse(*_: object) -> NoReturn:
    raise InvalidArgument(
        "a JAX tracer has no data, so it cannot be put, pinned, given to remote.vjp or mixed with values on the "
        "server; it can be an operand of remote ops and fused functions, beside NumPy arrays and pins"
    )


def _as_constant(connection: Connection, operand: Operand) -> Operand:
    """A snapshot, since JAX may run the call much later. The server keeps a large one for as long as JAX does."""
    if operand.is_pin or operand.spec.layout is Layout.SCALAR:
        return operand
    nbytes = sum(part.nbytes for part in (operand.values, *operand.index))
    is_kept = nbytes >= _KEPT_FROM_BYTES and connection.target.balance == "sticky"
    return operand.with_values(dense.snapshot(operand.values), connection.new_handle() if is_kept else None)


def _coalesced(operand: Operand) -> Operand:
    """Sorted and without repeats, so that its values can be swapped for others, and its gradient has their length."""
    if operand.pattern is None:
        return operand
    pattern = operand.pattern.canonical().pattern
    return matching.on_pattern(operand, pattern, matching.values_at(operand, pattern))


def _returning_values(program: Program, patterns: Sequence[Pattern | None]) -> Program:
    """The same, with each sparse output's values in its place."""
    if all(pattern is None for pattern in patterns):
        return program
    ops: list[NamedOp] = []
    outputs: list[Hashable] = [
        output if pattern is None else add_op(ops, "sparse.values", output, count=len(pattern))
        for output, pattern in zip(add_program(ops, program, range(program.arity)), patterns, strict=True)
    ]
    return numbered(range(program.arity), ops, outputs)


def run(connection: Connection, program: Program, operands: Sequence[Operand], home: Home) -> list[Operand]:
    libraries = [readers.library_of(operand.values) for operand in operands]
    if not all(isinstance(library, numpy_library.NumPyLibrary) for library in libraries):
        raise InvalidArgument(
            "a JAX tracer does not mix with torch tensors, since neither library would see the other's gradients; "
            "pass a NumPy array, or a pin, in place of the tensor"
        )
    slots = [position for position, library in enumerate(libraries) if library.is_traced]
    given = [_coalesced(x) if at in slots else _as_constant(connection, x) for at, x in enumerate(operands)]
    specs = plan(program, [operand.spec for operand in given]).outputs
    patterns = result_patterns(connection, program, given)
    without_tracers = [x.with_values(None) if at in slots else x for at, x in enumerate(given)]
    call = Call(connection, _returning_values(program, patterns), without_tracers, slots)
    results = primitive.bind(call, [given[slot].values for slot in slots])
    return [
        Operand(spec if pattern is None else spec._replace(nnz=len(pattern)), values, pattern=pattern)
        for spec, values, pattern in zip(specs, results, patterns, strict=True)
    ]


class TracerLibrary(JaxLibrary):
    # Above torch's, so that `run` is what meets a mixture.
    rank = 3
    is_traced = True
    run_recorded = staticmethod(run)

    def to_host(self, values: Any) -> Array:
        _refuse()

    def add_up(self, values: Any, rows: Array, count: int) -> Any:
        # A long sum in half precision stops growing.
        is_half = jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize < 4
        terms = values.astype(jnp.float32) if is_half else values
        if count > np.iinfo(jax.dtypes.canonicalize_dtype(rows.dtype)).max:
            raise InvalidArgument(f"{count} positions cannot be counted in 32 bits; set jax_enable_x64")
        return jnp.zeros((count, *terms.shape[1:]), terms.dtype).at[rows].add(terms).astype(values.dtype)

    def fingerprint(self, values: Any) -> int:
        return id(values)


LIBRARY = TracerLibrary()
_KIND = Kind(Home(LIBRARY))


def _to_argument(x: Any) -> Operand:
    return Operand(readers.dense_spec(numpy_library.dtype_of(x.dtype), x.shape), x, _KIND)


READER = readers.Reader(_refuse, id, LIBRARY, to_argument=_to_argument)
