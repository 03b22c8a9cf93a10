"""Checking the Grafana board and the alert rules against a real Prometheus that scrapes a worker."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.cluster import wait_for
from wardwatch.deploy.processes import Child, free_ports, local_get

DEPLOY = Path(__file__).parents[2] / "deploy"


def check_monitoring(worker_port, folder):
    lint = subprocess.run(["promtool", "check", "metrics"], input=local_get(worker_port, "metrics"), text=True)
    assert lint.returncode == 0, "the metrics break Prometheus's naming conventions"
    scrape = {"job_name": "wardwatch", "static_configs": [{"targets": [f"127.0.0.1:{worker_port}"]}]}
    rules = DEPLOY / "prometheus" / "rules.yml"
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape], "rule_files": [str(rules)]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (port,) = free_ports(1)
    options = "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}"
    prometheus = Child("Prometheus", ["prometheus", *options], folder / "prometheus.log")

    def has_data(query):
        answer = local_get(port, "api/v1/query?" + urlencode({"query": query.replace("$__rate_interval", "1m")}))
        return answer and json.loads(answer)["data"]["result"]

    board = (DEPLOY / "grafana" / "wardwatch.json").read_text()
    queries = [target["expr"] for panel in json.loads(board)["panels"] for target in panel["targets"]]
    # A misspelt name would hide behind `or vector(0)`, or make a rule that never fires.
    queries += set(re.findall(r"wardwatch_\w+(?:\{.*?\})?", rules.read_text() + "\n".join(queries)))
    try:
        for query in queries:
            wait_for(lambda query=query: has_data(query), 40, f"data for {query}")
    finally:
        prometheus.kill()
