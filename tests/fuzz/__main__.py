"""Fuzzes the server's request path. Arguments are libFuzzer's:

    python -m tests.fuzz -runs=1000000 -seed=1     # stops at the first bug, and saves it as crash-*
    python -m tests.fuzz crash-0123abcd            # runs that input again

With FUZZ_KEEP_GOING=1, each distinct Python exception is printed once and the run goes on.
"""

import gc
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from random import Random

import atheris
import torch
from atheris.import_hook import HookManager

# Only our own branches guide the search. Tracing torch or protobuf too would cost most of the speed.
# This is `instrument_imports` without its tracing of comparisons, which costs time and adds no coverage.
with HookManager({"gradwire_protos", "gradwire_server"}, set(), enable_loader_override=False, trace_dataflow=False):
    import gradwire_protos.wire.requests
    import gradwire_server.kernels
    import gradwire_server.serving.calls

from tests.fuzz import generate, mutate, oracles, pipelines

_SEEDS_PER_OP = 6
_SEED_STREAMS = 80
_bugs = set()


def _report_once(data, error):
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/gradwire_" in frame.filename]
    place = (type(error), *[(frame.filename, frame.lineno) for frame in ours[-1:]], str(error)[:20])
    if place not in _bugs:
        _bugs.add(place)
        traceback.print_exception(error, limit=-4)
        print(f"input: {data.hex()}\n", file=sys.stderr)


def _write_seeds(folder):
    random = Random(0)
    for op in gradwire_protos.ops.OPS.values():
        for number in range(_SEEDS_PER_OP):
            Path(folder, f"{op.name}-{number}").write_bytes(generate.request(random, op, tries=300) or b"")
    for number in range(_SEED_STREAMS):
        Path(folder, f"stream-{number}").write_bytes(pipelines.stream(random))


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    assert gradwire_server.kernels.KERNELS.keys() == gradwire_protos.ops.OPS.keys()
    runs = next((int(flag.removeprefix("-runs=")) for flag in sys.argv if flag.startswith("-runs=")), 0)
    keeps_going = bool(os.environ.get("FUZZ_KEEP_GOING"))
    corpus = tempfile.TemporaryDirectory(prefix="gradwire-fuzz-")

    def test_one(data):
        try:
            oracles.check(data)
        except Exception as error:
            if not keeps_going:
                raise
            oracles.outcomes["bug"] += 1
            _report_once(data, error)
        # libFuzzer ends the process without running Python's exit handlers.
        if oracles.outcomes.total() == runs:
            for title, counts in (("Inputs:", oracles.outcomes), ("Answered within them:", oracles.reached)):
                print(title, *(f"{count} {name}" for name, count in counts.most_common()), sep="\n", flush=True)
            corpus.cleanup()

    arguments = [sys.argv[0], "-max_len=8192", "-len_control=0", "-timeout=60", "-rss_limit_mb=4096", *sys.argv[1:]]
    if all(argument.startswith("-") for argument in sys.argv[1:]):
        _write_seeds(corpus.name)
        arguments += ["-reload=0", corpus.name]
    # Otherwise each full collection would walk all that torch has imported.
    gc.freeze()
    atheris.Setup(arguments, test_one, custom_mutator=lambda *given: mutate.mutate(*given, atheris.Mutate))
    atheris.Fuzz()


main()
