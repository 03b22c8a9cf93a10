"""Masked-language pretraining, as in the paper: 15% of tokens, short texts before long, with gradient checkpointing."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import orjson
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from wardwatch.models.batching import within_budget
from wardwatch.models.bundle import Bundle
from wardwatch.models.errors import UserError
from wardwatch.models.longformer.network import LanguageModel
from wardwatch.models.longformer.packing import Packing
from wardwatch.models.longformer.quantities import QuantityTable
from wardwatch.models.longformer.tokens import TextEncoder
from wardwatch.stream.core.forms import sort_key
from wardwatch.stream.core.ids import digest_of
from wardwatch.stream.core.merges import charts_of
from wardwatch.stream.formats.files import progress, read_lines
from wardwatch.training.histories import Patients
from wardwatch.training.loop import Checkpoint, linear_schedule, optimise
from wardwatch.training.risk.recipes import PAPER_BASE, SMALL_BASE
from wardwatch.training.risk.train import STEP_TOKENS, choose_base

log = logging.getLogger(__name__)

MASKED_SHARE = 0.15
_MIN_DOCUMENTS = 10
_MOST_HELD_OUT = 200


@dataclass(frozen=True)
class Recipe:
    base: str = PAPER_BASE
    layers: int | None = None
    max_tokens: int = 8192
    epochs: int = 3
    batch_size: int = 4
    learning_rate: float = 1e-5
    seed: int = 0

    @classmethod
    def for_device(cls, device: torch.device) -> "Recipe":
        """The paper's on a GPU. The small base has no masked-word head of its own, so it needs a higher rate."""
        return cls() if device.type == "cuda" else cls(SMALL_BASE, epochs=1, batch_size=8, learning_rate=2e-4)


def read_documents(patients: Patients, corpus: Sequence[Path]) -> list[list[str]]:
    """A patient's current forms are one document, and so is each line of a corpus."""
    documents = []
    for events in patients.values():
        forms = [form for chart in charts_of(events) for form in chart.forms]
        texts = {event.form.text_digest: event.text for event in events}
        documents.append(
            [texts[f.text_digest] for f in sorted(forms, key=sort_key) if f.text_digest and not f.retracted]
        )
    for message in chain.from_iterable(map(read_lines, corpus)):
        try:
            is_json = ".jsonl" in message.path.suffixes
            documents.append([orjson.loads(message.raw)["text"].strip() if is_json else message.raw.decode()])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                f"{message.source} is neither UTF-8 text nor, in a .jsonl file, an object with `text`"
            ) from None
    return [document for document in documents if any(document)]


def train_language(
    documents: list[list[str]], recipe: Recipe, device: torch.device, checkpoint: Path | None = None
) -> Bundle:
    if len(documents) < _MIN_DOCUMENTS:
        raise UserError(
            f"pretraining needs {_MIN_DOCUMENTS} documents from --events or --corpus, and found {len(documents)}"
        )
    torch.manual_seed(recipe.seed)
    base = choose_base(recipe.base, recipe.layers, [text for document in documents for text in document])
    model = base.model.to(device)
    model.encoder.checkpointing = True
    text = TextEncoder(base.tokenizer, model.encoder.shape, QuantityTable({}), recipe.max_tokens)
    order = np.random.default_rng(recipe.seed).permutation(len(documents))
    sequences = [text.encode(documents[index]).ids for index in progress(order, name="tokenizing")]
    held = min(_MOST_HELD_OUT, max(1, len(sequences) // 20))
    held_out, training = sequences[:held], sorted(sequences[held:], key=len)
    steps = [
        training[start : start + recipe.batch_size] for start in range(0, len(training), recipe.batch_size)
    ] * recipe.epochs
    curve = {0: _held_out_loss(model, held_out)}

    def after_step(done: int) -> None:
        if done == len(steps) or done % max(1, len(steps) // 5) == 0:
            curve[done] = _held_out_loss(model, held_out)
            log.info("step %d of %d: held-out loss %.3f, from %.3f", done, len(steps), curve[done], curve[0])

    optimise(
        model,
        [{"params": list(model.parameters()), "lr": recipe.learning_rate, "weight_decay": 0.01}],
        steps,
        lambda step: _losses(model, step),
        linear_schedule(len(steps), 0.03),
        seed=recipe.seed,
        checkpoint=Checkpoint(checkpoint, str(digest_of((asdict(recipe), documents)))) if checkpoint else None,
        after_step=after_step,
    )
    return base.to_bundle({"recipe": asdict(recipe), "documents": len(training), "held_out_loss_by_step": curve})


def mask_tokens(ids: Tensor, model: LanguageModel, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """The corrupted ids and which positions are asked. Of those, 80% are masked, 10% swapped and 10% left."""
    shape = model.encoder.shape
    chance, fate = torch.rand(2, len(ids), generator=generator)
    asked = (chance < MASKED_SHARE) & (ids != shape.first_id) & (ids != shape.separator_id)
    swapped = torch.randint(shape.vocabulary, ids.shape, generator=generator)
    return torch.where(asked & (fate < 0.8), shape.mask_id, torch.where(asked & (fate >= 0.9), swapped, ids)), asked


def _losses(
    model: LanguageModel, sequences: list[np.ndarray], generator: torch.Generator | None = None
) -> Iterator[Tensor]:
    device, lengths = model.bias.device, [len(sequence) for sequence in sequences]
    truth = torch.from_numpy(np.concatenate(sequences))
    corrupted, asked = mask_tokens(truth, model, generator)
    start = 0
    for group in within_budget(lengths, STEP_TOKENS[device.type]):
        packing = Packing([lengths[index] for index in group], device)
        rows, start = slice(start, start + len(packing.positions)), start + len(packing.positions)
        logits = model(corrupted[rows].to(device), packing, asked[rows].to(device))
        yield cross_entropy(logits.float(), truth[rows][asked[rows]].to(device), reduction="sum") / max(
            1, int(asked.sum())
        )


@torch.no_grad()
def _held_out_loss(model: LanguageModel, sequences: list[np.ndarray]) -> float:
    """Always with the same masks."""
    return float(sum(_losses(model.eval(), sequences, torch.Generator().manual_seed(0))))
