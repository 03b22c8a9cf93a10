"""What files would give, without sending anything."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from wardwatch.models.gndp.ontology import Ontology
from wardwatch.stream.formats.files import read_messages
from wardwatch.stream.settings import Settings

_LISTED = 100


class Check:
    def __init__(self, paths: Sequence[Path], settings: Settings) -> None:
        self.messages = 0
        self.patients: set[str] = set()
        self.read: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.rejected: Counter[str] = Counter()
        self.unmapped: Counter[str] = Counter()
        self.codes: Counter[str] = Counter()
        self._first_at: dict[str, str] = {}
        for message in read_messages(paths, settings):
            decoded = message.decode(settings)
            self.messages += 1
            self.skipped.update(decoded.skipped)
            for problem in decoded.problems:
                self.rejected[problem] += 1
                self._first_at.setdefault(problem, message.source)
            for event in decoded.events:
                form = event.form
                self.patients.add(event.patient_id)
                self.read["merge" if event.merged_into else "withdrawal" if form.retracted else form.kind] += 1
                self.codes.update(form.codes)
                if not event.mapped:
                    self.unmapped[form.name] += 1

    def lines(self) -> Iterator[str]:
        ontology = Ontology.load()
        unknown = Counter({code: count for code, count in self.codes.items() if ontology.place(code) is None})
        yield f"{self.messages} messages give {self.read.total()} events of {len(self.patients)} patient ids."
        rejected = Counter({f"{why} (first at {self._first_at[why]})": count for why, count in self.rejected.items()})
        sections = {
            "Read": self.read,
            "Skipped as irrelevant": self.skipped,
            "Rejected": rejected,
            "Unmapped form names, which count as `other` until listed under [forms]": self.unmapped,
            "Codes that the next-diagnosis model does not know": unknown,
        }
        for title, counts in sections.items():
            if counts:
                yield f"\n{title}: {counts.total()}"
                yield from (
                    f"{count:9}  {name if name.isprintable() else repr(name)}"
                    for name, count in counts.most_common(_LISTED)
                )
                if len(counts) > _LISTED:
                    yield f"{'':9}  and {len(counts) - _LISTED} more"
