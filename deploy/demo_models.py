"""Small models trained once on the simulated hospital, and kept in the user's cache."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from wardwatch.deploy.programs import cache_folder
from wardwatch.models.errors import UserError
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import patients_of
from wardwatch.training.simulator.hospital import simulate

if TYPE_CHECKING:
    from wardwatch.training.risk.recipes import Recipe

log = logging.getLogger(__name__)

FOLDER = "demo-models-1"  # raise the number when the simulator or a demo recipe changes
_PATIENTS = 1100
_SEED = 1000  # not the hospital that the demo streams


def demo_models() -> tuple[Path, Path]:
    """The folders of the risk model and the diagnosis model."""
    folder = cache_folder() / FOLDER
    risk, diagnoses = folder / "risk", folder / "diagnoses"
    with FileLock(f"{folder}.lock"):
        if not all((model / "manifest.json").exists() for model in (risk, diagnoses)):
            log.info("training demo models on %d simulated patients; this takes a few minutes, once", _PATIENTS)
            train_demo_models(risk, diagnoses, _PATIENTS, _recipe())
    return risk, diagnoses


def _recipe() -> Recipe:
    from wardwatch.models.longformer.convert import load_base
    from wardwatch.training.risk.recipes import DEMO, FRESH_BASE

    try:
        load_base(DEMO.base)
    except UserError as error:
        log.warning("%s. The demo's BERT starts untrained instead", error)
        return replace(DEMO, base=FRESH_BASE)
    return DEMO


def train_demo_models(risk: Path, diagnoses: Path, patients: int, recipe: Recipe) -> None:
    from wardwatch.models.bundle import save_bundle
    from wardwatch.models.device import choose_device
    from wardwatch.models.gndp.ontology import Ontology
    from wardwatch.training.diagnoses import train as gndp
    from wardwatch.training.diagnoses.examples import read_histories
    from wardwatch.training.risk.examples import build_cohort
    from wardwatch.training.risk.train import train_risk

    settings, device = Settings(), choose_device()
    events = patients_of(simulate(patients, _SEED), settings)
    save_bundle(train_risk(build_cohort(events, settings.case_rules), recipe, device, demo=True), risk)
    histories = read_histories(events, settings.case_rules)
    save_bundle(gndp.train_diagnoses(histories, gndp.Recipe(), Ontology.load(), device, demo=True), diagnoses)
