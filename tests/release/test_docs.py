"""The manual's examples run as written, and its links and tables are whole."""

import re
import sys

import pytest
from support.programs import REPOSITORY

import tracekit
from tracekit._library import lib, names

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


def page(name):
    return (REPOSITORY / "docs" / f"{name}.md").read_text()


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(programs, code):
    (programs.folder / "example.py").write_text(code)
    programs.run([sys.executable, "example.py"], TRACEKIT_FILE=None, TRACEKIT_PROBES=None)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), anchor


def test_every_name_variable_and_loss_is_documented():
    wanted = {
        "python": [name.removeprefix("CHANNEL_") for name in tracekit.__all__],
        "settings": names(lib.tk_core_variable_name),
        "limits": names(lib.tk_loss_name),
        "format": names(lib.tk_loss_name),
    }
    for name, words in wanted.items():
        assert [word for word in words if f"`{word}" not in page(name)] == []
