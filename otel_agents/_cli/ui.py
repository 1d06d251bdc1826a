"""`ui`: serves the pages."""

import contextlib
import logging
import socket
from typing import Annotated

import typer

from otel_agents._cli.options import LOCAL_STORE, Origin
from otel_agents._cli.output import UsageError, note, say

PORT = 8318
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. The pages have no login: see docs/on-call.md.")
    ] = _LOOPBACK[0],
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A further name that browsers reach it by, with no port. Can be repeated."),
    ] = None,
    origin: Origin = LOCAL_STORE,
) -> None:
    """Serve pages to browse runs, findings and threads. It changes nothing."""
    try:
        from waitress.server import create_server

        from otel_agents._views.page.server import make_app
    except ImportError as error:
        raise UsageError(f"ui needs the extra `ui`: pip install 'otel-agents[ui]' ({error})") from error

    if not host.strip():
        raise UsageError("--host is empty; 0.0.0.0 listens on every address")
    source = origin.open()
    name = f"[{host}]" if ":" in host else host
    app = make_app(origin.open, {each.lower() for each in (*_LOOPBACK, name, *(allow_host or ()))}, source)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {name}:{port}: {error}; choose another --port or --host") from error
    # It warns of each request that waits for a free thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(app, sockets=[listener], ident="otel-agents", max_request_body_size=1024)
    if name not in _LOOPBACK:
        note(f"whoever can reach {name} can read every run, so put a proxy with a login in front")
    say(f"Serving {source.name} at http://{name}:{listener.getsockname()[1]}/ until Ctrl-C.")
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
