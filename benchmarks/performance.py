"""Measure what a voice keeps of a performance: raised takes, single words and laughs, and a stream's level and F0."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import torch
from scipy.signal import welch
from swift_f0 import SwiftF0

import timbrel
from benchmarks.judges import Judges
from benchmarks.live import streamed
from benchmarks.quality import converted_by
from benchmarks.table import heading, row
from dataset.layouts.folders import audio_files
from util.audio.core import RATE, SPEECH_LEVEL, Audio
from util.audio.reader import read_audio
from util.errors import TimbrelError
from util.log import silenced

_LEVELS_DB, _NOISE_DB, _LONGEST_SECONDS = (-15, -35, -50, -25), -36, 5
_APART_SEMITONES = 3  # talkers who are nearer lose little by sharing a range
_WINDOW = RATE // 10

Convert = Callable[[Audio], Audio]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("performance", "It takes --voice, and for a stream --readers and --noises.")
    group.add_argument("--takes", type=Path, help="a subfolder for each actor, with the subfolders calm and raised")
    group.add_argument("--words", type=Path, help="English words said alone, each in a file of its name")
    group.add_argument("--sounds", type=Path, help="laughs, cries, coughs and the like")


def run(given: argparse.Namespace, device: torch.device) -> None:
    if not given.voice:
        raise TimbrelError("The performance stage needs --voice.")
    converter = timbrel.Converter(given.voice, device=device.type)
    stream = partial(streamed, converter, speaker=given.speaker, pitch="target")
    convert = partial(converted_by, converter, given.speaker)

    heading("Performance", "Figure", "Value")
    with silenced():
        if given.takes:
            _takes(partial(converter.convert, speaker=given.speaker), _subfolders(given.takes))
        if given.words:
            _words(convert, sorted(audio_files(given.words)), Judges(given, device))
        if given.sounds:
            _sounds("Files", convert, sounds := _read(given.sounds))
            _sounds("Live", stream, sounds)
        if given.readers:
            _stream(stream, [_read(one)[0] for one in _subfolders(given.readers)])
        if given.noises:
            noises = [one.at_level(10 ** (_NOISE_DB / 20)) for one in _read(given.noises)]
            changes = np.array([_db(stream(one)) - _db(one) for one in noises])
            row("Live: noises that come out 10 dB lower", f"{(changes <= -10).sum()} of {len(noises)}")
            row("Live: the greatest gain of a noise, dB", changes.max())


def _takes(convert: Callable[..., object], actors: Sequence[Path]) -> None:
    """Convert each actor's takes in one command, and then one calm take of each pair of actors."""
    rises, shared = [], []
    with tempfile.TemporaryDirectory() as folder:
        for actor in actors:
            convert(actor, output := Path(folder, actor.name))
            rises.append([_voice(_read(one / "raised")) - _voice(_read(one / "calm")) for one in (actor, output)])
        for number, pair in enumerate(combinations([min(audio_files(one / "calm")) for one in actors], 2)):
            if abs(own := _semitones(read_audio(pair[0])) - _semitones(read_audio(pair[1]))) > _APART_SEMITONES:
                convert(list(pair), output := Path(folder, f"pair {number}"))
                first, second = map(_semitones, _read(output))
                shared.append(abs(first - second) > abs(own) / 2)
    before, after = np.transpose(rises, (1, 2, 0))
    for name, own, new in zip(("F0, semitones", "alpha ratio, dB"), before, after, strict=True):
        row(f"Raised over calm takes: {name}", f"{new.mean():.1f} of {own.mean():.1f}")
    row("Actors who keep 80% of their rise in F0", f"{(after[0] > 0.8 * before[0]).sum()} of {len(actors)}")
    row("Pairs of actors who wrongly share a range", f"{sum(shared)} of {len(shared)}")


