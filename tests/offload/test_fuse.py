import copy
import threading
import traceback

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils.checkpoint import checkpoint

import gradwire
from gradwire import Coo, InvalidArgument


def variable(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def test_a_fused_function_is_one_node_and_twice_differentiable(remote):
    adjacency = torch.tensor([[0, 2.0, 0], [1, 0, 3], [0, 0, -1]], dtype=torch.float64)
    pin, x, w = remote.pin(adjacency.to_sparse()), variable(3, 4), variable(3, 2)

    @remote.fuse
    def model(x, w):
        spectrum = abs(remote.fft.rfft(remote.tanh(pin @ x)))
        return remote.nanmedian(spectrum @ w, dim=0), spectrum[1:, 0]

    spectrum = torch.fft.rfft((adjacency @ x).tanh()).abs()
    first, second = model(x, w)
    torch.testing.assert_close((first, second), ((spectrum @ w).median(0).values, spectrum[1:, 0]))
    assert first.grad_fn is second.grad_fn
    assert {id(node.variable) for node, _ in first.grad_fn.next_functions} == {id(x), id(w)}
    assert torch.autograd.gradcheck(model, (x, w))
    assert torch.autograd.gradgradcheck(model, (x, w))


def test_closures_keywords_containers_and_branches_work(remote):
    bias, unused = variable(2), variable(2)

    @remote.fuse
    def layer(inputs, *, twice):
        x = inputs["x"] if inputs["x"].ndim == 1 else inputs["x"][0]
        assert (x.shape, x.dtype) == ((2,), torch.float64)
        return {"y": remote.fuse(lambda x: x + bias)(x) * (2 if twice else 1), "note": "kept", "same": x}

    x = variable(1, 2)
    result = layer({"x": x, "unused": unused}, twice=True)
    torch.testing.assert_close((result["y"], result["same"]), (2 * (x[0] + bias), x[0]))
    result["y"].sum().backward()
    assert (result["note"], bias.grad.tolist(), unused.grad) == ("kept", [2, 2], None)


def test_gradients_reach_only_what_they_would_one_by_one(remote):
    x, y, constant = variable(2), variable(2), torch.ones(2)

    @remote.fuse
    def parts(x, y):
        with torch.no_grad():
            frozen = x * 3
        return x * frozen, y * 2, remote.neg(constant), x > 0, y.detach()

    results = parts(x, y)
    assert [result.requires_grad for result in results] == [True, True, False, False, False]
    results[0].sum().backward()
    torch.testing.assert_close(x.grad, 3 * x.detach())
    assert y.grad is None


def test_an_input_that_is_only_compared_gets_no_gradient(remote):
    x, gate = variable(2), variable(2)
    gated, mask = remote.fuse(lambda x, gate: (x * (gate > 0), (gate > 0).to(torch.float32)))(x, gate)
    gated.sum().backward()
    assert (x.grad.tolist(), gate.grad, mask.requires_grad) == (mask.tolist(), None, False)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, cotangent: -cotangent)


@pytest.mark.parametrize("local", [Reversed.apply, lambda x: checkpoint(abs, x, use_reentrant=True)])
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_custom_function_is_refused_within_a_trace_but_may_hold_one(remote, local):
    x = torch.tensor([2.0, 3], requires_grad=True)
    for transform in (remote.fuse, remote.value_and_grad):
        with pytest.raises(InvalidArgument, match="custom autograd Function"):
            transform(lambda x: (local(x * x) + x).sum())(x)
    checkpoint(remote.fuse(lambda x: (x * x).sum()), x, use_reentrant=True).backward()
    assert x.grad.tolist() == [4, 6]


def test_a_copied_pin_joins_the_trace(remote):
    pin = copy.deepcopy(remote.pin(np.array([[0, 2.0], [3, 0]])))
    assert remote.fuse(lambda x: pin @ x + pin[0])(np.ones(2)).tolist() == [2, 5]


@pytest.mark.parametrize(
    "expression",
    [
        "(2 - x) / (3 + x * x) + 1 / x - x**2",
        "-x.T @ x",
        "(x > 0) & ~(x >= 1) | (x == x[0]) | (0.5 < x) & (x != 2) & (x <= 9)",
        "x[1], x[-1, 2], x[:, None, 1::2], x[..., 0], x[5:], x[None, ..., -3:-1], x[()]",
        "x.reshape(2, -1).permute(1, 0).transpose(0, 1).sum(0), x.mean(1, True), x.to(torch.float32)",
        "local * x, local - x, local @ x.t(), local / x, local < x",
        "[row.sum() * len(x) for row in x]",
    ],
)
def test_operators_and_slicing_match_torch(remote, expression):
    x, local = variable(3, 4), variable(3, 4)

    def evaluate(x):
        return eval(expression, {"x": x, "local": local, "torch": torch})

    torch.testing.assert_close(remote.fuse(evaluate)(x), evaluate(x))


