"""The options of a conversion. The keywords of `Converter.convert`, the flags and the studio's API are these fields.

A field's docstring is its help. `timbrel convert --help` imports this module, so it must not import NumPy or torch.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from util.errors import TimbrelError, name_choices

_TARGET, _SOUND, _PARTS, _OUTPUT = GROUPS = ("the target", "how it sounds", "what is converted", "the output")
_MOST_SEMITONES = 48
_NOTES = {"c": 0, "d": 2, "e": 4, "f": 5, "g": 7, "a": 9, "b": 11}
_ACCIDENTALS = {"": 0, "#": 1, "\u266f": 1, "sharp": 1, "b": -1, "\u266d": -1, "flat": -1}
_MODES = {"major": (0, 2, 4, 5, 7, 9, 11), "minor": (0, 2, 3, 5, 7, 8, 10)}
_NOTE = r"([a-g])[ -]?(#|\u266f|sharp|b|\u266d|flat|)"


@dataclass(frozen=True)
class Pitch:
    """A change of the F0: it is first moved into the target's range if `to_target`, and then by `semitones`."""

    to_target: bool = True
    semitones: float = 0.0

    @classmethod
    def parse(cls, given: object) -> "Pitch":
        """Read "target", "keep", a number of semitones, or a sum such as "target+2"."""
        text = given.lower().replace(" ", "") if isinstance(given, str) else ""
        named = re.fullmatch(r"(target|keep)([-+].+)?", text)
        with suppress(ValueError):
            given = float(named[2] or 0) if named else float(text) if text else given
        if not isinstance(given, Real) or not abs(float(given)) <= _MOST_SEMITONES:
            raise TimbrelError(
                f"pitch cannot be {given!r}.",
                f"Give target, keep, or up to {_MOST_SEMITONES} semitones, such as -5 or target+2.",
            )
        return cls(named is not None and named[1] == "target", float(given))


@dataclass(frozen=True)
class Scale:
    """The notes that the F0 snaps to, in semitones above C, and the share of the way to them that it goes."""

    notes: tuple[int, ...]
    strength: float

    @classmethod
    def parse(cls, name: str, strength: float) -> "Scale":
        """Read a key such as "F# minor", a list of notes, or "chromatic"."""
        text = name.lower().strip()
        listed = [re.fullmatch(_NOTE, word) for word in re.split(r"[\s,]+", text)]
        if text == "chromatic":
            return cls(tuple(range(12)), strength)
        if key := re.fullmatch(rf"{_NOTE}[ _:-]*(maj|major|m|min|minor|)", text):
            mode = _MODES["minor" if key[3] in ("m", "min", "minor") else "major"]
            return cls(tuple((_note(key) + step) % 12 for step in mode), strength)
        if all(listed):
            return cls(tuple(_note(one) for one in listed if one), strength)
        raise TimbrelError(
            f"scale cannot be {name!r}.", "Give a key such as 'F# minor', notes such as 'C,D,E,G,A', or chromatic."
        )


