"""torch's own table of ops, on the device: no entry is wrong in any form, and those in `agreeing.txt` agree.

To bring that file up to date, set GRADWIRE_TEST_WRITE_AGREEING and run in one process.
"""

import os
from pathlib import Path

import pytest

from gradwire.frontends.torch.device import dispatch
from gradwire.frontends.torch.device.lowerings.table import overload
from tests.torch_slow.compare import FORMS, UNPREDICTABLE, judge, judge_errors

pytest.importorskip("expecttest", reason="needs tests/torch_slow/requirements.txt")
from tests.support.op_table import op_db

ENTRIES = {entry.full_name: entry for entry in op_db}
AGREEING = Path(__file__).with_name("agreeing.txt")


def listed_forms():
    return {name: forms for name, *forms in map(str.split, AGREEING.read_text().splitlines())}


@pytest.mark.parametrize("name", sorted(ENTRIES))
def test_an_entry_is_never_wrong_and_agrees_in_just_its_listed_forms(remote, name):
    """A random op counts if its shapes and types do."""
    verdicts = {form: judge(ENTRIES[name], remote, FORMS[form]) for form in FORMS}
    verdicts["errors"] = judge_errors(ENTRIES[name], remote)
    assert not {form: verdict.detail for form, verdict in verdicts.items() if verdict.outcome == "wrong"}
    agreeing = [form for form, verdict in verdicts.items() if verdict.outcome in ("agrees", "unpredictable")]
    if os.environ.get("GRADWIRE_TEST_WRITE_AGREEING"):
        listed = sorted((listed_forms() | {name: agreeing}).items())
        AGREEING.write_text("".join(f"{' '.join([each, *forms])}\n" for each, forms in listed if forms))
    assert agreeing == listed_forms().get(name, []), verdicts


def agreeing_in_values():
    """By the list, to which the test above holds each entry. The random and the uninitialised ones do not count."""
    listed = listed_forms()
    assert listed.keys() <= ENTRIES.keys()
    return {name for name, forms in listed.items() if "float32" in forms and ENTRIES[name].name not in UNPREDICTABLE}


def test_at_least_610_entries_agree_in_their_values():
    assert len(agreeing_in_values()) >= 610


def test_every_fft_median_and_sparse_entry_agrees():
    ours = {name for name in ENTRIES if any(word in name for word in ("fft", "stft", "median", "sparse"))}
    assert len(ours) >= 27
    # torch has no float32 samples for istft. The models of the quick tests include it.
    assert ours - agreeing_in_values() <= {"istft"}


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
