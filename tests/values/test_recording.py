"""`put`, `get`, `sync` and `stats`: what is recorded, when it is sent, and when it is freed."""

import collections
import copy
import inspect
import linecache
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from gradwire import Array, Coo, Csr, InvalidArgument, LimitExceeded, NotConverged
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("no_checkpoints")
MATRIX = np.array([[0.0, 2, 0], [3, 0, -4]])


def this_line():
    return inspect.currentframe().f_back.f_lineno


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        scipy.sparse.csr_array,
        scipy.sparse.csc_matrix,
        scipy.sparse.coo_array,
        lambda x: Coo([[1, 0, 1, 1], [2, 1, 0, 2]], np.array([-1.0, 2, 3, -3])),
        lambda x: Csr([0, 1, 3], [1, 2, 0], np.array([2.0, -4, 3]), (2, 3)),
    ],
)
def test_get_gives_the_type_that_was_put(client, make):
    given = make(MATRIX)
    x = client.put(given)
    assert (type(x), x.shape, x.dtype) == (Array, (2, 3), np.float64)
    for found, expected in zip(client.get((x, client.neg(x))), (MATRIX, -MATRIX), strict=True):
        assert type(found) is type(given)
        assert client.to_dense(found).tolist() == expected.tolist()


def test_containers_are_mapped_and_read_in_one_round_trip(relay, relayed):
    pair = collections.namedtuple("pair", "first second")
    tree = relayed.put({"a": [MATRIX, 2], "b": pair(np.arange(3), "text")})
    traffic = relay.count()
    found = relayed.get({"a": [tree["a"][0] * 2, 2], "b": tree["b"]._replace(first=tree["b"].first + 1)})
    assert (found["a"][0].tolist(), found["a"][1]) == ((2 * MATRIX).tolist(), 2)
    assert (found["b"].first.tolist(), found["b"].second) == ([1, 2, 3], "text")
    assert traffic.round_trips == 1


def test_put_and_a_local_operand_are_snapshots(client):
    local, other = np.ones(3), np.ones(3)
    x = client.put(local)
    total = x + other
    other[:] = 10
    total = total + other
    local[:] = other[:] = 0
    x += 1
    assert (total.tolist(), x.tolist(), local.tolist()) == ([12] * 3, [2] * 3, [0] * 3)
    client.get(x)[:] = 0
    assert x.tolist() == [2] * 3


def test_only_reading_costs_a_round_trip_and_only_the_answer_comes_back(relay, relayed):
    x, psf = relayed.put(np.ones((500, 500))), np.full(500, 0.5)
    relayed.sync()
    before, traffic = relayed.stats(), relay.count()
    for _ in range(100):
        x = relayed.fft.irfft(relayed.fft.rfft(x * psf)) * 2
    assert traffic.round_trips == 0
    assert float(x.sum()) == pytest.approx(250_000)
    assert traffic.round_trips == 1
    assert traffic.received < 1_000
    after = relayed.stats()
    assert after.round_trips - before["round_trips"] == 1
    assert 0 < traffic.sent - (after.bytes_sent - before.bytes_sent) < 1_000
    assert 0 < traffic.received - (after.bytes_received - before.bytes_received) < 1_000


def test_a_long_recording_is_sent_on_by_itself(client):
    x = client.put(np.zeros(2))
    for step in range(12_000):
        x = x + step
    assert 2 <= client.stats().round_trips <= 8
    assert x.tolist() == [sum(range(12_000))] * 2


def test_a_value_is_freed_once_it_cannot_be_reached(own_server, client):
    x = client.put(np.ones(200_000))
    kept, view = x * 2, (x * 3)[:5]
    (x * 4).sum()
    client.sync()
    assert client.info().cache_entries == 3
    del x, kept
    wait_until(lambda: own_server.metric("gradwire_cache_entries") == 1)
    assert view.tolist() == [3] * 5
    client.close()
    assert own_server.metric("gradwire_cache_entries") == 0


def test_a_shape_error_is_raised_at_once_and_leaves_the_recording_whole(client):
    x = client.put(MATRIX) * 2
    with pytest.raises(InvalidArgument, match="a has 3 columns but b has 2 rows"):
        client.matmul(x, x)
    assert x.tolist() == (2 * MATRIX).tolist()


def test_an_error_in_the_data_names_its_line_and_spares_other_values(client):
    x = client.put(np.arange(3.0))
    bad, line = client.index_select(x, 0, np.array([7])), this_line()
    worse, good = bad + 1, x + 1
    assert good.tolist() == [1, 2, 3]
    for value in (bad, worse, worse * good[:1]):
        with pytest.raises(InvalidArgument, match=rf'index_select: index holds 7.*test_recording.py", line {line}$'):
            client.get(value)
    assert (good * 2).tolist() == [2, 4, 6]
    client.sync()


def test_an_error_from_a_notebooks_cell_quotes_its_line(client, tmp_path, monkeypatch):
    name, cell, names = str(tmp_path / "123.py"), "y = x + 1\nbad = y[far]\n", {}
    # This is how IPython makes a cell's text known.
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
    exec(compile(cell, name, "exec"), client.put({"x": np.arange(3.0), "far": np.array([7])}), names)
    with pytest.raises(InvalidArgument, match=r"line 2 \(`bad = y\[far\]`\)$"):
        client.get(names["bad"])


