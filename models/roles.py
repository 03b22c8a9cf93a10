"""A model folder that holds several bundles, and says which of them is served and which runs in shadow."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from wardwatch.models.errors import UserError

ROLES = "roles.json"
FORMAT = 1


@dataclass(frozen=True)
class Roles:
    """Each name is a bundle's version."""

    active: str
    shadow: str | None = None
    earlier: tuple[str, ...] = ()  # those that were active before, the latest last


def version_folder(folder: Path, version: str) -> Path:
    return folder / "versions" / Path(version).name


def read_roles(folder: Path) -> Roles | None:
    """None for a folder that is a single bundle."""
    try:
        stored = json.loads((folder / ROLES).read_bytes())
        if stored["format"] > FORMAT:
            raise UserError(f"{folder / ROLES} has format {stored['format']}; this release reads up to {FORMAT}")
        shadow = stored["shadow"]
        return Roles(str(stored["active"]), shadow and str(shadow), tuple(map(str, stored["earlier"])))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / ROLES} cannot be read: {error}") from None


def write_roles(folder: Path, roles: Roles) -> None:
    """In one step, since running workers read it."""
    partial = folder / f"{ROLES}.partial"
    partial.write_text(json.dumps({"format": FORMAT} | asdict(roles), indent=2), "utf-8")
    partial.replace(folder / ROLES)


def active_folder(folder: Path) -> Path:
    roles = read_roles(folder)
    return version_folder(folder, roles.active) if roles else folder
