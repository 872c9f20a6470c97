"""What a type checker makes of the public ops."""

import os
import subprocess
import sys

import pytest

from tests.support.servers import ROOT

# An ignore comment that is not needed is an error too, so each marks a mistake that must be found.
SAMPLE = """
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

import gradwire


def use(remote: gradwire.Client, t: torch.Tensor, p: torch.nn.Parameter, a: NDArray[np.int8], c: gradwire.Coo) -> None:
    assert_type(remote.sin(t), torch.Tensor)
    assert_type(remote.add(p, 1.5), torch.Tensor)
    assert_type(remote.sparse.mm(t, p), torch.Tensor)
    assert_type(remote.sort(t).indices, torch.Tensor)
    assert_type(remote.stack([t, t]), torch.Tensor)
    assert_type(remote.fft.rfft(a, axis=0), NDArray[Any])
    assert_type(remote.nanmedian(a, return_indices=True), tuple[NDArray[Any], NDArray[Any]])
    assert_type(remote.abs(c), Any)
    assert_type(remote.mul(a, t), Any)
    remote.fft.fft(t, norm="orthogonal")  # type: ignore[arg-type]
    remote.nanmedian(t, mode="mean")  # type: ignore[call-overload]
    remote.pad(t, (1, 1), "mirror")  # type: ignore[arg-type]
"""


@pytest.mark.slow
def test_results_have_their_operands_types_and_misspelt_strings_are_found(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "sample.py").write_text(SAMPLE)
    # With no option beyond the project's own, this shares the cache of `make lint`, and is quick once that has run.
    command = [sys.executable, "-m", "mypy", tmp_path / "sample.py"]
    done = subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTHONPATH": ""}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
