"""Random streams of Flush calls, as a training loop sends them: each step reads what earlier ones have kept."""

from contextlib import suppress
from itertools import pairwise

import numpy as np

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.program import Apply, Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS
from gradwire_protos.v1.program_pb2 import Retention
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.wire import codec, frames, framing, programs
from gradwire_protos.wire.rpcs import FLUSH
from tests.fuzz import generate, loops
from tests.fuzz.inputs import pack

# The server overwrites only donated values of 64 KiB or more. An input has no room for those, so they are drawn there.
_LARGE = Spec(dtypes.FLOAT32, (128, 128))
_ROWS, _INDEX = Spec(dtypes.FLOAT32, (2, 128)), Spec(dtypes.INT64, (2,))
_NUMBER, _INTEGER = Spec(dtypes.FLOAT64, (), Layout.SCALAR), Spec(dtypes.INT64, (), Layout.SCALAR)
# Ops that can overwrite an operand, and ops whose results share one's memory, which must then stay as it is.
_UPDATES = [
    ("neg", [_LARGE], {}),
    ("mul", [_LARGE, _NUMBER], {}),
    ("add_scaled", [_LARGE, _LARGE, _NUMBER], {}),
    ("foreach", [_LARGE, _LARGE, _NUMBER], {"function": "mul", "count": 2}),
    ("fused_adam", [*[_LARGE] * 4, Spec(dtypes.FLOAT32, ()), *[_NUMBER] * 5], {"count": 1}),
    ("set_slice", [_LARGE, _ROWS], {"starts": (0, 0), "counts": (2, 128), "steps": (1, 1)}),
    ("index_add", [_LARGE, _INDEX, _ROWS], {"dim": 0}),
    ("index_put", [_LARGE, _ROWS, _INDEX], {}),
    ("detach", [_LARGE], {}),
    ("permute", [_LARGE], {"dims": (1, 0)}),
    ("reshape", [_LARGE], {"shape": (128, 128)}),
    ("slice", [_LARGE], {"starts": (0, 0), "counts": (2, 128), "steps": (1, 1)}),
]


def _apply(name, refs, **params):
    return Apply(OPS[name], tuple(refs), OPS[name].bind(params))


def _update(random):
    """A program on large values, and the specs of its inputs."""
    inputs = [*[_LARGE] * random.randint(1, 4), _ROWS, _INDEX, _NUMBER, Spec(dtypes.FLOAT32, ())]
    specs, nodes = inputs.copy(), []
    for name, operands, params in random.choices(_UPDATES, k=random.randint(1, 3)):
        unused = random.sample(range(len(specs)), len(specs))
        refs = []
        for spec in operands:
            refs.append(next(ref for ref in unused if specs[ref] == spec))
            unused.append(unused.pop(unused.index(refs[-1])))
        nodes.append(_apply(name, refs, **params))
        specs += nodes[-1].op.infer(operands, nodes[-1].params, False)
    return Program(len(inputs), tuple(nodes), tuple(range(len(inputs), len(specs)))[-2:]), inputs


def _with_fallible_branch(program, first):
    """Adds an input, a look-up by it that is often out of range, and an output of that. `first` counts its values."""
    arity = program.arity
    program = loops.renumbered(program, range(arity), arity + 1)
    nodes = (_apply("index_select", (arity, arity), dim=0), _apply("neg", (first + 1,)))
    return Program(arity + 1, program.nodes + nodes, (*program.outputs, first + 2))


