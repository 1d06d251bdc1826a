"""The ways that the README installs the project, each from a fresh clone of HEAD."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.timeout(900)


def run(*command, cwd):
    # Without the variables of the make that started us, which would send the inner one to our environment.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "VENV"))}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder, cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def demo_output(clone):
    return run("make", "demo", f"PYTHON={sys.executable}", cwd=clone)


def test_make_demo_does_its_own_set_up_and_leaves_the_clone_clean(clone, demo_output):
    assert "no_overcommit violated" in demo_output
    assert run("git", "status", "--porcelain", cwd=clone) == ""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_both_demos_and_the_report_from_another_folder(clone, demo_output, tmp_path, source):
    # The clone's environment already holds the runtime dependencies and no others. Only our package is replaced.
    programs = clone / ".venv" / "bin"
    target = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path / "dist", clone, cwd=tmp_path)
        (target,) = (tmp_path / "dist").iterdir()
    run(programs / "pip", "install", "--quiet", "--force-reinstall", "--no-deps", target, cwd=tmp_path)

    home = Path(
        run(programs / "python", "-c", "import otel_agents; print(otel_agents.__path__[0])", cwd=tmp_path).strip()
    )
    assert (home.parent.name, (home / "py.typed").exists()) == ("site-packages", True)
    run(programs / "otel-agents", "demo", "writer", cwd=tmp_path)
    assert "102% of the headroom" in run(programs / "otel-agents", "demo", cwd=tmp_path)
    run(programs / "otel-agents", "report", "last", "-o", "page.html", cwd=tmp_path)
    assert "no_overcommit" in (tmp_path / "page.html").read_text(encoding="utf-8")
