"""An elementwise op may overwrite an operand, but only one that nothing else can reach."""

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
from gradwire_server.serving.computing import aligned_array
from tests.support.servers import DEVICE

SHAPE = (200, 300)


class Unlimited:
    def reserve(self, nbytes): ...

    def check(self): ...


def execute(inputs, *steps, **attributes):
    """Each step is an op's name and its operands. Like a server, this hands over the list of inputs."""
    nodes = tuple(Apply(OPS[name], tuple(refs), OPS[name].bind(attributes)) for name, *refs in steps)
    specs = [Spec(dtypes.FLOAT32 if x.is_floating_point() else dtypes.INT64, tuple(x.shape)) for x in inputs]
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


WRITES = {
    "a slice": (("set_slice", 0, 1), {"starts": (5, 0), "counts": (3, 300), "steps": (-2, 1)}),
    "rows": (("index_put", 0, 1, 2), {}),
    "rows, adding up": (("index_put", 0, 1, 2), {"accumulate": True}),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_goes_into_a_donated_base_with_the_same_result(name):
    step, attributes = WRITES[name]
    held = [ramp(), torch.randn(3, 300, device=DEVICE), torch.tensor([7, -1, 7], device=DEVICE)]
    inputs = [ramp(), *held[1:]]
    address, result = inputs[0].data_ptr(), execute(inputs, step, **attributes)
    assert result.data_ptr() == address
    assert torch.equal(result, execute(held.copy(), step, **attributes))
    assert torch.equal(held[0], ramp()) and not torch.equal(result, ramp())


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
