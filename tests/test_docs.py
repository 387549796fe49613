"""The docs say what the product does."""

import re
import shlex

import pytest
from support import ROOT, command

from callsites.model import limits

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("block", blocks("console"))
def test_console_examples(block, monkeypatch):
    """A line of `[...]` stands for output that the page leaves out."""
    monkeypatch.chdir(ROOT)
    for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
        line, _, shown = example.partition("\n")
        program, *arguments = shlex.split(line)
        outcome = command(*arguments)
        assert program == "callsites"
        pattern = re.escape(shown.rstrip()).replace(re.escape("[...]"), ".*")
        assert re.fullmatch(pattern, (outcome.out + outcome.err).rstrip(), re.S), outcome


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples(block, monkeypatch, capsys):
    """The comment lines that end an example are what it prints."""
    monkeypatch.chdir(ROOT)
    exec(block, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", block, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_limits_is_whole_and_current():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    stated = {name: int(value.replace(",", "")) for name, value in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}
