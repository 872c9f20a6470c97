"""`array.flags`: what would be true of the same array at home, or a refusal where that is not known."""

from math import prod
from typing import Any

from gradwire.frontends.numpy.core.primitives import Remote
from gradwire.graph import strides, views
from gradwire.graph.symbolic import NotLocal
from gradwire_protos.errors import InvalidArgument

_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "A": "aligned", "O": "owndata"}
_NAMES = "contiguous fortran writebackifcopy fnc forc behaved carray"
_KEYS = {
    **_LETTERS,
    **{name.upper(): name for name in (*_LETTERS.values(), *_NAMES.split())},
    "X": "writebackifcopy",
    "B": "behaved",
    "CA": "carray",
}


class Flags:
    __slots__ = ("_array",)

    def __init__(self, array: Remote) -> None:
        self._array = array

    def _is_packed(self, direction: int) -> bool:
        shape, own = self._array.shape, self._array._strides()
        if prod(shape) <= 1:
            return True
        if own == strides.UNKNOWN:
            raise NotLocal("the order in memory that this array would have at home is not known; .copy() is row-major")
        return strides.is_row_major(shape[::direction], own[::direction])

    @property
    def c_contiguous(self) -> bool:
        return self._is_packed(1)

    @property
    def f_contiguous(self) -> bool:
        return self._is_packed(-1)

    contiguous, fortran = c_contiguous, f_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def aligned(self) -> bool:
        return True

    @property
    def writebackifcopy(self) -> bool:
        return False

    @property
    def owndata(self) -> bool:
        raise NotLocal("whether an array would own its data at home is not known; np.shares_memory compares two")

    @property
    def writeable(self) -> bool:
        x = self._array
        return not (x._is_scalar or x._cell.refusal) and views.is_writable(x._views)

    @writeable.setter
    def writeable(self, is_wanted: bool) -> None:
        """A broadcast to the array's own shape locks it and the views taken from it later, but no earlier ones."""
        x = self._array
        if x._is_scalar:
            raise InvalidArgument("the flags of a scalar cannot be set")
        if bool(is_wanted) == self.writeable:
            return
        if is_wanted and not self._is_only_locked():
            raise InvalidArgument("a view of a read-only array, or one that repeats values, cannot be made writeable")
        lock = views.chain(x._spec, [("expand", {"shape": x.shape})])
        x._views, x._viewed = x._views[:-1] if is_wanted else (*x._views, *lock), None

    def _is_only_locked(self) -> bool:
        """For a read-only array: whether its last view is the lock, and nothing else forbids a write."""
        x = self._array
        if x._cell.refusal:
            return False
        *others, last = x._views
        source = others[-1].spec if others else x._cell.ref.value.spec
        # Sliding windows end in such a lock too, but overlap.
        are_windows = bool(others) and others[-1].node.name == "as_strided"
        return last.node.name == "expand" and source == x._spec and views.is_writable(others) and not are_windows

    @property
    def behaved(self) -> bool:
        return self.writeable

    @property
    def carray(self) -> bool:
        return self.writeable and self.c_contiguous

    def __getitem__(self, key: str) -> bool:
        return getattr(self, _KEYS[key])

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, _KEYS[key], value)

    def __repr__(self) -> str:
        names = ["WRITEABLE", "ALIGNED", "WRITEBACKIFCOPY"]
        is_order_known = self._array._strides() != strides.UNKNOWN or prod(self._array.shape) <= 1
        return "".join(
            f"  {name} : {self[name]}\n" for name in ["C_CONTIGUOUS", "F_CONTIGUOUS"] * is_order_known + names
        )
