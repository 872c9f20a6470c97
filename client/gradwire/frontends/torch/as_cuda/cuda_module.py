"""`torch.cuda` and `torch.accelerator`. A function that is not imitated here raises, and never asks a local GPU."""

import inspect
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn, Protocol

import torch
from torch import Tensor

from gradwire.frontends.torch import DEVICE_TYPE, generators
from gradwire.frontends.torch.as_cuda.tensors import CUDA, resolved
from gradwire.frontends.torch.device import patches

# Libraries ask in order to learn whether bfloat16 and TF32 work, and any server takes both.
_CAPABILITY = (8, 0)
_NO_OPS = "_lazy_init init empty_cache ipc_collect reset_accumulated_memory_stats set_stream set_sync_debug_mode"
_PROFILER_MARKS = "mark range_push range_pop range_start range_end"
_CUDA_MODULES = ("torch.cuda", "torch.cuda.graphs", "torch.cuda.memory", "torch.cuda.random", "torch.cuda.streams")


class Server(Protocol):
    """What this package needs of a `Client`, which it may not import."""

    @property
    def device(self) -> Any: ...

    def info(self) -> Any: ...

    def sync(self) -> None: ...


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _returning(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(f"{name} needs a local GPU, and under gradwire run the GPU is a server's")


def _check_index(device: Any = None) -> None:
    if not (isinstance(device, int) and device < 0):
        resolved(device)


class _DeviceGuard(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        _check_index(device)
        super().__init__()


class _InOrder:
    """The base of streams and events. A server runs a client's ops in order, so they never wait for each other."""

    server: ClassVar[Server]
    device, device_index = CUDA, 0

    def synchronize(self) -> None:
        self.server.sync()

    def query(self) -> bool:
        self.server.sync()
        return True


class Event(_InOrder):
    wait = _nothing

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._is_timed = enable_timing
        self._time: float | None = None

    def record(self, stream: Any = None) -> None:
        if self._is_timed:
            self.server.sync()
            self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        if self._time is None or end._time is None:
            raise RuntimeError("both events must be made with enable_timing=True, and recorded")
        return (end._time - self._time) * 1000


class Stream(_InOrder):
    wait_event = wait_stream = __exit__ = _nothing
    is_capturing = staticmethod(_returning(False))

    def __init__(self, device: Any = None, *args: Any, **kwargs: Any) -> None:
        _check_index(device)

    def __enter__(self) -> "Stream":
        return self

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


class _Memory:
    """A server reports only what it holds for this client now, so the peak is the largest of the figures asked for."""

    def __init__(self, server: Server) -> None:
        self._server, self._peak = server, 0

    def allocated(self, device: Any = None) -> int:
        self._server.sync()
        held: int = self._server.info().client_bytes
        self._peak = max(self._peak, held)
        return held

    def peak(self, device: Any = None) -> int:
        self.allocated()
        return self._peak

    def reset_peak(self, device: Any = None) -> None:
        self._peak = 0

    def free_and_total(self, device: Any = None) -> tuple[int, int]:
        info = self._server.info()
        return max(info.room - info.client_bytes, 0), info.memory_limit

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {
            **dict.fromkeys(("memory_allocated", "memory_reserved"), self.allocated),
            **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), self.peak),
            **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), self.reset_peak),
            **dict.fromkeys(("mem_get_info", "get_memory_info"), self.free_and_total),
        }


def _random_functions(generator: torch.Generator) -> dict[str, Any]:
    def set_state(state: Tensor, device: Any = None) -> None:
        # The state of a real GPU's generator, from a checkpoint, is a seed and an offset.
        if len(state) == len(generator.get_state()):
            generator.set_state(state.cpu())
        else:
            generator.manual_seed(hash(tuple(state.tolist())))

    return {
        **dict.fromkeys(("manual_seed", "manual_seed_all"), lambda seed: _nothing(generator.manual_seed(int(seed)))),
        **dict.fromkeys(("seed", "seed_all"), lambda: _nothing(generator.seed())),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": set_state,
        "set_rng_state_all": lambda states: _nothing(*map(set_state, list(states)[:1])),
        "default_generators": (generator,),
    }


