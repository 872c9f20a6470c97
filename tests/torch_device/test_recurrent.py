"""Recurrent layers as whole ops, beside torch's own at home."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

import gradwire
from gradwire.runtime.runtime import Runtime
from tests.torch_device import sequence_models
from tests.torch_device.following import assert_follows, losses_of

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

# Each has a module, and the shapes of its input and of any first states.
CASES = {
    "LSTM": (partial(nn.LSTM, 3, 4), [(5, 2, 3)]),
    "deep LSTM": (partial(nn.LSTM, 3, 4, 2, batch_first=True, bidirectional=True), [(2, 5, 3), (4, 2, 4), (4, 2, 4)]),
    "projected LSTM": (partial(nn.LSTM, 3, 4, 2, bias=False, proj_size=2), [(5, 3), (2, 2), (2, 4)]),
    "GRU": (partial(nn.GRU, 3, 4, 2, bidirectional=True), [(5, 2, 3), (4, 2, 4)]),
    "GRU without bias": (partial(nn.GRU, 3, 4, bias=False, batch_first=True), [(5, 3)]),
    "tanh RNN": (partial(nn.RNN, 3, 4, 3), [(1, 2, 3)]),
    "relu RNN": (partial(nn.RNN, 3, 4, nonlinearity="relu", bidirectional=True), [(5, 2, 3), (2, 2, 4)]),
    "LSTM cell": (partial(nn.LSTMCell, 3, 4), [(2, 3), (2, 4), (2, 4)]),
    "GRU cell": (partial(nn.GRUCell, 3, 4), [(3,)]),
    "empty batch": (partial(nn.GRU, 3, 4), [(5, 0, 3)]),
}


def results_of(module, x, *states):
    return tree_leaves(module(x, states if len(states) == 2 else next(iter(states), None)))


def derivatives(order, function, module, *operands):
    found = [function(module, *(x.requires_grad_() for x in operands))]
    for turn in range(order, 0, -1):
        total, leaves = sum(x.sin().sum() for x in found[-1]), [*operands, *module.parameters()]
        found.append(torch.autograd.grad(total, leaves, create_graph=turn > 1))
    return [x.detach() for each in found for x in each]


@pytest.mark.parametrize(("dtype", "order", "tolerance"), [(torch.float32, 1, 1e-4), (torch.float64, 2, 1e-9)])
@pytest.mark.parametrize("name", CASES)
def test_results_and_derivatives_are_those_at_home(alike, name, dtype, order, tolerance):
    make, shapes = CASES[name]
    operands = [torch.randn(shape, dtype=dtype) for shape in shapes]
    alike(partial(derivatives, order, results_of), make(dtype=dtype), *operands, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_type_is_near_double_precision(remote, dtype):
    module, x = nn.LSTM(3, 4, 2, dtype=dtype), torch.randn(20, 2, 3, dtype=dtype)
    expected = derivatives(1, results_of, deepcopy(module).double(), x.double())
    for found, exact in zip(remote.get(derivatives(1, results_of, *remote.put((module, x)))), expected, strict=True):
        assert found.dtype is dtype
        assert (found - exact).abs().max() <= 4 * torch.finfo(dtype).eps * exact.abs().max()


def through_packing(lengths, module, x, *states):
    is_first = module.batch_first
    packed = pack_padded_sequence(x, torch.tensor(lengths), is_first, enforce_sorted=False)
    output, last = module(packed, states if len(states) == 2 else next(iter(states), None))
    padded, found = pad_packed_sequence(output, is_first, padding_value=-2, total_length=6)
    assert found.tolist() == lengths and output.batch_sizes.is_cpu
    return [padded, output.data, *tree_leaves(last)]


@pytest.mark.parametrize("lengths", [[2, 4], [5, 5], [5, 1]], ids=str)
@pytest.mark.parametrize("name", ["LSTM", "deep LSTM", "GRU", "relu RNN"])
def test_packed_sequences(alike, name, lengths):
    make, shapes = CASES[name]
    operands = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    alike(partial(derivatives, 2, partial(through_packing, lengths)), make().double(), *operands)


def test_bad_lengths_and_batch_sizes_are_errors(remote):
    module, x = remote.put((nn.GRU(3, 4), torch.randn(5, 2, 3)))
    for lengths in ([3, 0], [2, 3], [3, 2, 1], [3]):
        with pytest.raises(RuntimeError):
            pack_padded_sequence(x, lengths)
    for batch_sizes in ([2, 2, 2], [2, 1, 2], [2, 4, -1], [2, 1]):
        with pytest.raises(gradwire.InvalidArgument, match="batch sizes"):
            module(PackedSequence(x[:, 0], torch.tensor(batch_sizes)))[1].cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_gradient_has_the_same_bits_whether_or_not_it_is_sent_with_its_layer(remote, kind, dtype):
    module, x = remote.put(
        (kind(24, 40, 2, batch_first=True, bidirectional=True).to(dtype), torch.randn(5, 9, 24).to(dtype))
    )

    def step(between):
        output = module(x)[0]
        # The server must not write this over the output, which a tape still reads.
        total = (output.exp() * 2).sum()
        del output
        between()
        first = torch.autograd.grad(total, [*module.parameters()], retain_graph=True)
        return remote.get([total, *first, *torch.autograd.grad(total, module.weight_ih_l0)])

    torch.testing.assert_close(step(lambda: None), step(remote.sync), rtol=0, atol=0)


def test_a_gradient_fails_with_its_layer_and_other_work_goes_on(remote):
    module, x = remote.put((nn.GRU(3, 4), torch.randn(5, 3)))
    last = module(PackedSequence(x, torch.tensor([2, 1, 2])))[1]
    (gradient,), other = torch.autograd.grad(last, module.bias_hh_l0, torch.ones_like(last)), x * 0
    with pytest.raises(gradwire.InvalidArgument, match="batch sizes"):
        gradient.cpu()
    assert not other.any()


def test_only_some_results_and_operands_take_part_in_a_gradient(alike):
    def gradients(module, x):
        module.weight_ih_l0.requires_grad_(False)
        # One weight serves twice.
        module.weight_hh_l1 = module.weight_hh_l0
        module(x)[1][1][-1].sum().backward()
        return [each.grad for each in module.parameters()]

    alike(gradients, nn.LSTM(3, 4, 2), torch.randn(5, 2, 3))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_drops_nothing(alike, mode):
    @mode()
    def evaluate(module, x):
        return [[*results_of(module.eval(), x), *through_packing([n, 3], module, x)] for n in (1, 2, 3, 4, 5)]

    alike(evaluate, nn.LSTM(3, 4, 2, dropout=0.5), torch.randn(5, 2, 3))


def test_dropout_lies_between_the_layers_and_follows_the_seed(remote):
    module, x = remote.put((nn.GRU(3, 16, 2, dropout=0.5), torch.randn(5, 2, 3)))

    def by_hand(module, x):
        first, options = x.new_zeros(1, 2, 16), (True, 1, 0.0, True, False, False)
        between = nn.functional.dropout(torch.gru(x, first, module.all_weights[0], *options)[0])
        return torch.gru(between, first, module.all_weights[1], *options)[:1]

    def seeded(seed, function):
        torch.manual_seed(seed)
        return remote.get(derivatives(1, function, module, x))

    def whole(module, x):
        return module(x)[:1]

    torch.testing.assert_close(seeded(1, whole), seeded(1, by_hand), rtol=0, atol=0)
    assert not torch.equal(seeded(1, whole)[0], seeded(2, whole)[0])


def test_transforms_and_forward_mode(alike):
    def slopes(module, x):
        def loss(weights, x):
            return torch.func.functional_call(module, weights, x)[0].square().sum()

        weights = dict(module.named_parameters())
        return torch.func.grad(loss)(weights, x), torch.func.jvp(partial(loss, weights), (x,), (x.cos(),))

    for kind in (nn.LSTM, nn.GRU):
        alike(slopes, kind(3, 4).double(), torch.randn(3, 2, 3).double())


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_longer_sequence_records_no_more_ops(remote, monkeypatch, is_packed):
    module, recorded, repeat = remote.put(nn.LSTM(3, 4, 2, bidirectional=True)), [], Runtime.repeat

    def counted(runtime, signature, *others):
        recorded[-1] += signature.weight
        return repeat(runtime, signature, *others)

    monkeypatch.setattr(Runtime, "repeat", counted)
    for length in (9, 90):
        recorded.append(0)
        x = torch.randn(length, 8, 3, device=remote.device, requires_grad=True)
        given = pack_padded_sequence(x, length - length // 9 * torch.arange(8)) if is_packed else x
        output = module(given)[0]
        torch.autograd.grad((pad_packed_sequence(output)[0] if is_packed else output).sum(), x)
    assert 0 < recorded[1] <= recorded[0] + 10


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_training_follows_the_local_run_also_when_captured(server, remote, kind):
    job = partial(sequence_models.classifier, kind, 8, 12, 4)
    assert_follows(server, job)
    assert losses_of(job, 8, remote.put, remote.capture) == pytest.approx(losses_of(job, 8), rel=1e-3)
