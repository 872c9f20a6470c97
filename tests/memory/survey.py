"""Compares predicted and measured peaks, and prints a line of JSON for each program and order of derivative.

python -m tests.memory.survey each-op 0 4      # every op alone, with seeds 0 to 3
python -m tests.memory.survey each-op 0 1 float16 float64    # the same, in each of these types
python -m tests.memory.survey dense-linalg 0 1 float32    # one of the groups of ops in programs.py
python -m tests.memory.survey any-ops 0 100    # programs of any ops
python -m tests.memory.survey few-writes 0 1    # writes to a small part of a tensor
python -m tests.memory.survey tapes 0 1    # recurrent layers with their gradients in one program
python -m tests.memory.survey convolutions 0 100    # or any other of tests/memory/families.py
"""

import json
import os
import sys
from contextlib import suppress
from itertools import product
from random import Random

from gradwire_server.cli import ENVIRONMENT

# As in a server, this must be set before torch loads.
os.environ.update(ENVIRONMENT)

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ops import OPS
from gradwire_server.kernels import KERNELS
from tests.memory import families, measuring, programs, sequences

_DATA = ("distinct", "ties", "nans")
_TYPES = (dtypes.FLOAT32, dtypes.FLOAT32, dtypes.FLOAT64, dtypes.FLOAT16, dtypes.COMPLEX64)
_ATTEMPTS = 20
_REPEATS = 3
_ORDERS = 3
_PROGRAM_LENGTH = 6


def _runs(program, specs, kinds, **options):
    """Predicted and measured bytes for each kind of data in turn, until one takes half of its prediction."""
    runs = []
    for data in kinds:
        # Some data does not suit an op, as NaN does not suit the solver.
        with suppress(InvalidArgument):
            predicted, measured = measuring.predicted_and_measured(program, specs, data, **options)
            # A library's code and tables are paged in when they are first used, and the heap's state varies.
            for _ in range(_REPEATS):
                if measured > predicted:
                    measured = min(measured, measuring.predicted_and_measured(program, specs, data, **options)[1])
            runs.append({"data": data, "predicted": predicted, "measured": measured})
            if measuring.is_tight(runs[-1]):
                break
    return runs


def _print(names, seed, order, runs, **others):
    print(json.dumps({"ops": names, "seed": seed, "order": order, **others, "runs": runs}), flush=True)


def _report(names, seed, dtype=None):
    random = Random(f"{names}{seed}")
    drawn, kinds = random.choice(_TYPES), random.sample(_DATA, len(_DATA))
    asked, dtype = dtype, dtype or drawn
    for _ in range(_ATTEMPTS):
        if asked and dtype is not asked:
            # It does not take that type, and a survey of float32 shows the rest.
            return
        try:
            found = programs.program_of(random, [OPS[name] for name in names], dtype)
        except LookupError:
            # An op may take no complex operands.
            dtype = dtypes.FLOAT32
            continue
        if len(names) == 1 and (rule := programs.by_rule(*found)) and (runs := _runs(*rule, kinds)):
            _print(names, seed, "rule", runs, type=dtype.name)
        if any(KERNELS[name].in_place for name in names) and (runs := _runs(*found, kinds, donates=True)):
            _print(names, seed, 0, runs, type=dtype.name, donates=True)
        for order in range(_ORDERS):
            if not (runs := _runs(*found, kinds)):
                break
            _print(names, seed, order, runs, type=dtype.name)
            if order + 1 == _ORDERS or not (found := programs.differentiated(*found)):
                return
        dtype = dtype if dtype.is_inexact else dtypes.FLOAT32
    raise LookupError(f"no data here suits {names}")


def _report_few_writes(seed):
    for program, specs in programs.few_writes():
        for donates in (False, True):
            runs = _runs(program, specs, ("ties", "distinct"), donates=donates)
            _print([node.name for node in program.nodes], seed, 0, runs, x=str(specs[0]), donates=donates)


def _report_tapes(seed):
    for dtype, cell in ((dtypes.FLOAT32, "lstm"), (dtypes.FLOAT16, "lstm"), (dtypes.FLOAT32, "gru")):
        found = sequences.training_step(dtype, cell, 8, steps=8, batch=128, features=128, inner=128)
        _print(["rnn_layer"], seed, 1, _runs(*found, ("distinct",)), type=dtype.name, cell=cell)


def _report_family(kind, seed):
    found = families.FAMILIES[kind](Random(f"{kind}{seed}"))
    names = [node.name for node in found[0].nodes]
    facts = {"operands": [str(spec) for spec in found[1]], "attributes": str(found[0].nodes[-1].params)}
    if len(names) == 1 and (rule := programs.by_rule(*found)) and (runs := _runs(*rule, _DATA)):
        _print(names, seed, "rule", runs, **facts)
    for order in range(_ORDERS):
        _print(names, seed, order, _runs(*found, _DATA), **facts)
        if not (found := programs.differentiated(*found)):
            break


def main(kind, first, last, *type_names):
    measuring.prepare_process()
    for seed in range(int(first), int(last)):
        if kind in programs.GROUPS:
            for name, dtype in product(
                sorted(programs.GROUPS[kind]), [dtypes.by_name(each) for each in type_names] or [None]
            ):
                _report([name], seed, dtype)
        elif kind == "few-writes":
            _report_few_writes(seed)
        elif kind == "tapes":
            _report_tapes(seed)
        elif kind in families.FAMILIES:
            _report_family(kind, seed)
        else:
            _report(Random(seed).choices(sorted(OPS), k=_PROGRAM_LENGTH), seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
