"""The functions of `torch.special`, kept from running for longer than their caller waits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ops.special import MAX_DEGREE
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.pointwise import gamma
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, copies, one_pass

# So many steps of a recurrence take a core, or a GPU, a fraction of a second.
_STEPS_ON_CPU, _STEPS_ON_GPU = 1 << 25, 1 << 32


@kernel("special.unary", usage=one_pass())
@unless_empty
def unary(context: Context, x: Tensor, *, function: str) -> Any:
    return getattr(torch.special, function)(x.detach())


def _binary_use(sizes: Sizes) -> Use:
    return copies(4.25 * (sizes.params["function"] == "zeta"), form=Form.ONE_PASS)(sizes)


@kernel("special.binary", usage=_binary_use)
@unless_empty
def binary(context: Context, x: Tensor, y: Tensor, *, function: str) -> Tensor:
    return (gamma.zeta if function == "zeta" else getattr(torch.special, function))(x.detach(), y.detach())


def _polygamma_use(sizes: Sizes) -> Use:
    """From order 2 on, the reflection takes temporaries."""
    forward, backward = (3.25 * (sizes.params["n"] + order >= 2) for order in (0, 1))
    return copies(forward, 1 + backward, keeps=Keeps.OPERANDS, graph=1, second=5.25, form=Form.ONE_PASS)(sizes)


@kernel("special.polygamma", usage=_polygamma_use)
def polygamma(context: Context, x: Tensor, *, n: int) -> Tensor:
    return gamma.polygamma(n, x)


def _in_pieces(context: Context, function: Callable[..., Tensor], x: Tensor, degrees: Tensor, out: Tensor) -> None:
    """Halves the work until it is brief. Reading a piece's degrees also has a GPU finish the piece before."""
    context.budget.check()
    highest = degrees.nan_to_num(0, torch.inf).amax().item()
    if highest > MAX_DEGREE:
        raise InvalidArgument(f"a degree is {highest:.0f}; expected at most {MAX_DEGREE}")
    if highest * out.numel() <= (_STEPS_ON_GPU if backend.active().is_cuda else _STEPS_ON_CPU):
        function(x, degrees, out=out)
        return
    longest = out.shape.index(max(out.shape))
    for piece in zip(*[each.expand(out.shape).chunk(2, longest) for each in (x, degrees, out)], strict=True):
        _in_pieces(context, function, *piece)


@kernel("special.polynomial", usage=copies(1, form=Form.ONE_PASS))
@unless_empty
def polynomial(context: Context, x: Tensor, y: Tensor, *, function: str) -> Tensor:
    out = x.new_empty(context.result.shape)
    _in_pieces(context, getattr(torch.special, function), x.detach(), y.detach(), out)
    # Some of torch's recurrences stop at NaN before they have set their result.
    return out.masked_fill_(x.isnan() & (y >= 1), torch.nan)
