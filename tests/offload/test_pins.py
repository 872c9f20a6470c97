import gc
import warnings

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from gradwire import Coo, Csr, InvalidArgument
from tests.serving.helpers import run_python
from tests.support.servers import wait_until

MATRIX = np.array([[0.0, 2, 0], [3, 0, -4]])


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        scipy.sparse.csr_array,
        scipy.sparse.coo_matrix,
        torch.tensor,
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: torch.tensor(x).to_sparse_csr(),
        lambda x: torch.tensor(x, dtype=torch.bfloat16),
        lambda x: Coo(np.stack(x.nonzero()), x[x.nonzero()]),
    ],
)
def test_a_pin_counts_as_what_was_pinned(client, make):
    x = make(MATRIX)
    pin = client.pin(x)
    result, expected = client.neg(pin), client.neg(x)
    assert (type(result), getattr(result, "layout", None)) == (type(expected), getattr(expected, "layout", None))
    assert (pin.shape, pin.ndim, pin.dtype) == ((2, 3), 2, x.dtype)
    assert client.to_dense(result).tolist() == (-MATRIX).tolist()


def test_a_pin_is_a_snapshot_even_when_it_is_sent_again(own_server, client):
    dense, sparse = torch.tensor(MATRIX), scipy.sparse.csr_array(MATRIX)
    pins = client.pin(dense), client.pin(sparse)
    dense.zero_()
    sparse.data[:], sparse.indices[:] = 0, 0
    own_server.restart()
    assert client.add(*pins).tolist() == (2 * MATRIX).tolist()
    assert client.info().cache_entries == 2


@pytest.mark.parametrize("make", [lambda v: v, lambda v: Coo([[0, 1]], v), lambda v: v.to_sparse()])
def test_a_trainable_tensor_cannot_be_pinned(client, make):
    with pytest.raises(InvalidArgument, match=r"\.detach\(\)"):
        client.pin(make(torch.ones(2, requires_grad=True)))


def test_release_collection_and_close_each_free_the_entry(own_server, client):
    other = own_server.connect()
    released, collected, closed = client.pin(MATRIX), client.pin(MATRIX), other.pin(MATRIX)
    assert own_server.metric("gradwire_cache_entries") == 3
    released.release()
    assert own_server.metric("gradwire_cache_entries") == 2
    with pytest.raises(InvalidArgument, match="released"):
        client.neg(released)
    del collected
    wait_until(lambda: own_server.metric("gradwire_cache_entries") == 1)
    other.close()
    assert own_server.metric("gradwire_cache_entries") == 0
    assert client.neg(closed).tolist() == (-MATRIX).tolist()


def test_backward_outlives_the_release_of_its_pin(own_server):
    with own_server.connect() as client:
        before = client.info().cache_entries
        pin, x = client.pin(MATRIX), torch.ones(2, 3, dtype=torch.float64, requires_grad=True)
        product = client.mul(pin, x)
        pin.release()
        product.sum().backward()
        assert x.grad.tolist() == MATRIX.tolist()
        assert client.info().cache_entries == before


def test_a_pin_larger_than_the_cache_works_with_one_warning(start_server):
    with start_server("--cache-limit", "64KiB").connect() as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pin = client.pin(np.ones(100_000))
        assert [client.sum(pin) for _ in range(3)] == [100_000] * 3
        assert ["--cache-limit" in str(warning.message) for warning in caught] == [True]


def test_the_least_recently_used_goes_first_and_idle_entries_expire(start_server):
    server = start_server("--cache-limit", "2MB", "--cache-idle", "4", "--metrics-listen", "127.0.0.1:0")
    with server.connect() as client:
        first, second = client.pin(np.full(100_000, 1.0)), client.pin(np.full(100_000, 2.0))
        client.sum(first)
        third = client.pin(np.full(100_000, 3.0))
        assert (client.sum(first), client.sum(third)) == (1e5, 3e5)
        assert server.metric("gradwire_cache_misses_total") == 0
        assert client.sum(second) == 2e5
        assert server.metric("gradwire_cache_misses_total") == 1
        assert client.info().cache_bytes <= 2e6
        wait_until(lambda: client.info().cache_entries == 0)
        assert client.sum(first) == 1e5


