"""A lone client's values may take all the memory that its work does not, and can always be read."""

import io

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from tests.sharing.runs import MIB, Counter, stack, train, zeros
from tests.support.measured import MeasuredServer
from tests.support.servers import wait_until


@pytest.mark.parametrize("recover", [True, False])
def test_a_model_whose_state_takes_60_percent_trains_and_saves(start_server, recover):
    # With gradients and Adam's two moments, 40 layers come to 160 MiB.
    local, x = stack(40), torch.randn(8, 512)
    expected = train(local, torch.optim.Adam(local.parameters(), 1e-5), x, 4)
    with start_server("--memory-limit", "266MiB").connect(recover=recover) as remote:
        model = remote.put(stack(40))
        optimizer = torch.optim.Adam(model.parameters(), 1e-5)
        assert train(model, optimizer, remote.put(x), 4) == pytest.approx(expected, rel=1e-4)
        gradients = [weights.grad for weights in model.parameters()]
        torch.save(
            {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "g": gradients}, file := io.BytesIO()
        )
        assert remote.info().client_bytes > 160 * MIB
        saved = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
        assert len(saved["optimizer"]["state"]) == 80
        torch.testing.assert_close(saved["model"], local.state_dict(), rtol=0, atol=1e-4)
        assert remote.stats().replays == 0


def test_such_a_model_is_checkpointed_and_lives_through_a_kill(start_server, monkeypatch):
    server, x = start_server("--memory-limit", "200MiB"), torch.randn(8, 512)

    def run(disturb):
        with server.connect() as remote:
            model, batch = remote.put((stack(36), x))
            optimizer = torch.optim.Adam(model.parameters(), 1e-5)
            with monkeypatch.context() as patch:
                patch.setattr("gradwire.runtime.checkpoints.Schedule.is_due", lambda *given: True)
                losses = train(model, optimizer, batch, 3)
            losses += train(model, optimizer, batch, 2)
            disturb()
            return losses + train(model, optimizer, batch, 2), remote.stats().checkpoints > 0

    assert run(server.restart) == (run(bool)[0], True)


@pytest.mark.parametrize("recover", [True, False])
def test_an_update_in_place_needs_no_room_for_a_copy(recover):
    with MeasuredServer("--memory-limit", "256MiB") as server, server.connect(recover=recover) as remote:
        Counter(remote, 1).run(2)
        idle = server.held_bytes()
        counter = Counter(remote, 144).run(3)
        assert counter.is_whole()
        counter.state[5:1000] *= 1
        assert counter.run(2).is_whole()
        assert server.peak_bytes() - idle <= 256 * MIB


@pytest.mark.parametrize("read", [np.max, lambda x: x[0] > 0, lambda x: x[:5].argmax() + 1])
def test_without_recovery_any_read_may_follow_an_update_in_place(start_server, read):
    with start_server("--memory-limit", "64MiB").connect(recover=False) as remote:
        x = remote.put(zeros(36))
        x += 1
        assert float(read(x)) == 1


def test_without_recovery_an_op_that_is_refused_as_it_runs_costs_no_other_value(start_server):
    column = scipy.sparse.csr_array(np.ones((5000, 1), np.float32))
    with start_server("--memory-limit", "64MiB").connect(recover=False) as remote:
        state, left, right = remote.put((np.ones(3), column, column.T.tocsr()))
        remote.sync()
        state, filled = state + 1, left @ right
        with pytest.raises(gradwire.LimitExceeded):
            remote.sync()
        del filled
        assert state.tolist() == [2] * 3


def test_without_recovery_a_failed_update_of_a_large_state_is_still_not_applied(start_server):
    with start_server("--memory-limit", "64MiB").connect(recover=False) as remote:
        counter, steps = Counter(remote, 36).run(2), remote.put(np.ones(3, np.float32))
        counter.state += steps[remote.put(np.array([7]))]
        with pytest.raises(gradwire.InvalidArgument, match="holds 7"):
            remote.sync()
        assert counter.is_whole()
        counter.state += steps[remote.put(np.array([2]))]
        counter.steps += 1
        assert counter.run(1).is_whole()


