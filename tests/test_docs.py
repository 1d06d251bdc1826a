"""Runs the examples in the README and in docs/, each page in an empty folder.

A page's ```python blocks run in order as one script, and each `$ otel-agents` line of a ```console block runs in its
place among them, expecting exit code 0 or the one in a closing `# exit N`. `<!-- file: NAME -->` saves the next block
under that name, `<!-- not run -->` skips it, and `<!-- prints -->` checks that its lines are in the output so far.
"""

import re
import shlex
from pathlib import Path

import pytest

from otel_agents import _semconv as semconv
from otel_agents._settings import PREFIX, Settings
from tests.support.processes import python

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>[^\n]*?) -->\n+)?```(?P<language>\w*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL
)
PRELUDE = """
import pathlib as _pathlib, subprocess as _subprocess, sys as _sys
import otel_agents as _otel_agents

def _save(name, text):
    _pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    _pathlib.Path(name).write_text(text, encoding="utf-8")

def _command(arguments, expected):
    _otel_agents.flush()
    _sys.stdout.flush()
    code = _subprocess.run([_sys.executable, "-m", "otel_agents", *arguments]).returncode
    assert code == expected, f"otel-agents {arguments} exited with {code}"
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
            for line in re.findall(r"^\$ otel-agents (.*)", body.replace("\\\n", " "), re.MULTILINE):
                expected = re.search(r"# exit (\d+)$", line)
                steps.append(f"_command({shlex.split(line, comments=True)!r}, {expected[1] if expected else 0})")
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?://|#)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"`{PREFIX}{name.upper()}`" not in text] == []


def test_every_telemetry_name_is_documented():
    text = (ROOT / "docs" / "telemetry.md").read_text(encoding="utf-8")
    names = [
        value for name, value in vars(semconv).items() if name.isupper() and isinstance(value, str) and "." in value
    ]
    assert [
        name for name in names if f"`{name}`" not in text and f"`{name.removeprefix('otel_agents.')}`" not in text
    ] == []
