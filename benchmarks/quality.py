"""Measure the voices of several targets on unseen readers, real rooms with noise, other languages and singing."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import timbrel
from benchmarks.judges import Judges, wer
from benchmarks.live import streamed
from benchmarks.table import heading, row
from dataset.corpora import find_sources
from dataset.layouts.folders import audio_files
from dataset.recordings import Recording
from timbrel.evaluation.metrics.f0 import share_in_tune, track_pitch
from timbrel.evaluation.metrics.speaker import centroid
from timbrel.evaluation.testset.clips import read_clip, speech_up_to
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.rooms import add_noise, reverberate
from util.errors import TimbrelError
from util.log import silenced

_SNR_DB, _LONGEST_SECONDS, _HIGHEST_SUNG_HZ = 10, 12, 2000
_REAL_SECONDS = 60  # of each target: half for the centroid, and half for the similarity that counts as 100%
_READERS = "Unseen readers"


@dataclass(frozen=True)
class Clip:
    audio: Audio
    text: str | None
    language: str
    readings: dict[str, str] = field(default_factory=dict, init=False)  # by judge, kept for the next row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "quality", "--data has a subfolder for each target. Report on speech that you did not tune on."
    )
    group.add_argument("--seconds", type=float, nargs="+", default=[10, 120], help="of a target to clone (10 120)")
    group.add_argument("--voice", help="a voice in place of clones, in whose path {target} stands for the target")
    group.add_argument("--speaker", help="if the voice has several")
    group.add_argument("--readers", type=Path, help="English speech by people who are no target")
    group.add_argument("--noises", type=Path, help="recordings to mix under the readers at 10 dB")
    group.add_argument("--rooms", type=Path, help="impulse responses to put the readers in")
    group.add_argument("--languages", type=Path, help="a subfolder for each, named by its code: de, zh")
    group.add_argument("--singing", type=Path, help="unaccompanied")
    group.add_argument("--stream", action="store_true", help="also convert each reader's clip with a new live stream")
    group.add_argument("--count", type=int, default=8, help="the most clips of a row for each target (8)")


def run(given: argparse.Namespace, device: torch.device) -> None:
    """Score every voice on the readers, and those from the most speech in the other conditions too."""
    if not given.readers:
        raise TimbrelError("The quality stage needs --readers.")
    targets = defaultdict(list)
    for recording in sorted(find_sources(str(given.data), ()), key=lambda one: one.name):
        targets[recording.speaker].append(recording)
    judges, conditions = Judges(given, device), dict(conditions_of(given, given.count * len(targets)))
    rows: dict[str, list[dict[str, float]]] = defaultdict(list)
    for number, (target, recordings) in enumerate(targets.items()):
        real = dict(speech_up_to(_REAL_SECONDS, recordings[::-1]))
        score = partial(_scores, judges=judges, real=list(real.values()))
        for name, converter, seconds, is_last in _voices(
            given, target, [one for one in recordings if one not in real], device
        ):
            convert = partial(converted_by, converter, given.speaker)
            ways: dict[str, Callable[[Audio], Audio]] = dict.fromkeys(conditions if is_last else [_READERS], convert)
            if is_last and given.stream:
                ways["Streamed"] = partial(streamed, converter, speaker=given.speaker, pitch="target")
            for condition, way in ways.items():
                clips = conditions.get(condition, conditions[_READERS])
                own = list(
                    islice(cycle(clips), number * given.count, number * given.count + min(given.count, len(clips)))
                )
                rows[f"{name}: {condition}"].append(score(own, way) | {"Cloning, s": seconds})
            if is_last and given.singing and number == 0:
                _singing(target, list(map(read_audio, sorted(audio_files(given.singing)))), convert)
    _report(rows, list(targets))


def _voices(
    given: argparse.Namespace, target: str, recordings: Sequence[Recording], device: torch.device
) -> Iterator[tuple[str, timbrel.Converter, float, bool]]:
    """Yield each voice of a target: its name, its converter, the seconds that it took, and whether it is the last."""
    if given.voice:
        yield "Voice", timbrel.Converter(given.voice.replace("{target}", target), device=device.type), np.nan, True
        return
    for seconds in sorted(given.seconds):
        audios = [audio for _, audio in speech_up_to(seconds, recordings)]
        if sum(one.seconds for one in audios) < seconds:
            raise TimbrelError(f"{target} needs {seconds:g} seconds of speech, besides {_REAL_SECONDS} to score by.")
        rate, began = audios[0].rate, time.perf_counter()
        samples = np.concatenate([one.at_rate(rate) for one in audios])[: round(seconds * rate)]
        with tempfile.TemporaryDirectory() as folder:
            with silenced():
                file = timbrel.clone((samples, rate), Path(folder) / "voice.safetensors", device=device.type)
                took, converter = time.perf_counter() - began, timbrel.Converter(file, device=device.type)
            yield f"{seconds:g} s", converter, took, seconds == max(given.seconds)


def converted_by(
    converter: timbrel.Converter, speaker: str | None, audio: Audio, pitch: str | float = "target"
) -> Audio:
    converted = converter.convert((audio.samples, audio.rate), pitch=pitch, speaker=speaker)
    assert converted is not None
    return Audio(*converted)


def conditions_of(given: argparse.Namespace, count: int) -> Iterator[tuple[str, list[Clip]]]:
    yield _READERS, (readers := _clips(given.readers, "en", count))
    if given.noises or given.rooms:
        random = np.random.default_rng(0)
        settings = zip(readers, cycle(_sounds(given.rooms)), cycle(_sounds(given.noises)), strict=False)
        noisy = [replace(one, audio=in_real_room(one.audio, room, noise, random)) for one, room, noise in settings]
        yield f"Room, noise at {_SNR_DB} dB", noisy
    for folder in sorted(filter(Path.is_dir, given.languages.iterdir())) if given.languages else ():
        yield f"Language {folder.name}", _clips(folder, folder.name, count)


def _sounds(folder: Path | None) -> list[Audio] | list[None]:
    if folder is None:
        return [None]
    if not (sounds := list(map(read_audio, sorted(audio_files(folder))))):
        raise TimbrelError(f"{folder} holds no audio files. Check --noises and --rooms.")
    return sounds


def in_real_room(audio: Audio, room: Audio | None, noise: Audio | None, random: np.random.Generator) -> Audio:
    """Apply a measured impulse response and mix in recorded noise, keeping the timing and the level."""
    wet = audio if room is None else reverberate(audio, room.at_rate(audio.rate))
    if noise is not None:
        samples = noise.at_rate(audio.rate)
        wet = add_noise(wet, np.roll(samples, random.integers(len(samples))), _SNR_DB, float(wet.samples.std()))
    return wet.at_level(audio.level())


def _clips(place: Path, language: str, count: int) -> list[Clip]:
    clips = (Clip(*read_clip(recording), language) for recording in find_sources(str(place), ()))
    return list(islice((clip for clip in clips if clip.audio.seconds <= _LONGEST_SECONDS), count))


def _scores(
    clips: Sequence[Clip], convert: Callable[[Audio], Audio], judges: Judges, real: Sequence[Audio]
) -> dict[str, float]:
    """Score one voice on some clips. Without a transcript, a judge's reading of the source is expected."""
    sources, language, scores = [clip.audio for clip in clips], clips[0].language, dict[str, float]()
    converted = list(map(convert, sources))
    for name, embed in judges.verifiers.items():
        centre = centroid([embed(audio) for audio in real[::2]])
        low, found, high = (fmean(embed(one) @ centre for one in some) for some in (sources, converted, real[1::2]))
        scores |= {f"Share by {name}, %": 100 * (found - low) / (high - low), f"Cosine by {name}": found}
    readers = {"Whisper": lambda some: judges.whisper.read([(audio, language) for audio in some])}
    if language == "en":
        readers = {"CTC": lambda some: list(map(judges.read_ctc, some)), **readers}
    for name, read in readers.items():
        unread = [clip for clip in clips if name not in clip.readings]
        for clip, reading in zip(unread, read([clip.audio for clip in unread]), strict=True):
            clip.readings[name] = reading
        heard = [clip.readings[name] for clip in clips]
        texts = [
            judges.whisper.normalise(one.text, language) if one.text else own
            for one, own in zip(clips, heard, strict=True)
        ]
        before = wer(texts, heard)
        scores |= {f"Sources' WER by {name}, %": before, f"WER added by {name}": wer(texts, read(converted)) - before}
    return scores | {"MOS": fmean(map(judges.mos, converted))}


def _report(rows: dict[str, list[dict[str, float]]], targets: Sequence[str]) -> None:
    for name, scores in rows.items():
        heading(name, "Figure", "Mean", "Worst", *targets)
        for key in scores[0]:
            values = [one[key] for one in scores]
            row(key, fmean(values), (max if "WER" in key or "Cloning" in key else min)(values), *values)


def _singing(target: str, songs: Sequence[Audio], convert: Callable[[Audio, float], Audio]) -> None:
    title = f"Frames that {target} sings within 50 cents, by pYIN. The mean is over recordings."
    heading(title, "Pitch", "In tune %", "The least %")
    tracks = [track_pitch(song, _HIGHEST_SUNG_HZ) for song in songs]
    for name, semitones in (("As sung", 0), ("An octave up", 12)):
        found = [track_pitch(convert(song, semitones), _HIGHEST_SUNG_HZ) for song in songs]
        shares = [
            100 * (share_in_tune(one, track * 2 ** (semitones / 12)) or 0)
            for one, track in zip(found, tracks, strict=True)
        ]
        row(name, fmean(shares), min(shares))
