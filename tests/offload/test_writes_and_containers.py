"""Within a fused function, writes, containers and methods mean what they do locally."""

import collections
import copy
import dataclasses
import inspect
import types

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from gradwire import Coo, InvalidArgument
from gradwire.local import pattern
from gradwire.transport import headers


def scaled_in_a_loop(x, y):
    for each in (x, y):
        each *= 0.5
    return x + y


def through_views(x, y):
    x.T[1] += y[:, 0]
    x.reshape(-1)[::5] = 7
    x[0, 1:][None][..., 1:] *= y[1, 2:]
    return x


def through_a_reshape_that_copies(x, y):
    flat = x.T.reshape(-1)
    flat += 1
    return x * flat.sum()


def swapping_rows(x, y):
    x[0], x[1] = x[1], x[0]
    x[2, 0], x[2, 1] = x[2, 1], x[2, 0]
    return x


def a_view_sees_later_writes(x, y):
    row, before = x[1], x * 1
    x -= y
    x[1] **= 2
    return before + row


@pytest.mark.parametrize(
    "function",
    [scaled_in_a_loop, through_views, through_a_reshape_that_copies, swapping_rows, a_view_sees_later_writes],
)
def test_writes_give_what_numpy_and_torch_give_and_reach_the_callers_arrays(remote, function):
    x, y = np.arange(12.0).reshape(3, 4), np.arange(12.0, 0, -1).reshape(3, 4)
    given, at_home = (x.copy(), y.copy()), (x.copy(), y.copy())
    np.testing.assert_array_equal(remote.fuse(function)(*given), function(*at_home), strict=True)
    np.testing.assert_array_equal(given, at_home)
    leaves = [torch.tensor(each, requires_grad=True) for each in (x, y)]
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        written = [leaf.clone() for leaf in leaves]
        expected, cotangent = function(*written), torch.randn(3, 4, dtype=torch.float64)
        slopes = torch.autograd.grad(expected, leaves, cotangent, allow_unused=True)
    # torch refuses a write to a leaf, so the function has a copy of it.
    for arguments, after in ((leaves, (x, y)), ([leaf.clone() for leaf in leaves], written)):
        found = remote.fuse(function)(*arguments)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(torch.autograd.grad(found, leaves, cotangent, allow_unused=True), slopes)
        np.testing.assert_array_equal([each.tolist() for each in arguments], [each.tolist() for each in after])


def test_a_step_without_gradients_changes_the_parameter(remote):
    def step(w):
        with torch.no_grad():
            w -= 1
        return (w * w).sum()

    w = torch.tensor([3.0], requires_grad=True)
    remote.fuse(step)(w).backward()
    assert (w.tolist(), w.grad.tolist()) == ([2], [4])


def test_state_beside_a_differentiated_argument_changes(remote):
    def loss(w, count):
        count += 1
        w *= 2
        return (w * count).sum()

    for move in (np.asarray, remote.put):
        w, count = move(np.ones(1)), move(np.ones(1))
        assert [remote.value_and_grad(loss)(w, count)[1].tolist() for _ in range(2)] == [[4], [6]]
        assert (w.tolist(), count.tolist()) == ([1], [3])


def test_a_write_that_could_not_reach_the_caller_is_refused(remote):
    def scale(x, y):
        x *= 2
        return y + 1

    x = np.ones(4)
    with pytest.raises(InvalidArgument, match="shares memory"):
        remote.fuse(scale)(x[:3], x[1:])
    with pytest.raises(InvalidArgument, match="csr_array cannot change"):
        remote.fuse(scale)(scipy.sparse.csr_array(np.eye(2)), x)
    assert remote.fuse(scale)(x[::2], x[1::2]).tolist() == [2, 2] and x.tolist() == [2, 1, 2, 1]


def test_a_write_without_gradients_changes_the_data_and_not_the_graph(remote):
    def function(x):
        y = x * 2
        with torch.no_grad():
            y[0] += 10
        y.detach()[1] = 0
        return (y * y).sum()

    x = torch.tensor([1.0, 2, 3], requires_grad=True)
    found, expected = ([y, *torch.autograd.grad(y, x)] for y in (remote.fuse(function)(x), function(x)))
    torch.testing.assert_close(found, expected)


def test_an_update_that_torch_could_not_write_in_place_rebinds_the_name(remote):
    def function(counts, row):
        counts /= 2
        row += np.zeros((2, 2))
        return counts + row

    assert remote.fuse(function)(torch.tensor([1, 3]), torch.ones(2)).tolist() == [[1.5, 2.5]] * 2
    with pytest.raises(TypeError, match="float64 cannot be written to an array of int64"):
        remote.fuse(function)(np.array([1, 3]), np.ones(2))


def test_a_placeholder_left_behind_names_the_line_that_made_it(remote):
    module = types.SimpleNamespace(buffer=torch.zeros(2))

    def step(x):
        module.buffer += x
        return x

    remote.fuse(step)(torch.ones(2))
    line = step.__code__.co_firstlineno + 1
    for use in (lambda x: x + 1, float, torch.exp, remote.neg):
        with pytest.raises(InvalidArgument, match=rf'containers.py", line {line}: return it from the function'):
            use(module.buffer)


