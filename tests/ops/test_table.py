"""Every op against its dense reference."""

from collections import Counter
from itertools import cycle, permutations

import pytest
import torch

from gradwire_protos.ops import OPS
from gradwire_protos.v1 import service_pb2
from gradwire_server.kernels import KERNELS
from tests.ops.checks import Case, cases, samples_of
from tests.ops.operands import NUMPY_FORMS, TORCH_FORMS, TYPES
from tests.ops.table import ROWS, TABLE

FORMS = list(TORCH_FORMS.values())
RPCS = {method.name for method in service_pb2.DESCRIPTOR.services_by_name["OpsService"].methods}


def over(rows):
    return pytest.mark.parametrize("row", list(rows), ids=lambda row: row.name)


def rpc_stem(row):
    return "".join(word.capitalize() for word in row.name.replace(".", "_").split("_"))


def test_every_op_in_the_protocol_has_a_row():
    assert len(TABLE) == len(ROWS)
    assert not OPS.keys() - {row.op or row.name for row in ROWS}
    assert OPS.keys() == KERNELS.keys()
    expected = {rpc_stem(row) + direction for row in ROWS for direction in ("Forward", "Backward")}
    assert RPCS - expected == {"Info", "Release", "Flush", "ProgramForward", "ProgramBackward"}


def test_every_sparse_op_has_its_own_rpcs():
    helpers = {"real", "imag", "to", "detach", "sparse.indices", "sparse.drop_zeros"}
    helpers |= {"isnan", "isinf", "isposinf", "isneginf", "signbit"}
    for row in ROWS:
        if row.name.startswith(("fft.", "nanmedian")) or any(sample.sparse for sample in row.samples):
            assert (rpc_stem(row) + "Forward" in RPCS) == (row.name not in helpers)
            assert (rpc_stem(row) + "Backward" in RPCS) == (row.name not in {*helpers, "is_nonzero"})


def calls_by_rpc(server):
    calls = Counter()
    for sample in server.samples("gradwire_calls_total"):
        calls[sample.labels["rpc"]] += sample.value
    return calls


@over(row for row in ROWS if rpc_stem(row) + "Forward" in RPCS)
def test_an_op_calls_its_own_rpcs(server, remote, row):
    before = calls_by_rpc(server)
    Case(row, row.samples[0], FORMS[1], torch.float64).check(remote, order=1)
    directions = ["Forward"] if row.name == "is_nonzero" else ["Forward", "Backward"]
    assert calls_by_rpc(server) - before == Counter(rpc_stem(row) + direction for direction in directions)


@over(ROWS)
def test_every_sample_in_every_layout(remote, row):
    dtype = next(x for x in (torch.complex128, torch.float64, torch.int64) if x not in row.refused_types)
    for case in cases(row, FORMS, [dtype]):
        case.check(remote)


def sparse_cases(row, *, quick):
    """Every layout in every type, in two parts. The quick part has one layout for each type, and they take turns.

    So do the samples, since their number times that of the layouts and types would be too slow.
    """
    for first, dtype in enumerate(TYPES):
        for turn, form in enumerate(FORMS, first):
            is_quick = form is FORMS[(first + len(row.name)) % len(FORMS)]
            if is_quick == quick and (samples := [sample for sample in samples_of(row, form, dtype) if sample.sparse]):
                yield Case(row, samples[turn % len(samples)], form, dtype)


@over(ROWS)
def test_every_type(remote, row):
    for turn, dtype in enumerate(TYPES):
        if samples := [sample for sample in samples_of(row, FORMS[0], dtype) if not sample.sparse]:
            Case(row, samples[turn % len(samples)], FORMS[0], dtype).check(remote)
    for case in sparse_cases(row, quick=True):
        case.check(remote)


@pytest.mark.slow
@over(row for row in ROWS if any(sample.sparse for sample in row.samples))
def test_every_type_in_the_other_layouts(remote, row):
    for case in sparse_cases(row, quick=False):
        case.check(remote)


@over(row for row in ROWS if any(len(sample.sparse) > 1 for sample in row.samples))
def test_mixed_layouts(remote, row):
    forms = [TORCH_FORMS[name] for name in ("coo-uncoalesced", "coo-hybrid", "csr-int32", "csc", "Csr")]
    samples = cycle(sample for sample in samples_of(row, forms[-1], torch.float64) if len(sample.sparse) > 1)
    for first, other in permutations(forms, 2):
        Case(row, next(samples), first, torch.float64, other).check(remote)


@over(row for row in ROWS if row.name != "is_nonzero")
def test_fused_between_other_ops(remote, row):
    def call(remote, sample, tensors):
        def between(*tensors):
            result = row.call(remote, sample, [x.to(x.dtype) for x in tensors])
            return result.to(result.dtype)

        return remote.fuse(between)(*tensors)

    dtype = next(x for x in (torch.float64, torch.complex128, torch.int64) if x not in row.refused_types)
    for case in cases(row, [TORCH_FORMS["coo-hybrid"], TORCH_FORMS["Csr"]], [dtype]):
        case.check(remote, call=call)


@over(row for row in ROWS if row.name != "is_nonzero")
def test_vjp_without_torch_operands(remote, row):
    dtypes = cycle(x for x in (torch.float64, torch.complex64, torch.int32) if x not in row.refused_types)
    for number, form in enumerate(NUMPY_FORMS.values()):
        dtype = next(dtypes)
        for sample in samples_of(row, form, dtype):
            if sample.sparse or not number:
                Case(row, sample, form, dtype).check_vjp(remote)


@over(ROWS)
def test_numpy_callers_get_the_same_without_tracing(remote, row):
    for case in cases(row, [NUMPY_FORMS["csr_matrix"]], [torch.uint8, torch.complex64]):
        case.check_forward(remote)
