"""The real server on the stand-in. Run as `python -m tests.standin.server FLAGS`, in the environment of a `StandIn`.

With right answers, it logs each call's ops as a line of JSON. On SIGRTMIN it gives its cached memory back;
Triton's compiler takes the users' signals for itself.
"""

import json
import os
import signal
import sys

from gradwire_server import cli

os.environ.update(cli.ENVIRONMENT)

import torch

from gradwire_server import devices
from gradwire_server.kernels import cuda
from gradwire_server.kernels.cuda import (
    triton_long_middles,
    triton_multiply,
    triton_short_middles,
    triton_sums,
    triton_window_middles,
)
from gradwire_server.kernels.plain import window_middles
from gradwire_server.serving import computing
from gradwire_server.serving.tiny_calls import TinyCall
from gradwire_server.sparse import totals
from tests.standin import dry, shadow

# The stub of cuDNN has no engines, so torch's own convolutions run.
torch.backends.cudnn.enabled = False


def shadowed(function):
    def run(*arguments):
        with shadow.Shadow() as mode:
            try:
                return function(*arguments)
            finally:
                print(json.dumps({"ops": mode.ops}), file=sys.stderr, flush=True)

    return run


def answer_triton_kernels():
    twins = {
        triton_short_middles: cuda.PLAIN.find_middles,
        triton_long_middles: cuda.PLAIN.find_middles,
        triton_window_middles: window_middles.by_groups,
        triton_multiply: cuda.PLAIN.multiply,
        triton_sums: totals.add_runs,
    }
    for module, plain in twins.items():
        module.run = shadow.answered_by(plain, module.run)


def give_right_answers():
    answer_triton_kernels()
    computing.compute, devices.open_device = shadowed(computing.compute), shadowed(devices.open_device)
    TinyCall.answer = shadowed(TinyCall.answer)


def release_memory(*signal_and_frame):
    torch.cuda.empty_cache()
    print("released", flush=True)


if __name__ == "__main__":
    (dry.believe_every_check if "STANDIN_DRY" in os.environ else give_right_answers)()
    signal.signal(signal.SIGRTMIN, release_memory)
    cli.main()
