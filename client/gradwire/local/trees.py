"""Tensors nested in tuples, lists, dicts and dataclasses, and in their subclasses."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


def branches(tree: Any, *, records: bool = True) -> dict[Any, Any] | None:
    """The parts of a container by their keys, positions or names, or None for a leaf."""
    if isinstance(tree, dict):
        return dict(tree.items())
    if isinstance(tree, tuple | list | deque):
        return dict(enumerate(tree))
    if records and isinstance(tree, SimpleNamespace):
        return dict(vars(tree))
    if records and dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        # `__post_init__` may have set attributes that are no fields.
        names = [*(field.name for field in dataclasses.fields(tree)), *getattr(tree, "__dict__", ())]
        return {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    return None


def map_leaves(function: Callable[[Any], Any], tree: Any, *, records: bool = True) -> Any:
    """The same containers around other leaves. Without `records`, dataclasses and namespaces count as leaves."""
    parts = branches(tree, records=records)
    if parts is None:
        return function(tree)
    mapped = {key: map_leaves(function, part, records=records) for key, part in parts.items()}
    if isinstance(tree, tuple):
        kind: Any = type(tree)
        return kind._make(mapped.values()) if hasattr(kind, "_make") else kind(mapped.values())
    is_record = not isinstance(tree, dict | list | deque)
    changed = {key: part for key, part in mapped.items() if part is not parts[key]}
    if is_record and not changed:
        return tree
    # A copy keeps what a constructor would need to be told, such as a defaultdict's factory.
    rebuilt = copy.copy(tree)
    for key, part in changed.items():
        if is_record:
            object.__setattr__(rebuilt, key, part)
        else:
            rebuilt[key] = part
    return rebuilt


def leaves(tree: Any, *, records: bool = True) -> list[Any]:
    parts = branches(tree, records=records)
    return [tree] if parts is None else [leaf for part in parts.values() for leaf in leaves(part, records=records)]
