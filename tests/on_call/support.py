"""Runs that hang, a conversation with one of everything, and the pages' server."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import otel_agents
from tests.gates.support import Clerk, refunds, small
from tests.reading.support import recording
from tests.support.commands import cli

PRICES = {"house-1": {"input": 1, "output": 10}}
#: What a person must never be shown.
INTERNALS = re.compile(r"\$type|Message\{|\w\._\w+\.|<locals>")


class Hang:
    """`wait` is for the app to call. Inside `during`, the app is stopped there."""

    def __init__(self):
        self._entered, self._released = threading.Event(), threading.Event()

    def wait(self, *_):
        self._entered.set()
        assert self._released.wait(120)

    def close(self):
        self._released.set()

    @property
    def tool(self):
        @tool
        def vendor(order: str = "") -> str:
            """Ask the vendor."""
            self.wait()
            return "shipped"

        return vendor

    @contextlib.contextmanager
    def during(self, call, *arguments):
        with ThreadPoolExecutor() as pool:
            result = pool.submit(call, *arguments)
            try:
                assert self._entered.wait(60), result.result(0)
                yield
            finally:
                self.close()
        result.result()


def listed(*filters):
    return cli("runs", "--json", *filters).json


def on(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def says(text):
    return {"messages": [("user", text)]}


def play_desk(shape=None, thread_id="cust-7", text="Refund order 41", **settings):
    """Two turns. In each, one call fails, one is denied, and one waits for a person. `text` goes everywhere."""

    @tool
    def look(note: str) -> str:
        """Look the order up."""
        raise ToolException(f"no such order: {note}")

    @tool
    def refund(amount: int) -> str:
        """Pay money back."""
        return f"paid {amount} after {interrupt(f'Pay for {text}?')}"

    look.handle_tool_error = True
    tools, turns = [look, refund], [[("look", {"note": text})], refunds(950), refunds(80)]
    if shape:
        app = shape(tools, turns, InMemorySaver())
    else:
        app = create_agent(
            Clerk(turns=turns), tools, name="clerk", system_prompt=f"Be brief. {text}", checkpointer=InMemorySaver()
        )
    with recording(invariants=[small(on_violation="deny")], prices=PRICES, **settings):
        for turn in (text, "And again"):
            app.invoke(says(turn), on(thread_id))
            app.invoke(Command(resume=f"yes to {text}"), on(thread_id))


def started(*arguments, **variables):
    """A Python process that can import the tests."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), **variables}
    environment.pop("OTEL_AGENTS_PROGRESS_AFTER", None)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@contextlib.contextmanager
def serving(*options):
    """A client of `otel-agents ui`, which must print nothing but its address."""
    otel_agents.flush()
    with started("-m", "otel_agents", "ui", "--port", 0, *options) as process:
        try:
            line = process.stdout.readline()
            address = re.search(r" at (http://\S+)/ until", line)
            assert address, line + process.stdout.read()
            with httpx.Client(base_url=address[1], trust_env=False, timeout=60, follow_redirects=True) as client:
                yield client
        finally:
            process.terminate()
        assert process.stdout.read() == ""
