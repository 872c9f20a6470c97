"""Tensors nested in tuples, lists, dicts and dataclasses, and in their subclasses."""

import copy
import dataclasses
import gc
from collections import UserDict, UserList, deque
from collections.abc import Callable
from types import FrameType, FunctionType, GeneratorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

IsLeaf = Callable[[Any], Any] | None
# An xarray `Dataset` has its arrays five references away.
_DEEPEST = 8
# These lead to all of the program.
_CODE = (type, ModuleType, FunctionType, MethodType, FrameType, GeneratorType)


def branches(tree: Any, *, records: bool = True) -> dict[Any, Any] | None:
    """The parts of a container by their keys, positions or names, or None for a leaf."""
    if isinstance(tree, dict | UserDict):
        return dict(tree.items())
    if isinstance(tree, tuple | list | deque | UserList):
        return dict(enumerate(tree))
    if records and isinstance(tree, SimpleNamespace):
        return dict(vars(tree))
    if records and dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        # `__post_init__` may have set attributes that are no fields.
        names = [*(field.name for field in dataclasses.fields(tree)), *getattr(tree, "__dict__", ())]
        return {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    return None


def map_leaves(function: Callable[[Any], Any], tree: Any, *, records: bool = True, is_leaf: IsLeaf = None) -> Any:
    """The same containers around other leaves. Without `records`, dataclasses and namespaces count as leaves."""
    parts = None if is_leaf and is_leaf(tree) else branches(tree, records=records)
    if parts is None:
        return function(tree)
    mapped = {key: map_leaves(function, part, records=records, is_leaf=is_leaf) for key, part in parts.items()}
    if isinstance(tree, tuple):
        kind: Any = type(tree)
        return kind._make(mapped.values()) if hasattr(kind, "_make") else kind(mapped.values())
    is_record = not isinstance(tree, dict | UserDict | list | deque | UserList)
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


def leaves(tree: Any, *, records: bool = True, is_leaf: IsLeaf = None) -> list[Any]:
    parts = None if is_leaf and is_leaf(tree) else branches(tree, records=records)
    if parts is None:
        return [tree]
    return [leaf for part in parts.values() for leaf in leaves(part, records=records, is_leaf=is_leaf)]


def holds(x: Any, is_wanted: Callable[[Any], bool], is_opaque: Callable[[Any], bool]) -> bool:
    """Whether an object that is no container that we know keeps a wanted one among its attributes, or theirs."""
    seen, level = {id(x)}, [x]
    for _ in range(_DEEPEST):
        found = []
        for each in level:
            if not isinstance(each, _CODE) and not is_opaque(each):
                found += gc.get_referents(each)
        level = list({id(each): each for each in found if id(each) not in seen}.values())
        if any(map(is_wanted, level)):
            return True
        seen.update(map(id, level))
    return False
