"""The one optimisation loop: AdamW, a linear schedule, mixed precision, progress, and resuming after a kill."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from wardwatch.models.device import has_fast_bf16
from wardwatch.stream.formats.files import progress

log = logging.getLogger(__name__)
Step = TypeVar("Step")


@dataclass
class Checkpoint:
    path: Path
    run: str  # names the data and settings, so that another run's checkpoint is never resumed
    every_seconds: float = 60

    def save(self, step: int, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {f"model.{name}": value.contiguous() for name, value in model.state_dict().items()}
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": value for name, value in state.items()}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        safetensors.torch.save_file(tensors, partial, {"progress": json.dumps([self.run, step])})
        partial.replace(self.path)

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """The number of steps already taken."""
        if not self.path.exists():
            return 0
        with safetensors.safe_open(self.path, "pt") as file:
            run, step = json.loads(file.metadata()["progress"])
        if run != self.run:
            log.warning("the checkpoint is from other data or settings; starting afresh")
            return 0
        weights: dict[str, Tensor] = {}
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in safetensors.torch.load_file(self.path).items():
            owner, _, name = name.partition(".")
            if owner == "model":
                weights[name] = value
            else:
                index, _, name = name.partition(".")
                state.setdefault(int(index), {})[name] = value
        model.load_state_dict(weights)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        log.info("resuming after step %d", step)
        return step


def linear_schedule(steps: int, warmup: float) -> Callable[[int], float]:
    return lambda step: min((step + 1) / max(1, warmup * steps), (steps - step) / max(1, steps - warmup * steps), 1)


def optimise(
    model: nn.Module,
    groups: list[dict[str, Any]],
    steps: Sequence[Step],
    losses: Callable[[Step], Iterable[Tensor]],
    schedule: Callable[[int], float],
    *,
    seed: int,
    mixed_precision: bool = True,
    checkpoint: Checkpoint | None = None,
    after_step: Callable[[int], None] | None = None,
) -> None:
    """`losses` yields the parts of one step's loss, each as large as fits in memory; their gradients add up."""
    device = next(model.parameters()).device
    optimizer = torch.optim.AdamW(groups, fused=True)
    rates = [group["lr"] for group in optimizer.param_groups]
    done = checkpoint.restore(model, optimizer) if checkpoint else 0
    saved_at = time.monotonic()
    bf16 = mixed_precision and has_fast_bf16(device)
    for index in progress(range(done, len(steps)), name="training", unit=" steps", initial=done, total=len(steps)):
        # Seeding by step makes a resumed run the same as an unbroken one.
        torch.manual_seed(int(np.random.SeedSequence([seed, index]).generate_state(1)[0]))
        model.train()
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * schedule(index)
        parts = iter(losses(steps[index]))
        while True:
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                loss = next(parts, None)
            if loss is None:
                break
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if after_step:
            after_step(index + 1)
        if checkpoint and time.monotonic() - saved_at > checkpoint.every_seconds:
            checkpoint.save(index + 1, model, optimizer)
            saved_at = time.monotonic()
    model.eval()


def shuffled_batches(count: int, size: int, random: np.random.Generator) -> list[list[int]]:
    order = random.permutation(count).tolist()
    return [order[start : start + size] for start in range(0, count, size)]
