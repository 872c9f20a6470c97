"""Pickling. Each of our objects becomes a call of `gradwire._load` with a version, a kind, and plain fields.

No other name of ours is in a pickle, so modules and classes can move. No field of a saved pickle holds a token or a
key.
"""

import copyreg
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from gradwire.api.client import Client
from gradwire.api.ops.fft import FftOps
from gradwire.api.ops.sparse import SparseOps
from gradwire.api.pins import Pin
from gradwire.api.placeholders import Placeholder
from gradwire.api.reports import Info, Stats
from gradwire.api.transforms import Capturing, Transform, Transformed
from gradwire.containers import Coo, Csr, introduce_to_jax
from gradwire.frontends import kind_named
from gradwire.frontends.numpy.array import Array
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.sparse_forms import format_of, kind_like, order_of
from gradwire.frontends.numpy.duck_typing import prepare_for_xarray
from gradwire.frontends.numpy.standard.inspection import Device
from gradwire.local import numpy_library
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.runtime import transfers
from gradwire.runtime.runtime import Runtime, runtime_of_client
from gradwire.transforms.dispatch import Dispatcher
from gradwire.transport import credentials
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire.transport.targets import TLS, Target
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Layout, Spec

# Versions 1 and 2 named our classes. released_pickles.py opens those.
VERSION = 3
Fields = dict[str, Any]


def _client_fields(connection: Connection, runtime: Runtime, *, for_worker: bool = False) -> Fields:
    target, timeout, eager_bytes, progress = connection.settings()
    credentials.remember_client(target)
    return {
        "id": target.client_id,
        "addresses": target.addresses,
        "private_address": target.borrowed,
        "balance": target.balance,
        "tls": target.files,
        "needs_token": target.needs_token or bool(target.token),
        "sealed_token": credentials.sealed_token(target) if for_worker else None,
        "timeout": timeout,
        "eager_bytes": eager_bytes,
        "progress": progress,
        "recover": runtime.recovers,
    }


def _connection(fields: Fields) -> Connection:
    target = Target(
        fields["addresses"],
        fields["balance"],
        fields["sealed_token"] and credentials.unsealed_token(fields["sealed_token"], fields["id"]),
        files=fields["tls"],
        client_id=fields["id"],
        is_copy=True,
        needs_token=fields["needs_token"],
        borrowed=fields["private_address"],
    )
    return Connection(target, fields["timeout"], fields["eager_bytes"], fields["progress"])


def _runtime(fields: Fields) -> Runtime:
    return runtime_of_client(fields["id"]) or Runtime(_connection(fields).sticky(), Array, recovers=fields["recover"])


def _pin_fields(pin: Pin) -> Fields:
    """A released pin has no `values`."""
    spec, (home, form, wide_index, is_matrix), operand = pin._spec, pin._kind, pin._operand
    return {
        "connection": pin._dispatcher,
        "spec": (spec.dtype.name, spec.shape, spec.layout.name, spec.sparse_dim, spec.nnz, spec.listed),
        "kind": (None if home.library is numpy_library.LIBRARY else home.device, form and form.name, wide_index),
        "is_matrix": is_matrix,
        "values": operand and operand.values,
        "index": operand and operand.index,
        "entry": operand and operand.handle and operand.handle.id,
    }


def _pin(fields: Fields) -> Pin:
    dtype, shape, layout, *rest = fields["spec"]
    spec = Spec(dtypes.by_name(dtype), shape, Layout[layout], *rest)
    kind, operand = kind_named(*fields["kind"])._replace(is_matrix=fields["is_matrix"]), None
    if fields["values"] is not None:
        pattern = Pattern(spec.sparse_shape, fields["index"]) if spec.is_sparse else None
        # The copy uses the original's entry on the server, and leaves releasing it to the original.
        operand = Operand(spec, fields["values"], kind, pattern, Handle(None, fields["entry"]), True, {})
    pin = object.__new__(Pin)
    pin._hold(fields["connection"], spec, kind, operand)
    return pin


