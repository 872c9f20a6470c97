"""Reads a tensor at the positions of a pattern: by index, and never by order."""

from math import prod
from typing import Any

import numpy as np

from gradwire.local import dense
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern


def values_at(source: Operand, pattern: Pattern) -> Any:
    """The values of `source` at a canonical pattern's entries, without a dense form. torch's autograd follows this."""
    values, own = source.values, source.pattern
    if own is None:
        coordinates = pattern.as_coo().index[0].astype(np.int64)
        return values[tuple(coordinates)] if pattern.shape else values[None][np.zeros(len(pattern), np.int64)]
    if own.equals(pattern):
        return values
    dense_shape = source.spec.shape[len(pattern.shape) :]
    if own.shape == pattern.shape:
        keys, targets = own.keys(), pattern.keys()
    else:
        keys, targets = own.keys_within(source.spec.shape), pattern.keys_within(source.spec.shape)
        values = values.reshape(-1)
    slots = np.searchsorted(targets, keys)
    found = np.flatnonzero(np.append(targets, -1)[slots] == keys)
    return dense.add_up(values[found], slots[found], len(targets)).reshape(len(pattern), *dense_shape)


def dense_form(source: Operand) -> Any:
    """Every position of `source`, with duplicates added up."""
    values, pattern = source.values, source.pattern
    if pattern is None:
        return values
    return dense.add_up(values, pattern.keys(), prod(pattern.shape)).reshape(source.spec.shape)


def on_pattern(source: Operand, pattern: Pattern, values: Any) -> Operand:
    """An operand like `source`, with other entries."""
    return Operand(source.spec._replace(sparse_dim=len(pattern.shape), nnz=len(pattern)), values, source.kind, pattern)


def sparse_gradient(source: Operand, values: Any) -> Operand:
    """The gradient of a sparse tensor, from that of its listed values, which duplicates repeat."""
    assert source.pattern is not None
    pattern, first = source.pattern.canonical()
    return on_pattern(source, pattern, values if first is None else values[first])
