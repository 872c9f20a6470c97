"""Runs a plan as a server would, and gives what was reserved for it beside the most that it held."""

import ctypes
import os
import warnings

import torch

from gradwire_protos.ir.planning import plan
from gradwire_server import devices
from gradwire_server.engine import executor, flush, transfer
from gradwire_server.engine.compiler import compile_plan
from gradwire_server.memory import heap
from gradwire_server.solvers import helper_processes
from tests.memory.programs import upload
from tests.support.servers import DEVICE, peak_resident_bytes, reset_peak_resident_bytes

_M_MMAP_THRESHOLD = -3
FLOOR = 2 << 20


def is_tight(run):
    return run["predicted"] <= 2 * run["measured"] + FLOOR


def prepare_process():
    if DEVICE == "cpu":
        # Large blocks are then mapped on their own, so that resident memory follows what is alive.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 64 << 10)
    else:
        # The host's memory is not measured, and page faults would take most of the time.
        heap.reuse_freed_memory()
    warnings.simplefilter("ignore")
    devices.open_device(DEVICE)
    torch.autograd.set_multithreading_enabled(False)
    # The process that sets a solver up is not measured here, so it is not counted. `tests/solvers` does both.
    run = helper_processes.run
    helper_processes.run = lambda call, job, grow_to: run(call, job, lambda nbytes: None)


class Budget:
    reserved = 0

    def reserve(self, nbytes):
        self.reserved += nbytes

    def check(self): ...

    def reserve_beside_gpu(self, nbytes): ...

    def recall(self, key): ...

    def remember(self, key, set_up): ...


def _peak():
    """Since it was last asked."""
    if DEVICE != "cpu":
        peak = torch.cuda.max_memory_allocated(DEVICE)
        torch.cuda.reset_peak_memory_stats(DEVICE)
        return peak
    peak = peak_resident_bytes(os.getpid())
    reset_peak_resident_bytes(os.getpid())
    return peak


def _start_afresh():
    """The temporaries that made the operands are not the program's, but would stay resident in holes of the heap."""
    if DEVICE == "cpu":
        heap.trim()
    _peak()


def predicted_and_measured(program, specs, data, *, donates=False):
    """With `donates`, it is a flush that gives up all its inputs, which are stored values."""
    checked, device, budget = plan(program, specs), torch.device(DEVICE), Budget()
    routine = compile_plan(checked)
    footprint = routine.footprint(frozenset(range(len(specs)) if donates else ()))
    _start_afresh()
    idle = _peak()
    uploads = [upload(spec, data) for spec in specs]
    _start_afresh()
    inputs = [transfer.load(tensor, device) for tensor in uploads]
    if donates:
        del uploads
        inputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
        _start_afresh()
        if failures := flush.run(routine, inputs, range(len(checked.outputs)), budget, device, footprint).failures:
            raise failures[0][0]
    else:
        outputs = executor.execute(routine, inputs.copy(), budget, device)
        [transfer.unload(value, spec, inputs, specs) for value, spec in zip(outputs, checked.outputs, strict=True)]
    return footprint.device + budget.reserved, _peak() - idle
