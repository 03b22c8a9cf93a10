"""The real `wardwatch` command, with faults put in from outside by variables.

FAULT_CRASH=before:commit kills the process the first time that it reaches that step with something to do.
FAULT_MODEL_FILE names a file: while it exists, the risk model raises. It always raises on a text with POISON in it.
"""

import os
import signal
import sys
from pathlib import Path

from wardwatch.cli.main import main
from wardwatch.stream.live.sender import Sender
from wardwatch.stream.live.source import Source
from wardwatch.stream.live.store import Store

POISON = "POISONED"
STEPS = {
    "commit": (Store, "commit", lambda commit_id, patients, *rest: patients),
    "publish": (Sender, "send", lambda letters: letters),
    "clear": (Store, "clear_outbox", lambda commit_id: True),
    "acknowledge": (Source, "_acknowledge", lambda batch: batch.records),
}


def stop_at(point: str, number: int) -> None:
    when, step = point.split(":")
    owner, name, has_work = STEPS[step]
    original, armed = getattr(owner, name), [True]

    async def stopping(self, *arguments):
        due = has_work(*arguments) and armed and armed.pop()
        if due and when == "before":
            os.kill(os.getpid(), number)
        result = await original(self, *arguments)
        if due and when == "after":
            os.kill(os.getpid(), number)
        return result

    setattr(owner, name, stopping)


def faulty(score, flag: Path | None = None):
    def scoring(*arguments):
        texts = [text for argument in arguments if isinstance(argument, list) for r in argument for text in r.texts]
        if (flag and flag.exists()) or any(POISON in text for text in texts):
            raise ValueError(f"cannot read {texts}")  # as libraries do, it quotes its input
        return score(*arguments)

    return scoring


if __name__ == "__main__":
    for variable, number in (("FAULT_CRASH", signal.SIGKILL), ("FAULT_FREEZE", signal.SIGSTOP)):
        if variable in os.environ:
            stop_at(os.environ[variable], number)
    if "--risk-model" in sys.argv:
        from wardwatch.models.longformer.model import RiskModel

        RiskModel.score = faulty(RiskModel.score, Path(os.environ.get("FAULT_MODEL_FILE", "no such file")))
    main()
