"""HL7 v2.3 to 2.8 as events: ADT, ORU and MDM."""

import binascii
import re
from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property

from wardwatch.stream.core.events import BadEvent
from wardwatch.stream.core.ids import stable_id
from wardwatch.stream.formats import adapting
from wardwatch.stream.formats.adapting import CORRECTED, FINAL, OPEN, WITHDRAWN, Adapted, Document, System, withdrawal
from wardwatch.stream.formats.hl7_syntax import Message, Segment, split_messages
from wardwatch.stream.settings import Settings

_MERGES = ("A18", "A30", "A34", "A36", "A40", "A47")
_STAY_EVENTS = ("A01", "A02", "A03", "A04", "A06", "A07", "A08", "A11", "A13", "A28", "A31")
_WITH_CONTENT = ("T02", "T04", "T06", "T08", "T10")
_OUTPATIENT = ("O", "P", "R")  # outpatient, preadmit and recurring, in table 0004
_EXPIRED = re.compile(r"2\d|4[012]|EXP\w*|DIED|DEAD|DECEASED", re.IGNORECASE)  # table 0112, and common local codes
_IMAGING_SECTIONS = ("RAD", "CT", "NMR", "NMS", "RUS", "RX", "XRC", "CUS", "OUS", "VUS", "IMG", "MR", "US", "XR")


def adapt(raw: bytes, settings: Settings) -> Adapted:
    result = Adapted()
    for part in split_messages(raw):
        try:
            message = Message(part)
            kind, trigger = (
                message.header.get(9).upper(),
                (message.header.get(9, 2) or message.first("EVN").get(1)).upper(),
            )
            if not kind:
                raise BadEvent("MSH-9: the message has no type")
            documents = list(_Reading(message, part, settings).documents(kind, trigger))
        except BadEvent as error:
            result.problems.append(str(error))
        else:
            result.documents += documents
            result.skipped += [] if documents else [f"HL7 {kind}^{trigger}"[:20]]
    return result


