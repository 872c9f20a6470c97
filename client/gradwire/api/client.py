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
    """A connection to a server, made by `connect`. Threads may share it, and it survives pickling and `fork`.

    Its methods, with those of `sparse` and `fft`, are the ops. Given local tensors, an op makes one call and returns
    local tensors. Given values from `put`, it is recorded, and its result stays on the server.
    """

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
        """Frees what the server holds for this client, and stops a private server. Calls in progress fail."""
        self._dispatcher.close()

    def info(self) -> Info:
        """Asks the server for its version, device and limits, and for how much it holds."""
        runtime, connection = self._dispatcher.runtime, self._dispatcher.connection
        runtime.scheduler.release_unreachable()
        # Under round_robin, values stay on one replica, by a connection of their own.
        holds_apart = runtime.connection is not connection and runtime.connection.handles().held
        reply = (runtime.connection if holds_apart else connection).info()
        found = {each.name: getattr(reply, each.name) for each in fields(Info)}
        return Info(**{**found, **{name: dict(sorted(found[name].items())) for name in ("limits", "kernels")}})

    def pin(self, x: Tensor) -> Pin:
        """Uploads a constant once, so that later calls need not send it again.

        Pass the pin to any op in place of `x`. It is a snapshot, so later changes to `x` do not reach it. The
        server's copy is freed by `Pin.release`, by garbage collection, or by `close`.
        """
        return x if isinstance(x, Pin) else Pin(self._dispatcher, x)

    @property
    def device(self) -> Any:
        """The `torch.device` of tensors that live on this client's server."""
        from gradwire.frontends.torch.device import device_of

        return device_of(self._dispatcher.runtime)

    def put(self, x: Any) -> Any:
        """Moves `x` to the server. Ops on the result are recorded, and run there when you read a value.

        A torch tensor gives a copy on `device`. A module, a parameter or an optimizer is moved in place. A NumPy or
        SciPy array, or a `Coo` or `Csr` of NumPy arrays, gives an `Array`, and an xarray object gives one that holds
        Arrays. Tuples, lists, dicts and dataclasses are moved item by item.
        """
        runtime = self._dispatcher.runtime
        moved = transfers.put(runtime, x)
        try:
            runtime.send_puts()
            return moved
        finally:
            # An error's traceback would keep a refused value alive, and the next flush would then be refused too.
            del moved

    @property
    def xp(self) -> Any:
        """The Python array API namespace whose functions make and take this client's `Array`s."""
        return namespace_of(self._dispatcher.runtime)

    def get(self, x: Any) -> Any:
        """Downloads `x` in one round trip, and returns it as the local type that was put.

        `x` may be a tuple, list, dict or dataclass of values. A module or an optimizer gives a local copy.
        """
        return transfers.get(x)

    def get_async(self, x: Any) -> Future[Any]:
        """Like `get`, but returns a future at once. Later writes to `x` do not change its result."""
        return transfers.get_async(self._dispatcher.runtime, x)

    def sync(self) -> None:
        """Waits until all recorded ops have run and every future is done. Raises the first error among them."""
        self._dispatcher.runtime.sync()

    def stats(self) -> Stats:
        """Counts this client's round trips, bytes, replays and checkpoints so far."""
        runtime = self._dispatcher.runtime
        counters = {
            id(each.traffic): each.traffic for each in (self._dispatcher.connection, runtime.connection)
        }.values()
        totals = {each.name: sum(getattr(counter, each.name) for counter in counters) for each in fields(Traffic)}
        return Stats(
            **totals, replays=runtime.scheduler.recovery.replays, checkpoints=runtime.scheduler.checkpointer.count
        )

    def fuse(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Wraps `fn` so that all its remote ops run in one round trip, as one node of the autograd graph.

        Each call runs `fn` on placeholders, which have shapes and types but no data. It may use closures and branch
        on shapes, but it cannot read a value.
        """
        fused: Callable[P, R] = transformed(Transform(self._dispatcher), fn)
        return fused

    def value_and_grad(
        self, fn: Callable[P, R], argnums: int | Sequence[int] = 0, has_aux: bool = False
    ) -> Callable[P, tuple[R, Any]]:
        """Wraps `fn`, which returns a scalar, so that it returns `(value, gradient)` in one round trip.

        `argnums` says which argument to differentiate, and a tuple gives a tuple of gradients. With `has_aux`, `fn`
        returns `(value, aux)` and the wrapper returns `((value, aux), gradient)`. It works without torch.
        """
        evaluate: Callable[P, tuple[R, Any]] = transformed(Transform(self._dispatcher, (argnums, has_aux)), fn)
        return evaluate

    def vjp(self, fn: Callable[..., R], *args: Any) -> tuple[R, Callable[[Any], tuple[Any, ...]]]:
        """Calls `fn(*args)`, and returns `(result, pullback)`.

        `pullback(cotangent)` returns a gradient for each argument, or None for a pin or an argument that is not
        floating. It works without torch.
        """
        return gradients.vjp(self._dispatcher, fn, args)

    def capture(self, fn: Callable[P, R]) -> Callable[P, R]:
        """Wraps `fn` so that, after its first calls, its ops are repeated without running its Python.

        Use it for a small training step, whose time goes to the interpreter. `fn` takes values that live on the
        server, and may write to those that it closes over. Steps of optimizers and schedulers, `train()` and
        `eval()` keep working. It is an error for `fn` to read a value, to draw random numbers locally, or to record
        other ops for the same arguments.
        """
        captured: Callable[P, R] = transformed(Capturing(self._dispatcher), fn)
        return captured

    def scan(
        self, body: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any = None, *, length: int | None = None
    ) -> tuple[Any, Any]:
        """Runs a loop on the server, like `jax.lax.scan`, and returns `(carry, ys)`.

        `body(carry, x)` returns `(carry, y)`. `x` runs over the first dim of `xs`, and `ys` stacks every `y`. Each
        may be a tensor, a container of tensors, or None. Without `xs`, `length` is the number of iterations.

        `body` is traced, so its Python does not run for each iteration. The gradient's memory grows with the square
        root of the length.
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
    """Connects to a server, and raises `Unavailable` if it does not answer within 10 s.

    Args:
        address: `host:port`, a gRPC target, or a list of replicas. The default is `GRADWIRE_ADDRESS`.
            Without that, a private local server starts on demand, and ends with the client.
        token: A bearer token. The default is `GRADWIRE_TOKEN`.
        tls: True for the system's roots, the path of a CA file, or a `TLS`.
        timeout: Seconds for one call, retries included.
        balance: "sticky" keeps to one replica until it fails; "round_robin" spreads calls.
        recover: Whether to keep the checkpoints and history that rebuild values which the server has lost.
            With False, reading a lost value raises `StateLost`.
        progress: Whether a transfer of over two seconds shows a bar. By default it does in a terminal or notebook.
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