def test_what_forward_kept_is_freed_with_the_graph(own_server):
    with own_server.connect() as client:
        before = client.info().cache_entries
        x = torch.rand(10_000, requires_grad=True)
        gc.disable()
        try:
            for call in (client.sqrt, client.fuse(lambda x: client.sqrt(x) + 1)):
                dropped, finished = call(x), call(x).sum()
                assert client.info().cache_entries == before + 2
                finished.backward(retain_graph=True)
                del dropped
                assert client.info().cache_entries == before + 1
                finished.backward()
                assert client.info().cache_entries == before
            _, pullback = client.vjp(client.sqrt, np.ones(10_000))
            assert client.info().cache_entries == before + 1
            del pullback
            assert client.info().cache_entries == before
        finally:
            gc.enable()


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize("fused", [False, True])
def test_weights_on_pinned_indices_keep_the_users_order_and_duplicates(client, layout, fused):
    rows, columns = torch.tensor([0, 0, 0, 2]), torch.tensor([2, 1, 2, 0])
    index = [torch.stack([rows, columns])] if layout == "coo" else [torch.tensor([0, 3, 3, 4]), columns]
    pins = [client.pin(part) for part in index]

    def canonical_squares(weights):
        return client.sparse.values(client.pow((Coo if layout == "coo" else Csr)(*pins, weights, (3, 3)), 2))

    weights = torch.tensor([1.0, 2, 3, 5], dtype=torch.float64, requires_grad=True)
    function = client.fuse(canonical_squares) if fused else canonical_squares
    function(weights).backward(torch.tensor([1.0, 10, 100], dtype=torch.float64))
    assert function(weights).tolist() == [4, 16, 25]
    assert weights.grad.tolist() == [80, 4, 80, 1000]
    assert torch.autograd.gradgradcheck(function, weights)


def test_pinned_indices_serve_several_shapes_and_are_checked_for_each(client):
    indices, ones = client.pin(np.array([[0, 1], [2, 0]])), np.ones(2)
    assert client.to_dense(Coo(indices, ones)).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert client.to_dense(Coo(indices, ones, (2, 4))).tolist() == [[0, 0, 1, 0], [1, 0, 0, 0]]
    with pytest.raises(InvalidArgument, match="holds 2 at entry 0, out of range"):
        client.to_dense(Coo(indices, ones, (2, 2)))


def test_indices_computed_on_the_server_are_checked_there(client):
    build = client.fuse(lambda indices: client.to_dense(Coo(indices + 1, np.ones(2), (3,))))
    assert build(np.array([[1, 0]])).tolist() == [0, 1, 1]
    with pytest.raises(InvalidArgument, match="holds 3 at entry 0, out of range"):
        build(np.array([[2, 0]]))


def test_a_pin_has_operators_but_no_local_data(client):
    pin = client.pin(MATRIX)
    assert (np.ones((1, 2)) @ pin).tolist() == [[3, 2, -4]]
    assert (torch.ones(3) * pin).tolist()[1] == pin[1].tolist() == [3, 0, -4]
    for use in (np.asarray, np.exp, torch.exp):
        with pytest.raises(gradwire.InvalidArgument, match="a pin lives on the server"):
            use(pin)


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_container_of_pins_goes_dense_in_the_library_that_was_pinned(remote, make):
    found = Coo(remote.pin(make([[2, 0]])), remote.pin(make([5.0, 7]))).to_dense()
    assert (type(found), found.tolist()) == (type(make([0])), [7, 0, 5])


def test_a_pin_that_large_calls_keep_evicting_warns_once_and_names_the_limit(start_server):
    server = start_server("--memory-limit", "64MiB", "--cache-limit", "48MiB")
    with server.connect() as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pin = client.pin(np.ones(5 << 20))
        for _ in range(5):
            assert client.sum(np.ones(4 << 20)) == 4 << 20
            assert client.sum(pin) == 5 << 20
        assert ["--memory-limit of 64 MiB" in str(warning.message) for warning in caught] == [True]


def test_a_script_that_ends_without_close_leaves_nothing_behind(own_server, client):
    script = "import sys, gradwire, numpy as np; r = gradwire.connect(sys.argv[1]); "
    script += "held = r.pin(np.ones(9)), r.put(np.ones(9)) + 1; r.sync(); print(r.info().cache_entries)"
    before = client.info().cache_entries
    run = run_python("-c", script, own_server.address)
    assert (run.stdout, run.stderr) == (f"{before + 2}\n", "")
    assert client.info().cache_entries == before