class _Reading:
    def __init__(self, message: Message, raw: bytes, settings: Settings) -> None:
        self._message, self._raw, self._settings = message, raw, settings
        self._pid, self._pv1 = message.first("PID"), message.first("PV1")

    def documents(self, kind: str, trigger: str) -> Iterator[Document]:
        if kind == "ADT" and trigger in _MERGES:
            yield from self._merges()
        elif kind == "ADT" and trigger in _STAY_EVENTS:
            yield from self._stay_event(trigger)
        elif kind == "ORU":
            yield from self._results()
        elif kind == "MDM":
            yield from self._document(trigger)

    def _stay_event(self, trigger: str) -> Iterator[Document]:
        """Codes accumulate: each message's DG1 segments belong to the form that it makes."""
        pv1, event = self._pv1, self._message.first("EVN")
        now = event.time(6) or event.time(2) or self._sent
        admitted, left, setting = pv1.time(44), pv1.time(45), pv1.get(2).upper()
        stay = self._visit or admitted
        own = stay or self._own_id
        codes = adapting.code_fields(self._diagnoses())
        if trigger in ("A11", "A13"):
            if not stay:
                raise BadEvent("PV1-19: a cancellation needs the visit number, or the admission time in PV1-44")
            names = ("admission", "visit") if trigger == "A11" else ("discharge", "death")
            yield from (withdrawal(self._form(f"{name}:{stay}", name, now, WITHDRAWN)) for name in names)
            return
        if (
            trigger == "A06"
            or (trigger == "A01" and setting not in _OUTPATIENT)
            or (trigger == "A04" and setting == "I")
        ):
            time = now if trigger == "A06" else admitted or now
            yield self._form(f"admission:{own}", "admission", time, text=self._admission_text(), **codes)
        elif trigger in ("A01", "A04"):
            yield self._form(f"visit:{own}", "visit", admitted or now, **codes)
        elif trigger == "A07" or (trigger == "A03" and setting not in _OUTPATIENT):
            yield self._form(f"discharge:{own}", "discharge", left or now, **codes)
        elif trigger == "A02":
            name = (
                "icu"
                if adapting.INTENSIVE_CARE.search(pv1.get(3))
                else "visit"
                if setting in (*_OUTPATIENT, "E")
                else "stay"
            )
            yield self._form(f"transfer:{self._own_id}", name, now, **codes)
        elif any(codes.values()):  # coding that is done after discharge still belongs to the stay
            yield self._form(f"diagnosis:{self._own_id}", "diagnosis", left or now, **codes)
        if (died := self._pid.time(29)) or self._pid.get(30).upper() == "Y" or _EXPIRED.fullmatch(pv1.get(36)):
            # A later notice with no time of its own must not move the death.
            timed = died or left or trigger == "A03"
            yield self._form(f"death:{own if timed else self._own_id}", "death", died or left or now)
        for number, procedure in enumerate(self._all("PR1")):
            description = procedure.get(3, 2) or procedure.get(4)
            if adapting.is_invasive_ventilation([procedure.get(3)], description, self._settings):
                when = procedure.time(5)
                yield self._form(f"ventilation:{own}:{when or number}", "ventilation", when or left or now)

    def _admission_text(self) -> str:
        reason = self._message.first("PV2")
        lines = [reason.get(3, 2) or reason.get(3), *(dg1.get(3, 2) or dg1.get(4) for dg1 in self._all("DG1"))]
        return "\n".join(filter(None, [*lines, self._text(self._message.segments)]))

    def _diagnoses(self) -> Iterator[tuple[System, str]]:
        for dg1 in self._all("DG1"):
            if dg1.get(21).upper() != "D":
                yield _system(dg1.get(3, 3) or dg1.get(2)), dg1.get(3)
                if alternate := dg1.get(3, 4):
                    yield _system(dg1.get(3, 6)), alternate

    def _merges(self) -> Iterator[Document]:
        if not self._all("MRG"):
            raise BadEvent("MRG: a merge needs this segment")
        for segment in self._message.segments:
            if segment.name == "PID":
                self._pid = segment
            elif segment.name == "MRG":
                new, old = self._identity(self._pid, 3, 2), self._identity(segment, 1, 4)
                yield {"patient_id": old, "merged_into": new, "time": self._sent, "clinic_id": self._facility}

    def _results(self) -> Iterator[Document]:
        """Each OBR is one form, and a later message about the same order replaces it whole."""
        groups: list[tuple[Segment, Segment, list[Segment]]] = []
        pid, pv1 = self._pid, self._pv1
        for segment in self._message.segments:
            if segment.name == "PID":
                pid, pv1 = segment, Segment([], self._message)
            elif segment.name == "PV1":
                pv1 = segment
            elif segment.name == "OBR":
                groups.append((pid, pv1, [segment]))
            elif groups and groups[-1][0] is pid:
                groups[-1][2].append(segment)
        if not groups:
            raise BadEvent("OBR: a result needs this segment")
        for number, (self._pid, self._pv1, (order, *rest)) in enumerate(groups):
            title, status = order.get(4, 2) or order.get(4), order.get(25).upper()
            observations = [segment for segment in rest if segment.name == "OBX"]
            time = (
                order.time(7)
                or next(filter(None, (o.time(14) for o in observations)), None)
                or order.time(22)
                or self._sent
            )
            is_image = order.get(24).upper() in _IMAGING_SECTIONS or adapting.IMAGING.search(title)
            event_id = f"result:{order.get(3) or order.get(2) or f'{self._own_id}-{number}'}:{order.get(4)}"
            text, stage = self._text(rest), {"P": OPEN, "C": CORRECTED}.get(status, FINAL)
            if status == "X" or (observations and all(map(_is_withdrawn, observations))):
                yield withdrawal(self._form(event_id, "lab", time, WITHDRAWN))
            elif text:
                yield self._form(
                    event_id, "radiology" if is_image else "lab", time, stage, text=f"{title}\n{text}".strip()
                )

    def _document(self, trigger: str) -> Iterator[Document]:
        txa, pv1 = self._message.first("TXA"), self._pv1
        if not (number := txa.get(12) or txa.get(12, 3)):
            raise BadEvent("TXA-12: a document needs its unique number")
        time = txa.time(4) or txa.time(6) or self._sent
        if trigger in ("T09", "T10") and (parent := txa.get(13) or txa.get(13, 3)) and parent != number:
            yield withdrawal(self._form(f"document:{parent}", "other", time, WITHDRAWN))
        if trigger == "T11" or txa.get(19).upper() in ("CA", "OB"):
            yield withdrawal(self._form(f"document:{number}", "other", time, WITHDRAWN))
        elif trigger in _WITH_CONTENT:
            name, kind = adapting.name_document([txa.get(2, 2)], [txa.get(2)], self._settings)
            admitted, left = pv1.time(44), pv1.time(45)
            # A note must not open a stay that is over, end one that is not, or make one of a clinic visit.
            if kind in ("admission", "stay", "discharge") and pv1.get(2).upper() in _OUTPATIENT:
                name = "visit"
            elif kind == "admission" and left:
                name = "diagnosis"
            elif kind == "discharge" and (admitted or left):
                name, time = "stay", left or time
            stage = CORRECTED if trigger == "T08" else FINAL
            text, codes = self._text(self._message.segments), adapting.code_fields(self._diagnoses())
            yield self._form(f"document:{number}", name, time, stage, text=text, **codes)

    def _form(self, event_id: str, name: str, time: str, stage: int = FINAL, **fields: object) -> Document:
        sent = datetime.fromisoformat(self._sent if "T" in self._sent else self._sent[:10])
        return {
            "patient_id": self._identity(self._pid, 3, 2),
            "event_id": event_id,
            "version": adapting.version_of(sent if sent.tzinfo else sent.replace(tzinfo=UTC), stage),
            "time": time,
            "received_at": self._sent,
            "form_name": name,
            "clinic_id": self._facility,
            "ward": self._pv1.get(3),
            "visit_id": self._visit,
        } | fields

    def _identity(self, segment: Segment, field: int, older_field: int) -> str:
        """The medical record number if one is marked, under its assigning authority or else the sending facility."""
        listed = [
            (place, n) for place in (field, older_field) for n in segment.repeats(place) if segment.get(place, repeat=n)
        ]
        if not listed:
            raise BadEvent(f"{segment.name or 'PID'}-{field}: the message names no patient")
        place, n = next(
            (pair for pair in listed if pair[0] == field and segment.get(field, 5, repeat=pair[1]) == "MR"), listed[0]
        )
        authority = segment.get(place, 4, 1, n) or segment.get(place, 4, 2, n) or self._facility
        return f"{authority}/{segment.get(place, repeat=n)}".removeprefix("/")

    def _text(self, segments: list[Segment]) -> str:
        lines = (s.prose(3) if s.name == "NTE" else _observation(s) for s in segments if s.name in ("OBX", "NTE"))
        return "\n".join(filter(None, lines))

    def _all(self, name: str) -> list[Segment]:
        return [segment for segment in self._message.segments if segment.name == name]

    @cached_property
    def _sent(self) -> str:
        if not (sent := self._message.header.time(7) or self._message.first("EVN").time(2)):
            raise BadEvent("MSH-7: the message has no time")
        return sent

    @cached_property
    def _own_id(self) -> str:
        """Control ids are reused by some senders, so the segments after the header count too."""
        return stable_id(self._message.header.get(10), self._raw.partition(b"\r")[2].decode("latin-1"))

    @property
    def _facility(self) -> str:
        return self._message.header.get(4) or self._message.header.get(4, 2)

    @property
    def _visit(self) -> str:
        return self._pv1.get(19)