def _note(match: re.Match[str]) -> int:
    return (_NOTES[match[1]] + _ACCIDENTALS[match[2]]) % 12


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line: its section of the help, and arguments for `add_argument`."""

    group: str
    metavar: str | None = None
    action: str = "store"
    nargs: str | None = None


class ValueOptions(BaseModel):
    """The options that are plain values. None of them names or replaces a file, so the studio's API takes them all."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    speaker: Annotated[str | dict[str, float] | None, Flag(_TARGET, "NAME[=WEIGHT]", "append")] = None
    """A training speaker, or weighted speakers to blend. A voice with only one needs no name."""
    retrieval: Annotated[float | None, Field(ge=0, le=1), Flag(_TARGET, "RATIO")] = None
    """The share, from 0 to 1, of the target's nearest frames in the content (default: the voice's)."""

    pitch: Annotated[str | float, Flag(_SOUND)] = "target"
    """How the F0 moves: target (the default) into the target's range, keep, semitones such as -5, or target+2."""
    talkers: Annotated[Literal["auto", "one", "each"], Flag(_SOUND)] = "auto"
    """Whether all speech is one talker's, or each source another's. By default, each talker gets an F0 range."""
    mode: Annotated[Literal["auto", "speech", "song"], Flag(_SOUND)] = "auto"
    """Whether the source is spoken or sung. By default, that is found for each phrase."""
    formant: Annotated[float, Field(ge=-12, le=12), Flag(_SOUND, "SEMITONES")] = 0.0
    """A shift of the formants by up to 12 semitones. Up sounds smaller, and down larger."""
    scale: Annotated[str | None, Flag(_SOUND)] = None
    """The notes that the F0 snaps to: a key such as 'F# minor', a list such as C,D,E,G,A, or chromatic."""
    snap: Annotated[float | None, Field(ge=0, le=1), Flag(_SOUND, "STRENGTH")] = None
    """The share, from 0 to 1, of the way to the nearest note that the F0 goes (default: 1 with a scale)."""
    loudness: Annotated[Literal["source", "voice"], Flag(_SOUND)] = "source"
    """Whether the output follows the source's loudness, as by default, or keeps the decoder's."""
    seed: Annotated[int, Flag(_SOUND)] = 0
    """A whole number that seeds the decoder's noise (default: 0). Another gives another take."""
    dry: Annotated[bool, Flag(_SOUND)] = False
    """Where only a part is converted, do not match the recording's bandwidth, reverberation and noise."""

    track: Annotated[int | None, Field(ge=1), Flag(_PARTS, "N")] = None
    """The number of the sound track to convert, counted from 1 (default: the file's default track)."""
    start: Annotated[float | str | None, Flag(_PARTS, "TIME")] = None
    """The time before which the source stays as it is, in seconds or as in 1:15.5."""
    end: Annotated[float | str | None, Flag(_PARTS, "TIME")] = None
    """The time after which the source stays as it is."""
    background: Annotated[Literal["auto", "silence", "keep"], Flag(_PARTS)] = "auto"
    """What becomes of sound that is no voice. By default, music and effects stay."""

    format: Annotated[str | None, Flag(_OUTPUT, "EXT")] = None
    """The extension of the files in an output folder, such as flac, mp3 or mp4 (default: wav)."""
    rate: Annotated[int | None, Flag(_OUTPUT, "HZ")] = None
    """The output's sample rate in Hz, such as 48000 (default: the voice's)."""
    bits: Annotated[Literal[16, 24, 32] | None, Flag(_OUTPUT)] = None
    """The bit depth of WAV, FLAC or AIFF. 32 is a WAV of floats (default: 16)."""
    keep_metadata: Annotated[bool, Flag(_OUTPUT)] = False
    """Copy the source's tags, which may tell the place, the time and names."""
    keep_tracks: Annotated[bool, Flag(_OUTPUT)] = False
    """Copy a video's other sound tracks, unconverted."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validate the options, and raise a TimbrelError that explains the first bad one."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            if name not in cls.model_fields:
                raise TimbrelError(f"There is no option '{name}'.", name_choices(name, cls.model_fields)) from error
            if choices := cls.choices(name):
                remedy = f"Choose {', '.join(map(str, choices[:-1]))} or {choices[-1]}."
            else:
                meaning = cls.model_fields[name].description or ""
                remedy = f"It means: {meaning[:1].lower()}{meaning[1:]}"
            raise TimbrelError(f"{name} cannot be {given[name]!r}.", remedy) from error

    @classmethod
    def choices(cls, name: str) -> tuple[Any, ...]:
        """List the values of an option that has a fixed set of them. The result is empty for any other option."""
        kind = cls.model_fields[name].annotation
        return next((get_args(one) for one in (kind, *get_args(kind)) if get_origin(one) is Literal), ())

    @property
    def parsed_pitch(self) -> Pitch:
        return Pitch.parse(self.pitch)

    @property
    def parsed_scale(self) -> Scale | None:
        if self.scale is None and self.snap is None:
            return None
        return Scale.parse("chromatic" if self.scale is None else self.scale, 1.0 if self.snap is None else self.snap)

    @field_validator("rate")
    @classmethod
    def _check_rate(cls, rate: int | None) -> int | None:
        from util.audio.writer import HIGHEST_RATE, LOWEST_RATE  # late, since it imports NumPy

        if rate is not None and not LOWEST_RATE <= rate <= HIGHEST_RATE:
            raise TimbrelError(f"rate cannot be {rate}.", f"Give it in Hz, from {LOWEST_RATE} to {HIGHEST_RATE}.")
        return rate

    @model_validator(mode="after")
    def _check_pitch_and_scale(self) -> Self:
        _ = self.parsed_pitch, self.parsed_scale
        return self


class ConversionOptions(ValueOptions):
    """All options, with those that name or replace files. `files.expand` checks the ones that may hold arrays."""

    reference: Annotated[Any, Flag(_TARGET, "AUDIO", "extend", "+")] = None
    """Recordings of the target, for knn or a zero-shot model."""

    f0: Annotated[Path | None, Flag(_SOUND, "FILE")] = None
    """A file with the F0 to give the output: rows of seconds and Hz, or a Praat PitchTier."""
    calibration: Annotated[Any, Flag(_SOUND, "AUDIO")] = None
    """A calm recording of the talker, which fixes their F0 range and vocal effort."""
    accompaniment: Annotated[Any, Flag(_SOUND, "FILE")] = None
    """A backing track to mix under the output."""

    segments: Annotated[Path | None, Flag(_PARTS, "FILE")] = None
    """A file with the stretches to convert: Audacity labels, RTTM, subtitles, or a CSV of start, end and speaker."""
    only: Annotated[Any, Flag(_PARTS, "SAMPLE[=VOICE]", "append")] = None
    """A recording of the one person to convert, and optionally their target as in --map."""
    embedding: Annotated[str, Flag(_PARTS, "NAME")] = "ge2e"
    """The speaker embedding that tells people apart: ge2e (the default), ecapa, wavlm, a hub name or a folder."""
    separator: Annotated[Path | None, Flag(_PARTS, "NAME")] = None
    """What separates music from the voice, in place of the shipped network: demucs for songs, or your own base."""
    map: Annotated[dict[str, Any] | None, Flag(_PARTS, "LABEL=VOICE", "append")] = None
    """The target of each label in the segments, which is a speaker of this voice or another voice."""

    overwrite: Annotated[bool, Flag(_OUTPUT)] = False
    """Replace output files that exist."""
    skip_existing: Annotated[bool, Flag(_OUTPUT)] = False
    """Keep output files that exist, to go on with an interrupted batch."""

    @field_validator("f0", "segments", "separator", mode="before")
    @classmethod
    def _take_any_path(cls, given: object) -> object:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @model_validator(mode="after")
    def _check_clashes(self) -> Self:
        if self.overwrite and self.skip_existing:
            raise TimbrelError("--overwrite replaces what exists, and --skip-existing keeps it.", "Leave one out.")
        if self.reference is not None and self.speaker is not None:
            raise TimbrelError("Name the target with either --speaker or --reference, and not with both.")
        if self.only is not None and (self.segments is not None or self.map):
            raise TimbrelError("--only finds who speaks when, so it takes no --segments or --map.", "Leave one out.")
        if self.calibration is not None and self.talkers == "each":
            raise TimbrelError("--calibration takes all sources for one talker's.", "Leave out --talkers each.")
        return self
