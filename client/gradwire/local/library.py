"""What gradwire needs from a library of dense arrays, in order to send its arrays and to return results in them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import xxhash

from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape
from gradwire_protos.wire import framing


class Library(ABC):
    # Where operands come from several libraries, results are of the one that ranks highest.
    rank: int
    # Whether integers that must become floats become float64, and not float32.
    prefers_double: bool
    # For a library with an autograd of its own: like `calls.exchange.exchange`, but recorded for that.
    run_recorded: Callable[..., Any] | None = None
    # For a library with sparse tensors of its own: the `SparseForm` of results that are at home in it.
    own_sparse_form: Any = None
    # Whether its arrays are tracers: they have no data, so nothing but `run_recorded` can run a program on them.
    is_traced = False
    # Whether its arrays never change, so that `x += 1` makes a new one.
    is_immutable = False

    @abstractmethod
    def native_type(self, dtype: DType) -> Any: ...

    @abstractmethod
    def to_host(self, values: Any) -> Array:
        """The values' own memory if it is on the host, or else a copy. bfloat16 is given as its bits."""

    @abstractmethod
    def allocate(self, shape: Shape, dtype: DType) -> Array:
        """Memory to receive a result into, which `from_host` can then take over without a copy."""

    @abstractmethod
    def from_host(self, array: Array, dtype: DType, device: str) -> Any:
        """The library's array for one that nothing else will use."""

    @abstractmethod
    def copy_of(self, array: Array, dtype: DType, device: str) -> Any:
        """A new array of the library, with values of `dtype` or of a narrower integer type."""

    @abstractmethod
    def cast(self, values: Any, dtype: DType) -> Any:
        """The values in another type, outside any autograd."""

    @abstractmethod
    def add_up(self, values: Any, rows: Array, count: int) -> Any:
        """`count` rows, each the sum of the values for which `rows` names it."""

    @abstractmethod
    def can_overwrite(self, x: Any) -> bool:
        """Whether this is one of the library's own dense arrays, and can be written to."""

    @abstractmethod
    def overwrite(self, x: Any, values: Any) -> None:
        """As the library's own assignment does, under its autograd if it has one."""

    @abstractmethod
    def overlaps(self, x: Any, other: Any) -> bool:
        """Whether one of the library's arrays shares memory with anything else."""

    def hand_over(self, values: Any) -> Any:
        """A result's values as the caller gets them."""
        return values

    def fingerprint(self, values: Any) -> int:
        """Differs whenever the values do."""
        hasher = xxhash.xxh3_128()
        for piece in framing.pieces(self.to_host(values)):
            hasher.update(piece)
        return hasher.intdigest()


class Home(NamedTuple):
    """The library and device that a caller's tensor came from, and so where results go."""

    library: Library
    device: str = "cpu"

    def from_host(self, array: Array, dtype: DType) -> Any:
        return self.library.from_host(array, dtype, self.device)

    def copy_of(self, array: Array, dtype: DType) -> Any:
        return self.library.copy_of(array, dtype, self.device)
