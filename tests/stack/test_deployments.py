"""The Compose and Kustomize files, by their own tools. Nothing here starts a container."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from deploy.stack.programs import ROOT, built, installed
from tests.stack.support import code_blocks, load_yaml

BACKENDS = {"jaeger": {"jaeger"}, "tempo": {"tempo"}, "both": {"jaeger", "tempo"}}


def compose_config(profile, password="chosen by the test"):
    command = [installed("docker-compose"), "-f", ROOT / "deploy/compose.yaml", "--profile", profile, "config"]
    environment = os.environ | {"GRAFANA_ADMIN_PASSWORD": password}
    return subprocess.run([*command, "--format=json"], env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module", params=BACKENDS)
def profile(request):
    return request.param


@pytest.fixture(scope="module")
def project(profile):
    result = compose_config(profile)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def services(project):
    """By the name that other containers call them."""
    named = {re.sub("-(jaeger|tempo|both)$", "", name): service for name, service in project["services"].items()}
    assert len(named) == len(project["services"])
    return named


@pytest.fixture(scope="module")
def manifests():
    return kustomized("deploy/kubernetes")


def kustomized(folder):
    built_yaml = subprocess.check_output([installed("kustomize"), "build", ROOT / folder], text=True)
    return list(YAML(typ="safe").load_all(built_yaml))


def validate(program, arguments, variables):
    result = subprocess.run([built(program), "validate", *arguments], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_profile_has_one_of_everything(profile, services):
    always = {"example", "own-volumes", "collector", "prometheus", "grafana", "ui"}
    assert set(services) == always | BACKENDS[profile]
    address = urlsplit(services["ui"]["command"][2])
    assert address.port in [port["target"] for port in services[address.hostname]["ports"]]
    for name in ("collector", "prometheus"):
        assert services[name]["networks"]["default"]["aliases"] == [name]


def test_images_are_pinned_ports_are_on_loopback_and_mounted_files_exist(services):
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(mount["source"]).exists() for mount in service.get("volumes", []) if mount["type"] == "bind")


def test_compose_refuses_to_start_without_a_password():
    result = compose_config("jaeger", password="")
    assert result.returncode != 0
    assert "GRAFANA_ADMIN_PASSWORD" in result.stderr


def test_grafana_gets_every_variable_that_its_files_read(services):
    [folder] = [mount["source"] for mount in services["grafana"]["volumes"] if mount["target"].endswith("provisioning")]
    read = {name for path in Path(folder).rglob("*.yaml") for name in re.findall(r"\$\{(\w+)\}", path.read_text())}
    assert "ALERT_WEBHOOK_URL" in read
    assert all(services["grafana"]["environment"][name] for name in read)


def test_the_collector_and_jaeger_accept_what_compose_gives_them(tmp_path, services):
    collector = services["collector"]
    arguments = [argument.replace("/etc/otel-agents", str(ROOT / "collector")) for argument in collector["command"]]
    validate("otelcol", arguments, collector["environment"] | {"COLLECTOR_QUEUE_DIR": str(tmp_path)})
    if jaeger := services.get("jaeger"):
        validate("jaeger", [f"--config={jaeger['volumes'][0]['source']}"], jaeger["environment"])


def test_prometheus_accepts_what_compose_gives_it(tmp_path, profile, project, services):
    shutil.copy(ROOT / "deploy/prometheus/prometheus.yaml", tmp_path)
    (tmp_path / "targets").mkdir()
    for mount in services["prometheus"]["configs"]:
        config = project["configs"][mount["source"]]
        text = config.get("content") or Path(config["file"]).read_text()
        (tmp_path / Path(mount["target"]).relative_to("/etc/prometheus")).write_text(text)
    subprocess.run([installed("promtool"), "check", "config", tmp_path / "prometheus.yaml"], check=True)
    targets = [target for path in tmp_path.glob("targets/*") for target in load_yaml(path)[0]["targets"]]
    assert {target.split(":")[0] for target in targets} == {"collector", *BACKENDS[profile]}


def test_the_manifests_fit_the_kubernetes_schema(manifests):
    assert sorted({manifest["kind"] for manifest in manifests}) == ["ConfigMap", "Namespace", "Service", "StatefulSet"]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_the_pages_in_kubernetes_fit_the_schema_and_stay_on_loopback():
    settings, deployment = kustomized("deploy/kubernetes/ui")
    kubernetes_validate.validate(deployment, kubernetes_validate.latest_version(), strict=True)
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert container["envFrom"][0]["configMapRef"]["name"] == settings["metadata"]["name"]
    assert container["args"] == ["ui", "--from", *(f"$({name})" for name in settings["data"])]


def test_the_samplers_accept_their_files_and_the_balancers_can_find_them(tmp_path, manifests):
    named = {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}
    template = named["StatefulSet", "otel-sampler"]["spec"]["template"]
    [container], [volume] = template["spec"]["containers"], template["spec"]["volumes"]
    settings = named["ConfigMap", container["envFrom"][0]["configMapRef"]["name"]]["data"]
    for name, text in named["ConfigMap", volume["configMap"]["name"]]["data"].items():
        (tmp_path / name).write_text(text)
    arguments = [
        argument.replace("/etc/otel-agents", str(tmp_path)).replace("$(ROUTE)", settings["ROUTE"])
        for argument in container["args"]
    ]
    validate("otelcol", arguments, settings | {"COLLECTOR_QUEUE_DIR": str(tmp_path)})

    service = named["Service", settings["SAMPLERS_HOSTNAME"]]["spec"]
    assert (service["clusterIP"], service["selector"]) == ("None", template["metadata"]["labels"])


def test_the_documented_scrape_jobs_are_valid_and_named_as_the_rules_expect(tmp_path):
    [block] = [block for block in code_blocks(ROOT / "docs/deployment.md", "yaml") if "scrape_configs" in block]
    (tmp_path / "prometheus.yaml").write_text(block)
    subprocess.run([installed("promtool"), "check", "config", tmp_path / "prometheus.yaml"], check=True)
    in_rules = re.findall(r'job="(.*?)"', (ROOT / "grafana/jaeger/prometheus-rules.yaml").read_text())
    assert {job["job_name"] for job in load_yaml(block)["scrape_configs"]} == set(in_rules)


def test_the_manifest_compose_and_kustomize_name_one_collector_version(services, manifests):
    version = load_yaml(ROOT / "collector/build/manifest.yaml")["dist"]["version"]
    tiers = [manifest["spec"]["template"]["spec"] for manifest in manifests if manifest["kind"] == "StatefulSet"]
    images = {services["collector"]["image"], *(tier["containers"][0]["image"] for tier in tiers)}
    assert images == {f"otel/opentelemetry-collector-contrib:{version}"}


def test_jaeger_accepts_the_documented_opensearch_block(tmp_path):
    [block] = code_blocks(ROOT / "docs/scale.md", "yaml")
    config = load_yaml(ROOT / "deploy/jaeger/jaeger.yaml")
    on_badger = config["extensions"]["jaeger_storage"]["backends"]["traces"]["badger"]
    config["extensions"]["jaeger_storage"]["backends"]["traces"] = load_yaml(block)
    assert load_yaml(block)["opensearch"]["max_span_age"] == on_badger["ttl"]["spans"]
    YAML().dump(config, tmp_path / "jaeger.yaml")
    validate("jaeger", [f"--config={tmp_path / 'jaeger.yaml'}"], {})
