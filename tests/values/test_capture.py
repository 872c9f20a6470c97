"""`remote.capture`: what it repeats, what it refuses, and what it has to run each time."""

import copy
import inspect
import pickle
import queue
import random
import re
import threading
import time
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse
import torch
from torch import nn
from torch.nn import functional

import gradwire
from tests.torch_device import dense_models

pytestmark = pytest.mark.filterwarnings("error:.*is captured")
Pair = namedtuple("Pair", "total largest")


def line_of(function, words):
    first = function.__wrapped__.__code__.co_firstlineno
    lines = inspect.getsourcelines(function.__wrapped__)[0]
    return f"line {first + next(at for at, line in enumerate(lines) if words in line)}\\b"


def training(remote, runs, after_step=lambda optimizer: None):
    torch.manual_seed(0)
    model = remote.put(dense_models.perceptron(8)) if remote else dense_models.perceptron(8)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)

    def step(x, y):
        runs.append(None)
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        after_step(optimizer)
        return loss

    return model, step


def batches(count):
    draws = torch.Generator().manual_seed(1)
    return [(torch.randn(4, 8, generator=draws), torch.randint(10, (4,), generator=draws)) for _ in range(count)]


def test_the_python_runs_seldom_and_a_step_is_a_few_bytes(remote, no_checkpoints):
    runs = []
    step, at_home = remote.capture(training(remote, runs)[1]), training(None, [])[1]
    data, losses, sent = batches(300), [], []
    for batch in data:
        losses.append(remote.get_async(step(*remote.put(batch))))
        sent.append(remote.stats().bytes_sent)
    assert [loss.result().item() for loss in losses[:40]] == pytest.approx(
        [at_home(*x).item() for x in data[:40]], 1e-3
    )
    remote.sync()
    assert len(runs) <= 8
    # The batch has 160 of them.
    assert np.median(np.diff(sent)) < 400


def test_arrays_with_writes_views_and_containers(remote):
    def advance(state, by, *, history):
        state["u"][1:-1] += by * (state["u"][2:] - state["u"][:-2])
        history[...] = np.roll(history, 1)
        history[0] = state["u"].sum()
        return Pair(matrix @ state["u"], state["u"].max()), state["u"][::2], "done"

    matrix = scipy.sparse.random_array((6, 6), density=0.5, format="csr", rng=0)
    states, history = [{"u": np.arange(6.0) ** power} for power in range(3)], np.zeros(4)
    theirs, their_history = remote.put((states, history))
    expected = [copy.deepcopy(advance(states[at % 3], 0.1 * (at % 2), history=history)) for at in range(30)]
    matrix, step = remote.put(matrix), remote.capture(advance)
    for at, (pair, view, word) in enumerate(expected):
        found = step(theirs[at % 3], 0.1 * (at % 2), history=their_history)
        assert type(found[0]) is Pair and found[2] == word
        for each, other in zip(remote.get((*found[0], found[1])), (*pair, view), strict=True):
            np.testing.assert_allclose(each, other)
    np.testing.assert_allclose(remote.get(their_history), history)
    found[1][0] = -5
    assert float(theirs[2]["u"][0]) == -5


def test_sparse_arguments_and_results(remote):
    step = remote.capture(lambda a, x: (torch.sparse.mm(a, x), a * 2))
    for turn in range(12):
        indices = torch.stack([torch.randperm(5)[:4], torch.randint(5, (4,))])
        a, x = torch.sparse_coo_tensor(indices, torch.randn(4), (5, 5)), torch.randn(5, 2)
        a = a.coalesce() if turn % 3 == 0 else a.to_sparse_csr()
        torch.testing.assert_close(remote.get(step(*remote.put((a, x)))), (torch.sparse.mm(a, x), a * 2))


def test_an_argument_that_is_also_closed_over(remote):
    origin = remote.put(np.ones(3))
    moved = remote.capture(lambda x: x - origin)
    for shift in (0, 0, 0, 2, 3, 4, *[0] * 20, 5):
        assert moved(origin + shift if shift else origin).tolist() == [shift] * 3

    total = remote.put(np.zeros(1))

    @remote.capture
    def add_twice(x):
        total[...] += x
        total[...] += x

    for _ in range(4):
        add_twice(remote.put(np.ones(1)))
    add_twice(total)
    assert float(total[0]) == 32


def test_two_cells_that_hold_one_value_stay_apart(remote):
    live = remote.put(torch.zeros(2))
    frozen = live.clone()
    gap = remote.capture(lambda: live - frozen)
    for step in range(8):
        assert gap().tolist() == [max(step - 3, 0)] * 2
        if step >= 3:
            live += 1


def test_train_and_eval_within_it(remote):
    model, x = remote.put((nn.Sequential(nn.Dropout(0.5)), torch.ones(200)))

    @remote.capture
    def evaluate():
        model.eval()
        return model(x) + 0

    noisy = remote.capture(lambda: model(x) + 0)
    masks = set()
    for _ in range(6):
        model.train()
        masks.add(tuple(noisy().tolist()))
        assert evaluate().tolist() == noisy().tolist() == [1] * 200 and not model[0].training
    assert len(masks) == 6


