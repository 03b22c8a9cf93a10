"""The commit order. Every change to a patient, by any job, goes through the ledger."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

import msgspec

from wardwatch.stream.core.records import Output, RiskRecord
from wardwatch.stream.core.review import Scored, review
from wardwatch.stream.core.sealing import seal
from wardwatch.stream.formats import fhir_output
from wardwatch.stream.live import indexes, metrics
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.retry import patiently
from wardwatch.stream.live.sender import Sender
from wardwatch.stream.live.store import Parcel, Partition, Patient, Progress, Store, open_store
from wardwatch.stream.live.topics import COMPACTED_OUTPUTS, WORK_LANES, Letter
from wardwatch.stream.settings import Settings

_encode = msgspec.json.Encoder().encode

# Changes a patient in place, and says whether there is anything to write. It may be called again on a fresher copy.
Edit = Callable[[Patient], bool]
# Reads patients afresh, changes them, and gives those that are to be written.
Edited = Callable[[], Awaitable[list[Patient]]]


def letter_of(output: Output) -> Letter:
    return Letter(output.name, output.key, _encode(output.record) if output.record else None)


def request(job: str, patient: Patient, urgent: bool) -> None:
    patient.letters.append(Letter(WORK_LANES[job][0 if urgent else 1], patient.key, b"%d" % patient.chart.revision))


class Ledger:
    def __init__(self, store: Store, sender: Sender, settings: Settings) -> None:
        self.store, self.sender, self.settings = store, sender, settings
        self._turn = asyncio.Lock()  # jobs in one process would only undo each other's work

    async def update(
        self,
        keys: Sequence[str],
        edit: Edit,
        needs_past: Callable[[Patient], bool] = lambda patient: False,
        progress: Mapping[Partition, Progress] | None = None,
    ) -> None:
        """Each patient on their own. Those whom another worker changed meanwhile are edited again."""

        async def edited() -> list[Patient]:
            return [patient for patient in await self.read(keys, needs_past) if edit(patient)]

        while keys := (await self._write(edited, progress or {}, together=False))[1]:
            metrics.CONFLICTS.inc(len(keys))

    async def update_together(self, edited: Edited) -> bool:
        """All the patients that `edited` gives, or none. Returns whether it gave any."""
        while True:
            count, refused = await self._write(edited, {}, together=True)
            if not refused:
                return bool(count)

    async def _write(
        self, edited: Edited, progress: Mapping[Partition, Progress], together: bool
    ) -> tuple[int, list[str]]:
        """A crash after any step loses nothing: the caller acknowledges its input only when this has returned."""
        # 1. Commit state and outbox to Redis together.
        commit_id, written, refused = await patiently("committing", partial(self._commit, edited, progress, together))
        # 2. Publish the outbox, and wait for the broker.  3. Clear the outbox.
        if parcels := [Parcel(p.key, p.chart.revision, p.letters) for p in written if p.letters]:
            await self.deliver(commit_id, parcels)
        return len(written), refused

    async def mark(self, progress: Mapping[Partition, Progress]) -> None:
        """Record in Redis how far a job has read, and raise if Redis is behind what Kafka has acknowledged."""
        await patiently("committing", lambda: self.store.commit("", [], progress))

    async def deliver(self, commit_id: str, parcels: Sequence[Parcel]) -> None:
        while parcels:
            letters = [(letter, parcel.revision) for parcel in parcels for letter in parcel.letters]
            await self.sender.send(letters)
            metrics.count_letters([letter for letter, _ in letters])
            parcels = await patiently("checking for newer revisions", partial(self._overtaken, parcels))
        await patiently("clearing the outbox", lambda: self.store.clear_outbox(commit_id))

    async def read(self, keys: Sequence[str], needs_past: Callable[[Patient], bool]) -> list[Patient]:
        patients = await self.store.load(keys)
        wanted = [patient.key for patient in patients if patient.chart.seal and needs_past(patient)]
        whole = {patient.key: patient for patient in await self.store.load_whole(wanted)}
        return [whole.get(patient.key, patient) for patient in patients]

    def review(
        self, patient: Patient, urgent: bool = True, scores: Iterable[Scored] = (), arrived_at: int | None = None
    ) -> None:
        """Review the chart, and add all that follows from it to what is written with the patient."""
        chart, now = patient.chart, wall_clock()
        before = indexes.entries_of(chart)
        result = review(chart, self.settings.case_rules, self.settings.alerts, now, scores)
        patient.letters += map(letter_of, result.outputs)
        if self.settings.fhir_output:
            risks = (output.record for output in result.outputs if isinstance(output.record, RiskRecord))
            patient.letters += [
                Letter(fhir_output.NAME, r.case_id, _encode(fhir_output.risk_assessment(r))) for r in risks
            ]
        # A held patient's request may be waiting in the slow lane.
        if result.window_changed or (urgent and chart.holds and any(case.needs_score for case in chart.cases)):
            request("risk", patient, urgent)
        if result.visits_changed:
            request("diagnoses", patient, urgent)
        waits = any(case.has_unread_text and case.is_current for case in chart.cases)
        chart.waiting_since = (chart.waiting_since or min(arrived_at or now, now)) if waits else None
        indexes.update(self.store, patient, before, now)
        self.store.keep_past(patient, seal(chart, result.runs, now))

    def withdraw(self, patient: Patient) -> None:
        """With no forms left, a review withdraws the cases, the alerts and the timers."""
        chart = patient.chart
        chart.forms, chart.predicted_digest = [], 0
        self.review(patient)
        if chart.patient_id:
            patient.letters.append(Letter("diagnoses", chart.patient_id, None))
        self.store.keep_prediction(patient, None)

    async def _commit(
        self, edited: Edited, progress: Mapping[Partition, Progress], together: bool
    ) -> tuple[str, list[Patient], list[str]]:
        commit_id = uuid.uuid4().hex
        async with self._turn:
            patients = await edited()
            refused = (
                await self.store.commit(commit_id, patients, progress, together) if patients or progress else set()
            )
        return commit_id, [] if refused and together else [p for p in patients if p.key not in refused], list(refused)

    async def _overtaken(self, sent: Sequence[Parcel]) -> list[Parcel]:
        """What must be sent again so that no compacted topic ends on an older revision.

        Another worker may have committed after these parcels and yet published before them.
        """
        sent = [parcel for parcel in sent if any(letter.name in COMPACTED_OUTPUTS for letter in parcel.letters)]
        revisions = await self.store.revisions([parcel.key for parcel in sent]) if sent else []
        moved = [parcel for parcel, revision in zip(sent, revisions, strict=True) if revision != parcel.revision]
        again = []
        for parcel, patient in zip(moved, await self.store.load_whole([parcel.key for parcel in moved]), strict=True):
            cases = {tracked.record.case_id: tracked.record for tracked in patient.chart.cases}
            newer = []
            for letter in parcel.letters:
                if letter.name == "cases":
                    latest = letter_of(Output("cases", letter.key, cases.get(letter.key)))
                elif letter.name == "diagnoses":
                    latest = letter._replace(value=await self.store.prediction(parcel.key))
                else:
                    continue
                if latest != letter:
                    newer.append(latest)
            if newer:
                again.append(Parcel(parcel.key, patient.chart.revision, newer))
        return again


@asynccontextmanager
async def open_ledger(settings: Settings) -> AsyncIterator[Ledger]:
    async with open_store(settings) as store:
        sender = Sender(settings)
        try:
            yield Ledger(store, sender, settings)
        finally:
            await sender.close()
