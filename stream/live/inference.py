"""The risk and diagnosis jobs. A request names a patient, so a burst of ten forms costs one pass over the latest."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from wardwatch.stream.core.alerts import AlertPolicy
from wardwatch.stream.core.chart import Score
from wardwatch.stream.core.ids import digest_of
from wardwatch.stream.core.records import Output
from wardwatch.stream.core.review import Scored, take_shadow_score, unscored_windows
from wardwatch.stream.core.times import DAY, SECOND, to_instant
from wardwatch.stream.live import indexes, metrics
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.ledger import Ledger, letter_of, request
from wardwatch.stream.live.retry import patiently
from wardwatch.stream.live.source import Batch
from wardwatch.stream.live.store import Patient
from wardwatch.stream.logs import stack_of
from wardwatch.stream.scoring import Models, predict_diagnoses, score_windows, whole_history

if TYPE_CHECKING:
    from wardwatch.models.gndp.model import DiagnosisModel
    from wardwatch.models.longformer.model import RiskModel

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# Live, then back-fill. A live patient waits for the batch before it, so on a CPU the slow model's batches are short.
RISK_BATCH_SIZES = {"cpu": (8, 1), "cuda": (128, 64)}
DIAGNOSIS_BATCH_SIZES = (256, 256)
_THREADS = {job: ThreadPoolExecutor(1, f"model-{job}") for job in ("risk", "diagnoses", "shadow")}
# With more requests waiting than this, the worker's time goes to the active model alone.
_SHADOW_YIELDS_AT = 64
_NO_PASSAGES = AlertPolicy(threshold=1, clear_ratio=1)


async def _off_loop(job: str, work: Callable[..., Result], *arguments: Any) -> Result:
    with metrics.MODEL_SECONDS.labels(job).time():
        return await asyncio.get_running_loop().run_in_executor(_THREADS[job], work, *arguments)


def _requested(batch: Batch) -> list[str]:
    return list({record.key.decode(errors="replace"): None for record in batch.records if record.key})


def _has_unscored_past(patient: Patient) -> bool:
    return patient.chart.seal is not None and patient.chart.seal.unscored


async def score_batch(ledger: Ledger, models: Models, batch: Batch) -> None:
    patients = await patiently("reading", lambda: ledger.read(_requested(batch), _has_unscored_past))
    work = [(patient.key, window) for patient in patients for window in unscored_windows(patient.chart)]
    metrics.COALESCED.labels("risk").inc(len(batch.records) - len({key for key, _ in work}))
    if not work:
        return await ledger.mark(batch.progress)
    found = iter(
        await patiently("reading", lambda: ledger.store.texts([(key, f) for key, window in work for f in window.forms]))
    )
    texts = [[next(found) for _ in window.forms] for _, window in work]

    async def scores_of(role: str, model: RiskModel | None, policy: AlertPolicy) -> dict[str, list[Scored]]:
        results = await _off_loop(role, score_windows, model, [window for _, window in work], texts, policy)
        scores: dict[str, list[Scored]] = {}
        for (key, _), scored in zip(work, results, strict=True):
            scores.setdefault(key, []).append(scored)
        return scores

    await _commit_scores(ledger, await scores_of("risk", models.risk, ledger.settings.alerts), batch)
    if models.shadow and batch.lag > _SHADOW_YIELDS_AT:
        metrics.SHADOW_SKIPPED.inc(len(work))
    elif models.shadow:
        try:
            shadows = await scores_of("shadow", models.shadow, _NO_PASSAGES)
        except Exception as error:  # a candidate must not be able to stop the worker
            log.error("the shadow model is broken\n%s", stack_of(error))
            metrics.SHADOW_SKIPPED.inc(len(work))
        else:
            await _commit_shadows(ledger, shadows)


async def _commit_scores(ledger: Ledger, scores: dict[str, list[Scored]], batch: Batch) -> None:
    paged: dict[str, int | None] = {}  # by patient, when the form came that led to it

    def edit(patient: Patient) -> bool:
        chart, since = patient.chart, patient.chart.waiting_since
        if not chart.forms:  # erased meanwhile
            return False
        ledger.review(patient, urgent="backfill" not in chart.holds, scores=scores[patient.key])
        pages = (
            a.record.revision == chart.revision and a.record.state in ("raised", "escalated") for a in chart.alerts
        )
        paged[patient.key] = since if any(pages) else None
        return True

    await ledger.update(list(scores), edit, _has_unscored_past, batch.progress)
    for since in filter(None, paged.values()):
        metrics.ALERT_SECONDS.observe((wall_clock() - since) / SECOND)
    for scored in chain.from_iterable(scores.values()):
        if isinstance(scored.result, Score):
            metrics.RISK.observe(scored.result.risk)
        else:
            metrics.NOT_SCORED.labels(scored.result).inc()


async def _commit_shadows(ledger: Ledger, scores: dict[str, list[Scored]]) -> None:
    def edit(patient: Patient) -> bool:
        before, now = indexes.entries_of(patient.chart), wall_clock()
        for scored in scores[patient.key]:
            patient.letters += map(letter_of, take_shadow_score(patient.chart, scored, now))
        indexes.update(ledger.store, patient, before, now)
        return bool(patient.letters)

    await ledger.update(list(scores), edit)


async def score_again(ledger: Ledger, version: str) -> None:
    """Ask for a new score for each patient in hospital whose present one is from another model."""

    def edit(patient: Patient) -> bool:
        outdated = [
            case
            for case in patient.chart.cases
            if case.is_current
            and not case.needs_score
            and (
                case.result.model_version != version
                if isinstance(case.result, Score)
                else case.result == "model_failed"
            )
            # Its score would give way to `text_expired`.
            and to_instant(case.record.started_at) > wall_clock() - (ledger.settings.text_retention_days - 1) * DAY
        ]
        for case in outdated:
            case.outdated = True
        if outdated:
            ledger.review(patient, urgent=False)
            request("risk", patient, urgent=False)
        return bool(outdated)

    keys = await patiently("reading", lambda: ledger.store.earliest("admitted:pneumonia", wall_clock() + DAY, -1))
    for start in range(0, len(keys), 500):
        await ledger.update(keys[start : start + 500], edit)


async def predict_batch(ledger: Ledger, models: Models, batch: Batch) -> None:
    assert models.diagnoses is not None
    keys, predicted = _requested(batch), 0
    while keys:
        count, keys = await _predict(ledger, models.diagnoses, keys)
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
