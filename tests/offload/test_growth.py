"""Memory, measured in processes of their own."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tests.support import needs
from tests.support.servers import ROOT, peak_resident_bytes

PRELUDE = """
import json, os, sys, psutil, torch, gradwire
from tests.support.servers import peak_resident_bytes
torch.set_num_threads(1)
remote = gradwire.connect(sys.argv[1])
remote.neg(torch.ones(1))
resident = lambda pid=None: psutil.Process(pid).memory_info().rss
peak = lambda: peak_resident_bytes(os.getpid())
"""


def run_client(server, script):
    """The value of `report` after the script."""
    source = PRELUDE + textwrap.dedent(script) + "print(json.dumps(report))"
    command = [sys.executable, "-c", source, server.address, str(server.process.pid)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_ten_thousand_steps_leave_only_the_pins(start_server):
    script = """
        matrix, x = remote.pin(torch.eye(512).to_sparse_csr()), torch.randn(512, 8, requires_grad=True)
        fused = remote.fuse(lambda x: remote.tanh(matrix @ x).sum())
        def train(steps):
            for step in range(steps):
                loss = fused(x) if step % 4 < 2 else remote.norm(x)
                if step % 2:
                    loss.backward()
            return [resident(), resident(int(sys.argv[2]))]
        before, after = train(500), train(10_000)
        report = [after[0] - before[0], after[1] - before[1], remote.info().cache_entries]
    """
    client_growth, server_growth, entries = run_client(start_server(), script)
    # Each step handles 16 KiB tensors, and even 400 bytes left behind by each would show.
    assert max(client_growth, server_growth) < 4e6
    assert entries == 1


def test_a_million_row_product_and_both_gradients_take_under_2_gb(start_server):
    needs.free_memory(4)
    script = """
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
    assert run_client(server, script) < 2e9
    assert peak_resident_bytes(server.process.pid) < 2e9


def test_a_tensor_of_2_5_gib_goes_out_and_comes_back_without_spare_copies(start_server):
    needs.free_memory(12)
    script = """
        import numpy
        idle = resident()
        x = torch.from_numpy(numpy.arange(5 << 27, dtype=numpy.int32))
        negated = remote.neg(x)
        report = (peak() - idle) / (x.nbytes + negated.nbytes)
        assert not negated.add_(x).count_nonzero()
    """
    assert run_client(start_server("--memory-limit", "6GiB"), script) < 1.15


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
