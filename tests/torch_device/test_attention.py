"""Attention as one op, beside torch's own formula at home."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

from tests.support import needs
from tests.support.servers import peak_resident_bytes, reset_peak_resident_bytes

HEADS = (2, 4, 5, 8)
# The shapes of the query, the key, the value and any bias, and the options.
CASES = {
    "plain": ([HEADS] * 3, {}),
    "causal, with more keys": ([HEADS, *[(2, 4, 7, 8)] * 2], {"is_causal": True, "scale": 0.3}),
    "a bias that is learnt": ([*[HEADS] * 3, (4, 5, 5)], {}),
    "a mask with an empty row": ([HEADS] * 3, {"attn_mask": torch.ones(5, 5, dtype=torch.bool).tril(-1)}),
    "grouped queries": ([HEADS, *[(2, 2, 5, 8)] * 2], {"enable_gqa": True}),
    "keys that broadcast": ([HEADS, (1, 1, 6, 8), (4, 6, 16)], {}),
    "two dims": ([(5, 3)] * 3, {}),
    "three dims": ([*[(3, 5, 8)] * 3, (3, 1, 5)], {}),
    "five dims": ([*[(2, *HEADS)] * 3, (2, 1, 5, 5)], {}),
}


def derivatives(order, attend, *operands):
    found = [[attend(*(x.requires_grad_() for x in operands))]]
    for _ in range(order):
        found.append(torch.autograd.grad(sum(x.sin().sum() for x in found[-1]), operands, create_graph=True))
    return [x.detach() for each in found for x in each]


@pytest.mark.parametrize("name", CASES)
def test_attention_and_three_derivatives_are_those_at_home(alike, name):
    shapes, options = CASES[name]

    def attend(*operands):
        moved = {key: x.to(operands[0].device) if torch.is_tensor(x) else x for key, x in options.items()}
        # Only torch's formula has higher derivatives.
        with sdpa_kernel(SDPBackend.MATH):
            return attention(*operands, **moved)

    alike(partial(derivatives, 3, attend), *(torch.randn(shape) / 2 for shape in shapes), rtol=1e-3, atol=1e-3)


def test_every_derivative_drops_the_weights_that_forward_dropped(remote):
    query, key, value = torch.randn(3, 2, 2, 16, 16)

    def attend(*operands):
        torch.manual_seed(1)
        return attention(*operands, dropout_p=0.25)

    # With these values, the result is the weights.
    is_kept = attend(*remote.put((query, key, torch.eye(16).expand_as(value)))).cpu() > 0
    assert is_kept.float().mean() == pytest.approx(0.75, abs=0.05)
    expected = derivatives(2, lambda q, k, v: ((q @ k.mT / 4).softmax(-1) * is_kept / 0.75) @ v, query, key, value)
    found = derivatives(2, attend, *remote.put([x.detach() for x in (query, key, value)]))
    torch.testing.assert_close(remote.get(found), expected, rtol=1e-3, atol=1e-3)


def test_queries_in_several_blocks(alike):
    """Values of another width than the keys leave the CPU's fused kernel out."""
    operands = torch.randn(2, 2, 1500, 4), torch.randn(2, 2, 1500, 4), torch.randn(2, 2, 1500, 2)
    alike(partial(derivatives, 1, partial(attention, is_causal=True)), *operands, rtol=1e-4, atol=1e-4)
    alike(partial(derivatives, 1, attention), *operands, torch.randn(1500, 1500), rtol=1e-4, atol=1e-4)


def test_transforms_take_torchs_own_formula(alike):
    def slopes(x):
        with sdpa_kernel(SDPBackend.MATH), forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            along = forward_ad.unpack_dual(attention(dual, x, x)).tangent
            return along, torch.func.grad(lambda y: attention(y, x, x).square().sum())(x)

    alike(slopes, torch.randn(HEADS))


@pytest.mark.slow
@pytest.mark.parametrize("dropout", [0, 0.1])
def test_memory_is_linear_in_the_length(start_server, dropout):
    needs.linux()
    server = start_server("--memory-limit", "200MiB", fresh=True)
    with server.connect() as remote:
        # The scores alone would take 512 MiB.
        x = torch.randn(1, 2, 8192, 8, device=remote.device, requires_grad=True)
        x.sum().item()
        reset_peak_resident_bytes(server.process.pid)
        idle = server.resident_bytes()
        attention(x, x, x, dropout_p=dropout).sum().backward()
        assert x.grad.isfinite().all()
    assert peak_resident_bytes(server.process.pid) - idle < 200 << 20
