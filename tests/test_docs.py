"""Every Python example in the README and the docs runs, and every link between pages leads somewhere."""

import re
from pathlib import Path

import pytest

import fastgm as gm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Those marked `<!-- not run -->` download a model or need a cluster."""
    found = re.findall(r"(<!-- not run -->\s+)?```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    return [code for skipped, code in found if not skipped]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in examples(page):
        exec(compile(code, page.name, "exec"), names)
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in gm.__all__ if not re.search(rf"`{name}\b", reference)] == []
