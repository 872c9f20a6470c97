"""Views. A view is a cell and a chain of ops, and a write to it runs the chain backwards to make the cell's new value.

An op can be in a chain once `writes_back` has registered its inverse. A chain with any other op is read-only.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from gradwire.graph import sites
from gradwire.graph.arguments import node_for
from gradwire.graph.refs import Ref
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops import OPS
from gradwire_protos.ops.common import wrap_dims


class View(NamedTuple):
    node: Apply
    # That of the result.
    spec: Spec
    # Set where it ends a run of views that stands for a longer one: the strides that the longer one gave at home.
    strides: Shape | None = None


# From a base and new contents for its view, with the view's attributes by keyword, to the new base.
WriteBack = Callable[..., Ref]
W = TypeVar("W", bound=WriteBack)

_WRITE_BACKS: dict[str, WriteBack] = {}


def writes_back(*names: str) -> Callable[[W], W]:
    def register(function: W) -> W:
        _WRITE_BACKS.update(dict.fromkeys(names, function))
        return function

    return register


def chain(spec: Spec, steps: Iterable[tuple[str, Mapping[str, Any]]]) -> tuple[View, ...]:
    """The views for these ops, each with its attributes, on a base of this spec."""
    views = []
    for name, given in steps:
        node = node_for(OPS[name], [spec], given, False)
        (spec,) = node.op.infer([spec], node.params, False)
        views.append(View(node, spec))
    return tuple(views)


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def through(base: Ref, views: Sequence[View]) -> list[Ref]:
    """The base, and what each view in turn makes of it."""
    refs, site = [base], sites.caller()
    for view in views:
        refs += base.graph.record(view.node, refs[-1:], site)
    return refs


def is_writable(views: Sequence[View]) -> bool:
    return all(view.node.name in _WRITE_BACKS for view in views)


def written(base: Ref, views: Sequence[View], part: Ref) -> Ref:
    """The base with `part` in the place that the views lead to."""
    for view in views:
        if view.node.name not in _WRITE_BACKS:
            what = "a broadcast or locked array" if view.node.name == "expand" else f"the result of {view.node.name}"
            raise InvalidArgument(f"{what} is read-only, and so are its views; write to a copy")
    for view, viewed in zip(reversed(views), reversed(through(base, views[:-1])), strict=False):
        part = _WRITE_BACKS[view.node.name](viewed, part, **view.node.params)
    return part


@writes_back("slice")
def _slice(base: Ref, part: Ref, **slicing: Shape) -> Ref:
    is_whole = slicing["counts"] == base.value.spec.shape and all(step == 1 for step in slicing["steps"])
    return part if is_whole and not base.graph.has_gradients else base.graph.op("set_slice", base, part, **slicing)


@writes_back("reshape")
def _reshape(base: Ref, part: Ref, shape: Shape) -> Ref:
    return base.graph.op("reshape", part, shape=base.value.spec.shape)


@writes_back("permute")
def _permute(base: Ref, part: Ref, dims: Shape) -> Ref:
    return base.graph.op("permute", part, dims=inverse(wrap_dims(dims, len(dims))))


def _undone_by(name: str) -> WriteBack:
    return lambda base, part, **attributes: base.graph.op(name, part, **attributes)


_WRITE_BACKS.update({name: _undone_by(name) for name in ("transpose", "t", "conj", "neg")})
_WRITE_BACKS.update(view_as_real=_undone_by("view_as_complex"), view_as_complex=_undone_by("view_as_real"))


@writes_back("as_strided")
def _as_strided(base: Ref, part: Ref, shape: Shape, strides: Shape, offset: int) -> Ref:
    return base.graph.op("set_strided", base, part, strides=strides, offset=offset)


@writes_back("real")
def _real(base: Ref, part: Ref) -> Ref:
    return base.graph.op("set_real", base, part) if base.value.spec.dtype.is_complex else part


@writes_back("imag")
def _imag(base: Ref, part: Ref) -> Ref:
    return base.graph.op("set_imag", base, part)


@writes_back("detach")
def _detach(base: Ref, part: Ref) -> Ref:
    return base.graph.op("set_data", base, part) if base.value.spec.dtype.is_inexact else part
