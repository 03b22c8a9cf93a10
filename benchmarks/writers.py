"""A hospital's forms as its interface engine, its FHIR server and its reporting tool would send them."""

import csv
import gzip
import io
from base64 import b64encode
from datetime import datetime

from wardwatch.stream.formats.files import write_events
from wardwatch.stream.settings import Settings
from wardwatch.training.simulator.hospital import simulate

SYSTEM = "http://hl7.org/fhir/sid/icd-10-cm"


def segment(name, **fields):
    """segment("PV1", _2="I", _19="7")"""
    numbered = {int(key[1:]): value for key, value in fields.items()}
    return "|".join([name, *(numbered.get(number, "") for number in range(1, max(numbered) + 1))])


def hl7(kind, *segments, sent="20240301120000+0000", patient="1001^^^NORTH^MR", charset=""):
    header = f"MSH|^~\\&|EHR|GENERAL|||{sent}||{kind}|1|P|2.5||||||{charset}"
    return "\r".join([header, *([segment("PID", _3=patient)] if patient else []), *segments])


def stamp(moment: datetime):
    return moment.strftime("%Y%m%d%H%M%S%z")


def as_hl7(form, kind):
    """Every form of a stay carries the stay's visit number."""
    when, name, gone = stamp(form["time"]), form["event_id"], form.get("retracted")
    text = form["text"].replace("^", "\\S\\").replace("\n", "\\.br\\")
    codes = [segment("DG1", _3=f"{code}^^I10") for code in form["icd_codes"]]
    visit, note = (
        segment("PV1", _2="O" if kind == "visit" else "I", _19=form["visit_id"]),
        segment("OBX", _2="TX", _5=text),
    )
    trigger = {"admission": "A01", "discharge": "A03", "death": "A03", "visit": "A04", "diagnosis": "A08"}.get(kind)
    if trigger:
        visit += "|" * 17 + "20" * (kind == "death")
        parts = f"ADT^{trigger}", segment("EVN", _6=when), visit, *codes, note
    elif kind in ("lab", "radiology"):
        order = segment("OBR", _3=name, _7=when, _24="RAD" if kind == "radiology" else "CH", _25="X" if gone else "F")
        parts = "ORU^R01", visit, order, note
    else:
        parts = "MDM^T02", visit, segment("TXA", _2=f"^{form['form_name']}", _4=when, _12=name), note
    return hl7(*parts, sent=stamp(form["received_at"]), patient=f"{form['patient_id']}^^^SIM")


def as_fhir(form, kind, admitted):
    common = {"id": form["event_id"], "subject": {"identifier": {"system": "SIM", "value": form["patient_id"]}}}
    common["meta"] = {"lastUpdated": form["received_at"]}
    encounter, when = {"reference": f"Encounter/{form['visit_id']}"}, form["time"]
    attachment = {"data": b64encode(form["text"].encode()).decode()}
    if kind == "admission" and "version" in form:  # only its text is corrected, and an Encounter has none
        return
    if kind in ("admission", "visit", "discharge", "death"):
        over = kind in ("discharge", "death")
        yield common | {
            "resourceType": "Encounter",
            "id": form["visit_id"],
            "status": "finished" if over else "in-progress",
            "class": {"code": "AMB" if kind == "visit" else "IMP"},
            "period": {"start": admitted, "end": when} if over else {"start": when},
            "hospitalization": {"dischargeDisposition": {"coding": [{"code": "exp" if kind == "death" else "home"}]}},
        }
    elif kind in ("lab", "radiology"):
        status, category = (
            "entered-in-error" if form.get("retracted") else "final",
            [{"coding": [{"code": kind[:3].upper()}]}],
        )
        report = {"status": status, "category": category, "effectiveDateTime": when, "presentedForm": [attachment]}
        yield common | report | {"resourceType": "DiagnosticReport", "encounter": encounter}
    elif kind == "ventilation":
        code = {"coding": [{"system": "http://snomed.info/sct", "code": "26763009"}]}
        yield common | {"resourceType": "Procedure", "status": "completed", "code": code, "performedDateTime": when}
    elif kind != "diagnosis":
        note = {"type": {"text": form["form_name"]}, "date": when, "content": [{"attachment": attachment}]}
        yield common | note | {"resourceType": "DocumentReference", "context": {"encounter": [encounter]}}
    for code in form["icd_codes"]:
        coded = {"id": f"{form['event_id']}-{code}", "code": {"coding": [{"system": SYSTEM, "code": code}]}}
        yield common | coded | {"resourceType": "Condition", "recordedDate": when, "encounter": encounter}


def as_table(forms, separator=","):
    columns = ["patient_id", "clinic_id", "form_name", "text", "icd_codes", "time"]
    columns += ["event_id", "version", "retracted", "visit_id"]
    writer = csv.DictWriter(out := io.StringIO(), columns, extrasaction="ignore", delimiter=separator)
    writer.writeheader()
    writer.writerows(form | {"icd_codes": ";".join(form["icd_codes"])} for form in forms)
    return out.getvalue()


def write_hospital(folder, patients, seed):
    """One simulated hospital as a.jsonl, a.hl7, a.ndjson, a.csv and a.tsv.gz."""
    forms, reader = sorted(simulate(patients, seed), key=lambda form: form["time"]), Settings().reader
    messages, resources, stays = [], [], {}
    for form in forms:
        kind, patient = reader.kind_of(form["form_name"]), form["patient_id"]
        if kind == "admission":
            stays[patient] = form["event_id"], form["time"]
        visit, admitted = (form["event_id"], None) if kind == "visit" else stays.get(patient, ("", None))
        form |= {"visit_id": visit if kind != "radiology" else ""}
        messages.append(as_hl7(form, kind))
        resources += as_fhir(form, kind, admitted)
        form |= {"patient_id": f"SIM/{patient}"}
    write_events(resources, folder / "a.ndjson"), write_events(forms, folder / "a.jsonl")
    (folder / "a.hl7").write_text("\n".join(messages))
    (folder / "a.tsv.gz").write_bytes(gzip.compress(as_table(forms, "\t").encode(), 1))
    (folder / "a.csv").write_text(as_table(forms))
