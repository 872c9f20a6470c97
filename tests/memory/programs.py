"""Seeded random programs over every op, on tensors large enough for their memory to be measured."""

from contextlib import suppress
from itertools import product
from math import prod

import ml_dtypes
import numpy as np

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import REQUIRED
from gradwire_protos.ir.planning import has_gradient, plan, plan_step
from gradwire_protos.ir.program import Apply, Program, gradient_of
from gradwire_protos.ir.program import program_of as program_of_node
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS
from gradwire_protos.ops.indexing import selected_shape
from gradwire_protos.wire.codec import HostTensor
from gradwire_server.kernels import KERNELS
from tests.memory import sequences

N = 512
ENTRIES = N * N // 8
_IMAGE = (N // 64, 16, N // 8, 32)
# Values to try for an attribute of each name. The op's rule decides which fit.
_ATTRIBUTES = {
    "dim": [0, 1, -1, (0, 1)],
    "lengths": [(N + 200,), (N // 2,), (N - 3, 2 * N)],
    "dims": [(1, 0), (0, 1)],
    "dim0": [0],
    "dim1": [1],
    "shifts": [(3, 5)],
    "shape": [(N, N), (N // 2, 2 * N), (N // 2, N), _IMAGE],
    "strides": [(N, 1), (1, N), (N // 2, 1)],
    "offset": [0],
    "starts": [(0, 0), (N - 1, 0)],
    "counts": [(N, N), (N - 1, N), (1, N), (N // 2, N // 2), (16, 16)],
    "steps": [(1, 1), (2, 2), (-1, 1)],
    "pad": [(2, 2), (1, 1, 3, 3)],
    "stride": [(1, 1), (2, 2)],
    "padding": [(0, 0), (1, 1)],
    "groups": [1, 16],
    "size": [(2, 2), (3, 3)],
    "count": [N, N * N, ENTRIES],
    "length": [N * N],
    "low": [0],
    "high": [N],
    "p": [2, 3, 0.5],
    "value": [1],
    "equation": ["ij,jk->ik", "ij,ij->i", "ij->ji"],
    "rule": ["any"],
    "k": [1, N // 2, N],
    "dropout": [0.0, 0.5],
    "dtype": [dtypes.FLOAT32, dtypes.FLOAT64],
}

_SOLVERS = {
    name for name in OPS if name.startswith(("sparse.cg", "sparse.solve", "sparse.ls", "sparse.eigsh", "sparse.svds"))
}
_DENSE_LINALG = {name for name in OPS if name.startswith("linalg.")}
GROUPS = {
    "each-op": set(OPS),
    "quick-ops": OPS.keys() - _SOLVERS - _DENSE_LINALG,
    "widening": {"gelu", "silu", "mish", "layer_norm", "batch_norm", "weighted_nll_loss"},
    # These two are slow, and their memory differs little between types.
    "solvers": _SOLVERS,
    "dense-linalg": _DENSE_LINALG,
}

_UNKNOWNS = ENTRIES // 2
# Extra entries on its diagonal give a matrix so many eigenvalues that are soon found.
_PEAKS = 8
_MATRICES = (96, 48, 48)


def _particular_operands(name, dtype):
    """For the ops that random operands would not suit. `upload` knows these by their shapes."""
    system = Spec(dtype, (_UNKNOWNS, _UNKNOWNS), Layout.COO, 2, 3 * _UNKNOWNS - 2, listed=True)
    peaked = system._replace(nnz=system.nnz + _PEAKS)
    columns, values = Spec(dtype, (_UNKNOWNS, 8)), Spec(dtype, (ENTRIES,))
    square, number = Spec(dtype, (N, N)), Spec(dtypes.FLOAT64, (), Layout.SCALAR)
    position = Spec(dtypes.INT64, (), Layout.SCALAR)
    matrices = Spec(dtype, _MATRICES)
    pivots, reflectors, tau = Spec(dtypes.INT32, (N,)), Spec(dtype, (4 * N, 8, 4)), Spec(dtype, (4 * N, 4))
    return {
        "slice_at": [square, position, position],
        "set_slice_at": [square, Spec(dtype, (N // 2, N // 2)), position, position],
        "as_strided_at": [square, position],
        **{f"sparse.{name}": [system, columns] for name in ("cg", "solve", "lstsq")},
        **{f"sparse.{name}_from": [system, columns, columns] for name in ("cg", "solve")},
        "sparse.lsqr": [system, Spec(dtype, (_UNKNOWNS,))],
        **{f"sparse.{name}": [peaked] for name in ("eigsh", "svds")},
        "sparse.eigsh_generalized": [peaked, system],
        "coo": [Spec(dtypes.INT64, (2, ENTRIES)), values],
        "csr": [Spec(dtypes.INT64, (N + 1,)), Spec(dtypes.INT64, (ENTRIES,)), values],
        "is_nonzero": [Spec(dtype, (1, 1), Layout.COO, 2, ENTRIES, listed=True)],
        "attention": [*[Spec(dtype, (2, 2, N // 2, N // 2))] * 3, Spec(dtypes.INT64, (), Layout.SCALAR)],
        "rnn_layer": sequences.layer_operands(dtype, "lstm", steps=8, batch=256, features=128, inner=128),
        "ctc_loss": sequences.ctc_operands(dtype),
        "ctc_loss_backward": [*sequences.ctc_operands(dtype), Spec(dtype, (sequences.CTC_BATCH,))],
        "batch_norm": [Spec(dtype, _IMAGE), number, *[Spec(dtype, _IMAGE[1:2])] * 4],
        "linalg.permutation": [pivots],
        **{f"linalg.{name}": [square, pivots, square] for name in ("lu_solve", "ldl_solve")},
        # A second derivative keeps a square matrix for each reflector.
        "linalg.householder_product": [reflectors, tau],
        "linalg.ormqr": [reflectors, tau, reflectors],
        # Its second derivative is the exponential of a matrix with four times as many rows.
        "linalg.matrix_exp": [Spec(dtype, (64, 32, 32))],
        **{f"linalg.{name}": [matrices] for name in ("eig", "svd")},
        # Under the stand-in's dispatch mode, torch has no second derivative of a complex one.
        "linalg.eigh": [matrices.with_dtype(dtypes.real_of(dtype))],
        "linalg.lstsq": [matrices] * 2,
        "linalg.pinv": [matrices, *[Spec(dtypes.FLOAT64, ())] * 2],
        "bin_edges": [number] * 2,
        **{f"random.{name}": [position, square] for name in ("gamma", "poisson")},
        "random.binomial": [position, square, square],
        "foreach": [square] * 4,
        "foreach_norm": [square] * 2,
        "fused_adam": [*[square] * 4, Spec(dtypes.FLOAT32, ()), *[number] * 5],
    }.get(name, [])


# These take the place of `_ATTRIBUTES` for one op.
_PARTICULAR_ATTRIBUTES = {
    **{name: {"counts": [(N // 2, N // 2)], "steps": [(1, 1), (2, 2)]} for name in ("slice_at", "set_slice_at")},
    "as_strided_at": {"shape": [(N // 2, N)], "strides": [(N, 1), (N // 2, 1)]},
    "linalg.permutation": {"rows": [N]},
    "sparse.lstsq": {"maxiter": [100], "damp": [0, 0.5]},
    **{f"sparse.{name}": {"k": [2, _PEAKS], "which": ["LM"]} for name in ("eigsh", "svds")},
    "sparse.eigsh_generalized": {"k": [2], "which": ["LM"], "sigma": [85.0]},
    "nanmedian_filter": {"size": [(3, 3), (1, 9), (101, 1), (12, 12)]},
    **{f"fft.{name}": {"type": [1, 2, 3, 4]} for name in ("dct", "dst")},
    "bin_edges": {"bins": [N * N]},
    "special.polygamma": {"n": [1, 2]},
    "foreach": {"count": [2, 4]},
    "foreach_norm": {"count": [2]},
    "fused_adam": {"count": [1]},
    "resample": {"size": [(N // 6, 64), (N // 16, 48)]},
}


def _inputs(dtype):
    shapes = ((N, N), (N, N), (N,), (N, 1), _IMAGE, (16, 16, 3, 3), (16, 1, 3, 3), (N, N // 2, 2), (2, N * N // 2))
    floats = [Spec(dtype, shape) for shape in shapes]
    others = [Spec(dtypes.INT64, shape) for shape in ((N,), (N, N), (2, ENTRIES), (ENTRIES,))]
    others += [Spec(dtypes.BOOL, (N, N)), Spec(dtypes.COMPLEX64, (N, N)), Spec(dtype, (ENTRIES,))]
    numbers = [Spec(kind, (), Layout.SCALAR) for kind in (dtypes.FLOAT64, dtypes.INT64)]
    sparse = [Spec(dtype, (N, N), layout, 2, ENTRIES, listed=True) for layout in (Layout.COO, Layout.CSR)]
    return [*floats, *others, *numbers, *sparse]


def _params(random, op):
    given, values = {}, _ATTRIBUTES | _PARTICULAR_ATTRIBUTES.get(op.name, {})
    for name, attribute in op.attributes.items():
        if op.name.startswith("sparse.") and name in _PARTICULAR_ATTRIBUTES.get(op.name, ()):
            given[name] = random.choice(values[name])
        elif attribute.choices:
            given[name] = random.choice(attribute.choices)
        elif name in values and (attribute.default is REQUIRED or random.random() < 0.7):
            given[name] = random.choice(values[name])
        elif attribute.type is bool and (attribute.default is REQUIRED or random.random() < 0.2):
            given[name] = random.random() < 0.5
    return op.bind(given)


def _suits_the_data(step):
    """What a rule cannot know: whether the values that `upload` makes will do, in reasonable time."""
    name, operands, params = step.node.name, step.operands, step.node.params
    if name == "index_put":
        return prod(selected_shape(operands[0], operands[2:])) <= 3 * N * N
    if name in ("quantile", "nanquantile"):
        return operands[1].dtype.is_inexact
    if name in ("coo", "csr"):
        return params["shape"] == (N, N)
    return params.get("count") == N * N if name == "nonzero" else True


def _node(random, op, specs, usable, particular):
    """A node of this op on some of the usable values, and its results. Later values are likelier to be picked."""
    for attempt in range(4000):
        arity = len(op.operands) + op.is_variadic * random.randrange(-1, 2)
        pool = usable[-3:] if attempt < 10 else usable
        inputs = particular or tuple(random.choice(random.choice((pool, usable))) for _ in range(arity))
        with suppress(InvalidArgument, LimitExceeded):
            step = plan_step(Apply(op, inputs, _params(random, op)), tuple(specs[number] for number in inputs))
            largest = max(prod(spec.values_shape) for spec in (*step.operands, *step.results))
            if ENTRIES <= largest <= 3 * N * N and _suits_the_data(step):
                return step.node, step.results
    raise LookupError(f"nothing here fits {op.name}: add operands or attributes for it")


def program_of(random, ops, dtype):
    """These ops in turn, and the specs of the inputs. Every result that no later op reads is an output."""
    specs = _inputs(dtype)
    # The plain matrices are there several times, so that most ops get them.
    usable, particular = [*range(len(specs))] + [0, 1] * 5, []
    for op in ops:
        added = _particular_operands(op.name, dtype)
        particular.append(tuple(range(len(specs), len(specs) + len(added))))
        specs += added
    arity = len(specs)
    # Transposes stand in for strided operands.
    turned = [number for number in range(arity) if specs[number].shape == (N, N) and not specs[number].is_sparse]
    nodes = [Apply(OPS["t"], (number,), OPS["t"].bind({})) for number in turned]
    usable += range(arity, arity + len(turned))
    specs += [specs[number] for number in turned]
    offered = len(specs)
    for op, operands in zip(ops, particular, strict=True):
        node, results = _node(random, op, specs, usable, operands)
        nodes.append(node)
        # A computed integer would be out of range as an index.
        usable += [n for n, spec in enumerate(results, len(specs)) if spec.dtype.is_inexact] * 2
        specs += results
    read = {number for node in nodes[len(turned) :] for number in node.inputs}
    nodes = [node for number, node in enumerate(nodes, arity) if number in read or number >= offered]
    read |= {number for node in nodes for number in node.inputs}
    kept = [number for number in range(len(specs)) if number in read or number >= offered]
    renumbered = {old: new for new, old in enumerate(kept)}
    nodes = [node.with_inputs(tuple(map(renumbered.get, node.inputs))) for node in nodes]
    inputs = [specs[number] for number in kept if number < arity]
    outputs = tuple(renumbered[number] for number in kept if number not in read)
    return Program(len(inputs), tuple(nodes), outputs), inputs


def differentiated(program, inputs):
    """Its gradient in every floating input, or None if it has none."""
    outputs = plan(program, inputs).outputs
    wanted = [position for position, spec in enumerate(inputs) if has_gradient(spec)]
    seeded = [position for position, spec in enumerate(outputs) if spec.dtype.is_inexact]
    if not (wanted and seeded):
        return None
    listed = {"nnz": ENTRIES, "listed": True, "layout": Layout.COO}
    cotangents = [outputs[i]._replace(**listed) if outputs[i].is_sparse else outputs[i] for i in seeded]
    return gradient_of(program, wanted, seeded), [*inputs, *cotangents]


def by_rule(program, inputs):
    """The gradient of its last op alone, from the op's own rule, or None if it has no rule."""
    step = plan(program, inputs).steps[-1]
    wanted = [position for position, spec in enumerate(step.operands) if has_gradient(spec)]
    if not (KERNELS[step.node.name].backward and wanted) or any(spec.is_sparse for spec in step.operands):
        return None
    alone = program_of_node(step.node.saving().with_inputs(tuple(range(len(step.operands)))))
    results, saved = plan(alone, step.operands).outputs, step.node.op.saves
    return gradient_of(alone, wanted, (0,), saved), [*step.operands, *(results[i] for i in (*saved, 0))]


def few_writes():
    """Writes to just under an eighth of a tensor, the most that a kernel picks out, and to far less."""
    writes = [
        ("index_put", {}),
        ("index_put", {"accumulate": True}),
        ("index_add", {"dim": 0, "alpha": 2}),
        ("scatter", {"dim": 0}),
        *[("scatter_reduce", {"dim": 0, "reduce": reduce}) for reduce in ("mean", "prod", "amax")],
    ]
    types = (dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.UINT16)
    for (name, attributes), dtype, width, share in product(writes, types, (1, 64), (9, 100)):
        rows = 4 * N * N // width
        values = Spec(dtype, (rows // share, width))
        index = Spec(dtypes.INT64, values.shape if name.startswith("scatter") else values.shape[:1])
        node = Apply(OPS[name], (0, 1, 2), OPS[name].bind(attributes))
        operands = [values, index] if name == "index_put" else [index, values]
        yield Program(3, (node,), (3,)), [Spec(dtype, (rows, width)), *operands]


def _stored(values, dtype):
    return (
        values.astype(ml_dtypes.bfloat16).view(dtype.storage)
        if dtype is dtypes.BFLOAT16
        else values.astype(dtype.storage)
    )


def _system(spec):
    """A tridiagonal matrix that is positive definite, out of order."""
    diagonal = np.arange(_UNKNOWNS)
    rows, columns = np.r_[diagonal, diagonal[1:], diagonal[:-1]], np.r_[diagonal, diagonal[:-1], diagonal[1:]]
    peaks = np.arange(1, spec.nnz - len(rows) + 1)
    values = _stored(np.r_[np.where(rows == columns, 100, -1), 1000 * peaks], spec.dtype)
    rows, columns = np.r_[rows, 10 * peaks], np.r_[columns, 10 * peaks]
    return HostTensor(spec, values, (np.stack([rows, columns]),))


def _values(spec, data):
    count = prod(spec.values_shape)
    if spec.shape == (N + 1,):
        return np.arange(N + 1) * (ENTRIES // N)
    if not spec.dtype.is_inexact and spec.dtype is not dtypes.BOOL:
        return _stored(np.arange(count) * 7 % (N // 2) if data == "distinct" else np.full(count, 1), spec.dtype)
    cycle = {"distinct": np.linspace(0.1, 0.9, 1009), "ties": [0.5] * 1009, "nans": [0.5, np.nan, 0.5] * 337}[data]
    return np.resize(_stored(np.array(cycle), spec.dtype), count)


def upload(spec, data):
    """Indices are in range for any op, and a sparse tensor has as many distinct positions as fit, out of order.

    Unless `data` is "distinct", all indices and values are equal, or else NaN, and one sparse position is repeated.
    """
    if spec.layout is Layout.SCALAR:
        return HostTensor(spec, np.array(0.5 if spec.dtype.is_inexact else 1))
    if spec.shape == (_UNKNOWNS, _UNKNOWNS):
        return _system(spec)
    if spec.shape == _MATRICES:
        # Their eigenvalues are real and far apart, so that every gradient exists.
        return HostTensor(spec, _stored(np.diag(np.arange(_MATRICES[1]) + 1.0) + np.full(_MATRICES, 0.01), spec.dtype))
    values = _values(spec, data).reshape(spec.values_shape)
    if not spec.is_sparse:
        return HostTensor(spec, values)
    keys = np.arange(spec.nnz)[::-1] * max(prod(spec.sparse_shape) // spec.nnz, 1) % prod(spec.sparse_shape)
    if data != "distinct":
        keys[:32] = keys[0]
    if spec.layout is Layout.COO:
        return HostTensor(spec, values, (np.stack(np.unravel_index(keys, spec.sparse_shape)),))
    return HostTensor(spec, values, (np.arange(N + 1) * (ENTRIES // N), keys % N))
