"""`gradwire run` as a command. tests/libraries has it run whole training scripts."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.servers import ROOT, shell_environment


def gradwire_run(*arguments, cwd=ROOT, **variables):
    command = ["gradwire", "run", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=shell_environment(**variables), capture_output=True, text=True)


def test_a_module_finds_a_gpu_on_a_server_with_a_token(start_server, tmp_path):
    (tmp_path / "token").write_text(token := "a-token-that-is-long-enough")
    server = start_server("--token-file", tmp_path / "token")
    inside = ["-q", "--noconftest", "-p", "no:cacheprovider", Path(__file__).with_name("inside.py")]
    run = gradwire_run("-m", "pytest", *inside, GRADWIRE_ADDRESS=server.address, GRADWIRE_TOKEN=token)
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_script_gets_its_arguments_and_folder_and_gives_its_status(server, tmp_path):
    (folder := tmp_path / "my café").mkdir()
    (folder / "beside.py").write_text("def read(x):\n    return x.item()\n")
    (folder / "train.py").write_text(
        "import sys, torch, beside\n"
        "x = torch.zeros((), device='cuda')\n"
        "print(__name__, sys.argv[1:], [beside.read(x.add_(1)) for _ in range(3)], float(x + 1))\n"
        "sys.exit(7)\n"
    )
    arguments = ["--address", "elsewhere", "-m", "--", "-h"]
    run = gradwire_run("--address", server.address, folder / "train.py", *arguments, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (7, f"__main__ {arguments} [1.0, 2.0, 3.0] 4.0\n")
    line = re.escape(f"{folder / 'beside.py'}:2")
    assert re.fullmatch(rf"gradwire: \d round trips, \d+\.\d s spent waiting; most reads \(3\) at {line}\n", run.stderr)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "import ctypes; ctypes.CDLL('libcudart.so.0')",
            r'call last\):\n  File "[^"]*train.py", line 2.*cannot serve a CUDA',
        ),
        ("x = torch.ones(2).cuda(); x[x.long() + 5] = 0", r'index.*recorded at "[^"]*train.py", line 2'),
    ],
    ids=["native code", "a write that nothing reads"],
)
def test_an_error_ends_it_with_the_scripts_line(server, tmp_path, line, message):
    (tmp_path / "train.py").write_text(f"import torch\n{line}\n")
    run = gradwire_run("train.py", cwd=tmp_path, GRADWIRE_ADDRESS=server.address)
    assert run.returncode == 1
    assert re.search(message, run.stderr, re.DOTALL), run.stderr


def test_a_missing_script_is_named():
    run = gradwire_run("no such.py")
    assert (run.returncode, run.stderr) == (1, "gradwire: there is no script 'no such.py'\n")


def test_no_other_process_has_the_imitation(remote):
    x = remote.put(torch.ones(1))
    assert not x.is_cuda and x.device.type != "cuda"
    assert torch.cuda.is_available.__module__ == "torch.cuda"