def test_sync_raises_the_first_error_once(client):
    chain = client.put(scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(200, 200)))
    held = client.sparse.cg(chain, np.ones(200), maxiter=3), client.index_select(chain @ np.ones(200), 0, [200])
    with pytest.raises(NotConverged, match="sparse.cg.*test_recording.py") as raised:
        client.sync()
    assert raised.value.iterations == 3 and raised.value.residual > 1e-6
    client.sync()
    with pytest.raises(InvalidArgument, match="holds 200"):
        client.get(held[1])


def test_live_values_that_cannot_fit_are_refused_and_the_others_stay_readable(start_server):
    with start_server("--memory-limit", "64MiB", "--cache-limit", "10MiB").connect() as client:
        x = client.put(np.ones(1 << 18))
        held = [x + 1, x + 2]
        client.sync()
        too_many = [x + step for step in range(4)]
        with pytest.raises(LimitExceeded, match=r"1\d(\.\d+)? MiB.*10 MiB"):
            client.sync()
        assert float(held[1].sum()) == 3 << 18
        del too_many[1:]
        client.sync()
        assert float(too_many[0].sum()) == 1 << 18
        assert client.stats().replays == 0


def test_a_sparse_result_of_unknown_size_can_be_used_and_counted(client):
    a = scipy.sparse.random_array((30, 30), density=0.1, rng=0, format="csr")
    x = client.put(a)
    square = client.sparse.mm(x, x)
    np.testing.assert_allclose(client.get(client.sparse.values(square)), (a @ a).sorted_indices().data)
    np.testing.assert_allclose(client.get(client.sparse.mm(square, x)).toarray(), (a @ a @ a).toarray())


def test_pins_and_containers_mix_with_arrays(relay, relayed):
    pin, x = relayed.pin(np.ones((300, 300))), relayed.put(np.ones(300))
    traffic = relay.count()
    for _ in range(3):
        x = pin @ x / 300
        assert (type(x), float(x.sum())) == (Array, 300)
    assert traffic.sent < 10_000
    assert type(pin.sum()) is np.ndarray
    assert relayed.to_dense(Coo([[2, 0, 2]], x[:3])).tolist() == [1, 0, 2]


def test_a_trainable_local_tensor_is_refused_beside_an_array(client):
    with pytest.raises(InvalidArgument, match="would get no gradient"):
        client.mul(client.put(np.ones(2)), torch.ones(2, requires_grad=True))


def test_values_of_two_clients_do_not_mix(own_server, client):
    with own_server.connect() as other, pytest.raises(InvalidArgument, match="two clients"):
        client.put(np.ones(2)) + other.put(np.ones(2))


def test_copies_and_pickles_are_values_of_their_own(client):
    x = client.put(np.arange(3.0)) * 2
    copies = [copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), pickle.loads(pickle.dumps(x))]
    x += 100
    assert sum(copies).tolist() == [0, 8, 16]
    assert pickle.loads(pickle.dumps(client)).add(x, copies[2]).tolist() == [100, 104, 108]


def test_threads_share_a_client(client):
    shared = client.put(np.arange(4.0)) * 2

    def work(number):
        x = client.put(np.zeros(4))
        for step in range(1, 60):
            x[1:] += shared[1:] * number
            if step % 7 == 0:
                assert x.tolist() == [0, *(2 * step * number * np.arange(1, 4))]
        return x

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))).tolist() == (59 * 6 * 2 * np.arange(4)).tolist()


def test_round_robin_keeps_values_on_one_replica(own_server, start_server):
    with gradwire.connect([own_server.address, start_server().address], balance="round_robin") as client:
        x = client.put(np.ones(5_000))
        for _ in range(6):
            x = x * 2
            client.sync()
        assert (x[:1].tolist(), client.stats().replays) == ([64], 0)


def test_an_array_can_be_its_own_index(client):
    order = np.random.default_rng(0).permutation(20_000)
    x = client.put(order) + 0
    x[x] = np.arange(20_000)
    assert (client.get(x) == order.argsort()).all()


def test_threads_that_write_to_different_elements_lose_nothing(client):
    counts, interval = client.put(np.zeros(4, int)), sys.getswitchinterval()

    def count(position):
        for _ in range(150):
            counts[[position]] += 1

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert counts.tolist() == [150] * 4


def test_a_smaller_put_works_while_a_refusal_is_being_handled(start_server):
    with start_server("--cache-limit", "4MiB").connect() as client:
        with pytest.raises(LimitExceeded) as refusal:
            client.put(np.ones(1 << 20))
        assert float(client.put(np.ones(1 << 18)).sum()) == 1 << 18, refusal


def test_a_pin_that_is_released_before_its_op_runs_stays_released(own_server):
    with own_server.connect() as client:
        before, pin = client.info().cache_entries, client.pin(np.ones(3))
        total = client.put(np.ones(3)) + pin
        pin.release()
        assert total.tolist() == [2] * 3
        del total
        assert client.info().cache_entries == before


@pytest.mark.parametrize("make", [np.arange, torch.arange])
@pytest.mark.parametrize("key", [..., slice(None)])
def test_overwriting_a_failed_value_clears_its_error(client, make, key):
    x = client.put(make(3))
    bad = client.index_select(x, 0, x + 1)
    with pytest.raises(InvalidArgument, match="holds 3"):
        client.get(bad)
    tail = bad[1:]
    bad[key] = 5
    assert tail.tolist() == [5, 5]


def test_without_recovery_a_value_can_be_read_with_the_flush_that_uploads_it(own_server):
    with own_server.connect(recover=False) as client:
        x = client.put(np.ones(2))
        assert [each.tolist() for each in client.get((x, x + 1))] == [[1, 1], [2, 2]]
