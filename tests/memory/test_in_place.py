"""An update in place is predicted to take no memory, and asks for some where it turns out to need it."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest
import torch

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import REQUIRED
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.program import Apply, Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS
from gradwire_protos.wire.codec import HostTensor
from gradwire_server import devices
from gradwire_server.engine import flush, transfer
from gradwire_server.engine.plans import CompiledPlan
from gradwire_server.kernels import KERNELS
from gradwire_server.torch_types import TORCH
from tests.memory.measuring import Budget
from tests.support.measured import MeasuredServer
from tests.support.servers import DEVICE

SQUARE = Spec(dtypes.FLOAT32, (256, 256))
NUMBER = Spec(dtypes.FLOAT64, (), Layout.SCALAR)
LIMIT = 256 << 20


def node(name, *inputs, **attributes):
    return Apply(OPS[name], inputs, OPS[name].bind(attributes))


def compiled(specs, *nodes):
    """The last node's results are the outputs."""
    end = len(specs) + sum(each.result_count for each in nodes)
    return CompiledPlan(Program(len(specs), nodes, tuple(range(end - nodes[-1].result_count, end))), tuple(specs))


def value_of(spec):
    if spec.layout is Layout.SCALAR:
        return 0.5 if spec.dtype.is_inexact else 3
    drawn = 1 + 3 * torch.rand(spec.shape, generator=torch.Generator().manual_seed(spec.ndim))
    return drawn.to(DEVICE, TORCH[spec.dtype], copy=True)


def run(program, inputs, donated):
    """The outputs, and the bytes that were asked for beyond the prediction. This hands over the inputs."""
    budget, footprint = Budget(), program.routine.footprint(frozenset(donated))
    outputs, failures = flush.run(program.routine, inputs, (), budget, devices.open_device(DEVICE), footprint)
    assert not failures
    return outputs, budget.reserved


def _operands(name, dtype):
    """Lists of specs to try. Each has a whole tensor of this type."""
    whole, arity = SQUARE.with_dtype(dtype), len(OPS[name].operands)
    others = [whole, Spec(dtype, (256,)), SQUARE.with_dtype(dtypes.BOOL), NUMBER, NUMBER.with_dtype(dtypes.INT64)]
    for position, other, last in product(range(arity), others, (whole, NUMBER)):
        specs = [*[other] * (arity - 1), last if arity > 2 else other]
        yield (*specs[:position], whole, *specs[position + 1 :])


def _programs(name):
    attributes = OPS[name].attributes
    given = {key: 2 if each.type is not bool else False for key, each in attributes.items() if each.default is REQUIRED}
    variants = [given, given | {"alpha": 2}] if "alpha" in attributes else [given]
    for dtype, params in product(dtypes.BY_NAME.values(), variants):
        for specs in dict.fromkeys(_operands(name, dtype)):
            with suppress(InvalidArgument):
                yield compiled(specs, node(name, *range(len(specs)), **params))


ELEMENTWISE = [
    name for name, own in KERNELS.items() if own.in_place and OPS[name].mixes is Mixing.NOTHING and not own.updates
]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_op_that_is_predicted_in_place_runs_in_place_with_the_same_bits(name):
    count = 0
    for program in _programs(name):
        specs = program.plan.inputs
        if program.routine.footprint(frozenset(range(len(specs)))).in_place:
            held, inputs = ([value_of(spec) for spec in specs] for _ in range(2))
            addresses = [x.data_ptr() for x in inputs if isinstance(x, torch.Tensor)]
            (found,), asked = run(program, inputs, range(len(specs)))
            (expected,), _ = run(program, held.copy(), ())
            assert found.data_ptr() in addresses and not asked, specs
            assert torch.equal(found.view(torch.uint8), expected.view(torch.uint8)), specs
            count += 1
    assert count


def chain():
    return compiled([SQUARE, NUMBER], node("mul", 0, 1), node("add", 2, 1), node("tanh", 3))


def test_a_chain_is_predicted_at_one_array_if_that_is_donated_and_otherwise_at_two():
    donated, kept = (chain().routine.footprint(frozenset(each)).device / SQUARE.values_bytes for each in ([0], []))
    assert (round(donated, 1), round(kept, 1)) == (1, 2)


@pytest.mark.parametrize(("donated", "copies"), [([0], 1), ([], 0)])
def test_a_step_asks_for_its_result_only_if_the_prediction_left_it_out(donated, copies):
    held = value_of(SQUARE)
    assert run(chain(), [held, 0.5], donated)[1] == copies * SQUARE.values_bytes
    assert torch.equal(held, value_of(SQUARE))


