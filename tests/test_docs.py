"""The manual's `python` blocks run, each page's in order, and what else it names exists."""

import pkgutil
import re
import shlex
from pathlib import Path

import pytest
import typer.main

from controllers.cli.app import app

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
TEXTS = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]


def found(pattern):
    """Each distinct match, with a file that has it."""
    return {
        match: file.name
        for file in TEXTS
        for match in re.findall(pattern, file.read_text("utf-8").replace("\\\n", ""), re.MULTILINE)
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # tracebacks point into the page
        exec(compile(lines_above + block[1], page, "exec"), names)


def test_the_index_lists_every_page_and_every_command():
    index = (ROOT / "docs/index.md").read_text("utf-8")
    assert {"index.md", *re.findall(r"\(([\w-]+\.md)", index)} == {page.name for page in MANUAL}
    assert {*typer.main.get_command(app).commands} <= {*re.findall(r"`(?:mbrl )?(\w+)`", index)}


def test_every_path_exists():
    paths = found(r"(?<![\w/])((?:benchmarks|controllers|docs|examples|mbrl|tests)/[a-z][\w/.*-]*)")
    scripts = found(r"python -m (benchmarks[\w.]*\w)")
    paths |= {f"{name.replace('.', '/')}*": file for name, file in scripts.items()}
    assert {p: file for p, file in paths.items() if not any(ROOT.glob(p.rstrip("./")))} == {}


def test_every_name_imports():
    names = found(r"(?<![\w/.])((?:controllers|mbrl)(?:\.\w+)+)")
    for module, listed in found(r"^from ((?:controllers|mbrl)\S*) import (.*)"):
        names |= {f"{module}.{name}": module for name in listed.split(", ")}
    for name in names:
        pkgutil.resolve_name(name)


def test_every_command_has_its_options():
    commands = typer.main.get_command(app).commands
    for line, file in found(r"(?:^|`)mbrl ([a-z][^`\n]*)").items():
        name, *words = shlex.split(line, comments=True)
        known = {option for p in commands[name].params for option in p.opts + p.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= {*known, "--help"}, file