class _Client:
    """It never sees a reply, so now and then it names an output that has failed."""

    def __init__(self, random):
        self.random = random
        self.retention = random.choice(Retention.values())
        self.messages = []
        # The specs of the values that it takes to be on the server, by their ids.
        self.live = {}

    def frame(self):
        return self.random.randbytes(frames.FRAME_BYTES)

    def send(self, request, arrays):
        """The arrays follow in chunks that are cut anywhere, of which the first may share the header's message."""
        random, data = self.random, b"".join(piece for array in arrays for piece in framing.pieces(array))
        for option in ("ask_first", "packed_reply", "short_chunks", "heartbeats"):
            setattr(request.call, option, random.random() < 0.25)
        cuts = sorted({0, len(data), *(random.randint(0, len(data)) for _ in range(random.randrange(3)))})
        chunks = [data[start:end] for start, end in pairwise(cuts)]
        if chunks and not request.call.ask_first and random.random() < 0.5:
            request.chunk = chunks.pop(0)
        self.messages += [message.SerializeToString() for message in (request, *(Reply(chunk=x) for x in chunks))]

    def flush(self, program, tensors, **options):
        """A request whose buffers are all streamed, and their arrays."""
        request = FLUSH.request(flush={"retention": self.retention, **options})
        programs.write_program(request.program, program)
        for tensor in tensors:
            codec.write_outline(request.inputs.add(), tensor.outline())
        return request, [array for tensor in tensors for array in tensor.buffers()]

    def put(self, tensors):
        """Keeps the tensors under their ids. The server draws those that have no values."""
        uploads, drawn = ([x for x in tensors if (x.values is None) == lacks] for lacks in (False, True))
        seed = len(uploads)
        nodes = tuple(
            _apply("random.normal", [seed + i], shape=x.spec.shape, dtype=x.spec.dtype) for i, x in enumerate(drawn)
        )
        first = seed + len(drawn)
        program = Program(first, nodes, tuple(range(first, first + len(drawn))))
        seeds = [codec.HostTensor(_INTEGER, np.array(self.random.randrange(99))) for _ in drawn]
        self.send(*self.flush(program, uploads + seeds, keep_as=[x.keep_as for x in drawn]))
        self.live |= {x.keep_as: x.spec for x in tensors}

    def follow(self):
        """One call of random ops on what is there, which donates and releases some of it."""
        random = self.random
        ids = random.choices(list(self.live), k=random.randint(1, 3))
        inputs = [self.live[each] for each in ids]
        program = generate.extended(random, Program(len(ids), (), tuple(range(len(ids)))), inputs, 4)
        specs, frame = loops.specs_of(program, inputs), self.frame()
        kept = [frame + frames.place(position) for position in range(len(program.outputs))]
        donated = [position for position in range(len(ids)) if random.random() < 0.3]
        send = [position for position in range(len(kept)) if random.random() < 0.5]
        tensors = [codec.HostTensor(spec, kept_as=each) for each, spec in zip(ids, inputs, strict=True)]
        request, _ = self.flush(program, tensors, keep_as=kept, send=send, donated=donated)
        released = [each for each in self.live if each not in ids and random.random() < 0.15]
        random.choice((request.call, request.flush)).release.extend(released)
        self.send(request, [])
        self.forget([*released, *(ids[position] for position in donated)])
        self.note(kept, [specs[ref] for ref in program.outputs])

    def forget(self, ids):
        for each in ids:
            self.live.pop(each, None)

    def note(self, ids, specs):
        # Only a reply would tell how many entries a sparse output has.
        self.live |= {each: spec for each, spec in zip(ids, specs, strict=True) if each and not spec.is_sparse}

    def loop(self, program, inputs):
        """Steps of one program. Each input is a number, a fresh upload, a constant, or carried from step to step."""
        random, turns = self.random, self.random.choice((2, 3, 3, 5, 8))
        specs = loops.specs_of(program, inputs)
        tensors = [codec.HostTensor(x) if x in (_LARGE, _ROWS) else generate.tensor(random, x) for x in inputs]
        roles = [self._role(x) for x in tensors]
        carried = [position for position, role in enumerate(roles) if role == "carried"]
        outputs = (*(loops.successor(random, specs, position) for position in carried), *program.outputs)
        program, results = program._replace(outputs=outputs), [specs[ref] for ref in outputs]
        if random.random() < 0.3:
            program = _with_fallible_branch(program, len(specs))
            tensors, roles = [*tensors, generate.tensor(random, _INDEX)], [*roles, "upload"]
        # The carry keeps its places from frame to frame, and the other outputs come after those of the inputs.
        others = range(len(tensors), len(tensors) + len(program.outputs) - len(carried))
        places = [*map(frames.place, carried), *(frames.place(i) if random.random() < 0.8 else b"" for i in others)]
        donated = [position for position in carried if random.random() < 0.7]
        send = [position for position in range(len(places)) if random.random() < 0.4]
        releases, key = random.random() < 0.6, random.randbytes(codec.ID_BYTES)
        constants, old, earlier = self.frame(), self.frame(), None
        self.put(
            [
                codec.HostTensor(x.spec, x.values, x.index, {"carried": old}.get(role, constants) + frames.place(i))
                for i, (x, role) in enumerate(zip(tensors, roles, strict=True))
                if role in ("carried", "constant")
            ]
        )
        for _ in range(turns):
            new = self.frame()
            frame_of = {"carried": old, "constant": constants, "kept upload": new}
            operands = [
                self._operand(x, role, frame_of.get(role, b"") + frames.place(i))
                for i, (x, role) in enumerate(zip(tensors, roles, strict=True))
            ]
            kept = [place and new + place for place in places]
            released = [old + place for place in places[len(carried) :] if place and releases]
            request, arrays = self.flush(program, operands, keep_as=kept, send=send, donated=donated, release=released)
            request.flush.other_live_bytes = random.choice((0, 1 << 10, 1 << 20))
            if earlier is None:
                request.call.remember_program, request.flush.remember_as, earlier = True, key, request
            elif random.random() < 0.75:
                request = _as_repeat(request, earlier)
            elif random.random() < 0.7:
                program_hash = programs.hash_of(request.program, program.arity)
                request.program.Clear()
                request.program.nodes.add(remembered=program_hash)
            self.send(request, arrays)
            self.forget([*released, *(operands[position].kept_as for position in donated)])
            self.note(kept[: len(results)], results)
            old = new

    def _role(self, tensor):
        if tensor.spec.layout is Layout.SCALAR:
            return "number"
        carried = ("carried",) * (0 if tensor.spec.is_sparse else 4)
        return self.random.choice(("constant", *carried, *(() if tensor.values is None else ("upload", "kept upload"))))

    def _operand(self, first, role, name):
        """One step's input, in the likeness of the first."""
        if role in ("carried", "constant"):
            return codec.HostTensor(first.spec, kept_as=name)
        # A repeat cannot change how many entries there are.
        is_same = first.spec.is_sparse or self.random.random() < 0.3
        fresh = first if is_same else generate.tensor(self.random, first.spec)
        return codec.HostTensor(fresh.spec, fresh.values, fresh.index, name if role == "kept upload" else b"")


def _as_repeat(request, earlier):
    flush = request.flush
    ids = [*(x.kept_as or x.keep_as for x in request.inputs), *flush.keep_as, *flush.release]
    repeat = {"of": earlier.flush.remember_as, "frames": frames.split(list(filter(None, ids)))[0]}
    pairs = enumerate(zip(request.inputs, earlier.inputs, strict=True))
    changed = [i for i, (new, old) in pairs if new.scalar.SerializeToString() != old.scalar.SerializeToString()]
    repeat |= {"changed": changed, "numbers": [request.inputs[i].scalar for i in changed]}
    return FLUSH.request(repeat=repeat | {"other_live_bytes": flush.other_live_bytes})


def stream(random):
    """A fuzzer's input."""
    client = _Client(random)
    for _ in range(random.choice((1, 1, 1, 2))):
        with suppress(InvalidArgument, LimitExceeded):
            if random.random() < 0.3:
                client.loop(*_update(random))
            else:
                program, inputs = generate.random_program(random, tries=30)
                client.loop(program, [x.spec for x in inputs])
        for _ in range(random.choice((0, 1, 2, 5))):
            if client.live:
                client.follow()
    return pack(FLUSH, client.messages)
