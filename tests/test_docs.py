"""The code in the docs runs, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT, clean_environment, free_port, shell_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_blocks_run(server, page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page, "python")))
    environment = clean_environment(GRADWIRE_ADDRESS=server.address)
    done = subprocess.run([sys.executable, script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_readmes_commands_run(tmp_path):
    """Those that install or test are left to tests/packaging and to CI itself."""
    commands = [line.partition("#")[0].split() for block in blocks(PAGES[0], "sh") for line in block.splitlines()]
    assert ["make", "test"] in commands
    port, environment = free_port(), shell_environment()
    (serve,) = [command for command in commands if command[0] == "gradwire-server"]
    others = [command for command in commands if command[0] == "gradwire"]
    serve, *others = [[word.replace("50051", str(port)) for word in command] for command in (serve, *others)]
    with subprocess.Popen(serve, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == f"listening on 127.0.0.1:{port}\n"
            for command in others:
                assert subprocess.run(command, env=environment, cwd=tmp_path).returncode == 0
        finally:
            server.terminate()
    assert others


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    links = {page: re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()) for page in PAGES}
    assert [link for page in PAGES for link in links[page] if not (page.parent / link).exists()] == []
    assert {ROOT / link for link in links[PAGES[0]]} >= set(PAGES[1:])
