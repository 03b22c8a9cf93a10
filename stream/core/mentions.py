"""Whether a note affirms that something has happened: to this patient, now, and for real.

A term counts unless a cue in its own clause negates it, makes it a plan or a possibility, puts it in the past, or
gives it to someone else. This is the ConText approach, kept to regular expressions because it runs on every note.
"""

import re
from collections import deque
from collections.abc import Iterable

import msgspec


class MentionTerms(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Words or phrases, in any letter case. A `*` stands for the rest of a word."""

    ventilation: tuple[str, ...] = (
        "intubat*", "reintubat*", "extubat*", "mechanical* ventilat*", "invasive* ventilat*", "artificial* ventilat*",
        "artificial lung ventilation", "ventilator", "ventilated", "on the vent", "on vent",
        "to vent", "endotracheal tube", "ett in", "ett secured", "via ett",
    )  # fmt: skip
    icu: tuple[str, ...] = ("icu", "micu", "sicu", "itu", "intensive care", "critical care unit")
    discharge: tuple[str, ...] = ("discharged", "sent home", "went home", "left against medical advice")
    death: tuple[str, ...] = (
        "died", "death", "dead", "deceased", "expired", "passed away", "succumbed", "demise", "pronounced at",
        "death confirmed", "death was confirmed", "death verified", "death certified",
    )  # fmt: skip
    # Phrases that hold a term and mean something else.
    ignore: tuple[str, ...] = (
        "non invasive* mechanical* ventilat*", "noninvasive* mechanical* ventilat*", "non invasive* ventilat*",
        "noninvasive* ventilat*", "ventilated non invasively", "well ventilated", "poorly ventilated",
        "mask ventilated", "home ventilator", "bipap ventilator", "ventilator free", "nasogastric intubation",
        "dead space", "dead tissue", "cell death", "fetal death", "fetal demise", "expired air", "expired tidal",
        "expired volume", "expired co2", "near death", "like death", "close to death",
        "foetal death", "foetal demise", "deceased donor", "icu outreach", "icu team", "icu consult*", "icu review*",
    )  # fmt: skip


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})(?!\w)")


_SENTENCE_END = re.compile(r"(?<!\bdr)(?<!\bmr)(?<!\bmrs)(?<!\bpt)[.!?;](?=\s)|\n")
# A cue reaches no further than these: "no improvement, so she was intubated".
_NEW_CLAUSE = re.compile(
    r"\b(?:but|however|although|though|so|therefore|hence|thus|despite|until|whereupon|which|(?<=, )now|and now"
    r"|subsequently|eventually|ultimately|necessitating|leading to|due to|because|admitted|presented|presents"
    r"|who (?:was|is|required)|complicated by|resulting in)\b"
    r"|(?:\band |, ?)(?:was|is|has been|had to be|remains|required|needed|underwent|then|he|she|(?:the )?patient|pt)\b"
    r"|(?<!\bif )(?<!\bthat )(?<!whether )(?<!unless )(?<!\bnot )(?<!\bcase )(?<!\bthe )"
    r"\b(?:he|she|(?:the )?patient) (?:was|is|remains|required|had to be)\b"
    r"|(?:, |: |\band )(?=(?:\w+ly )?(?:(?:re)?intubated|died|expired|passed away|transferred|placed on"
    r"|death (?:was )?(?:confirmed|verified|certified|pronounced)|pronounced)\b(?! or))"
)
# These sound like denials, and say that the patient is still ventilated, or why.
_NOT_A_DENIAL = _any_of(
    r"(?:could |can|did |does |is |was )?(?:not|n['’]t) (?:yet )?(?:be |been |ready for )?"
    r"(?:wean|extubat|liberat|come off|tolerat|respond|improv)\w*|no (?:improvement|response|change)"
    r"|(?:will|should|plan to|must) (?:continue|remain|keep|maintain|wean)"
)
_HAS_HAPPENED = re.compile(r"(?:ed|dead|away|home)$")
_NEGATED_BEFORE = _any_of(
    r"no|not|never|non(?!-\w)|without|neither|nor|\w+n['’]t|cannot|den(?:y|ies|ied)|declin(?:es|ed|ing)(?! and)"
    r"|refus\w+|avoid\w*|stave off|avert\w*|prevent\w*|against|instead of|rather than"
    r"|free (?:of|from)|ruled out|nearly|almost|dni"
)
_UNREAL_BEFORE = _any_of(
    r"if|unless|should|may|might|could|would|will|shall|can|must|in case|in the event|whether|consider\w*|possib\w+"
    r"|potential\w*|likel\w+|risks?|chances?|threshold|plan(?:s|ned|ning)?(?!:)|prepar\w+|anticipat\w+|expect\w*"
    r"|imminent|impending|pending|await\w*|discuss\w*|consent\w*|counsel\w*|explain\w*|recommend\w*|advis\w+"
    r"|offer\w*|wish\w*|wants?|prefer\w*|agree\w*|accept\w*|fears?|afraid|worr\w+|anxious|thoughts?|candidate"
    r"|(?:assess|evaluat|monitor|watch|readi|read|suitabl|eligibl|indicat)\w* (?:\w+ )?for|to be(?<!had to be)"
    r"|probabilit\w+|predict\w*|next step|rates? of|odds|scheduled"
    r"|full code|code status|ceiling|goals of care|directive|criteria|(?<=^)for|(?<=[:,] )for"
)
_PAST_BEFORE = _any_of(r"history|hx|h/o|pmh|previous(?:ly)?|prior(?! to)|past(?! \w+ (?:hours|days))|former\w*|remote")
_PAST = _any_of(
    r"(?:years?|months?|yrs?) (?:ago|earlier|before|previously)|last (?:year|winter|spring|summer|autumn|fall|month)"
    r"|(?:last|previous|prior|earlier|past) (?:admission|hospitali[sz]ation|stay|episode)|in the past(?! \w+ hours)"
    r"|as an? (?:child|infant|baby|neonate|teenager)|in (?:childhood|infancy)|at birth|at (?:the )?age"
)
_YEAR = re.compile(r"(?:\b(?:in|since|of|during) (?:[a-z]+ )?|\()((?:19|20)\d\d)\b")
_OTHERS = (
    r"(?:grand)?(?:father|mother|parent|son|daughter)s?|children|h(?:is|er) (?:child|baby)|"
    r"dad|mum|mom|brothers?|sisters?|siblings?|wife"
    r"|husband|spouse|partner|uncle|aunt|cousin|niece|nephew|twin|relatives?|friend|neighbou?r|room-?mate|colleague"
    r"|family member|dog|cat|pet|(?:another|other) (?:patient|resident)s?"
)
_SOMEONE_ELSE = _any_of(_OTHERS)
# A relative who is only there, or only told, is not the subject.
_BYSTANDER = re.compile(
    rf"\b(?:(?:with|by|to|per|informed|notified|called|updated|told) (?:\w+ )?(?:{_OTHERS})"
    rf"|(?:{_OTHERS}) (?:\w+ )?(?:at (?:the )?bedside|with h(?:im|er)|present"
    r"|informed|notified|called|updated|told|aware))\b"
)
_HAD_AN_ILLNESS = _any_of(rf"(?:{_OTHERS}) (?:also )?(?:had|has|caught|suffered|developed|was (?:ill|diagnosed))")
_THE_PATIENT = _any_of(r"(?:patient|pt)(?!['’]s)")
_ELSEWHERE_HEADING = re.compile(r"\s*(?:family|past|previous|prior|social|surgical|medical|pmh|fhx?)\b[\w ]{0,25}:")
_HEADING = re.compile(r"\s*[a-z][\w &/]{0,40}:")
_DISMISSED_AFTER = re.compile(
    r"[\w /]{0,20}?[:=?–—-]\s*"
    r"(?:no(?! (?!\()\w)|none|n/?a?|nil|false|negative|never|0|not \w+|denied|declined)\b(?![./:]\d)"
    rf"| (?:of|in) (?:(?:his|her|their|a|the|patient['’]s) )+(?:\w+ )?(?:{_OTHERS})\b"
    r"|\s*(?:\?|\[ ?\]|☐)|,? (?:if|unless)\b| (?:kit|tray|trolley|equipment|status|preferences?)\b(?!: yes)"
    r"|(?: with| via| by| on| using| \() ?(?:a )?(?:bipap|cpap|niv|nippv|(?:face )?mask)\b"
)
# What may be said of a noun: "intubation was not needed".
_NOUN_DISMISSED = re.compile(
    r"(?:(?! and (?:may|might|will|could|should) )[\w /]){0,30}?"
    r"(?:\b(?:not (?:\w+ )?(?:required|needed|indicated|necessary|performed|warranted|appropriate|wanted"
    r"|desired|planned|used|done|pursued|initiated|started|an option|within|in line|consistent|expected"
    r"|occur)|no longer indicated|unnecessary"
    r"|never|avoided|averted|declined|refused|deferred|withheld|ruled out|considered|discussed|planned|anticipated"
    r"|unlikely|likely|possible|imminent|expected|if|unless|should|may|might|could|would|will|in case|as needed|prn"
    r"|risk|tomorrow|on standby|at (?:the )?bedside for)\b|n['’]t\b)"
)
_UNTICKED_BEFORE = re.compile(r"(?:\[ ?\]|☐|\?)\s*$")
# An order, not a report.
_IMPERATIVE = _any_of(r"(?:re|ex|in)+tubate")
_ANY_MACHINE = re.compile(r"ventilat(?:or|ed)|.* vent")
_NON_INVASIVE = _any_of(r"niv|nippv|bipap|ipap|room|windows?")
# Batteries are dead and prescriptions expire.
_SAID_OF_A_PERSON = re.compile(
    r"(?:^|[:,-] ?|\b(?:and|but|patient|pt\.?|s?he|who|mrs?\.? \w+|pronounced|declared|found|confirmed|certified) )"
    r"(?:(?:\w+ly|was|is|has|had|then|later) )*$"
)
_BRIEF_ANAESTHESIA = _any_of(r"(?:general )?ana?esthe\w+|for (?:the )?(?:procedure|surgery|operation)")
_LONGEST_TERM = 80
_MOST_TERMS = 500  # of one topic in one note, the last ones, which bounds the time that any note can take
_REACH = 300  # characters of context on either side, which keeps the cost linear in a note without full stops


def _term_pattern(terms: Iterable[str]) -> re.Pattern[str]:
    phrases = (r"[\s-]+".join(map(re.escape, term.lower().split())).replace(r"\*", r"\w*") for term in terms)
    return _any_of("|".join(sorted(phrases, key=len, reverse=True)) or r"(?!)")


class MentionFinder:
    def __init__(self, terms: MentionTerms) -> None:
        by_topic = msgspec.structs.asdict(terms)
        if any(not 0 < len(term.strip("* ")) <= _LONGEST_TERM - 20 for listed in by_topic.values() for term in listed):
            raise ValueError(f"a mention term is empty, or longer than {_LONGEST_TERM - 20} characters")
        self._ignore = _term_pattern(by_topic.pop("ignore"))
        self._topics = [(topic, _stems(listed), _term_pattern(listed)) for topic, listed in by_topic.items()]

    def affirmed(self, text: str, year: int) -> tuple[str, ...]:
        """The topics that `text`, written in `year`, affirms."""
        text = text.lower().replace("\N{NO-BREAK SPACE}", " ")
        topics = []
        for topic, stems, pattern in self._topics:
            if present := [stem for stem in stems if stem in text]:
                start, end = min(map(text.find, present)) - _LONGEST_TERM, max(map(text.rfind, present)) + _LONGEST_TERM
                for term in deque(pattern.finditer(text, max(0, start), end), _MOST_TERMS):
                    if self._is_affirmed(text, term, topic, year):
                        topics.append(topic)
                        break
        return tuple(topics)

    def _is_affirmed(self, text: str, term: re.Match[str], topic: str, year: int) -> bool:
        start, end = term.span()
        lookalikes = self._ignore.finditer(text, max(0, start - 40), end + 40)
        if _IMPERATIVE.fullmatch(term[0]) or any(m.start() < end and start < m.end() for m in lookalikes):
            return False
        earlier = text[max(0, start - _REACH) : start]
        sentence = _SENTENCE_END.split(earlier)[-1].lstrip()
        rest = _SENTENCE_END.split(text[end : end + _REACH], maxsplit=1)[0]
        if text.startswith("?", end + len(rest)):
            rest = text[end : end + len(rest) + 12]  # "Intubated? No"
        # The term itself is split too, since it may be what opens its clause.
        listed = " or" if rest.startswith(" or ") else ""
        opening = _NEW_CLAUSE.split(sentence + term[0] + listed)[-1]
        before = _NOT_A_DENIAL.sub("", opening).removesuffix(listed).removesuffix(term[0])
        after = _NEW_CLAUSE.split(rest, maxsplit=1)[0]
        if re.match(r"\? ?y(?:es)?\b", after):
            after = ""
        clause = f"{before} {after}"
        return not (
            _NEGATED_BEFORE.search(before)
            or _UNREAL_BEFORE.search(before)
            or sentence.startswith(("if ", "should ", "in case ", "in the event "))
            or _UNTICKED_BEFORE.search(before)
            or _DISMISSED_AFTER.match(after)
            or (not _HAS_HAPPENED.search(term[0]) and _NOUN_DISMISSED.match(after))
            or (topic != "death" and _is_past(before, clause, year))
            or (topic == "ventilation" and _BRIEF_ANAESTHESIA.search(clause))
            or (_ANY_MACHINE.fullmatch(term[0]) and _NON_INVASIVE.search(clause))
            or (term[0] in ("expired", "dead") and not _SAID_OF_A_PERSON.search(sentence))
            or _is_someone_else(earlier)
            or _is_under_history_heading(earlier)
        )


def _stems(terms: Iterable[str]) -> tuple[str, ...]:
    """Substrings of which every term holds one. Looking for these is far quicker than running the pattern."""
    longest = {max(re.split(r"[\s*]+", term.lower()), key=len) for term in terms}
    return tuple(stem for stem in longest if not any(other in stem for other in longest - {stem}))


def _is_past(before: str, clause: str, year: int) -> bool:
    return bool(_PAST_BEFORE.search(before) or _PAST.search(clause)) or any(
        int(written) < year for written in _YEAR.findall(clause)
    )


def _is_someone_else(earlier: str) -> bool:
    """True when the last person named before the term is not the patient."""
    *_, previous, sentence = ["", *_SENTENCE_END.split(earlier)]
    if re.match(r" s?he\b", sentence) and _HAD_AN_ILLNESS.search(previous):
        sentence = previous + sentence
    return bool(_SOMEONE_ELSE.search(_THE_PATIENT.split(_BYSTANDER.sub("", sentence))[-1]))


def _is_under_history_heading(earlier: str) -> bool:
    *above, line = earlier.split("\n")
    if _HEADING.match(line):
        return bool(_ELSEWHERE_HEADING.match(line)) and not _SENTENCE_END.search(line)
    for line in reversed(above):
        if not line.strip() or _HEADING.match(line):
            return bool(_ELSEWHERE_HEADING.fullmatch(line.rstrip()))
    return False
