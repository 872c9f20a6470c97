"""Memory, measured in processes of their own."""

import json
import signal
import textwrap

import numpy as np
import pytest

from tests.serving.helpers import run_python, script
from tests.support import allocated, needs
from tests.support.servers import peak_resident_bytes

PRELUDE = """
import json, os, sys, psutil, torch, gradwire
from tests.support.servers import peak_resident_bytes
torch.set_num_threads(1)
remote = gradwire.connect(sys.argv[1])
remote.neg(torch.ones(1))
resident = lambda: psutil.Process().memory_info().rss
peak = lambda: peak_resident_bytes(os.getpid())
"""


def run_client(server, program):
    """The value of `report` after the program."""
    done = run_python("-c", PRELUDE + textwrap.dedent(program) + "print(json.dumps(report))", server.address)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


TRAINING = (
    """
import signal
from tests.support.allocated import allocated_bytes
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
"""
    + PRELUDE
    + """
matrix, x = remote.pin(torch.eye(512).to_sparse_csr()), torch.randn(512, 8, requires_grad=True)
fused = remote.fuse(lambda x: remote.tanh(matrix @ x).sum())
for steps in (200, 1_000):
    for step in range(steps):
        loss = fused(x) if step % 4 < 2 else remote.norm(x)
        if step % 2:
            loss.backward()
    del loss
    print(remote.info().cache_entries, allocated_bytes())
    signal.sigwait([signal.SIGUSR1])
"""
)


@pytest.mark.slow
@pytest.mark.skipif(not allocated.is_measurable(), reason="needs glibc 2.33")
def test_training_leaves_only_the_pins(start_server):
    server, readings = start_server(launcher=("-m", allocated.__name__), env=allocated.ENVIRONMENT), []
    with script(TRAINING, server.address, **allocated.ENVIRONMENT) as client:
        for _ in range(2):
            entries, in_client = map(int, client.stdout.readline().split())
            server.process.send_signal(signal.SIGUSR1)
            readings.append((in_client, int(server.process.stdout.readline())))
            assert entries == 1
            client.send_signal(signal.SIGUSR1)
    # Each step handles 16 KiB tensors, and even 400 bytes left behind by each would show.
    assert np.diff(readings, axis=0).max() < 400 * 1_000


@pytest.mark.slow
def test_a_million_row_product_and_both_gradients_take_under_2_gb(start_server):
    needs.free_memory(4)
    program = """
        import scipy.sparse
        n = 10**6
        indices, values = torch.randint(n, (2, n)), torch.randn(n)
        a, b = torch.sparse_coo_tensor(indices, values, (n, n)).requires_grad_(), torch.randn(n, 16, requires_grad=True)
        cotangent = torch.randn(n, 16)
        product = remote.sparse.mm(a, b)
        product.backward(cotangent)
        report = peak()
        reference = scipy.sparse.coo_array((values.numpy(), tuple(indices.numpy())), shape=(n, n))
        close = lambda x, expected: torch.testing.assert_close(x, torch.as_tensor(expected), atol=1e-4, rtol=1e-4)
        close(product, reference @ b.detach().numpy())
        close(b.grad, reference.T @ cotangent.numpy())
        rows, columns = a.detach().coalesce().indices()
        close(a.grad.values(), (cotangent[rows] * b[columns]).sum(1))
    """
    server = start_server(fresh=True)
    assert run_client(server, program) < 2e9
    assert peak_resident_bytes(server.process.pid) < 2e9


@pytest.mark.slow
def test_a_tensor_of_over_2_gib_goes_out_and_comes_back_without_spare_copies(start_server):
    needs.free_memory(6)
    program = """
        # Each row starts one value after the last, so the operand takes no memory unless somebody copies it.
        x = torch.arange((1 << 20) + 512, dtype=torch.int32).unfold(0, 1 << 20, 1)
        idle = resident()
        negated = remote.neg(x)
        report = (peak() - idle) / negated.nbytes
        assert negated.nbytes > 2 << 30 and all(torch.equal(-row, found) for row, found in zip(x, negated, strict=True))
    """
    assert run_client(start_server("--memory-limit", "6GiB"), program) < 1.15


@pytest.mark.parametrize("nbytes", [(4 << 20) - 1, 4 << 20, (4 << 20) + 1])
def test_sizes_round_the_message_limit(remote, nbytes):
    x = np.random.default_rng(0).integers(-100, 100, nbytes, np.int8)
    np.testing.assert_array_equal(remote.neg(x), -x)


def test_intermediates_are_freed_once_nothing_needs_them(start_server):
    needs.linux()
    server, x = start_server("--memory-limit", "128MiB", fresh=True), np.zeros(1 << 20)

    def add_up(x):
        for _ in range(100):
            x = x + 1
        return x

    with server.connect() as client:
        client.fuse(add_up)(x[:1])
        idle = server.resident_bytes()
        assert set(client.fuse(add_up)(x).tolist()) == {100}
    assert peak_resident_bytes(server.process.pid) - idle < 16 * x.nbytes
