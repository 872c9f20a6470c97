"""All that the device uses of torch beyond its documented interface. tests/torch_device/test_private.py covers each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._tensor_str import printoptions

T = TypeVar("T", bound=Tensor)
F = TypeVar("F", bound=Callable[..., Any])
Op = Any

# A device registered from Python as PrivateUse1 aborts the process on an exception during backward. This one of
# torch's own has autograd, and no kernels.
DEVICE_TYPE = "lazy"
DECOMPOSITIONS: dict[Op, Callable[..., Any]] = decomposition_table
NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl
print_options: Callable[..., Any] = printoptions
without_torch_function: Callable[[], Any] = torch._C.DisableTorchFunctionSubclass
is_transformed: Callable[[], bool] = torch._C._are_functorch_transforms_active
# Takes a class, shape, strides, offset, memory format, type, layout and device. Keywords would cost a microsecond.
dense_wrapper: Callable[..., Any] = Tensor._make_wrapper_subclass
# The defaults of its further parameters, up to the size of the storage.
BEFORE_STORAGE_SIZE = (False, False, None, False, False, None)
add_to_each: Callable[..., Any] = torch._foreach_add_
# Takes an address, a device and a size.
storage_at: Callable[..., Any] = torch._C._construct_storage_from_data_pointer
# Makes the first tensor an alias of the second in the eyes of torch's C++ code, which compares their storages.
share_storage: Callable[[Tensor, Tensor], None] = torch._functionalize_unsafe_set

_Key = torch._C.DispatchKey
_library = torch.library.Library("aten", "IMPL")
ABOVE_AUTOGRAD = (_Key.AutogradLazy,)
FOR_DENSE = (_Key.Lazy,)
FOR_SPARSE = (_Key.SparseLazy, _Key.SparseCsrLazy)


def register_kernel(op: Op, kernel: Callable[..., Any], keys: Sequence[Any]) -> None:
    for key in keys:
        # `Library.impl` takes only a key's name, and cannot parse those of the sparse ones.
        _library.m.impl(op.name(), key, kernel, False)  # type: ignore[union-attr]


def never_compiled(function: F) -> F:
    """Keeps `torch.compile` out of a function and all that it calls. Unlike `compiler.disable`, it costs nothing."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def has_dual_level() -> bool:
    """Whether forward-mode differentiation is under way."""
    return torch.autograd.forward_ad._current_level >= 0


def is_anything_interposed() -> bool:
    """Whether a transform, forward mode or a dispatch mode expects to see the ops that torch would run at home."""
    return is_transformed() or has_dual_level() or torch._C._len_torch_dispatch_stack() > 0


def with_own_formula(op: Op, *args: Any) -> Any:
    """Calls an op that is made of others as one node of autograd, as torch does for nested tensors."""
    return op._op_dk(_Key.Autograd, *args)


def register_for_optimizers(kind: type[Tensor]) -> None:
    """Optimizers and gradient clipping use ops on lists only for the classes and the devices that torch lists."""

    def with_ours(listing: Callable[[], list[str]]) -> Callable[[], list[str]]:
        return lambda: [*listing(), DEVICE_TYPE]

    for module in map(import_module, ("torch.optim.optimizer", "torch.utils._foreach_utils")):
        module._foreach_supported_types.append(kind)
        for name in ("_get_foreach_kernels_supported_devices", "_get_fused_kernels_supported_devices"):
            setattr(module, name, with_ours(getattr(module, name)))


def around_module_moves(wrap: Callable[[torch.nn.Module, Any], Any]) -> None:
    """`Module.to`, `cpu` and the like all convert each tensor by one function, which `wrap` gets to replace."""
    apply: Any = torch.nn.Module._apply

    def wrapped(module: torch.nn.Module, fn: Any, *args: Any, **kwargs: Any) -> Any:
        return apply(module, wrap(module, fn), *args, **kwargs)

    torch.nn.Module._apply = wrapped  # type: ignore[method-assign, assignment]


def around_adam(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
    """Adam and AdamW update lists of tensors by one function, which `wrap` gets to replace."""
    module: Any = import_module("torch.optim.adam")
    module._multi_tensor_adam = wrap(module._multi_tensor_adam)


def register_device_module() -> None:
    """Checkpointing looks for `torch.<device type>`. Ours has no state, since seeds come from the CPU's generator."""
    if not hasattr(torch, DEVICE_TYPE):
        setattr(torch, DEVICE_TYPE, ModuleType(f"torch.{DEVICE_TYPE}"))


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


def is_composite(op: Op) -> bool:
    """Whether torch defines the op, gradient included, by other ops."""
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _Key.CompositeImplicitAutograd))


def portable_kernel(op: Op) -> Callable[..., Any] | None:
    """The kernel that torch has for the op on any device, which calls other ops."""
    for key in (_Key.CompositeImplicitAutograd, _Key.CompositeExplicitAutograd):
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
            return lambda *args, key=key, **kwargs: op._op_dk(key, *args, **kwargs)
    return None


@contextmanager
def autograd_within_dispatch() -> Iterator[None]:
    """torch turns autograd off while an op is being dispatched to Python."""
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
    """Those that torch runs before or after the step of any optimizer."""
    module: Any = import_module("torch.optim.optimizer")
    return len(module._global_optimizer_pre_hooks) + len(module._global_optimizer_post_hooks)
