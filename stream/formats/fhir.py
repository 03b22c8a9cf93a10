"""FHIR R4 resources and Bundles as events."""

import codecs
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from html import unescape
from typing import Any, TypeVar

import msgspec

from wardwatch.stream.core.events import BadEvent, explain_invalid
from wardwatch.stream.core.ids import stable_id
from wardwatch.stream.formats import adapting
from wardwatch.stream.formats import fhir_types as r4
from wardwatch.stream.formats.adapting import CORRECTED, FINAL, OPEN, WITHDRAWN, Adapted, Document, withdrawal
from wardwatch.stream.settings import Settings

Element = TypeVar("Element")

_INPATIENT = ("IMP", "ACUTE", "NONAC", "SS", "OBSENC", "I", "INPATIENT")
_VOID = ("entered-in-error", "refuted", "cancelled", "not-done", "superseded")
_UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave", "preliminary", "partial", "provisional", "unconfirmed")
_STAGES = (
    dict.fromkeys(_VOID, WITHDRAWN)
    | dict.fromkeys(_UNDER_WAY, OPEN)
    | dict.fromkeys(("amended", "corrected", "appended"), CORRECTED)
)
_LITERAL = re.compile(r"(?:https?://(?P<base>.+)/)?(?P<type>[A-Z][A-Za-z]+)/(?P<id>[^/]+)(?:/_history/[^/]+)?")
_BY_IDENTIFIER = re.compile(r"\w+\?identifier=(?:([^|]*)\|)?(.+)")
_TEXT_TYPE = re.compile(r'text/(?P<kind>plain|markdown|html)\b(?:.*charset="?(?P<charset>[\w-]+))?')
_LAST_VERSION = 2**53
_MAX_DEPTH = 3


def adapt(resource: dict[str, Any], settings: Settings) -> Adapted:
    result = Adapted()
    try:
        entries = list(_entries(r4.Entry(resource=resource), 0))
    except BadEvent as error:
        return Adapted(problems=[str(error)])
    bundle = _Bundle(entries, settings)
    for entry in entries:
        kind = entry.resource.get("resourceType")
        try:
            if entry.request.get("method") == "DELETE":
                kind = "Bundle"
                raise BadEvent("entry: a DELETE names no patient; send the resource as entered-in-error")
            documents = list(_Reading(entry, bundle).documents(kind)) if isinstance(kind, str) else []
        except BadEvent as error:
            result.problems.append(f"{kind}.{error}")
        else:
            result.documents += documents
            result.skipped += [] if documents else [f"FHIR {kind if isinstance(kind, str) else 'entry'}"[:40]]
    return result


def _entries(entry: r4.Entry, depth: int) -> Iterator[r4.Entry]:
    if entry.resource.get("resourceType") != "Bundle":
        yield entry
    elif depth == _MAX_DEPTH:
        raise BadEvent(f"Bundle: is nested more than {_MAX_DEPTH} deep")
    else:
        for inner in _typed(entry.resource, r4.Bundle).entry:
            yield from _entries(inner, depth + 1)


def _typed(resource: dict[str, Any], kind: type[Element]) -> Element:
    try:
        return msgspec.convert(resource, kind)
    except msgspec.ValidationError as error:
        raise BadEvent(explain_invalid(error)) from None
    except RecursionError:
        raise BadEvent("component: is nested too deep") from None


class _Bundle:
    def __init__(self, entries: list[r4.Entry], settings: Settings) -> None:
        self.settings = settings
        self.by_url = {entry.full_url: entry.resource for entry in entries if entry.full_url}
        self.encounter = cache(lambda name: _typed(encounters.get(name, {}), r4.Encounter))
        encounters = {
            str(entry.resource.get("id") or entry.full_url.rpartition(":")[2]): entry.resource
            for entry in entries
            if entry.resource.get("resourceType") == "Encounter"
        }
        self._identities: dict[r4.Identifier | str, r4.Reference] = {}
        for entry in entries:
            if entry.resource.get("resourceType") == "Patient":
                with suppress(BadEvent):  # reported when its own turn comes
                    self._know(_typed(entry.resource, r4.Patient), entry.full_url)

    def _know(self, patient: r4.Patient, url: str) -> None:
        if patient.id:
            own = r4.Reference(url if _LITERAL.fullmatch(url) else f"Patient/{patient.id}")
            self._identities |= dict.fromkeys(patient.identifier, own)
        elif patient.identifier:  # one still to be created has a new uuid in every Bundle
            names = url, f"Patient/{url.rpartition(':')[2]}"
            self._identities |= dict.fromkeys(names, r4.Reference(identifier=patient.identifier[0]))

    def identity_of(self, subject: r4.Reference) -> r4.Reference:
        return self._identities.get(subject.reference or subject.identifier, subject)


