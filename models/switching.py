"""Changing a model folder's roles. A bundle is copied in whole, and read back, before any role names it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from wardwatch.models.bundle import MANIFEST, WEIGHTS, Bundle, load_bundle, save_bundle
from wardwatch.models.errors import UserError
from wardwatch.models.roles import Roles, read_roles, version_folder, write_roles


def promote(folder: Path, candidate: Bundle) -> Roles:
    def change(roles: Roles) -> Roles:
        version = _copy_in(folder, candidate, roles)
        return Roles(version, None if roles.shadow == version else roles.shadow, (*roles.earlier, roles.active))

    return _change(folder, candidate.kind, change)


def set_shadow(folder: Path, candidate: Bundle | None) -> Roles:
    return _change(
        folder, "risk", lambda roles: replace(roles, shadow=_copy_in(folder, candidate, roles) if candidate else None)
    )


def roll_back(folder: Path, kind: str) -> Roles:
    """It works even when the active bundle is damaged."""

    def change(roles: Roles) -> Roles:
        if not roles.earlier:
            raise UserError(f"{folder} has served no model before {roles.active}")
        *earlier, previous = roles.earlier
        load_bundle(version_folder(folder, previous), kind)
        return Roles(previous, None if roles.shadow == previous else roles.shadow, tuple(earlier))

    return _change(folder, kind, change)


def _change(folder: Path, kind: str, change: Callable[[Roles], Roles]) -> Roles:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a model folder")
    with FileLock(folder / ".lock"):
        if roles := read_roles(folder):
            write_roles(folder, roles := change(roles))
            return roles
        # The folder's own bundle becomes its first version.
        first = load_bundle(folder, kind)
        roles = change(Roles(first.version))
        save_bundle(first, version_folder(folder, first.version))
        write_roles(folder, roles)
        for name in (MANIFEST, WEIGHTS, *first.files):
            (folder / name).unlink()
        return roles


def _copy_in(folder: Path, bundle: Bundle, roles: Roles) -> str:
    if bundle.version == roles.active:
        raise UserError(f"{bundle.version} is the active model already")
    save_bundle(bundle, version_folder(folder, bundle.version))
    return load_bundle(version_folder(folder, bundle.version), bundle.kind).version