def test_a_scan_with_dropout_and_its_gradient(remote):
    def run(capture):
        torch.manual_seed(0)
        cell, first = remote.put((nn.GRUCell(3, 4), torch.zeros(2, 4)))
        optimizer = torch.optim.SGD(cell.parameters(), 0.5)

        @capture
        def step(xs):
            optimizer.zero_grad()
            loss = remote.scan(lambda h, x: (cell(functional.dropout(x, 0.3), h), None), first, xs)[0].square().sum()
            loss.backward()
            optimizer.step()
            return loss

        return [step(remote.put(torch.randn(20, 2, 3))).item() for _ in range(8)]

    assert run(remote.capture) == run(lambda function: function)


def test_value_and_grad_within_it(remote):
    w, x = remote.put((np.zeros(3), np.eye(3)))

    @remote.capture
    def descend(target):
        loss, slope = remote.value_and_grad(lambda w: np.sum((x @ w - target) ** 2))(w)
        w[...] -= 0.25 * slope
        return loss

    assert [float(descend(remote.put(np.ones(3)))) for _ in range(6)] == [3 / 4**step for step in range(6)]


def test_a_count_of_closed_over_integers_is_a_constant_until_they_change(remote):
    labels = remote.put(torch.tensor([1, 0, 1, 0]))
    picked = remote.capture(lambda x: x[labels == 1])
    for step in range(10):
        labels[1] = int(step >= 5) if step in (0, 5) else labels[1]
        assert picked(remote.put(torch.arange(4.0) + step)).tolist() == [
            step + x for x in (0, 1, 2) if x != 1 or step > 4
        ]


@pytest.mark.parametrize("read", ["x.sum().item()", "x[x > 0]", "print(x)", "bool(n > 0)", "remote.get_async(x)"])
def test_a_read_is_an_error_at_its_line(remote, read):
    step = remote.capture(eval(f"lambda x, n: {read}", {"remote": remote}))
    with pytest.raises(gradwire.InvalidArgument, match="cannot read") as caught:
        step(*remote.put((torch.ones(3), torch.tensor(1))))
    assert any(entry.name == "<lambda>" for entry in caught.traceback)


@pytest.mark.parametrize("draw", ["torch.randn(1)", "np.random.rand()", "random.random()", "own.normal()"])
def test_a_local_draw_is_an_error_that_names_its_line(remote, draw):
    scope = {"torch": torch, "np": np, "random": random, "own": np.random.default_rng(0)}
    exec(f"def step(x):\n    x = x + torch.rand_like(x)\n    noise = float({draw})\n    return x + noise", scope)
    with pytest.raises(gradwire.InvalidArgument, match=r"draws from .*, line 3\b"):
        remote.capture(scope["step"])(remote.put(torch.ones(3)))


def test_another_threads_draws_are_no_error(remote):
    asked, drawn = queue.Queue(), queue.Queue()

    def load():
        while asked.get():
            drawn.put(np.random.rand())

    @remote.capture
    def step(x):
        (asked.put(True), drawn.get())
        return x + 1

    (loader := threading.Thread(target=load)).start()
    try:
        assert step(remote.put(np.zeros(1))).tolist() == [1]
    finally:
        asked.put(False)
        loader.join()


def test_a_changed_variable_is_an_error_at_once(remote):
    scale, x = 2.0, remote.put(np.ones(2))

    @remote.capture
    def step(x):
        x = np.sin(x)
        return x * scale

    for _ in range(5):
        step(x)
    scale = 3.0
    with pytest.raises(gradwire.InvalidArgument, match=f"mul at .*{line_of(step, 'scale')} has other"):
        step(x)
    assert [float(step(x)[0]) for _ in range(4)] == pytest.approx([3 * np.sin(1)] * 4)


def test_hidden_state_is_found_when_the_python_runs_again(remote):
    class Settings:
        is_late = False

    settings, x = Settings(), remote.put(np.ones(2))
    step = remote.capture(lambda x: np.cos(x) if settings.is_late else np.sin(x))
    for _ in range(4):
        step(x)
    settings.is_late = True
    with pytest.raises(gradwire.InvalidArgument, match=r"it has cos at .* where it had sin at "):
        for _ in range(10):
            step(x)


def test_a_clock_is_found_before_anything_is_repeated(remote):
    step, x = remote.capture(lambda x: x * time.perf_counter()), remote.put(np.ones(1))
    assert float(step(x)[0]) < float(step(x)[0])
    with pytest.raises(gradwire.InvalidArgument, match="other ops than before"):
        step(x)


