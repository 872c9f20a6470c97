"""What the imitation needs of a client."""

from typing import Any, Protocol


class Server(Protocol):
    @property
    def device(self) -> Any: ...

    def info(self) -> Any: ...

    def sync(self) -> None: ...
