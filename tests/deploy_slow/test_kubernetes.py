"""A real control plane on loopback. It has no nodes, so pods are made and admitted, and never run."""

import json
import subprocess
from contextlib import ExitStack
from functools import partial
from secrets import token_hex

import pytest
import yaml

from tests.deploy.harness import DEPLOY, daemon, page_commands, replaced, run, run_shell
from tests.support.servers import free_port, wait_until


@pytest.fixture
def kubeconfig(tmp_path):
    etcd, peers, port, token = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        free_port(),
        token_hex(),
    )
    key, config = tmp_path / "accounts.key", tmp_path / "kubeconfig"
    run("openssl", "genrsa", "-out", key, "2048")
    (tmp_path / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{tmp_path}/apiserver.crt"}
    settings = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    config.write_text(yaml.safe_dump(settings))
    with ExitStack() as stack:

        def start(program, flags, port=None):
            command = [program, *(f"--{name}={value}" for name, value in flags.items())]
            stack.enter_context(daemon(command, tmp_path / f"{program}.log", port))

        start(
            "etcd",
            {
                "data-dir": tmp_path / "etcd",
                "listen-client-urls": etcd,
                "advertise-client-urls": etcd,
                "listen-peer-urls": peers,
            },
        )
        start(
            "kube-apiserver",
            {
                "etcd-servers": etcd,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "endpoint-reconciler-type": "none",
                "secure-port": port,
                "cert-dir": tmp_path,
                "token-auth-file": tmp_path / "tokens.csv",
                "authorization-mode": "RBAC",
                "service-account-issuer": "https://localhost",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
            },
            port,
        )
        probe = ["kubectl", f"--kubeconfig={config}", "get", "--raw=/readyz"]
        wait_until(lambda: subprocess.run(probe, capture_output=True).returncode == 0, 120)
        start(
            "kube-controller-manager",
            {
                "kubeconfig": config,
                "secure-port": 0,
                "leader-elect": "false",
                "controllers": "serviceaccount,deployment,replicaset,horizontalpodautoscaling,disruption",
            },
        )
        yield str(config)


@pytest.mark.parametrize(("overlay", "device", "gpus"), [("gpu", "cuda", "1"), ("cpu", "cpu", None)])
def test_the_pages_commands_lead_to_restricted_pods(tmp_path, secrets, kubeconfig, overlay, device, gpus):
    environment = {"KUBECONFIG": kubeconfig, "KUBECACHEDIR": str(tmp_path / "cache")}
    kubectl = partial(run, "kubectl", "--warnings-as-errors", "-n", "gradwire", **environment)

    def get(*what):
        return json.loads(kubectl("get", *what, "-o", "json"))

    changes = {
        "-k deploy/kubernetes/gpu": f"-k deploy/kubernetes/{overlay}",
        "deploy/secrets": secrets.folder,
        "kubectl": "kubectl --warnings-as-errors",
    }
    run_shell(replaced(page_commands("Kubernetes"), changes), **environment)
    rendered = tmp_path / "rendered.yaml"
    rendered.write_text(run("kustomize", "build", DEPLOY / "kubernetes" / overlay))
    kubectl("apply", "--dry-run=server", "--validate=strict", "-f", rendered)

    # The second pod comes only if the autoscaler has found the Deployment.
    wait_until(lambda: get("poddisruptionbudget/gradwire")["status"].get("expectedPods") == 2, 120)
    selector = ",".join(f"{key}={value}" for key, value in get("service/gradwire")["spec"]["selector"].items())
    wait_until(lambda: len(get("pods", "-l", selector)["items"]) == 2)
    pod = get("pods")["items"][0]
    (container,) = pod["spec"]["containers"]
    assert container["image"] == f"gradwire:{device}"
    assert {"name": "GRADWIRE_SERVER_DEVICE", "value": device} in container["env"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == gpus

    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    files = {
        f"{mount['mountPath']}/{key}"
        for mount in container["volumeMounts"]
        if (secret := volumes[mount["name"]].get("secret"))
        for key in get("secret", secret["secretName"])["data"]
    }
    assert files == {argument.partition("=")[2] for argument in container["args"] if "=/" in argument}

    # Their admission means something only if the level is enforced.
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        kubectl("run", "unconfined", "--image=gradwire:cpu", "--dry-run=server")
