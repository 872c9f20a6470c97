"""Every private name of torch that the device calls. patches.py has those that it replaces.

tests/torch_device/test_private.py covers each, so a failure there shows what a new torch has changed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._prims_common import canonicalize_dim
from torch._tensor_str import PRINT_OPTS, printoptions

from gradwire.frontends.torch import DEVICE_TYPE

T = TypeVar("T", bound=Tensor)
F = TypeVar("F", bound=Callable[..., Any])
Op = Any

DECOMPOSITIONS: dict[Op, Callable[..., Any]] = decomposition_table
NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl
PRINT_OPTIONS: Any = PRINT_OPTS
print_options: Callable[..., Any] = printoptions
without_torch_function: Callable[[], Any] = torch._C.DisableTorchFunctionSubclass
is_transformed: Callable[[], bool] = torch._C._are_functorch_transforms_active
# Takes a class, shape, strides, offset, memory format, type, layout and device. Keywords would cost a microsecond.
dense_wrapper: Callable[..., Any] = Tensor._make_wrapper_subclass
# The defaults of its further parameters, up to the size of the storage.
BEFORE_STORAGE_SIZE = (False, False, None, False, False, None)
# Takes a rank and a dim. Gives the dim counted from the front, or raises torch's own IndexError.
wrap_dim: Callable[[int, int], int] = partial(canonicalize_dim, wrap_scalar=False)
add_to_each: Callable[..., Any] = torch._foreach_add_
# Takes an address, a device and a size.
storage_at: Callable[..., Any] = torch._C._construct_storage_from_data_pointer
# Makes the first tensor an alias of the second in the eyes of torch's C++ code, which compares their storages.
share_storage: Callable[[Tensor, Tensor], None] = torch._functionalize_unsafe_set

_Key: Any = torch._C.DispatchKey
_library = torch.library.Library("aten", "IMPL")
ABOVE_AUTOGRAD = (_Key.AutogradLazy,)
FOR_DENSE = (_Key.Lazy,)
FOR_CUDA = (_Key.CUDA,)
FOR_SPARSE = (_Key.SparseLazy, _Key.SparseCsrLazy)
# torch has no autocast for our device type, so we borrow the flags and dispatch key of IPU, which has no kernels there.
AUTOCAST_FLAGS = "ipu"
AUTOCAST_KEY = _Key.AutocastIPU
FALLBACKS = torch.library.Library("_", "IMPL")
device_of: Callable[[Tensor], torch.device] = torch._C.TensorBase.device.__get__
is_autocast_on: Callable[[], bool] = partial(torch.is_autocast_enabled, AUTOCAST_FLAGS)
without_autocast: Callable[[], Any] = partial(torch._C._ExcludeDispatchKeyGuard, torch._C.DispatchKeySet(AUTOCAST_KEY))


def register_kernel(op: Op, kernel: Callable[..., Any], keys: Sequence[Any]) -> None:
    for key in keys:
        # `Library.impl` takes only a key's name, and cannot parse those of the sparse ones.
        _library.m.impl(op.name(), key, kernel, False)  # type: ignore[union-attr]


def register_fallback(kernel: Callable[..., Any]) -> None:
    """For ops without a kernel of ours that only get `device=`, and no device tensor. Its first argument is the op."""
    for key in FOR_DENSE:
        FALLBACKS.fallback(kernel, key.name)


def is_on_device(x: Tensor) -> bool:
    """Also for the wrappers of `torch.func`, which are not of our class."""
    return device_of(x).type == DEVICE_TYPE


def never_compiled(function: F) -> F:
    """Keeps `torch.compile` out of a function and all that it calls. Unlike `compiler.disable`, it costs nothing."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def has_dual_level() -> bool:
    """Whether forward-mode differentiation is under way."""
    return torch.autograd.forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether `torch.func`, forward mode or a dispatch mode is on. Those expect the ops that a CPU tensor would get."""
    return is_transformed() or has_dual_level() or torch._C._len_torch_dispatch_stack() > 0


def unbatched(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]] | None:
    """If `vmap` or `is_grads_batched` has wrapped `x`: the whole batch, and a function that wraps another batch so."""
    functorch: Any = torch._C._functorch
    if functorch.is_legacy_batchedtensor(x):
        return torch._remove_batch_dim(x, 1, 1, 0), lambda batch: torch._add_batch_dim(batch, 0, 1)
    if functorch.is_batchedtensor(x):
        level = functorch.maybe_get_level(x)
        return functorch._remove_batch_dim(x, level, 1, 0), lambda batch: functorch._add_batch_dim(batch, 0, level)
    return None


def outside_transforms() -> Any:
    return import_module("torch._functorch.pyfunctorch").temporarily_clear_interpreter_stack()


def with_own_formula(op: Op, *args: Any) -> Any:
    """Calls a composite op with its own derivative formula, as one autograd node, as torch does for nested tensors."""
    return op._op_dk(_Key.Autograd, *args)


def wraps_tensors(x: Tensor) -> bool:
    """Whether `x` is a wrapper subclass, which holds its data in other tensors and handles every op itself."""
    return hasattr(x, "__tensor_flatten__")


def dense_parts_of(x: Tensor) -> list[Tensor]:
    """The index tensors of a local tensor, if it is sparse, followed by its values."""
    if x.layout is torch.strided:
        return [x]
    if x.is_sparse:
        return [x._indices(), x._values()]
    rows = x.transpose(-2, -1) if x.layout is torch.sparse_csc else x
    return [rows.crow_indices(), rows.col_indices(), rows.values()]


def wrapped_by(x: Any) -> list[Tensor]:
    return [getattr(x, name) for name in x.__tensor_flatten__()[0]]


def rewrapped(x: Any, function: Callable[[Tensor], Tensor]) -> Any:
    names, context = x.__tensor_flatten__()
    return x.__tensor_unflatten__({name: function(getattr(x, name)) for name in names}, context, x.shape, x.stride())


@lru_cache(256)
def _sparse_template(layout: torch.layout, shape: tuple[int, ...], sparse_dim: int, dtype: torch.dtype) -> Tensor:
    def empty(*lengths: int, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.empty(lengths, dtype=dtype, device="meta")

    if layout is torch.sparse_coo:
        values = empty(0, *shape[sparse_dim:], dtype=dtype)
        return torch.sparse_coo_tensor(empty(sparse_dim, 0), values, shape, check_invariants=False)
    lines = shape[-2] if layout is torch.sparse_csr else shape[-1]
    parts = empty(*shape[:-2], lines + 1), empty(*shape[:-2], 0), empty(*shape[:-2], 0, dtype=dtype)
    return torch.sparse_compressed_tensor(*parts, shape, layout=layout, device="meta", check_invariants=False)


def sparse_wrapper(kind: type[T], device: torch.device, *form: Any) -> T:
    """`form` is a layout, a shape, a number of sparse dims and a type. `dense_wrapper` cannot make CSR."""
    with torch.inference_mode(False):
        # `data` has a version counter of its own, which `detach` would share with every tensor of this form.
        template = _sparse_template(*form).data
        return Tensor._make_subclass(kind, template, dispatch_device=True, device_for_backend_keys=device)


def set_conjugate_and_negative(x: Tensor, is_conj: bool, is_neg: bool) -> None:
    torch._C._set_conj(x, is_conj)
    torch._C._set_neg(x, is_neg)


def set_metadata(x: Tensor, like: Tensor) -> None:
    """Gives `x` the shape, strides and type of another tensor, as assigning to `.data` does."""
    torch._C.TensorBase.data.__set__(x, like)  # type: ignore[attr-defined]


def swap(x: Tensor, y: Tensor) -> None:
    """As `torch.utils.swap_tensors`, which refuses tensors that a graph or a weak reference still points to."""
    x.__class__, y.__class__ = y.__class__, x.__class__
    x.__dict__, y.__dict__ = y.__dict__, x.__dict__
    torch._C._swap_tensor_impl(x, y)
    # Hooks stay with the Python object, and assigning them installs them on its new tensor.
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
        if hooks := getattr(x, name):
            setattr(x, name, hooks)


def schema_of(op: Op) -> Any:
    return op._schema


def name_of(op: Op) -> str:
    """Without the namespace and the overload."""
    return str(op._schema.name.partition("::")[2])


def is_implicit_composite(op: Op) -> bool:
    """Whether torch defines the op, gradient included, by other ops."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _Key.CompositeImplicitAutograd))


def composite_kernel(op: Op) -> Callable[..., Any] | None:
    """torch's kernel for the op that works on any device by calling other ops, if there is one."""
    for key in (_Key.CompositeImplicitAutograd, _Key.CompositeExplicitAutograd):
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
            return lambda *args, key=key, **kwargs: op._op_dk(key, *args, **kwargs)
    return None


@contextmanager
def autograd_within_dispatch() -> Iterator[None]:
    """Turns autograd back on within `__torch_dispatch__`, where torch has it off."""
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (_Key.AutogradFunctionality, _Key.ADInplaceOrView, _Key.PythonTLSSnapshot):
        excluded = excluded.remove(key)
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded), torch.enable_grad():
        yield


def is_dispatched(op: Op) -> bool:
    """False for the overloads that exist only in TorchScript."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def is_autograd_on() -> bool:
    """False while an op is being dispatched to Python, whatever the gradient mode."""
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(_Key.AutogradFunctionality)


def count_step_hooks() -> int:
    """The number of global hooks, which torch runs before or after the step of every optimizer."""
    module: Any = import_module("torch.optim.optimizer")
    return len(module._global_optimizer_pre_hooks) + len(module._global_optimizer_post_hooks)