@pytest.mark.parametrize(
    ("use", "advice"), [(torch.nn.Linear(2, 2), "remote.put"), (lambda x: torch.roll(x, 1), "remote.roll")]
)
def test_a_torch_function_on_a_placeholder_names_what_works(remote, use, advice):
    with pytest.raises(InvalidArgument, match=advice):
        remote.fuse(use)(torch.ones(2))


def test_a_bad_index_names_the_users_line(remote):
    def function(x):
        return remote.gather(x + 1, 0, np.array([2]))

    with pytest.raises(InvalidArgument, match=rf"gather: .*line {function.__code__.co_firstlineno + 1}$"):
        remote.fuse(function)(np.ones(2))


@dataclasses.dataclass(frozen=True, slots=True)
class Weights:
    scale: object
    name: str = "kept"


Pair = collections.namedtuple("Pair", "scale name")


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (Weights, lambda tree: tree.scale),
        (lambda x: Pair(x, "kept"), lambda tree: tree.scale),
        (lambda x: types.SimpleNamespace(scale=x), lambda tree: tree.scale),
        (lambda x: collections.OrderedDict(scale=x), lambda tree: tree["scale"]),
        (lambda x: collections.defaultdict(int, scale=x), lambda tree: tree["scale"] + copy.copy(tree)["absent"]),
        (lambda x: collections.deque([x], 3), lambda tree: tree[0]),
    ],
)
def test_containers_go_in_and_come_back_as_they_are(remote, make, read):
    given = make(np.array([1.0, 2]))
    results = (
        remote.fuse(lambda tree: make(remote.mul(read(tree), 2)))(given),
        remote.value_and_grad(lambda tree: (read(tree) ** 2).sum())(given)[1],
        remote.vjp(lambda tree: make(read(tree) * 2), given)[1](make(np.array([1.0, 2])))[0],
        remote.get(remote.put(make(np.array([2.0, 4])))),
    )
    assert [(type(tree), read(tree).tolist()) for tree in results] == [(type(given), [2, 4])] * 4


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2), requires_grad=False)

    def forward(self, x: torch.Tensor, *, power: int = 1):
        return (x**power * self.weight).sum()


def test_a_copied_model_runs_with_its_own_weights(remote):
    model = Model()
    model.run, model.slope = remote.fuse(model.forward), remote.value_and_grad(model.forward)
    other = copy.deepcopy(model)
    other.weight.mul_(5)
    assert [each.run(torch.ones(2)).item() for each in (model, other)] == [2, 10]
    assert other.slope(torch.ones(2))[1].tolist() == [5, 5]
    assert inspect.signature(other.run) == inspect.signature(model.forward)


def test_a_container_says_how_to_multiply_it(remote):
    a = Coo([[0], [1]], [2.0], (2, 2))
    for dense in (np.ones(2), torch.ones(2)):
        for product in (lambda x: a @ x, lambda x: x @ a):
            with pytest.raises(TypeError, match=r"remote\.sparse\.mm"):
                product(dense)
    assert (a @ remote.pin(np.ones(2))).tolist() == [2, 0]


@pytest.mark.parametrize(
    "make", [scipy.sparse.csr_array, lambda a: torch.tensor(a).to_sparse(), lambda a: Coo(a.nonzero(), a[a != 0])]
)
def test_a_closed_over_matrix_is_converted_once_for_each_call(remote, monkeypatch, make):
    a, conversions, snapshot = make(np.eye(3)[::-1].copy()), [], pattern.Pattern.snapshot
    monkeypatch.setattr(pattern.Pattern, "snapshot", lambda *given: conversions.append(1) or snapshot(*given))

    def products(x):
        for _ in range(101):
            x = remote.sparse.mm(a, x)
        return x

    assert (remote.fuse(products)(np.arange(3.0)).tolist(), len(conversions)) == ([2, 1, 0], 1)


def test_a_training_loop_with_large_operands_plans_once_and_sends_its_program_once(own_server):
    with own_server.connect() as remote:
        w = torch.randn(5_000, requires_grad=True)

        @remote.fuse
        def loss(w, rate):
            for _ in range(100):
                w = remote.tanh(w * rate + 1)
            return w.sum()

        counts, sent = [], []
        for step in range(20):
            before = remote.stats().bytes_sent
            loss(w, 0.5 / (step + 1)).backward()
            sent.append(remote.stats().bytes_sent - before - w.nbytes)
            server_side = [own_server.metric(f"gradwire_plan_{name}_total") for name in ("hits", "misses")]
            counts.append(np.array([*headers.template_of.cache_info()[:2], *server_side]))
    assert (counts[-1] - counts[0]).tolist() == [38, 0, 38, 0]
    assert sent[0] > 5_000 and max(sent[1:]) < 600


def test_the_version_is_in_the_package_and_the_command(capsys):
    from gradwire.cli import main

    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out.strip() == gradwire.__version__


def test_a_numpy_scalar_never_changes(remote):
    def function(x):
        total = before = x.sum()
        total += 1
        return total, before

    assert remote.fuse(function)(np.ones(3)) == function(np.ones(3))
