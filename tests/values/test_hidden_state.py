"""State that a captured function or the body of a scan changes by itself: it is followed, or that is an error."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from torch.optim.optimizer import register_optimizer_step_post_hook

import gradwire

pytestmark = pytest.mark.filterwarnings("error:.*is captured")


def a_step_of_its_own(remote, capture):
    class Decaying(torch.optim.SGD):
        def step(self):
            super().step()
            weight.detach().mul_(0.9)

    weight = remote.put(torch.ones(3, requires_grad=True))
    # From now on torch runs its hooks for the step of the base class too.
    torch.optim.SGD([weight], 0.1)
    optimizer = Decaying([weight], 0.1)

    @capture
    def step(x):
        optimizer.zero_grad()
        (weight * x).sum().backward()
        optimizer.step()

    return lambda x: (step(x), weight)[1]


def a_generator_from_outside(remote, capture):
    generator = torch.Generator().manual_seed(7)
    return capture(lambda x: x + torch.randn(3, device=x.device, generator=generator))


def a_tally(remote, capture):
    runs, count = [], 0

    @capture
    def step(x):
        nonlocal count
        count += 1
        runs.append(None)
        return x * 2

    return step


def a_seeded_generator(remote, capture):
    return capture(lambda x: x + torch.randn(3, device=x.device, generator=torch.Generator().manual_seed(7)))


def a_count_on_the_server(remote, capture):
    weight, kept, count = remote.put((torch.ones(3, requires_grad=True), torch.zeros(3), torch.tensor(0)))
    optimizer = torch.optim.SGD([weight], 0.1)

    @capture
    def step(x):
        count.add_(1)
        (weight * x).sum().backward()
        optimizer.step()
        if count % 5 == 0:
            kept.copy_(weight.detach())

    return lambda x: (step(x), kept)[1]


def a_count_in_python(remote, capture):
    kept, count = remote.put(torch.zeros(3)), 0

    @capture
    def step(x):
        nonlocal count
        count += 1
        if count % 5 == 0:
            kept.copy_(x)

    return lambda x: (step(x), kept)[1]


def a_local_tensor(remote, capture):
    count = torch.zeros(3)
    step = capture(lambda x: (count.add_(1), x * 2)[1])
    return lambda x: step(x).cpu() + count


def two_buffers(remote, capture):
    buffers = remote.put([torch.zeros(3), torch.zeros(3)])
    step = capture(lambda buffers, x: (buffers[1].copy_(buffers[0] + x), buffers.reverse())[1])
    return lambda x: (step(buffers, x), buffers[0])[1]


def a_kept_argument(remote, capture):
    kept = []
    step = capture(lambda x: kept.append(x))
    return lambda x: (step(x), sum(kept))[1]


def a_returned_rate(remote, capture):
    weight = remote.put(torch.ones(3, requires_grad=True))
    optimizer = torch.optim.SGD([weight], 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)

    @capture
    def step(x):
        (weight * x).sum().backward()
        optimizer.step()
        schedule.step()
        return schedule.get_last_lr()[0]

    return lambda x: x * step(x)


def another_thread(remote, capture):
    total = remote.put(torch.zeros(3))

    @capture
    def step(x):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(total.add_, x).result()

    return lambda x: (step(x), total)[1]


def a_frozen_tensor(remote, capture):
    weight = remote.put(torch.ones(3))
    step = capture(lambda: setattr(weight, "requires_grad", False))
    return lambda x: (weight.requires_grad_(), step(), x * weight.requires_grad)[2]


def a_sparse_parameter(remote, capture):
    weight = nn.Parameter(remote.put(torch.eye(3).to_sparse()))
    optimizer = torch.optim.SGD([weight], 0.01)

    @capture
    def step(x):
        optimizer.zero_grad()
        torch.sparse.mm(weight, x[:, None]).square().sum().backward()
        optimizer.step()

    return lambda x: (step(x), weight.to_dense())[1]


def results(remote, case, capture):
    torch.manual_seed(0)
    step = case(remote, capture)
    return [step(remote.put(torch.randn(3))).tolist() for _ in range(14)]


@pytest.mark.parametrize("case", [a_step_of_its_own, a_generator_from_outside, a_tally])
def test_it_is_repeated_with_the_same_results(remote, case):
    assert results(remote, case, remote.capture) == results(remote, case, lambda step: step)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (a_seeded_generator, "seeds a generator"),
        (a_count_on_the_server, "reads a tensor that it has written"),
        (a_count_in_python, "Python state in count"),
        (a_local_tensor, "Python state in count"),
        (two_buffers, "Python state in an argument"),
        (a_kept_argument, "Python state in kept"),
        (a_returned_rate, "learning rate"),
        (another_thread, "another thread"),
        (a_frozen_tensor, "requires a gradient"),
        (a_sparse_parameter, "sparse gradient"),
    ],
)
def test_it_runs_each_time_with_the_same_results(remote, case, cause):
    with pytest.warns(UserWarning, match=cause):
        assert results(remote, case, remote.capture) == results(remote, case, lambda step: step)


def test_a_hook_for_all_optimizers_acts_once(remote):
    def shrink(optimizer, args, kwargs):
        optimizer.param_groups[0]["params"][0].detach().mul_(0.5)

    remote.put(torch.zeros(1))
    with register_optimizer_step_post_hook(shrink), pytest.warns(UserWarning, match="a hook"):
        assert results(remote, a_step_of_its_own, remote.capture) == results(remote, a_step_of_its_own, lambda f: f)


def test_a_slice_of_an_argument_that_it_writes_to(remote):
    step = remote.capture(lambda whole, part: (np.add(whole, 1, out=whole), part * 1)[1])
    for _ in range(5):
        assert step(remote.put(np.zeros(3)), remote.put(np.zeros(3))[1:]).tolist() == [0, 0]
    whole = remote.put(np.zeros(3))
    assert step(whole, whole[1:]).tolist() == [1, 1]


def test_a_changed_attribute_of_its_own_object_is_an_error_at_once(remote):
    class Scaler:
        def __init__(self):
            self.scale = 2.0

        @remote.capture
        def apply(self, x):
            return x * self.scale

    scaler, x = Scaler(), remote.put(np.ones(1))
    assert [scaler.apply(x).tolist() for _ in range(4)] == [[2]] * 4
    scaler.scale = 3.0
    with pytest.raises(gradwire.InvalidArgument, match="other ops than before"):
        scaler.apply(x)


def test_a_draw_on_the_device_hides_no_local_one(remote):
    step = remote.capture(lambda x: functional.dropout(x, 0.1) * (torch.rand(()).item() < 0.8))
    with pytest.raises(gradwire.InvalidArgument, match="draws from torch's generator"):
        step(remote.put(torch.ones(4)))


def test_it_keeps_no_batch_that_came_in_an_object(remote):
    class Batch:
        def __init__(self):
            self.x = remote.put(np.ones(2))

    step, known = remote.capture(lambda batch: batch.x.sum()), []
    for _ in range(10):
        known.append(weakref.ref((batch := Batch()).x))
        assert float(step(batch)) == 2
    gc.collect()
    assert [x() is None for x in known] == [True] * 9 + [False]


def test_a_number_that_always_changes_is_reported(remote):
    step, x = remote.capture(lambda x, shift: x + shift), remote.put(np.zeros(1))
    with pytest.warns(UserWarning, match="plain arguments change"):
        found = [step(x, shift) for shift in range(300)]
    assert np.concatenate(found).tolist() == list(range(300))


def test_a_scan_draws_on_from_a_generator_but_seeds_none(remote):
    generator, x = torch.Generator().manual_seed(1), remote.put(torch.zeros(1))
    ys = remote.scan(lambda x, _: (x, torch.rand(1, device=x.device, generator=generator)), x, length=4)[1]
    assert len(set(ys[:, 0].tolist())) == 4
    with pytest.raises(gradwire.InvalidArgument, match="makes or seeds a generator"):
        remote.scan(lambda x, _: (x, torch.rand(1, device=x.device, generator=torch.Generator())), x, length=4)


@pytest.mark.parametrize("kind", [np, torch])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("global count; count += 1; x = x + count", "count"),
        ("local[0] += 1; x = x + float(local[0])", "local"),
        ("model.inner.state = x = model.inner.state + x", "state"),
    ],
)
def test_a_scan_refuses_a_carry_outside_its_own(remote, kind, line, name):
    model = nn.ModuleDict({"inner": nn.Module()})
    model.inner.state, x = remote.put((kind.ones(1), kind.ones(1)))
    scope = {"count": 0, "local": np.zeros(1), "model": model}
    exec(f"def body(x, _):\n    {line}\n    return x, None", scope)
    with pytest.raises(gradwire.InvalidArgument, match=f"uses and changes {name},"):
        remote.scan(scope["body"], x, length=4)


def test_a_scan_takes_a_module_that_stores_its_weight_at_each_call(remote):
    layer = prune.l1_unstructured(nn.Linear(3, 3), "weight", 2)
    expected = layer(layer(torch.ones(3))).tolist()
    layer.to(remote.device)
    found = remote.scan(lambda x, _: (layer(x), None), remote.put(torch.ones(3)), length=2)[0]
    assert found.tolist() == pytest.approx(expected, abs=1e-6)
