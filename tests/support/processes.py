"""Runs the command, or a script, in a process of its own."""

import os
import subprocess
import sys
import textwrap


def python(*arguments, cwd, env=None, timeout=150):
    environment = {**os.environ, "PYTHONUTF8": "1", **(env or {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", timeout=timeout)


def cli(*arguments, cwd, env=None):
    return python("-m", "otel_agents", *arguments, cwd=cwd, env=env)


def write_script(folder, *parts, name="app.py"):
    path = folder / name
    path.write_text("\n".join(map(textwrap.dedent, parts)), encoding="utf-8")
    return path


COUNTER_APP = """
    from typing import TypedDict
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        n: int

    builder = StateGraph(State)
    builder.add_node("add", lambda state: {"n": state["n"] + 1})
    builder.add_edge(START, "add")
    graph = builder.compile(name="counter")
"""
