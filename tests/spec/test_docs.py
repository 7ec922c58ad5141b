"""The manual's links, manifests and commands."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from eagerfleet_operator.spec.documents import parse_documents
from eagerfleet_operator.spec.validation import check_cluster

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        for title in re.findall("(?m)^#+ (.*)", page.read_text())
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_manifests_are_valid(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for block in re.findall(r"(?s)```yaml\n(apiVersion: eagerfleet.*?)```", page.read_text()):
        assert check_cluster(*parse_documents(block.encode())).spec.jobs


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.parametrize("line", re.findall(r"(?m)^\$ (eagerfleet .*)", (ROOT / "docs/cli.md").read_text()))
def test_the_commands_run(line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert "worker" in subprocess.check_output(shlex.split(line), cwd=ROOT, env=os.environ | {"PATH": path}, text=True)
