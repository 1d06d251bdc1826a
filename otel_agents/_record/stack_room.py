"""Makes room on Python's stack for runs that are nested very deeply."""

import sys

#: Our wrappers add frames to LangGraph's for each subgraph, so an app that just fits would no longer fit when traced.
TO_RECORD = 2
#: A page takes about twenty frames for each sub-agent.
TO_SHOW = 5
_DEEP = 20
_HIGHEST_LIMIT = 2**31 - 1
_apps_limit = _raised_to = 0


def make_stack_room(depth: int, times: int) -> None:
    """Multiplies the app's recursion limit, if a run has very many runs above it.

    The limit is not put back, since another thread may be past the old one by then.
    """
    global _apps_limit, _raised_to
    if depth >= _DEEP:
        if (limit := sys.getrecursionlimit()) != _raised_to:
            _apps_limit = limit
        _raised_to = max(limit, min(times * _apps_limit, _HIGHEST_LIMIT))
        sys.setrecursionlimit(_raised_to)