def test_numpy_callers_get_numpy_and_may_slice_backwards(remote):
    x = np.arange(12).reshape(3, 4)
    result = remote.fuse(lambda x: np.ones(2) + x[::-1, 3:0:-2] / 2)(x)
    np.testing.assert_array_equal(result, 1 + x[::-1, 3:0:-2] / 2, strict=True)


def test_a_shape_error_is_raised_at_the_users_line(remote):
    def model(x):
        return x @ x

    with pytest.raises(InvalidArgument, match=r"matmul: a has 3 columns but b has 2 rows") as raised:
        remote.fuse(model)(np.ones((2, 3)))
    assert "return x @ x" in [frame.line for frame in traceback.extract_tb(raised.tb)]


@pytest.mark.parametrize(
    "use",
    [float, bool, np.asarray, torch.exp, torch.nn.functional.relu, lambda x: x.item()],
)
def test_a_placeholder_has_no_data(remote, use):
    with pytest.raises(InvalidArgument, match="a placeholder has no data.*use the remote op"):
        remote.fuse(use)(torch.ones(()))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[3], "index 3 is out of range"),
        (lambda x: x[0, 0], "too many indices"),
        (lambda x: x[x > 0], "a placeholder has no data"),
        (lambda x: x[::0], "step other than 0"),
        (lambda x: None, "must return a tensor"),
    ],
)
def test_refusals_while_tracing(remote, function, message):
    with pytest.raises(InvalidArgument, match=message):
        remote.fuse(function)(np.ones(3))


def test_a_placeholder_cannot_outlive_its_function(remote):
    leaked = []
    remote.fuse(lambda x: leaked.append(x) or -x)(np.ones(1))
    for use in (remote.neg, remote.fuse(lambda x: x + 1)):
        with pytest.raises(InvalidArgument, match="after its function has returned"):
            use(leaked[0])


def test_values_need_a_count_that_the_client_knows(remote):
    x = Coo([[1, 0, 1], [0, 1, 0]], np.array([1.0, 2, 3]))
    assert remote.fuse(lambda x: remote.sparse.values(remote.neg(x).t()) * 2)(x).tolist() == [-8, -4]
    with pytest.raises(InvalidArgument, match="only the server will know.*return x"):
        remote.fuse(lambda x: remote.sparse.values(x @ x))(x)


def test_a_buffer_changed_while_tracing_is_refused(remote):
    buffer = np.zeros(2)

    def accumulate(x):
        for step in range(2):
            buffer[:] = step
            x = x + buffer
        return x

    with pytest.raises(InvalidArgument, match="changed in place"):
        remote.fuse(accumulate)(np.ones(2))


def test_an_argument_changed_while_tracing_is_refused(remote):
    buffer = np.ones(2)

    def overwrite(x):
        before = x + 1
        buffer[:] = 7
        return (before + x).sum()

    for transform in (remote.fuse, remote.value_and_grad):
        buffer[:] = 1
        with pytest.raises(InvalidArgument, match="changed in place"):
            transform(overwrite)(buffer)


@pytest.mark.parametrize(
    ("make", "scale"),
    [
        (np.ndarray.tolist, lambda a: a.__setitem__(slice(None), (10 * np.array(a)).tolist())),
        (scipy.sparse.csc_array, lambda a: a.__imul__(10)),
        (scipy.sparse.dia_array, lambda a: a.__imul__(10)),
        (scipy.sparse.csr_array, lambda a: setattr(a, "data", a.data * 10)),
        (lambda a: Coo([[0, 1], [0, 1]], a.diagonal()), lambda a: setattr(a, "values", a.values * 10)),
        (lambda a: torch.tensor(a).to_sparse(), lambda a: a.mul_(10)),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_an_operand_with_new_contents_is_read_again(remote, make, scale, is_nested):
    a = make(np.diag([1.0, 2]))

    def twice(x):
        first = remote.matmul(a, x)
        scale(a)
        return (first + remote.matmul(a, x)).sum()

    differentiated = remote.value_and_grad(twice)
    assert (remote.fuse(differentiated) if is_nested else differentiated)(np.ones(2))[1].tolist() == [11, 22]


def test_another_thread_is_not_traced(remote):
    seen = []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(remote.neg(np.ones(1))))
        thread.start()
        thread.join()
        return x + seen[0]

    assert remote.fuse(function)(np.ones(1)).tolist() == [0]


def test_a_program_has_a_longest_length(remote):
    def endless(x):
        while True:
            x = -x

    with pytest.raises(gradwire.LimitExceeded, match="10000"):
        remote.fuse(endless)(np.ones(1))
