"""A saved model: a folder with a manifest, weights as safetensors and JSON files. Nothing in it is executed."""

import hashlib
import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from wardwatch.models.errors import UserError
from wardwatch.models.roles import ROLES, active_folder

FORMAT = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"


@dataclass
class Bundle:
    kind: str
    config: dict[str, Any]
    weights: dict[str, Tensor]
    files: dict[str, str] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)  # how it was trained and how it did, for people to read
    demo: bool = False
    version: str = ""  # set by saving and loading


def check_destination(folder: Path) -> None:
    """Called before training too, so that hours of work are not lost to a wrong path."""
    if (folder / ROLES).exists():
        raise UserError(f"{folder} is managed by `wardwatch model`; train into another folder, and promote that")
    if folder.exists() and not (folder.is_dir() and ((folder / MANIFEST).exists() or not any(folder.iterdir()))):
        raise UserError(f"{folder} exists and is not a model bundle; choose a new or empty folder")


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """The manifest goes last and lists every file's checksum, so a half-written bundle is never served."""
    check_destination(folder)
    contents = {name: text.encode() for name, text in bundle.files.items()}
    contents[WEIGHTS] = safetensors.torch.save({k: v.detach().cpu().contiguous() for k, v in bundle.weights.items()})
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    bundle.version = _version(bundle, checksums)
    manifest = {"format": FORMAT, "kind": bundle.kind, "version": bundle.version, "demo": bundle.demo}
    details = {"config": bundle.config, "files": checksums, "training": bundle.training}
    contents[MANIFEST] = json.dumps(manifest | details, indent=2).encode()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
        for name, content in contents.items():
            (Path(staging) / name).write_bytes(content)
        for name in contents:
            shutil.move(Path(staging) / name, folder / name)


def load_bundle(folder: Path, *kinds: str) -> Bundle:
    folder = active_folder(folder)
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise UserError(f"{folder} has bundle format {manifest['format']}; this release reads up to {FORMAT}")
        if manifest["kind"] not in kinds:
            raise UserError(f"{folder} holds a {manifest['kind']} model, not a {kinds[0]} model")
        contents = {name: (folder / Path(name).name).read_bytes() for name in manifest["files"]}
        bundle = Bundle(manifest["kind"], manifest["config"], {}, {}, manifest["training"], manifest["demo"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder} is not a readable model bundle: {error}") from None
    bundle.version = _version(bundle, {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()})
    if bundle.version != manifest.get("version"):
        raise UserError(f"{folder} is damaged or has been edited: its files do not match its manifest")
    bundle.weights = safetensors.torch.load(contents.pop(WEIGHTS))
    bundle.files = {name: content.decode() for name, content in contents.items()}
    return bundle


def _version(bundle: Bundle, checksums: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps([bundle.config, checksums], sort_keys=True).encode()).hexdigest()
    return f"{'demo-' if bundle.demo else ''}{bundle.kind}-{digest[:12]}"
