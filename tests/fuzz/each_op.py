"""Serves random valid requests for every op, unmutated. Its arguments are how many, and optionally which ops."""

import sys
import traceback
import warnings
from random import Random

import torch

from gradwire_protos.ops import OPS
from tests.fuzz import generate, oracles

# An op whose data must be consistent, as CSR's parts must, gets this many times as many tries to be answered once.
_PATIENCE = 100


def faults_of(op, count):
    random, before = Random(op.name), oracles.outcomes["answered"]
    for tried in range(_PATIENCE * count):
        if tried >= count and oracles.outcomes["answered"] > before:
            return
        try:
            if data := generate.request(random, op, tries=300):
                oracles.check(data)
        except Exception:
            yield f"{op.name}: {traceback.format_exc(limit=-2)}input: {data.hex()}"
            return
    if oracles.outcomes["answered"] == before:
        yield f"{op.name}: no request reached its kernel; give tests/fuzz/generate.py a hint"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    faults = [fault for name in sys.argv[2:] or OPS for fault in faults_of(OPS[name], int(sys.argv[1]))]
    sys.exit("\n\n".join(faults) or None)
