"""Fine-tuning the Longformer on a cohort."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from wardwatch.models.batching import within_budget
from wardwatch.models.bundle import Bundle
from wardwatch.models.errors import UserError
from wardwatch.models.longformer.classifier import RiskNetwork
from wardwatch.models.longformer.convert import Base, fresh_base, load_base
from wardwatch.models.longformer.model import RiskModel
from wardwatch.models.longformer.quantities import QuantityTable
from wardwatch.models.longformer.tokens import Batch, TextEncoder, Tokens
from wardwatch.stream.core.ids import digest_of
from wardwatch.stream.formats.files import progress
from wardwatch.training.histories import lot
from wardwatch.training.loop import Checkpoint, linear_schedule, optimise, shuffled_batches
from wardwatch.training.membership import record_patients
from wardwatch.training.risk import calibrate
from wardwatch.training.risk.direct import fit_direct
from wardwatch.training.risk.examples import Cohort, Example, readings_and_outcomes
from wardwatch.training.risk.metrics import measure_moments, score_readings
from wardwatch.training.risk.recipes import FRESH_BASE, Recipe

log = logging.getLogger(__name__)

MIN_OF_EACH_OUTCOME = 10
_TRUSTED_OUTCOMES = 30
_USEFUL_AUROC = 0.65
STEP_TOKENS = {"cpu": 4096, "cuda": 16384}


def train_risk(
    cohort: Cohort, recipe: Recipe, device: torch.device, checkpoint: Path | None = None, demo: bool = False
) -> Bundle:
    training, validation = split(cohort, recipe)
    log.info("training on %d cases, validating on %d, on %s", len(training), len(validation), device.type)
    model = build_model(training, recipe)
    model.demo = demo
    model.network.to(device)
    views = [[model.text.encode(r.texts) for r in e.distinct_readings] for e in progress(training, name="tokenizing")]
    outcomes = np.array([example.outcome for example in training])
    sequences = [tokens for own in views for tokens in own]
    if recipe.quantities:
        repeats = [len(own) for own in views]
        patients = np.repeat([example.patient_id for example in training], repeats).tolist()
        fit_direct(model.network, sequences, np.repeat(outcomes, repeats), patients)
    run = digest_of((asdict(recipe), [(e.outcome, e.readings) for e in training]))
    saved = Checkpoint(checkpoint, str(run)) if checkpoint else None
    fine_tune(model.network, lambda group: model.network(Batch.pack(group, device)), views, outcomes, recipe, saved)
    report = _validate(model, sequences, validation, recipe)
    day_one = report["24h"]
    if day_one["outcomes"] < _TRUSTED_OUTCOMES or day_one.get("auroc", 0) < _USEFUL_AUROC:
        log.warning(
            "do not rely on this model yet: validation had %d outcomes at 24 hours, and an AUROC of %.2f",
            day_one["outcomes"],
            day_one.get("auroc", float("nan")),
        )
    counts = {"training": len(training), "validation": len(validation), "flow": dict(cohort.flow)}
    bundle = model.to_bundle({"recipe": asdict(recipe), "cases": counts, "validation": report})
    if test := [example for example in cohort.examples if _is_for_test(example.patient_id, recipe)]:
        bundle.training["test"] = measure_moments(score_readings(RiskModel.from_bundle(bundle, device), test), test)
    # Those with no case too: left among the held-out patients, they would thin out the alerts per admission.
    return record_patients(bundle, [name for name in cohort.patient_ids if not _is_for_test(name, recipe)])


def _is_for_test(patient_id: str, recipe: Recipe) -> bool:
    """Whatever the seed, so that a model and its successor leave out the same patients."""
    return lot(patient_id, -1) < recipe.test_share


def split(cohort: Cohort, recipe: Recipe) -> tuple[list[Example], list[Example]]:
    """By patient, with the same share held out of those with an outcome and those without."""
    worst: dict[str, bool] = {}
    usable = [example for example in cohort.examples if not _is_for_test(example.patient_id, recipe)]
    for example in usable:
        worst[example.patient_id] = worst.get(example.patient_id, False) or example.outcome
    held: set[str] = set()
    for outcome in (True, False):
        patients = sorted((p for p in worst if worst[p] == outcome), key=lambda p: lot(p, recipe.seed))
        if len(patients) < MIN_OF_EACH_OUTCOME:
            raise UserError(
                f"training needs {MIN_OF_EACH_OUTCOME} patients {'with' if outcome else 'without'} an outcome, "
                f"and found {len(patients)}. Cases: {dict(cohort.flow) or 'none'}"
            )
        held.update(patients[: max(2, round(len(patients) * recipe.validation_share))])
    examples = sorted(usable, key=lambda example: lot(example.patient_id, recipe.seed + 1))
    return [e for e in examples if e.patient_id not in held], [e for e in examples if e.patient_id in held]


def choose_base(name: str, layers: int | None, texts: Sequence[str]) -> Base:
    base = fresh_base(texts) if name == FRESH_BASE else load_base(name)
    if layers:
        base.keep_layers(layers)
    return base


def build_model(training: Sequence[Example], recipe: Recipe) -> RiskModel:
    torch.manual_seed(recipe.seed)
    texts = [text for example in training for text in example.distinct_readings[-1].texts]
    base = choose_base(recipe.base, recipe.layers, texts)
    encoder = base.model.encoder
    by_case = ("\n".join(example.distinct_readings[-1].texts) for example in training)
    quantities = QuantityTable.fit(by_case if recipe.quantities else ())
    network = RiskNetwork(encoder, len(quantities))
    nn.init.normal_(network.quantities, std=encoder.words.weight.std().item() / 2)
    nn.init.zeros_(network.head.weight)
    prevalence = np.mean([example.outcome for example in training])
    nn.init.constant_(network.head.bias, float(np.log(prevalence / (1 - prevalence))))
    for table in (encoder.words, encoder.positions):
        table.requires_grad_(recipe.train_embeddings or recipe.base == FRESH_BASE)
    text = TextEncoder(base.tokenizer, encoder.shape, quantities, min(recipe.max_tokens, encoder.shape.positions))
    return RiskModel(network, text, admission_only=recipe.admission_only)


def fine_tune(
    network: nn.Module,
    logits: Callable[[list[Tokens]], Tensor],
    views: Sequence[Sequence[Tokens]],
    outcomes: np.ndarray,
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Each epoch shows each case at one of its moments, the fuller one more often."""
    device = next(network.parameters()).device
    random = np.random.default_rng(recipe.seed)
    steps = [
        # Like lengths sit together, which wastes least when a step is cut to fit in memory.
        sorted(((views[i][0 if random.random() < 0.25 else -1], outcomes[i]) for i in batch), key=lambda x: len(x[0]))
        for _ in range(recipe.epochs)
        for batch in shuffled_batches(len(views), recipe.batch_size, random)
    ]

    def losses(step: list[tuple[Tokens, bool]]) -> Iterator[Tensor]:
        for group in within_budget([len(tokens) for tokens, _ in step], STEP_TOKENS[device.type]):
            labels = torch.tensor([float(step[index][1]) for index in group], device=device)
            predicted = logits([step[index][0] for index in group])
            yield binary_cross_entropy_with_logits(predicted, labels, reduction="sum") / len(step)

    trainable = [(name, parameter) for name, parameter in network.named_parameters() if parameter.requires_grad]
    groups = [
        {
            "params": [p for name, p in trainable if ("encoder." in name) == pretrained],
            "lr": rate,
            "weight_decay": recipe.weight_decay,
        }
        for pretrained, rate in ((True, recipe.learning_rate), (False, recipe.new_parts_rate))
    ]
    optimise(
        network,
        groups,
        steps,
        losses,
        linear_schedule(len(steps), recipe.warmup),
        seed=recipe.seed,
        checkpoint=checkpoint,
    )


