"""The format that a sparse value has at home, and the order of its entries there.

The server holds COO or CSR, sorted by rows and without duplicates. The rest is in the name of the value's form, which
is a class of SciPy's with an optional note, as in "coo_array:columns" or "csr_matrix:lil".
"""

from enum import StrEnum
from typing import TypeVar

from gradwire.graph.refs import Ref
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.views import writes_back
from gradwire.local.operand import Kind
from gradwire.local.pattern import Pattern
from gradwire_protos.ir.spec import Layout

S = TypeVar("S", bound=Symbolic)

# These are held as CSR.
OTHER_FORMATS = ("bsr", "dia", "dok", "lil")
_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}


class Order(StrEnum):
    # SciPy's canonical format: by rows, or in CSC by columns.
    SORTED = "sorted"
    # COO that is sorted as CSC is.
    COLUMNS = "columns"
    UNSORTED = "unsorted"
    # In any order, and maybe with duplicates.
    LISTED = "listed"


def _name(x: Symbolic) -> str:
    assert x._kind.form is not None
    return x._kind.form.name


def note_of(x: Symbolic) -> str:
    """What follows the colon: an `Order`, or one of `OTHER_FORMATS`. If empty, `order_of_pattern` applies."""
    return _name(x).partition(":")[2]


def format_of(x: Symbolic) -> str:
    if (note := note_of(x)) in OTHER_FORMATS:
        return note
    # The ops that convert layouts leave the class as it was.
    if x._spec.layout is Layout.COO and x.ndim > 1:
        return "coo"
    return "csr" if x._spec.layout is Layout.CSR and _name(x).startswith("coo") else _name(x)[:3]


def order_of(x: Symbolic) -> Order:
    note = note_of(x)
    if note in OTHER_FORMATS:
        return Order.SORTED if note == "lil" else Order.UNSORTED
    return Order(note) if note else order_of_pattern(x)


def order_of_pattern(x: Symbolic) -> Order:
    """The order of the local index arrays that `x` was uploaded or built from."""
    listed = x._ref().value.counted
    if not isinstance(listed, Pattern) or listed.canonical().first is None:
        return Order.SORTED
    return Order.LISTED if listed.count_distinct() < len(listed) else Order.UNSORTED


def is_by_columns(x: Symbolic) -> bool:
    return format_of(x) == "csc" or note_of(x) == Order.COLUMNS


def is_transposed(x: Symbolic) -> bool:
    """Whether `x` is a transposed view of the value that its cell holds."""
    return sum(view.node.name == "t" for view in x._views) % 2 == 1


def form_name(format: str, family: str, note: str = "") -> str:
    format, note = ("csr", format) if format in OTHER_FORMATS else (format, note)
    return f"{format}_{family}" + (f":{note}" if note else "")


def kind_like(x: Symbolic, format: str, note: str = "") -> Kind:
    """The kind of `x` in another format. It stays a sparse array or a sparse matrix, whichever it was."""
    assert x._kind.form is not None
    name = form_name(format, _name(x).partition(":")[0][4:], note)
    return x._kind._replace(form=x._kind.form._replace(name=name))


def sharers_of(x: Symbolic) -> list[Symbolic]:
    """The other matrices that have the same entries at home, such as its transpose."""
    return [each for each in (x._cell.sharers or {}).values() if each is not x and each._cell is x._cell]


def alias(x: S, kind: Kind) -> S:
    """A new matrix object that shares its entries with `x`, as after SciPy's `csr_array(x)`."""
    made = x._alias(kind)
    x._cell.add_sharers(x, made)
    return made


def view_as(x: Symbolic, name: str, kind: Kind) -> Symbolic:
    """The result of an op on one of SciPy's classes that shares its entries with `x`, as it does there."""
    view = x._shared(name, {})
    view._kind = kind
    # A dense view costs nothing to take again, but a transpose would be sorted anew in each flush.
    view._kept = view._ref()
    return view


def transposed(x: Symbolic) -> Symbolic:
    format, note = format_of(x), note_of(x)
    if format in OTHER_FORMATS:
        return x._apply("t", x)
    if format == "coo":
        order = order_of(x)
        note = {Order.SORTED: Order.COLUMNS, Order.COLUMNS: Order.SORTED}.get(order, order)
    return view_as(x, "t", kind_like(x, _TRANSPOSED[format], note))


@writes_back("to_sparse")
def _from_coo(base: Ref, part: Ref, sparse_dim: int | None) -> Ref:
    return base.graph.op("to_sparse_csr", part) if base.value.spec.layout is Layout.CSR else part
