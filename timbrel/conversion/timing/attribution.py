"""Finding who speaks each cue of a transcript, by the names in its text.

No subtitle format but WebVTT has a field for this. `Jan van Dijk:` is written like `Here's the thing:`, and `[Ben]`
like `[sighs]`, so each such mark is judged to be a name, no name, or unclear. What is unclear is refused.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from timbrel.conversion.timing.rows import Timed
from util.errors import TimbrelError
from util.text import nfc

MOST_LABELS = 16  # with more, they are captions and no speakers
VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]+)? ([^<>]+)>|</v>", re.I)
_CHANGE = re.compile(r"(?:>+|[-\u2010-\u2015]+(?!\d)) ?")
_BRACKET = re.compile(r"[\[(\uff08\u3010]+ ?([^\[\]()\uff09\u3011]{1,80}?) ?[\])\uff09\u3011]+ ?([:\uff1a] ?)?")
_COLON = re.compile(  # a colon within a time, a URL or parentheses ends no name
    r"[\u266a*\"\u201c ]*((?>\([^()]{0,40}\)|\d:\d|[^:\uff1a]){1,100}?)[* ]*(?::(?!//)(?!(?<=\d:)\d)|\uff1a)[* ]*"
)
_SIGN = r"(?: [-\u2013\u2014]+ | ?[\])}>|=/*~]+ | ?[;\uff1b])"  # typed in place of a colon
_ALONE = re.compile(rf"[*@]*(\w[^!?:]{{0,39}}?)(?:{_SIGN}|$)")
_AFTER_NAME = re.compile(rf"(?<=\w)(?: ?\([^()]{{1,40}}\))?( ?[:\uff1a\])](?!\d)|{_SIGN}|- )\W{{0,3}}(?=(\w))")
_BREAK = re.compile(r"(?<!>)(?=>>)|(?<=[.!?\u2026]) (?=[-\u2013\[]|[^.!?:]{1,30}:)|(?<=[\u3002\uff01\uff1f])")
_REMARK = re.compile(r"(?<=\S)(?: ?(?:#+ (?!\d+$)|(?<!:)//)| #[^\W\d]{2}).*")  # but not Speaker #1
_EDGE = re.compile(r"(?<![\w'\u2019])(?<!\w[-.@])(?=\w)|(?<=\w)(?![\w'\u2019]|[-.@]\w)")  # a word's start or end
_QUALIFIED = re.compile(r"(.+?) ?[(\[]([^()\[\]]*)[)\]]")
_MANNER = re.compile(
    r"(.* )?\w+(ing|s|ly)|v\.?o\.?|o\.?[sc]\.?|cont['\u2019]?d\.?|(off|on|over|in|to)\b.*|\d+:[\d:.]+", re.I
)
_NUMBERED = re.compile(r"(speaker|spk|[^\W\d]+_|s)[ _-]?\d+", re.I)
_VERB = re.compile(r"\w{2}(s|ing|ly)\b", re.I)


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w/])({'|'.join(words.split())})(?![\w/])", re.I)


_PARTICLES = _any_of("van von der den de del della di da dos das du la le el al bin ibn ben ter ten zu y af av")
_CLAUSE = _any_of(
    "i you we he she (?-i:[Ii]t) they me this that these here there what is are was were said says say asked think "
    "like thing"
)
_ASIDE = _any_of(
    "note notes warning caution look listen remember finally again ps p.s. okay ok well now yes update edit important "
    "reminder"
)
_ASIDE_OR_NAME = _any_of("first second third example tip so no translation question problem")
_SOUND = _any_of(
    r"music\w* applau\w+ laugh\w* sigh(s|ing)? silence inaudible unintelligible indistinct\w* crosstalk blank_audio "
    r"noises? sounds? static pauses? cough\w* gasp\w* groan\w* grunt\w* scream\w* chuckl\w+ giggl\w+ sob(s|bing) "
    r"cries crying whisper\w* shout\w* sing(s|ing) cheer(s|ing) clap(s|ping) sniff\w* scoff\w* (ex|in)hal\w+ throat "
    r"door phone ring(s|ing) knock\w* beep\w* bleep\w* footsteps thunder gunshots? explosion foreign _+"
)
_PERSON = _any_of("man woman men women boy girl child narrator announcer reporter voice both all")


class _Form(Enum):
    VOICE = auto()  # <v Anna> or [Anna]:
    COLON = auto()  # Anna:
    BRACKET = auto()  # [Anna] or (Anna)
    ALONE = auto()  # Anna, on a line of its own or before a sign that is no colon
    CHANGE = auto()  # >> or a dash, which say that someone else speaks
    WORDS = auto()


class _Mark(NamedTuple):
    form: _Form
    name: str = ""
    after: str = ""  # the rest of the cue
    is_inside: bool = False  # whether it stands within a line, after the end of a sentence


def plain_name(name: str) -> str:
    """Return the form in which names are compared."""
    return nfc(" ".join(name.split())).casefold()


def without_remarks(rows: Sequence[Timed], names: Collection[str]) -> list[Timed]:
    """Reduce each label such as `Anna # intro` or `Anna: Hello` to its name.

    Whatever else is added to another row's label, as in `Anna - intro`, may tell two people apart, and is refused.
    """
    places = {row.text: row.place for row in reversed(rows)}
    labels = {text: _REMARK.sub("", " ".join(text.split())).rstrip(",;:") for text in reversed(places)}
    cast = {*names, *map(plain_name, labels.values())}
    heads = {text: found for text, label in labels.items() if (found := _BRACKET.match(label) or _COLON.match(label))}
    # What follows may be the name, as in `Guest: Ben` and `Guest: Carl`.
    are_words = any(not _is_spelt_as_name(labels[text][found.end() :]) for text, found in heads.items())
    for text, found in heads.items():
        if plain_name(found[1]) in cast or (are_words and found.re is _COLON and _is_spelt_as_name(found[1])):
            labels[text] = found[1]
    labels |= {text: text for text in labels if plain_name(text) in names}
    cast = {*map(plain_name, labels.values())}
    if len({one.partition(" ")[0] for one in cast}) <= MOST_LABELS:
        for text, label in labels.items():
            if plain_name(label) not in names and (name := _name_within(label, cast)):
                raise TimbrelError(
                    f"{places[text]}: it is not clear whether '{label}' is {name} or someone else. Write the name "
                    "alone, with ' # ' before any remark, or give this label a voice with --map."
                )
    return [row._replace(text=labels[row.text]) for row in rows]


def _name_within(label: str, cast: Collection[str]) -> str | None:
    """Return the name in `cast` that begins or ends a label, unless the label is a longer name such as Anna Lee."""
    edges = [found.start() for found in _EDGE.finditer(label[:100])]
    is_plain = re.fullmatch(r"[\w .'\u2019-]+(?<!\.)( ?[#(]\d+\)?)?", label) and " - " not in label
    for name in (part for edge in edges for part in (label[edges[0] : edge], label[edge : edges[-1]].strip())):
        is_longer_name = is_plain and (_is_spelt_as_name(label) or not _is_spelt_as_name(name))
        if name and name != label and plain_name(name) in cast and not is_longer_name:
            return name
    return None


def attributed(cues: Sequence[Timed], names: Collection[str]) -> list[Timed]:
    """Return the cues with their speakers in place of their words. `names`, in plain form, are known speakers."""
    marks = [list(_marks(cue.text)) for cue in cues]
    detector = _NameDetector(marks, names)
    verdicts = [[detector.is_name(mark) for mark in some] for some in marks]
    named = [
        [mark.name for mark, is_name in zip(*pair, strict=True) if is_name]
        for pair in zip(marks, verdicts, strict=True)
    ]
    doubtful = sum(None in some for some in verdicts)
    is_needed = any(detector.knows(name) for some in named for name in some) or any(named[:3])
    # The odd name or colon in a long text does not say who speaks the rest of it.
    if not is_needed and 20 * sum(map(bool, named)) < len(cues) and 4 * doubtful < len(cues):
        return [cue._replace(text="") for cue in cues]
    labels = _labels({name for some in named for name in some}, names)
    unnamed = [cue for cue, some, own in zip(cues, marks, named, strict=True) if not own and _has_words(some)]
    repeats = sum(bool(one) and one == other for one, other in pairwise(named))
    if unnamed and (repeats >= len(unnamed) or detector.has_name_lines) and not doubtful:
        raise TimbrelError(
            f"{unnamed[0].place}: this cue names no speaker, in a file that does not leave repeated names out. "
            f"Begin it with a name, as in 'Anna:'. There are {len(unnamed)} such cue(s)."
        )
    found, speaker, written = [], "", {*labels, *labels.values()}
    cast = {*names, *map(plain_name, written)}
    for cue, some, judged, own in zip(cues, marks, verdicts, named, strict=True):
        speaker = _speaker_of(cue.place, list(zip(some, judged, strict=True)), speaker, labels)
        for name in _stray_names(cue.text, own, written, cast):
            if plain_name(name) != plain_name(_unqualified(speaker)):
                raise _unclear(cue.place, name, "speaks here. If so, begin a cue with the name and a colon")
        found.append(cue._replace(text=speaker))
    return found


def _unclear(place: str, name: str, question: str) -> TimbrelError:
    return TimbrelError(
        f"{place}: it is not clear whether '{name}' {question}, or write <v {name}>. "
        "If not, begin the cue with <v NAME> for the one who speaks."
    )


def _stray_names(text: str, own: Sequence[str], written: Collection[str], cast: Collection[str]) -> Iterator[str]:
    """Yield the speakers, other than a cue's `own`, whose names head some of its words in the wrong place or form.

    `written` are the names as the file spells them, and `cast` all that are known, in plain form.
    """
    text = " ".join(VOICE_TAG.split(text)[0].split())
    for name in own:
        text = text.replace(name, "", 1)
    for sign in _AFTER_NAME.finditer(text):
        words = re.split(r"\b(?=\w)", text[max(sign.start() - 80, 0) : sign.start()])
        for first in range(max(len(words) - 5, 1), len(words)):
            name, before = "".join(words[first:]), "".join(words[:first])
            # Within a sentence it takes a colon or a bracket, and then a capital: "I told Ben: go" is one person's.
            heads = re.search(r"(^|[.!?])\W*$", before) or (
                re.search(r"[:\uff1a\])]", sign[1]) and not sign[2].islower()
            )
            if heads and not name.isdecimal() and (plain_name(name) in cast or _NUMBERED.fullmatch(name)):
                yield name
                break
    if not own and not text.isupper():  # the colon may be left out, as in "Ben Hello"
        for space in re.finditer(" ", text[:80]):
            if (name := text[: space.start()].lstrip("->[( ")) in written and text[space.end()].isupper():
                yield name


def _speaker_of(place: str, marks: Sequence[tuple[_Mark, bool | None]], speaker: str, labels: dict[str, str]) -> str:
    """Return a cue's speaker. It is the last cue's `speaker` unless the cue names one, and two are refused."""
    heard, has_changed, has_just_named = dict[str, str](), False, False
    for mark, is_name in marks:
        if is_name is None:
            remedy = "put a colon after it" if mark.form is _Form.ALONE else "give it a voice with --map"
            raise _unclear(place, mark.name, f"is a speaker. If so, {remedy}")
        if is_name:
            speaker, has_changed, has_just_named = labels[mark.name], False, True
        elif mark.form is _Form.CHANGE:
            has_changed = bool(speaker) and not has_just_named
            continue
        elif mark.form is _Form.BRACKET:
            continue
        elif has_changed:
            raise TimbrelError(
                f"{place}: a dash or >> says that someone other than {speaker} speaks, but not who. "
                "Give those words a cue of their own that begins with a name, as in 'Ben:'."
            )
        else:
            has_just_named = False
        heard[plain_name(speaker)] = speaker or "someone unnamed"
    if len(heard) > 1:
        raise TimbrelError(f"{place}: both {' and '.join([*heard.values()][:2])} speak in this cue. Divide it in two.")
    return speaker


def _marks(text: str) -> Iterator[_Mark]:
    """Yield the parts of a cue in their order: possible names, changes of speaker, and words."""
    unvoiced, *voiced = VOICE_TAG.split(text)
    for name, words in [("", unvoiced), *zip(voiced[::2], voiced[1::2], strict=True)]:
        if name and name.strip():
            yield from (_Mark(_Form.VOICE, name.strip()), _Mark(_Form.WORDS))
            continue
        lines = [" ".join(line.split()) for line in words.split("\n") if line.strip()]
        for number, line in enumerate(lines):
            yield from _marks_of_line(line, " ".join(lines[number + 1 : number + 3]), is_first=not number)


def _marks_of_line(line: str, below: str, is_first: bool) -> Iterator[_Mark]:
    is_inside = False
    while line:
        if found := _CHANGE.match(line):
            line = line[found.end() :]
            # A dash before a small letter carries on the sentence of the cue before.
            if not is_first or ">" in found[0] or not line[:1].islower():
                yield _Mark(_Form.CHANGE)
        while found := _BRACKET.match(line):
            line, form = line[found.end() :], _Form.VOICE if found[2] and not _SOUND.search(found[1]) else _Form.BRACKET
            yield _Mark(form, found[1], _BRACKET.sub("", f"{line[:200]} {below[:200]}").strip(" \u266a"), is_inside)
        if (found := _COLON.match(line)) and not re.search(r"[!?]|[a-z]{5}\. |>>", found[1]):
            line = line[found.end() :]
            yield _Mark(_Form.COLON, found[1], f"{line} {below}".strip(), is_inside)
        elif (found := _standing_alone(line, below)) and (is_first or ";" in found[0]):
            line = line[found.end() :]
            yield _Mark(_Form.ALONE, found[1], f"{line} {below}".strip())
        end = found.start() if (found := _BREAK.search(line, 1)) else len(line)
        if re.search(r"\w", line[:end]):
            yield _Mark(_Form.WORDS)
        line, is_first, is_inside = line[end:].lstrip(), False, True


class _NameDetector:
    """Tells names from words by their spelling, and by how the rest of the file is written."""

    def __init__(self, cues: Sequence[Sequence[_Mark]], names: Collection[str]) -> None:
        self._names = names
        openings = [mark for some in cues if (mark := _opening(some))]
        self._counts = Counter(plain_name(mark.name) for mark in openings if mark.form is not _Form.BRACKET)
        forms = Counter(mark.form for mark in openings)
        # Zoom, Teams and WhisperX begin every cue with a name, however it is spelt.
        self._openings = set(openings) if len(forms) == 1 and len(openings) > 1 else set()
        self.has_name_lines = self._are_name_lines(openings)
        sure = [mark for mark in openings if mark.form in (_Form.VOICE, _Form.COLON) and _is_spelt_as_name(mark.name)]
        self._seen = {plain_name(mark.name) for mark in sure}
        first = openings[0] if openings else _Mark(_Form.WORDS)
        self._has_small_names = first.form is _Form.COLON and first.name.islower() and " " not in first.name
        self._has_small_words = first.after[:1].islower()

    def knows(self, name: str) -> bool:
        return plain_name(name) in self._names or plain_name(_unqualified(name)) in self._names

    def is_name(self, mark: _Mark) -> bool | None:
        """Tell whether a mark is a speaker's name, or return None if that is unclear."""
        if not mark.name or mark.form is _Form.VOICE:
            return bool(mark.name)
        if mark.form is _Form.ALONE:
            return self._is_name_alone(mark)
        if self.knows(mark.name) or _NUMBERED.fullmatch(mark.name):
            return True
        if mark.is_inside and len(self._openings) > MOST_LABELS:  # where all have been heard in cues of their own
            return plain_name(mark.name) in self._counts
        verdict = self._is_name_before_colon(mark) if mark.form is _Form.COLON else self._is_name_in_brackets(mark)
        return bool(verdict) if mark.is_inside else verdict

    def _are_name_lines(self, openings: Sequence[_Mark]) -> bool:
        """Tell whether cues begin with a name on a line of its own, and not with a line of one spoken word."""
        alone = [mark for mark in openings if mark.form is _Form.ALONE]
        names, have_words = {mark.name for mark in alone}, all(mark.after for mark in alone)
        if 2 * len(alone) <= len(openings) or (len(names) > MOST_LABELS and not have_words):
            return False
        are_names = 1 < len(names) < len(alone) or (
            len(alone) > 1 and have_words and all(map(_is_spelt_as_name, names))
        )
        return any(self.knows(one) or _NUMBERED.fullmatch(one) for one in names) or (are_names and alone == openings)

    def _is_name_before_colon(self, mark: _Mark) -> bool | None:
        name = _unqualified(mark.name)
        recurs, words, is_spelt_so = self._counts[plain_name(mark.name)] > 1, name.split(), _is_spelt_as_name(name)
        is_clause = len(words) > 1 and bool(_CLAUSE.search(name))
        # A small letter after the colon may carry on a sentence, as in "Conclusion: it is late".
        goes_on = mark.after[:1].islower() and not self._has_small_words and not name.isupper()
        if _ASIDE.fullmatch(name) or (is_clause and not is_spelt_so):
            return None if recurs and mark in self._openings else False
        if _ASIDE_OR_NAME.fullmatch(name):
            return False if goes_on else (recurs and mark in self._openings) or None
        if mark in self._openings:
            return None if goes_on and len(words) > 1 and not (recurs or is_spelt_so) else True
        if recurs and (is_spelt_so or len(words) == 1):
            return True
        is_spelt_so |= self._has_small_names and len(words) == 1 and not mark.is_inside
        return True if is_spelt_so and not is_clause and not (goes_on and mark.after.count(" ") > 1) else None

    def _is_name_in_brackets(self, mark: _Mark) -> bool | None:
        name, words = mark.name, re.findall(r"\w+", mark.name)
        if plain_name(name) in self._seen:
            return True
        if not mark.after or not words or self._begins_with_name(mark.after):
            return False
        if _SOUND.search(name) or (len(words) > 1 and _VERB.search(name) and not _is_spelt_as_name(name)):
            has_someone = _PERSON.search(name) or any(self.knows(one) or plain_name(one) in self._seen for one in words)
            return None if has_someone else False  # as in [Ben whispers]
        may_be_sound = len(words) > 1 and _VERB.search(words[-1])
        if mark in self._openings or (_is_spelt_as_name(name) and not name.isupper() and not may_be_sound):
            return True
        return True if _is_spelt_as_name(name) and not self._seen and not _VERB.search(name) else None

    def _is_name_alone(self, mark: _Mark) -> bool | None:
        if self.has_name_lines or _NUMBERED.fullmatch(mark.name):
            return True
        is_heading = self.knows(mark.name) or _is_spelt_as_name(mark.name)
        is_word = _CLAUSE.search(mark.name) or _ASIDE.fullmatch(mark.name) or _ASIDE_OR_NAME.fullmatch(mark.name)
        return None if is_heading and mark.after[:1].isupper() and not is_word else False

    def _begins_with_name(self, text: str) -> bool:
        found = _COLON.match(text.lstrip("-> "))
        return bool(found and (self.knows(found[1]) or _is_spelt_as_name(found[1])))


