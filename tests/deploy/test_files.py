"""The deployment files, as far as they can be checked without a Docker engine."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from wardwatch.cli.parser import build_parser
from wardwatch.deploy import programs
from wardwatch.stream.settings import load_settings

HERE = Path(__file__).parent
DEPLOY = HERE.parents[1] / "deploy"


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_rule_passes_its_unit_test_and_has_a_runbook():
    output_of("promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    output_of("promtool", "test", "rules", HERE / "rules_test.yml")
    (group,) = yaml.safe_load((DEPLOY / "prometheus" / "rules.yml").read_text())["groups"]
    tested = set(re.findall(r'alertname="(\w+)"', (HERE / "rules_test.yml").read_text()))
    assert {rule["alert"] for rule in group["rules"] if rule["annotations"]["runbook"]} == tested


def test_compose_reads_its_file_and_wardwatch_reads_what_it_would_be_given(tmp_path):
    variables = {"SITE": str(tmp_path), "SITE_OWNER": "1000:1000", "REDIS_PASSWORD": "r", "GRAFANA_PASSWORD": "g"}
    compose = programs.from_conda("docker-compose>=2", "docker-compose"), "-f", DEPLOY / "compose.yaml"
    services = json.loads(output_of(*compose, "--profile", "*", "config", "--format", "json", env=variables))[
        "services"
    ]
    assert subprocess.run([*compose, "config"], env={}, capture_output=True).returncode, "it has default passwords"
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
    for name in ("intake", "scorer", "scorer-gpu", "dashboard"):
        assert build_parser().parse_args(services[name]["command"]).command in ("worker", "dashboard")
        assert load_settings(environment=services[name]["environment"]).broker == "kafka:9092"
    scrape, dashboard = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    workers = {name for name, service in services.items() if "worker" in (service.get("command") or ())}
    assert set(scrape["dns_sd_configs"][0]["names"]) == workers
    assert dashboard["static_configs"] == [{"targets": [f"dashboard:{services['dashboard']['ports'][0]['target']}"]}]
    assert services["kafka"]["image"].endswith(programs.KAFKA_VERSION)
