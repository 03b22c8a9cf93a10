"""The elements of FHIR R4 that are read, as types that msgspec checks. Other elements are ignored."""

from typing import Any

import msgspec


class _Element(msgspec.Struct, rename="camel", frozen=True):
    pass


class Coding(_Element, frozen=True):
    system: str = ""
    code: str = ""
    display: str = ""


class Concept(_Element, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str = ""

    @property
    def codes(self) -> list[str]:
        return [coding.code for coding in self.coding]

    @property
    def titles(self) -> list[str]:
        return [title for title in (self.text, *(coding.display for coding in self.coding)) if title]

    @property
    def title(self) -> str:
        return next(iter(self.titles + self.codes), "")


class Identifier(_Element, frozen=True):
    system: str = ""
    value: str = ""


class Reference(_Element, frozen=True):
    reference: str = ""
    identifier: Identifier = Identifier()
    display: str = ""


class Period(_Element, frozen=True):
    start: str = ""
    end: str = ""


class Quantity(_Element, frozen=True):
    value: int | float | None = None
    comparator: str = ""
    unit: str = ""


class Attachment(_Element, frozen=True):
    content_type: str = "text/plain"
    data: str = ""


class Meta(_Element, frozen=True):
    version_id: str = ""
    last_updated: str = ""


class Resource(_Element, frozen=True):
    id: str = ""
    meta: Meta = Meta()
    status: str = ""
    subject: Reference = Reference()
    encounter: Reference = Reference()


class _Link(_Element, frozen=True):
    other: Reference
    type: str


class Patient(Resource, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    deceased_boolean: bool = False
    deceased_date_time: str = ""
    link: tuple[_Link, ...] = ()


class _Hospitalization(_Element, frozen=True):
    discharge_disposition: Concept = Concept()


class _Location(_Element, frozen=True):
    location: Reference = Reference()


class Encounter(Resource, frozen=True):
    class_: Coding = msgspec.field(default=Coding(), name="class")
    type: tuple[Concept, ...] = ()
    period: Period = Period()
    reason_code: tuple[Concept, ...] = ()
    hospitalization: _Hospitalization = _Hospitalization()
    location: tuple[_Location, ...] = ()
    service_provider: Reference = Reference()
    part_of: Reference = Reference()


class Condition(Resource, frozen=True):
    verification_status: Concept = Concept()
    code: Concept = Concept()
    recorded_date: str = ""
    onset_date_time: str = ""
    onset_period: Period = Period()


class Procedure(Resource, frozen=True):
    code: Concept = Concept()
    category: Concept = Concept()
    reason_code: tuple[Concept, ...] = ()
    part_of: tuple[Reference, ...] = ()
    performed_date_time: str = ""
    performed_period: Period = Period()


class Measurement(Resource, frozen=True):
    """An Observation, one of its components, or a DiagnosticReport."""

    code: Concept = Concept()
    category: tuple[Concept, ...] = ()
    effective_date_time: str = ""
    effective_instant: str = ""
    effective_period: Period = Period()
    issued: str = ""
    value_quantity: Quantity = Quantity()
    value_codeable_concept: Concept = Concept()
    value_string: str = ""
    value_integer: int | None = None
    value_boolean: bool | None = None
    component: tuple["Measurement", ...] = ()
    conclusion: str = ""
    conclusion_code: tuple[Concept, ...] = ()
    presented_form: tuple[Attachment, ...] = ()
    contained: tuple[dict[str, Any], ...] = ()


class _Content(_Element, frozen=True):
    attachment: Attachment


class _Relation(_Element, frozen=True):
    code: str
    target: Reference


class _Context(_Element, frozen=True):
    encounter: tuple[Reference, ...] = ()
    period: Period = Period()


class DocumentReference(Resource, frozen=True):
    doc_status: str = ""
    type: Concept = Concept()
    date: str = ""
    content: tuple[_Content, ...] = ()
    relates_to: tuple[_Relation, ...] = ()
    context: _Context = _Context()


class Entry(_Element, frozen=True):
    full_url: str = ""
    resource: dict[str, Any] = {}
    request: dict[str, Any] = {}


class Bundle(_Element, frozen=True):
    entry: tuple[Entry, ...] = ()
