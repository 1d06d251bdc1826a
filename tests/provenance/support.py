import json

import otel_agents
from tests.support.commands import cli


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
    result = cli(*arguments, expect=None)
    parsed = "--json" in arguments and result.code != 2
    return result.code, json.loads(result.out + result.err) if parsed else " ".join((result.out + result.err).split())
