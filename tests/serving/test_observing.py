"""Health, reflection, metrics and logs."""

import base64
import json
import re
import subprocess

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import gradwire
from gradwire_protos.v1.ops_pb2 import C2cRequest
from tests.serving import raw
from tests.support import needs
from tests.support.servers import ROOT, clean_environment, wait_until


def grpcurl(*arguments):
    command = [needs.program("grpcurl"), "-plaintext", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def as_json(*values):
    data = base64.b64encode(np.array(values, "<f4").tobytes()).decode()
    return {"dtype": "D_TYPE_FLOAT32", "shape": [str(len(values))], "dense": {"values": {"data": data}}}


def test_grpcurl_sees_health_on_both_ports(faulty):
    for address in (faulty.address, faulty.health_address):
        assert json.loads(grpcurl(address, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert "OpsService" not in grpcurl(faulty.health_address, "list")


def test_grpcurl_lists_the_ops(faulty):
    assert "gradwire.v1.OpsService.SparseMmBackward" in grpcurl(faulty.address, "list", "gradwire.v1.OpsService")


@pytest.mark.parametrize(
    ("rpc", "call", "expected"),
    [("AbsForward", {}, (1, 2)), ("AbsBackward", {"backward": {"cotangents": [as_json(5, 7)]}}, (-5, 7))],
)
def test_grpcurl_calls_an_op_from_json(faulty, rpc, call, expected):
    request = json.dumps({"x": as_json(-1, 2), "call": call})
    reply = grpcurl("-d", request, faulty.address, f"gradwire.v1.OpsService/{rpc}")
    assert json.loads(reply) == {"results": [as_json(*expected)]}


@pytest.mark.parametrize("page", ["protocol.md", "operations.md"])
def test_the_shell_examples_in_the_docs_print_what_they_show(faulty, page):
    needs.program("grpcurl")
    examples = re.findall(r"```sh\n(.*?)```\n\n```json\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for command, shown in examples:
        environment = clean_environment(GRADWIRE_ADDRESS=faulty.address)
        run = subprocess.run(["sh", "-ec", command], env=environment, capture_output=True, text=True, check=True)
        assert json.loads(run.stdout) == json.loads(shown)


def test_metrics_count_calls_errors_time_bytes_and_the_cache(faulty):
    with faulty.connect() as remote:
        pin = remote.pin(np.ones(1 << 17))
        remote.conj(pin), remote.conj(pin)
        with pytest.raises(gradwire.LimitExceeded):
            remote.fft.c2r(np.ones(4, complex), 0, last_dim_size=2**40)
        wait_until(lambda: faulty.metric("gradwire_compute_seconds_count", rpc="ConjForward") == 2)
        assert faulty.metric("gradwire_calls_total", rpc="ConjForward") == 2
        assert faulty.metric("gradwire_errors_total", rpc="FftC2rForward", reason="limit-exceeded") == 1
        for phase in ("queue", "compute", "transfer"):
            assert faulty.metric(f"gradwire_{phase}_seconds_sum", rpc="ConjForward") > 0
        for name, mebibytes in (("received_bytes_total", 1), ("sent_bytes_total", 2), ("cache_bytes", 1)):
            assert faulty.metric(f"gradwire_{name}") == pytest.approx(mebibytes << 20, rel=0.05)
        assert faulty.metric("gradwire_cache_hits_total") == 2
        assert faulty.metric("gradwire_memory_limit_bytes") == remote.info().memory_limit


def test_every_metric_is_documented(faulty):
    assert list(text_string_to_metric_families(faulty.metrics_page()))
    names = set(re.findall(r"# TYPE (gradwire_\w+)", faulty.metrics_page()))
    assert names == set(re.findall(r"`(gradwire_\w+)`", (ROOT / "docs" / "operations.md").read_text()))


def test_logs_are_json_lines_that_hold_nothing_a_client_sent(faulty):
    forged = 'x"}\n{"event": "forged"}'
    raw.call(faulty.address, "FftC2cForward", C2cRequest(x=raw.dense([1]), dim=[0], norm=forged))
    with faulty.connect() as remote, pytest.raises(gradwire.ServerError):
        remote.sqrt(np.array([31337.0]))
    events = [json.loads(line) for line in faulty.log().splitlines()]
    assert {"started", "call_failed", "call_crashed"} <= {event["event"] for event in events}
    assert all({"level", "timestamp"} <= event.keys() for event in events)
    assert "forged" not in faulty.log()
    assert "31337." not in faulty.log()
