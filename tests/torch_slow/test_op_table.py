"""torch's own table of ops, on the device: no entry is wrong in any form, and those in `agreeing.txt` agree.

To write that file anew, set GRADWIRE_TEST_WRITE_AGREEING.
"""

import os
from pathlib import Path

import pytest

from gradwire.frontends.torch.device import dispatch
from gradwire.frontends.torch.device.lowerings.table import overload
from tests.torch_slow.compare import FORMS, judge, judge_errors

pytest.importorskip("expecttest", reason="needs tests/torch_slow/requirements.txt")
from tests.support.op_table import op_db

# The first test judges the whole table, which takes minutes.
pytestmark = pytest.mark.timeout(1800)

ENTRIES = {entry.full_name: entry for entry in op_db}
AGREEING = Path(__file__).with_name("agreeing.txt")


@pytest.fixture(scope="module")
def verdicts(remote):
    """By an entry's name, and then by form."""
    return {
        name: {**{form: judge(entry, remote, FORMS[form]) for form in FORMS}, "errors": judge_errors(entry, remote)}
        for name, entry in sorted(ENTRIES.items())
    }


@pytest.mark.parametrize("form", [*FORMS, "errors"])
def test_no_entry_is_wrong(verdicts, form):
    assert not {name: found[form].detail for name, found in verdicts.items() if found[form].outcome == "wrong"}


def test_just_the_listed_entries_agree(verdicts):
    """A random op counts if its shapes and types do."""
    agreeing = {
        name: [form for form, verdict in found.items() if verdict.outcome in ("agrees", "unpredictable")]
        for name, found in verdicts.items()
    }
    lines = [" ".join([name, *forms]) for name, forms in agreeing.items() if forms]
    if os.environ.get("GRADWIRE_TEST_WRITE_AGREEING"):
        AGREEING.write_text("\n".join(lines) + "\n")
    assert lines == AGREEING.read_text().splitlines()


def test_at_least_610_entries_agree_in_their_values(verdicts):
    """The random and the uninitialised ones do not count here."""
    assert sum(found["float32"].outcome == "agrees" for found in verdicts.values()) >= 610


def test_every_fft_median_and_sparse_entry_agrees(verdicts):
    words = ("fft", "stft", "median", "sparse")
    ours = {name: found["float32"] for name, found in verdicts.items() if any(word in name for word in words)}
    assert len(ours) >= 27
    # torch has no float32 samples for istft. The models of the quick tests include it.
    assert not {name: verdict for name, verdict in ours.items() if verdict.outcome != "agrees" and name != "istft"}


def replace_handler(monkeypatch, name, handler):
    op = overload(name)
    monkeypatch.setitem(dispatch._entries, id(op), (handler, *dispatch._entry_of(op)[1:]))


def test_a_missed_error_shows(remote, monkeypatch):
    replace_handler(monkeypatch, "roll.default", lambda x, *rest: x.clone())
    assert judge_errors(ENTRIES["roll"], remote).outcome == "wrong"


def crash(*arguments):
    raise RuntimeError("no refusal")


@pytest.mark.parametrize(
    ("name", "op", "faulty"),
    [
        ("add", "add.Tensor", lambda x, y, alpha=1: x - -y),
        ("tanh", "tanh_backward.default", lambda cotangent, result: cotangent.clone()),
        ("tanh", "tanh.default", crash),
    ],
    ids=["an ignored argument", "a wrong gradient", "an error that is no refusal"],
)
def test_the_comparison_sees(remote, monkeypatch, name, op, faulty):
    replace_handler(monkeypatch, op, faulty)
    assert judge(ENTRIES[name], remote, FORMS["float32"]).outcome == "wrong"
