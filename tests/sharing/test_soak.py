from tests.sharing.soak import LIMIT, soak
from tests.support import needs


def test_eight_clients_on_two_replicas_end_as_if_undisturbed():
    needs.linux()
    runs, undisturbed, peak_bytes, idle_bytes, killed_clients, _ = soak(20)
    assert [run.losses for run in runs] == [run.losses for run in undisturbed]
    assert killed_clients and sum(run.replays for run in runs) <= killed_clients
    assert peak_bytes - idle_bytes <= LIMIT
    assert all(run.bytes_sent <= 3 * run.state_bytes + run.batch_bytes for run in runs)