def _validate(model: RiskModel, training: list[Tokens], validation: list[Example], recipe: Recipe) -> dict[str, Any]:
    readings, outcomes = readings_and_outcomes(validation)
    logits = model.logits(list(model.text.encode_all([reading.texts for reading in readings])))
    early = np.array([reading.at_admission for reading in readings])
    model.calibration = calibrate.fit_calibration(logits, early, outcomes, direct=recipe.quantities)
    arithmetic = calibrate.check_precisions(model, training, readings, logits, outcomes)
    risk_of = score_readings(RiskModel.from_bundle(model.to_bundle({}), model.device), validation)
    peaks = np.array([max(risk_of[reading] for reading in example.readings.values()) for example in validation])
    labels = np.array([example.outcome for example in validation])
    model.threshold = calibrate.choose_threshold(peaks, labels, recipe)
    latest = [risk_of[example.distinct_readings[-1]] for example in validation]
    model.usual_risks = np.quantile(latest, np.linspace(0.005, 0.995, 100)).tolist()
    alerted = peaks >= model.threshold
    alerts = {
        "threshold": model.threshold,
        "share_alerted": float(alerted.mean()),
        "precision": float(labels[alerted].mean()) if alerted.any() else None,
        "sensitivity": float(alerted[labels].mean()),
    }
    return measure_moments(risk_of, validation) | {"alerts": alerts, "arithmetic": arithmetic}
