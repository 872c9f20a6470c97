"""Random requests that pass validation, for any op in the table and any order of derivative."""

import math
from contextlib import suppress

import numpy as np

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import REQUIRED
from gradwire_protos.ir.planning import has_gradient, plan, plan_step
from gradwire_protos.ir.program import Apply, Program, gradient_of, program_of, read_by_forward, saved_outputs
from gradwire_protos.ir.spec import Layout, Shape, Spec, check_spec
from gradwire_protos.ops import OPS
from gradwire_protos.wire import codec
from gradwire_protos.wire.rpcs import route_of
from tests.fuzz import loops, sequences
from tests.fuzz.inputs import pack

TYPES = list(dtypes.BY_NAME.values())
EXTREME_INTEGERS = [-(2**63), -(2**31), -7, 25, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1]
REALS = [0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 1e-6, 1e-320, 1e39, -1e308, math.inf, -math.inf, math.nan]
WORDS = {
    "norm": ["", "backward", "forward", "ortho"],
    "mode": ["avg", "min"],
    "approximate": ["none", "tanh"],
    "equation": ["ij,jk->ik", "ii", "ii->i", "...i,...i", "ij->", "i,j", "bij,bjk", "...->...", "i...j->j...", ","],
}
INDEX_OPERANDS = {"index", "indices", "crow", "col", "segments"}
_OPS = list(OPS.values())
_MOST_ELEMENTS = 512


def integer(random):
    return random.choice(EXTREME_INTEGERS) if random.random() < 0.08 else random.choice((-2, -1, 0, 0, 1, 1, 2, 3))


def number(random):
    return random.choice((random.random() < 0.5, integer(random), random.choice(REALS), 2, 0.5, 1 - 2j))


def _values(random, shape, dtype):
    count, style = math.prod(shape), random.random()
    if style < 0.15 or dtype is dtypes.BFLOAT16:
        return np.frombuffer(random.randbytes(count * dtype.itemsize), dtype.storage).reshape(shape)
    pool = (0, 1, 2, math.nan, math.inf) if style < 0.4 and dtype.is_inexact else (0, 1) if style < 0.7 else (1, 2, 3)
    return np.array(random.choices(pool, k=count), dtype.storage).reshape(shape)


def tensor(random, spec):
    """Valid contents for a spec, with entries in any order."""
    if spec.layout is Layout.SCALAR:
        return codec.HostTensor(spec, np.array(number_of(random, spec.dtype)))
    if spec.is_sparse:
        spec = spec._replace(nnz=0 if 0 in spec.sparse_shape else random.randrange(6), listed=True)
    rows = math.prod(spec.shape[:-2]) * (spec.shape[-2] + 1) if spec.layout is Layout.CSR else 0
    if max(math.prod(check_spec(spec).values_shape), rows) > _MOST_ELEMENTS:
        raise LimitExceeded("too large to generate")
    values = _values(random, spec.values_shape, spec.dtype)
    if not spec.is_sparse:
        return codec.HostTensor(spec, values)
    kind = np.int64 if max(spec.shape, default=0) >= 2**31 or random.random() < 0.5 else np.int32
    positions = [[random.randrange(length) for _ in range(spec.nnz)] for length in spec.sparse_shape]
    if len(positions) == 2 and spec.shape[0] == spec.shape[1] and random.random() < 0.3:
        # A diagonal matrix is Hermitian, which the solver demands.
        positions[1] = positions[0]
    indices = np.array(positions, kind).reshape(spec.sparse_dim, spec.nnz)
    if spec.layout is Layout.COO:
        return codec.HostTensor(spec, values, (indices,))
    counts = np.zeros((*spec.shape[:-2], spec.shape[-2] + 1), kind)
    np.add.at(counts, (*indices[:-2], indices[-2] + 1), 1)
    return codec.HostTensor(spec, values, (counts.cumsum(-1, dtype=kind).ravel(), indices[-1]))


def number_of(random, dtype):
    choices = {dtypes.BOOL: [False, True], dtypes.INT64: [integer(random)], dtypes.FLOAT64: REALS}
    return random.choice(choices.get(dtype, [1 - 2j, complex(math.nan, 1e308)]))


