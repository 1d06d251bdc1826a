import sys
import textwrap
import types

import pytest

import otel_agents
from tests.support.commands import cli


class Project:
    """An empty folder, the commands run in this process, and a module `project_app` for them to load."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.app = types.ModuleType("project_app")
        monkeypatch.setitem(sys.modules, "project_app", self.app)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.chdir(folder)

    def cli(self, *arguments):
        return cli(*arguments, expect=None)

    def case(self, text, name="case"):
        path = self.folder / "golden" / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def command(self, command, graph, *arguments, rules=(), target="golden"):
        self.app.graph, self.app.rules = graph, list(rules)
        loaded = ("--invariants", "project_app") if rules else ()
        return self.cli(command, target, "--graph", "project_app:graph", *loaded, *arguments)

    def replay(self, graph, *arguments, **options):
        return self.command("replay", graph, *arguments, **options)

    def explore(self, graph, *arguments, **options):
        return self.command("explore", graph, *arguments, **options)

    def trace(self, act, **options):
        """Do something under tracing, into the local store."""
        otel_agents.instrument(**options)
        try:
            act()
        finally:
            otel_agents.uninstrument()

    def add(self, *arguments):
        return self.cli("golden", "add", *arguments, "-o", "golden/case.yaml", "--force")


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)
