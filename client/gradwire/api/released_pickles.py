"""Opens pickles of version 0.1 in which a `Coo` or `Csr` holds pins, and so a client.

A pickle names each class by its module. These have moved since, and some have other fields, so each old module is
entered in `sys.modules` with classes that turn the old fields into today's objects.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from gradwire.api import client, pins
from gradwire.api.ops import fft, sparse
from gradwire.containers import CONTAINER
from gradwire.graph.dispatch import Dispatcher
from gradwire.local import numpy_library, operand, pattern
from gradwire.local.library import Home
from gradwire.transport.handles import Handle
from gradwire_protos.ir import dtypes, spec


class _Spec:
    def __new__(cls, *fields: Any) -> Any:
        return spec.Spec(*fields[: len(spec.Spec._fields)])


class _Kind:
    def __new__(cls, device: str | None, form: str | None, wide_index: bool) -> Any:
        library = import_module("gradwire.frontends.torch.reader").READER.library if device else numpy_library.LIBRARY
        found = {None: None, "container": CONTAINER, "torch": library.own_sparse_form}
        if form not in found:
            found[form] = import_module("gradwire.frontends.numpy.scipy_sparse").form_of(form)
        return operand.Kind(Home(library, device or "cpu"), found[form], wide_index)


class _Operand(operand.Operand):
    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        fields = {("handle" if name == "slot" else name): value for name, value in state[1].items()}
        operand.Operand.__init__(self, **fields)


class _Dispatcher(Dispatcher):
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "journal" in state else vars(client.new_dispatcher(state["connection"])))


_MOVED: dict[str, dict[str, Any]] = {
    "gradwire.client": {"Client": client.Client, "Info": client.Info},
    "gradwire.dispatch": {"Dispatcher": _Dispatcher},
    "gradwire.operand": {"Kind": _Kind, "Operand": _Operand},
    "gradwire.ops.fft": {"FftOps": fft.FftOps},
    "gradwire.ops.sparse": {"SparseOps": sparse.SparseOps},
    "gradwire.pattern": {"Pattern": pattern.Pattern, "Canonical": pattern.Canonical},
    "gradwire.pins": {"Pin": pins.Pin},
    "gradwire.transport.slots": {"Slot": Handle},
    "gradwire_protos.dtypes": {"by_name": dtypes.by_name},
    "gradwire_protos.spec": {"Spec": _Spec, "Layout": spec.Layout},
}


def register() -> None:
    for name, contents in _MOVED.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update(contents)
