"""One client in many threads and processes."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.serving.helpers import assert_serves, run_python
from tests.support.servers import wait_until


def test_threads_share_a_client_and_a_pin(remote):
    pin = remote.pin(np.arange(40_000))
    with ThreadPoolExecutor(24) as pool:
        results = list(pool.map(lambda factor: remote.mul(pin, factor)[-1], range(240)))
    assert results == [39_999 * factor for factor in range(240)]


def test_data_loader_workers_use_a_client_and_a_pin_by_fork_and_by_spawn(server):
    run = run_python("-m", "tests.serving.workers", server.address)
    items = [3 * position for position in range(6)]
    expected = [f"fork {items}", f"spawn {items}", "forks during calls {9}", "parent {3} 6"]
    assert (run.stdout.splitlines(), run.returncode) == (expected, 0), run.stderr


def test_a_pickled_pin_shares_the_entry_and_outlives_the_original(server):
    with server.connect() as remote:
        copy, pin = pickle.loads(pickle.dumps((remote, original := remote.pin(np.ones(5)))))
        misses = server.metric("gradwire_cache_misses_total")
        assert copy.sum(pin) == remote.sum(original) == 5
        assert server.metric("gradwire_cache_misses_total") == misses
    with copy:
        assert copy.sum(pin) == 5


def test_a_client_that_is_dropped_leaves_no_thread_behind(server):
    before = set(threading.enumerate())
    remote = server.connect()
    assert_serves(remote)
    started = [thread for thread in set(threading.enumerate()) - before if thread.name == "gradwire-link"]
    del remote
    gc.collect()
    assert started
    wait_until(lambda: not any(thread.is_alive() for thread in started))
