"""The code in the docs runs, and their links lead somewhere."""

import codeop
import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT, clean_environment, free_port, shell_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def examples(page):
    """Each Python block, and what it prints if a text block straight after it shows that."""
    found = re.finditer(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page.read_text(), re.MULTILINE | re.DOTALL)
    return [match.groups() for match in found]


def anchors(page):
    """Those that GitHub makes of the headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_python_blocks_run_and_print_what_is_shown(server, page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("".join(f"{code}print(end='\\f')\n" for code, _ in examples(page)))
    environment = clean_environment(GRADWIRE_ADDRESS=server.address)
    done = subprocess.run([sys.executable, script], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (code, shown), printed in zip(examples(page), done.stdout.split("\f")[:-1], strict=True):
        assert shown is None or printed == shown, code


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_python_blocks_can_be_pasted_into_a_terminal(page):
    """There, an indented statement ends at the first blank line, and only at one."""
    for code, _ in examples(page):
        statement = []
        for line in [*code.splitlines(), ""]:
            statement.append(line)
            if codeop.compile_command("\n".join(statement), page.name):
                statement = []
        assert statement == []


def test_the_readmes_commands_run(tmp_path):
    """Those that install or test are left to tests/packaging and to CI itself."""
    commands = [line.partition("#")[0].split() for block in blocks(PAGES[0], "sh") for line in block.splitlines()]
    assert ["make", "test"] in commands
    (tmp_path / "train.py").write_text(blocks(ROOT / "docs/run.md", "python")[0])
    port, environment = free_port(), shell_environment()
    (serve,) = [command for command in commands if command[0] == "gradwire-server"]
    others = [command for command in commands if command[0] == "gradwire"]
    serve, *others = [[word.replace("50051", str(port)) for word in command] for command in (serve, *others)]
    with subprocess.Popen(serve, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == f"listening on 127.0.0.1:{port}\n"
            for command in others:
                connected = {**environment, "GRADWIRE_ADDRESS": f"127.0.0.1:{port}"}
                assert subprocess.run(command, env=connected, cwd=tmp_path).returncode == 0
        finally:
            server.terminate()
    assert others


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in PAGES[0].read_text()] == []
