"""torch's own table of ops, on the device: no entry is wrong, and most agree."""

import pytest

from gradwire.frontends.torch.device import dispatch
from gradwire.frontends.torch.device.lowerings.table import overload
from tests.torch_slow.compare import judge

pytest.importorskip("expecttest", reason="needs tests/torch_slow/requirements.txt")
from torch.testing._internal.common_methods_invocations import op_db

# The first test judges the whole table, which takes minutes.
pytestmark = pytest.mark.timeout(900)
ENTRIES = {entry.full_name: entry for entry in op_db}


@pytest.fixture(scope="module")
def verdicts(remote):
    return [(entry.full_name, judge(entry, remote)) for entry in op_db]


def test_no_entry_is_wrong(verdicts):
    assert not {name: verdict.detail for name, verdict in verdicts if verdict.outcome == "wrong"}


def test_most_entries_agree(verdicts):
    assert sum(verdict.outcome == "agrees" for _, verdict in verdicts) >= 500


def test_every_fft_median_and_sparse_entry_agrees(verdicts):
    ours = {
        name: verdict for name, verdict in verdicts if any(word in name for word in ("fft", "stft", "median", "sparse"))
    }
    assert len(ours) >= 27
    # torch has no float32 samples for istft. The models of the quick tests include it.
    assert not {name: verdict for name, verdict in ours.items() if verdict.outcome != "agrees" and name != "istft"}


@pytest.mark.parametrize(
    ("name", "op", "faulty"),
    [
        ("add", "add.Tensor", lambda x, y, alpha=1: x - -y),
        ("tanh", "tanh_backward.default", lambda cotangent, result: cotangent.clone()),
    ],
    ids=["an ignored argument", "a wrong gradient"],
)
def test_the_comparison_sees(remote, monkeypatch, name, op, faulty):
    monkeypatch.setitem(dispatch._handlers, id(overload(op)), faulty)
    assert judge(ENTRIES[name], remote).outcome == "wrong"