def spec_of(random, lengths, dtype):
    """Shapes draw on a few lengths, so that operands often fit together."""
    dtype = dtype if random.random() < 0.7 else random.choice((*TYPES, dtypes.INT64, dtypes.BOOL))
    shape = tuple(random.choices(lengths, k=random.choice((0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4))))
    form = random.random()
    if form < 0.06:
        return Spec(dtypes.of_number(number(random)), (), Layout.SCALAR)
    if form < 0.2 and len(shape) in (2, 3):
        return Spec(dtype, shape, Layout.CSR, len(shape), 3, listed=True)
    if form < 0.45:
        return Spec(dtype, shape, Layout.COO, random.choice((len(shape), random.randint(0, len(shape)))), 3, True)
    return Spec(dtype, shape)


def _operand(random, op, position, lengths, dtype):
    """Mostly of a kind that the op takes."""
    spec = spec_of(random, lengths, dtype)
    if random.random() < 0.1:
        return spec
    if op.operands[min(position, len(op.operands) - 1)] in INDEX_OPERANDS:
        return Spec(random.choice(dtypes.INDEX_TYPES), spec.shape)
    return spec if op.sparse or not spec.is_sparse else Spec(spec.dtype, spec.shape)


_NUMBER, _SEED, _STEP = (
    Spec(dtypes.FLOAT64, (), Layout.SCALAR),
    Spec(dtypes.INT64, (), Layout.SCALAR),
    Spec(dtypes.FLOAT32, ()),
)


def _attending(random, x):
    batch, heads, queries, keys, features = random.choices((0, 1, 1, 2, 2, 3), k=5)
    query, key, bias = (
        x._replace(shape=(batch, heads, *rest)) for rest in ((queries, features), (keys, features), (1, keys))
    )
    return [query, key, key, _SEED, *[bias] * random.randrange(2)]


# From one floating spec, the operands of an op that takes several which must be alike.
_TAILORED = {
    "attention": _attending,
    "rnn_layer": sequences.recurrent_operands,
    "ctc_loss": sequences.ctc_operands,
    "ctc_loss_backward": lambda random, x: sequences.ctc_operands(random, x, with_cotangent=True),
    "addmm": lambda random, x: [x, x._replace(shape=x.shape[::-1]), *[x._replace(shape=())] * random.randrange(2)],
    "batch_norm": lambda random, x: [x, _NUMBER, *[x._replace(shape=x.shape[1:2])] * random.randrange(5)],
    "group_norm": lambda random, x: [x, *[x._replace(shape=x.shape[1:2])] * random.randrange(3)],
    "layer_norm": lambda random, x: [x, *[x._replace(shape=x.shape[-1:])] * random.randrange(3)],
    "slice_at": lambda random, x: [x, *[_SEED] * x.ndim],
    "set_slice_at": lambda random, x: [x, random.choice((_NUMBER, _STEP)), *[_SEED] * x.ndim],
    "as_strided_at": lambda random, x: [x, _SEED],
    "pow_by": lambda random, x: [x, random.choice((_NUMBER, _SEED))],
    "dropout": lambda random, x: [x, _SEED],
    "random.gamma": lambda random, x: [_SEED, x],
    "random.poisson": lambda random, x: [_SEED, x],
    "random.binomial": lambda random, x: [_SEED, x, random.choice((x, _NUMBER))],
    "gamma_slope": lambda random, x: [x, x],
    "dirichlet_slope": lambda random, x: [x, x, x],
    "bin_edges": lambda random, x: [_NUMBER, random.choice((_NUMBER, Spec(dtypes.FLOAT64, ())))],
    "masked_scale": lambda random, x: [x, Spec(dtypes.BOOL, x.shape)],
    "foreach": lambda random, x: [*[x] * random.randint(1, 4), *[_NUMBER] * random.randrange(3)],
    "foreach_norm": lambda random, x: [x] * random.randint(1, 2),
    "fused_adam": lambda random, x: [*[x] * random.randint(4, 5), _STEP, *[_NUMBER] * 5],
    "resample": lambda random, x: [x._replace(shape=tuple(random.choices((1, 2, 3), k=random.randint(3, 5))))],
}


