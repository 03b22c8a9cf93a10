"""HL7 v2.3 to 2.8 as events: ADT, ORU and MDM."""

import binascii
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
_STAY_EVENTS = ("A01", "A02", "A03", "A04", "A06", "A07", "A08", "A11", "A12", "A13", "A28", "A31")
_WITH_CONTENT = ("T02", "T04", "T06", "T08", "T10")
_OUTPATIENT = ("O", "P", "R")  # outpatient, preadmit and recurring, in table 0004
_NOT_ADMITTED = (*_OUTPATIENT, "E")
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
        self._identities: dict[Segment, str] = {}
        self._pid, self._pv1 = message.first("PID"), message.first("PV1")

    def documents(self, kind: str, trigger: str) -> Iterator[Document]:
        if kind == "ADT" and trigger in _MERGES:
            yield from self._merges()
        elif kind == "ADT" and trigger in _STAY_EVENTS:
            yield from self._stay_event(trigger)
        elif kind == "BAR" and trigger in ("P01", "P05", "P12") and self._all("DG1"):
            codes = adapting.code_fields(self._diagnoses())
            yield self._form(
                f"diagnosis:{self._own_id}", "diagnosis", self._pv1.time(45) or self._sent, bound=True, **codes
            )
        elif kind == "ORU":
            yield from self._results()
        elif kind == "MDM":
            yield from self._document(trigger)

    def _stay_event(self, trigger: str) -> Iterator[Document]:
        """Codes accumulate: each message's DG1 segments belong to the form that it makes."""
        pv1, event = self._pv1, self._message.first("EVN")
        now = event.time(6) or event.time(2) or self._sent
        admitted, left, setting = pv1.time(44), pv1.time(45), self._setting
        stay = self._visit or self._pid.get(18) or admitted
        own = stay or self._own_id
        codes = adapting.code_fields(self._diagnoses())
        if trigger in ("A11", "A13"):
            if not stay:
                raise BadEvent("PV1-19: a cancellation needs it, or the account in PID-18 or the time in PV1-44")
            names = ("admission", "inpatient", "visit") if trigger == "A11" else ("discharge", "death")
            yield from (withdrawal(self._form(f"{name}:{stay}", "other", now, WITHDRAWN)) for name in names)
            return
        # A cancellation names its transfer only by when it occurred.
        transfer = f"transfer:{stay}:{now}" if stay and "T" in (event.time(6) or "") else None
        if trigger == "A12":
            yield from [withdrawal(self._form(transfer, "other", now, WITHDRAWN))] if transfer else []
            return
        if trigger == "A06":
            yield self._form(f"inpatient:{own}", "admission", now, text=self._admission_text(), **codes)
        elif (trigger == "A01" and setting not in _OUTPATIENT) or (trigger == "A04" and setting == "I"):
            yield self._form(f"admission:{own}", "admission", admitted or now, text=self._admission_text(), **codes)
        elif trigger in ("A01", "A04"):
            yield self._form(f"visit:{own}", "visit", admitted or now, **codes)
        elif trigger == "A07" or (trigger == "A03" and (self._visit or setting not in _OUTPATIENT)):
            # An emergency visit is often closed after the admission that it led to.
            yield self._form(f"discharge:{own}", "discharge", left or now, bound=setting in _NOT_ADMITTED, **codes)
        elif trigger == "A02":
            name = "visit" if setting in _NOT_ADMITTED else "stay"
            name = "icu" if adapting.INTENSIVE_CARE.search(pv1.get(3)) else name
            yield self._form(transfer or f"transfer:{self._own_id}", name, now, **codes)
        elif any(codes.values()):  # coding that is done after discharge still belongs to the stay
            yield self._form(f"diagnosis:{self._own_id}", "diagnosis", left or now, bound=True, **codes)
        if trigger == "A08" and setting == "I" and self._visit:  # some senders admit and discharge by an update
            for name, time in (("admission", admitted), ("discharge", left)):
                yield from [_unless_told_otherwise(self._form(f"{name}:{own}", name, time))] if time else []
        yield from self._death(trigger, own, left, now)
        for number, procedure in enumerate(self._all("PR1")):
            description = procedure.get(3, 2) or procedure.get(4)
            if adapting.is_invasive_ventilation([procedure.get(3)], description, self._settings):
                when = procedure.time(5)
                yield self._form(f"ventilation:{own}:{when or number}", "ventilation", when or left or now, bound=True)

    def _death(self, trigger: str, stay: str, left: str | None, now: str) -> Iterator[Document]:
        expired, flag = adapting.EXPIRED.fullmatch(self._pv1.get(36)), self._pid.get(30).upper()
        died = self._pid.time(29)
        if died or expired or flag == "Y":
            # A notice that comes months later may still carry the last stay's discharge time.
            time = died or (left or now if trigger == "A03" else left if expired else None)
            form = self._form(f"death:{stay}", "death", time or now)
            yield form if time else _unless_told_otherwise(form, earliest=True)
        elif flag == "N" and trigger == "A08" and self._pv1.get(36):
            yield withdrawal(self._form(f"death:{stay}", "other", now, CORRECTED))

    def _admission_text(self) -> str:
        reason = self._message.first("PV2")
        lines = [reason.get(3, 2) or reason.get(3), *(dg1.get(3, 2) or dg1.get(4) for dg1 in self._all("DG1"))]
        return "\n".join(filter(None, [*lines, self._text(self._message.segments)]))

    def _diagnoses(self) -> Iterator[tuple[System, str]]:
        reason = self._message.first("PV2")
        found = [(reason.get(3, 3), reason.get(3))] if _system(reason.get(3, 3)) != "other" else []
        for dg1 in self._all("DG1"):
            if dg1.get(21).upper() != "D":
                found += [(dg1.get(3, 3) or dg1.get(2), dg1.get(3)), (dg1.get(3, 6), dg1.get(3, 4))]
        # A plain number from a local dictionary could pass for an ICD-9 code.
        return (
            (_system(name), code) for name, code in found if not (name and _system(name) == "other" and code.isdigit())
        )

    def _merges(self) -> Iterator[Document]:
        if not self._all("MRG"):
            raise BadEvent("MRG: a merge needs this segment")
        for segment in self._message.segments:
            if segment.name == "PID":
                self._pid = segment
            elif segment.name == "MRG":
                new = self._patient_id
                old = self._identity(segment, 1, 4, new.rpartition("/")[0])
                yield {"patient_id": old, "merged_into": new, "time": self._sent, "clinic_id": self._facility}

    def _results(self) -> Iterator[Document]:
        """Each OBR is one form, and a later message about the same order replaces it whole."""
        groups: list[tuple[Segment, Segment, str, list[Segment]]] = []
        pid, pv1, common = self._pid, self._pv1, ""
        for segment in self._message.segments:
            if segment.name == "PID":
                pid, pv1 = segment, Segment([], self._message)
            elif segment.name == "PV1":
                pv1 = segment
            elif segment.name == "ORC":
                common = segment.get(3) or segment.get(2)
            elif segment.name == "OBR":
                groups.append((pid, pv1, segment.get(3) or segment.get(2) or common, [segment]))
                common = ""
            elif groups and groups[-1][0] is pid:
                groups[-1][3].append(segment)
        if not groups:
            raise BadEvent("OBR: a result needs this segment")
        for number, (self._pid, self._pv1, order_id, (order, *rest)) in enumerate(groups):
            title, status = order.get(4, 2) or order.get(4), order.get(25).upper()
            observations = [segment for segment in rest if segment.name == "OBX"]
            time = (
                order.time(7)
                or next(filter(None, (o.time(14) for o in observations)), None)
                or order.time(22)
                or self._sent
            )
            is_image = order.get(24).upper() in _IMAGING_SECTIONS or adapting.IMAGING.search(title)
            event_id = f"result:{order_id or f'{self._own_id}-{number}'}:{order.get(4)}"
            text, stage = self._text(rest), {"P": OPEN, "C": CORRECTED}.get(status, FINAL)
            if status == "X" or (observations and all(map(_is_withdrawn, observations))):
                yield withdrawal(self._form(event_id, "lab", time, WITHDRAWN))
            elif text:
                name, kind = adapting.name_document([title], [order.get(4)], self._settings)
                fields: Document = {"text": f"{title}\n{text}".strip()}
                if kind in ("admission", "stay", "discharge"):  # a note, sent as a result
                    name = adapting.note_within_a_stay(name, kind, self._setting not in _NOT_ADMITTED)
                    time, fields["bound"] = order.time(22) or self._sent, True
                else:
                    name = "radiology" if is_image or kind == "radiology" else "lab"
                codes = adapting.code_fields(self._diagnoses() if number == 0 and len(self._all("PID")) == 1 else ())
                yield self._form(event_id, name, time, stage, **fields, **codes)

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
            in_a_stay = bool(self._visit or pv1.time(44) or self._setting in _NOT_ADMITTED)
            if in_a_stay:
                name = adapting.note_within_a_stay(name, kind, self._setting not in _NOT_ADMITTED)
                time = (pv1.time(45) or time) if kind == "discharge" else time
            stage, bound = CORRECTED if trigger == "T08" else FINAL, in_a_stay and kind in ("admission", "discharge")
            text, codes = self._text(self._message.segments), adapting.code_fields(self._diagnoses())
            yield self._form(f"document:{number}", name, time, stage, text=text, bound=bound, **codes)

    def _form(self, event_id: str, name: str, time: str, stage: int = FINAL, **fields: object) -> Document:
        sent = datetime.fromisoformat(self._sent if "T" in self._sent else self._sent[:10])
        return {
            "patient_id": self._patient_id,
            "event_id": event_id,
            "version": adapting.version_of(sent if sent.tzinfo else sent.replace(tzinfo=UTC), stage),
            "time": time,
            "received_at": self._sent,
            "form_name": name,
            "clinic_id": self._facility,
            "ward": self._pv1.get(3),
            "visit_id": self._visit,
        } | fields

    @property
    def _patient_id(self) -> str:
        if self._pid not in self._identities:
            self._identities[self._pid] = self._identity(self._pid, 3, 2, self._facility)
        return self._identities[self._pid]

    def _identity(self, segment: Segment, field: int, older_field: int, usual_authority: str) -> str:
        """A medical record number if one is marked, the sender's own before others, whatever their order."""
        listed = [
            (
                segment.get(at, 4, 1, n) or segment.get(at, 4, 2, n) or usual_authority,
                value,
                segment.get(at, 5, 1, n) if at == field else "",
            )
            for at in (field, older_field)
            for n in segment.repeats(at)
            if (value := segment.get(at, repeat=n))
        ]
        if not listed:
            raise BadEvent(f"{segment.name or 'PID'}-{field}: the message names no patient")
        records = (entry for entry in listed if entry[2].upper() in ("MR", "MRN"))
        authority, value, _ = min(records, key=lambda entry: (entry[0] != usual_authority, entry), default=listed[0])
        return f"{authority}/{value}".removeprefix("/")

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
    def _setting(self) -> str:
        return self._pv1.get(2)[:1].upper()

    @property
    def _visit(self) -> str:
        return self._pv1.get(19)


def _unless_told_otherwise(form: Document, earliest: bool = False) -> Document:
    """With a version below that of any message that states the form outright. Of these, the latest or earliest wins."""
    seconds = form["version"] // 4000
    return form | {"version": 2**34 - seconds if earliest else seconds, "ward": ""}


def _system(name: str) -> System:
    return adapting.system_of(name) or "other"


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
