"""What a job costs grows no faster than the job, in its steps, its values and its views."""

import json
import multiprocessing
import random

import numpy as np
import pytest
import torch

import gradwire
from tests.serving.helpers import run_python
from tests.support import needs

pytestmark = pytest.mark.usefixtures("no_checkpoints")


def reshaping(a):
    a = a.reshape(-1)
    a += 1
    return a.reshape(4, -1)


def shrinking(a):
    a = a[:, 1:]
    a += 1
    return a


def turning(a):
    a = a.T[::-1][None][0]
    a[0] += 1
    return a


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("step", [reshaping, shrinking, turning])
def test_ten_times_the_views_of_views_send_ten_times_the_bytes(own_server, step, order):
    def bytes_for(count):
        local = np.arange(4 * 500.0).reshape(4, 500).copy(order)
        with own_server.connect() as client:
            base = client.put(local)
            client.sync()
            before, found, expected = client.stats().bytes_sent, base, local
            for _ in range(count):
                found, expected = step(found), step(expected)
            assert (found.tolist(), base.tolist()) == (expected.tolist(), local.tolist())
            return client.stats().bytes_sent - before

    assert bytes_for(400) < 12 * bytes_for(40)


@pytest.mark.parametrize("seed", range(12))
def test_a_long_chain_of_views_shares_memory_as_numpys_does(client, seed):
    rng = random.Random(seed)
    local = np.arange(24 * 60.0).reshape(4, 6, 60)
    local = [local, np.asfortranarray(local), local[:, ::-1, ::2]][seed % 3]
    found, expected = [client.put(local)], [local]
    for number in range(60):
        shape = expected[-1].shape
        axis, rows = rng.randrange(len(shape)), rng.choice([n for n in range(1, 7) if expected[-1].size % n == 0])
        part = rng.choice([slice(None, None, -1), slice(int(shape[axis] > 3), None)])
        order = rng.sample(range(len(shape)), len(shape))
        view = rng.choice(
            [
                lambda a: a[(*[slice(None)] * axis, part)],  # noqa: B023
                lambda a: a.transpose(order),  # noqa: B023
                lambda a: a[..., None] if a.ndim < 4 else a[..., 0] if a.shape[-1] == 1 else a[...],
                lambda a: a.reshape(rows, -1),  # noqa: B023
            ][: 4 if number % 10 == 9 else 3]
        )
        for chain in (found, expected):
            chain.append(view(chain[-1]))
            chain[-1][0] += number
    assert [x.tolist() for x in client.get(found)] == [x.tolist() for x in expected]


@pytest.mark.slow
@pytest.mark.parametrize(("stack", "make"), [(np.stack, np.ones), (torch.stack, torch.ones)])
def test_more_kept_values_than_a_program_can_name_are_stacked_and_read(client, stack, make):
    x = client.put(make(()))
    losses = [x * step for step in range(10_500)]
    assert stack(losses).tolist() == [float(each) for each in client.get(losses)] == list(range(10_500))


def test_an_op_that_no_flush_could_carry_is_refused_at_its_line(client):
    parts = [client.put(np.ones(())) for _ in range(10_500)]
    with pytest.raises(gradwire.LimitExceeded, match="limit"):
        client.value_and_grad(lambda parts: np.stack(parts).sum())(parts)
    assert (parts[0] + parts[-1]).item() == 2


FILES = """
import json, resource, sys, time
import numpy as np
import gradwire
from gradwire.runtime import checkpoints, spill
from tests.support.open_files import bytes_and_descriptors

# Every size is a sixteenth of the real one.
spill._SPILLED_FROM_BYTES, spill._FILE_BYTES, checkpoints._SPILLED_BYTES = 16 << 10, 4 << 20, 8 << 20
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

count, nbytes, period = map(int, sys.argv[2:])
with gradwire.connect(sys.argv[1]) as remote:
    total, kept = remote.put(np.zeros(())), []
    for step in range(count):
        batch = remote.put(np.full(nbytes // 8, 1.0 * step))
        total += batch[0]
        remote.get_async(total)
        kept += [batch] * (step % period == 0)
    assert float(total) == sum(range(count))
    deadline = time.monotonic() + 20
    while bytes_and_descriptors()[0] > 2 * len(kept) * nbytes + (24 << 20) and time.monotonic() < deadline:
        time.sleep(0.1)
    held = bytes_and_descriptors()
    assert [remote.get(batch)[-1] for batch in kept] == list(range(0, count, period))
    print(json.dumps(held))
"""


def files_after(server, count, nbytes, period):
    needs.linux()
    run = run_python("-c", FILES, server.address, count, nbytes, period)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.slow
def test_disk_follows_what_is_live_when_few_batches_are_kept(server):
    """The batches come to 125 MiB, and those that are kept to 2.5."""
    assert files_after(server, 2000, 64 << 10, 50)[0] < 30 << 20


@pytest.mark.slow
def test_many_values_of_over_half_a_file_take_few_descriptors(server):
    assert files_after(server, 250, 33 << 16, 1)[1] < 32


def _leave_values(client, pipe):
    global _kept
    _kept = client.put(np.ones(10)) * 2, client.pin(np.ones(3))
    client.sync()
    pipe.send(client.info().cache_entries)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_ends_frees_its_own_values_and_no_others(start_server, method):
    with start_server().connect() as client:
        ours, context = client.put(np.ones(2)) + 1, multiprocessing.get_context(method)
        client.sync()
        reader, writer = context.Pipe(False)
        child = context.Process(target=_leave_values, args=(client, writer))
        child.start()
        child.join(120)
        assert (child.exitcode, reader.recv(), client.info().cache_entries) == (0, 3, 1)
        assert (ours.tolist(), client.stats().replays) == ([2, 2], 0)
