"""The options of a conversion. The keywords of `Converter.convert`, the flags and the studio's API are these fields.

A field's docstring is its help. `timbrel convert --help` imports this module, so it must not import NumPy or torch.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from timbrel.conversion.controls import Pitch, Scale
from util.errors import TimbrelError, name_choices

_TARGET, _SOUND, _PARTS, _OUTPUT = GROUPS = ("the target", "how it sounds", "what is converted", "the output")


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
        return Scale.parse(self.scale or "chromatic", 1.0 if self.snap is None else self.snap)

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
    accompaniment: Annotated[Any, Flag(_SOUND, "FILE")] = None
    """A backing track to mix under the output."""

    segments: Annotated[Path | None, Flag(_PARTS, "FILE")] = None
    """A file with the stretches to convert: Audacity labels, RTTM, subtitles, or a CSV of start, end and speaker."""
    map: Annotated[dict[str, Any] | None, Flag(_PARTS, "LABEL=VOICE", "append")] = None
    """The target of each label in the segments, which is a speaker of this voice or another voice."""

    overwrite: Annotated[bool, Flag(_OUTPUT)] = False
    """Replace output files that exist."""
    skip_existing: Annotated[bool, Flag(_OUTPUT)] = False
    """Keep output files that exist, to go on with an interrupted batch."""

    @field_validator("f0", "segments", mode="before")
    @classmethod
    def _take_any_path(cls, given: object) -> object:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @model_validator(mode="after")
    def _check_clashes(self) -> Self:
        if self.overwrite and self.skip_existing:
            raise TimbrelError("--overwrite replaces what exists, and --skip-existing keeps it.", "Leave one out.")
        if self.reference is not None and self.speaker is not None:
            raise TimbrelError("Name the target with either --speaker or --reference, and not with both.")
        return self
