"""Measure the jobs on mixed recordings: finding the speakers, keeping the music, and matching the room."""

import argparse
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.signal import butter, sosfilt, welch

import timbrel
from benchmarks.judges import Judges, wer
from benchmarks.quality import converted_by
from benchmarks.table import heading, row
from dataset.layouts.folders import audio_files
from model.separator.masking import MaskingSeparator
from timbrel.conversion.analysis.separation import SHIPPED, SURE
from timbrel.conversion.timing.segments import Segment, read_segments
from util.audio.core import RATE, SPEECH_LEVEL, Audio
from util.audio.reader import read_audio
from util.audio.rooms import reverberate
from util.errors import TimbrelError
from util.log import silenced

_FRAME = RATE // 100
_TURN_SECONDS, _GAP_SECONDS, _SECONDS_EACH = (1.0, 12.0), (-0.6, 0.8), 25
_MUSIC_DB, _NOISE_DB, _LONGEST_SECONDS = 12, 35, 10
_BANDS_HZ = ((300, 3400), (80, 5500))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("mixtures", "It takes --readers, and --voice for --music, --rooms and --only.")
    group.add_argument("--conversations", type=int, default=0, help="how many to build, of one to five readers")
    group.add_argument("--only", action="store_true", help="also convert one person of each conversation")
    group.add_argument("--calls", type=Path, help="real conversations, each beside an RTTM file of its name")
    group.add_argument("--music", type=Path, help=f"recordings to mix {_MUSIC_DB} dB under the readers")


def run(given: argparse.Namespace, device: torch.device) -> None:
    if not given.readers or (not given.voice and (given.music or given.rooms or given.only)):
        raise TimbrelError("The mixtures stage needs --readers, and --voice for --music, --rooms and --only.")
    readers = [sorted(audio_files(one)) for one in sorted(filter(Path.is_dir, given.readers.iterdir()))]
    clips = [_speech(some[number % len(some)]) for number, some in zip(range(given.count), cycle(readers))]
    heading("Mixtures", "Figure", "Value")
    with silenced():
        converter = timbrel.Converter(given.voice, device=device.type) if given.voice else None
        if given.conversations:
            _conversations(readers, given.conversations, converter if given.only else None, given.speaker)
        for path in sorted(audio_files(given.calls)) if given.calls else ():
            found, truth = timbrel.find_speakers(path), read_segments(path.with_suffix(".rttm"))
            row(f"{path.name}: speakers", f"{len({one.label for one in found})} of {len({one.label for one in truth})}")
            row(
                f"{path.name}: single-speaker time given to the wrong one, %", 100 * np.divide(*confusion(truth, found))
            )
        if converter and given.music:
            _music(converter, given, clips, Judges(given, device), MaskingSeparator(SHIPPED, device))
        if converter and given.rooms:
            _rooms(converter, given, clips)


def _speech(path: Path) -> np.ndarray:
    """Read a clip at 16 kHz and at the standard level, without the pauses at its ends."""
    wave = read_audio(path).at_level(SPEECH_LEVEL).at_rate(RATE)[: _LONGEST_SECONDS * RATE]
    loud = np.flatnonzero(_power(wave) > (SPEECH_LEVEL / 10) ** 2)
    return wave[max(0, loud[0] - 10) * _FRAME : (loud[-1] + 15) * _FRAME]