def _opening(marks: Sequence[_Mark]) -> _Mark | None:
    """Return the mark before a cue's first words, or else those words. A cue of sounds alone gives None."""
    bracket = None
    for mark in marks:
        if mark.form is _Form.BRACKET:
            bracket = bracket or (None if _SOUND.search(mark.name) else mark)
        elif mark.form is not _Form.CHANGE:
            return bracket if bracket and mark.form in (_Form.WORDS, _Form.ALONE) else mark
    return None


def _has_words(marks: Sequence[_Mark]) -> bool:
    return _opening(marks) is not None


def _is_spelt_as_name(name: str) -> bool:
    words = _PARTICLES.sub(lambda found: found[0].upper(), _unqualified(name)).split()
    has_capitals = [word != word.lower() for word in words if re.search(r"[^\W\d]", word)]
    return 0 < len(has_capitals) <= 5 and all(has_capitals) and name != name.lower()


def _standing_alone(line: str, below: str) -> re.Match[str] | None:
    """Match what may be a name without a colon. In captions that are all capitals, nothing sets one apart."""
    if not (found := _ALONE.match(line)) or not re.search(r"[\w)]$", name := found[1]):
        return None
    is_set_apart = _is_spelt_as_name(name) and not (name.isupper() and (line[found.end() :] + below).isupper())
    return found if is_set_apart or re.fullmatch(r"[a-z]\w+", name) or _NUMBERED.fullmatch(name) else None


def _unqualified(name: str) -> str:
    return found[1] if (found := _QUALIFIED.fullmatch(name)) else name


def _labels(written: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Map names to labels. `Anna (whispering)` is Anna, but `Anna (Sales)` and `Anna (Legal)` are two people."""
    labels, people = {}, defaultdict(set)
    for name in written:
        found = _QUALIFIED.fullmatch(name)
        is_manner = found and _MANNER.fullmatch(found[2]) and (found[2].isupper() or not found[2].istitle())
        labels[name] = _unqualified(name) if is_manner and plain_name(name) not in names else name
        people[plain_name(_unqualified(name))].add(plain_name(labels[name]))
    return {
        name: label
        if len(people[plain_name(_unqualified(name))]) > 1 or plain_name(label) in names
        else _unqualified(name)
        for name, label in labels.items()
    }
