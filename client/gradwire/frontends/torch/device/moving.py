"""`put` and `get` of torch's objects, and `Module.to`.

A parameter moves in place, as it does to CUDA, so ties, hooks and an optimizer that was made earlier still point at it.
"""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.utils.rnn import PackedSequence
from torch.optim import Optimizer

from gradwire.callers import package_of
from gradwire.frontends.numpy import library_calls
from gradwire.frontends.torch.device import optimizers, patches, private, transfer, uninitialized
from gradwire.frontends.torch.device.names import aliases, device_of
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor, like_leaf
from gradwire.frontends.torch.torch_sparse import TrainableCsr
from gradwire.graph.symbolic import Symbolic
from gradwire.local import trees
from gradwire.runtime.runtime import Runtime
from gradwire_protos.errors import InvalidArgument

Convert = Callable[[Tensor], Tensor]
# They hook into the gradients of the parameters that they were given, or hold shards of them.
_DISTRIBUTED = ("DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule")
# A library's modules may override these methods. The frame that asks for a move is the first that is none of them.
_MOVES = frozenset(("__call__", "_apply", "cpu", "to", "wrapped", "wrapper"))
_has_warned = False


def _check_class(x: Tensor) -> None:
    if type(x) not in (Tensor, Parameter, DeviceTensor, SparseTensor, TrainableCsr):
        raise InvalidArgument(
            f"a {type(x).__name__} would lose its class on the server, and all that the class does; "
            "make it a plain tensor or Parameter first"
        )


def _refuse_distributed(module: Module) -> None:
    for kind in {kind for each in module.modules() for kind in type(each).__mro__}:
        if kind.__name__ in _DISTRIBUTED:
            raise InvalidArgument(
                f"{kind.__name__} cannot average gradients on the server; do without the wrapper, "
                "and after backward all_reduce the .cpu() of each gradient"
            )


def _replace(x: Tensor, data: Tensor, convert: Convert) -> None:
    """The leaf `x` becomes `data`, and stays the same object."""
    _check_class(x)
    moved = like_leaf(data.detach(), x)
    moved.grad = None if x.grad is None else convert(x.grad).detach().requires_grad_(x.grad.requires_grad)
    private.swap(x, moved)
    optimizers.note_move()


def _scripted_slots(module: Module) -> list[tuple[Module, str, Tensor]]:
    """A scripted module holds a parameter's data and not the object, so it must be given the parameter again."""
    return [slot for slot in _named_tensors(module) if isinstance(slot[0], torch.jit.ScriptModule)]


def _warn_if_moved_by_library() -> None:
    """Warns once if a library, such as a trainer, undoes the user's `put`.

    Under `gradwire run` it does not: there the trainer has chosen the server itself, and leaves it when it is done.
    """
    global _has_warned
    if _has_warned or aliases:
        return
    if (call := library_calls.current()) is None:
        return
    frames = [frame for frame in reversed(call.frames) if package_of(frame) != "torch"]
    if asking := next(dropwhile(lambda frame: frame.f_code.co_name in _MOVES, frames), None):
        _has_warned, line = True, call.line
        warnings.warn_explicit(
            f"{package_of(asking)} has moved a model from the server to this machine's CPU, where it now runs; "
            "for a library that picks the device itself, leave out remote.put and start the script by `gradwire run`",
            UserWarning,
            line.f_code.co_filename,
            line.f_lineno,
        )


class _KeepingParameters:
    """Wraps the function by which `Module.to` converts each tensor, so that parameters stay the same objects."""

    def __init__(self, module: Module, convert: Convert) -> None:
        self._module, self._convert = module, convert
        self._slots: list[tuple[Module, str, Tensor]] | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if uninitialized.is_uninitialized(x):
            return uninitialized.convert(x, self._convert)
        converted = self._convert(x)
        if isinstance(x, DeviceTensor) == isinstance(converted, DeviceTensor) or not isinstance(x, Parameter):
            if isinstance(x, DeviceTensor) and converted.device != x.device:
                optimizers.note_move()
            return converted
        if self._slots is None:
            _refuse_distributed(self._module)
            self._slots = _scripted_slots(self._module)
            if converted.is_cpu:
                _warn_if_moved_by_library()
        _replace(x, converted, self._convert)
        for owner, name, _ in (slot for slot in self._slots if slot[2] is x):
            setattr(owner, name, x)
        return x


def install() -> None:
    patches.around_module_moves(
        lambda module, fn: fn if type(fn) is _KeepingParameters else _KeepingParameters(module, fn)
    )


