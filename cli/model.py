"""Commands that change which model the workers serve."""

from argparse import Namespace
from pathlib import Path

from wardwatch.models import switching
from wardwatch.models.bundle import Bundle, load_bundle
from wardwatch.models.errors import UserError
from wardwatch.models.roles import Roles, read_roles
from wardwatch.stream.scoring import check_not_demo
from wardwatch.stream.settings import Settings

_OPTIONS = {"risk": "--risk-model", "diagnoses": "--diagnosis-model"}


def _folder(settings: Settings, kind: str) -> Path:
    if not (name := settings.model_folders.get(kind)):
        raise UserError(f"name the folder that the workers serve, with {_OPTIONS[kind]} or in the settings")
    return name


def _candidate(options: Namespace, settings: Settings, *kinds: str) -> Bundle:
    bundle = load_bundle(options.candidate, *kinds)
    check_not_demo(bundle.version, bundle.demo, settings)
    return bundle


def _show(kind: str, folder: Path, roles: Roles) -> None:
    print(f"The {kind} model in {folder}:\n  active   {roles.active}")
    if roles.shadow:
        print(f"  shadow   {roles.shadow}")
    for version in reversed(roles.earlier):
        print(f"  earlier  {version}")


def _changed(kind: str, folder: Path, roles: Roles) -> None:
    _show(kind, folder, roles)
    print("Workers that serve this folder follow within seconds; wardwatch_model_info shows it.")


def status(options: Namespace, settings: Settings) -> None:
    for kind, folder in settings.model_folders.items() or [("risk", _folder(settings, "risk"))]:
        _show(kind, folder, read_roles(folder) or Roles(load_bundle(folder, kind).version))


def shadow(options: Namespace, settings: Settings) -> None:
    folder, candidate = _folder(settings, "risk"), None if options.stop else _candidate(options, settings, "risk")
    _changed("risk", folder, switching.set_shadow(folder, candidate))


def promote(options: Namespace, settings: Settings) -> None:
    from wardwatch.training.histories import read_patients
    from wardwatch.training.promotion import compare

    candidate = _candidate(options, settings, *_OPTIONS)
    folder = _folder(settings, candidate.kind)
    patients = read_patients(options.events, settings, options.tag)
    result = compare(load_bundle(folder, candidate.kind), candidate, patients, settings)
    print(f"Compared on {result.patients} patients; left out {result.left_out} whom a model may have learnt from.")
    for figure in result.figures:
        print(f"  {figure.name}: active {figure.active:.4f}, candidate {figure.candidate:.4f}")
    if worse := [figure.name for figure in result.figures if not figure.shortfall <= options.tolerance]:
        raise UserError(f"{candidate.version} is not promoted: it is worse in {' and '.join(worse)}")
    _changed(candidate.kind, folder, switching.promote(folder, candidate))


def rollback(options: Namespace, settings: Settings) -> None:
    if options.kind is None and len(settings.model_folders) > 1:
        raise UserError("say which model to roll back: risk or diagnoses")
    kind = options.kind or next(iter(settings.model_folders), "risk")
    folder = _folder(settings, kind)
    _changed(kind, folder, switching.roll_back(folder, kind))
