"""Run each page's `python` blocks from top to bottom. Blocks marked `py` are only shown."""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

DOCS = Path(__file__).parent
PAGES = sorted([*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#]+)")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        blank_lines = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the line
        exec(compile(blank_lines + block[1], page, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = LINK.findall(BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_runs_as_a_script_where_processes_are_spawned(tmp_path):
    spawn = "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n"
    blocks = BLOCK.findall((DOCS.parent / "README.md").read_text())
    (script := tmp_path / "readme.py").write_text(spawn + "".join(blocks))
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=600)
