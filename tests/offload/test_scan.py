"""`scan` on local tensors and Arrays, beside the same loop in Python."""

import re
from collections import namedtuple

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gradwire
from gradwire.local import trees
from gradwire_protos.errors import DeadlineExceeded, InvalidArgument, LimitExceeded
from tests.support.servers import wait_until

State = namedtuple("State", "position speed")


def looped(body, carry, xs=None, *, length=None, stack=np.stack):
    ys = []
    for turn in range(length or len(next(x for x in trees.leaves(xs) if x is not None))):
        carry, y = body(carry, trees.map_leaves(lambda x, turn=turn: x if x is None else x[turn], xs))
        ys.append(trees.leaves(y))
    stacked = iter([None if column[0] is None else stack(column) for column in zip(*ys, strict=True)])
    return carry, trees.map_leaves(lambda _: next(stacked), y)


def torch_looped(*args, **kwargs):
    return looped(*args, **kwargs, stack=torch.stack)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def variables(*shapes):
    return [torch.tensor(0.5 * normal(*shape, seed=i), requires_grad=True) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("place", ["local", "pin", "put"])
def test_containers_of_carries_and_sequences_give_what_a_python_loop_does(remote, place):
    weights = normal(3, 3)

    def body(carry, x):
        speed = np.tanh(weights @ carry["state"].speed + x[0]) * x[1]
        state = State(carry["state"].position + speed, speed)
        return {"nothing": None, "state": state}, {"energy": (speed**2).sum(), "both": [state.position, None]}

    given = {"state": State(normal(3), normal(3, seed=1)), "nothing": None}, (normal(7, 3), normal(7))
    move = {"local": lambda x: x, "pin": remote.pin, "put": remote.put}[place]
    found = remote.scan(body, *trees.map_leaves(lambda x: x if x is None else move(x), given))
    assert type(found[0]["state"].speed) is (gradwire.Array if place == "put" else np.ndarray)
    (carry, ys), (expected, expected_ys) = remote.get(found), looped(body, *given)
    assert carry["nothing"] is ys["both"][1] is None
    assert_allclose(carry["state"], expected["state"])
    assert_allclose(ys["energy"], expected_ys["energy"])
    assert_allclose(ys["both"][0], expected_ys["both"][0])


def stencil(u, _):
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u, u[3]


def shift(u, x):
    u[1:] = u[:-1]
    u[0] = x
    return u, None


def read_before_a_write(u, x):
    old = u.copy()
    row = old[1]
    u[1] = x * 0.5
    return np.sin(u) + row, old


def leapfrog(pair, x):
    old, new = pair
    return (new, 0.5 * np.cos(new) - old / 3 + x), old[::2]


def fan_out(pair, x):
    total = pair[0] * 0.5 + pair[1] * 0.25
    return (total, total), (total - x) * total


def turned(pair, x):
    a, b = pair
    return (np.tanh(b.T + x), a), a.T.reshape(-1) * 2.0 + 1.0


@pytest.mark.parametrize("side", [7, 100, 300])
@pytest.mark.parametrize("body", [stencil, shift, read_before_a_write, leapfrog, fan_out, turned])
def test_turns_have_the_bits_of_a_python_loop_on_arrays(remote, body, side):
    u, xs = normal(side, side).astype(np.float32), remote.put(normal(19, side).astype(np.float32))
    first = u if body in (stencil, shift, read_before_a_write) else (u, u + 1)
    given = remote.put(first)
    found = remote.get(remote.scan(body, given, xs))

    def with_copies(carry, x):
        carry, y = body(carry, x)
        return carry, y if y is None else y.copy()

    expected = remote.get(looped(with_copies, remote.put(first), xs))
    for one, other in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        assert_array_equal(one, other)
    assert_array_equal(remote.get(given), first)


def test_a_loop_of_no_turns_gives_its_carry_and_empty_stacks(remote):
    carry, ys = remote.scan(lambda c, x: (c + x, c * 2), np.ones(3), np.ones((0, 3)))
    assert (carry.tolist(), ys.shape) == ([1, 1, 1], (0, 3))
    _, gradient = remote.value_and_grad(lambda c: remote.scan(lambda c, _: (c * 2, c), c, length=0)[0].sum())(carry)
    assert gradient.tolist() == [1, 1, 1]
    assert remote.scan(lambda c, _: (c, None), None, length=3) == (None, None)


def test_a_number_in_the_carry_takes_the_type_that_a_python_loop_gives_it(remote):
    def body(carry, x):
        count, time, total, _ = carry
        return (count + 1, time + 0.5, total + x, total), 1

    carry, ones = remote.scan(body, (0, 0, 0.0, 0), np.arange(5, dtype=np.float32))
    assert [(x.item(), x.dtype.name) for x in carry] == [
        (5, "int64"),
        (2.5, "float64"),
        (10, "float32"),
        (6, "float32"),
    ]
    assert ones.tolist() == [1] * 5
    total, _ = remote.scan(lambda c, x: (c + x, None), 0.5, torch.ones(4, dtype=torch.bfloat16))
    assert (total.item(), total.dtype) == (4.5, torch.bfloat16)
    table = remote.put(np.arange(5.0) ** 2)
    assert remote.scan(lambda i, _: (i + 1, table[i]), 1, length=3)[1].tolist() == [1, 4, 9]


def recurrent(scan, tanh, h, xs, w):
    (h, _), ys = scan(lambda c, x: ((tanh(w @ c[0] + x), c[1] + 1), c[0] * x), (h, 0), xs)
    return (h * h).sum() + (tanh(ys) * xs).sum()


@pytest.mark.parametrize("turns", [1, 2, 50])
def test_torchs_autograd_reaches_the_carry_the_sequences_and_what_is_closed_over(remote, turns):
    given = variables((3,), (turns, 3), (3, 3))
    found = torch.autograd.grad(recurrent(remote.scan, remote.tanh, *given), given)
    torch.testing.assert_close(found, torch.autograd.grad(recurrent(torch_looped, torch.tanh, *given), given))


@pytest.mark.parametrize("on_server", [False, True])
def test_it_works_within_fuse_value_and_grad_and_vjp(remote, on_server):
    given = variables((3,), (30, 3), (3, 3))
    loss = recurrent(torch_looped, torch.tanh, *given)
    expected = torch.autograd.grad(loss, given)
    arrays = [remote.put(x.detach().numpy()) if on_server else x.detach().numpy() for x in given]

    def function(*args):
        return recurrent(remote.scan, np.tanh, *args)

    assert_allclose(remote.get(remote.fuse(function)(*arrays)), loss.item())
    for found in (
        remote.value_and_grad(function, (0, 1, 2))(*arrays)[1],
        remote.vjp(function, *arrays)[1](np.array(1.0)),
    ):
        torch.testing.assert_close([torch.tensor(x) for x in remote.get(found)], list(expected))


def test_nested_loops_have_derivatives_up_to_the_third(remote):
    def derivatives(scan, tanh):
        given = h, xs, w = variables((3,), (4, 5, 3), (3, 3))
        h, ys = scan(lambda c, rows: scan(lambda c, x: (tanh(w @ c + x), c * c), c, rows), h * w[0], xs)
        found = [h.sum() + (ys * xs).sum()]
        for _ in range(3):
            found.append(sum((x * x).sum() for x in torch.autograd.grad(found[-1], given, create_graph=True)))
        return found

    torch.testing.assert_close(derivatives(remote.scan, remote.tanh), derivatives(torch_looped, torch.tanh))


def test_a_body_may_take_gradients_and_be_differentiated_in_turn(remote):
    def fitted(target):
        def descend(w, _):
            loss, gradient = remote.value_and_grad(lambda w: ((w - target) ** 2).sum())(w)
            return w - 0.1 * gradient, loss

        return remote.scan(descend, np.zeros(3), length=20)[0].sum()

    value, gradient = remote.value_and_grad(fitted)(np.arange(3.0))
    assert_allclose(value, 3 * (1 - 0.8**20))
    assert_allclose(gradient, 1 - 0.8**20)


def test_an_unused_result_with_an_infinite_derivative_spoils_no_gradient(remote):
    x = torch.zeros(2, requires_grad=True)
    (kept, _), _ = remote.scan(lambda c, _: ((c[0] * 2, remote.sqrt(c[0])), remote.sqrt(c[0])), (x, x), length=9)
    assert torch.autograd.grad(kept.sum(), x)[0].tolist() == [512, 512]


@pytest.mark.parametrize("form", ["scipy", "put", "pinned indices"])
def test_a_sparse_constant_gets_the_gradient_of_its_values(remote, form):
    rows, columns, values = np.array([2, 0, 1, 2, 0]), np.array([1, 0, 2, 1, 2]), 0.7 * normal(5)
    dense = torch.tensor(sp.coo_array((values, (rows, columns))).toarray(), requires_grad=True)
    torch_looped(lambda u, _: (torch.tanh(dense @ u), None), torch.ones(3, 1).double(), length=9)[0].sum().backward()

    def loss(matrix):
        return remote.scan(lambda u, _: (np.tanh(matrix() @ u), None), np.ones((3, 1)), length=9)[0].sum()

    if form == "pinned indices":
        index = remote.pin(np.stack([rows, columns]))
        _, found = remote.value_and_grad(lambda v: loss(lambda: gradwire.Coo(index, v, (3, 3))))(values)
    else:
        a = sp.coo_array((values, (rows, columns)))
        _, found = remote.value_and_grad(lambda a: loss(lambda: a))(remote.put(a) if form == "put" else a)
        found = remote.get(found).toarray()[rows, columns]
    assert_allclose(found, dense.grad[rows, columns])


@pytest.mark.parametrize("on_server", [False, True])
def test_a_sparse_carry_may_change_its_values_but_not_its_entries(remote, on_server):
    a = sp.random_array((5, 5), density=0.4, format="csr", rng=0)
    given = remote.put(a) if on_server else a
    found, sums = remote.get(remote.scan(lambda a, _: (1.5 * a, a.sum()), given, length=4))
    assert type(found) is sp.csr_array
    assert_allclose(found.toarray(), a.toarray() * 1.5**4)
    assert_allclose(sums, a.sum() * 1.5 ** np.arange(4))
    with pytest.raises(InvalidArgument, match="may change which entries"):
        remote.scan(lambda a, _: (a @ a, None), given, length=4)


def test_sparse_intermediates_claim_their_memory_once_and_not_at_each_turn(start_server):
    with start_server("--memory-limit", "64MiB").connect() as client:
        found, _ = client.scan(
            lambda u, _: (client.to_dense(client.to_sparse(u)) + 1, None), np.ones((200, 200)), length=200
        )
    assert (found == 201).all()


def write_to_x(c, x):
    x[0] = 1
    return c, None


REFUSED = {
    "carry is dense float64 of shape (3,), but the body returns dense float64 of shape (2,)": lambda c, x: (c[1:], x),
    "but the body returns dense float32": lambda c, x: (c.astype(np.float32), x),
    "carry is a tensor, but the body returns a tuple of 2 for it": lambda c, x: ((c, c), x),
    "carry is a tensor, but the body returns None": lambda c, x: (None, x),
    "the body returns a tensor; expected a pair": lambda c, x: c + x,
    "y['name'] is of type str": lambda c, x: (c, {"name": "x"}),
    "the body of a scan runs once for all turns": lambda c, x: (c if x.sum() > 0 else -c, None),
    "the body writes to x": write_to_x,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_body_that_cannot_be_a_loop_is_refused(remote, message):
    for move in (np.asarray, remote.put):
        with pytest.raises(InvalidArgument, match=re.escape(message)):
            remote.scan(REFUSED[message], move(np.ones(3)), move(np.ones((4, 3))))


def test_so_are_lengths_that_differ_and_a_write_to_the_outside(remote):
    def write(c, _):
        outside[0] = c
        return c, None

    outside = remote.put(np.zeros(3))
    for message, xs, length in [
        ("the lengths differ: len(xs[0]) is 3, len(xs[1]) is 4", (np.ones(3), np.ones(4)), None),
        ("the lengths differ: length is 2, len(xs) is 3", outside, 2),
        ("it needs a length", None, None),
        ("length is -1", None, -1),
        ("a first dim to run over", [1.0, 2.0], None),
        ("cannot write to a value from outside", None, 2),
    ]:
        with pytest.raises(InvalidArgument, match=re.escape(message)):
            remote.scan(write, np.ones(()), xs, length=length)
    assert outside.tolist() == [0, 0, 0]


@pytest.mark.parametrize("how", ["local", "put", "gradient"])
def test_an_error_in_the_data_names_the_line_of_the_body(remote, how):
    def body(c, index):
        c = c * 2
        return c + remote.index_select(c, 0, index), None

    line, indices = body.__code__.co_firstlineno + 2, np.array([[0]] * 30 + [[7]] + [[0]] * 9)
    with pytest.raises(InvalidArgument, match=f'index_select.*test_scan.py", line {line}'):
        if how == "gradient":
            remote.value_and_grad(lambda c: remote.scan(body, c, indices)[0].sum())(np.ones(3))
        else:
            remote.get(remote.scan(body, remote.put(np.ones(3)) if how == "put" else np.ones(3), indices))


def test_limits_hold_for_any_length_and_nesting(own_server):
    def nested(depth):
        return lambda c, _: (client.scan(nested(depth - 1), c, length=2)[0] if depth else c + 1, None)

    with own_server.connect(timeout=0.5) as client:
        for body in (lambda c, _: (c, None), nested(0), nested(3)):
            with pytest.raises(DeadlineExceeded):
                client.scan(body, np.ones(1), length=2**40)
    with own_server.connect() as client:
        with pytest.raises(LimitExceeded, match="the length is"):
            client.scan(nested(0), np.ones(1), length=2**40 + 1)
        with pytest.raises(LimitExceeded, match="memory"):
            client.scan(lambda c, _: (c, c), np.ones(1), length=2**40)
        with pytest.raises(LimitExceeded, match="memory"):
            client.value_and_grad(lambda c: client.scan(nested(0), c, length=2**40)[0].sum())(np.ones(10**5))
        with pytest.raises(LimitExceeded, match="the program's length"):
            client.scan(nested(14), np.ones(1), length=2)
        assert client.scan(nested(3), np.ones(1), length=2)[0] == 17
        # The loops that ran out of time have ended.
        wait_until(lambda: client.info().memory_reserved == 0)
