"""An op may overwrite an operand, but only one that nothing else can reach."""

import numpy as np
import pytest
import torch

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Apply, Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import OPS
from gradwire_server import devices
from gradwire_server.engine import executor
from gradwire_server.engine.compiler import compile_plan
from gradwire_server.engine.transfer import aligned_array
from tests.support import needs
from tests.support.servers import DEVICE, peak_resident_bytes, reset_peak_resident_bytes

SHAPE = (200, 300)


class Unlimited:
    def reserve(self, nbytes): ...

    def check(self): ...


def execute(inputs, *steps, **attributes):
    """Each step is an op's name and its operands, and the last takes the attributes. This hands over the inputs."""
    given = [{}] * (len(steps) - 1) + [attributes]
    nodes = tuple(Apply(OPS[op], tuple(refs), OPS[op].bind(own)) for (op, *refs), own in zip(steps, given, strict=True))
    specs = [Spec(dtypes.by_name(str(x.dtype).removeprefix("torch.")), tuple(x.shape)) for x in inputs]
    routine = compile_plan(plan(Program(len(inputs), nodes, (len(inputs) + len(nodes) - 1,)), specs))
    return executor.execute(routine, inputs, Unlimited(), devices.open_device(DEVICE))[0]


def ramp():
    return torch.arange(60_000.0, device=DEVICE).reshape(SHAPE).clone()


def test_a_chain_stays_in_the_memory_of_a_donated_input():
    inputs = [ramp(), ramp()]
    address, other = inputs[0].data_ptr(), inputs[1]
    result = execute(inputs, ("mul", 0, 1), ("sqrt", 2), ("sub", 1, 3), ("add", 4, 1), ("div", 5, 1))
    assert result.data_ptr() == address
    torch.testing.assert_close(result, (other - (other * other).sqrt() + other) / other, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(other, ramp())


# Each takes the tensor, values for three rows, their numbers, and those numbers repeated along the rows.
WRITES = {
    "a slice": (("set_slice", 0, 1), {"starts": (5, 0), "counts": (3, 400), "steps": (-2, 1)}),
    "rows": (("index_put", 0, 1, 2), {}),
    "rows, adding up": (("index_put", 0, 1, 2), {"accumulate": True}),
    "elements, adding up": (("index_put", 0, 1, 3, 3), {"accumulate": True}),
    "index_add": (("index_add", 0, 2, 1), {"dim": 0}),
    "scatter": (("scatter", 0, 3, 1), {"dim": 0}),
    **{how: (("scatter_reduce", 0, 3, 1), {"dim": 0, "reduce": how}) for how in ("sum", "prod", "mean", "amax")},
}


def bits(x):
    return x.contiguous().view(torch.uint8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint16, torch.bool], ids=str)
@pytest.mark.parametrize("is_turned", [False, True], ids=["itself", "through a transpose"])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_goes_into_a_donated_base_with_the_same_bits_and_strides(name, is_turned, dtype):
    def base():
        x = (torch.arange(400 * 400, device=DEVICE).reshape(400, 400) % 7).to(dtype)
        return x.neg() if dtype.is_floating_point else x

    (op, _, *others), attributes = WRITES[name]
    steps = [("t", 0), (op, 4, *others)] if is_turned else [(op, 0, *others)]
    rows = torch.tensor([7, 3, 7], device=DEVICE)
    held = [base(), (9 * torch.rand(3, 400, device=DEVICE)).to(dtype), rows, rows[:, None].repeat(1, 400)]
    inputs = [base(), *held[1:]]
    address, result = inputs[0].data_ptr(), execute(inputs, *steps, **attributes)
    copied = execute(held.copy(), *steps, **attributes)
    assert result.data_ptr() == address != copied.data_ptr()
    assert torch.equal(bits(result), bits(copied)) and result.stride() == copied.stride()
    assert torch.equal(bits(held[0]), bits(base()))
    # The rows that were not written hold -0.0, which adding a zero would change.
    assert torch.equal(bits(result[8:]), bits((base().t() if is_turned else base())[8:]))


@pytest.mark.parametrize("holder", [lambda x: x, lambda x: x[1], torch.Tensor.detach], ids=["base", "view", "alias"])
def test_a_write_to_a_view_leaves_a_base_alone_that_something_else_holds(holder):
    inputs = [ramp(), torch.ones(200, device=DEVICE), torch.tensor([3], device=DEVICE)]
    held = holder(inputs[0])
    assert execute(inputs, ("t", 0), ("index_put", 3, 1, 2))[3].eq(1).all()
    assert torch.equal(held, holder(ramp()))


@pytest.mark.skipif(DEVICE != "cpu", reason="it measures the host's memory")
def test_a_loop_of_writes_to_a_few_rows_allocates_nothing_like_the_whole_array(start_server, no_checkpoints):
    needs.linux()
    server, rows, ones = start_server(fresh=True), np.array([5, 60, 5]), np.ones((3, 256), np.float32)
    with server.connect() as remote:
        index, values = (torch.from_numpy(each).to(remote.device) for each in (rows, ones))
        writes = [
            lambda a, x: np.add.at(a, rows, ones),
            lambda a, x: np.add.at(a.reshape(-1), rows, 1),
            lambda a, x: x.index_add_(0, index, values),
            lambda a, x: x.index_put_((index,), values, accumulate=True),
            lambda a, x: x.scatter_add_(0, index[:, None].repeat(1, 256), values),
            lambda a, x: x.index_reduce_(0, index, values, "amax"),
            lambda a, x: x.index_copy_(0, index[1:2], values[:1]),
            lambda a, x: x.index_fill_(1, index[1:2], 0),
        ]
        # The first round loads the code. The arrays of the second take 64 MiB each.
        for length in (1024, 65_536):
            a = np.zeros_like(remote.put(ones), shape=(length, 256)) + 1
            x = torch.zeros(length, 256, device=remote.device) + 1
            assert float(a[5, 0]) == x[5, 0].item() == 1
            reset_peak_resident_bytes(server.process.pid)
            before = server.resident_bytes()
            for write in writes * 2:
                write(a, x)
                found = float(a[5, 0]), x[5, 0].item()
            assert found == (5, 13)
        assert peak_resident_bytes(server.process.pid) - before < 16 << 20


HOLDERS = {
    "itself": lambda x: x,
    "a view": lambda x: x.view(SHAPE),
    "a detached alias": torch.Tensor.detach,
    "an array": lambda x: x.cpu().numpy(),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_an_operand_that_something_else_holds_is_left_alone(name):
    inputs = [ramp()]
    holder = HOLDERS[name](inputs[0])
    assert torch.equal(execute(inputs, ("neg", 0)), -ramp())
    assert torch.equal(torch.as_tensor(holder, device=DEVICE), ramp())


def test_a_view_made_by_the_program_protects_its_base():
    assert torch.equal(execute([ramp()], ("t", 0), ("neg", 0), ("t", 1), ("sub", 3, 2)), 2 * ramp())


def test_the_strides_of_a_result_do_not_depend_on_reuse():
    turned = ramp().t().contiguous().t()
    assert execute([turned, ramp()], ("add", 0, 1)).stride() == (turned + ramp()).stride() == (1, 200)


def test_uploads_are_aligned_as_torchs_own_tensors_are():
    arrays = [aligned_array((length,), dtypes.FLOAT32) for length in range(1, 200)]
    assert {array.ctypes.data % 64 for array in arrays} == {0}
