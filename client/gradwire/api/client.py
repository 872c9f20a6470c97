"""`connect`, and the client that it returns."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from gradwire.api.ops import Ops
from gradwire.api.ops.base import Tensor
from gradwire.api.ops.fft import FftOps
from gradwire.api.ops.sparse import SparseOps
from gradwire.api.pins import Pin
from gradwire.graph import gradients
from gradwire.graph.dispatch import Dispatcher
from gradwire.transport.connection import Connection
from gradwire.transport.targets import TLS, FilePath, make_target
from gradwire_protos.errors import InvalidArgument

# gRPC counts a deadline in nanoseconds, in 64 bits.
_LONGEST_TIMEOUT = 365 * 86_400.0


@dataclass(frozen=True)
class Info:
    """What a server says of itself. Sizes are in bytes."""

    version: str
    device: str
    device_name: str
    torch_version: str
    memory_limit: int
    memory_reserved: int
    cache_limit: int
    cache_bytes: int
    cache_entries: int
    limits: dict[str, int]
    # For each job that has several kernels, the one in use.
    kernels: dict[str, str] = field(default_factory=dict)


class Client(Ops):
    """Runs ops on a server. It can be shared by threads, pickled, and used after `fork`."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(Dispatcher(connection))
        self.sparse = SparseOps(self._dispatcher)
        self.fft = FftOps(self._dispatcher)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gradwire.Client for {str(self._dispatcher.connection.target) or 'a private server'}>"

    def close(self) -> None:
        """Frees what the server holds for this client, and ends a private server. Calls under way fail."""
        self._dispatcher.connection.close()

    def info(self) -> Info:
        """The server's version, device, limits and cache use."""
        reply = self._dispatcher.connection.info()
        found = {each.name: getattr(reply, each.name) for each in fields(Info)}
        return Info(**{**found, **{name: dict(sorted(found[name].items())) for name in ("limits", "kernels")}})

    def pin(self, x: Tensor) -> Pin:
        """Uploads a snapshot of a constant once. `release`, garbage collection or `close` frees it."""
        return x if isinstance(x, Pin) else Pin(self._dispatcher, x)

    def fuse(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Makes all the remote ops in `fn` one call, and one node of the autograd graph.

        `fn` runs on placeholders at each call, so closures and branches on shapes work as usual.
        """

        @functools.wraps(fn)
        def fused(*args: Any, **kwargs: Any) -> Any:
            return self._dispatcher.call_fused(fn, args, kwargs)

        return fused

    def value_and_grad(
        self, fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[..., tuple[Any, Any]]:
        """A function that gives the scalar result of `fn` and its gradient, in one round trip.

        A tuple of `argnums` gives a tuple of gradients. With `has_aux`, `fn` returns `(scalar, aux)`,
        and the function gives `((scalar, aux), gradient)`.
        """

        @functools.wraps(fn)
        def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            return gradients.value_and_grad(self._dispatcher, fn, argnums, has_aux, args, kwargs)

        return evaluate

    def vjp(self, fn: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        """`(fn(*args), pullback)`, where `pullback(cotangent)` gives one gradient for each argument.

        A pin, or an argument that is not floating, gets None. It needs no torch.
        """
        return gradients.vjp(self._dispatcher, fn, args)


def connect(
    address: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tls: bool | FilePath | TLS | None = None,
    timeout: float = 600.0,
    balance: str = "sticky",
) -> Client:
    """Connects to a server, or fails within 10 s.

    Args:
        address: `host:port`, a gRPC target, or a list of replicas. Left out, it is `GRADWIRE_ADDRESS`,
            or else a private local server that starts on demand and ends with the client.
        token: A bearer token. Left out, it is `GRADWIRE_TOKEN`.
        tls: True for the system's roots, the path of a CA file, or a `TLS`.
        timeout: Seconds for one call, retries included.
        balance: "sticky" keeps to one replica until it fails; "round_robin" spreads calls.
    """
    if not isinstance(timeout, int | float) or math.isnan(timeout) or timeout <= 0:
        raise InvalidArgument(f"timeout is {timeout!r}; expected seconds above 0")
    connection = Connection(make_target(address, token, tls, balance), min(timeout, _LONGEST_TIMEOUT))
    if connection.target.addresses:
        try:
            connection.greet()
        except BaseException:
            connection.close()
            raise
    return Client(connection)
