"""What a loop costs once it has been recognised: programs, bytes and round trips. And what must still be told apart."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import gradwire
from gradwire.transport import flushes
from tests.torch_device import dense_models

pytestmark = pytest.mark.usefixtures("no_checkpoints")


@pytest.fixture
def programs(monkeypatch):
    """The distinct programs of the flushes sent since it was last cleared."""
    sent, fields = set(), flushes.FlushCall.fields
    monkeypatch.setattr(
        flushes.FlushCall, "fields", lambda call, link: sent.add(call.executable.program) or fields(call, link)
    )
    return sent


def trainer(put, width=16):
    torch.manual_seed(0)
    model, x, y = put((dense_models.perceptron(width), torch.randn(400, width), torch.randint(10, (400,))))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)

    def step(at, shift=0):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x[at : at + 8].abs() ** (1 + at / 100)), y[at : at + 8] + shift)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    return step


@pytest.mark.parametrize(("read_every", "parts"), [(1, 2), (7, 1), (1000, 1)])
def test_a_training_loop_is_one_program_and_a_few_bytes(client, programs, read_every, parts):
    step, at_home = trainer(client.put), trainer(lambda tree: tree)
    for at in range(50):
        if at == 20:
            programs.clear()
            before = client.stats()
        loss, expected = step(at), at_home(at)
        if at % read_every == 0:
            assert loss.item() == pytest.approx(expected.item(), 1e-4)
    assert len(programs) == parts
    assert client.stats().round_trips - before.round_trips == 30
    assert client.stats().bytes_sent - before.bytes_sent < 30 * 500


def test_a_forward_pass_leaves_early_once_its_loss_has_been_awaited(client):
    x, is_early = client.put(torch.ones(2, requires_grad=True)), []
    for turn in range(4):
        loss, before = (x * turn).sum(), client.stats().round_trips
        loss.backward()
        is_early.append(client.stats().round_trips > before)
        assert loss.item() == 2 * turn and client.stats().round_trips == before + 1
    assert is_early == [False, False, True, True]


@pytest.mark.parametrize(("length", "is_early"), [(2, True), (32, False)])
def test_a_long_recurrence_waits_for_its_gradient_on_a_cpu(client, length, is_early):
    model, x = client.put((torch.nn.RNN(1, 128), torch.ones(length, 32, 1)))
    for turn in range(4):
        loss, before = model(x * turn)[0].sum(), client.stats().round_trips
        loss.backward()
        has_left = client.stats().round_trips > before
        loss.item()
    assert has_left == (is_early or client.info().device != "cpu")


def test_a_bad_label_in_a_recognised_step_names_its_line_and_is_skipped(client):
    step, at_home = trainer(client.put), trainer(lambda tree: tree)
    for at in range(12):
        if at == 8:
            with pytest.raises(gradwire.InvalidArgument, match=r"nll_loss.*test_repeated_steps\.py"):
                step(at, shift=10).item()
        assert step(at).item() == pytest.approx(at_home(at).item(), 1e-3)


def test_a_forward_pass_that_would_crowd_the_cache_does_not_leave_early(start_server):
    with start_server("--cache-limit", "8MiB").connect() as remote:
        weight, x = remote.put((torch.ones(1, requires_grad=True), torch.ones(1 << 18)))
        optimizer = torch.optim.SGD([weight], 0.0)
        for _ in range(6):
            y = x * weight
            for _ in range(12):
                y = y.tanh()
            loss = y.mean()
            del y
            loss.backward()
            optimizer.step()
            assert loss.item() == pytest.approx(0.3204, abs=0.02)


def test_a_loop_on_arrays_is_one_program_whatever_its_numbers_and_slices(client, programs):
    def run(u, turns):
        for i in turns:
            at = i % 37
            u[at : at + 3] = 0.5 * np.abs(u[at + 1 : at + 4]) ** (1 / (1 + i % 11)) + (i % 3) * 0.5
            u *= 1.0 - 1 / (i + 2)
            if i == 3000:
                programs.clear()

    expected = np.linspace(0, 1, 41)
    found = client.put(expected)
    run(expected, range(9000)), run(found, range(9000))
    assert len(programs) == 1
    np.testing.assert_allclose(client.get(found), expected)


def test_slices_within_a_traced_function_are_one_program(client, programs):
    w, x = client.put((np.ones(4), np.arange(100.0)))
    for at in range(30):
        if at == 10:
            programs.clear()
        slope = client.value_and_grad(lambda w, x, at=at: np.sum(x[at + 1 : at + 5] * w))(w, x)[1]
        assert slope.tolist() == list(range(at + 1, at + 5))
    assert len(programs) == 1


def test_a_loop_goes_on_when_the_server_has_forgotten_it(client, own_server):
    x = client.put(np.zeros(2))
    for turn in range(12):
        if turn == 8:
            own_server.restart()
        x += turn
        assert x.tolist() == [turn * (turn + 1) / 2] * 2


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_equal_numbers_of_other_kinds_are_told_apart(client, make):
    for local in (make([True, False]), make([1, 2]), make([1.0, 0.0])):
        x = client.put(local)
        for number in [1, 1.0, True, 0.0, -0.0, 0, 1 + 0j] * 4:
            found, expected = np.asarray(client.get(x * number)), np.asarray(local * number)
            assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


def test_an_operand_given_twice_is_told_from_two(client):
    a, b = client.put((torch.arange(4.0), torch.ones(4)))
    for _ in range(4):
        assert (a - a).tolist() == [0] * 4 and (a - b).tolist() == [-1, 0, 1, 2]
        a[1:].add_(b[:-1] * 0), a[1:].add_(b[:-1], alpha=0)
    with pytest.raises(RuntimeError, match="single memory location"):
        a[1:].add_(a[:-1], alpha=0)


def test_settings_are_followed_after_an_op_has_been_learnt(client):
    x, whole = client.put((np.zeros(1), torch.ones(1, dtype=torch.int64)))
    for _ in range(4):
        1 / x, whole / 2
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / x
    torch.set_default_dtype(torch.float64)
    try:
        assert (whole / 2).dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_number_that_follows_from_unchanged_values_is_read_once(client, make):
    x, weights = client.put((make([3, 0, 2, 0]), make([1.0, 1.0, 1.0, 1.0])))

    def trips(expected):
        before = client.stats().round_trips
        kept = (x + 1)[x > 0]
        assert (len(kept), int(kept[kept > 3].sum()), float((weights * x).max())) == expected
        return client.stats().round_trips - before

    assert [trips((2, 4, 3)) for _ in range(4)] == [4, 0, 0, 0]
    weights *= 2
    assert [trips((2, 4, 6)) for _ in range(2)] == [1, 0]
    x[1] = 7
    assert [trips((3, 12, 14)) for _ in range(2)] == [4, 0]


def test_draws_and_failures_are_never_remembered(client):
    assert len({torch.rand(3, device=client.device).sum().item() for _ in range(5)}) == 5
    x, index = client.put((torch.ones(2), torch.tensor([5])))
    for _ in range(2):
        with pytest.raises(gradwire.InvalidArgument, match="holds 5"):
            x.index_select(0, index).sum().item()
