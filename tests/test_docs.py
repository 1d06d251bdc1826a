"""Runs the examples in the README and in docs/, each page in an empty folder.

A page's ```python blocks run in order as one script, and each `$ otel-agents` line of a ```console block runs in its
place among them, expecting exit code 0 or the one in a closing `# exit N`. Any lines below a command must be its
output, where `...` stands for any text. `<!-- file: NAME -->` saves the next block under that name, `<!-- not run -->`
skips it, and `<!-- prints -->` checks that the script printed its lines.
"""

import re
import shlex
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.contract.surface import recorded_names
from tests.support.processes import python

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>[^\n]*?) -->\n+)?```(?P<language>\w*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL
)
COMMAND = re.compile(r"^\$ otel-agents (?P<line>.*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE)
PRELUDE = """
import doctest as _doctest, pathlib as _pathlib, subprocess as _subprocess, sys as _sys
import otel_agents as _otel_agents

def _save(name, text):
    _pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    _pathlib.Path(name).write_text(text, encoding="utf-8")

def _command(arguments, expected, shown):
    _otel_agents.flush()
    command = [_sys.executable, "-m", "otel_agents", *arguments]
    done = _subprocess.run(command, stdout=_subprocess.PIPE, stderr=_subprocess.STDOUT, encoding="utf-8")
    assert done.returncode == expected, f"otel-agents {arguments} exited with {done.returncode}: {done.stdout}"
    flags = _doctest.ELLIPSIS | _doctest.NORMALIZE_WHITESPACE
    matches = _doctest.OutputChecker().check_output(shown or "...", done.stdout, flags)
    assert matches, f"otel-agents {arguments} printed: {done.stdout}"
"""


def examples(page):
    """The page's script, and the lines that it must print."""
    steps, printed = [], []
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        mark, body = block["mark"] or "", block["body"]
        if mark.startswith("file: "):
            steps.append(f"_save({mark.removeprefix('file: ')!r}, {body!r})")
        elif mark == "prints":
            printed += [" ".join(line.split()) for line in body.splitlines() if line.strip()]
        elif mark != "not run" and block["language"] == "python":
            steps.append(body)
        elif mark != "not run" and block["language"] == "console":
            for line, shown in COMMAND.findall(body.replace("\\\n", " ")):
                expected = re.search(r"# exit (\d+)$", line)
                arguments = shlex.split(line, comments=True)
                steps.append(f"_command({arguments!r}, {expected[1] if expected else 0}, {shown!r})")
    return steps, printed


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)[0]], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    steps, printed = examples(page)
    (tmp_path / "docs_page.py").write_text("\n".join([PRELUDE, *steps]), encoding="utf-8")
    done = python("docs_page.py", cwd=tmp_path, timeout=550)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    output = " ".join((done.stdout + done.stderr).split())
    assert [line for line in printed if line not in output] == []


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    found = []
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            found.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {f"{name}-{found[:at].count(name)}" if name in found[:at] else name for at, name in enumerate(found)}


def broken_links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(unquote(link))
        target = page.parent / url.path if url.path else page
        if not url.scheme and (not target.exists() or (url.fragment and url.fragment not in anchors(target))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_or_anchor_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# `a=1`, b\n# Twice\n# Twice\n```sh\n# comment\n```\n")
    sound = ["other.md", "other.md#a1-b", "other.md#twice-1", "#top", "https://example.com/#x"]
    broken = ["gone.md", "other.md#top", "other.md#comment", "#twice"]
    page = tmp_path / "page.md"
    page.write_text("# Top\n" + "".join(f"[two\nlines]({link}) " for link in sound + broken) + "![](gone.png)")
    assert list(broken_links(page)) == [*broken, "gone.png"]


def test_the_pages_that_other_files_name_exist():
    folders = ("otel_agents", "benchmarks", "collector", "deploy", "grafana")
    files = [path for folder in folders for kind in ("py", "yaml") for path in (ROOT / folder).rglob(f"*.{kind}")]
    named = {name for path in files for name in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8"))}
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in recorded_names("variable") if f"`{name}`" not in text] == []


def test_every_telemetry_name_is_documented():
    text = (ROOT / "docs" / "telemetry.md").read_text(encoding="utf-8")
    names = [name for name in recorded_names("telemetry") if "." in name]
    assert [
        name for name in names if f"`{name}`" not in text and f"`{name.removeprefix('otel_agents.')}`" not in text
    ] == []


def test_the_modules_that_the_development_page_names_exist():
    named = re.findall(
        r"`((?:_|invariants)[\w/]+\.py)`", (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
    )
    assert len(named) > 10
    assert [name for name in named if not (ROOT / "otel_agents" / name).exists()] == []
