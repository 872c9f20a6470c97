"""`scan` on device tensors, beside the same loop in Python on local ones."""

import copy
import gc
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gradwire_protos.errors import InvalidArgument
from tests.offload.test_scan import torch_looped


@pytest.fixture
def same_gradients(remote):
    """`function(scan, *arguments)` gives a loss. Compares it, and the gradients of all tensors and parameters."""

    def run(function, scan, arguments):
        loss = function(scan, *arguments)
        loss.backward()
        leaves = [x for each in arguments for x in (each.parameters() if isinstance(each, nn.Module) else [each])]
        return loss.detach(), [x.grad for x in leaves]

    def check(function, *arguments):
        found = run(function, remote.scan, remote.put(copy.deepcopy(arguments)))
        torch.testing.assert_close(remote.get(found), run(function, torch_looped, arguments))

    return check


def variable(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("turns", [1, 2, 23])
def test_a_gru_cell_trains_as_at_home(same_gradients, turns):
    def loss(scan, cell, head, h, xs):
        def body(h, x):
            h = cell(x, h)
            return h, head(h)

        h, ys = scan(body, h, xs)
        return (h * h).sum() + (ys.tanh() * xs[..., :2]).sum()

    same_gradients(loss, nn.GRUCell(3, 5).double(), nn.Linear(5, 2).double(), variable(4, 5), variable(turns, 4, 3))


def test_an_lstm_cell_with_a_constant_start_a_counter_and_an_embedding(same_gradients):
    def loss(scan, cell, embedding, norm, words):
        def body(carry, word):
            state, count, total = carry
            h, c = cell(embedding(word), state)
            return ((norm(h), c), count + 1, total + functional.cross_entropy(h, word)), None

        start = embedding.weight.new_zeros(2, 6)
        (_, count, total), _ = scan(body, ((start, start), 0, 0.0), words)
        return total / count

    modules = nn.LSTMCell(3, 6).double(), nn.Embedding(6, 3).double(), nn.LayerNorm(6).double()
    same_gradients(loss, *modules, torch.randint(6, (9, 2)))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -3 * gradient


def test_detach_no_grad_hooks_and_custom_functions_mean_what_they_do_at_home(same_gradients):
    def loss(scan, w, h, unused):
        doubled, row, frozen = (w * 2).sin(), w[0], w.detach()
        w.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))

        def body(carry, _):
            h, zero = carry
            with torch.no_grad():
                scale = h.abs().max()
            h = h + Reversed.apply(doubled) @ h.detach() + w @ h + frozen @ h + row
            h[0] *= 0.5
            return (Reversed.apply(h).tanh() / (1 + scale), zero), (doubled, zero.sqrt() + unused)

        (h, _), (ys, _) = scan(body, (h, h * 0), length=7)
        return h.sum() + ys.square().mean()

    same_gradients(loss, variable(3, 3), variable(3), variable(3))


def test_loops_nest_follow_each_other_and_may_be_checkpointed(same_gradients):
    def loss(scan, w, h, xs):
        def run(h):
            def outer(h, rows):
                scaled = w * rows.mean()
                return scan(lambda h, x: ((scaled @ h + w @ x).tanh(), h * x), h, rows)

            return scan(outer, h, xs)

        h, ys = checkpoint(run, h, use_reentrant=False)
        return scan(lambda c, y: ((w @ c + h + y[0]).sin(), None), h, ys)[0].sum() + ys.sum()

    same_gradients(loss, variable(3, 3), variable(3), variable(5, 4, 3))


def test_a_loop_without_a_carry_maps(same_gradients):
    same_gradients(
        lambda scan, w, xs: scan(lambda _, x: (None, (w @ x).sin()), None, xs)[1].sum(), variable(3, 3), variable(8, 3)
    )


def test_a_sparse_matrix_from_outside_gets_the_gradient_of_its_values(same_gradients):
    def loss(scan, values, index, h):
        a = torch.sparse_coo_tensor(index, values, (3, 3), check_invariants=False)
        return scan(lambda h, _: (torch.sparse.mm(a, h).tanh(), None), h, length=6)[0].sum()

    same_gradients(loss, variable(5), torch.tensor([[2, 0, 1, 2, 0], [1, 0, 2, 1, 2]]), variable(3, 2))


def test_remote_ops_and_fused_loops_take_device_tensors(remote, same_gradients):
    def loss(scan, w, h):
        tanh, fuse = (torch.tanh, lambda f: f) if scan is torch_looped else (remote.tanh, remote.fuse)

        def run(h):
            return scan(lambda h, _: (tanh(w @ h), None), h, length=5)[0]

        return (run(h) * fuse(run)(h * 2)).sum()

    same_gradients(loss, variable(3, 3), variable(3))