def _array_fields(x: Array) -> Fields:
    """An Array is pickled with its data, since the server may be gone by the time that it is loaded."""
    data = transfers.get(x)
    fields = {"device": x.device, "data": data[()] if x._is_scalar else data}
    # A download is sorted and has one of three formats, so a SciPy array's own format and order go with it.
    return fields | ({"form": (format_of(x), str(order_of(x)))} if classes.is_scipy(x) else {})


def _array(fields: Fields) -> Any:
    # The Array may be part of an xarray object, which unpickling makes without any call that we would see.
    prepare_for_xarray()
    made = transfers.put_array(fields["device"].runtime, fields["data"])
    made._is_scalar = isinstance(fields["data"], np.generic)
    if "form" in fields:
        made._kind = kind_like(made, *fields["form"])
    return made


def _with_attributes(kind: type, fields: Fields) -> Any:
    made: Any = object.__new__(kind)
    vars(made).update(fields)
    if kind in (Coo, Csr):
        introduce_to_jax()
    return made


def _plain(kind: type) -> tuple[type, Callable[[Any], Fields], Callable[[Fields], Any]]:
    return kind, lambda x: dict(vars(x)), partial(_with_attributes, kind)


def _of_client(kind: type) -> tuple[type, Callable[[Any], Fields], Callable[[Fields], Any]]:
    return kind, lambda x: {"connection": x._dispatcher}, lambda fields: kind(fields["connection"])


# For each kind: its class, the fields of an object, and the object for such fields.
_KINDS: dict[str, tuple[type, Callable[..., Fields], Callable[[Fields], Any]]] = {
    "connection": (
        Dispatcher,
        lambda x, **options: _client_fields(x.connection, x.runtime, **options),
        lambda fields: Dispatcher(_connection(fields), _runtime(fields), Placeholder),
    ),
    "device": (
        Device,
        lambda x, **options: _client_fields(x.runtime.connection, x.runtime, **options),
        lambda fields: Device(_runtime(fields)),
    ),
    "client": _of_client(Client),
    "client.sparse": _of_client(SparseOps),
    "client.fft": _of_client(FftOps),
    "pin": (Pin, _pin_fields, _pin),
    "array": (Array, _array_fields, _array),
    "coo": _plain(Coo),
    "csr": _plain(Csr),
    "tls": _plain(TLS),
    "info": _plain(Info),
    "stats": _plain(Stats),
    "transform": (
        Transform,
        lambda x: {"connection": x.dispatcher, "gradient": x.gradient},
        lambda fields: Transform(fields["connection"], fields["gradient"]),
    ),
    "capturing": (Capturing, lambda x: {"connection": x.dispatcher}, lambda fields: Capturing(fields["connection"])),
    "transformed": (
        Transformed,
        lambda x: {"transform": x._run, "function": x._function},
        lambda fields: Transformed(fields["transform"], fields["function"]),
    ),
}


def load(version: int, kind: str, fields: Fields) -> Any:
    if version > VERSION or kind not in _KINDS:
        raise InvalidArgument(f"this pickle of a {kind} was written by a later gradwire; upgrade to load it")
    return _KINDS[kind][2](fields)


def _reduce(kind: str, x: Any, **options: Any) -> tuple[Any, ...]:
    return load, (VERSION, kind, _KINDS[kind][1](x, **options))


def register() -> None:
    load.__module__, load.__qualname__ = "gradwire", "_load"
    for kind, (cls, _, _) in _KINDS.items():
        copyreg.pickle(cls, partial(_reduce, kind))
    # What `multiprocessing` and DataLoader send goes through a pipe and never into a file, so it may carry the token.
    for kind in ("connection", "device"):
        ForkingPickler.register(_KINDS[kind][0], partial(_reduce, kind, for_worker=True))
