import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from gradwire_protos.v1.ops_pb2 import UnaryRequest
from tests.serving import raw
from tests.support.servers import ROOT, clean_environment

METRICS = ("--metrics-listen", "127.0.0.1:0")
HEALTH = ("--health-listen", "127.0.0.1:0")


def assert_serves(remote):
    assert remote.abs(np.array([-1.0, 2.0])).tolist() == [1, 2]


def health_of(address, service=""):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=20)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def run_python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    environment = clean_environment(**variables)
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=200)


@contextmanager
def script(source, *arguments, **variables):
    """A running Python program, whose output the test reads."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(source), *arguments]
    environment = clean_environment(**variables)
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def closed_port():
    """Bound, so that nothing else can take it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextmanager
def holding_memory(server, mebibytes):
    """A call that has been admitted, and whose upload has yet to come."""
    header = UnaryRequest(x=raw.announced(mebibytes << 18), call={"ask_first": True})
    with raw.Call(server.address, "NegForward", header) as call:
        assert next(call.replies).go_ahead
        yield call


def finish_upload(call, mebibytes):
    """Completes the call of `holding_memory`, and returns the size of its result."""
    call.send(*[raw.chunk(1 << 20)] * mebibytes)
    return sum(len(reply.chunk) for reply in call.finish())
