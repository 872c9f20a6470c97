"""The header of a flush. One that is wired as an earlier one was names that, and sends only what differs."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from gradwire.transport import headers
from gradwire.transport.attempts import Call
from gradwire.transport.link import Link
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.v1.program_pb2 import Flush, ProgramRequest, Retention
from gradwire_protos.wire import codec, frames
from gradwire_protos.wire.rpcs import FLUSH, Route

_REMEMBERED_EXECUTABLES = 64
# Checkpoints, and values that a program keeps now and then, give one loop a few wirings.
_WIRINGS = 16


class Executable:
    """A flush's program for inputs of given specs. Its identity stands for both."""

    def __init__(self, program: Program, specs: tuple[Spec, ...], outputs: tuple[Spec, ...]) -> None:
        self.program, self.specs, self.outputs = program, specs, outputs
        # The positions of the inputs of each sort.
        self.numbers = [at for at, spec in enumerate(specs) if spec.layout is Layout.SCALAR]
        self.tensors = [at for at, spec in enumerate(specs) if spec.layout is not Layout.SCALAR]
        self.sparse_outputs = [at for at, spec in enumerate(outputs) if spec.is_sparse]
        # Whether any lineage has this program, which takes memory only once, and whether any call has had it.
        self.has_run = self.is_sent = False

    @cached_property
    def template(self) -> headers.Template:
        return headers.new_template(Route(FLUSH, self.program), self.outputs)


executable_of = lru_cache(_REMEMBERED_EXECUTABLES)(Executable)


class Arguments(NamedTuple):
    """Fields mean what they do in program.proto."""

    # For each of the executable's tensors: the id that it has or is to get, or empty.
    ids: list[bytes]
    # By position. Their `keep_as` is that id.
    uploads: dict[int, codec.HostTensor]
    numbers: list[Array]
    keep_as: list[bytes]
    send: tuple[int, ...]
    donated: tuple[int, ...]
    release: list[bytes]
    retention: Retention


class _Remembered(NamedTuple):
    key: bytes
    numbers: Sequence[Array]


@dataclass(slots=True, kw_only=True)
class FlushCall(Call):
    executable: Executable
    arguments: Arguments

    def fields(self, link: Link) -> bytes:
        given = self.arguments
        if not self.executable.is_sent:
            self.executable.is_sent = True
            return self.program_fields(link) + self._in_full(b"")
        listed, wiring = frames.split(list(filter(None, given.ids + given.keep_as + given.release)))
        uploads = tuple([(at, bool(x.keep_as), x.outline().index_type) for at, x in given.uploads.items()])
        form = wiring, uploads, bytes(map(bool, given.keep_as)), given.send, given.donated
        known: dict[Hashable, _Remembered | None] = link.wirings.setdefault(self.executable, {})
        if remembered := known.get(form):
            return self._as_repeat(remembered, listed)
        # Most flushes that come a second time are a loop's. Others are not worth the server's memory.
        key = os.urandom(codec.ID_BYTES) if form in known else b""
        known[form] = _Remembered(key, given.numbers) if key else None
        if len(known) > _WIRINGS:
            del known[next(iter(known))]
        return self.program_fields(link) + self._in_full(key)

    def _as_repeat(self, remembered: _Remembered, listed: bytes) -> bytes:
        request = ProgramRequest()
        request.call.packed_reply = True
        repeat = request.repeat
        repeat.of, repeat.frames = remembered.key, listed
        for position, new, old in zip(self.executable.numbers, self.arguments.numbers, remembered.numbers, strict=True):
            if new is not old and new.tobytes() != old.tobytes():
                repeat.changed.append(position)
                codec.write_number(repeat.numbers.add(), new.item())
        return request.SerializeToString()

    def _in_full(self, key: bytes) -> bytes:
        given, specs = self.arguments, self.executable.specs
        outlines = {
            at: codec.Outline(specs[at], number=number.tobytes())
            for at, number in zip(self.executable.numbers, given.numbers, strict=True)
        }
        for at, entry_id in zip(self.executable.tensors, given.ids, strict=True):
            upload = given.uploads.get(at)
            outlines[at] = upload.outline() if upload else codec.Outline(specs[at], False, kept_as=entry_id)
        options = Flush(keep_as=given.keep_as, send=given.send, donated=given.donated, release=given.release)
        options.retention, options.remember_as = given.retention, key
        return self.template.write_operands([outlines[at] for at in range(len(specs))], options)
