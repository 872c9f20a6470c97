"""The containers that `scan` takes and its body returns, as lists of leaves, with JAX's rules for them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradwire.local import draws, readers, trees
from gradwire.local.side_effects import SideEffects
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Spec

Body = Callable[[Any, Any], Any]


def is_number(x: Any) -> bool:
    """NumPy's scalars have a type of their own, and count as tensors."""
    return type(x) in (bool, int, float, complex)


def _named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if (parts := trees.branches(tree)) is not None:
        for key, part in parts.items():
            yield from _named_leaves(part, f"{name}[{key!r}]")
    elif is_number(tree) or isinstance(tree, np.generic) or readers.is_tensor(tree):
        yield name, tree
    elif tree is not None:
        raise InvalidArgument(f"scan: {name} is of type {type(tree).__name__}; expected a tensor, a number or None")


def _outline(tree: Any) -> str:
    if (parts := trees.branches(tree)) is None:
        return "None" if tree is None else "a tensor"
    return f"a {type(tree).__name__} " + (f"of {len(parts)}" if isinstance(tree, Sequence) else f"with {list(parts)}")


def _in_order_of(before: Any, after: Any, name: str) -> Iterator[Any]:
    """The leaves of the next carry, in the order of the first."""
    old, new = trees.branches(before), trees.branches(after)
    if old is None or new is None:
        is_alike = old is new and (before is None) == (after is None)
    else:
        is_alike = type(before) is type(after) and old.keys() == new.keys()
    if not is_alike:
        raise InvalidArgument(f"scan: {name} is {_outline(before)}, but the body returns {_outline(after)} for it")
    if old is None or new is None:
        yield from (leaf for _, leaf in _named_leaves(after, name))
    else:
        for key, part in old.items():
            yield from _in_order_of(part, new[key], f"{name}[{key!r}]")


def _filled(tree: Any, leaves: Sequence[Any]) -> Any:
    rest = iter(leaves)
    return trees.map_leaves(lambda leaf: None if leaf is None else next(rest), tree)


def _turns_of(sequences: dict[str, Any], length: Any) -> int:
    lengths = {}
    if length is not None:
        if not isinstance(length, int | np.integer) or length < 0:
            raise InvalidArgument(f"scan: length is {length!r}; expected an integer, 0 or more")
        lengths["length"] = operator.index(length)
    for name, x in sequences.items():
        spec = readers.spec_of(x)
        if spec.is_sparse or not spec.shape:
            raise InvalidArgument(f"scan: {name} is {spec}; expected a dense tensor with a first dim to run over")
        lengths[f"len({name})"] = spec.shape[0]
    if not lengths:
        raise InvalidArgument("scan: there is no tensor in xs, so it needs a length")
    if len(set(lengths.values())) > 1:
        raise InvalidArgument(f"scan: the lengths differ: {', '.join(f'{k} is {n}' for k, n in lengths.items())}")
    return next(iter(lengths.values()))


class LoopArguments:
    def __init__(self, body: Body, carry: Any, xs: Any, length: int | None) -> None:
        self._body, self._carry, self._xs, self._y = body, carry, xs, None
        named, sequences = dict(_named_leaves(carry, "carry")), dict(_named_leaves(xs, "xs"))
        self._names, self.carry, self.sequences = list(named), list(named.values()), list(sequences.values())
        self.turns = _turns_of(sequences, length)

    @contextmanager
    def refusing_draws(self) -> Iterator[draws.Draws]:
        """Every `call` is made within this."""
        advice = "draw for all turns ahead of the loop, and pass that in xs"
        with draws.refusing_draws(self._body, (), "scan: the body", advice) as self._draws:
            yield self._draws
        if source := self._draws.first_item:
            raise InvalidArgument(
                f"scan: the body takes an item from {source}, but it runs once for all turns; pass the items in xs"
            )

    def call(
        self, carry: Sequence[Any], items: Sequence[Any], was_read: Callable[[Any], bool] = lambda tensor: True
    ) -> tuple[list[Any], list[Any]]:
        """Runs the body on these leaves. Gives those of the next carry, and those of y."""
        effects = SideEffects(self._body)
        returned = self._body(_filled(self._carry, carry), _filled(self._xs, items))
        for change in effects.changes(self._draws.code_run):
            if any(map(was_read, change.old_tensors)) or (change.is_used and not change.fills_a_cache):
                raise InvalidArgument(
                    f"scan: the body uses and changes {change.name}, but it runs once for all turns; "
                    "put that in the carry"
                )
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InvalidArgument(f"scan: the body returns {_outline(returned)}; expected a pair, (carry, y)")
        after, self._y = returned
        return list(_in_order_of(self._carry, after, "carry")), [leaf for _, leaf in _named_leaves(self._y, "y")]

    def type_numbers(self, try_turn: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """The first carry, with each number as what the first turns of a Python loop would make of it.

        That is a number, maybe of another kind, or a tensor whose type it is to take. `try_turn` gets such a list, and
        gives the next carry.
        """
        found = list(self.carry)
        while any(map(is_number, found)):
            try:
                after = try_turn(found)
            except Exception:
                # The body may need a tensor there. If it has a fault of its own, that shows when it is traced.
                break
            changed = {i: x for i, x in enumerate(after) if is_number(found[i]) and _rank(x) > _rank(found[i])}
            found = [changed.get(position, x) for position, x in enumerate(found)]
            if not changed:
                break
        return found

    def check_carry(self, before: Sequence[Spec], after: Sequence[Spec]) -> None:
        for name, old, new in zip(self._names, before, after, strict=True):
            if old._replace(nnz=None, listed=False) != new._replace(nnz=None, listed=False):
                raise InvalidArgument(
                    f"scan: {name} is {old}, but the body returns {new} for it; a carry must keep its type and shape"
                )

    def results(self, leaves: Sequence[Any]) -> tuple[Any, Any]:
        """`(carry, ys)`, after a `call`."""
        count, y, self._y = len(self.carry), self._y, None
        return _filled(self._carry, leaves[:count]), _filled(y, leaves[count:])


def _rank(x: Any) -> int:
    return (bool, int, float, complex).index(type(x)) if is_number(x) else 4


def refuse_write_to_item() -> InvalidArgument:
    return InvalidArgument("scan: the body writes to x, which is a part of xs; write to a copy, or return it as y")
