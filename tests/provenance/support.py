import contextlib
import io
import json
import sys
from unittest import mock

import otel_agents
from otel_agents._cli.main import main


def agent(name, **update):
    return otel_agents.traceable(lambda state: {**state, **update}, name=name)


def reader(sources, rejected=(), **update):
    def read(state):
        for name, text in sources.items():
            otel_agents.source(name, text, rejected="too old" if name in rejected else None)
        return {**state, **update}

    return otel_agents.traceable(read, name="reader")


def run_of(*agents, state=None):
    with otel_agents.pipeline("p") as block:
        state = state or {"topic": "t"}
        for each in agents:
            state = each(state)
    return block.run


def command(*arguments):
    """The exit code and the output, parsed if it is JSON."""
    otel_agents.flush()
    out, code = io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["otel-agents", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(out),
    ):
        try:
            main()
        except SystemExit as ending:
            code = ending.code
    return code, json.loads(out.getvalue()) if "--json" in arguments and code != 2 else " ".join(out.getvalue().split())
