"""Clients whose values compete for one server."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import scipy.sparse

import gradwire
from tests.serving.helpers import METRICS, assert_serves, script
from tests.sharing.runs import MIB, Counter, zeros
from tests.support.servers import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:the server is full")


@pytest.fixture
def server(start_server):
    return start_server("--memory-limit", "64MiB", *METRICS)


def has_uploaded_once(counter, mebibytes):
    stats = counter.remote.stats()
    return stats.replays == 0 and stats.bytes_sent < (mebibytes + 1) * MIB + 2000 * counter.steps


def waiting_clients(server):
    return server.metric("gradwire_token_waiting_clients")


@pytest.mark.parametrize("copies", [False, True])
def test_two_clients_of_20_mebibytes_each_upload_once(server, copies):
    with server.connect() as one, server.connect() as other:
        counters = [Counter(remote, 20) for remote in (one, other)]
        for _ in range(8):
            for counter in counters:
                counter.state = counter.state[::-1] * 1 if copies else counter.state
                counter.step()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda counter: counter.run(20), counters))
        assert [has_uploaded_once(counter, 20) for counter in counters] == [True, True]


def test_two_pins_of_20_mebibytes_each_upload_once(server):
    with server.connect() as one, server.connect() as other:
        pins = {remote: remote.pin(zeros(20)) for remote in (one, other)}
        assert [remote.sum(pin) for _ in range(8) for remote, pin in pins.items()] == [0] * 16
        assert max(remote.stats().bytes_sent for remote in pins) < 21 * MIB


@pytest.mark.parametrize("recover", [True, False])
def test_a_newcomer_waits_its_turn_while_the_first_goes_on(server, recover):
    with ThreadPoolExecutor() as pool, server.connect(recover=recover) as second:
        with server.connect(recover=recover) as first, Counter(first, 40).running() as earlier:
            later = pool.submit(lambda: Counter(second, 40).run(3))
            wait_until(lambda: server.metric("gradwire_token_refusals_total") >= 2)
            steps = earlier.steps
            wait_until(lambda: earlier.steps > steps + 20)
            assert not later.done() and waiting_clients(server) == 1
            assert has_uploaded_once(earlier, 40)
        assert later.result().is_whole() and has_uploaded_once(later.result(), 40)


def test_a_newcomer_is_warned_and_then_refused_with_the_numbers_and_can_go_on_with_less(server):
    with server.connect() as first, server.connect(timeout=5) as second:
        earlier = Counter(first, 40).run(1)
        numbers = r"this client needs \d+ MiB of memory, but other clients' values and their work take \d+.* is 64 MiB"
        with pytest.warns(UserWarning, match="server is full"), pytest.raises(gradwire.Unavailable) as refusal:
            second.put(zeros(40))
        assert refusal.match(numbers)
        del refusal
        assert Counter(second, 5).run(2).is_whole()
        assert earlier.run(1).is_whole() and has_uploaded_once(earlier, 40)


def test_a_client_that_waits_for_room_can_still_read_what_it_has(server):
    with server.connect() as second:
        with server.connect() as first:
            earlier, later = Counter(first, 40).run(1), Counter(second, 2).run(1)
            waiting = second.get_async((large := second.xp.ones(40 << 18, dtype=np.float32))[-1])
            assert later.is_whole() and earlier.is_whole() and not waiting.done()
        assert waiting.result() == large[0] == 1


def test_a_newcomer_does_not_take_the_room_that_the_first_needs_for_its_steps(server):
    with server.connect() as first, server.connect(timeout=2) as second:
        earlier = Counter(first, 24, copies=True).run(1)
        with earlier.running(), pytest.raises(gradwire.Unavailable, match="server is full"):
            second.put(zeros(20))
        assert has_uploaded_once(earlier, 24) and second.stats().bytes_sent < MIB


def test_when_the_first_needs_more_the_latest_gives_way_once_and_loses_nothing(server):
    with ExitStack() as stack:
        first, second, third = [stack.enter_context(server.connect()) for _ in range(3)]
        counters = [Counter(remote, size).run(2) for remote, size in ((first, 18), (second, 8), (third, 24))]
        counters[0].copies = True
        with counters[0].run(1).running(), ThreadPoolExecutor() as pool:
            assert counters[1].run(5).is_whole()
            waiting = pool.submit(counters[2].run, 2)
            wait_until(lambda: server.metric("gradwire_token_refusals_total") >= 1)
            assert has_uploaded_once(counters[0], 18) and has_uploaded_once(counters[1], 8)
            second.close()
            assert waiting.result().is_whole()
        assert server.metric("gradwire_evicted_clients_total") == 1
        assert third.stats().bytes_sent < 50 * MIB


def test_values_that_cannot_be_rebuilt_never_give_way(server):
    with server.connect(timeout=3) as first, server.connect(recover=False) as second:
        earlier, later = Counter(first, 20).run(1), Counter(second, 26).run(1)
        earlier.copies = True
        with pytest.raises(gradwire.Unavailable, match="server is full"):
            earlier.step()
        assert later.run(1).is_whole()
        second.close()
        earlier.steps += 1
        assert earlier.is_whole()


def test_clients_that_start_together_and_grow_finish_one_after_another(server):
    barrier = threading.Barrier(4)

    def grow(_):
        with server.connect() as remote:
            parts = [Counter(remote, 8).run(1)]
            barrier.wait()
            parts += [Counter(remote, 8).run(1) for _ in range(4)]
            assert all(part.run(5).is_whole() for part in parts)
            return remote.stats().bytes_sent

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(grow, range(4))) < 3 * 4 * 40 * MIB


def test_a_cache_limit_is_shared_in_the_same_way(start_server):
    server = start_server("--cache-limit", "10MiB")
    with server.connect() as first, server.connect(timeout=1) as second:
        earlier = Counter(first, 6).run(1)
        with pytest.raises(gradwire.Unavailable, match="needs 6.* MiB of room for values.* take 6.* is 10 MiB"):
            second.put(zeros(6))
        with pytest.warns(UserWarning, match="does not fit"):
            assert second.sum(second.pin(zeros(6))) == 0
        assert earlier.run(1).is_whole() and has_uploaded_once(earlier, 6)


def test_sparse_results_count_against_a_shared_cache_limit_too(start_server):
    server = start_server("--cache-limit", "16MiB")
    column = scipy.sparse.csr_array(np.ones((800, 1), np.float32))
    with server.connect() as first, server.connect() as second:
        earlier = Counter(first, 12).run(1)
        filled = second.put(column) @ second.put(column.T.tocsr())
        with pytest.raises(gradwire.LimitExceeded, match="other clients' values.* 16 MiB"):
            second.sync()
        first.close()
        assert float(filled.sum()) == 800**2 * earlier.steps


def test_room_is_not_kept_for_values_that_a_client_has_freed(server):
    with server.connect() as first, server.connect(timeout=25) as second:
        Counter(first, 50).run(1)
        with Counter(first, 0.01).running():
            assert Counter(second, 20).run(1).is_whole()


def test_other_clients_direct_calls_fit_around_live_values(server):
    with server.connect() as first, server.connect(timeout=2) as second:
        earlier, x = Counter(first, 50).run(1), np.arange(4 << 20, dtype=np.float32)
        assert (second.neg(x) == -x).all()
        with pytest.raises(gradwire.Unavailable, match="server is full"):
            second.matmul(x.reshape(-1, 4), np.eye(4, dtype=np.float32))
        assert_serves(second)
        assert earlier.run(1).is_whole() and has_uploaded_once(earlier, 50)


HOLDS_VALUES = """
    import signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
    import gradwire, numpy as np
    remote = gradwire.connect(sys.argv[1])
    x = remote.put(np.zeros(5 << 20, np.float32)) + 1
    remote.sync()
    print("stored", flush=True)
    signal.sigwait([signal.SIGCONT])
    print(float(x.min()), remote.stats().replays, flush=True)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_the_values_of_a_client_that_is_gone_go_first(server, ending):
    with server.connect() as idle, server.connect() as newcomer:
        older, pin = Counter(idle, 10).run(1), idle.pin(zeros(8))
        with script(HOLDS_VALUES, server.address) as gone:
            assert gone.stdout.readline() == "stored\n"
            gone.send_signal(ending)
            wait_until(lambda: server.metric("gradwire_token_clients") == 1)
            assert newcomer.info().cache_bytes > 38 * MIB
            assert Counter(newcomer, 30).run(1).is_whole()
            assert older.run(1).is_whole() and idle.sum(pin) == 0 and has_uploaded_once(older, 18)
            if ending == signal.SIGSTOP:
                gone.send_signal(signal.SIGCONT)
                assert gone.communicate(timeout=60)[0] == "1.0 1\n"


