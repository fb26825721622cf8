"""The manual's `python` blocks run, each page's in order."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # tracebacks point into the page
        exec(compile(lines_above + block[1], page, "exec"), names)


def test_the_readme_lists_every_page_and_no_other():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert linked == {page.name for page in PAGES[1:]}