def _named_tensors(module: Module) -> Iterator[tuple[Module, str, Tensor]]:
    """Parameters, buffers, and tensors that are plain attributes, each with its owner and name."""
    for owner in module.modules():
        options = {"recurse": False, "remove_duplicate": False}
        named = [*owner.named_parameters("", **options), *owner.named_buffers("", **options), *vars(owner).items()]
        yield from ((owner, name, value) for name, value in named if isinstance(value, Tensor))


class _Put:
    """One call of `put`, in which a tensor that occurs twice stays one tensor."""

    def __init__(self, device: torch.device, modules: Sequence[Module]) -> None:
        self._device = device
        # Listed before anything moves, since a scripted module loses track of a parameter that does.
        self._slots = {id(module): list(_named_tensors(module)) for module in modules}
        # By id, with the original, so that nothing else can get that id.
        self._moved: dict[int, tuple[Tensor, Tensor]] = {}

    def _copy(self, x: Tensor) -> Tensor:
        return x.detach().clone() if x.device == self._device else transfer.move(x.detach(), self._device)

    def in_place(self, x: Tensor) -> Tensor:
        if uninitialized.is_uninitialized(x):
            uninitialized.convert(x, self._copy)
        elif x.device != self._device:
            _replace(x, self._copy(x), self._copy)
        self._moved[id(x)] = x, x
        return x

    def tensor(self, x: Tensor) -> Tensor:
        if id(x) in self._moved:
            return self._moved[id(x)][1]
        if isinstance(x, Parameter) or uninitialized.is_uninitialized(x):
            return self.in_place(x)
        if private.wraps_tensors(x):
            moved = x.to(self._device, copy=True)
        else:
            _check_class(x)
            moved = like_leaf(self._copy(x), x) if x.is_leaf else x.to(self._device, copy=True)
        if x.is_leaf and x.requires_grad:
            optimizers.note_copy(x, moved)
        self._moved[id(x)] = x, moved
        return moved

    def any(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return self.tensor(x)
        if isinstance(x, PackedSequence):
            # torch needs the sizes of the batches on the CPU.
            return trees.map_leaves(
                lambda each: each if each is None or each is x.batch_sizes else self.tensor(each), x
            )
        if isinstance(x, Optimizer):
            optimizers.move_state(x)
            return x
        for owner, name, tensor in self._slots[id(x)]:
            moved = tensor if tensor.device == self._device else self.tensor(tensor)
            if moved is not tensor or isinstance(owner, torch.jit.ScriptModule):
                setattr(owner, name, moved)
        return x


def put(runtime: Runtime, objects: Sequence[Any]) -> list[Any]:
    modules = [x for x in objects if isinstance(x, Module)]
    for module in modules:
        _refuse_distributed(module)
    mover = _Put(device_of(runtime), modules)
    for x in objects:
        if isinstance(x, Optimizer):
            for parameter in optimizers.parameters_of(x):
                mover.in_place(parameter)
    return [mover.any(x) for x in objects]


def _device_tensors(x: Any) -> list[DeviceTensor]:
    if isinstance(x, Module):
        found: Any = [vars(each) for each in x.modules()]
    else:
        found = [x.param_groups, list(x.state.values())] if isinstance(x, Optimizer) else x
    return [tensor for leaf in trees.leaves(found) for tensor in _device_tensors_in(leaf)]


def _device_tensors_in(x: Any) -> list[DeviceTensor]:
    if isinstance(x, Tensor) and private.wraps_tensors(x):
        return [tensor for part in private.wrapped_by(x) for tensor in _device_tensors_in(part)]
    return [x] if isinstance(x, DeviceTensor) else []


def _mapped(function: Convert, x: Any) -> Any:
    if isinstance(x, DeviceTensor):
        return function(x)
    return private.rewrapped(x, partial(_mapped, function)) if _device_tensors_in(x) else x


def held_by(x: Any) -> list[Symbolic]:
    return [held for tensor in _device_tensors(x) for held in transfer.held_by(tensor)]


def local_form(x: DeviceTensor, found: Mapping[int, Tensor]) -> Tensor:
    """The CPU tensor for `x`. `found` has the downloaded data of each of `held_by(x)`, by id."""
    return transfer.local_form(x, [found[id(held)] for held in transfer.held_by(x)])


def map_tensors(function: Convert, x: Any, memo: dict[int, Any]) -> Any:
    """Applies `function` to each device tensor in `x`. A module or an optimizer is deep-copied, and left as it is."""
    if isinstance(x, Tensor | PackedSequence):
        return trees.map_leaves(partial(_mapped, function), x)
    tensors = _device_tensors(x)
    memo.update({id(tensor): like_leaf(function(tensor), tensor) for tensor in tensors if id(tensor) not in memo})
    return copy.deepcopy(x, memo) if tensors else x
