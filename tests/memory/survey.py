"""Compares predicted and measured peaks, and prints a line of JSON for each program.

python -m tests.memory.survey each-op 0 4      # every op alone, with seeds 0 to 3
python -m tests.memory.survey any-ops 0 100    # programs of any ops
python -m tests.memory.survey common-ops 0 100
"""

import json
import os
import sys
from random import Random

from gradwire_server.cli import ENVIRONMENT

# As in a server, this must be set before torch loads.
os.environ.update(ENVIRONMENT)

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ops import OPS
from gradwire_server.memory import traits
from tests.memory import measuring, programs

_ANY = sorted(OPS.keys() - programs.LEFT_OUT)
# The others declare what their worst data or a GPU's sort would take, which is several times what they take here.
_COMMON = sorted(traits.ROW_MAJOR | traits.KEEP_READ | traits.KEEP_RESULT | traits.KEEP_OPERANDS | traits.GATHERING)
_COMMON = [name for name in _COMMON if not name.startswith("sparse.") and name != "coalesce"]
_ATTEMPTS = 20


def _report(names, seed, orders, *, is_dense=False):
    random = Random(f"{names}{seed}")
    dtype = random.choice((dtypes.FLOAT32, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.FLOAT16)[: 3 if is_dense else 4])
    for _ in range(_ATTEMPTS):
        found = programs.program_of(random, [OPS[name] for name in names], dtype, is_dense=is_dense)
        try:
            for order in range(orders):
                predicted, measured = measuring.predicted_and_measured(*found)
                if measured > predicted:
                    # A library's code and tables are paged in when they are first used.
                    measured = min(measured, measuring.predicted_and_measured(*found)[1])
                row = {"ops": names, "seed": seed, "order": order, "predicted": predicted, "measured": measured}
                print(json.dumps(row), flush=True)
                if not (found := programs.differentiated(*found)):
                    break
            return
        except InvalidArgument:
            # The data did not suit an op, so this draws other operands.
            continue
    raise LookupError(f"no data here suits {names}")


def main(kind, first, last):
    measuring.prepare_process()
    for seed in range(int(first), int(last)):
        random = Random(seed)
        if kind == "each-op":
            for name in _ANY:
                _report([name], seed, 2)
        elif kind == "any-ops":
            _report(random.choices(_ANY, k=6), seed, 3)
        else:
            _report(random.choices(_COMMON, k=12), seed, 2, is_dense=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
