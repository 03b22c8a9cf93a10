"""From a message in any format to its events."""

import logging
from dataclasses import dataclass, field

from wardwatch.stream.core.events import MAX_EVENT_BYTES, BadEvent, parse_json
from wardwatch.stream.core.forms import Event
from wardwatch.stream.formats import fhir, hl7_syntax, hl7v2
from wardwatch.stream.formats.adapting import Adapted
from wardwatch.stream.logs import stack_of
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

# A Bundle holds a whole patient, and an HL7 message may hold an image.
MAX_COMPOUND_BYTES = 15_000_000


@dataclass
class Decoded(Adapted):
    """`documents` are those that became `events`, one for one."""

    events: list[Event] = field(default_factory=list)

    @property
    def reason(self) -> str:
        """For the message's dead letter, when it has problems."""
        first, count = self.problems[0], len(self.problems)
        notes = [f"{count - 1} more problems"] * (count > 1) + ["the rest of the message was used"] * bool(self.events)
        return f"{first} ({'; '.join(notes)})" if notes else first


def decode(raw: bytes, settings: Settings) -> Decoded:
    try:
        adapted = _adapt(raw, settings)
    except BadEvent as error:
        return Decoded(problems=[str(error)])
    except Exception as error:  # whatever a parser trips on must not stop a partition
        log.error("a message could not be parsed\n%s", stack_of(error))
        return Decoded(problems=[f"the message could not be parsed ({type(error).__name__})"])
    result = Decoded([], adapted.problems, adapted.skipped)
    for document in adapted.documents:
        try:
            result.events.append(settings.reader.read(document))
            result.documents.append(document)
        except BadEvent as error:
            result.problems.append(str(error))
    return result


def _adapt(raw: bytes, settings: Settings) -> Adapted:
    is_hl7 = raw[:1] != b"{" and hl7_syntax.START.match(raw)
    limit = (
        MAX_COMPOUND_BYTES if is_hl7 or (len(raw) > MAX_EVENT_BYTES and b'"resourceType"' in raw) else MAX_EVENT_BYTES
    )
    if len(raw) > limit:
        raise BadEvent(f"the message is longer than the limit of {limit:,} bytes")
    if is_hl7:
        return hl7v2.adapt(raw, settings)
    document = parse_json(raw)
    if isinstance(document, dict) and "resourceType" in document and "form_name" not in document:
        return fhir.adapt(document, settings)
    return Adapted([document])