@pytest.mark.parametrize("recover", [True, False])
def test_activations_of_63_percent_stay_while_the_loss_is_read_before_backward(start_server, recover):
    local, x = stack(40, 64), torch.randn(16_384, 64)
    local(x).square().mean().backward()
    with start_server("--memory-limit", "256MiB").connect(recover=recover) as remote:
        model, batch = remote.put((stack(40, 64), x))
        for _ in range(2):
            model.zero_grad()
            batch *= 1
            loss = model(batch).square().mean()
            assert loss.item() > 0 and remote.info().client_bytes > 0.63 * 256 * MIB
            loss.backward()
            torch.testing.assert_close(model[-2].weight.grad.cpu(), local[-2].weight.grad, rtol=1e-3, atol=1e-6)


def test_values_that_fill_the_server_to_the_brim_can_all_be_read(start_server):
    matrix = scipy.sparse.random_array((3000, 2000), density=0.02, dtype=np.float32, rng=0, format="csr")
    unsorted = matrix.T.tocoo()
    with start_server("--memory-limit", "64MiB").connect(recover=False) as remote:
        sparse = [remote.put(each) * 2 for each in (matrix, matrix.tocoo())]
        sparse += [sparse[0].T * 1, sparse[0].tocoo(), sparse[1].tocsr(), remote.put(2 * unsorted)]
        remote.sync()
        dense = []
        for length in (1 << 20, 1 << 14):
            with pytest.raises(gradwire.LimitExceeded, match="MiB"):
                while True:
                    dense.append(remote.xp.full(length, len(dense), dtype=np.float32))
                    remote.sync()
            dense.pop()
        assert remote.info().client_bytes > 57 * MIB
        found_sparse, found_dense = remote.get((sparse, dense))
        assert [np.unique(each).tolist() for each in found_dense] == [[at] for at in range(len(dense))]
        expected = [matrix, matrix, matrix.T, matrix, matrix, unsorted]
        assert [(found != 2 * each).nnz for found, each in zip(found_sparse, expected, strict=True)] == [0] * 6


def test_a_view_is_read_although_the_server_has_no_room_to_copy_it(start_server):
    local = np.arange(9e6, dtype=np.float32).reshape(3000, 3000)
    views = (lambda x: x.T, lambda x: x.reshape(-1)[3:], lambda x: x[1:, 7:].T[None], lambda x: x[:, 2:].T[1:].T)
    with start_server("--memory-limit", "64MiB").connect() as remote:
        for at_home in (local, torch.from_numpy(local)):
            x = remote.put(at_home)
            x += 1
            for view in (*views, *[lambda x: x[::-1, :0:-1]] * (at_home is local)):
                assert np.array_equal(remote.get(view(x)), view(local) + 1)
            del x


def test_a_lower_cache_limit_still_holds(start_server):
    with start_server("--memory-limit", "64MiB", "--cache-limit", "16MiB").connect() as remote:
        with pytest.raises(gradwire.LimitExceeded, match="would take 20 MiB.*16 MiB.*--cache-limit"):
            remote.put(zeros(20))
        assert Counter(remote, 15).run(2).is_whole()


def test_a_direct_call_leaves_its_own_clients_values_alone(start_server):
    with start_server("--memory-limit", "64MiB").connect() as remote:
        counter, x = Counter(remote, 40).run(1), np.arange(4 << 20, dtype=np.float32)
        assert (remote.neg(x) == -x).all()
        with pytest.raises(gradwire.LimitExceeded, match="the client's other values need"):
            remote.matmul(x.reshape(-1, 4), np.eye(4, dtype=np.float32))
        assert counter.run(1).is_whole() and remote.stats().replays == 0
        del counter
        assert remote.matmul(x.reshape(-1, 4), np.eye(4, dtype=np.float32))[-1, -1] == x[-1]


def test_the_values_of_a_client_that_is_there_outlast_cache_idle(start_server):
    server = start_server("--cache-idle", 0.1)
    with server.connect(recover=False) as remote:
        counter, pin = Counter(remote, 1).run(1), remote.pin(zeros(1))
        wait_until(lambda: remote.info().client_entries == 1)
        assert counter.run(1).is_whole() and remote.sum(pin) == 0
