import numpy as np
import pytest

import gradwire
from tests.deploy.harness import check_silent_calls, nginx
from tests.sharing.runs import Counter
from tests.support.servers import Server

# nginx's defaults are 60 s. With these in their place, a call that it would cut off shows in seconds.
SHORT_DEFAULTS = "client_body_timeout 1s; grpc_read_timeout 1s; grpc_send_timeout 1s; send_timeout 1s;"


@pytest.fixture(scope="module")
def pair(secrets):
    flags = ("--token-file", secrets.folder / "tokens", "--metrics-listen", "127.0.0.1:0")
    with Server(*flags) as first, Server(*flags) as second:
        yield first, second


@pytest.fixture
def replicas(pair):
    for replica in pair:
        if replica.process.poll() is not None:
            replica.start()
    return pair


@pytest.fixture
def proxy(tmp_path, secrets, replicas):
    with nginx(tmp_path, secrets, replicas) as address:
        yield address


def counts(replicas, name):
    return np.array([replica.metric(f"gradwire_{name}_total") for replica in replicas])


def test_a_100_mib_tensor_goes_there_and_back(secrets, proxy):
    x = np.arange(25 << 20, dtype=np.int32)
    with secrets.connect(proxy) as remote:
        assert np.array_equal(remote.neg(x), -x)


def test_a_silent_call_is_not_cut_off(tmp_path, secrets, replicas):
    check_silent_calls(tmp_path, secrets, replicas, 2.5, SHORT_DEFAULTS)


def test_errors_keep_their_kind(secrets, proxy):
    with pytest.raises(gradwire.Unauthenticated, match="not one that this server accepts"):
        secrets.connect(proxy, token="wrong")
    matrix = gradwire.Coo(np.array([[0, 0, 1, 1], [0, 1, 0, 1]]), np.array([2.0, 1, 1, 3]))
    with secrets.connect(proxy) as remote, pytest.raises(gradwire.NotConverged, match="residual"):
        remote.sparse.cg(matrix, np.ones(2), maxiter=1)


def test_clients_spread_and_each_keeps_to_the_replica_with_its_pins(secrets, replicas, proxy):
    x, used = np.arange(100_000.0), set()
    misses = counts(replicas, "cache_misses")
    # All 40 would pick one replica about once in 10^10 runs.
    for _ in range(40):
        before, hits = counts(replicas, "calls"), counts(replicas, "cache_hits")
        # With round_robin every call opens a stream, so only nginx can keep them together.
        with secrets.connect(proxy, balance="round_robin") as remote:
            pin = remote.pin(x)
            for _ in range(8):
                assert remote.sum(pin) == x.sum()
        (replica,) = np.flatnonzero(counts(replicas, "calls") - before)
        assert (counts(replicas, "cache_hits") - hits)[replica] >= 7
        used.add(replica)
        if len(used) == 2:
            break
    assert len(used) == 2
    assert np.array_equal(counts(replicas, "cache_misses"), misses)


def test_a_client_and_its_pins_outlive_their_replica(secrets, replicas, proxy):
    x = np.arange(100_000.0)
    before = counts(replicas, "calls")
    with secrets.connect(proxy) as remote:
        pin = remote.pin(x)
        assert remote.sum(pin) == x.sum()
        (own,) = np.flatnonzero(counts(replicas, "calls") - before)
        other = [replicas[1 - own]]
        misses = counts(other, "cache_misses")
        replicas[own].kill()
        for _ in range(5):
            assert remote.sum(pin) == x.sum()
        assert counts(other, "cache_misses") - misses == 1


def test_a_client_leaves_a_draining_replica_with_no_replay(secrets, replicas, proxy):
    with secrets.connect(proxy) as remote:
        counter = Counter(remote, 4).run(3)
        (own,) = [replica for replica in replicas if replica.metric("gradwire_token_clients")]
        with counter.running():
            own.process.terminate()
            assert own.process.wait(60) == 0
        assert counter.run(1).is_whole() and remote.stats().replays == 0
