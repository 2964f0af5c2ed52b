"""Measure one voice on unseen readers, real rooms with noise, other languages and singing."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

import timbrel
from benchmarks.live import streamed
from benchmarks.table import heading, row
from dataset.corpora import find_sources
from dataset.layouts.folders import audio_files
from timbrel.evaluation.metrics.columns import COLUMNS
from timbrel.evaluation.metrics.f0 import share_in_tune, track_pitch
from timbrel.evaluation.metrics.speaker import CENTROID_SECONDS, centroid
from timbrel.evaluation.metrics.spectral import high_band_share
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.report.statistics import Bootstrap
from timbrel.evaluation.report.typesetting import Cell
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.evaluation.testset.clips import read_clip, speech_up_to
from timbrel.evaluation.utterance import Scores, pooled
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.rooms import add_noise, reverberate
from util.errors import TimbrelError

_SNR_DB, _LONGEST_SECONDS, _HIGHEST_SUNG_HZ = 10, 12, 2000
_TARGET = "target"
_SOUND = ("similarity", "naturalness", "high_band")  # the metrics that need no source


@dataclass(frozen=True)
class Clip:
    audio: Audio
    text: str | None
    language: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "quality", "--data is the target's real speech. Report on folders that you did not tune on."
    )
    group.add_argument("--voice", help="a run, a checkpoint, an exported file, or knn")
    group.add_argument("--speaker", help="if the voice has several")
    group.add_argument("--readers", type=Path, help="English speech by speakers that the voice has not heard")
    group.add_argument("--noises", type=Path, help="recordings to mix under the readers at 10 dB")
    group.add_argument("--rooms", type=Path, help="impulse responses to put the readers in")
    group.add_argument("--languages", type=Path, help="a subfolder for each, named by its code: de, zh")
    group.add_argument("--singing", type=Path, help="unaccompanied")
    group.add_argument("--stream", action="store_true", help="convert each clip with a new live stream")
    group.add_argument("--count", type=int, default=24, help="the most clips in each row (24)")
    group.add_argument("--asr", default="openai/whisper-small", help="(openai/whisper-small)")


def run(given: argparse.Namespace, device: torch.device) -> None:
    if given.voice is None or not (given.readers or given.languages or given.singing):
        raise TimbrelError("The quality stage needs --voice, and --readers, --languages or --singing.")
    converter, target = timbrel.Converter(given.voice, device=device.type), find_sources(str(given.data), ())
    naming = (
        {"reference": [(one.samples, one.rate) for _, one in speech_up_to(90, target[::-1])]}
        if given.voice == "knn"
        else {"speaker": given.speaker}
    )

    def convert(audio: Audio, pitch: str | float = "target") -> Audio:
        if given.stream:
            return streamed(converter, audio, given.speaker, pitch)
        converted = converter.convert((audio.samples, audio.rate), pitch=pitch, **naming)
        assert converted is not None
        return Audio(*converted)

    if conditions := dict(conditions_of(given)):
        real = [audio for _, audio in speech_up_to(2 * CENTROID_SECONDS, target)]
        _speech(conditions, convert, real, given.asr, device)
    if given.singing:
        _singing(list(map(read_audio, sorted(audio_files(given.singing)))), convert)


def conditions_of(given: argparse.Namespace) -> Iterator[tuple[str, list[Clip]]]:
    if given.readers:
        yield "Unseen readers", (readers := _clips(given.readers, "en", given.count))
        if given.noises or given.rooms:
            random = np.random.default_rng(0)
            settings = zip(readers, cycle(_sounds(given.rooms)), cycle(_sounds(given.noises)), strict=False)
            noisy = [replace(one, audio=in_real_room(one.audio, room, noise, random)) for one, room, noise in settings]
            yield f"Room, noise at {_SNR_DB} dB", noisy
    for folder in sorted(filter(Path.is_dir, given.languages.iterdir())) if given.languages else ():
        yield f"Language {folder.name}", _clips(folder, folder.name, given.count)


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


def _speech(
    conditions: dict[str, list[Clip]],
    convert: Callable[[Audio], Audio],
    real: Sequence[Audio],
    asr: str,
    device: torch.device,
) -> None:
    models = EvaluationModels.load(EvaluationModelSettings(asr=asr), device)
    if models.asr is None or models.speaker is None or models.naturalness is None:
        raise TimbrelError(" ".join(models.missing.values()))
    whisper, centroids = models.asr, {_TARGET: centroid([models.speaker.embed(audio) for audio in real[::2]])}

    def scored(audios: Sequence[Audio]) -> list[Scores]:
        utterances = [Scores(number, {"high_band": high_band_share(audio)}) for number, audio in enumerate(audios)]
        for scores, audio in zip(utterances, audios, strict=True):
            scores.add_audio(audio, models, centroids, _TARGET, "")
        return utterances

    def sound(utterances: Sequence[Scores]) -> list[str]:
        return [COLUMNS[key].show(pooled(utterances, key)) for key in _SOUND]

    columns = ["Source's WER %", "WER %", "Difference (95%)", *(COLUMNS[key].title for key in _SOUND), "RTF"]
    heading("Without a transcript, the ASR hypothesis for the source is expected.", "Source", *columns)
    row("Ground truth", "", "", "", *sound(scored(real[1::2] or real)), "")
    for name, clips in conditions.items():
        convert(clips[0].audio)  # which loads what is not yet loaded
        began = time.perf_counter()
        converted = [convert(clip.audio) for clip in clips]
        factor = (time.perf_counter() - began) / sum(clip.audio.seconds for clip in clips)
        before, after = [Scores(number) for number in range(len(clips))], scored(converted)
        heard = whisper.read([(clip.audio, clip.language) for clip in clips])
        read = whisper.read([(audio, clip.language) for audio, clip in zip(converted, clips, strict=True)])
        for number, clip in enumerate(clips):
            expected = whisper.normalise(clip.text, clip.language) if clip.text else heard[number]
            before[number].add_text(expected, heard[number])
            after[number].add_text(expected, read[number])
        rates = (f"{100 * pooled(one, 'wer'):.1f}" for one in (before, after))
        row(name, *rates, _interval(before, after), *sound(after), factor)


def _interval(before: Sequence[Scores], after: Sequence[Scores]) -> str:
    """Format the 95% interval of the difference in WER, from a paired bootstrap over the clips."""
    difference = Bootstrap({one.pair: str(one.pair) for one in before}).difference("wer", after, before)
    return Cell.of(difference.estimate() if difference else None, lambda value: f"{100 * value:+.1f}").interval


def _singing(songs: Sequence[Audio], convert: Callable[[Audio, float], Audio]) -> None:
    heading("Sung frames within 50 cents, by pYIN. The mean is over recordings.", "Pitch", "In tune %", "The least %")
    tracks = [track_pitch(song, _HIGHEST_SUNG_HZ) for song in songs]
    for name, semitones in (("As sung", 0), ("An octave up", 12)):
        found = [track_pitch(convert(song, semitones), _HIGHEST_SUNG_HZ) for song in songs]
        shares = [
            100 * (share_in_tune(one, track * 2 ** (semitones / 12)) or 0)
            for one, track in zip(found, tracks, strict=True)
        ]
        row(name, fmean(shares), min(shares))
