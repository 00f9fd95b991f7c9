"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from rienda.cli.starting import init
from rienda.loading import load_agent

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (not run|real)\b[^\n]*-->\s*)?^```(\w+)\n(.*?)^```", re.S | re.M)


def blocks(page, language, marks=("",)):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [code for mark, written_in, code in found if written_in == language and mark in marks]


def examples():
    for page in PAGES:
        if blocks(page, "python", ["real"]):
            yield pytest.param(
                page, id=page.name, marks=[pytest.mark.real, pytest.mark.timeout(900)]
            )
        elif blocks(page, "python"):
            yield pytest.param(page, id=page.name)


@pytest.mark.parametrize("page", list(examples()))
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page, "python", ["", "real"])), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_agent_file_example_loads(tmp_path):
    init(tmp_path)
    (text,) = blocks(ROOT / "docs" / "agent-file.md", "toml")
    (tmp_path / "agent.toml").write_text(text, encoding="utf-8")
    assert list(load_agent(str(tmp_path)).flows) == ["goodwill"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{name}#{anchor}"