def _linear_algebra(random, op):
    dtype = random.choice((dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128))
    batch = random.choice(((), (), (2,), (1, 2), (0,), (random.choice(EXTREME_INTEGERS[3:]),)))
    rows, other = random.choices((0, 1, 2, 2, 3, 3), k=2)
    columns = random.choice((rows, rows, other))
    shapes = {"b": (*random.choice((batch, batch, ())), rows, other), "tau": (*batch, min(rows, columns))}
    kinds = {"pivots": Spec(dtypes.INT32, (*batch, rows)), "atol": _STEP, "rtol": _STEP}
    return [kinds.get(name) or Spec(dtype, shapes.get(name, (*batch, rows, columns))) for name in op.operands]


def _fitted(random, op, specs):
    """Operands that depend on each other in ways that chance would seldom hit."""
    if not specs or random.random() < 0.2:
        return specs
    x = specs[0]
    floats = Spec(random.choice((dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)), x.shape)
    if op.name == "convolution":
        channels, rank = random.choice((1, 2)), random.randint(1, 3)
        return [floats._replace(shape=(lead, channels, *random.choices((1, 2, 3), k=rank))) for lead in (2, channels)]
    if op.name.startswith("linalg."):
        return _linear_algebra(random, op)
    if op.name in _TAILORED:
        return _TAILORED[op.name](random, floats)
    if op.name.endswith("nll_loss"):
        return [floats, Spec(dtypes.INT64, x.shape[:1] + x.shape[2:])]
    if op.name == "segment_reduce":
        return [floats, Spec(dtypes.INT64, x.shape[:1])]
    if op.operands[0] == "seed":
        return [Spec(dtypes.INT64, ()), *[Spec(dtypes.FLOAT64, (), Layout.SCALAR)] * (len(specs) - 1)]
    return [floats] if op.name.endswith("_pool") else specs


def _integers(random, name, x):
    if random.random() < 0.6:
        dims = random.sample(range(x.ndim), x.ndim)
        fitting = {
            "dim": dims[: random.randint(1, 2)],
            "dims": dims,
            "lengths": [],
            "shape": random.choice(([-1], x.shape[::-1], [3, 3], [2, 3])),
            "starts": [0] * x.ndim,
            "counts": [min(length, 2) for length in x.shape],
            "steps": [random.choice((1, 1, 2, integer(random))) for _ in dims],
            "pad": [integer(random), integer(random)],
            **{name: [integer(random)] * random.randrange(2) for name in ("stride", "padding", "dilation")},
            "size": [random.randint(1, 3) for _ in dims[: random.randint(1, 3)]],
            "strides": [random.choice((0, 1, 2, integer(random))) for _ in dims],
            "shifts": [integer(random) for _ in dims],
        }
        return fitting.get(name, [])
    return [integer(random) for _ in range(random.choice((0, 1, 2, x.ndim)))]


def _params(random, op, operands):
    x = operands[0] if operands else Spec(dtypes.BOOL, (2, 3))
    makers = {
        int: integer,
        bool: lambda random: random.random() < 0.5,
        float: lambda random: random.choice(REALS),
        dtypes.Number: number,
        dtypes.DType: lambda random: random.choice(TYPES),
    }
    given = {}
    for name, attribute in op.attributes.items():
        if attribute.type == Shape:
            given[name] = _integers(random, name, x)
        elif attribute.default is not REQUIRED and random.random() < 0.5:
            continue
        elif attribute.type is str:
            given[name] = random.choice(attribute.choices or WORDS.get(name, [""]))
        else:
            given[name] = makers[attribute.type](random)
    if op.name == "nanmedian_filter" and random.random() < 0.8:
        given["size"] = [random.choice((1, 2, 3, 5, integer(random))) for _ in x.shape]
    return op.bind(given)


def _arity(random, op):
    return len(op.operands) + (random.randint(-1, 1) if op.is_variadic else 0)


def _assembly(random, op):
    """Random parts next to never make a CSR tensor, so these are taken from one."""
    whole = tensor(random, Spec(random.choice(TYPES), (3, 4), Layout.CSR, 2, 3, listed=True))
    parts = [codec.HostTensor(Spec(dtypes.by_name(part.dtype.name), part.shape), part) for part in whole.index]
    node = Apply(op, (0, 1, 2), op.bind({"shape": whole.spec.shape}))
    return Program(3, (node,), (3,)), [*parts, codec.HostTensor(whole.spec.values_spec(), whole.values)]