def _system(name: str) -> System:
    name = name.upper().replace("-", "").replace(" ", "")
    if name.startswith(("SCT", "SNM", "SNOMED")):
        return "snomed"
    return "icd9" if name.startswith(("I9", "ICD9")) else "icd10" if name.startswith(("I10", "ICD10")) else "other"


def _is_withdrawn(observation: Segment) -> bool:
    return observation.get(11).upper() in ("D", "W", "X")  # deleted, wrong, or not obtainable


def _observation(obx: Segment) -> str:
    kind, label = obx.get(2).upper(), obx.get(3, 2) or obx.get(3)
    if _is_withdrawn(obx) or kind == "RP":
        return ""
    if kind in ("TX", "FT"):
        return obx.prose(5)
    if kind == "ED":
        return _attachment(obx)
    if kind == "SN":
        value = "".join(obx.get(5, component) for component in range(1, 5))
    else:
        coded = kind in ("CE", "CWE", "CNE")
        value = (
            ", ".join(obx.get(5, 2, repeat=n) or obx.get(5, repeat=n) for n in obx.repeats(5))
            if coded
            else obx.prose(5)
        )
    return f"{label}: {value} {obx.get(6)}".removeprefix(": ").strip() if value else ""


def _attachment(obx: Segment) -> str:
    """Plain text only. A PDF or an image has none that can be read here."""
    if obx.get(5, 2).upper() not in ("TEXT", "TX") or obx.get(5, 3).upper() not in ("", "PLAIN", "TXT"):
        return ""
    try:
        return b64decode(obx.get(5, 5)).decode() if obx.get(5, 4).upper() == "BASE64" else obx.get(5, 5)
    except (binascii.Error, ValueError):
        raise BadEvent("OBX-5: its encapsulated text is not base64 of UTF-8") from None
