"""A server with the Deployment's own arguments, probed as the kubelet would."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gradwire
from tests.deploy.harness import DEPLOY, replaced
from tests.support.servers import wait_until


def manifest(name):
    return yaml.safe_load((DEPLOY / "kubernetes/gpu" / f"{name}.yaml").read_text())


TEMPLATE = manifest("deployment")["spec"]["template"]
(CONTAINER,) = TEMPLATE["spec"]["containers"]
FLAGS = dict(argument.split("=") for argument in CONTAINER["args"])
PORTS = {
    role: int(FLAGS[flag].split(":")[1])
    for role, flag in {"grpc": "--listen", "health": "--health-listen", "metrics": "--metrics-listen"}.items()
}
SECRET_KEYS = {"gradwire-tokens": ["tokens"], "gradwire-tls": ["tls.crt", "tls.key"]}


def flags_on_loopback(secrets):
    changes = {f"0.0.0.0:{port}": "127.0.0.1:0" for port in PORTS.values()}
    volumes = {volume["name"]: volume for volume in TEMPLATE["spec"]["volumes"]}
    for mount in CONTAINER["volumeMounts"]:
        if secret := volumes[mount["name"]].get("secret"):
            keys = SECRET_KEYS[secret["secretName"]]
            changes |= {f"{mount['mountPath']}/{key}": secrets.folder / key for key in keys}
    return replaced("\n".join(CONTAINER["args"]).replace("=", "\n"), changes).split("\n")


def passes(server, kind):
    probe = CONTAINER[f"{kind}Probe"]["grpc"]
    address = {PORTS["grpc"]: server.address, PORTS["health"]: server.health_address}[probe["port"]]
    request = health_pb2.HealthCheckRequest(service=probe.get("service", ""))
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
        except grpc.RpcError:
            return False
    return reply.status == reply.SERVING


def test_ports_and_the_grace_period_agree_with_the_arguments():
    assert {port["name"]: port["containerPort"] for port in CONTAINER["ports"]} == PORTS
    assert int(TEMPLATE["metadata"]["annotations"]["prometheus.io/port"]) == PORTS["metrics"]
    # A headless Service translates no ports.
    assert [port["port"] for port in manifest("service")["spec"]["ports"]] == [PORTS["grpc"]]
    pause = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + float(FLAGS["--drain-timeout"]) < TEMPLATE["spec"]["terminationGracePeriodSeconds"]


def test_the_pod_serves_passes_its_probes_and_drains(secrets, start_server):
    server = start_server(*flags_on_loopback(secrets))
    assert all(passes(server, kind) for kind in ("startup", "readiness", "liveness"))
    with pytest.raises(gradwire.Unauthenticated):
        secrets.connect(server.address, token=None)
    with secrets.connect(server.address) as remote, ThreadPoolExecutor() as pool:
        assert remote.nanmedian(np.array([1, np.nan, 2])) == 1.5
        # The autoscaler's metric is the rate of this one.
        assert server.metric("gradwire_busy_seconds_total") > 0

        # A path's Laplacian takes one iteration for each node, which keeps the call under way.
        n = 6000
        nodes = np.arange(n)
        indices = np.hstack([[nodes, nodes], [nodes[1:], nodes[:-1]], [nodes[:-1], nodes[1:]]])
        laplacian = gradwire.Coo(indices, np.repeat([2.0, -1.0], [n, 2 * n - 2]))
        solving = pool.submit(remote.sparse.cg, laplacian, np.eye(1, n)[0])
        wait_until(lambda: server.metric("gradwire_calls_total") == 2)
        server.process.terminate()
        wait_until(lambda: not passes(server, "readiness"))
        np.testing.assert_allclose(solving.result(), (n - nodes) / (n + 1), atol=1e-6)
    assert server.process.wait(60) == 0