def test_a_client_that_has_been_idle_for_cache_idle_gives_way(start_server):
    server = start_server("--memory-limit", "64MiB", "--cache-idle", 1)
    with server.connect() as idle:
        earlier = Counter(idle, 40).run(2)
        with server.connect() as newcomer:
            assert Counter(newcomer, 40).run(1).is_whole()
        assert earlier.run(1).is_whole() and idle.stats().replays == 1


def test_info_shows_what_this_client_holds_and_metrics_what_each_token_does(start_server, tmp_path):
    (tmp_path / "tokens").write_text("# the lab\nsecret-of-one\n\nsecret-of-two\n")
    server = start_server("--memory-limit", "64MiB", "--token-file", tmp_path / "tokens", *METRICS)
    with ExitStack() as stack:
        one, also_one, two = [
            stack.enter_context(server.connect(token=f"secret-of-{x}")) for x in ("one", "one", "two")
        ]
        held = [Counter(one, 3).run(2), one.pin(zeros(1)), Counter(also_one, 5).run(1), two.pin(zeros(2))]
        wait_until(lambda: two.info().cache_entries == len(held))
        infos = [remote.info() for remote in (one, also_one, two)]
        assert [(info.client_bytes // MIB, info.client_entries) for info in infos] == [(4, 2), (5, 1), (2, 1)]
        assert infos[0].cache_bytes // MIB == 11
        assert 40 * MIB < infos[2].room <= 56 * MIB

        def of_both(name):
            return [server.metric(f"gradwire_token_{name}", token_line=line) for line in "24"]

        sizes = [
            [total // MIB for total in of_both(name)] for name in ("value_bytes", "cache_bytes", "received_bytes_total")
        ]
        assert sizes == [[8, 0], [1, 2], [9, 2]] and of_both("clients") == [2, 0]
        assert of_both("calls_total")[1] == 1 and min(of_both("compute_seconds_total")) > 0
        assert "secret-of" not in server.metrics_page()
