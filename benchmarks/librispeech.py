"""The protocol of kNN-VC and LinearVC on LibriSpeech test-clean: WER, and EER against genuine speech.

python -m benchmarks.librispeech LibriSpeech/test-clean exp/any_to_any/base -o conversions

Five utterances of each speaker are converted to every other speaker, whose remaining speech is the reference.
The same command goes on from the audio and scores in -o.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import timbrel
from benchmarks.table import heading, row
from dataset.cache.hashing import hash_file
from dataset.layouts import find_recordings
from dataset.recordings import Recording
from model.files.bases import shipped_bases
from timbrel.cli.options import positive_number, whole_number
from timbrel.converter import KNN
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import name_of_run
from timbrel.evaluation.metrics.speaker import equal_error_rate
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.report.statistics import Bootstrap, Draws, resample_weights, weighted_means
from timbrel.evaluation.report.typesetting import Cell
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.evaluation.testset.clips import is_cut, speech_up_to
from timbrel.evaluation.utterance import Scores
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.devices import choose_device
from util.errors import TimbrelError, name_few
from util.files import write_bytes
from util.log import log_to_terminal, with_progress
from util.seeds import derive_seed

_BATCH = 8


@dataclass(frozen=True)
class Trial:
    source: Recording
    target: str
    enrolment: Recording  # the target's speech against which the conversion is verified
    genuine: Recording  # another utterance of the target, verified against the same enrolment


@dataclass(frozen=True)
class Protocol:
    trials: list[Trial]
    references: dict[str, list[Recording]]

    @classmethod
    def draw(cls, root: Path, speakers: int | None, utterances: int, targets: int | None, minutes: float) -> "Protocol":
        """Choose speakers and utterances by the hashes of their names, which is unbiased and repeatable."""
        by_speaker = defaultdict(list)
        for recording in sorted(find_recordings(root), key=lambda one: derive_seed(one.path.stem)):
            by_speaker[recording.speaker].append(recording)
        names = sorted(by_speaker, key=derive_seed)[:speakers]
        if len(names) < 2 or not all(one.text for name in names for one in by_speaker[name]):
            raise TimbrelError(f"{root} is not LibriSpeech. Give the folder test-clean, with its .trans.txt files.")
        sources, rest, references = {}, {}, {}
        for name in names:
            sources[name] = list(islice((one for one in by_speaker[name] if not is_cut(one)), utterances))
            rest[name] = [one for one in by_speaker[name] if one not in sources[name]]
            if len(rest[name]) < 2:
                raise TimbrelError(f"Speaker {name} has too few utterances. Lower --utterances.")
            references[name] = [one for one, _ in speech_up_to(60 * minutes, rest[name])]
        trials, generator = [], np.random.default_rng(0)
        for place, name in enumerate(names):
            others = cycle([*names[place + 1 :], *names[:place]])  # in turn, so that all are targets equally often
            for source in sources[name]:
                for target in islice(others, min(targets or len(names), len(names) - 1)):
                    first, second = generator.choice(len(rest[target]), 2, replace=False)
                    trials.append(Trial(source, target, rest[target][first], rest[target][second]))
        return cls(trials, references)


class CachedModels:
    """The ASR and speaker models, which keep each file's hypothesis and embedding in `cache` by the file's hash."""

    def __init__(self, settings: EvaluationModelSettings, device: str | None, cache: Path) -> None:
        models = EvaluationModels.load(settings, choose_device(device), only=["asr", "speaker"])
        if models.asr is None or models.speaker is None:
            raise TimbrelError(" ".join(models.missing.values()))
        self.asr, self._speaker = models.asr, models.speaker
        self._cache = cache / f"{derive_seed(json.dumps(models.identities())):x}"
        self._cache.mkdir(parents=True, exist_ok=True)

    def hypotheses(self, files: Sequence[Path]) -> list[str]:
        kept = {file: self._cache / f"{hash_file(file)}.txt" for file in files}
        # They are sorted by length, since a batch takes as long as its longest clip.
        unread = sorted((file for file in kept if not kept[file].exists()), key=lambda file: file.stat().st_size)
        for batch in with_progress([unread[at : at + _BATCH] for at in range(0, len(unread), _BATCH)], "Transcribing"):
            for file, text in zip(batch, self.asr.read([(read_audio(one), "en") for one in batch]), strict=True):
                write_bytes(kept[file], text.encode())
        return [kept[file].read_text(encoding="utf-8") for file in files]

    def embeddings(self, files: Sequence[Path]) -> np.ndarray:
        """Return the speaker embeddings (N, dim), each of unit length."""
        kept = {file: self._cache / f"{hash_file(file)}.json" for file in files}
        for file in with_progress([file for file in kept if not kept[file].exists()], "Embedding"):
            write_bytes(kept[file], json.dumps(self._speaker.embed(read_audio(file)).tolist()).encode())
        return np.array([json.loads(kept[file].read_bytes()) for file in files])


def check_unheard(voice: Candidate, protocol: Protocol) -> None:
    """Refuse a voice that has trained on these speakers, going by their numbers and by the recordings' hashes."""
    numbers = {number for name in voice.statistics.speakers for number in re.split(r"[\W_]", name)}
    heard = numbers.intersection(protocol.references)
    for name, own in protocol.references.items():
        if any("train" in voice.split_record.splits_of(one, hash_file(one.path)) for one in own):
            heard.add(name)
    if heard:
        raise TimbrelError(f"{voice.name} was trained on {name_few(heard)}. Score a voice that has not heard them.")
    if voice.config.get("base") in shipped_bases() or voice.settings.content.type == "causal":
        raise TimbrelError(
            f"{voice.name} builds on a shipped base, and those have heard test-clean. Train without one."
        )


