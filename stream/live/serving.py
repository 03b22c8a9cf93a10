"""The models that a worker serves. It follows their folders, and keeps the old model if a new one cannot be loaded."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Any

from wardwatch.models.errors import UserError
from wardwatch.models.roles import read_roles, version_folder
from wardwatch.stream.live import metrics
from wardwatch.stream.live.inference import score_again
from wardwatch.stream.live.ledger import Ledger
from wardwatch.stream.logs import describe
from wardwatch.stream.scoring import Models, check_not_demo, load_model
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_RETRY_SECONDS = 30  # its files may still be on their way to this machine


class Serving:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.models = settings, Models()
        self.scoring = asyncio.Lock()  # held for a batch, so that no old model's score lands after a switch
        self._refused: dict[str, tuple[str | None, float]] = {}  # by role: which version, and when
        for kind, option in (("risk", "--risk-model"), ("diagnoses", "--diagnosis-model")):
            if folder := settings.model_folders.get(kind):
                self._put(kind, self._load(kind, folder))
            else:
                log.warning("the %s job is off in this worker: no %s was given", kind, option)

    async def follow(self, ledger: Ledger) -> None:
        scored_with = None
        while True:
            for kind, folder in self._settings.model_folders.items():
                for role in (kind, "shadow") if kind == "risk" else (kind,):
                    await self._follow_role(role, kind, folder)
            if self.models.risk and self.models.risk.version != scored_with:
                await score_again(ledger, scored_with := self.models.risk.version)
            await asyncio.sleep(_POLL_SECONDS)

    async def _follow_role(self, role: str, kind: str, folder: Path) -> None:
        served, refused, wanted = getattr(self.models, role), self._refused.get(role), None
        try:
            roles = await asyncio.to_thread(read_roles, folder)
            wanted = None if roles is None else roles.shadow if role == "shadow" else roles.active
            if roles and wanted != (served and served.version):
                if refused and refused[0] == wanted and time.monotonic() - refused[1] < _RETRY_SECONDS:
                    return
                model = wanted and await asyncio.to_thread(self._load, kind, version_folder(folder, wanted))
                if model and model.version != wanted:
                    raise UserError(f"the folder of {wanted} holds {model.version}")
                async with self.scoring:
                    self._put(role, model)
            self._refused.pop(role, None)
        except Exception as error:
            if not refused or refused[0] != wanted:
                log.error("%s: the model stays as it is, since the new one failed with %s", role, describe(error))
            self._refused[role] = wanted, time.monotonic()
        metrics.MODEL_REFUSED.labels(role).set(role in self._refused)

    def _load(self, kind: str, folder: Path) -> Any:
        model = load_model(kind, folder, self._settings)
        check_not_demo(model.version, model.demo, self._settings)
        return model

    def _put(self, role: str, model: Any) -> None:
        def labels(own: Any) -> tuple[str, ...]:
            return role, own.version, str(own.demo).lower(), own.device.type

        if old := getattr(self.models, role):
            metrics.MODEL.remove(*labels(old))
        setattr(self.models, role, model)
        if model:
            metrics.MODEL.labels(*labels(model)).set(1)
        log.info("%s: serving %s", role, f"{model.version} on {model.device}" if model else "no model")
