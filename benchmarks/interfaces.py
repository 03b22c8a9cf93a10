"""Every command as a user runs it, on a small and a large input, beside the least that the job could cost.

    python -m benchmarks.interfaces [--data FOLDER_OF_PUBLIC_DATA_SETS]

The floor of a command that reads a file is parsing the same bytes; of one that reads Kafka, fetching the same records.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

import hl7
import numpy as np
import orjson

from benchmarks.cluster import Cluster, wait_for
from benchmarks.writers import write_hospital
from wardwatch.deploy.services import Services, running_services
from wardwatch.stream.live import clients
from wardwatch.stream.settings import Settings

SIZES = {"small": 100, "large": 4000}  # patients, of about 16 forms each
TRAINING_SIZES = {"small": 150, "large": 600}
PARSERS: dict[str, Callable[[Path], object]] = {
    "a.jsonl": lambda path: [orjson.loads(line) for line in path.open("rb")],
    "a.csv": lambda path: list(csv.DictReader(path.open(newline=""))),
    "a.ndjson": lambda path: [orjson.loads(line) for line in path.open("rb")],
    "a.hl7": lambda path: [len(hl7.parse(m.decode())) for m in path.read_bytes().split(b"\n")],
}
IMPORTS = {
    "montefiore": "montefiore",
    "diabetes130": "diabetes130",
    "eicu": "eicu-demo",
    "mimic3": "mimic3-demo",
    "mimic4": "mimic4-demo",
    "synpuf": "synpuf",
}


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def run(label: str, *arguments: object, floor: float | None = None, environment: dict | None = None) -> None:
    command, began = [sys.executable, "-m", "wardwatch.cli", *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile() as output:
        _, status, used = os.wait4(subprocess.Popen(command, env=environment, stdout=output, stderr=output).pid, 0)
        wall = time.perf_counter() - began
        output.seek(0)
        said = output.read().decode()
    if status:
        raise SystemExit(f"{label} failed:\n{said[-2000:]}")
    events = re.search(r"(?:Wrote|Published|give|\A)\s?(\d+) (?:synthetic )?(?:events|messages)", said)
    print(
        f"{label:32} wall {wall:6.2f} s  CPU {used.ru_utime + used.ru_stime:6.2f} s"
        + (f"  floor {floor:5.2f} s" if floor else "")
        + (f"  {int(events[1]):,} events" if events else ""),
        flush=True,
    )


def files_and_topics(services: Services, folder: Path) -> None:
    for size, patients in SIZES.items():
        write_hospital(own := folder / size, patients, seed=31)
        run(f"simulate {size}", "simulate", "--patients", patients, "--out", own / "simulated.jsonl")
        for name, parse in PARSERS.items():
            floor = seconds_of(parse, path := own / name)
            run(f"check {size} {name}", "check", path, floor=floor)
            run(f"replay {size} {name}", "replay", path, "--out", own / "out", floor=floor)
            with Cluster(services, own, "wardwatch.cli", LOG_LEVEL="info") as cluster:
                run(f"publish {size} {name}", "publish", path, floor=floor, environment=cluster.environment)
                if name == "a.jsonl":
                    with clients.read_topic(cluster.settings, cluster.settings.kafka.forms_topic) as reader:
                        given = {"floor": seconds_of(list, reader.records()), "environment": cluster.environment}
                    run(f"export {size}", "export", "--out", own / "archive.jsonl", **given)
                    run(f"rebuild {size}", "rebuild", **given)


def dashboard(services: Services, folder: Path) -> None:
    for admitted in (50, 2000):
        with Cluster(services, folder, "wardwatch.cli") as cluster:
            print(f"{'worker start, no models':32} wall {seconds_of(cluster.start().ready):6.2f} s")
            admission = {
                "time": datetime.now(UTC),
                "form_name": "admission",
                "icd_codes": ["J18.9"],
                "text": "x " * 2000,
            }
            cluster.send(admission | {"patient_id": f"p{number}"} for number in range(admitted))
            cluster.settle()
            login, server = {"Authorization": f"Bearer {cluster.token('timer')}"}, cluster.dashboard()
            print(f"{f'dashboard start, {admitted}':32} wall {seconds_of(server.ready):6.2f} s")
            connection = HTTPConnection("127.0.0.1", server.port)

            def get(path: str, connection: HTTPConnection = connection, login: dict = login) -> bytes:
                connection.request("GET", path, headers=login)
                return connection.getresponse().read()

            key = wait_for(lambda: json.loads(get("/api/board"))["patients"])[0]["key"]
            floor, board, page = (
                np.median([seconds_of(get, path) for _ in range(50)]) * 1000
                for path in ("/healthz", "/api/board", f"/api/patients/{key}")
            )
            print(f"API with {admitted} admitted: board {board:.1f} ms, patient {page:.1f} ms, floor {floor:.1f} ms")


def training(folder: Path) -> None:
    for size, patients in TRAINING_SIZES.items():
        events, unseen, risk, diagnoses = (folder / f"{size}-{n}" for n in ("a.jsonl", "b.jsonl", "risk", "diagnoses"))
        for seed, path in enumerate((events, unseen), 32):
            run(f"simulate {patients}", "simulate", "--patients", patients, "--seed", seed, "--out", path)
        run(f"train diagnoses {size}", "train", "diagnoses", "--events", events, "--out", diagnoses)
        run(f"train risk {size}, one epoch", "train", "risk", "--events", events, "--epochs", 1, "--out", risk)
        models = "--risk-model", risk, "--diagnosis-model", diagnoses
        run(f"evaluate {size}", "evaluate", "--events", unseen, *models, "--out", folder / "report")
        if size == "small":
            run("replay small, both models", "replay", unseen, *models, "--out", folder / "out")
            run("train language small", "train", "language", "--events", events, "--out", folder / "language")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help=f"holds the folders {', '.join(IMPORTS.values())}")
    parser.add_argument("--only", nargs="+", choices=("streaming", "training"), default=("streaming", "training"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("--help", "--help", floor=seconds_of(subprocess.run, [sys.executable, "-c", ""]))
        for dataset, path in IMPORTS.items() if options.data else ():
            run(f"import {dataset}", "import", dataset, options.data / path, "--out", folder / "imported.jsonl")
        if "streaming" in options.only:
            with running_services(folder / "services", Settings()) as services:
                files_and_topics(services, folder)
                dashboard(services, folder)
        if "training" in options.only:
            training(folder)


if __name__ == "__main__":
    main()