def test_dropout_draws_anew_at_each_turn_and_backward_has_the_same_masks(remote):
    layer, h = nn.Linear(40, 40).double(), torch.randn(40, dtype=torch.float64)
    moved = remote.put(copy.deepcopy(layer))

    def run():
        torch.manual_seed(1)
        return remote.scan(lambda h, _: (d := functional.dropout(moved(h).tanh()), d != 0), remote.put(h), length=30)

    found, masks = run()
    found.sum().backward()
    assert len(masks.cpu().unique(dim=0)) == 30 and 0.4 < masks.float().mean() < 0.6
    with torch.no_grad():
        assert torch.equal(run()[1], masks)
    expected, _ = torch_looped(lambda h, mask: (layer(h).tanh() * mask * 2, None), h, masks.cpu())
    expected.sum().backward()
    torch.testing.assert_close(remote.get((found, moved.weight.grad)), (expected, layer.weight.grad), atol=0, rtol=1e-7)


def test_each_turn_of_nested_loops_has_its_own_draws_also_when_recorded_in_parts(remote, monkeypatch):
    def run():
        torch.manual_seed(1)
        start = torch.zeros(2, device=remote.device)
        return remote.scan(lambda c, _: remote.scan(lambda c, _: (c, torch.rand_like(c)), c, length=5), start, length=7)

    whole = run()[1].cpu()
    assert len(whole.unique()) == 70
    monkeypatch.setattr("gradwire.transforms.loops.MOST_RESULT_BYTES", 1 << 20)
    assert torch.equal(run()[1].cpu(), whole)


def test_a_loop_of_no_turns_passes_the_gradient_through(remote):
    w, h, xs = remote.put((variable(3), variable(3), variable(0, 3)))
    found, ys = remote.scan(lambda h, x: (h * w + x, h), h, xs)
    (2 * found).sum().backward()
    assert (ys.shape, h.grad.tolist(), w.grad.tolist()) == ((0, 3), [2, 2, 2], [0, 0, 0])


def test_what_cannot_be_a_loop_is_refused_and_changes_nothing(remote):
    outside, norm = remote.put((torch.zeros(3), nn.BatchNorm1d(3)))
    w = torch.ones(3, device=remote.device, requires_grad=True)
    for message, body in [
        ("the body reads a value", lambda h, x: (h * x.sum().item(), None)),
        ("the body reads a value", lambda h, x: (h, h[h > 0])),
        ("the body reads a value", lambda h, x: (h * float(torch.rand((), device=h.device)), None)),
        ("writes to a tensor from outside", lambda h, x: (h, outside.add_(x))),
        ("writes to a tensor from outside", lambda h, x: (h, norm(torch.stack([h, x])))),
        ("the body writes to x", lambda h, x: (h, x.mul_(2))),
        ("the body calls backward", lambda h, x: (h, (h * w).sum().backward())),
        ("draws on the CPU", lambda h, x: (h + torch.rand(3).to(h.device), None)),
        ("draws from np.random", lambda h, x: (h + np.random.rand(), None)),
        ("but the body returns dense float64", lambda h, x: (h.double(), None)),
    ]:
        with pytest.raises(InvalidArgument, match=re.escape(message)):
            remote.scan(body, *remote.put((torch.ones(3), torch.ones(4, 3))))
    assert (outside.tolist(), norm.num_batches_tracked.item(), w.grad) == ([0, 0, 0], 0, None)
    # A value from outside is the same at every turn, so it can be read.
    found, _ = remote.scan(lambda h, _: (h * w * w.sum().item(), None), w, length=2)
    assert found.tolist() == [9, 9, 9]
    with pytest.raises(InvalidArgument, match="only a first derivative"):
        torch.autograd.grad(found.sum(), w, create_graph=True)


def test_an_error_in_the_data_names_the_line_of_the_body(remote):
    def body(h, index):
        h = h * 2
        return h + h[index], None

    found, _ = remote.scan(body, *remote.put((torch.ones(3), torch.tensor([[0], [1], [7], [0]]))))
    with pytest.raises(InvalidArgument, match=f'test_scan.py", line {body.__code__.co_firstlineno + 2}'):
        found.cpu()


def test_nothing_of_a_loop_stays_on_the_server_until_a_collection(client):
    cell, h, xs = client.put((nn.GRUCell(2, 3), torch.ones(3), torch.ones(5, 2)))

    def entries_after_a_step():
        client.scan(lambda c, x: ((cell(x, c[0]), c[1] + 1), c[0]), (h, 0), xs)[1].sum().backward()
        client.sync()
        return client.info().cache_entries

    gc.disable()
    try:
        # The parameters, their gradients, `h` and `xs`.
        assert [entries_after_a_step() for _ in range(3)] == [10] * 3
    finally:
        gc.enable()
