"""Moves, copies, storage and threads mean on the device what they do with CUDA, or raise."""

import collections
import copy
import io
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

import gradwire
from tests.serving.helpers import run_python

OPTIMIZERS = {
    "SGD": lambda given: torch.optim.SGD(given, 0.1, momentum=0.5),
    "Adagrad": torch.optim.Adagrad,
    "Adam": torch.optim.Adam,
    "fused Adam": lambda given: torch.optim.Adam(given, fused=True),
    "NAdam": torch.optim.NAdam,
    "ASGD": torch.optim.ASGD,
    "LBFGS": lambda given: torch.optim.LBFGS(given, 0.1, max_iter=2),
}
MOVES = {
    "to": lambda remote, model, scale, optimizer: (model.to(remote.device), remote.put(scale)),
    "put": lambda remote, model, scale, optimizer: remote.put((model, scale)),
    "put with the optimizer": lambda remote, model, scale, optimizer: remote.put((model, optimizer)),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_earlier_optimizer_goes_on_training_through_every_move(remote, name, move):
    def train(there, back):
        torch.manual_seed(0)
        model, scale = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)), nn.Parameter(torch.ones(3))
        model[2].weight = model[0].weight
        optimizer, losses = OPTIMIZERS[name]([*model.parameters(), scale]), []

        def closure():
            optimizer.zero_grad()
            loss = (model(torch.eye(3, device=scale.device)) * scale).square().sum()
            loss.backward()
            return loss

        for moving in (there, back, there):
            moving(remote, model, scale, optimizer)
            losses += [optimizer.step(closure).item() for _ in range(2)]
        assert model[2].weight is model[0].weight
        return losses, scale.tolist()

    def home(remote, model, scale, optimizer):
        nn.ParameterList([scale]).cpu(), model.cpu()

    expected = train(home, home)
    torch.testing.assert_close(train(MOVES[move], home), expected, rtol=1e-4, atol=1e-5)
    assert expected[0][-1] < expected[0][0]


def test_get_of_a_model_and_its_optimizer_keeps_them_together(remote):
    model = remote.put(nn.Linear(1, 1))
    optimizer = torch.optim.Adam(model.parameters())
    model.weight.sum().backward()
    optimizer.step()
    local, stepper = remote.get((model, optimizer))
    assert stepper.param_groups[0]["params"][0] is local.weight and stepper.state[local.weight]["exp_avg"].is_cpu


def test_an_optimizer_that_was_left_with_the_original_of_a_copy_says_so(remote):
    w = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([w], 1)
    copied = remote.put(w)
    copied.sum().backward()
    with pytest.raises(RuntimeError, match=r"remote\.put\(\(x, optimizer\)\)"):
        optimizer.step()
    assert remote.put((w, optimizer))[0] is w
    w.sum().backward()
    optimizer.step()
    assert w.tolist() == [0, 0]


def test_gradients_flow_through_put_of_an_activation(remote):
    w = torch.tensor([1.0, 2], requires_grad=True)
    remote.put(remote.put(w * 3)).square().sum().backward()
    assert w.grad.tolist() == [18, 36]


def test_a_subclass_that_would_lose_its_class_is_refused(remote):
    class OnASphere(nn.Parameter):
        pass

    for move in (remote.put, lambda module: module.to(remote.device)):
        with pytest.raises(gradwire.InvalidArgument, match="OnASphere would lose its class"):
            move(nn.ParameterList([OnASphere(torch.ones(2))]))


