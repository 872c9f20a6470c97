"""Gives the stand-in right answers. Each op goes through torch's host code for CUDA, and then runs on the CPU, whose
result is written into the device's memory.

It also does what CUDA is known to do otherwise than a CPU: it sorts by bits, rounds to TF32 if torch's flags allow
that, and refuses an op whose sums would depend on timing.
"""

import ctypes
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tests.standin import twins
from tests.standin.gpu import Registers

_runtime = ctypes.CDLL("libcudart.so.13")
_registers = Registers.of_this_process()
# These compute nothing, so the stand-in does all that a GPU would.
_WITHOUT_KERNEL = (
    "empty",
    "new_empty",
    "set_",
    "resize_",
    "record_stream",
    "sparse_c",
    "_sparse_c",
    "_local_scalar_dense",
)
_WITHOUT_KERNEL += ("_unsafe_view", "_efficientzerotensor", "_nnz")
# The host code of these reads what their kernels found, such as the size of the result. They count as one wait.
_WAITING = {"nonzero", "unique_consecutive", "equal", "allclose", "is_nonzero"}
# These size their workspaces by answers of cuSOLVER that its stub does not give, so their host code is left out too.
_CUSOLVER = ("linalg_", "_linalg_", "lu_unpack", "geqrf", "ormqr")
_WITHOUT_CUSOLVER = ("linalg_vector_norm", "linalg_cross")


def _is_on_device(x):
    return (isinstance(x, Tensor) and x.is_cuda) or (isinstance(x, torch.device) and x.type == "cuda")


def on_host(x):
    """A CPU tensor in the same memory, and whatever else stands for an argument on the CPU."""
    if isinstance(x, torch.Generator):
        return twins.generator_for(x)
    if not _is_on_device(x):
        return x
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if x.layout == torch.sparse_csr:
        return torch.sparse_csr_tensor(*map(on_host, _parts(x)), x.shape, check_invariants=False)
    if x._is_zerotensor() or not x.numel():
        return torch.zeros(x.shape, dtype=x.dtype)
    storage = x.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    alias = torch.empty(0, dtype=x.dtype).set_(memory, x.storage_offset(), x.shape, x.stride())
    torch._C._set_conj(alias, x.is_conj())
    torch._C._set_neg(alias, x.is_neg())
    return alias


def _parts(x):
    return x.crow_indices(), x.col_indices(), x.values()


def _write(target, source):
    if target.layout == torch.sparse_csr:
        for pair in zip(_parts(target), _parts(source), strict=True):
            _write(*pair)
    elif target.numel() and not target._is_zerotensor():
        assert target.shape == source.shape, f"CUDA gives shape {target.shape}, and the CPU {source.shape}"
        distinct = tuple(slice(None if stride else 1) for stride in target.stride())
        on_host(target)[distinct].copy_(source[distinct].clone())


def _fill(found, expected):
    for target, source in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if isinstance(target, Tensor) and source is not None:
            _write(target, source)
    return found


@contextmanager
def _rehearsal():
    """Copies move nothing meanwhile, since no kernel has filled what they would read."""
    _runtime.standin_rehearse(1)
    try:
        yield
    finally:
        _runtime.standin_rehearse(0)


def _placed(x):
    placed = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
    _write(placed, x)
    return placed


class Shadow(TorchDispatchMode):
    """It holds for one thread. `ops` lists the name and the first type of each op that had work to do."""

    def __init__(self):
        super().__init__()
        self.ops = []

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing is compiled here, and guarding against that would take a second of imports."""
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        leaves = tree_leaves((args, kwargs))
        if op.is_view or name.startswith(_WITHOUT_KERNEL) or not any(map(_is_on_device, leaves)):
            return op(*args, **kwargs)
        self.ops.append((name, next((str(x.dtype) for x in leaves if isinstance(x, Tensor)), "")))
        twin = twins.twin_of(op)
        if name in _WAITING or (name.startswith(_CUSOLVER) and name not in _WITHOUT_CUSOLVER):
            _registers.waits += 1
            return tree_map_only(Tensor, _placed, twin(*tree_map(on_host, args), **tree_map(on_host, kwargs)))
        with _rehearsal():
            found = op(*args, **kwargs)
        expected = twin(*tree_map(on_host, args), **tree_map(on_host, kwargs))
        # An op in place has written through the aliases.
        return found if op._schema.is_mutable else _fill(found, expected)


def answered_by(plain, launch):
    """For a Triton kernel, which is really compiled and launched. Its plain version then gives the numbers."""

    def run(*arguments):
        with _disable_current_modes():
            with _rehearsal():
                found = launch(*arguments)
            expected = plain(*tree_map(on_host, arguments))
            return _fill(found, tree_map(lambda x, y: None if x is None else y, found, expected))

    return run
