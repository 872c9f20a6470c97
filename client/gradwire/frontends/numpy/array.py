"""`gradwire.Array`."""

from typing import Any, Self

import numpy as np

from gradwire.graph import transfers
from gradwire.graph.operators import InPlaceOperators


class Array(InPlaceOperators):
    """An array that lives on the server, made by `Client.put`. Ops on it are recorded, and only reading it waits."""

    _rank = 1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(transfers.get(self), dtype)

    def item(self) -> Any:
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __copy__(self) -> Self:
        return self._copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._copy()

    def __reduce__(self) -> tuple[Any, ...]:
        # With its data, since the server may be gone by the time that it is loaded.
        return transfers.put_array, (self._recorder, transfers.get(self))
