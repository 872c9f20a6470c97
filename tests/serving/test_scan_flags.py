"""On a GPU the checks on data are read later, and a loop must not let them pile up. Here the CPU takes that path."""

import pytest
import torch

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Apply, Program, Scan, Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import OPS
from gradwire_server import backend
from gradwire_server.engine import executor
from gradwire_server.engine.compiler import compile_plan
from gradwire_server.kernels.cuda import PLAIN
from gradwire_server.kernels.expectations import Expectations
from tests.memory.measuring import Budget

TURNS = 4000


@pytest.mark.parametrize("is_differentiated", [False, True])
def test_a_loop_reads_its_own_flags_as_it_goes_and_leaves_those_of_other_steps(monkeypatch, is_differentiated):
    def counting(self):
        counts.append(len(self._pending))
        return failures(self)

    counts, failures, op = [], Expectations.failures, OPS["index_select"]
    monkeypatch.setattr(backend, "_active", PLAIN)
    monkeypatch.setattr(Expectations, "failures", counting)
    select = Apply(op, (0, 1), op.bind({"dim": 0}))
    loop = Scan(Program(2, (select,), (2,)), (0, 1), TURNS, carries=1, sequences=1)
    if is_differentiated:
        loop = Vjp(Program(2, (loop,), (2,)), (0, 1, 0), wanted=(0,), seeded=(0,))
    program = Program(3, (select.with_inputs((0, 2)), loop), (3, 4))
    specs = Spec(dtypes.FLOAT32, (2,)), Spec(dtypes.INT64, (TURNS, 2)), Spec(dtypes.INT64, (1,))
    routine, indices = compile_plan(plan(program, specs)), torch.tensor([1, 0]).repeat(TURNS, 1)

    def run():
        errors, inputs = [], [torch.tensor([1.0, 2.0]), indices, torch.tensor([5])]
        outputs = executor.execute(routine, inputs, Budget(), torch.device("cpu"), errors)
        return outputs[1], [error.node_path for error in errors]

    found, places = run()
    assert (found.tolist(), places) == ([1, 2], [(0,)])
    assert sum(counts) > TURNS and max(counts) < TURNS * 0.6
    indices[77, 0] = 9
    assert run() == (None, [(0,), (1, 0, 0) if is_differentiated else (1, 0)])
