"""The gradients of every solver, whose answer is `x = pinv(A) b` for an operator `A` that depends on some tensors.

They come from that formula and never from the iterations. With `P = pinv(A)`, Golub and Pereyra give

    dx = P db - P dA x + P P^H dA^H (b - A x) + (I - P A) dA^H P^H x.

For a cotangent `g` of `x`, the gradient of `b` is therefore `y = P^H g`, and that of `A` is

    -y x^H + (b - A x) (P y)^H + (P^H x) (g - A^H y)^H.

The second term vanishes if `A` is onto, and the third if it is one-to-one. The sum has the form `left right^H`, which
is also the gradient of the product `A right` for the cotangent `left`. So autograd takes it to the tensors, and no
dense matrix is made. All of this is products and further solves, so it can be differentiated again to any order.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# (the tensors, x, adjoint): the operator or its adjoint times the columns `x`, in ops that autograd follows.
Times = Callable[[Sequence[Tensor], Tensor, bool], Tensor]


class Inverse(NamedTuple):
    times: Times
    # (b, adjoint): the pseudo-inverse of the operator or of its adjoint times `b`, for a gradient, outside autograd.
    solve: Callable[[Tensor, bool], Tensor]
    # Whether the operator is known to reach every `b`, and to take no `x` but zero to zero.
    is_onto: bool = True
    is_one_to_one: bool = True

    def apply(self, tensors: Sequence[Tensor], b: Tensor, adjoint: bool = False, x: Tensor | None = None) -> Tensor:
        """With `x`, the answer is known already, and only joins autograd's graph."""
        solution: Tensor = _Solve.apply(self, adjoint, lambda: x, b, *tensors)
        return solution

    def gradients(
        self, tensors: Sequence[Tensor], wanted: Sequence[bool], b: Tensor, x: Tensor, cotangent: Tensor, adjoint: bool
    ) -> list[Tensor | None]:
        """Those of `b` and of the wanted tensors. `b` is read only where it may be out of reach."""
        for_b = self.apply(tensors, cotangent, not adjoint)
        if not any(wanted):
            return [for_b, *[None] * len(tensors)]
        is_onto, is_one_to_one = (self.is_onto, self.is_one_to_one)[:: -1 if adjoint else 1]
        pairs = [(-for_b, x)]
        if not is_onto:
            pairs.append((b - self.times(tensors, x, adjoint), self.apply(tensors, for_b, adjoint)))
        if not is_one_to_one:
            pairs.append((self.apply(tensors, x, not adjoint), cotangent - self.times(tensors, for_b, not adjoint)))
        left, right = pairs[0] if len(pairs) == 1 else (torch.cat(side, 1) for side in zip(*pairs, strict=True))
        return [for_b, *pull_back(lambda aliases: self.times(aliases, right, adjoint), tensors, wanted, left)]


def pull_back(
    function: Callable[[Sequence[Tensor]], Tensor], tensors: Sequence[Tensor], wanted: Sequence[bool], cotangent: Tensor
) -> list[Tensor | None]:
    """The gradients through the function's own arguments alone, although what it closes over may depend on them too."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        aliases = [
            x if not is_wanted else x.view_as(x) if is_recorded and x.requires_grad else x.detach().requires_grad_()
            for x, is_wanted in zip(tensors, wanted, strict=True)
        ]
        variables = [x for x, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
        is_recorded &= any(x.requires_grad for x in (*tensors, cotangent))
        found = iter(torch.autograd.grad(function(aliases), variables, cotangent, create_graph=is_recorded))
    return [next(found) if is_wanted else None for is_wanted in wanted]


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inverse: Inverse, adjoint: bool, known: Callable[[], Tensor | None], b: Tensor, *tensors: Tensor
    ) -> Tensor:
        if (x := known()) is None:
            # A cotangent may have overflowed. Loss scaling finds that by the NaN that it leaves in the gradient.
            is_finite = b.isfinite().all()
            columns = torch.where(is_finite, b.detach(), 0).resolve_conj().contiguous()
            x = inverse.solve(columns, adjoint).masked_fill_(~is_finite, torch.nan)
        ctx.inverse, ctx.adjoint = inverse, adjoint
        ctx.save_for_backward(x if inverse.is_onto and inverse.is_one_to_one else b, x, *tensors)
        return x

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        b, x, *tensors = ctx.saved_tensors
        return None, None, None, *ctx.inverse.gradients(tensors, ctx.needs_input_grad[4:], b, x, cotangent, ctx.adjoint)
