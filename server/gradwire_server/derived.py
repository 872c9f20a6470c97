"""Forms derived from a value, such as a matrix's transpose, remembered so that a stored value pays for them once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

T = TypeVar("T")


class Memo:
    """The base of our own objects that remember what was derived from them."""

    def __init__(self) -> None:
        self._derived: dict[Hashable, Any] = {}

    def derive(self, key: Hashable, compute: Callable[[], T]) -> T:
        # Threads that race here compute the same thing, so no lock is needed.
        if key not in self._derived:
            self._derived[key] = compute()
        derived: T = self._derived[key]
        return derived

    def peek(self, key: Hashable) -> Any:
        """What was derived under this key, or None."""
        return self._derived.get(key)

    def remember(self, key: Hashable, form: object) -> None:
        self._derived[key] = form


# A tensor is torch's object, so its memo is in this table, beside the count of writes that it had seen by then.
# A memo must not refer to its tensor or to a view of it, or neither would ever be freed.
_memos = WeakIdKeyDictionary()


def keep(value: Any) -> None:
    """Marks a dense or sparse value as one that outlives its call. Nothing is remembered of other tensors."""
    tensor = value if isinstance(value, Tensor) else value.values
    if memo_of(tensor) is None:
        _memos[tensor] = (tensor._version, Memo())


def memo_of(tensor: Tensor) -> Memo | None:
    """The memo of a kept tensor that has not been written to since."""
    version, memo = _memos.get(tensor, (None, None))
    return memo if version == tensor._version else None


def of_tensor(tensor: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
    memo = memo_of(tensor)
    return compute() if memo is None else memo.derive(key, compute)


def held_bytes(value: object) -> int:
    """The size of a value with every form that has been derived from it so far."""
    seen: set[int] = set()

    def size(item: object) -> int:
        if id(item) in seen:
            return 0
        seen.add(id(item))
        if isinstance(item, Tensor):
            return item.nbytes + size(memo_of(item))
        if isinstance(item, Memo):
            return size(vars(item))
        if isinstance(item, dict | tuple):
            return sum(map(size, list(item.values() if isinstance(item, dict) else item)))
        return 0

    return size(value)
