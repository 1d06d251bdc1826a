"""Writes the dashboards, provisioning files and alert rules for each trace back end."""

import argparse
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import walk_tree

from . import dashboard, datasources, rule_files
from .alerts import alerts
from .backend import Backend


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m grafana.generate", description=__doc__)
    parser.add_argument("--jaeger-url", type=_base_url, default="http://localhost:16686", help="for links to traces")
    parser.add_argument("--grafana-url", type=_base_url, default="http://localhost:3000", help="for alerts' links")
    parser.add_argument("--ui-url", type=_base_url, default="http://localhost:8318", help="for alerts' links to runs")
    parser.add_argument("--output", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    arguments = parser.parse_args()

    stale = False
    addresses = arguments.jaeger_url, arguments.grafana_url, arguments.ui_url
    for backend in (Backend("jaeger", *addresses), Backend("tempo", *addresses)):
        for name, text in _files(backend):
            path = arguments.output / backend.name / name
            if not arguments.check:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
            elif not path.is_file() or path.read_text(encoding="utf-8") != text:
                print(f"{path} is out of date: run `make grafana`.", file=sys.stderr)
                stale = True
    return 1 if stale else 0


def _files(backend: Backend) -> Iterator[tuple[str, str]]:
    yield "dashboards/overview.json", json.dumps(dashboard.overview(backend), cls=JSONEncoder, indent=2) + "\n"
    yield "provisioning/dashboards/otel-agents.yaml", _yaml(dashboard.provisioning())
    yield "provisioning/datasources/otel-agents.yaml", _yaml(datasources.provisioning(backend))
    yield "provisioning/alerting/otel-agents.yaml", _yaml(rule_files.for_grafana(alerts(backend)))
    yield "prometheus-rules.yaml", _yaml(rule_files.for_prometheus(alerts(backend)))


def _yaml(content: object) -> str:
    plain = json.loads(json.dumps(content, cls=JSONEncoder))
    walk_tree(plain)  # Multi-line queries become readable blocks.
    yaml = YAML()
    yaml.width = 4096
    text = io.StringIO()
    yaml.dump(plain, text)
    return f"# Written by `make grafana`. Edit grafana/generate/ instead.\n{text.getvalue()}"


def _base_url(text: str) -> str:
    # The URL goes into a template, so braces and the like would be code.
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an http or https URL without a query")
    return text.rstrip("/")


if __name__ == "__main__":
    sys.exit(main())