def converted(voice: str, protocol: Protocol, folder: Path, device: str | None) -> list[Path]:
    """Make the conversions that `folder` lacks, and return every trial's file."""
    files = [folder / trial.target / f"{trial.source.path.stem}.wav" for trial in protocol.trials]
    converter = timbrel.Converter(voice, device=device)
    due = [(trial, file) for trial, file in zip(protocol.trials, files, strict=True) if not file.exists()]
    for trial, file in with_progress(sorted(due, key=lambda one: one[0].target), f"Converting with {voice}"):
        result = converter.convert(trial.source.path, reference=[one.path for one in protocol.references[trial.target]])
        assert result is not None
        write_audio(file, Audio(*result))
    return files


def rates_by_target(conversions: np.ndarray, genuine: np.ndarray, targets: Sequence[str]) -> np.ndarray:
    """Return each target's EER of telling its `genuine` cosines (N,) from those of the `conversions` (N,)."""
    rates = []
    for name in dict.fromkeys(targets):
        own = np.array(targets) == name
        cosines, is_genuine = np.concatenate([genuine[own], conversions[own]]), np.repeat([True, False], own.sum())
        rates.append(equal_error_rate(cosines, is_genuine, np.ones((1, len(cosines))))[0])
    return np.array(rates)


def cells(files: Sequence[Path], protocol: Protocol, models: CachedModels) -> Iterator[str]:
    """Yield a system's WER, CER, EER and mean cosines, formatted for the table."""
    trials = protocol.trials
    scores = [Scores(number) for number in range(len(trials))]
    for one, trial, hypothesis in zip(scores, trials, models.hypotheses(files), strict=True):
        one.add_text(models.asr.normalise(trial.source.text or "", "en"), hypothesis)
    bootstrap = Bootstrap({number: trial.source.name for number, trial in enumerate(trials)})
    yield from (_percent(bootstrap.draws(key, scores)) for key in ("wer", "cer"))

    enrolled = models.embeddings([trial.enrolment.path for trial in trials])
    own, genuine = (
        (enrolled * models.embeddings(paths)).sum(axis=1) for paths in (files, [one.genuine.path for one in trials])
    )
    rates = rates_by_target(own, genuine, [trial.target for trial in trials])
    weights = resample_weights(range(len(rates)), np.random.default_rng(0))
    yield _percent(Draws(weighted_means(rates.tolist(), weights), len(trials), len(rates)))
    yield f"{own.mean():.3f} / {genuine.mean():.3f}"


def _percent(draws: Draws | None) -> str:
    assert draws is not None
    return str(Cell.of(draws.estimate(), lambda value: f"{100 * value:.1f}"))


def _folders(voices: Sequence[str], protocol: Protocol, output: Path) -> Mapping[str, Path]:
    """Name each voice's folder by a hash of its weights and the references, so that stale audio is never reused."""
    references = [one.path.stem for own in protocol.references.values() for one in own]
    folders = {}
    for voice in voices:
        if voice == KNN:
            raise TimbrelError(f"{KNN} starts from the shipped base, which has heard test-clean.", "Leave it out.")
        check_unheard(loaded := Candidate.load(name_of_run(Path(voice)), Path(voice), Changes()), protocol)
        if not loaded.settings.speaker.takes_references:
            raise TimbrelError(f"{voice} takes no references. Give a zero-shot voice, as of the config any_to_any.")
        folders[voice] = output / f"{loaded.name}-{derive_seed(timbrel.__version__, loaded.digest, *references):x}"
    return folders


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the folder test-clean")
    parser.add_argument("voices", nargs="+", help="zero-shot runs or files")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the audio")
    subset = parser.add_argument_group("a subset", "The whole is 7,800 conversions a voice.")
    subset.add_argument("--speakers", type=whole_number, help="(all 40)")
    subset.add_argument("--utterances", type=whole_number, default=5, help="of each speaker (5)")
    subset.add_argument("--targets", type=whole_number, help="of each utterance (all other speakers)")
    subset.add_argument("--minutes", type=positive_number, default=10, help="the most of each reference (10)")
    parser.add_argument("--asr", default="openai/whisper-small", help="(openai/whisper-small)")
    parser.add_argument("--speaker-model", default="ge2e", help="or an x-vector model (ge2e)")
    parser.add_argument("--device")
    given = parser.parse_args(words)

    protocol = Protocol.draw(given.corpus, given.speakers, given.utterances, given.targets, given.minutes)
    folders = _folders(given.voices, protocol, given.output)
    settings = EvaluationModelSettings(asr=given.asr, language="en", speaker=given.speaker_model)
    models = CachedModels(settings, given.device, given.output / "scores")
    sources = [trial.source.path for trial in protocol.trials]
    rows = {"Unconverted": list(cells(sources, protocol, models))}
    for voice, folder in folders.items():
        rows[voice] = list(cells(converted(voice, protocol, folder, given.device), protocol, models))
    title = f"{len(sources)} conversions of {len(set(sources))} utterances among {', '.join(protocol.references)}."
    heading(title, "System", "WER %", "CER %", "EER %", "Cosine, converted / genuine")
    for name, own in rows.items():
        row(name, *own)


if __name__ == "__main__":
    try:
        with log_to_terminal():
            main()
    except TimbrelError as error:
        sys.exit(f"error: {error}")
