"""A loop of any length works in bounded memory, on both sides."""

import json

from tests.serving.helpers import run_python
from tests.support import needs

DESCENT = """
import json, sys
import numpy as np, psutil
import gradwire

def resident():
    return [psutil.Process(pid).memory_info().rss for pid in (None, int(sys.argv[2]))]

with gradwire.connect(sys.argv[1]) as remote:
    w, target = remote.put((np.zeros(8), np.arange(8.0)))
    step_down = remote.value_and_grad(lambda w: ((w - target) ** 2).sum())
    early = [0, 0]
    for step in range(100_000):
        loss, slope = step_down(w)
        w -= slope / (step + 4)
        if step % 50 == 0:
            float(loss)
        if step % 500 == 0 and step < 30_000:
            early = list(map(max, early, resident()))
    growth = [late - before for late, before in zip(resident(), early)]
    print(json.dumps([w.tolist(), growth, remote.stats().checkpoints, "torch" in sys.modules]))
"""

BATCHES = """
import json, sys
import numpy as np, psutil
import gradwire
from tests.support.open_files import bytes_and_descriptors

def held():
    return psutil.Process().memory_info().rss, bytes_and_descriptors()[0]

with gradwire.connect(sys.argv[1]) as remote:
    total, before, peaks = remote.put(np.zeros(4)), held(), [0, 0]
    for step in range(400):
        total += remote.sum(remote.put(np.full((1 << 17, 4), 1.0 * step)), 0)
        peaks = [max(peak, now - then) for peak, now, then in zip(peaks, held(), before)]
    print(json.dumps([total.tolist(), peaks]))
"""


def test_neither_side_grows_over_100_000_steps(start_server):
    server = start_server()
    run = run_python("-c", DESCENT, server.address, server.process.pid)
    assert run.returncode == 0, run.stderr
    w, growth, checkpoints, has_torch = json.loads(run.stdout)
    assert max(abs(found - expected) for expected, found in enumerate(w)) < 1e-6
    # The history of the last 70,000 steps alone would be over 40 MB.
    assert max(growth) < 12 << 20
    assert checkpoints > 3 and not has_torch


def test_batches_leave_memory_and_disk_with_the_history_behind_a_checkpoint(server):
    needs.linux()
    run = run_python("-c", BATCHES, server.address)
    assert run.returncode == 0, run.stderr
    total, (memory, files) = json.loads(run.stdout)
    assert total == [(1 << 17) * sum(range(400))] * 4
    # The batches come to 1.6 GiB.
    assert memory < 100 << 20 and files < 400 << 20
