"""Predictions beside peaks at sizes that only a dry stand-in can hold, where CUDA's kernels take other paths.

Prints a line of JSON for each program, as tests/memory/survey.py does.
"""

import json

import torch

from gradwire_protos.ir.dtypes import BFLOAT16, FLOAT32, FLOAT64, INT64
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Apply, program_of
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS
from gradwire_server.engine import executor
from gradwire_server.engine.compiler import compile_plan
from gradwire_server.memory import prediction
from gradwire_server.torch_types import TORCH
from tests.memory import measuring, programs
from tests.standin import dry

SEED = Spec(INT64, (), Layout.SCALAR)
MATRICES = ((1500, 4096), (100_000, 64), (20_000, 1000), (4096, 50_000), (3_000_000, 6), (40, 1_000_001))


def _calls(dtype):
    """Each an op's name, its operands and its attributes."""
    yield "random.permutation", [SEED], {"length": 30_000_000}
    for shape in MATRICES:
        x, row, index = Spec(dtype, shape), Spec(dtype, shape[1:]), Spec(INT64, shape[:1])
        for dim in (0, 1):
            for name in ("sum", "mean", "amax", "argmax", "var", "logsumexp", "softmax", "sort", "nanmedian"):
                yield name, [x], {"dim": dim}
            yield "topk", [x], {"dim": dim, "k": 5}
        for name in ("add", "mul", "fmax", "fmin"):
            yield name, [x, row], {}
        yield from ((name, [x, row], {}) for name in ("layer_norm", "rms_norm"))
        yield "batch_norm", [x, Spec(FLOAT64, (), Layout.SCALAR), row, row], {}
        yield "group_norm", [x, row, row], {"groups": 1}
        yield "index_select", [x, index], {"dim": 0}
        yield "index_add", [x, index, x], {"dim": 0}
        yield "weighted_nll_loss", [x, index], {}
        yield "addmm", [Spec(dtype, (shape[0], 8)), Spec(dtype, (8, shape[1])), row], {}
    for shape in ((2, 12, 4096, 64), (512, 4, 33, 24), (1, 2, 1000, 256), (3, 1, 3000, 5)):
        x = Spec(dtype, shape)
        for bias in ([], [Spec(dtype, (1, 1, shape[2], shape[2]))]):
            yield "attention", [x, x, x, SEED, *bias], {"dropout": 0.1}
    images = Spec(dtype, (8, 32, 200, 300))
    yield "resample", [images], {"size": (400, 450), "mode": "linear"}
    yield "resample", [images], {"size": (50, 600), "mode": "cubic"}
    yield "pad_edges", [images], {"pad": (3, 3, 3, 3), "mode": "reflect"}
    yield "max_pool", [images], {"size": (3, 3), "stride": (2,)}
    yield "max_pool", [images], {"size": (2, 2, 2)}


def _run(program, specs):
    checked, budget = plan(program, specs), measuring.Budget()
    routine, idle = compile_plan(checked), torch.cuda.memory_stats()["requested_bytes.all.current"]
    torch.cuda.reset_peak_memory_stats()
    inputs = [
        1 if x.layout is Layout.SCALAR else torch.empty(x.shape, dtype=TORCH[x.dtype], device="cuda") for x in specs
    ]
    executor.execute(routine, inputs.copy(), budget, torch.device("cuda", 0))
    # Blocks are rounded up, which the headroom under the cap is there for.
    measured = torch.cuda.memory_stats()["requested_bytes.all.peak"] - idle
    return {"predicted": prediction.footprint_of(checked, frozenset()).device, "measured": measured}


def main():
    dry.believe_every_check()
    measuring.prepare_process()
    for dtype in (FLOAT32, BFLOAT16):
        for name, specs, attributes in _calls(dtype):
            forward = program_of(Apply(OPS[name], tuple(range(len(specs))), OPS[name].bind(attributes))), specs
            found = {0: forward, 1: programs.differentiated(*forward), "rule": programs.by_rule(*forward)}
            for order, each in found.items():
                if each:
                    # The first run tries kernels, and makes workspaces that stay.
                    runs = [_run(*each) for _ in range(2)][1:]
                    print(json.dumps({"ops": [name, str(specs[0]), str(attributes)], "order": order, "runs": runs}))


if __name__ == "__main__":
    main()
