"""The device that the server computes on: choosing it, its memory, and its failures."""

import platform

import torch

from gradwire_server import backend
from gradwire_server.config import ConfigError
from gradwire_server.kernels import choice
from gradwire_server.out_of_memory import is_out_of_memory

# Plans hold device memory that admission cannot see.
_CUFFT_PLANS = 32


def open_device(name: str) -> torch.device:
    """Makes this the device of the process, with the kernels that suit it."""
    device = _find(name)
    backend.activate(choice.choose(device))
    if is_broken(device):
        raise ConfigError(f"{device} failed while its kernels were tried; {choice.VARIABLE}=plain does without them")
    if device.type == "cuda":
        # This thread has tried the kernels, and computes nothing further.
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
    return device


def kernels_in_use() -> dict[str, str]:
    """Which backend serves, and which version of each kernel that has a hand-written one."""
    return {"side": backend.active().name, **backend.active().hand_written()}


def _find(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise ConfigError(f"--device {name}: torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices")
    device = torch.device("cuda", index)
    if is_broken(device):
        raise ConfigError(f"--device {name}: {device} is there but cannot run a kernel; check the driver")
    torch.backends.cuda.cufft_plan_cache[index].max_size = _CUFFT_PLANS
    # cuBLAS would otherwise be free to add up the parts of a product of half types in half precision.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    return device


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()}, {torch.get_num_threads()} threads"


def free_gpu_memory(device: torch.device) -> int:
    """What other programs leave to this one."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)


def cap_gpu_memory(device: torch.device, nbytes: int) -> None:
    """torch's allocator keeps every block that it has had. At this cap, it first gives free ones back."""
    torch.cuda.set_per_process_memory_fraction(min(nbytes / torch.cuda.mem_get_info(device)[1], 1.0), device)


def release_cached_memory(device: torch.device) -> None:
    if device.type == "cuda":
        with backend.active().fft_lock:
            torch.backends.cuda.cufft_plan_cache[device.index].clear()
        torch.cuda.empty_cache()


def is_broken(device: torch.device) -> bool:
    """After a device-side assert or an illegal access, every CUDA call fails until the process ends."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        return not is_out_of_memory(error)
    return False
