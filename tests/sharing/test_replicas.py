"""Which replica a client keeps to, and how it leaves one that is stopping."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import trustme

import gradwire
from tests.serving.helpers import HEALTH, METRICS, assert_serves, health_of
from tests.sharing.names import NAME, serving_names
from tests.sharing.runs import MIB, Counter, zeros
from tests.support import needs
from tests.support.relay import Relay
from tests.support.servers import free_port, wait_until

HOSTS = ("127.0.0.2", "127.0.0.3")


@pytest.fixture
def names():
    with serving_names(HOSTS) as server:
        yield server


@pytest.fixture
def start_replicas(start_server, names):
    """Gives the servers, and the target that names them."""
    needs.linux()

    def start(*flags, **options):
        port, flags = free_port(), ("--memory-limit", "64MiB", *METRICS, *flags)
        return [start_server(*flags, listen=f"{host}:{port}", **options) for host in HOSTS], names.target(port)

    return start


def holder(replicas):
    (found,) = [
        server for server in replicas if server.process.poll() is None and server.metric("gradwire_token_clients")
    ]
    return found


def connections_of(server):
    port = int(server.address.rpartition(":")[2])
    return {
        each.raddr
        for each in psutil.Process(server.process.pid).net_connections()
        if each.laddr.port == port and each.raddr
    }


@pytest.mark.parametrize("form", ["name", "list", "ipv4"])
def test_a_client_stays_with_its_values_however_often_its_connection_ends(start_replicas, form):
    replicas, name = start_replicas(launcher=("-m", "tests.sharing.short_lived"))
    listed = [server.address for server in replicas]
    with gradwire.connect(
        {"name": name, "list": listed, "ipv4": "ipv4:" + ",".join(listed)}[form], recover=False
    ) as remote:
        counter = Counter(remote, 1).run(1)
        home, seen = holder(replicas), set()
        # A client that picked anew each time would be this lucky once in a thousand runs.
        while len(seen) < 11:
            time.sleep(0.4)
            remote._dispatcher.connection.link().close_idle()
            counter.step()
            seen |= connections_of(home)
        assert counter.is_whole() and holder(replicas) is home


def test_it_stays_when_the_name_gains_replicas_or_loses_its_own(start_replicas, names):
    replicas, name = start_replicas(launcher=("-m", "tests.sharing.short_lived"))
    names.addresses = HOSTS[:1]
    with gradwire.connect(name, recover=False) as remote:
        counter = Counter(remote, 1).run(1)
        for names.addresses in (HOSTS, HOSTS[1:], ()):
            time.sleep(1.2)
            remote._dispatcher.connection.link().close_idle()
            counter.step()
        assert holder(replicas) is replicas[0]


def test_it_finds_a_replica_that_is_new_once_its_own_has_died(start_replicas, names):
    replicas, name = start_replicas()
    names.addresses = HOSTS[:1]
    with gradwire.connect(name, timeout=60) as remote:
        counter = Counter(remote, 1).run(3)
        replicas[0].kill()
        names.addresses = HOSTS
        assert counter.run(3).is_whole() and holder(replicas) is replicas[1]


def test_the_certificate_is_checked_against_the_name(start_replicas, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    for name, is_accepted in ((NAME, True), (HOSTS[0], False)):
        authority.issue_cert(name, *HOSTS[1:] * (not is_accepted)).private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "pem"
        )
        _, target = start_replicas("--tls-cert", tmp_path / "pem", "--tls-key", tmp_path / "pem")
        with ExitStack() as stack:
            if not is_accepted:
                stack.enter_context(pytest.raises(gradwire.Unavailable, match="for another name"))
            assert_serves(stack.enter_context(gradwire.connect(target, tls=tmp_path / "ca")))


def _step_in_child(counter, pipe):
    pipe.send((counter.run(1).is_whole(), counter.remote.stats().replays))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finds_its_parents_values(start_replicas):
    _, name = start_replicas()
    context = multiprocessing.get_context("fork")
    with gradwire.connect(name, recover=False) as remote:
        counter, (ours, theirs) = Counter(remote, 20).run(1), context.Pipe()
        child = context.Process(target=_step_in_child, args=(counter, theirs))
        child.start()
        assert ours.poll(60) and ours.recv() == (True, 0)
        child.join(60)


def test_a_new_client_prefers_a_replica_with_room(start_replicas):
    replicas, name = start_replicas()
    with replicas[0].connect() as first:
        held = first.put(zeros(30))
        for _ in range(12):
            with gradwire.connect(name) as newcomer:
                assert newcomer.info().cache_bytes < held.nbytes


def test_a_client_that_finds_its_replica_full_moves_to_one_with_room(start_replicas):
    replicas, name = start_replicas()
    with gradwire.connect(name, timeout=60) as remote:
        small = Counter(remote, 1).run(2)
        home = holder(replicas)
        with home.connect(recover=False) as other:
            crowd = Counter(other, 40).run(1)
            assert Counter(remote, 40).run(1).is_whole() and small.run(1).is_whole()
            assert crowd.run(1).is_whole() and home.metric("gradwire_token_clients") == 1


@pytest.mark.parametrize("is_working", [True, False])
def test_a_draining_replica_lets_its_clients_leave_with_no_replay(start_replicas, is_working):
    replicas, name = start_replicas()
    with gradwire.connect(name, timeout=60) as remote, ExitStack() as stack:
        counter, pin = Counter(remote, 36).run(5), remote.pin(np.arange(4.0))
        leaving = holder(replicas)
        if is_working:
            stack.enter_context(counter.running())
        leaving.process.terminate()
        assert leaving.process.wait(60) == 0
        stack.close()
        assert counter.run(2).is_whole() and remote.sum(pin) == 6
        assert remote.stats().replays == 0 and remote.stats().bytes_sent < 73 * MIB + 2000 * counter.steps


def test_a_client_that_makes_only_direct_calls_hears_of_a_drain_too(start_replicas):
    replicas, name = start_replicas()
    with gradwire.connect(name, timeout=60) as remote:
        counter = Counter(remote, 1).run(3)
        (leaving := holder(replicas)).process.terminate()
        wait_until(lambda: assert_serves(remote) or leaving.process.poll() is not None)
        assert counter.run(1).is_whole() and remote.stats().replays == 0


@pytest.mark.parametrize("recover", [True, False])
def test_a_short_outage_of_the_way_to_a_replica_is_sat_out(start_replicas, recover):
    replicas, _ = start_replicas()
    with ExitStack() as stack:
        relays = [stack.enter_context(Relay(server.address)) for server in replicas]
        remote = stack.enter_context(gradwire.connect([relay.address for relay in relays], recover=recover))
        counter = Counter(remote, 1).run(2)
        home = holder(replicas)
        cut = relays[replicas.index(home)]
        cut.__exit__()
        step = stack.enter_context(ThreadPoolExecutor()).submit(counter.step)
        time.sleep(0.3)
        stack.enter_context(Relay(home.address, port=int(cut.address.rpartition(":")[2])))
        step.result()
        assert counter.is_whole() and holder(replicas) is home and remote.stats().replays == 0


def test_a_lone_server_that_is_restarted_costs_no_replay_either(start_server):
    server = start_server()
    with server.connect() as remote, Counter(remote, 4).run(3).running() as counter:
        server.process.terminate()
        assert server.process.wait(60) == 0
        server.restart()
        steps = counter.steps
        wait_until(lambda: counter.steps > steps + 2)
        assert remote.stats().replays == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_without_recovery_a_client_is_warned_and_can_save_while_others_are_turned_away(start_replicas):
    replicas, name = start_replicas(*HEALTH)
    with gradwire.connect(name, recover=False) as remote:
        counter = Counter(remote, 1).run(1)
        leaving = holder(replicas)
        with pytest.warns(UserWarning, match="server is stopping.*recover=False"):
            leaving.process.terminate()
            wait_until(lambda: remote.info().draining)
            counter.run(3)
        assert health_of(leaving.health_address) == "NOT_SERVING"
        with leaving.connect(timeout=0.5) as late, pytest.raises(gradwire.Unavailable, match="takes no new client"):
            assert_serves(late)
        with ThreadPoolExecutor() as pool:
            for other in pool.map(gradwire.connect, [name] * 6):
                with other:
                    assert not other.info().draining
        ours, theirs = (context := multiprocessing.get_context("fork")).Pipe()
        (child := context.Process(target=lambda state: theirs.send(state.tolist()[0]), args=(counter.state,))).start()
        assert ours.poll(60) and ours.recv() == 4 and counter.is_whole()
        child.join(60)
        del counter, child
        assert leaving.process.wait(60) == 0
        assert Counter(remote, 1).run(1).is_whole()
