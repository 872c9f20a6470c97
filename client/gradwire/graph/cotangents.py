"""Reads what a caller hands to a pullback."""

from collections.abc import Iterator, Sequence
from typing import Any

from gradwire.frontends.numpy import numpy_dense
from gradwire.graph.tracing import Placeholder
from gradwire.local import convert, dense, matching
from gradwire.local.operand import Operand, is_torch
from gradwire_protos.errors import InvalidArgument


def _pairs(returned: Any, cotangent: Any) -> Iterator[tuple[Placeholder, Any]]:
    if cotangent is None:
        return
    if isinstance(returned, Placeholder):
        yield returned, cotangent
    elif isinstance(returned, tuple | list | dict):
        expected, given = _branches(returned), _branches(cotangent)
        if expected.keys() != given.keys():
            raise InvalidArgument(f"pullback: expected a cotangent or None for each of {returned!r}")
        for key, branch in expected.items():
            yield from _pairs(branch, given[key])


def _branches(tree: Any) -> dict[Any, Any]:
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    return tree if isinstance(tree, dict) else {}


def read_cotangents(
    returned: Any, outputs: Sequence[Placeholder], results: Sequence[Operand], cotangent: Any
) -> dict[int, Any]:
    """For each floating result that was given one, the cotangent of its values."""
    positions = {id(output): position for position, output in enumerate(outputs)}
    cotangents: dict[int, Any] = {}
    for output, given in _pairs(returned, cotangent):
        position = positions[id(output)]
        if output._spec.dtype.is_inexact:
            values = _values_for(results[position], convert.to_operand(given))
            cotangents[position] = cotangents[position] + values if position in cotangents else values
    return cotangents


def _values_for(result: Operand, source: Operand) -> Any:
    spec = result.spec
    if source.spec.shape != spec.shape or (source.spec.dtype.is_complex and not spec.dtype.is_complex):
        raise InvalidArgument(f"pullback: the cotangent is {source.spec}, but its result is {spec}")
    if source.is_pin:
        source = source.with_values(numpy_dense.from_host(source.values, source.spec.dtype))
    values = matching.dense_form(source) if result.pattern is None else matching.values_at(source, result.pattern)
    if is_torch(values):
        return values.detach().to(dense.torch_library().native_type(spec.dtype))
    return values.astype(numpy_dense.native_type(spec.dtype), copy=False)
