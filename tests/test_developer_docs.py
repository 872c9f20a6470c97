"""The developer's pages name only files and make targets that exist."""

import re

import pytest

from tests.support.servers import ROOT

# The pages give a path from the root of the checkout, or from that of its package.
ROOTS = [ROOT, ROOT / "client/gradwire", ROOT / "server/gradwire_server", ROOT / "protos/gradwire_protos"]


@pytest.mark.parametrize("page", ["architecture.md", "developing.md"])
def test_every_source_path_exists(page):
    paths = re.findall(r"[` ](\w[\w/-]*(?:/|\.py|\.proto|\.toml|\.txt))`", (ROOT / "docs" / page).read_text())
    assert len(paths) > 20
    assert [path for path in paths if not any((root / path).exists() for root in ROOTS)] == []


def test_the_page_names_every_make_target_and_no_other():
    makefile = (ROOT / "Makefile").read_text()
    suites = re.search(r"^SUITES := (.*)", makefile, re.MULTILINE)[1].split()
    targets = {*re.findall(r"^([a-z][a-z-]*):", makefile, re.MULTILINE), *(f"test-{suite}" for suite in suites)}
    assert set(re.findall(r"`make ([a-z-]+)", (ROOT / "docs/developing.md").read_text())) == targets
