"""Functions, parts and joins of seeded random sparse tensors, beside torch's own at home."""

import pytest
import torch
from torch.nn import functional

FORMS = ("coo", "coalesced", "hybrid", "vector", "cube", "empty", "csr", "csc", "batch")
FUNCTIONS = """abs neg sqrt sin tan asin atan sinh tanh asinh atanh expm1 log1p erf erfinv sgn sign ceil floor trunc
frac round deg2rad rad2deg relu nan_to_num square negative fix arcsinh"""
ACTIVATIONS = [
    "functional.gelu(x, approximate='tanh')",
    "functional.leaky_relu(x, 0.3)",
    "functional.elu(x, 0.5)",
    "functional.silu(x)",
    "functional.mish(x)",
    "functional.hardswish(x)",
    "x.sin().log1p_()",
    "(x + y).relu_()",
    "functional.leaky_relu(x * 1, 0.3, inplace=True)",
]
REARRANGEMENTS = """
x.index_select(0, index)
torch.index_select(x, -1, index=index)
x.index_select(1, index[:0])
x.select(0, 1)
x.select(1, -1)
torch.select_copy(x, -1, 0)
x[2]
x[1, 2]
x[:, 1]
x[..., None, 0]
x[None]
x.unbind(-1)[1]
list(x)[1]
x.narrow_copy(0, 1, 2)
x.narrow_copy(1, 2, 1)
x.unsqueeze(1)
x.unsqueeze(-1)
x.permute(1, 0)
torch.permute(x, (0, 2, 1))
x.movedim(0, -1)
x.mT
x.mH
x.swapaxes(0, 1)
torch.cat([x, y, x])
torch.cat((x, y), dim=-1)
torch.concatenate([x], axis=1)
torch.stack([x, y])
torch.stack([x, y], -1)
torch.hstack([x, y])
torch.vstack([x, y])
torch.dstack([x, y])
""".strip().splitlines()
OTHERS = """
torch.cat([x, y.float()])
x.isnan()
x.isinf()
torch.isposinf(x.sin() / 0)
torch.isneginf(x.sin() / 0)
(x.sin() / 0).nan_to_num(1.0, neginf=-7)
(x.sin().half() / 0).nan_to_num()
x.signbit()
x.angle()
torch.special.log1p(x)
(x * 9) // 2
(x * 9).div(2, rounding_mode="trunc")
(x * 9).div_(2, rounding_mode="floor")
(x * 9).long().sin()
(x * 9).long().floor()
(x * 9).int()[1]
x.bool()[1]
x.any()
x.real
x.to_sparse_coo()
(x * 1j).imag
x.sum((0, 1), keepdim=True)
x.new_zeros(2, 5)
torch.zeros(x.shape, layout=x.layout, device=x.device)
torch.sparse_coo_tensor(size=(2, 3), device=x.device)
torch.empty_like(x).zero_()
(x * 1j).sgn()
(x * 1j).mH
torch.addmv(index.double(), x, x.to_dense()[0], beta=2)
""".strip().splitlines()
MISTAKES = """
x.index_select(0, index + 1)
x.index_select(0, index - 4)
x.index_select(0, index.int())
x.index_select(0, index[0])
x.index_select(2, index)
x.select(0, 3)
x.select(-3, 0)
x[0, 0, 0]
x[1:]
x[index]
x.narrow_copy(0, 2, 2)
x.narrow_copy(-1, 0, 1)
x.unsqueeze(3)
x.permute(0, 0)
torch.cat([x, x.t()])
torch.cat([x, x.to_dense()])
torch.cat([x, x.to_dense().to_sparse(1)])
torch.cat([x, x], 2)
torch.stack([x, x.t()])
x.log1p_()
x.cos()
x.imag
(x * 1j).sign()
x.coalesce().long().sin_()
x.coalesce().requires_grad_().sin_()
""".strip().splitlines()