def _power(wave: np.ndarray) -> np.ndarray:
    return wave[: len(wave) // _FRAME * _FRAME].reshape(-1, _FRAME).var(axis=1)


def _db(power: float, reference: float) -> float:
    return float(10 * np.log10((power + 1e-20) / reference))


def conversation(readers: Sequence[Sequence[Path]], random: np.random.Generator) -> tuple[np.ndarray, list[Segment]]:
    """Return each reader's track (readers, N) and the turns. Nobody's first clip is used, so it can be their sample."""
    seconds, turns, start, speaker = 15 + _SECONDS_EACH * len(readers), list[Segment](), 0.5, 0
    tracks, clips = np.zeros((len(readers), (seconds + 15) * RATE), np.float32), [cycle(one[1:]) for one in readers]
    while start < seconds:
        said = _speech(next(clips[speaker]))[: round(RATE * np.exp(random.uniform(*np.log(_TURN_SECONDS))))]
        tracks[speaker, round(start * RATE) :][: len(said)] += said * 10 ** random.uniform(-0.15, 0.15)
        turns.append(Segment(start, start + len(said) / RATE, str(speaker)))
        start = turns[-1].end + random.uniform(*_GAP_SECONDS)
        step = 1 if len(turns) < len(readers) else int(random.integers(1, max(len(readers), 2)))
        speaker = (speaker + step) % len(readers)
    return tracks[:, : round((start + 1) * RATE)], turns


def confusion(truth: Sequence[Segment], found: Sequence[Segment]) -> tuple[int, int]:
    """Count the frames of a single speaker that go to another and not to them, and all those that go to anyone."""
    times = np.arange(0, max(one.end for one in truth), _FRAME / RATE)

    def active(turns: Sequence[Segment]) -> np.ndarray:
        own = np.array([(times >= one.start) & (times < one.end) for one in turns])
        labels = np.array([one.label for one in turns])
        return np.array([own[labels == one].any(axis=0) for one in set(labels)], int)

    wanted, given = active(truth), active(found)
    counted = (wanted.sum(axis=0) == 1) & given.any(axis=0)
    shared = (wanted * counted) @ given.T
    return counted.sum() - shared[linear_sum_assignment(shared, maximize=True)].sum(), counted.sum()


def _conversations(
    readers: Sequence[Sequence[Path]], count: int, converter: timbrel.Converter | None, speaker: str | None
) -> None:
    random, right, frames, leaks, took, seconds = np.random.default_rng(0), 0, [], [], 0.0, 0.0
    for number in range(count):
        people = [readers[one] for one in random.permutation(len(readers))[: 1 + number % 5]]
        (tracks, truth), began = conversation(people, random), time.perf_counter()
        found = timbrel.find_speakers((mix := tracks.sum(axis=0), RATE))
        took, seconds = took + time.perf_counter() - began, seconds + len(mix) / RATE
        right += len({one.label for one in found}) == len(people)
        frames += [confusion(truth, found)] if len(people) > 1 else []
        if converter and len(people) > 1:
            result = converter.convert((mix, RATE), only=people[0][0], speaker=speaker)
            assert result is not None
            is_kept, loud = _power(result[0] - mix) < 1e-12, np.stack(list(map(_power, tracks))) > 1e-5
            own, others = loud[0], loud[1:].any(axis=0)
            faults = (own, is_kept), (own & others, is_kept), (others & ~own, ~is_kept)
            leaks.append([((some & is_wrong).sum(), some.sum()) for some, is_wrong in faults])
    row("Conversations with the right number of people", f"{right} of {count}")
    if frames:
        row("Single-speaker time given to the wrong one, %", 100 * np.divide(*np.sum(frames, axis=0)))
    row("Minutes to diarize an hour", 60 * took / seconds)
    if leaks:
        names = "the person's speech that is left", "the same in overlaps", "others' speech that is converted"
        for name, (wrong, total) in zip(names, np.sum(leaks, axis=0), strict=True):
            row(f"--only: {name}, %", 100 * wrong / max(total, 1))


def _music(
    converter: timbrel.Converter,
    given: argparse.Namespace,
    clips: Sequence[np.ndarray],
    judges: Judges,
    separator: MaskingSeparator,
) -> None:
    """The masks are linear, so the voice and the music can go through them apart, beside their mixture."""
    random, levels, kept, mixes = np.random.default_rng(0), [], [], []
    for clip, track in zip(clips, cycle([read_audio(one).at_rate(RATE) for one in sorted(audio_files(given.music))])):
        music = np.resize(np.roll(track, -random.integers(max(1, len(track) - 3 * len(clip)))), len(clip))
        music = music * np.float32(SPEECH_LEVEL * 10 ** (-_MUSIC_DB / 20) / music.std())
        mixes.append(mix := Audio(clip + music, RATE))
        voice, rest = separator(mix, np.stack([clip, music], axis=1))[1].T
        spoken = np.repeat(_power(clip) > (SPEECH_LEVEL / 10) ** 2, _FRAME).nonzero()
        levels.append([_db(new[spoken].var(), old[spoken].var()) for new, old in ((rest, music), (voice, clip))])
        kept.append(Audio(voice + rest, RATE))
    for name, values, worst in zip(("music", "old voice"), np.transpose(levels), (min, max), strict=True):
        row(f"The {name} in what is kept under speech, dB", f"{values.mean():.1f}, at worst {worst(values):.1f}")
    sources = [Audio(one, RATE) for one in clips]
    texts = list(map(judges.read_ctc, sources))
    readings = {"CTC": list(map(judges.read_ctc, kept)), "Whisper": judges.whisper.read([(one, "en") for one in kept])}
    for name, read in readings.items():
        heard = sum(len(set(text.split()) & set(one.split())) for text, one in zip(texts, read, strict=True))
        row(f"Words that {name} finds in what is kept, %", 100 * heard / sum(len(set(one.split())) for one in texts))
    clean, mixed = ([converted_by(converter, given.speaker, one) for one in some] for some in (sources, mixes))
    alone = [converter.convert((one.samples, RATE), speaker=given.speaker, background="silence") for one in mixes]
    added = zip(clean, mixes, clips, strict=True)
    outputs = {
        "the clean speech": clean,
        "the mixture, without its music": [Audio(*one) for one in alone if one],
        "the clean speech, with the music added": [Audio(a.at_rate(RATE) + b.samples - c, RATE) for a, b, c in added],
        "the mixture": mixed,
    }
    for name, some in outputs.items():
        row(f"WER by CTC of the conversion of {name}, %", wer(texts, list(map(judges.read_ctc, some))))
    row(
        "Mixtures whose music is found",
        f"{sum(separator.music_probability(one) > SURE for one in mixes)} of {len(mixes)}",
    )


def _rooms(converter: timbrel.Converter, given: argparse.Namespace, clips: Sequence[np.ndarray]) -> None:
    """Each clip stops at its loudest late moment, so that the room's decay can be read from the pause after it."""
    random, errors = np.random.default_rng(0), dict[bool, list[np.ndarray]]({False: [], True: []})
    for (room, band), clip in zip(_scenes(given.rooms), cycle(clips)):
        end = len(clip) - RATE + int(_power(clip[-RATE:]).argmax()) * _FRAME
        wave = reverberate(Audio(np.pad(clip[:end], (0, 3 * RATE)), RATE), room).at_level(SPEECH_LEVEL).samples
        wave = wave + random.normal(0, SPEECH_LEVEL * 10 ** (-_NOISE_DB / 20), len(wave))
        wave = sosfilt(butter(12, band, "bandpass", fs=RATE, output="sos"), wave).astype(np.float32)
        for dry, some in errors.items():
            result = converter.convert((wave, RATE), speaker=given.speaker, start=0, dry=dry)
            assert result is not None
            some.append(np.abs(_scene(result[0], end) - _scene(wave, end)))
    names = (
        "level 0.1 to 0.3 s after the speech, dB",
        "level 0.3 to 0.6 s after it, dB",
        "noise floor, dB",
        "band edge, Hz",
    )
    for name, matched, dry in zip(names, *(np.median(errors[one], axis=0) for one in (False, True)), strict=True):
        row(f"Median error of the {name}", f"{matched:.1f}, and {dry:.1f} with --dry")


def _scenes(folder: Path) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
    for path in sorted(audio_files(folder)):
        yield from ((read_audio(path).at_rate(RATE), band) for band in _BANDS_HZ)


def _scene(wave: np.ndarray, end: int) -> np.ndarray:
    """Measure three levels after the speech's `end`, down to -80 dB, and where its spectrum has fallen by 50 dB."""
    spans, speech = ((0.1, 0.3), (0.3, 0.6), (2.4, 2.9)), wave[end - RATE // 2 : end].var()
    levels = [max(_db(wave[end + round(a * RATE) : end + round(b * RATE)].var(), speech), -80) for a, b in spans]
    hz, power = welch(wave[:end], RATE, nperseg=256)
    return np.array([*levels, hz[power > 1e-5 * power.max()].max()])
