"""The manual stays true: its examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from conftest import needs, run_examples

from plantpose_addon.cli import parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@needs("bpy")
def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(ROOT / "docs/python.md")
    assert names["figures"]["matched"] and names["grasp"].quality > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    text = page.read_text("utf-8").replace("\\\n", "")
    for command in re.findall(r"^(?:\.venv/bin/)?plantpose (.+)$", text, re.M):
        assert parser().parse_args(shlex.split(command, comments=True)).command
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_developers_page_names_only_code_that_exists():
    text = (ROOT / "docs/development.md").read_text("utf-8")
    paths = re.findall(r"`((?:core|formats|learn|operators|pipeline|presets|scene)/[\w/.]*)`", text)
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / "plantpose_addon" / path).exists()] == []
