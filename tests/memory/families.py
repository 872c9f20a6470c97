"""Seeded programs of the kinds whose memory depends on more than their sizes, across the whole of each kind."""

from contextlib import suppress
from math import prod

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import plan, plan_step
from gradwire_protos.ir.program import Apply, Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS
from tests.memory.programs import ENTRIES, N

_FEWEST_ELEMENTS = 1 << 19
_MOST_ELEMENTS = 1 << 21
_MOST_MULTIPLICATIONS = 1 << 28
_FLOATS = (dtypes.FLOAT32, dtypes.FLOAT32, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.FLOAT16, dtypes.BFLOAT16)


def _alone(name, specs, **attributes):
    node = Apply(OPS[name], tuple(range(len(specs))), OPS[name].bind(attributes))
    return Program(len(specs), (node,), (len(specs),)), specs


def _largest(program, specs):
    return max(prod(spec.shape) for spec in (*specs, *plan(program, specs).outputs))


def convolution(random):
    rank, is_transposed, dtype = random.choice((1, 2, 2, 3)), random.random() < 0.4, random.choice(_FLOATS)
    groups = random.choice((1, 1, 1, 1, 2, 4, 32, 44))
    widths = {32: (1, 1, 2, 3, 8, 16), 44: (1,)}.get(groups, (1, 3, 8, 16, 20, 64, 256))
    while True:
        inputs, outputs, size = random.choice(widths), random.choice(widths), random.choice((1, 2, 3, 3, 5, 7, 15))
        batch, side = random.choice((1, 1, 2, 8, 64)), round(2 ** random.uniform(2, 20 / rank))
        channels = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
        shapes = [(batch, groups * inputs, *[side] * rank), (*channels, *[size] * rank), (groups * outputs,)]
        with suppress(InvalidArgument):
            program, specs = _alone(
                "convolution",
                [Spec(dtype, shape) for shape in shapes[: random.choice((2, 3))]],
                stride=(random.choice((1, 1, 2, 4)),) * rank,
                padding=(random.choice((0, size // 2)),) * rank,
                dilation=(random.choice((1, 1, 1, 2)),) * rank,
                transposed=is_transposed,
                groups=groups,
            )
            narrow = specs[0] if is_transposed else plan(program, specs).outputs[0]
            is_quick = prod(narrow.shape) * prod(shapes[1][1:]) <= _MOST_MULTIPLICATIONS
            if is_quick and _FEWEST_ELEMENTS <= _largest(program, specs) <= _MOST_ELEMENTS:
                return program, specs


def plain_filter(random):
    shapes = random.choice(
        (
            [(1, 1, 1 << 20), (1, 1, 100)],
            [(1, 1, 1 << 20), (1, 1, (1 << 20) - 50)],
            [(1, 1, 1000, 1000), (1, 1, 9, 11)],
            [(5000, 1, 200), (1, 1, 199)],
            [(2, 1, 80, 80, 80), (1, 1, 3, 5, 4)],
        )
    )
    return _alone("convolution", [Spec(dtypes.FLOAT64, shape) for shape in shapes])


_PRIMES = (17, 47, 53, 89, 97, 149, 151, 509, 4099, 10_007, 32_771, 65_537, 131_071, 262_147, 524_287)


def _awkward_length(random):
    """With prime factors on both sides of where MKL changes its method, or just beyond a power of two."""
    length = random.choice(_PRIMES) * random.choice((1, 1, 2, 4, 8, 64, 53, 151))
    factor = random.choice((2, 3, 0, 0))
    while factor and length < random.choice((1 << 17, 1 << 18)):
        length *= factor
    return length if length <= _MOST_ELEMENTS // 2 else _awkward_length(random)


def awkward_transform(random):
    dtype = random.choice((dtypes.COMPLEX64, dtypes.COMPLEX64, dtypes.COMPLEX128, dtypes.FLOAT32))
    length, name = _awkward_length(random), random.choice(("fft.c2r",) * 4 + ("fft.r2c", "fft.c2c"))
    dtype = random.choice((dtypes.FLOAT32, dtypes.FLOAT64)) if name == "fft.r2c" else dtype
    lines = max(random.choice((1 << 17, 1 << 19)) // length, random.choice((1, 1, 2)))
    bins = random.choice((length // 2 + 1 if name == "fft.c2r" else length,) * 4 + (length // 4, length))
    shape, dim, lengths = random.choice(
        [
            ((lines, bins), (1,), (length,)),
            ((lines, bins), (1,), (length,)),
            ((bins, lines), (0,), (length,)),
            ((lines, bins), (0, 1), (lines, length)),
            ((length, lines // 2 + 1), (0, 1), (length, lines)),
        ]
    )
    return _alone(name, [Spec(dtype, shape)], dim=dim, lengths=lengths, forward=random.random() < 0.2)


# What may be done with a sparse matrix, and with a dense one beside it.
_ON_SPARSE = ("tanh", "neg", "t", "add", "mul", "sum", "to_dense", "sparse.mm", "to_sparse_csr")


def data_dependent(random):
    """A dense matrix becomes sparse, or a sparse one is squared, among ops that have peaks of their own."""
    square = Spec(random.choice(_FLOATS), (N, N))
    thin = Spec(square.dtype, (N, N), random.choice((Layout.COO, Layout.CSR)), 2, ENTRIES, listed=True)
    is_product = random.random() < 0.25
    specs, nodes = [square, square, *[thin] * is_product], []
    arity = len(specs)

    def add(name, *operands):
        op = OPS[name]
        with suppress(InvalidArgument):
            node = Apply(op, operands[: len(op.operands)], op.bind({}))
            specs.extend(plan_step(node, tuple(specs[number] for number in node.inputs)).results)
            nodes.append(node)

    def add_dense_ops():
        for name in random.choices(("exp", "mul", "matmul", "sub"), k=random.randrange(4)):
            dense = [number for number, spec in enumerate(specs) if spec == square]
            add(name, dense[-1], random.choice(dense))

    add_dense_ops()
    if is_product:
        add("sparse.mm", 2, 2)
    else:
        add(random.choice(("to_sparse", "to_sparse_csr")), len(specs) - 1)
    for name in random.choices(_ON_SPARSE, k=random.randrange(4)):
        sparse = [number for number, spec in enumerate(specs) if spec.is_sparse]
        add(name, sparse[-1], 1 if name == "sparse.mm" else random.choice((1, *sparse)))
    add_dense_ops()
    read = {number for node in nodes for number in node.inputs}
    return Program(arity, tuple(nodes), tuple(n for n in range(arity, len(specs)) if n not in read)), specs[:arity]


def reduction(random):
    """A median or a product, over a dim of any length from 1 to all the elements."""
    name, count = random.choice(("nanmedian", "prod")), random.choice((1 << 18, 1 << 19, 1 << 20))
    length = random.choice((1, 1, 2, 3, 16, 512, 1 << 14, count))
    shape, dim = random.choice((((count // length, length), 1), ((length, count // length), 0)))
    return _alone(name, [Spec(random.choice(_FLOATS), shape)], dim=(dim,))


def window_or_cosine(random):
    """A running median with a window of any rank and size, or a cosine or sine transform of short or long lines."""
    dtype, count = random.choice(_FLOATS), random.choice((1 << 17, 1 << 18, 1 << 19))
    if random.random() < 0.5:
        length = random.choice((64, 1000, 1 << 14, 10007, count))
        shape, dim = random.choice((((count // length, length), 1), ((length, count // length), 0)))
        options = {"type": random.randint(1, 4), "norm": random.choice(("", "ortho"))}
        dims = random.choice(((dim,), (dim,), (0, 1))) if length < count else (dim,)
        return _alone(random.choice(("fft.dct", "fft.dst")), [Spec(dtype, shape)], dim=dims, **options)
    shape, lengths = random.choice(
        (((count,), (2, 33, 1001, 40001)), ((512, count // 512), (1, 3, 8, 41)), ((32, 64, count // 2048), (1, 3, 4)))
    )
    options = {"mode": random.choice(("reflect", "constant")), "middle": random.choice(("avg", "upper"))}
    return _alone("nanmedian_filter", [Spec(dtype, shape)], size=random.choices(lengths, k=len(shape)), **options)


def determinant(random):
    """Of the data that `upload` makes, these are tiny or zero, and their derivatives take other formulas."""
    return _alone("linalg.det", [Spec(dtypes.FLOAT32, (1 << 15, 2, 2))])


FAMILIES = {
    "determinants": determinant,
    "windows-and-cosines": window_or_cosine,
    "reductions": reduction,
    "data-dependent": data_dependent,
    "convolutions": convolution,
    "plain-filters": plain_filter,
    "awkward-transforms": awkward_transform,
}
