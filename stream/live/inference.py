"""The risk and diagnosis jobs. A request names a patient, so a burst of ten forms costs one pass over the latest."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from wardwatch.stream.core.chart import Score
from wardwatch.stream.core.ids import digest_of
from wardwatch.stream.core.records import Output
from wardwatch.stream.core.review import Scored, unscored_windows
from wardwatch.stream.live import metrics
from wardwatch.stream.live.ledger import Ledger, letter_of
from wardwatch.stream.live.retry import patiently
from wardwatch.stream.live.source import Batch
from wardwatch.stream.live.store import Patient, wall_clock
from wardwatch.stream.scoring import predict_diagnoses, score_windows, whole_history

if TYPE_CHECKING:
    from wardwatch.models.gndp.model import DiagnosisModel
    from wardwatch.models.longformer.model import RiskModel

Result = TypeVar("Result")

# A live patient waits for the batch before it, so on a CPU the slow model's batches are short.
RISK_BATCH_SIZES = {"cpu": 8, "cuda": 128}
DIAGNOSIS_BATCH_SIZE = 256
_THREADS = {job: ThreadPoolExecutor(1, f"model-{job}") for job in ("risk", "diagnoses")}


async def _off_loop(job: str, work: Callable[..., Result], *arguments: Any) -> Result:
    with metrics.MODEL_SECONDS.labels(job).time():
        return await asyncio.get_running_loop().run_in_executor(_THREADS[job], work, *arguments)


def _requested(batch: Batch) -> list[str]:
    return list({record.key.decode(errors="replace"): None for record in batch.records if record.key})


def _has_unscored_past(patient: Patient) -> bool:
    return patient.chart.seal is not None and patient.chart.seal.unscored


async def score_batch(ledger: Ledger, model: RiskModel, batch: Batch) -> None:
    patients = await patiently("reading", lambda: ledger.read(_requested(batch), _has_unscored_past))
    work = [(patient.key, window) for patient in patients for window in unscored_windows(patient.chart)]
    metrics.COALESCED.labels("risk").inc(len(batch.records) - len({key for key, _ in work}))
    if not work:
        return await ledger.mark(batch.progress)
    found = iter(
        await patiently("reading", lambda: ledger.store.texts([(key, f) for key, window in work for f in window.forms]))
    )
    texts = [[next(found) for _ in window.forms] for _, window in work]
    results = await _off_loop(
        "risk", score_windows, model, [window for _, window in work], texts, ledger.settings.alerts
    )
    scores: dict[str, list[Scored]] = {}
    for (key, _), scored in zip(work, results, strict=True):
        scores.setdefault(key, []).append(scored)
        if isinstance(scored.result, Score):
            metrics.RISK.observe(scored.result.risk)
        else:
            metrics.NOT_SCORED.labels(scored.result).inc()

    def edit(patient: Patient) -> bool:
        if patient.chart.forms:  # not erased meanwhile
            ledger.review(patient, urgent="backfill" not in patient.chart.holds, scores=scores[patient.key])
        return bool(patient.chart.forms)

    await ledger.update(list(scores), edit, _has_unscored_past, batch.progress)


async def predict_batch(ledger: Ledger, model: DiagnosisModel, batch: Batch) -> None:
    keys, predicted = _requested(batch), 0
    while keys:
        count, keys = await _predict(ledger, model, keys)
        predicted += count
    await ledger.mark(batch.progress)
    metrics.COALESCED.labels("diagnoses").inc(len(batch.records) - predicted)


async def _predict(ledger: Ledger, model: DiagnosisModel, keys: list[str]) -> tuple[int, list[str]]:
    """Returns how many predictions were made, and the patients whose visits changed while the model ran."""
    histories, basis = {}, {}
    for patient in await patiently("reading", lambda: ledger.read(keys, lambda patient: True)):
        chart = patient.chart
        history = whole_history(chart, ledger.settings.case_rules)
        digest = digest_of((history.coded, history.died, model.version))
        if chart.forms and digest != chart.predicted_digest:
            histories[chart.patient_id] = history
            basis[patient.key] = chart.visits_digest, chart.predicted_digest, digest
    if not histories:
        return 0, []
    records = await _off_loop("diagnoses", predict_diagnoses, model, histories)
    metrics.UNKNOWN_CODES.inc(sum(record.unknown_codes for record in records.values() if record))
    overtaken = set()

    def edit(patient: Patient) -> bool:
        chart, (*read, digest) = patient.chart, basis[patient.key]
        if [chart.visits_digest, chart.predicted_digest] != read or not chart.forms:
            overtaken.add(patient.key)
            return False
        chart.advance(wall_clock())
        chart.predicted_digest = digest
        if record := records[chart.patient_id]:
            record.revision = chart.revision
        patient.letters.append(letter := letter_of(Output("diagnoses", chart.patient_id, record)))
        ledger.store.keep_prediction(patient, letter.value)
        return True

    await ledger.update(list(basis), edit)
    return len(basis) - len(overtaken), list(overtaken)
