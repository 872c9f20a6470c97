"""`connect`, and the client that it returns."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import fields
from importlib import import_module
from typing import Any, ParamSpec, Self, TypeVar

from gradwire.api.ops import Ops
from gradwire.api.ops.base import Tensor
from gradwire.api.ops.fft import FftOps
from gradwire.api.ops.sparse import SparseOps
from gradwire.api.pins import Pin
from gradwire.api.placeholders import Placeholder
from gradwire.api.reports import Info, Stats
from gradwire.api.transforms import Capturing, Transform, transformed
from gradwire.callers import note_connecting_package
from gradwire.frontends.numpy.array import Array
from gradwire.frontends.numpy.standard.namespace import namespace_of
from gradwire.local import readers, torch_version
from gradwire.runtime import transfers
from gradwire.runtime.runtime import Runtime
from gradwire.transforms import gradients, scan
from gradwire.transforms.dispatch import Dispatcher
from gradwire.transforms.loop_arguments import LoopArguments
from gradwire.transport.attempts import Traffic
from gradwire.transport.connection import Connection
from gradwire.transport.targets import TLS, FilePath, make_target
from gradwire_protos.errors import InvalidArgument

P = ParamSpec("P")
R = TypeVar("R")

# gRPC counts a deadline in nanoseconds, in 64 bits.
_LONGEST_TIMEOUT = 365 * 86_400.0


def _is_device_tensor(x: Any) -> bool:
    return bool(readers.reader_of(x.__class__) and (mover := readers.mover_of(x.__class__)) and mover.held_by(x))


def new_dispatcher(connection: Connection, *, recover: bool = True) -> Dispatcher:
    return Dispatcher(connection, Runtime(connection.sticky(), Array, recovers=recover), Placeholder)


class Client(Ops):
    """Runs ops on a server. It can be shared by threads, pickled, and used after `fork`."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher)
        self.sparse = SparseOps(self._dispatcher)
        self.fft = FftOps(self._dispatcher)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        """Unless an exception ends the block, the futures of `get_async` get their results first."""
        try:
            if kind is None:
                self._dispatcher.runtime.futures.wait()
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<gradwire.Client for {str(self._dispatcher.connection.target) or 'a private server'}>"

    def close(self) -> None:
        """Frees what the server holds for this client, and ends a private server. Calls under way fail."""
        self._dispatcher.close()

    def info(self) -> Info:
        """The server's version, device and limits, and what it holds for this client and for all."""
        runtime, connection = self._dispatcher.runtime, self._dispatcher.connection
        runtime.scheduler.release_unreachable()
        # Under round_robin, values stay on one replica, by a connection of their own.
        has_twin = runtime.connection is not connection and runtime.connection.handles().held
        reply = (runtime.connection if has_twin else connection).info()
        found = {each.name: getattr(reply, each.name) for each in fields(Info)}
        return Info(**{**found, **{name: dict(sorted(found[name].items())) for name in ("limits", "kernels")}})

    def pin(self, x: Tensor) -> Pin:
        """Uploads a snapshot of a constant once. `release`, garbage collection or `close` frees it."""
        return x if isinstance(x, Pin) else Pin(self._dispatcher, x)

    @property
    def device(self) -> Any:
        """The `torch.device` of tensors that live on this client's server."""
        from gradwire.frontends.torch.device import device_of

        return device_of(self._dispatcher.runtime)

    def put(self, x: Any) -> Any:
        """A snapshot of `x` that lives on the server, where ops on it are recorded and their results stay.

        NumPy and SciPy arrays, and a `Coo` or `Csr` of NumPy arrays, give an `Array`. A torch tensor gives a torch
        tensor on `device`, and an `nn.Module` is moved there in place. Containers are mapped, and an xarray object
        keeps its labels around Arrays.
        """
        runtime = self._dispatcher.runtime
        moved = transfers.put(runtime, x)
        try:
            runtime.send_puts()
            return moved
        finally:
            # An error's traceback would keep a refused value reachable, and so have the next flush refused too.
            del moved

    @property
    def xp(self) -> Any:
        """The namespace of the Python array API standard, whose arrays are this client's `Array`s."""
        return namespace_of(self._dispatcher.runtime)

    def get(self, x: Any) -> Any:
        """The local value, in the types that were put. Tuples, lists and dicts take one round trip too."""
        return transfers.get(x)

    def get_async(self, x: Any) -> Future[Any]:
        """`get` as a future, of the value that `x` has now. It sends what is recorded, and does not wait for it."""
        return transfers.get_async(self._dispatcher.runtime, x)

    def sync(self) -> None:
        """Waits until what is recorded has run and every future is done, and raises the first error."""
        self._dispatcher.runtime.sync()

    def stats(self) -> Stats:
        """This client's totals so far."""
        runtime = self._dispatcher.runtime
        links = {id(each.traffic): each.traffic for each in (self._dispatcher.connection, runtime.connection)}.values()
        totals = {each.name: sum(getattr(link, each.name) for link in links) for each in fields(Traffic)}
        return Stats(
            **totals, replays=runtime.scheduler.recovery.replays, checkpoints=runtime.scheduler.checkpointer.count
        )

    def fuse(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Makes all the remote ops in `fn` one call, and one node of the autograd graph.

        `fn` runs on placeholders at each call, so closures and branches on shapes work as usual.
        """
        fused: Callable[P, R] = transformed(Transform(self._dispatcher), fn)
        return fused

    def value_and_grad(
        self, fn: Callable[P, R], argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[P, tuple[R, Any]]:
        """A function that gives the scalar result of `fn` and its gradient, in one round trip.

        A tuple of `argnums` gives a tuple of gradients. With `has_aux`, `fn` returns `(scalar, aux)`,
        and the function gives `((scalar, aux), gradient)`.
        """
        evaluate: Callable[P, tuple[R, Any]] = transformed(Transform(self._dispatcher, (argnums, has_aux)), fn)
        return evaluate

    def vjp(self, fn: Callable[..., R], *args: Any) -> tuple[R, Callable[[Any], tuple[Any, ...]]]:
        """`(fn(*args), pullback)`, where `pullback(cotangent)` gives one gradient for each argument.

        A pin, or an argument that is not floating, gets None. It needs no torch.
        """
        return gradients.vjp(self._dispatcher, fn, args)

    def capture(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Makes later calls of `fn` repeat its ops on their own tensors, without running its Python.

        It takes values on the server, and may write to what it closes over. Optimizers, schedulers, `train()` and
        `eval()` are followed. A read or a local random draw within it is an error, and so is a change in its ops.
        """
        captured: Callable[P, R] = transformed(Capturing(self._dispatcher), fn)
        return captured

    def scan(
        self, body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any = None, *, length: int | None = None
    ) -> tuple[Any, Any]:
        """A loop on the server, as in JAX. `body(carry, x)` gives `(carry, y)`, and the result is `(carry, ys)`.

        `x` runs over the first dim of `xs`, and `ys` stacks each `y`. All may be containers of tensors, or None.
        `body` is traced, and not run for each turn. The gradient needs memory for about the root of the length.
        """
        loop = LoopArguments(body, carry, xs, length)
        if not self._dispatcher.trace() and any(map(_is_device_tensor, (*loop.carry, *loop.sequences))):
            from gradwire.frontends.torch.device.scan import scan_on_device

            return scan_on_device(self._dispatcher.runtime, loop)
        return scan.scan(self._dispatcher, loop)


def connect(
    address: str | Sequence[str] | None = None,
    *,
    token: str | None = None,
    tls: bool | FilePath | TLS | None = None,
    timeout: float = 600.0,
    balance: str = "sticky",
    recover: bool = True,
    progress: bool | None = None,
) -> Client:
    """Connects to a server, or fails within 10 s.

    Args:
        address: `host:port`, a gRPC target, or a list of replicas. Left out, it is `GRADWIRE_ADDRESS`,
            or else a private local server that starts on demand and ends with the client.
        token: A bearer token. Left out, it is `GRADWIRE_TOKEN`.
        tls: True for the system's roots, the path of a CA file, or a `TLS`.
        timeout: Seconds for one call, retries included.
        balance: "sticky" keeps to one replica until it fails; "round_robin" spreads calls.
        recover: False keeps no checkpoints or history of values on the server, so a lost one raises `StateLost`.
        progress: Whether a transfer of over two seconds shows a bar. Left out, it does on a terminal or in a notebook.
    """
    if not isinstance(timeout, int | float) or math.isnan(timeout) or timeout <= 0:
        raise InvalidArgument(f"timeout is {timeout!r}; expected seconds above 0")
    connection = Connection(
        make_target(address, token, tls, balance), min(timeout, _LONGEST_TIMEOUT), progress=progress
    )
    if connection.target.addresses:
        try:
            connection.greet()
        except BaseException:
            connection.close()
            raise
    note_connecting_package()
    if torch_version.is_at_least(torch_version.FOR_THE_DEVICE):
        # In `torch.Generator(remote.device)`, Python looks the class up before the device is first used.
        import_module("gradwire.frontends.torch.generators").install()
    return Client(new_dispatcher(connection, recover=recover))
