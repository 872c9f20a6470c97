"""Reads what a caller hands to a pullback: for each floating result that was given one, its cotangent."""

from collections.abc import Iterator, Sequence
from typing import Any

from gradwire.graph.recorder import Recorder
from gradwire.graph.refs import Ref
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, matching, numpy_library, readers, trees
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire.transforms.dispatch import Outputs
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Spec


def _pairs(returned: Any, cotangent: Any) -> Iterator[tuple[Symbolic, Any]]:
    if cotangent is None:
        return
    if isinstance(returned, Symbolic):
        yield returned, cotangent
    elif any(isinstance(leaf, Symbolic) for leaf in trees.leaves(returned)):
        expected, given = trees.branches(returned) or {}, trees.branches(cotangent) or {}
        if expected.keys() != given.keys():
            raise InvalidArgument(f"pullback: expected a cotangent or None for each of {returned!r}")
        for key, branch in expected.items():
            yield from _pairs(branch, given[key])


def _given(outputs: Outputs, cotangent: Any) -> Iterator[tuple[int, Any]]:
    """A result that was returned twice may come twice."""
    positions = {id(output): position for position, output in enumerate(outputs.placeholders)}
    for output, given in _pairs(outputs.returned, cotangent):
        if output._spec.dtype.is_inexact:
            yield positions[id(output)], given


def _check(given: Spec, result: Spec) -> None:
    if given.shape != result.shape or (given.dtype.is_complex and not result.dtype.is_complex):
        raise InvalidArgument(f"pullback: the cotangent is {given}, but its result is {result}")


def recorded(recorder: Recorder, outputs: Outputs, cotangent: Any) -> dict[int, Ref]:
    found: dict[int, Ref] = {}
    for position, given in _given(outputs, cotangent):
        ref, result = recorder.lift(given)._ref(), outputs.refs[position].value.spec
        _check(ref.value.spec, result)
        if ref.value.spec.dtype is not result.dtype:
            ref = recorder.op("to", ref, dtype=result.dtype)
        if result.is_sparse and not ref.value.spec.is_sparse:
            # The server would take a dense cotangent for one value for each entry.
            ref = recorder.op("to_sparse", ref)
        found[position] = recorder.op("add", found[position], ref) if position in found else ref
    return found


def local(outputs: Outputs, results: Sequence[Operand], cotangent: Any, home: Home) -> dict[int, Any]:
    """For a sparse result, the cotangent of its values."""
    found: dict[int, Any] = {}
    for position, given in _given(outputs, cotangent):
        dtype = results[position].spec.dtype
        values = _values_for(results[position], readers.to_operand(given))
        if position in found:
            first, second = (home.copy_of(dense.to_host(each), dtype) for each in (found[position], values))
            values = first + second
        found[position] = values
    return found


def _values_for(result: Operand, source: Operand) -> Any:
    _check(source.spec, result.spec)
    if source.is_pin:
        source = source.with_values(numpy_library.HOME.from_host(source.values, source.spec.dtype))
    values = matching.dense_form(source) if result.pattern is None else matching.values_at(source, result.pattern)
    return readers.library_of(values).cast(values, result.spec.dtype)
