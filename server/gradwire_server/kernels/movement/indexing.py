"""Reading at positions that a tensor lists."""

from collections.abc import Sequence
from math import prod

from torch import Tensor

from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.indexing import selected_shape
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements
from gradwire_server.kernels.workspaces import checking, remembering
from gradwire_server.sparse.sums import take, take_along
from gradwire_server.torch_types import movable


def row_positions(context: Context, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Where the indices point, once the dims that they address are merged into one."""
    positions = in_range(context, indices[0], x.shape[0], wraps=True)
    for index, length in zip(indices[1:], x.shape[1:], strict=False):
        positions = positions * length + in_range(context, index, length, wraps=True)
    return positions.reshape(-1)


def selection(sizes: Sizes, indices: Sequence[Spec]) -> tuple[int, int, int]:
    """How many rows the indices pick, the elements of those, and the temporaries of `row_positions`."""
    selected = prod(selected_shape(sizes.x, indices))
    rows = selected // max(prod(sizes.x.shape[len(indices) :]), 1)
    return rows, selected, max(map(checking, indices)) + 8 * rows * min(2 * len(indices) - 2, 3)


def _index_use(sizes: Sizes) -> Use:
    rows, selected, finding = selection(sizes, sizes.operands[1:])
    backward = sizes.adding(rows, selected, elements(sizes.x))
    return Use(
        finding, backward, 8 * rows, form=Form.ROW_MAJOR, casts=sizes.moving_casts(), remembered=remembering(rows)
    )


@kernel("index", promotes=False, usage=_index_use)
@unless_empty
def index(context: Context, x: Tensor, *indices: Tensor) -> Tensor:
    positions = row_positions(context, x, indices)
    return take(movable(x).flatten(0, len(indices) - 1), positions).reshape(context.result.shape)


def select_use(sizes: Sizes) -> Use:
    x, index = sizes.operands
    backward = sizes.adding(elements(index), elements(sizes.results[0]), elements(x))
    use = Use(checking(index), backward, 8 * elements(index), form=Form.ROW_MAJOR, casts=sizes.moving_casts())
    return use._replace(remembered=remembering(elements(index)))


@kernel("index_select", promotes=False, usage=select_use)
def index_select(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    return take(rows, in_range(context, index, rows.shape[dim]).reshape(-1), dim).reshape(context.result.shape)


def _gather_use(sizes: Sizes) -> Use:
    """Under autograd it is an `index_select` of single values, by their flat positions."""
    use = select_use(sizes)
    return use._replace(forward=use.forward + use.kept * sizes.is_differentiated)


@kernel("gather", promotes=False, usage=_gather_use)
def gather(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    positions = in_range(context, index, rows.shape[dim]).reshape(index.shape or 1)
    return take_along(rows, positions, dim).reshape(index.shape)
