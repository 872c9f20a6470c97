"""Recurrent layers and the CTC loss through CUDA's host code. The stand-in has no cuDNN, so torch's fused cells run."""

from functools import partial

import torch
from torch import nn

from tests.torch_device import test_ctc, test_recurrent
from tests.torch_device.conftest import alike

__all__ = ["alike"]

test_ctc_without_atomic_sums = test_ctc.test_long_samples_and_a_transform
test_bad_lengths_and_labels = test_ctc.test_bad_lengths_and_labels_are_errors


def test_a_layer_follows_cudnns_flag_for_tf32(remote, monkeypatch):
    module, x = nn.LSTM(16, 16), torch.randn(3, 4, 16)
    run, errors = partial(test_recurrent.derivatives, 1, test_recurrent.results_of), {}
    expected, operands = run(module, x), remote.put((module, x))
    for precision in ("tf32", "ieee"):
        monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", precision)
        errors[precision] = max((y.cpu() - z).abs().max() for y, z in zip(run(*operands), expected, strict=True))
    assert errors["ieee"] < 2e-5 < errors["tf32"]
