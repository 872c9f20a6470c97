"""The text of docs/supported.md, from the code's own tables and from those that the tests hold it to."""

import importlib
import inspect
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import torch

from gradwire.api.ops import Ops
from gradwire.api.ops.fft import FftOps
from gradwire.api.ops.sparse import SparseOps
from gradwire.frontends.numpy import functions, lib
from gradwire.frontends.numpy.sparse import members
from gradwire.frontends.numpy.ufuncs import floats, lowerings
from gradwire_protos.ops import OPS
from tests.ops.table import TABLE
from tests.ops.table.row import Row

ROOT = Path(__file__).parents[1]
PAGE = """# What is supported

<!-- scripts/supported.py has this page's text, and `make generate` writes it. -->

These lists are generated from the code.

## Ops

The methods of a client, such as `remote.sparse.mm`. [Ops](ops.md) says what they do, and which operands may be sparse.

| Layouts | Types | Gradient | Ops |
|---|---|---|---|
{ops}

These are built from other ops, and have their types and gradients:

{composed}

## NumPy

These take [Arrays](arrays.md). A function that makes a new array, such as `zeros`, runs on the server
if you pass `like=`.

### Functions

{functions}

### Ufuncs

{ufuncs}

They take `out=`, `where=`, `dtype=` and `casting=`, and have `outer`. Sums, products, extremes and logic have `reduce`,
sums and products have `accumulate`, and `np.add.at` works.

## SciPy

| Module of `gradwire.scipy` | Names |
|---|---|
{scipy}

A [sparse Array](arrays.md#sparse-arrays) has SciPy's operators, basics such as `nnz`, `T` and `mean`, and these members
where its class has them:

{members}

## torch

torch tests itself with a table of about 700 ops, each with sample inputs. We run that table on [the device](torch.md),
and compare values and gradients with the CPU's. For a random op, only shapes and types are compared. The entries that
are not counted here are refused, or have no such sample. None gives a wrong result.

| Samples | Entries that agree |
|---|---|
{torch}

## Ops without a method

Arrays, the torch device and other methods record these. You meet their names in errors, and in [programs](protocol.md).

{internal}
"""
TYPES = {"bool": torch.bool, "integer": torch.int64, "float": torch.float64, "complex": torch.complex128}
TORCH_FORMS = {"float32": "float32", "bfloat16": "bfloat16", "float16": "float16", "strided": "Not contiguous"}


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def paragraph(names: Iterable[str]) -> str:
    return textwrap.fill(listed(names), 120)


def rows(cells: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in cells)


def methods() -> set[str]:
    groups = {"": Ops, "fft.": FftOps, "sparse.": SparseOps}
    return {prefix + name for prefix, group in groups.items() for name in dir(group) if not name.startswith("_")}


def traits(row: Row) -> tuple[str, str, str]:
    """An op's layouts, its types, and whether it has a gradient."""
    kinds = [kind for kind, dtype in TYPES.items() if dtype not in row.refused_types]
    results = [row.gives(TYPES[kind]) for kind in kinds]
    has_gradient = row.is_differentiable and any(each.is_floating_point or each.is_complex for each in results)
    return (
        "Sparse too" if any(sample.sparse for sample in row.samples) else "Dense only",
        "All" if len(kinds) == len(TYPES) else ", ".join(kinds).capitalize(),
        "Yes" if has_gradient else "No",
    )


def op_rows() -> str:
    groups = defaultdict(list)
    for name in methods() & TABLE.keys():
        groups[traits(TABLE[name])].append(name)
    sparse_first = sorted(groups, key=lambda key: (key[0] == "Dense only", key[1], key[2] == "No"))
    return rows((*key, listed(groups[key])) for key in sparse_first)


def scipy_names(path: str) -> list[str]:
    module = importlib.import_module(f"gradwire.scipy.{path}")
    theirs = importlib.import_module(f"scipy.{path}")
    ours = {name: value for name, value in vars(module).items() if name in theirs.__all__}
    return [name for name, value in ours.items() if value is not getattr(theirs, name) and not inspect.ismodule(value)]


def torch_rows() -> str:
    lines = (ROOT / "tests/torch_slow/agreeing.txt").read_text().splitlines()
    counts = Counter(form for line in lines for form in line.split()[1:])
    return rows((label, counts[form]) for form, label in TORCH_FORMS.items())


def page() -> str:
    modules = ("sparse", "sparse.linalg", "ndimage", "signal")
    return PAGE.format(
        ops=op_rows(),
        composed=paragraph(methods() - TABLE.keys()),
        functions=paragraph({*functions.FUNCTIONS, *lib.MODULES} - lowerings.LOWERINGS.keys()),
        ufuncs=paragraph({*lowerings.LOWERINGS, *floats.PAIRS, "divmod"}),
        scipy=rows((f"`{path}`", listed(scipy_names(path))) for path in modules),
        members=paragraph(members._MEMBERS),
        torch=torch_rows(),
        internal=paragraph(OPS.keys() - methods()),
    )