def _program(random, op, tries):
    """`op` on fresh inputs, and now and then further ops on what there is by then."""
    if op.name == "csr" and random.random() < 0.5:
        return _assembly(random, op)
    for _ in range(tries):
        lengths = random.choice(([3], [2], [2, 3], [2, 3], [1, 4], [0, 2], [2, random.choice(EXTREME_INTEGERS[3:])]))
        dtype = random.choice((*TYPES, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64))
        specs = [_operand(random, op, position, lengths, dtype) for position in range(_arity(random, op))]
        specs = _fitted(random, op, specs)
        with suppress(InvalidArgument, LimitExceeded):
            node = Apply(op, tuple(range(len(specs))), _params(random, op, specs), random.random() < 0.5)
            plan_step(node, tuple(map(check_spec, specs)))
            inputs = [tensor(random, spec) for spec in specs]
            break
    else:
        raise InvalidArgument("no luck")
    return extended(random, program_of(node), specs, random.choice((0, 0, 3, 8))), inputs


def extended(random, program, inputs, tries):
    """The program with further ops on its values. The results of the last are its outputs."""
    if not tries:
        return program
    nodes, specs, outputs = list(program.nodes), loops.specs_of(program, inputs), program.outputs
    for op in random.choices(_OPS, k=tries):
        refs = [random.choice((len(specs) - 1, random.randrange(len(specs)))) for _ in range(_arity(random, op))]
        with suppress(InvalidArgument, LimitExceeded):
            node = Apply(op, tuple(refs), _params(random, op, [specs[ref] for ref in refs]))
            results = plan_step(node, tuple(specs[ref] for ref in refs)).results
            outputs = tuple(range(len(specs), len(specs) + len(results)))
            nodes.append(node)
            specs += results
    return Program(program.arity, tuple(nodes), outputs)


def _scanned(random, program, inputs):
    program, specs = loops.scan_of(random, program, [x.spec for x in inputs])
    plan(program, specs)
    return program, [tensor(random, spec) for spec in specs]


def _differentiated(random, program, inputs):
    outputs = plan(program, [x.spec for x in inputs]).outputs
    wanted = [i for i, x in enumerate(inputs) if has_gradient(x.spec)]
    seeded = [i for i, spec in enumerate(outputs) if spec.dtype.is_inexact]
    if not (wanted and seeded):
        raise InvalidArgument("it has no gradient")
    with_outputs = random.random() < 0.2
    saved = () if with_outputs or random.random() < 0.2 else saved_outputs(program)
    extra = [tensor(random, outputs[i]) for i in saved]
    for spec in (outputs[i] for i in seeded):
        if spec.layout is Layout.COO and random.random() < 0.3:
            spec = spec._replace(sparse_dim=random.randint(0, spec.ndim))
        extra.append(tensor(random, spec.values_spec() if random.random() < 0.2 else spec))
    wanted = random.sample(wanted, random.randint(1, len(wanted)))
    return gradient_of(program, wanted, seeded, saved, with_outputs), inputs + extra


def random_program(random, op=None, tries=12):
    """A program and its inputs, within any loops and derivatives. Raises if these tries find no operands for the op."""
    found = _program(random, op or random.choice(_OPS), tries)
    layers = [_differentiated] * random.choice((0, 0, 0, 1, 1, 1, 2, 3))
    for _ in range(random.choices((0, 1, 2), (30, 5, 1))[0]):
        layers.insert(random.choice((0, random.randint(0, len(layers)))), _scanned)
    with suppress(InvalidArgument, LimitExceeded):
        for layer in layers:
            found = layer(random, *found)
    return found


def request(random, op=None, tries=12):
    """A fuzzer's input, or None if these tries found no operands that the op takes."""
    try:
        program, inputs = random_program(random, op, tries)
    except InvalidArgument:
        return None
    for position in set(range(len(inputs))) - read_by_forward(program):
        if inputs[position].spec.layout is not Layout.SCALAR:
            inputs[position].values = None
    route = route_of(program)
    header = route.rpc.request()
    route.write_program(header)
    codec.write_inline(route.add_operands(header), inputs)
    return pack(route.rpc, [header.SerializeToString()])
