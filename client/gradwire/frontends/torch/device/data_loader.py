"""Device tensors in a DataLoader's worker processes: a dataset goes there, and batches come back, on the device."""

from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from gradwire.frontends.numpy.standard.inspection import Device
from gradwire.frontends.torch.device import patches, transfer
from gradwire.frontends.torch.device.names import device_of
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor, like_leaf
from gradwire_protos.errors import Error


def _stack(batch: Sequence[Tensor], *, collate_fn_map: Any = None) -> Tensor:
    """In a worker, torch's own collate function would stack into shared memory, which the device does not have."""
    return torch.stack(list(batch))


def _upload(server: Device, local: Tensor) -> Tensor:
    return like_leaf(transfer.move(local.detach(), device_of(server.runtime)), local)


def _fail(error: Error) -> NoReturn:
    raise error


def _reduce(x: DeviceTensor) -> Any:
    if get_worker_info() is None and get_spawning_popen() is None:
        return x.__reduce_ex__(2)
    try:
        return _upload, (Device(x._runtime), like_leaf(x.detach().cpu(), x))
    except Error as error:
        # A queue's own thread is pickling. It would print the error and send nothing, and the loader would wait.
        return _fail, (error,)


def install() -> None:
    patches.register_collate(DeviceTensor, _stack)
    for kind in (DeviceTensor, SparseTensor):
        ForkingPickler.register(kind, _reduce)
