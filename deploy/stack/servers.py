"""The command line, variables and files of each server."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ruamel.yaml import YAML

from .process import HOST, Server
from .programs import ROOT, built, installed

# Given a usual port, returns the one to listen on.
ChoosePort = Callable[[int], int]


def usual_port(port: int) -> int:
    return port


def jaeger(directory: Path, choose: ChoosePort = usual_port) -> Server:
    ports = _chosen(choose, http=16686, grpc=16685, otlp=14317, telemetry=18888)
    return Server(
        "jaeger",
        [built("jaeger"), f"--config={ROOT / 'deploy/jaeger/jaeger.yaml'}"],
        directory,
        ports,
        f"http://{HOST}:{ports['http']}/api/services",
        {
            **_listen_variables("JAEGER", ports),
            "JAEGER_DATA_DIR": str(directory / "data"),
            # Jaeger traces its own queries, and would send them to the Collector.
            "OTEL_TRACES_SAMPLER": "always_off",
        },
    )


def ui(directory: Path, jaeger: Server, choose: ChoosePort = usual_port) -> Server:
    ports = _chosen(choose, http=8318)
    command = [sys.executable, "-m", "otel_agents", "ui", f"--from={jaeger.url}", f"--port={ports['http']}"]
    return Server("ui", command, directory, ports, f"http://{HOST}:{ports['http']}/favicon.ico")


def collector(
    directory: Path, overlays: Sequence[str | Path], variables: Mapping[str, str], choose: ChoosePort = usual_port
) -> Server:
    """An overlay is the name of a file in collector/, or an absolute path."""
    ports = _chosen(choose, grpc=4317, http=4318, health=13133, metrics=8889, telemetry=8888)
    return Server(
        "collector",
        [built("otelcol"), *(f"--config={ROOT / 'collector' / file}" for file in ("base.yaml", *overlays))],
        directory,
        ports,
        f"http://{HOST}:{ports['health']}/",
        {**_listen_variables("COLLECTOR", ports), "COLLECTOR_QUEUE_DIR": str(directory / "queue"), **variables},
    )


def alertmanager(directory: Path, webhook_url: str | None, choose: ChoosePort = usual_port) -> Server:
    ports = _chosen(choose, http=9093)
    config = YAML(typ="safe").load(ROOT / "deploy/alertmanager/alertmanager.yaml")
    if webhook_url:
        config["receivers"][0]["webhook_configs"] = [{"url": webhook_url}]
    _write_yaml(directory / "alertmanager.yaml", config)
    return Server(
        "alertmanager",
        [
            installed("prometheus-alertmanager", "alertmanager"),
            f"--config.file={directory / 'alertmanager.yaml'}",
            f"--storage.path={directory / 'data'}",
            f"--web.listen-address={HOST}:{ports['http']}",
            f"--web.external-url=http://{HOST}:{ports['http']}",
            # The default listens for peers on every interface.
            "--cluster.listen-address=",
        ],
        directory,
        ports,
        f"http://{HOST}:{ports['http']}/-/ready",
    )


def prometheus(
    directory: Path,
    collector: Server,
    jaeger: Server,
    alertmanager: Server,
    choose: ChoosePort = usual_port,
    ui: Server | None = None,
) -> Server:
    ports = _chosen(choose, http=9090)
    targets = {
        "apps": [collector.address("metrics")],
        "pipeline": [collector.address("telemetry"), jaeger.address("telemetry")],
        "alertmanager": [alertmanager.address("http")],
    }
    for name, addresses in targets.items():
        _write_yaml(directory / f"targets/{name}.yaml", [{"targets": addresses}])
    shutil.copy(ROOT / "deploy/prometheus/prometheus.yaml", directory)
    rules = YAML(typ="safe").load(ROOT / "grafana/jaeger/prometheus-rules.yaml")
    for links in (rule["annotations"] for rule in rules["groups"][0]["rules"]):
        # The Jaeger that is built from its Go module has no pages.
        if ui and (query := links.get("run_url", "").partition("?")[2]):
            links.update(run_url=f"{ui.url}/runs/last?{query}", search_url=f"{ui.url}/?{query}")
    _write_yaml(directory / "rules.yaml", rules)
    return Server(
        "prometheus",
        [
            installed("prometheus"),
            f"--config.file={directory / 'prometheus.yaml'}",
            f"--storage.tsdb.path={directory / 'data'}",
            "--storage.tsdb.retention.time=30d",
            "--enable-feature=exemplar-storage",
            f"--web.listen-address={HOST}:{ports['http']}",
            f"--web.external-url=http://{HOST}:{ports['http']}",
        ],
        directory,
        ports,
        f"http://{HOST}:{ports['http']}/-/ready",
    )


def _chosen(choose: ChoosePort, **usual: int) -> dict[str, int]:
    return {name: choose(port) for name, port in usual.items()}


def _listen_variables(prefix: str, ports: Mapping[str, int]) -> dict[str, str]:
    return {f"{prefix}_HOST": HOST} | {f"{prefix}_{name.upper()}_PORT": str(port) for name, port in ports.items()}


def _write_yaml(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A webhook's URL is often a secret.
    path.touch(mode=0o600)
    YAML(typ="safe").dump(content, path)