def sparse(form, seed):
    random = torch.Generator().manual_seed(seed)
    shape = {"hybrid": (3, 4, 3), "cube": (3, 4, 3), "vector": (4,)}.get(form, (3, 4))
    sparse_dim, count = 2 if form == "hybrid" else len(shape), 0 if form == "empty" else 9
    indices = torch.stack([torch.randint(length, (count,), generator=random) for length in shape[:sparse_dim]])
    values = torch.rand(count, *shape[sparse_dim:], generator=random, dtype=torch.float64) / 3 - 0.1
    x = torch.sparse_coo_tensor(indices, values, shape)
    if form == "batch":
        return torch.stack([x.to_dense().roll(shift, 0) for shift in range(3)]).to_sparse_csr()
    if form in ("csr", "csc"):
        return x.to_sparse(layout=getattr(torch, f"sparse_{form}"))
    return x.coalesce() if form == "coalesced" else x


def operands(form):
    return {"x": sparse(form, 0), "y": sparse(form, 1), "index": torch.tensor([2, 0, 2])}


def evaluated(line, names):
    return eval(line, {"torch": torch, "functional": functional, **names})


def values_of(x):
    return x if x.layout is torch.strided else x._values() if x.is_sparse else x.values()


def facts(line, names):
    """The result as it is listed, and the operand after a write to the result's values."""
    result = evaluated(line, names)
    # torch's order here depends on the device and on the sizes.
    found = result.coalesce() if "index_select" in line else result
    flag = result.is_sparse and result._nnz() > 1 and result.is_coalesced()
    found = found.cpu().clone()
    values_of(result).zero_()
    return found, flag, names["x"].to_dense().cpu()


@pytest.mark.parametrize(
    "line", [*(f"x.{name}{end}()" for name in FUNCTIONS.split() for end in ("", "_")), *REARRANGEMENTS, *OTHERS]
)
def test_entries_layout_and_aliasing_are_torchs(remote, line):
    for form in FORMS:
        try:
            expected = facts(line, operands(form))
        except (RuntimeError, IndexError):
            continue
        torch.testing.assert_close(
            facts(line, remote.put(operands(form))),
            expected,
            equal_nan=True,
            msg=lambda text, form=form: f"{form}: {text}",
        )


def derivatives(line, names, masks):
    leaves = [names[name].requires_grad_() for name in "xy"]
    found = [evaluated(line, names).to_dense()]
    for _ in range(2):
        loss = sum((each + 1).sin().sum() for each in found)
        gradients = torch.autograd.grad(loss, leaves, create_graph=True, allow_unused=True)
        pairs = zip(gradients, masks, strict=True)
        found += [each.to_dense().where(mask, 0) for each, mask in pairs if each is not None]
    return found


@pytest.mark.parametrize(
    "line",
    [
        *(f"x.{name}()" for name in ("log1p", "arcsin", "frac", "sign", "deg2rad", "nan_to_num", "square")),
        *ACTIVATIONS,
        *REARRANGEMENTS,
    ],
)
def test_two_derivatives_are_those_of_the_dense_form(remote, line):
    compared = 0
    for form in ("coo", "hybrid", "cube", "csr", "csc", "batch"):
        names = operands(form)
        dense = {name: x.to_dense() for name, x in names.items()}
        masks = [dense[name] != 0 for name in "xy"]
        try:
            # torch 2.11 has no derivative for `narrow_copy`.
            expected = derivatives(line.replace("narrow_copy", "narrow"), dense, masks)
            evaluated(line, remote.put(names))
        except (RuntimeError, IndexError):
            continue
        found = derivatives(line, *remote.put((names, masks)))
        torch.testing.assert_close(remote.get(found), expected, msg=lambda text, form=form: f"{form}: {text}")
        compared += 1
    assert compared


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_raises_what_it_does_at_home(remote, line):
    with pytest.raises((RuntimeError, IndexError)) as at_home:
        evaluated(line, operands("coo"))
    with pytest.raises(at_home.type):
        evaluated(line, remote.put(operands("coo")))
