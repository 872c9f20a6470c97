"""The tensors of the device. torch knows their shapes, strides and types, and the lazy graph holds their values.

A tensor's `Cell` plays the part of its storage: views share one, and a write gives the cell a new value.
"""

import copy
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from gradwire.frontends.torch import DEVICE_TYPE, torch_dense, torch_sparse
from gradwire.frontends.torch.device import private, storage
from gradwire.frontends.torch.device.entries import Entries
from gradwire.frontends.torch.device.geometry import Geometry, ViewPlan
from gradwire.frontends.torch.device.names import device_of, name_of, renaming
from gradwire.frontends.torch.torch_dense import NATIVE_TYPES
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.strides import memory_order
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import CellWatcher, current_watcher, rule_out_repeating
from gradwire.local.library import Home
from gradwire.local.operand import Kind
from gradwire.runtime.runtime import Runtime
from gradwire_protos.ir.spec import Layout, Shape, Spec

# Reading a value gives a local torch tensor of one of these kinds.
DENSE = Kind(Home(torch_dense.LIBRARY))
SPARSE = Kind(DENSE.home, torch_sparse.FORM)
_GRAD: Any = Tensor.grad
_STRIDED = torch.strided
_OWN_STATE = ("_held", "_geometry", "_form")


class DeviceTensor(Tensor):
    # opt_einsum and its like choose their functions by the package of a tensor's class.
    __module__ = "torch"

    # The cell, and the chain of view ops that leads from its value to this tensor.
    _held: Symbolic
    # None for a tensor that is just its cell's value, in row-major order.
    _geometry: Geometry | None = None
    # Part of a repeated op's cache key: equal for tensors of one runtime, storage spec and geometry. Made on demand.
    _form: object = None

    __torch_function__ = private.NO_TORCH_FUNCTION

    @property
    def _spec(self) -> Spec:
        return self._held._spec

    @property
    def _runtime(self) -> Runtime:
        runtime: Runtime = self._held._graph.runtime
        return runtime

    def _memory_spec(self) -> Spec:
        return self._held._cell.ref.value.spec

    def assign(self, source: Tensor) -> None:
        """Writes values of this tensor's own shape and type, so that every alias sees them."""
        assert isinstance(source, DeviceTensor)
        held = self._held
        if not held._views:
            held._cell.write(self._runtime.own(source._held._ref()))
        else:
            if self.numel():
                check_unexpanded(self)
            held._assign(source._held)

    def become(self, other: Tensor) -> None:
        """From now on this is an alias of `other`, with its shape and type."""
        if not isinstance(other, DeviceTensor):
            raise RuntimeError(f"a tensor on the server cannot take the data of one on {other.device}; use .to()")
        private.set_metadata(self, other)
        old = self._held._cell
        self._held, self._geometry, self._form = other._held, other._geometry, None
        if not (isinstance(watcher := current_watcher.get(), CellWatcher) and watcher.is_own(old)):
            rule_out_repeating()

    data = property(lambda self: Tensor.data.__get__(self), become)  # type: ignore[attr-defined]

    grad = property(_GRAD.__get__, partial(renaming, _GRAD.__set__), _GRAD.__delete__)

    def _alias(self) -> "DeviceTensor":
        """A view of all of this tensor that autograd does not know of, and that a later `resize_` leaves alone."""
        made = self._over(self._held._cell)
        private.share_storage(made, self)
        return made

    def _cloned(self) -> "DeviceTensor":
        return wrap(self._held._ref())

    def _over(self, cell: Cell) -> "DeviceTensor":
        """A tensor of the same geometry over another cell."""
        made = view_of(cell, self._geometry) if self._geometry else wrap(cell.ref)
        made._held._cell = cell
        return made

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        """The device's type without an index means this tensor's device, as "cuda" means the current GPU."""

        def named(x: Any) -> Any:
            return self.device if isinstance(x, str | torch.device) and str(x) == DEVICE_TYPE else x

        return super().to(*map(named, args), **{key: named(value) for key, value in kwargs.items()})

    def backward(self, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(gradient, Tensor) and gradient.ndim and gradient.is_cpu:
            raise RuntimeError("backward: the gradient is on the CPU, and the tensor on the server; move it with .to()")
        if not current_watcher.get():
            self._runtime.begin_backward()
        renaming(super().backward, gradient, *args, **kwargs)

    def untyped_storage(self) -> torch.UntypedStorage:
        return storage.storage_of(self._held._cell, self.device)

    def data_ptr(self) -> int:
        """A fake address: it shows which tensors share memory, but cannot be read."""
        start = self.untyped_storage().data_ptr()
        return start + int(self.storage_offset()) * self.element_size() if self.numel() else 0

    def share_memory_(self) -> Tensor:
        raise RuntimeError(
            "a tensor on the server cannot be shared with another process, whose writes would be lost; "
            "use threads, or share its .cpu()"
        )

    def tolist(self) -> Any:
        return self.detach().cpu().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        if not force:
            raise TypeError("this tensor lives on the server, so NumPy cannot see it; use .cpu() or remote.get first")
        return self.detach().cpu().numpy(force=True)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if not self.ndim else object.__format__(self, spec)

    def _printed(self) -> str:
        """Downloads only the elements that torch's print options would show."""
        shown, edge = self.detach(), private.PRINT_OPTIONS.edgeitems
        if self.numel() <= private.PRINT_OPTIONS.threshold:
            return repr(shown.cpu())
        # One element between the ends of each long dim makes torch print its dots.
        for d, length in enumerate(self.shape):
            if length > 2 * edge:
                ends = shown.narrow(d, 0, edge + 1), shown.narrow(d, length - edge, edge)
                shown = torch.cat(ends, d)
        with private.print_options(threshold=0):
            return repr(shown.cpu())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        gradient = f", grad_fn=<{type(self.grad_fn).__name__}>" if self.grad_fn else ", requires_grad=True"
        return f"{self._printed()[:-1]}, device='{name_of(self.device)}'{gradient if self.requires_grad else ''})"

    def __copy__(self) -> Tensor:
        return like_leaf(self.data, self)

    def _deep_copied(self, memo: dict[Any, Any]) -> Tensor:
        """As in torch, tensors that are copied together share memory as their originals do."""
        cell = self._held._cell
        return self._over(memo.setdefault(cell, Cell(cell.ref)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_leaf:
            raise RuntimeError("only tensors that are leaves of the autograd graph can be deep-copied")
        is_parameter = isinstance(self, torch.nn.Parameter)
        made = memo[id(self)] = self.detach().clone() if is_parameter else self._deep_copied(memo)
        made.requires_grad_(self.requires_grad)
        if not is_parameter:
            made.grad = copy.deepcopy(self.grad, memo)
        vars(made).update(copy.deepcopy(attributes_of(self), memo))
        return made

    def _pickled(self) -> Tensor:
        cell, view = self._held._cell, Geometry.of(self)
        local = torch.empty(0, dtype=view.dtype, device="cpu")
        local.set_(storage.downloaded(cell, wrap(cell.ref)), view.offset, view.shape, view.strides)
        private.set_conjugate_and_negative(local, view.is_conj, view.is_neg)
        return local

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles an ordinary CPU tensor, which loads without gradwire."""
        return like_leaf(self._pickled(), self).__reduce_ex__(protocol)


class SparseTensor(DeviceTensor):
    __module__ = "torch"

    _held: Entries

    def count_distinct(self) -> int:
        """The number of distinct positions. It takes a round trip if it depends on data that only the server has."""
        return self._held._ref().count_distinct()

    def untyped_storage(self) -> NoReturn:
        raise NotImplementedError("a sparse tensor has no storage of its own; its values have one")

    def _deep_copied(self, memo: dict[Any, Any]) -> Tensor:
        return self.detach().clone()

    def _pickled(self) -> Tensor:
        return self.detach().cpu()

    def _printed(self) -> str:
        return f"tensor(size={tuple(self.shape)}, dtype={self.dtype}, layout={self.layout})"


def check_unexpanded(target: Tensor) -> None:
    if any(length > 1 and not stride for length, stride in zip(target.shape, target.stride(), strict=True)):
        raise RuntimeError("cannot write to an expanded tensor, whose elements share memory; clone() it first")


def attributes_of(x: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(x).items() if name not in _OWN_STATE}


def like_leaf(moved: Tensor, original: Tensor) -> Tensor:
    """`moved` with the `requires_grad` and the attributes of `original`, and as a `Parameter` if that is one."""
    attributes = attributes_of(original)
    # torch marks a parameter of a subclass with this attribute.
    attributes.pop("_is_param", None)
    if isinstance(original, torch.nn.Parameter):
        moved = torch.nn.Parameter(moved, original.requires_grad)
    vars(moved).update(attributes)
    return moved.requires_grad_(original.requires_grad)


def wrap(ref: Ref) -> DeviceTensor:
    """A new tensor in a cell of its own."""
    spec = ref.value.spec
    if spec.layout is not Layout.DENSE:
        return wrap_sparse(Entries._of(Cell(ref), SPARSE))
    dtype, device = NATIVE_TYPES[spec.dtype], device_of(ref.graph)  # type: ignore[arg-type]
    made: DeviceTensor = private.dense_wrapper(DeviceTensor, spec.shape, None, None, None, dtype, _STRIDED, device)
    made._held = Symbolic._of(Cell(ref), DENSE)
    return made


def wrap_sparse(held: Entries) -> SparseTensor:
    spec = held._spec
    form = held.layout, spec.shape, spec.sparse_dim, NATIVE_TYPES[spec.dtype]
    made = private.sparse_wrapper(SparseTensor, device_of(held._graph.runtime), *form)
    made._held = held
    return made


def wrap_as_csc(ref: Ref) -> SparseTensor:
    entries = Entries._of(Cell(ref), SPARSE)
    entries.is_csc = True
    return wrap_sparse(entries)


def planned_view(cell: Cell, plan: ViewPlan) -> DeviceTensor:
    view, chain, nbytes = plan
    shape, strides, offset, dtype, is_conj, is_neg = view
    device = device_of(cell.ref.graph)  # type: ignore[arg-type]
    made: DeviceTensor = private.dense_wrapper(
        DeviceTensor, shape, strides, offset, None, dtype, _STRIDED, device, storage_size=nbytes
    )
    if is_conj or is_neg:
        private.set_conjugate_and_negative(made, is_conj, is_neg)
    held = made._held = Symbolic._of(cell, DENSE)
    held._views, made._geometry = chain, view
    return made


def view_of(cell: Cell, view: Geometry) -> DeviceTensor:
    return planned_view(cell, ViewPlan.of(cell.ref.value.spec, view))


def with_strides(x: Tensor, strides: Shape | None) -> DeviceTensor:
    """A copy with these strides, which must leave no gaps. None means row-major. No data moves until it is needed."""
    assert isinstance(x, DeviceTensor)
    ref = x._held._ref()
    if strides is None:
        return wrap(ref)
    shape = ref.value.spec.shape
    order = memory_order(shape, strides)
    stored = ref if list(order) == sorted(order) else ref.graph.op("permute", ref, dims=order)
    made = view_of(Cell(stored), Geometry(shape, strides, 0, x.dtype))
    # The view's value is known to be `ref`, so ops read that directly, and the permutation may never have to run.
    made._held._viewed = (stored.value, ref.value)
    return made