def test_a_list_asks_only_for_the_tensors_that_something_else_holds():
    program = compiled([*[SQUARE] * 4, NUMBER], node("foreach", *range(5), function="mul", count=4))
    held = value_of(SQUARE)
    outputs, asked = run(program, [held, *[value_of(SQUARE) for _ in range(3)], 0.5], range(4))
    assert asked == SQUARE.values_bytes
    assert all(torch.equal(output, held / 2) for output in outputs)


def test_an_operand_that_a_view_outlives_is_not_predicted_in_place():
    program = compiled([SQUARE], node("t", 0), node("neg", 0), node("matmul", 1, 2))
    assert not program.routine.footprint(frozenset([0])).in_place


def test_a_kernel_that_breaks_its_promise_is_an_error(monkeypatch):
    monkeypatch.setattr(KERNELS["neg"], "forward", lambda context, x: -x)
    with pytest.raises(RuntimeError, match="promised to work in place"):
        run(compiled([SQUARE], node("neg", 0)), [value_of(SQUARE)], [0])


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's values are copies of those in transit")
@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_value_can_be_overwritten_once_its_transfer_is_over_and_no_sooner(direction):
    program = compiled([SQUARE], node("neg", 0))
    if direction == "upload":
        array = transfer.aligned_array(SQUARE.shape, SQUARE.dtype)
        array[:] = 1
        stored = [transfer.load(HostTensor(SQUARE, array), torch.device("cpu"))]
    else:
        stored = [torch.ones(SQUARE.shape)]
        array = transfer.unload(stored[0], SQUARE, (), ()).values
    address = stored[0].data_ptr()
    alias = stored[0].detach()
    assert run(program, stored, [0])[0][0].data_ptr() != address
    assert (array == 1).all()
    stored = [alias]
    del array, alias
    assert run(program, stored, [0])[0][0].data_ptr() == address


@pytest.fixture(scope="module")
def server():
    with MeasuredServer("--memory-limit", LIMIT, "--cache-limit", LIMIT) as server:
        yield server


def within_the_limit(server, work):
    """`work` takes the share of the limit that it is to fill. A small round first loads the code."""
    with server.connect() as remote:
        work(remote, 1 / 16)
    idle = server.held_bytes()
    with server.connect() as remote:
        work(remote, 1)
    assert server.peak_bytes() - idle <= LIMIT


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_an_array_of_over_half_the_limit_is_updated(server, dtype):
    def work(remote, scale):
        x = remote.put(np.ones((int(144 * 1024 * scale), 1024 // np.dtype(dtype).itemsize), dtype))
        assert x[0, 0] == 1
        x += 1
        assert np.asarray(x).min() == 2
        x *= 2
        x += 1
        x[np.array([3, 5])] = 7
        x[8:10] -= 1
        np.add.at(x, np.array([3, 3]), 1)
        assert np.asarray(x[:10, 0]).tolist() == [5, 5, 5, 9, 5, 7, 5, 5, 4, 4]

    within_the_limit(server, work)


def mlp(remote, width, depth):
    torch.manual_seed(0)
    layers = [each for _ in range(depth) for each in (torch.nn.Linear(width, width), torch.nn.Tanh())]
    return torch.nn.Sequential(*layers).to(remote.device)


def train(model, optimizer, batch, *, reads_first=False):
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        if reads_first:
            loss.item()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("optimizer", "options", "copies"),
    [
        (torch.optim.Adam, {}, 4),
        (torch.optim.Adam, {"foreach": False}, 4),
        (torch.optim.AdamW, {"foreach": True}, 4),
        (torch.optim.AdamW, {"fused": True}, 4),
        (torch.optim.SGD, {"momentum": 0.9}, 3),
        (torch.optim.SGD, {}, 2),
    ],
)
def test_weights_gradients_and_state_may_take_three_fifths_of_the_limit(server, optimizer, options, copies):
    def work(remote, scale):
        width = int((0.6 * LIMIT * scale / copies / 8 / 4) ** 0.5)
        model = mlp(remote, width, 8)
        train(model, optimizer(model.parameters(), 1e-4, **options), torch.rand(8, width).to(remote.device))

    within_the_limit(server, work)


def test_stored_activations_may_take_over_three_fifths_of_the_limit(server):
    def work(remote, scale):
        model, batch = mlp(remote, 64, 11), torch.rand(int(0.63 * LIMIT * scale / 12 / 256), 64).to(remote.device)
        train(model, torch.optim.SGD(model.parameters(), 0.1), batch, reads_first=True)

    within_the_limit(server, work)