class _Reading:
    def __init__(self, entry: r4.Entry, bundle: _Bundle) -> None:
        self._entry, self._bundle, self._settings = entry, bundle, bundle.settings
        self._base = (found["base"] or "") if (found := _LITERAL.fullmatch(entry.full_url)) else ""

    def documents(self, kind: str) -> Iterator[Document]:
        readers: dict[str, tuple[type[r4.Resource], Callable[[Any], Iterator[Document]]]] = {
            "Patient": (r4.Patient, self._patient),
            "Encounter": (r4.Encounter, self._encounter),
            "Condition": (r4.Condition, self._condition),
            "Procedure": (r4.Procedure, self._procedure),
            "Observation": (r4.Measurement, self._observation),
            "DiagnosticReport": (r4.Measurement, self._report),
            "DocumentReference": (r4.DocumentReference, self._document),
        }
        if kind in readers:
            shape, read = readers[kind]
            self._resource = _typed(self._entry.resource, shape)
            self._id = self._resource.id or self._entry.full_url.rpartition(":")[2] or stable_id(repr(self._resource))
            self._event_id = f"{kind}/{self._id}"
            yield from read(self._resource)

    def _patient(self, patient: r4.Patient) -> Iterator[Document]:
        own = self._patient_id(r4.Reference(f"Patient/{self._id}"))
        death = self._form("death", patient.deceased_date_time or patient.meta.last_updated, patient_id=own)
        if patient.deceased_date_time or patient.deceased_boolean:
            yield self._timed(death, "deceasedDateTime")
        elif self._is_revised:
            yield withdrawal(death | {"version": self._version(OPEN)})
        for link in patient.link:
            if link.type in ("replaced-by", "replaces"):
                old, new = (own, self._patient_id(link.other))[:: 1 if link.type == "replaced-by" else -1]
                yield {"patient_id": old, "merged_into": new, "time": patient.meta.last_updated or adapting.NO_TIME}

    def _encounter(self, visit: r4.Encounter) -> Iterator[Document]:
        if visit.status == "planned":
            return
        ward = visit.location[-1].location.display[:256] if visit.location else ""
        place = {"visit_id": self._local_id(visit.part_of) or self._id, "ward": ward}
        place["clinic_id"] = self._base or visit.service_provider.display[:256]
        inpatient = visit.class_.code.upper() in _INPATIENT
        # A part of another stay neither begins nor ends it.
        whole = self._encounter_of(visit.part_of).class_.code.upper()
        is_stay = inpatient and (not visit.part_of.reference or (bool(whole) and whole not in _INPATIENT))
        place["visit_id"] = self._id if is_stay else place["visit_id"]
        name = "admission" if is_stay else "stay" if inpatient else "visit"
        codes = _code_fields(visit.reason_code if is_stay else ())
        yield self._unless_void(self._form(name, visit.period.start, **place, **codes), "period.start")
        # A finished Encounter's reasons may tell how the stay went, so only those given on the way are text.
        text = "\n".join(reason.title for reason in visit.reason_code)
        if is_stay and text and visit.status in (*_UNDER_WAY, *_VOID):
            known = {"event_id": f"{self._event_id}:reason", "text": text, "received_at": visit.meta.last_updated}
            yield self._unless_void(self._form("diagnosis", visit.period.start, None, **known, **place), "period.start")
        described = " ".join([ward, *(title for kind in visit.type for title in kind.titles)])
        if inpatient and adapting.INTENSIVE_CARE.search(described) and visit.period.start:
            yield self._unless_void(
                self._form("icu", visit.period.start, event_id=f"{self._event_id}:icu", **place), "period.start"
            )
        died = any(map(adapting.EXPIRED.fullmatch, visit.hospitalization.discharge_disposition.codes))
        end = self._form("death" if died else "discharge", visit.period.end, event_id=f"{self._event_id}:end", **place)
        if (is_stay or died) and visit.status not in _UNDER_WAY and (visit.period.end or visit.status in _VOID):
            yield self._unless_void(end, "period.end")
        elif is_stay and self._is_revised:  # a discharge may have been taken back
            yield withdrawal(end)

    def _condition(self, condition: r4.Condition) -> Iterator[Document]:
        """It has no text: a diagnosis made at discharge is often dated back to the admission."""
        status = next((code for code in condition.verification_status.codes if code in _STAGES), "")
        recorded, onset = condition.recorded_date, condition.onset_date_time or condition.onset_period.start
        time = recorded or onset or self._encounter_of(condition.encounter).period.start
        form = self._form("diagnosis", time, status, bound=True, **_code_fields([condition.code]))
        if status in _VOID or condition.code.coding:
            yield self._unless_void(form, "recordedDate", status)

    def _procedure(self, procedure: r4.Procedure) -> Iterator[Document]:
        title, around = procedure.code.title, [procedure.category, *procedure.reason_code]
        invasive = adapting.is_invasive_ventilation(
            procedure.code.codes, title, self._settings, " ".join(c.title for c in around)
        )
        if invasive and not procedure.part_of and procedure.status != "preparation":
            time = procedure.performed_date_time or procedure.performed_period.start
            yield self._unless_void(self._form("ventilation", time, bound=True), "performedDateTime")
        elif self._is_revised:  # it may have been recorded as ventilation before
            yield withdrawal(self._form("other", ""))

    def _observation(self, observation: r4.Measurement) -> Iterator[Document]:
        categories = {code.lower() for category in observation.category for code in category.codes}
        if categories & {"laboratory", "lab", "vital-signs", "imaging"} or not categories:
            yield from self._result(
                observation, "radiology" if "imaging" in categories else "lab", _measured(observation)
            )

    def _report(self, report: r4.Measurement) -> Iterator[Document]:
        concepts = [*report.category, report.code]
        codes, titles = [code for c in concepts for code in c.codes], [title for c in concepts for title in c.titles]
        # A clinical note sent as a report carries no period, so nothing shows how much of the stay it describes.
        if adapting.name_document(titles, codes, self._settings)[1] not in ("admission", "stay", "discharge"):
            is_image = {"RAD", "LP29684-5"} & set(codes) or adapting.IMAGING.search(" ".join(titles + codes))
            inside = [
                _typed(one, r4.Measurement) for one in report.contained if one.get("resourceType") == "Observation"
            ]
            lines = [_attached(report.presented_form), *map(_measured, inside), report.conclusion]
            text = "\n".join(filter(None, lines + [concept.title for concept in report.conclusion_code]))
            yield from self._result(
                report, "radiology" if is_image else "lab", text and f"{report.code.title}\n{text}".strip()
            )

    def _result(self, result: r4.Measurement, name: str, text: str) -> Iterator[Document]:
        if text or result.status in _VOID:
            period, is_corrected = result.effective_period, _STAGES.get(result.status) == CORRECTED
            time = result.effective_date_time or result.effective_instant or period.end or period.start or result.issued
            form = self._form(name, time, text=text)
            yield self._unless_void(
                form | {"received_at": (is_corrected and result.meta.last_updated) or result.issued},
                "effectiveDateTime",
            )

    def _document(self, note: r4.DocumentReference) -> Iterator[Document]:
        """Encounters begin and end stays; notes never do. A note is timed at the end of the care that it describes."""
        name, kind = adapting.name_document(note.type.titles, note.type.codes, self._settings)
        reference = next(iter(note.context.encounter), r4.Reference())
        setting = self._encounter_of(reference).class_.code.upper()
        name = adapting.note_within_a_stay(name, kind, not setting or setting in _INPATIENT)
        status = note.doc_status if note.doc_status in _VOID or note.status == "current" else note.status
        time = note.context.period.end or note.date or note.context.period.start
        text = _attached(content.attachment for content in note.content)
        form = self._form(name, time, status, text=text, visit_id=self._local_id(reference))
        form |= {
            "bound": kind in ("admission", "discharge"),
            "received_at": note.date if note.date[:19] > time[:19] else None,
        }
        yield self._unless_void(form, "date", status)
        for relation in note.relates_to:
            if relation.code == "replaces" and (old := self._local_id(relation.target)) and old != self._id:
                yield withdrawal(form | {"event_id": f"DocumentReference/{old}", "version": _LAST_VERSION})

    def _form(self, name: str, time: str, status: str | None = None, **fields: object) -> Document:
        resource = self._resource
        stage = _STAGES.get(resource.status if status is None else status, FINAL)
        return {
            "patient_id": fields.get("patient_id") or self._patient_id(resource.subject),
            "event_id": self._event_id,
            "version": self._version(stage),
            "time": time,
            "form_name": name,
            "clinic_id": self._base,
            "visit_id": self._local_id(resource.encounter),
        } | fields

    def _unless_void(self, form: Document, element: str, status: str | None = None) -> Document:
        void = (self._resource.status if status is None else status) in _VOID
        return withdrawal(form | {"time": ""}) if void else self._timed(form, element)

    @staticmethod
    def _timed(form: Document, element: str) -> Document:
        if len(form["time"]) < len("2024-03-01"):
            raise BadEvent(
                f"{element}: {'has no day' if form['time'] else 'is missing'}, and nothing else dates the resource"
            )
        return form

    def _version(self, stage: int) -> int:
        meta = self._resource.meta
        if meta.version_id.isascii() and meta.version_id.isdigit() and len(meta.version_id) < 16:
            return adapting.version_of(int(meta.version_id), stage)
        if not meta.last_updated:
            return _LAST_VERSION if stage == WITHDRAWN else stage
        try:
            updated = datetime.fromisoformat(meta.last_updated)
        except ValueError:
            raise BadEvent("meta.lastUpdated: is not an instant") from None
        return adapting.version_of(updated if updated.tzinfo else updated.replace(tzinfo=UTC), stage)

    @property
    def _is_revised(self) -> bool:
        meta = self._resource.meta
        return meta.version_id != "1" if meta.version_id else bool(meta.last_updated)

    def _patient_id(self, subject: r4.Reference) -> str:
        """Under the server's base, or the identifier's system. The site's own base is left out."""
        found = _LITERAL.fullmatch(subject.reference)
        if found and found["type"] != "Patient":
            raise BadEvent("subject: is not a Patient")
        if searched := _BY_IDENTIFIER.fullmatch(subject.reference):
            subject = r4.Reference(identifier=r4.Identifier(searched[1] or "", searched[2]))
        subject = self._bundle.identity_of(subject)
        found = _LITERAL.fullmatch(subject.reference)
        if subject.reference and not subject.reference.startswith("#"):
            authority, value = (found and found["base"]) or self._base, self._local_id(subject)
        else:
            authority, value = subject.identifier.system, subject.identifier.value
        if not value:
            raise BadEvent("subject: names no patient")
        own = (self._settings.fhir_base or "").partition("://")[2].rstrip("/")
        return f"{authority}/{value}" if authority and authority != own else value

    def _local_id(self, reference: r4.Reference) -> str:
        if found := _LITERAL.fullmatch(reference.reference):
            return found["id"]
        target = self._bundle.by_url.get(reference.reference, {}).get("id")
        return target if isinstance(target, str) else reference.reference.rpartition(":")[2]

    def _encounter_of(self, reference: r4.Reference) -> r4.Encounter:
        """Empty unless it is in the same Bundle."""
        return self._bundle.encounter(self._local_id(reference))


