"""Reads what a caller hands to a pullback: for each floating result that was given one, its cotangent."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

from gradwire.graph.refs import Graph, Ref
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


def by_result(outputs: Outputs, cotangent: Any) -> dict[int, list[Any]]:
    """By the result's position. One that was returned twice may have two."""
    positions = {id(output): position for position, output in enumerate(outputs.placeholders)}
    found: dict[int, list[Any]] = {}
    for output, given in _pairs(outputs.returned, cotangent):
        if output._spec.dtype.is_inexact:
            found.setdefault(positions[id(output)], []).append(given)
    return found


def _check(given: Spec, result: Spec) -> None:
    if given.shape != result.shape or (given.dtype.is_complex and not result.dtype.is_complex):
        raise InvalidArgument(f"pullback: the cotangent is {given}, but its result is {result}")


def recorded(graph: Graph, result: Spec, given: Sequence[Any]) -> Ref:
    terms: list[Ref] = []
    for each in given:
        ref = graph.lift(each)._ref()
        _check(ref.value.spec, result)
        ref = ref if ref.value.spec.dtype is result.dtype else graph.op("to", ref, dtype=result.dtype)
        # The server would take a dense cotangent for one value for each entry.
        terms.append(graph.op("to_sparse", ref) if result.is_sparse and not ref.value.spec.is_sparse else ref)
    return reduce(partial(graph.op, "add"), terms)


def local(result: Operand, given: Sequence[Any], home: Home) -> Any:
    """For a sparse result, the cotangent of its values."""
    terms = [_values_for(result, readers.to_operand(each)) for each in given]
    return reduce(add, [home.copy_of(dense.to_host(x), result.spec.dtype) for x in terms] if terms[1:] else terms)


def _values_for(result: Operand, source: Operand) -> Any:
    _check(source.spec, result.spec)
    if source.is_pin:
        source = source.with_values(numpy_library.HOME.from_host(source.values, source.spec.dtype))
    values = matching.dense_form(source) if result.pattern is None else matching.values_at(source, result.pattern)
    return readers.library_of(values).cast(values, result.spec.dtype)
