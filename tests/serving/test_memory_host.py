"""What the server takes the host's memory to be, and what it charges there beside a GPU."""

import pytest

from gradwire_protos.v1.ops_pb2 import UnaryRequest
from gradwire_protos.v1.program_pb2 import ProgramRequest
from gradwire_protos.wire.rpcs import RPCS
from gradwire_server.engine.plans import Plans
from gradwire_server.memory.host import host_memory
from gradwire_server.serving.headers import Headers
from tests.serving import raw

CONTROL_GROUPS = {
    "container": ("0::/", {"memory.max": "5000"}),
    "systemd unit": ("0::/a.slice/b.service", {"a.slice/memory.max": "max", "a.slice/b.service/memory.max": "5000"}),
    "its slice": ("0::/a.slice/b.service", {"a.slice/memory.max": "5000", "a.slice/b.service/memory.max": "7000"}),
    "version 1": (
        "5:cpu:/x\n4:memory:/y",
        {"memory/x/memory.limit_in_bytes": "9", "memory/y/memory.limit_in_bytes": "5000"},
    ),
}


@pytest.mark.parametrize("name", CONTROL_GROUPS)
def test_the_tightest_control_group_sets_the_memory(tmp_path, name):
    membership, limits = CONTROL_GROUPS[name]
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{path}": text for path, text in limits.items()}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert host_memory(tmp_path) == 5000


def host_bytes(name, header):
    return Headers(Plans(), 0).read(RPCS[name], header.SerializeToString(), b"")[0].needs.host


def test_the_row_offsets_of_an_empty_matrix_are_charged():
    rows = 25_000_000
    matrix = raw.csr([], [], (rows, 1))
    matrix["csr"]["crow"] = {"streamed_bytes": 4 * (rows + 1)}
    assert host_bytes("SumForward", UnaryRequest(x=matrix)) >= 4 * rows


def test_the_wide_copies_of_an_integer_product_are_charged():
    matrix = raw.dense([], "int8", shape=(4096, 4096), dense={"values": {"streamed_bytes": 4096**2}})
    program = {"nodes": [{"matmul": {"a": {"ref": 0}, "b": {"ref": 0}}}], "outputs": [1]}
    assert host_bytes("ProgramForward", ProgramRequest(inputs=[matrix], program=program)) >= 3 * 8 * 4096**2