def test_a_bad_label_names_its_line_and_its_step_is_skipped(remote):
    (model, step), (home, at_home) = training(remote, []), training(None, [])
    step = remote.capture(step)
    for number, (x, y) in enumerate(batches(9)):
        if number == 6:
            with pytest.raises(gradwire.InvalidArgument, match=line_of(step, "cross_entropy")):
                step(*remote.put((x, y + 10))).item()
        assert step(*remote.put((x, y))).item() == pytest.approx(at_home(x, y).item(), 1e-4)
    torch.testing.assert_close(remote.get(model).state_dict(), home.state_dict(), rtol=1e-3, atol=1e-4)


def test_its_result_has_no_gradient_and_says_so(remote):
    step = remote.capture(training(remote, [])[1])
    for batch in batches(4):
        with pytest.raises(RuntimeError, match="leaves no graph"):
            step(*remote.put(batch)).backward()


def test_autograd_sees_its_writes(remote):
    x, weight = remote.put((torch.ones(2), torch.ones(2, requires_grad=True)))
    double = remote.capture(lambda: x.mul_(2))
    for _ in range(4):
        loss = (x * weight).sum()
        double()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()


def warming_up(optimizer):
    count = int(next(iter(optimizer.state.values()))["step"])
    optimizer.param_groups[0]["lr"] = (0.01, 0.001)[count > 5]


@pytest.mark.parametrize("way", ["by hand", "bound"])
def test_a_rate_that_it_cannot_follow_makes_it_run_each_time(remote, way):
    def losses(remote, capture):
        schedules = []

        def after_step(optimizer):
            if not schedules:
                schedules.append(warming_up if way == "by hand" else torch.optim.lr_scheduler.StepLR(optimizer, 5).step)
            schedules[0](*[optimizer] * (way == "by hand"))

        step = capture(training(remote, [], after_step)[1])
        return [step(*(remote.put(batch) if remote else batch)).item() for batch in batches(12)]

    with pytest.warns(UserWarning, match="has to run at each call"):
        assert losses(remote, remote.capture) == pytest.approx(losses(None, lambda step: step), 1e-4)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("kept.append(y := x.detach() * 2); return y", "keeps a tensor"),
        ("kept.append(x.detach() * 2); return x.detach() * 2", "keeps a tensor"),
        ("kept.append(None); return x * weight", "result has a gradient"),
        ("kept.append(None); x.requires_grad_(); return torch.autograd.grad((x * x).sum(), x)[0]", "argument require"),
    ],
)
def test_other_effects_make_it_run_each_time(remote, body, cause):
    scope = {"kept": [], "weight": remote.put(torch.tensor(2.0, requires_grad=True)), "torch": torch}
    exec(f"def step(x): {body}", scope)
    step = remote.capture(scope["step"])
    with pytest.warns(UserWarning, match=cause) as warned:
        assert [step(remote.put(torch.tensor(float(x)))).item() for x in range(9)] == list(range(0, 18, 2))
    assert len(scope["kept"]) == 9 and len(warned) == 1


def test_a_write_to_a_slice_reaches_its_base(remote):
    x = remote.put(np.zeros(6))
    step = remote.capture(lambda part: np.add(part, 1, out=part))
    with pytest.warns(UserWarning, match="is a slice"):
        for start in range(5):
            step(x[start : start + 2])
    assert x.tolist() == [1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize(("argument", "words"), [(np.ones(2), "remote.put this ndarray"), ({1}, "must be hashable")])
def test_a_bad_argument(remote, argument, words):
    with pytest.raises(gradwire.InvalidArgument, match=re.escape(words)):
        remote.capture(lambda x: x)(argument)


def test_a_copy_of_a_captured_method_follows_its_own_object(remote):
    model = remote.put(nn.Linear(2, 1, bias=False).requires_grad_(False))
    model.forward = remote.capture(model.forward)
    x = remote.put(torch.ones(2))
    expected = [model(x).item() for _ in range(4)]
    twin = copy.deepcopy(model)
    twin.weight.mul_(2)
    assert [twin(x).item() / 2 for _ in range(4)] == expected
    assert pickle.loads(pickle.dumps(remote.capture(np.negative)))(remote.put(np.ones(1))).tolist() == [-1]


@pytest.mark.slow
def test_more_ops_than_one_flush_holds(remote):
    @remote.capture
    def step(x):
        for _ in range(10_500):
            x = x + 1
        return x

    x = remote.put(np.zeros(1))
    for _ in range(3):
        x = step(x)
    assert x.tolist() == [31_500]


def test_state_that_fills_most_of_the_cache(start_server):
    """While the Python is watched, too, the old weights give way to the new."""
    with start_server("--cache-limit", "20MiB").connect() as remote:
        weight = remote.put(nn.Parameter(torch.ones(2 << 20)))
        optimizer = torch.optim.SGD([weight], 0.25)

        @remote.capture
        def step():
            optimizer.zero_grad()
            loss = weight.square().sum()
            loss.backward()
            optimizer.step()
            return loss.detach() / len(weight)

        assert [step().item() for _ in range(5)] == [4.0**-turn for turn in range(5)]
        grow = remote.capture(lambda: weight.detach().repeat(3) + 1)
        with pytest.raises(gradwire.LimitExceeded, match="cache-limit"):
            grow().cpu()
