"""Each page opens with an example that works, the index lists it, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.support.pipeline import cli
from tests.support.reader import Reader

PAGES = sorted((ROOT / "docs").glob("*.md"))
DOCUMENTS = [*PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/*/README.md"), *ROOT.glob("client/*.md")]
# The tutorial has a test of its own, and the others teach no task.
NO_OPENING_EXAMPLE = {"tutorial", "glossary", "choosing", "architecture", "benchmarks"}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", DOCUMENTS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == []


@pytest.mark.external
@pytest.mark.parametrize("page", [page for page in PAGES if page.stem not in NO_OPENING_EXAMPLE], ids=lambda p: p.stem)
def test_the_opening_example(page, after_the_demo, monkeypatch):
    shutil.copytree(after_the_demo, Path.cwd(), dirs_exist_ok=True)
    monkeypatch.setenv("SPANGATE_STORE", "spangate-demo")
    with Reader() as reader:
        reader.follow(page.read_text().partition("\n## ")[0])
    assert reader.checked


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    """What the examples use of a clone in which the demo has run."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("rules", "examples", "deploy", "collector"):
        shutil.copytree(ROOT / name, folder / name)
    cli("demo", "--store", folder / "spangate-demo", "--format", "json")
    return folder
