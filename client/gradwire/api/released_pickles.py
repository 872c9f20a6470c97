"""Opens the pickles of version 0.1, which name our classes by their modules and hold their private fields.

Where a name is gone, a stand-in is entered under it. Where a class lives on with other fields, it is given a
`__setstate__` that takes the old ones. Today's pickles use neither. The files in tests/compatibility/stored/ hold
every such name.
"""

import dataclasses
import re
import sys
from functools import partial
from types import ModuleType
from typing import Any

from gradwire.api import client, pins, reports, transforms
from gradwire.api.ops import fft, sparse
from gradwire.api.placeholders import Placeholder
from gradwire.frontends import kind_named
from gradwire.frontends.numpy.standard.inspection import Device
from gradwire.local import operand, pattern
from gradwire.runtime import transfers
from gradwire.runtime.runtime import Runtime, runtime_of_client
from gradwire.transforms import gradients
from gradwire.transforms.dispatch import Dispatcher
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire.transport.targets import TLS, Target
from gradwire_protos.ir import dtypes, spec

State = dict[str, Any]
_PRIVATE_ADDRESS = re.compile(r"unix:.*/gradwire-\w{8}/server\.sock")


class _Spec:
    def __new__(cls, *fields: Any) -> Any:
        return spec.Spec(*fields[: len(spec.Spec._fields)])


class _Kind:
    def __new__(cls, *names: Any) -> Any:
        return kind_named(*names)


def _journal_copy(key: str, settings: tuple[Any, ...], stand_in: Any, recovers: bool) -> Runtime:
    target = dataclasses.replace(settings[0], client_id=key)
    return runtime_of_client(key) or Runtime(Connection(target, *settings[1:]), stand_in, recovers=recovers)


def _set_target(target: Target, state: State) -> None:
    """The secrets in the file are used, and stay out of any new pickle."""
    (address, *_), balance = state["addresses"], state["balance"]
    if _PRIVATE_ADDRESS.fullmatch(address):
        Target.__init__(target, (), balance, is_copy=True, borrowed=address)
    else:
        Target.__init__(target, **state, files=state["pems"] and TLS())


def _set_dispatcher(dispatcher: Dispatcher, state: State) -> None:
    connection = state["connection"]
    if runtime := state.get("journal"):
        connection.target = dataclasses.replace(connection.target, client_id=runtime.connection.target.client_id)
    made = Dispatcher(connection, runtime, Placeholder) if runtime else client.new_dispatcher(connection)
    vars(dispatcher).update(vars(made))


def _set_operand(made: operand.Operand, state: tuple[None, State]) -> None:
    fields = {("handle" if name == "slot" else name): value for name, value in state[1].items() if name != "unit"}
    operand.Operand.__init__(made, **fields)


def _set_pin(pin: pins.Pin, state: State) -> None:
    pin._hold(state["_dispatcher"], state["_spec"], state["_kind"], state["_operand"])


def _set_transformed(transformed: transforms.Transformed, state: State) -> None:
    run = state["_run"]
    dispatcher, *gradient = run.args if isinstance(run, partial) else (run.__self__,)
    vars(transformed).update(state, _run=transforms.Transform(dispatcher, tuple(gradient) or None))


_GONE: dict[str, dict[str, Any]] = {
    "gradwire.client": {"Client": client.Client, "Info": reports.Info},
    "gradwire.dispatch": {"Dispatcher": Dispatcher},
    "gradwire.operand": {"Kind": _Kind, "Operand": operand.Operand},
    "gradwire.ops.fft": {"FftOps": fft.FftOps},
    "gradwire.ops.sparse": {"SparseOps": sparse.SparseOps},
    "gradwire.pattern": {"Pattern": pattern.Pattern, "Canonical": pattern.Canonical},
    "gradwire.pins": {"Pin": pins.Pin},
    "gradwire.transport.slots": {"Slot": Handle},
    "gradwire_protos.dtypes": {"by_name": dtypes.by_name},
    "gradwire_protos.spec": {"Spec": _Spec, "Layout": spec.Layout},
    "gradwire.api.transforms": {"_Transformed": transforms.Transformed},
    "gradwire.graph.dispatch": {"Dispatcher": Dispatcher},
    "gradwire.graph.gradients": {"value_and_grad": gradients.value_and_grad},
    "gradwire.graph.transfers": {"put_array": transfers.put_array},
    "gradwire.graph.journal": {"_journal_copy": _journal_copy},
}
_CHANGED: dict[Any, Any] = {
    Target: _set_target,
    Device: lambda device, state: Device.__init__(device, state["journal"]),
    Dispatcher: _set_dispatcher,
    operand.Operand: _set_operand,
    pins.Pin: _set_pin,
    transforms.Transformed: _set_transformed,
}


def register() -> None:
    for name, contents in _GONE.items():
        vars(sys.modules.setdefault(name, ModuleType(name))).update(contents)
    for kind, set_state in _CHANGED.items():
        kind.__setstate__ = set_state
