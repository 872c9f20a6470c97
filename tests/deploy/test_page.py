"""The commands of docs/deploy.md that need neither a GPU, a container engine nor a cluster."""

import stat

from tests.deploy.harness import by_name, daemon, page_commands, replaced, run_shell
from tests.support.servers import DEVICE, ROOT, free_port, shell_environment


def test_only_their_owner_can_reach_the_secrets(secrets):
    assert stat.S_IMODE(secrets.folder.stat().st_mode) == 0o700


def test_a_client_reaches_the_secured_server(tmp_path, secrets):
    port = free_port()
    serve = replaced(page_commands("Run one server"), {"0.0.0.0:50051": f"127.0.0.1:{port}", "cuda:0": DEVICE})
    connect = replaced(page_commands("Connect a client"), {"gpu-box:50051": f"localhost:{port}"})
    with daemon(["bash", "-c", f"exec {serve}"], tmp_path / "log", port, cwd=secrets.checkout, env=shell_environment()):
        assert "Gradients match" in run_shell(connect, cwd=secrets.checkout)


def test_dask_workers_stack_frames_on_both_replicas(secrets, start_server):
    files = {"--token-file": "tokens", "--tls-cert": "tls.crt", "--tls-key": "tls.key"}
    flags = [f"{flag}={secrets.folder / name}" for flag, name in files.items()]
    replicas = [start_server(*flags, "--metrics-listen", "127.0.0.1:0") for _ in range(2)]
    changes = {f"gpu-box:{50051 + number}": by_name(replica.address) for number, replica in enumerate(replicas)}
    script = replaced(page_commands("Data larger than one machine"), {"examples/": f"{ROOT}/examples/", **changes})
    output = run_shell(script, cwd=secrets.checkout, GRADWIRE_TOKEN=secrets.token)
    assert "in 16 tiles; the result matches NumPy" in output
    calls = [replica.metric("gradwire_calls_total") for replica in replicas]
    assert sum(calls) == 16
    assert min(calls) > 0
