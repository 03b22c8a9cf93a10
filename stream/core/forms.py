"""A form as the rules see it: everything but its text."""

from operator import attrgetter

import msgspec

from wardwatch.stream.core.kinds import Kind


class Form(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored by position: new fields go last, with a default."""

    event_id: str
    time: int
    rank: int
    kind: Kind
    name: str
    version: int
    retracted: bool
    digest: int  # of all that the hospital sent, to tell a repeat from a conflict
    text_digest: int  # 0 without text
    day: int  # the local calendar day, as an ordinal
    codes: tuple[str, ...]
    pneumonia: bool
    respiratory: bool
    affirms: tuple[str, ...]  # which of ventilation, icu, discharge and death its text says have happened
    clinic_id: str | None
    ward: str | None
    visit_id: str | None
    tags: tuple[str, ...]
    bound: bool = False  # it belongs to the stay that has its `visit_id`, whatever its time says


class Event(msgspec.Struct, frozen=True, gc=False):
    patient_id: str
    form: Form
    text: str
    received_at: int
    mapped: bool  # false when the site's map does not know the form's name
    merged_into: str | None = None  # set when this is no form, but the news that its patient is another


RANKS: dict[Kind, int] = {"admission": -1, "discharge": 1, "death": 2}
# With no site zone, one instant written with two offsets can have two days.
_precedence = attrgetter("version", "retracted", "digest", "day", "bound")
sort_key = attrgetter("time", "rank", "event_id")


def supersedes(new: Form, old: Form) -> bool:
    """The highest version wins; at one version a retraction does, then the higher digest. Order plays no part."""
    return _precedence(new) > _precedence(old)


def conflicts(new: Form, old: Form) -> bool:
    return new.version == old.version and (new.retracted, new.digest) != (old.retracted, old.digest)
