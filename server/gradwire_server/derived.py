"""Forms derived from a value, such as a matrix's transpose, remembered so that a stored value pays for them once."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from torch import Tensor

T = TypeVar("T")

# How many forms a tensor remembers of its parts. A loop over slices of one would otherwise fill the memory.
MOST_FORMS_OF_PARTS = 4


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


# A kept tensor has two attributes of ours: the count of writes that it had seen when it was kept, and a memo once one
# is asked for. A memo must not refer to its tensor or to a view of it, or neither would be freed in time.
_KEPT_AT = "gradwire_kept_at"
_MEMO = "gradwire_memo"


def keep(value: Any) -> None:
    """Marks a dense or sparse value as one that outlives its call. Nothing is remembered of other tensors."""
    tensor = value.values if isinstance(value, Memo) else value  # type: ignore[attr-defined]
    attributes, version = tensor.__dict__, tensor._version
    if attributes.get(_KEPT_AT) != version:
        attributes.pop(_MEMO, None)
        attributes[_KEPT_AT] = version


def memo_of(tensor: Tensor) -> Memo | None:
    """The memo of a kept tensor that has not been written to since."""
    attributes = tensor.__dict__
    if attributes.get(_KEPT_AT) != tensor._version:
        return None
    memo: Memo = attributes.get(_MEMO) or attributes.setdefault(_MEMO, Memo())
    return memo


def of_tensor(tensor: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
    memo = memo_of(tensor)
    return compute() if memo is None else memo.derive(key, compute)


def whole_of(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, if it has the same type, or else this one."""
    base = tensor._base
    return base if base is not None and base.dtype == tensor.dtype else tensor


def of_part(tensor: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
    """As `of_tensor`, but also for a view of a kept tensor, such as a row of a graph's edges, which is made anew."""
    memo = memo_of(whole_of(tensor))
    if memo is None:
        return compute()
    forms: dict[Hashable, T] = memo.derive("parts", dict)
    key = (key, tensor.storage_offset(), tensor.shape, tensor.stride())
    if (form := forms.get(key)) is None:
        form = compute()
        if len(forms) < MOST_FORMS_OF_PARTS:
            forms[key] = form
            if isinstance(form, Tensor):
                keep(form)
    return form


def tensors_in(value: object) -> Iterator[Tensor]:
    """Those of a value, and of every form that has been derived from it so far."""
    seen: set[int] = set()
    pending = [value]
    while pending:
        item = pending.pop()
        if item is None or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Tensor):
            yield item
            pending.append(memo_of(item) if _MEMO in item.__dict__ else None)
        elif isinstance(item, Memo):
            pending.append(vars(item))
        elif isinstance(item, dict | tuple):
            pending += item.values() if isinstance(item, dict) else item


def held_bytes(value: object) -> int:
    if type(value) is Tensor and _MEMO not in value.__dict__:
        return value.nbytes
    return sum([tensor.nbytes for tensor in tensors_in(value)])
