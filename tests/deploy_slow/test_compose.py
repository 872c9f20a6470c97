import json
import re
from pathlib import Path

import numpy as np
import pytest

import gradwire
from tests.deploy.harness import DEPLOY, check_silent_calls, run


def services(name, secrets):
    config = json.loads(run("docker-compose", "-f", DEPLOY / name, "config", "--format", "json"))
    for secret in config["secrets"].values():
        assert (secrets.checkout / Path(secret["file"]).relative_to(DEPLOY.parent)).is_file()
    for service in config["services"].values():
        assert service["read_only"]
        if build := service.get("build"):
            assert Path(build["context"], build["dockerfile"]) == DEPLOY / "Dockerfile"
    return config["services"]


def mounted(service, secrets):
    return {secret["target"]: str(secrets.folder / secret["source"]) for secret in service["secrets"]}


def variables(service, secrets):
    return {name: mounted(service, secrets)[path] for name, path in service["environment"].items()}


def test_the_single_server_has_tls_and_tokens(secrets, start_server):
    server = start_server(env=variables(services("compose.yaml", secrets)["server"], secrets))
    with secrets.connect(server.address) as remote:
        assert remote.neg(np.ones(1)) == -1
    with pytest.raises(gradwire.Unauthenticated):
        secrets.connect(server.address, token=None)


def test_nginx_finds_its_files_and_a_replica_on_each_gpu(secrets):
    replicas = services("compose.replicas.yaml", secrets)
    proxy, config = replicas.pop("nginx"), (DEPLOY / "nginx.conf").read_text()
    assert set(re.findall(r"server (\S+):50051", config)) == set(replicas) == set(proxy["depends_on"])
    assert set(re.findall(r"/run/secrets/[\w.]+", config)) == set(mounted(proxy, secrets))
    gpus = [each["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] for each in replicas.values()]
    assert gpus == [["0"], ["1"]]
    assert not any("ports" in replica for replica in replicas.values())


def test_a_call_outlasts_the_default_timeouts_of_nginx(tmp_path, secrets, start_server):
    found = services("compose.replicas.yaml", secrets)
    # A replica that thaws must not take its own pause for the client's.
    replicas = [
        start_server("--stall-timeout", 600, env=variables(found[f"replica-{number}"], secrets)) for number in range(2)
    ]
    with pytest.raises(gradwire.Unauthenticated):
        replicas[0].connect()
    check_silent_calls(tmp_path, secrets, replicas, 65)