def _words(convert: Convert, paths: Sequence[Path], judges: Judges) -> None:
    sources = list(map(read_audio, paths))
    for name, audios in {"sources": sources, "conversions": list(map(convert, sources))}.items():
        padded = (Audio(np.pad(one.samples, one.rate // 4), one.rate) for one in audios)
        words = (judges.whisper.normalise(path.stem, "en") for path in paths)
        right = sum(judges.read_ctc(one) == word for one, word in zip(padded, words, strict=True))
        row(f"Single words that CTC reads rightly: {name}", f"{right} of {len(paths)}")


def _sounds(name: str, convert: Convert, sounds: Sequence[Audio]) -> None:
    near, passed = list[bool](), 0
    for sound in sounds:
        wave = np.pad(sound.at_level(SPEECH_LEVEL).at_rate(RATE), RATE // 4)
        new = np.resize(convert(Audio(wave, RATE)).at_rate(RATE), len(wave))
        own, found = (one[: len(one) // _WINDOW * _WINDOW].reshape(-1, _WINDOW).var(axis=1) for one in (wave, new))
        near += list(((found > own / 4) & (found < 4 * own))[own > 0.01 * own.max()])
        passed += bool(abs(wave @ new) > 0.5 * np.linalg.norm(wave) * np.linalg.norm(new))
    row(f"{name}: tenths of a second of the sounds within 6 dB, %", 100 * np.mean(near))
    row(f"{name}: sounds that pass through unconverted", f"{passed} of {len(sounds)}")


def _stream(stream: Convert, sentences: Sequence[Audio]) -> None:
    """Stream one sentence of each reader: at several levels, three times over, and after the reader before."""

    def in_turn(*audios: Audio) -> list[Audio]:
        waves = [np.pad(one.at_rate(RATE), (0, RATE // 2)) for one in audios]
        found = stream(Audio(np.concatenate(waves), RATE)).at_rate(RATE)
        return [Audio(one, RATE) for one in np.split(found, np.cumsum(list(map(len, waves)))[:-1])]

    errors, drifts, alone = list[float](), [], {}
    for sentence in sentences:
        levels = [sentence.at_level(10 ** (one / 20)) for one in _LEVELS_DB]
        errors += [20 * np.log10(new.level() / own.level()) for own, new in zip(levels, in_turn(*levels), strict=True)]
        repeats = list(map(_semitones, in_turn(sentence, sentence, sentence)))
        drifts.append(np.ptp(repeats))
        alone[sentence] = repeats[0]
    changes = [abs(_semitones(in_turn(*pair)[1]) - alone[pair[1]]) for pair in pairwise(sentences)]
    row("Live: the gain from -15 to -50 dBFS, dB", f"{min(errors):.1f} to {max(errors):.1f}")
    for name, values in {"between repeats of a sentence": drifts, "after a change of talker": changes}.items():
        row(f"Live: semitones of error {name}", f"median {np.median(values):.1f}, most {max(values):.1f}")


def _subfolders(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, folder.iterdir()))


def _read(folder: Path) -> list[Audio]:
    audios = map(read_audio, sorted(audio_files(folder)))
    return [Audio(one.samples[: _LONGEST_SECONDS * one.rate], one.rate) for one in audios]


def _voice(audios: Sequence[Audio]) -> np.ndarray:
    """Return the mean of the recordings' median F0 in semitones, and of their alpha ratios in dB."""
    spectra = (welch(one.at_rate(RATE), RATE, nperseg=RATE // 50)[1] for one in audios)  # in bins of 50 Hz
    alphas = [10 * np.log10(one[20:100].sum() / one[1:20].sum()) for one in spectra]
    return np.mean([list(map(_semitones, audios)), alphas], axis=1)


def _semitones(audio: Audio) -> float:
    found = SwiftF0(threads=1, spin=False).detect(audio.at_level(SPEECH_LEVEL).at_rate(RATE), RATE)
    return float(12 * np.log2(np.median(found.pitch_hz[found.confidence > 0.5])))


def _db(audio: Audio) -> float:
    return float(10 * np.log10(audio.samples.var() + 1e-12))