TWO_RANKS = """
import sys, torch, gradwire
from torch.nn.parallel import DistributedDataParallel

def work(rank):
    torch.distributed.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
    with gradwire.connect(sys.argv[1]) as remote:
        wrapped = torch.nn.Sequential(DistributedDataParallel(torch.nn.Linear(1, 1)))
        for move in (remote.put, lambda module: module.to(remote.device)):
            try:
                move(wrapped)
            except gradwire.InvalidArgument as error:
                print("all_reduce" in str(error) and wrapped[0].module.weight.is_cpu, flush=True)
    torch.distributed.barrier()

torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""


def test_distributed_data_parallel_is_refused(server, tmp_path):
    run = run_python("-c", TWO_RANKS, server.address, tmp_path / "meeting", GLOO_SOCKET_IFNAME="lo")
    assert run.stdout.count("True") == 4, run.stderr


@pytest.mark.parametrize("options", [{"foreach": True}, {"foreach": False}, {"foreach": True, "momentum": 0.5}])
def test_a_step_between_forward_and_backward_is_torchs_error(remote, options):
    w = remote.put(torch.ones(2, requires_grad=True))
    w.grad, loss = torch.ones_like(w), w.square().sum()
    torch.optim.SGD([w], 0.1, **options).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_half_products_are_scaled_before_they_are_rounded(remote):
    rows = remote.put(torch.full((1, 1, 4), 200, dtype=torch.float16))
    zero = rows.new_zeros(1, 1, 1)
    found = [
        torch.baddbmm(zero, rows, rows.mT, alpha=0.125),
        torch.addbmm(zero[0], rows, rows.mT, alpha=0.125),
        torch.addmm(zero[0], rows[0], rows[0].t(), alpha=0.125),
        torch.addmv(zero[0, 0], rows[0], rows[0, 0], alpha=0.125),
    ]
    assert [x.item() for x in found] == [20000] * 4


@pytest.mark.parametrize("labels", [[0, 3], [-1, 2]])
def test_one_hot_refuses_a_class_out_of_range(remote, labels):
    with pytest.raises(gradwire.InvalidArgument, match="test_as_at_home.py"):
        functional.one_hot(torch.tensor(labels, device=remote.device), 3).tolist()


def test_binary_cross_entropy_refuses_logits(remote):
    with pytest.raises(gradwire.InvalidArgument, match="between 0 and 1"):
        functional.binary_cross_entropy(*remote.put((torch.tensor([1.5]), torch.ones(1)))).item()


def test_a_number_is_compared_in_the_tensors_type(alike):
    alike(lambda x: (x == 300, x < -1, x >= 256, x.char() == 200), torch.tensor([44, 255, 200], dtype=torch.uint8))
    alike(lambda x: (x == 2.0**40, x > x.float(), x.byte() == x[0]), torch.tensor([2**40 + 1]))


def test_a_quantile_out_of_range_is_refused(remote):
    x = torch.arange(3.0, device=remote.device)
    with pytest.raises(gradwire.InvalidArgument, match="between 0 and 1"):
        x.quantile(x[1] - 1.25).item()


def test_a_move_to_the_devices_type_copies_nothing(remote):
    x = torch.ones(1, device=remote.device)
    assert x.to(remote.device.type) is x is x.to(device=torch.device(remote.device.type))


@pytest.mark.parametrize("move", ["to", "put", "put with the optimizer"])
@pytest.mark.filterwarnings("ignore:.*jit.script")
def test_a_scripted_module_trains_with_its_ties(remote, move):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = nn.init.constant_(model[0].weight, 3)
    model = torch.jit.script(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.25)
    MOVES[move](remote, model, None, optimizer)
    model(torch.ones(1, device=remote.device)).backward()
    optimizer.step()
    assert model(torch.ones(1, device=remote.device)).item() == 1.5**2


def test_a_grid_on_the_border_has_torchs_gradient(alike):
    def slopes(image, grid):
        modes = [{"padding_mode": mode, "align_corners": True} for mode in ("zeros", "border", "reflection")]
        return [torch.autograd.grad(functional.grid_sample(image, grid, **mode).sum(), grid) for mode in modes]

    alike(slopes, torch.randn(1, 1, 3, 5), torch.tensor([[[[-1.0, 1], [1, 0.3], [0.2, -1]]]], requires_grad=True))


def test_copies_share_memory_where_torchs_do(alike):
    def copies(x):
        shallow, (whole, part) = copy.copy(x), copy.deepcopy([x, x[:2]])
        shallow += 1
        part *= 10
        return x, shallow, whole, part

    alike(copies, torch.arange(3.0))


def test_tied_weights_are_saved_once(remote):
    def saved(put):
        model, file = put(nn.Sequential(nn.Linear(100, 100), nn.Linear(100, 100))), io.BytesIO()
        model[1].weight = model[0].weight
        torch.save([model.state_dict(), model[0].weight.detach().t()[1:]], file)
        return file.getvalue()

    found = saved(remote.put)
    state, view = torch.load(io.BytesIO(found))
    state["0.weight"].fill_(7)
    assert len(found) < 1.05 * len(saved(lambda x: x)) and (state["1.weight"] == 7).all() and (view == 7).all()


def test_addresses_tell_storages_apart(remote):
    x, y = remote.put((torch.ones(4), torch.ones(4)))
    assert [each.data_ptr() - x.data_ptr() for each in (x.detach(), x[1:], x.view(2, 2)[1])] == [0, 4, 8]
    assert abs(y.data_ptr() - x.data_ptr()) >= x.untyped_storage().nbytes() == 16
    assert x[1:].untyped_storage().data_ptr() == x.add_(1).data_ptr() != x.clone().data_ptr()
    for use in (x.untyped_storage().tolist, x.untyped_storage().cpu, x.share_memory_):
        with pytest.raises(RuntimeError):
            use()


def test_safetensors_saves_and_finds_ties(remote, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch", reason="needs tests/requirements.txt")
    model = remote.put(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
    torch.testing.assert_close(safetensors.load(safetensors.save(model.state_dict())), remote.get(model.state_dict()))
    model[1].weight = model[0].weight
    safetensors.save_model(model, tmp_path / "tied")
    assert len(safetensors.load_file(tmp_path / "tied")) == 3


WRITES = {
    "index": lambda out, row: out.index_put_((torch.tensor([row]),), out.new_ones(())),
    "view": lambda out, row: out[row].add_(1),
    "mask": lambda out, row: out.masked_fill_(torch.arange(400, device=out.device).unsqueeze(1) == row, 1),
    "scatter": lambda out, row: out.index_add_(0, torch.tensor([row], device=out.device), out.new_ones(1, 2)),
}


@pytest.mark.parametrize("name", WRITES)
def test_threads_that_write_disjoint_rows_lose_none(remote, eager_switching, name):
    out = torch.zeros(400, 2, device=remote.device)
    threads = [
        threading.Thread(target=lambda first=first: [WRITES[name](out, row) for row in range(first, 400, 4)])
        for first in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert out.sum().item() == 800


def test_a_view_cannot_be_left_behind_by_a_resize(remote):
    x = remote.put(torch.ones(2))
    view = x[:1]
    x.resize_(4)
    with pytest.raises(gradwire.InvalidArgument, match="resize a clone"):
        x.zero_()
    del view
    assert x.zero_().tolist() == [0] * 4


@pytest.mark.parametrize("padding", [[0, 0, 1, 1], [1, 0, 0, 1]])
@pytest.mark.parametrize("has_norm", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_an_encoder_in_evaluation_with_padding(alike, padding, has_norm, mode):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, nn.Linear(8, 8) if has_norm else None).eval()
    mask = torch.tensor([padding, [0, 0, 0, 0]]).bool()
    with mode():
        alike(lambda encoder, x, mask: encoder(x, src_key_padding_mask=mask), encoder, torch.randn(2, 4, 8), mask)


def test_a_packed_sequence_moves(remote):
    packed, model = pack_sequence([torch.randn(n, 2) for n in (2, 4, 1)], enforce_sorted=False), nn.GRU(2, 3)
    expected = pad_packed_sequence(model(packed)[0])
    model, moved = remote.put((model, packed))
    assert moved.batch_sizes.is_cpu and moved.data.device == remote.device
    torch.testing.assert_close(remote.get(pad_packed_sequence(model(moved)[0])), expected)
    torch.testing.assert_close(pad_packed_sequence(remote.get(model(moved)[0])), expected)


def test_a_user_dict_is_mapped_as_a_tokenizers_batch_is(remote):
    class Batch(collections.UserDict):
        pass

    batch = Batch(ids=torch.ones(2), lengths=np.ones(1))
    moved = remote.put(batch)
    assert (type(moved), moved["ids"].device, type(moved["lengths"])) == (Batch, remote.device, gradwire.Array)
    assert batch["ids"].is_cpu and remote.get(moved)["ids"].is_cpu and type(remote.get(moved)["lengths"]) is np.ndarray


def test_an_object_that_holds_tensors_is_never_given_back_unmoved(remote):
    class Sample:
        def __init__(self, x):
            self.fields = {"x": [x]}

    for holder in (Sample(torch.ones(1)), Sample(np.ones(1))):
        with pytest.raises(
            gradwire.InvalidArgument, match=f"put cannot move the tensors in this {type(holder).__name__}"
        ):
            remote.put([holder])
    there = remote.put((torch.ones(1), np.ones(2)))
    for holder in map(Sample, there):
        with pytest.raises(gradwire.InvalidArgument, match="get cannot move"):
            remote.get(holder)
    harmless = [Sample("text"), np.random.default_rng(0), remote, print, torch.float32, Sample(remote)]
    assert remote.put(harmless) == harmless == remote.get(harmless)


def test_get_of_a_container_downloads_its_values(remote):
    found = remote.get(gradwire.Coo([[0, 1]], remote.put(torch.ones(2)) * 2))
    assert found.values.is_cpu and found.to_dense().tolist() == [2, 2]