def _code_fields(concepts: Iterable[r4.Concept]) -> Document:
    codings = (coding for concept in concepts for coding in concept.coding)
    systems = ((adapting.system_of(c.system) if c.system else "other", c.code) for c in codings)
    return adapting.code_fields((system, code) for system, code in systems if system)


def _measured(result: r4.Measurement) -> str:
    quantity = result.value_quantity
    values = [
        f"{quantity.comparator}{quantity.value} {quantity.unit}".strip() if quantity.value is not None else "",
        result.value_codeable_concept.title,
        result.value_string,
        *(str(value).lower() for value in (result.value_integer, result.value_boolean) if value is not None),
    ]
    lines = [f"{result.code.title}: {value}".removeprefix(": ") for value in values if value]
    return "\n".join(filter(None, lines + [_measured(part) for part in result.component]))


def _attached(attachments: Iterable[r4.Attachment]) -> str:
    """The first that is text. Others are the same document in another format; one given only by URL is not fetched."""
    for attachment in attachments:
        found = _TEXT_TYPE.match(attachment.content_type[:200].lower())
        if attachment.data and found:
            try:
                charset = codecs.lookup(found["charset"] or "utf-8").name
                if not charset.startswith(("utf-8", "utf-16", "ascii", "iso8859", "cp125")):
                    raise LookupError
                text = b64decode(attachment.data).decode(charset)
                return unescape(re.sub(r"<[a-zA-Z/!][^<>]*>", " ", text)) if found["kind"] == "html" else text
            except (ValueError, LookupError):
                raise BadEvent("attachment.data: is not base64 of text in its stated character set") from None
    return ""
