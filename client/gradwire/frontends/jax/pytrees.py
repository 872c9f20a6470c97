"""`Coo` and `Csr` as pytrees. Indices that have data are part of the structure, so the values are the only leaf."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from gradwire.containers import Coo, Csr, SparseContainer
from gradwire.local import dense, readers
from gradwire.local.operand import StandIn
from gradwire_protos.ir.spec import Shape


@dataclass(frozen=True)
class _Structure:
    shape: Shape
    leaves: tuple[str, ...]
    # Equal if the fixed parts are.
    key: Hashable
    fixed: dict[str, Any] = field(compare=False, repr=False)


def _is_fixed(name: str, part: Any) -> bool:
    """JAX also puts objects of its own in the leaves, to see a tree's form."""
    is_known_index = name != "values" and readers.is_tensor(part) and not readers.library_of(part).is_traced
    return is_known_index or isinstance(part, StandIn)


def _key_of(part: Any) -> Hashable:
    return id(part) if isinstance(part, StandIn) else (str(readers.spec_of(part)), dense.fingerprint(part))


def _frozen(part: Any) -> Any:
    """JAX keeps a structure beside the code that it has compiled for it."""
    if isinstance(part, np.ndarray) and (part.flags.writeable or not part.flags.owndata):
        part = part.copy()
        part.flags.writeable = False
    return part


def _flatten(names: Sequence[str], x: SparseContainer) -> tuple[list[Any], _Structure]:
    fixed = {name: _frozen(getattr(x, name)) for name in names if _is_fixed(name, getattr(x, name))}
    leaves = tuple([name for name in names if name not in fixed])
    structure = _Structure(x.shape, leaves, tuple(map(_key_of, fixed.values())), fixed)
    return [(jax.tree_util.GetAttrKey(name), getattr(x, name)) for name in leaves], structure


def _unflatten(kind: type, structure: _Structure, leaves: Sequence[Any]) -> Any:
    """Without checks, since the leaves may be a batch, or no arrays at all. An op checks the parts again."""
    made: Any = object.__new__(kind)
    vars(made).update(structure.fixed, shape=structure.shape, **dict(zip(structure.leaves, leaves, strict=True)))
    return made


for _kind, _names in ((Coo, ("indices", "values")), (Csr, ("crow", "col", "values"))):
    jax.tree_util.register_pytree_with_keys(_kind, partial(_flatten, _names), partial(_unflatten, _kind))