def _imitations(server: Server) -> dict[str, Any]:
    info, stream = cache(server.info), Stream()

    def properties(device: Any = None) -> Any:
        _check_index(device)
        major, minor = _CAPABILITY
        sizes = {"total_memory": info().memory_limit, "multi_processor_count": 1}
        return SimpleNamespace(name=info().device_name, major=major, minor=minor, **sizes)

    # As on a GPU, the device's draws leave the CPU's generator alone.
    generators.default = generator = torch.Generator(CUDA).manual_seed(torch.initial_seed())
    return {
        **dict.fromkeys(_NO_OPS.split(), _nothing),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"), _returning(True)),
        **dict.fromkeys(("current_device", "current_device_index", "current_device_idx"), _returning(0)),
        **dict.fromkeys(("set_device", "set_device_index", "set_device_idx"), _check_index),
        **dict.fromkeys(("current_stream", "default_stream"), _returning(stream)),
        **dict.fromkeys(("device", "device_index"), _DeviceGuard),
        **dict.fromkeys(("device_of", "stream", "StreamContext"), _returning(nullcontext())),
        "device_count": _returning(1),
        "current_accelerator": _returning(torch.device(CUDA.type)),
        "is_current_stream_capturing": _returning(False),
        "synchronize": lambda device=None: server.sync(),
        "get_device_properties": properties,
        "get_device_name": lambda device=None: properties(device).name,
        "get_device_capability": _returning(_CAPABILITY),
        "Event": Event,
        "Stream": Stream,
        "_initialized": True,
        **_Memory(server).functions(),
        **_random_functions(generator),
    }


def _replace_all(module: Any, imitations: dict[str, Any], exporters: list[Any]) -> None:
    for name in {*module.__all__, *imitations} & vars(module).keys():
        native = getattr(module, name)
        if name in imitations:
            for each in exporters:
                if vars(each).get(name) is native:
                    setattr(each, name, imitations[name])
        elif inspect.isfunction(native):
            setattr(module, name, wraps(native)(partial(_refuse, f"{module.__name__}.{name}")))


def _follow_autocast() -> None:
    def following(native: Callable[..., None], read: Any) -> Callable[..., None]:
        def set_for_both(*args: Any, **kwargs: Any) -> None:
            native(*args, **kwargs)
            if not {"cpu", DEVICE_TYPE} & {*args, *kwargs.values()}:
                native(DEVICE_TYPE, read(CUDA.type))

        return set_for_both

    readers = {"set_autocast_enabled": torch.is_autocast_enabled, "set_autocast_dtype": torch.get_autocast_dtype}
    for name, read in readers.items():
        patches.replace_function(torch, name, following(getattr(torch, name), read))


def _refuse_extensions() -> None:
    from torch.utils import cpp_extension

    cpp_extension._join_cuda_home = partial(_refuse, "a CUDA extension")


def install(server: Server) -> None:
    _InOrder.server = server
    imitations = _imitations(server)
    _replace_all(torch.cuda, imitations, [sys.modules[name] for name in _CUDA_MODULES])
    _replace_all(torch.accelerator, imitations, [torch.accelerator, torch.accelerator.memory])
    for name in _PROFILER_MARKS.split():
        setattr(torch.cuda.nvtx, name, _nothing)
    for kind in (torch.cuda.CUDAGraph, torch.cuda.graph, torch.cuda.MemPool, torch.cuda.ExternalStream):
        setattr(torch.cuda, kind.__name__, _refused_class(kind.__name__))
    # Checkpointing looks here for the generator of any other client's device, which is the same one.
    setattr(torch, DEVICE_TYPE, torch.cuda)
    torch.backends.cudnn.is_acceptable = _returning(False)
    _follow_autocast()
    _refuse_extensions()


def _refused_class(name: str) -> type:
    return type(name, (), {"__new__": partial(_refuse, f"torch.cuda.{name}")})
