"""Products of dense matrices."""

from functools import partial

from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, allows_tf32, lowers
from gradwire.frontends.torch.device.recording import run
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.limits import ATTRIBUTE_BOUND


def _check(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a.ndim, b.ndim) != ranks or a.dtype is not b.dtype or (a.ndim == 3 and a.size(0) != b.size(0)):
        found = " and ".join(f"{x.dtype} of shape {tuple(x.shape)}" for x in (a, b))
        raise RuntimeError(f"this product takes {ranks[0]} and {ranks[1]} dims, of one type and batch, but got {found}")


def _product(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    _check(a, b, ranks)
    return run("addmm", a, b, tf32=True) if b.ndim > 1 and allows_tf32(a) else run("matmul", a, b)


def _added(c: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    product = product if alpha == 1 else product * alpha
    if c.dtype is not product.dtype:
        raise RuntimeError(f"the product is {product.dtype}, but the tensor added to it is {c.dtype}")
    result = product if beta == 0 else run("add", product, c, alpha=beta)
    if result.shape != product.shape:
        raise RuntimeError(f"shape {tuple(c.shape)} does not broadcast to the product's {tuple(product.shape)}")
    return result


def _added_product(rank: int, c: Tensor, a: Tensor, b: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    if (
        not (a.is_floating_point() or a.is_complex())
        or c.dtype is not a.dtype
        or not abs(alpha) + abs(beta) < ATTRIBUTE_BOUND
    ):
        return _added(c, _product(a, b, (rank, rank)), beta, alpha)
    _check(a, b, (rank, rank))
    return run("addmm", a, b, c, alpha=alpha, beta=beta, tf32=allows_tf32(a))


lowers("mm")(lambda a, b: _product(a, b, (2, 2)))
lowers("bmm")(lambda a, b: _product(a, b, (3, 3)))
lowers("mv")(lambda a, b: _product(a, b, (2, 1)))
lowers("dot")(lambda a, b: _product(a, b, (1, 1)))
lowers("vdot")(lambda a, b: _product(a.conj(), b, (1, 1)))
lowers("addmm")(partial(_added_product, 2))
lowers("baddbmm")(partial(_added_product, 3))


@lowers("addbmm")
def added_sum_of_products(c: Tensor, a: Tensor, b: Tensor, **factors: Number) -> Tensor:
    """As one product, so that a half type is rounded only after the scaling."""
    _check(a, b, (3, 3))
    return _added_product(2, c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@lowers("_trilinear")
def trilinear(
    a: Tensor, b: Tensor, c: Tensor, new_a: Ints, new_b: Ints, new_c: Ints, summed: Ints, unrolled: int = 1
) -> Tensor:
    """`unrolled` names the dim over which torch's own kernel loops, which changes no result."""
    letters = "abcdefghijklmnopqrstuvwxyz"[: a.ndim + len(new_a)]
    terms = [
        "".join(each for d, each in enumerate(letters) if d not in left_out)
        for left_out in (new_a, new_b, new_c, summed)
    ]
    between = "".join(each for each in letters if each in terms[0] + terms[1] and each in terms[2] + terms[3])
    partial = run("einsum", a, b, equation=f"{terms[0]},{terms[1]}->{between}")
    return run("einsum", partial, c, equation=f"{between},{terms[2]}->{terms[3]}")
