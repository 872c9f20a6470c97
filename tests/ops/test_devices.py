"""Kernels make their tensors on their operands' device. This needs no GPU."""

import pytest
import torch

import gradwire
from tests.ops.checks import cases
from tests.ops.operands import TORCH_FORMS
from tests.ops.table import ROWS
from tests.support.servers import Server


@pytest.fixture(scope="module")
def strict():
    with (
        Server(launcher=("-m", "tests.ops.meta_server"), env={"GRADWIRE_SERVER_KERNELS": "plain"}) as server,
        server.connect() as remote,
    ):
        yield remote


def test_a_tensor_on_the_default_device_is_caught(strict):
    with pytest.raises(gradwire.ServerError, match="meta"):
        strict.pow(torch.ones(3), 99)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_no_kernel_uses_the_default_device(strict, row):
    csr, hybrid, empty = (TORCH_FORMS[name] for name in ("Csr", "coo-hybrid", "coo-empty"))
    inexact = torch.complex64 if torch.float32 in row.refused_types else torch.float32
    for case in (*cases(row, [csr, empty], [inexact]), *cases(row, [hybrid], [torch.int16])):
        case.check(strict)
