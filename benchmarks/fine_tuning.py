"""An epoch of fine-tuning, against transformers' Trainer on its own Longformer.

Both get the same weights, token ids, batch size, frozen embeddings and, where the hardware has it, bf16.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace

import numpy as np
import torch
import transformers
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from benchmarks.longformer import Stock
from benchmarks.timing import hardware
from wardwatch.models.device import choose_device, has_fast_bf16
from wardwatch.models.longformer.tokens import Batch
from wardwatch.stream.settings import Settings
from wardwatch.training.histories import patients_of
from wardwatch.training.risk.examples import build_cohort
from wardwatch.training.risk.recipes import Recipe
from wardwatch.training.risk.train import build_model, fine_tune
from wardwatch.training.simulator.hospital import simulate


class Classifier(Stock):
    def forward(self, input_ids: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": binary_cross_entropy_with_logits(super().forward(input_ids).float(), labels)}


def collate(rows: list[dict]) -> dict[str, torch.Tensor]:
    ids = pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "labels": torch.tensor([row["labels"] for row in rows])}


def timed(work) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=48)
    count, settings, device = parser.parse_args().cases, Settings(), choose_device()
    examples = build_cohort(patients_of(simulate(3 * count, 41), settings), settings.case_rules).examples[:count]
    recipe = replace(Recipe(), epochs=1, quantities=False)
    model = build_model(examples, recipe)
    tokens = [model.text.encode(example.distinct_readings[-1].texts) for example in examples]
    outcomes, stock, network = np.array([e.outcome for e in examples]), Classifier(model.network), model.network
    stock.model.embeddings.requires_grad_(False)
    print(f"{hardware(device)}; {count} cases of {np.mean([len(own) for own in tokens]):.0f} tokens on average")
    with tempfile.TemporaryDirectory() as folder:
        # One case at a time on a CPU: padding a batch to its longest case is slower, and takes gigabytes.
        size = recipe.batch_size if device.type == "cuda" else 1
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=recipe.batch_size // size,
            bf16=has_fast_bf16(device),
            use_cpu=device.type == "cpu",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        rows = [{"input_ids": own.ids, "labels": float(label)} for own, label in zip(tokens, outcomes, strict=True)]
        theirs = timed(transformers.Trainer(stock, arguments, collate, rows).train)
    network.to(device)
    views = [[own] for own in tokens]
    ours = timed(lambda: fine_tune(network, lambda group: network(Batch.pack(group, device)), views, outcomes, recipe))
    for name, (wall, cpu) in (("Trainer", theirs), ("Wardwatch", ours)):
        print(f"{name:10} wall {wall:.1f} s  CPU {cpu:.1f} s")
    print(json.dumps({"trainer_ratio": round(theirs[0] / ours[0], 2)}))


if __name__ == "__main__":
    main()
