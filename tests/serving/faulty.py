"""The real server, with faults in place of five kernels. Run as `python -m tests.serving.faulty FLAGS`."""

import threading
import time

import torch

from gradwire_server import cli, devices
from gradwire_server.kernels import KERNELS, shortcuts


def endless(context, x):
    while True:
        context.budget.check()
        time.sleep(0.01)


def buggy(context, x):
    raise RuntimeError("a bug in a kernel")


def fatal(context, x):
    if x.is_cuda:
        x.reshape(-1)[torch.tensor([x.numel()], device=x.device)].item()
    # A CPU cannot break as a GPU does, where every later kernel fails too.
    devices.is_broken = lambda device: True
    raise RuntimeError("CUDA error: device-side assert triggered")


def thread_id(context, x, dim):
    """Gives 0 if autograd would move this thread's backward pass to another."""
    return torch.full_like(x, 0 if torch.autograd.is_multithreading_enabled() else threading.get_native_id())


def slow_backward(context, x, dim):
    result = x.view_as(x)
    result.register_hook(lambda gradient: time.sleep(0.2))
    return result


KERNELS["fft.ifftshift"].forward = slow_backward
for name, fault in (("relu", endless), ("sqrt", buggy), ("tanh", fatal), ("fft.fftshift", thread_id)):
    KERNELS[name].forward = fault
    shortcuts._FLOATING.pop(name, None)
cli.main()
