"""Validation figures that need a judge: a few sentences are converted, then read and compared with their target.

A vocoder's are only said again.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch

from dataset.batching import collate
from dataset.corpus import Corpus, Item
from model.voice import Voice
from timbrel.evaluation.judges import Judges
from timbrel.evaluation.judges.whisper import Whisper
from timbrel.evaluation.measures.identity import PROFILE_SECONDS, centroid
from timbrel.training.settings import RunSettings
from timbrel.training.validation import retarget, validation_conversions, validation_items
from util.audio import Audio
from util.errors import TimbrelError
from util.words import character_errors, word_errors

HIGHER_IS_BETTER = ("similarity", "naturalness")
_JUDGE_OF = {"wer": "asr", "cer": "asr", "similarity": "speaker", "naturalness": "naturalness"}


def check_judges(settings: RunSettings, device: torch.device | None = None) -> Judges:
    """The judges that validation needs. Unlike a report, a run cannot do without one."""
    needed = {_JUDGE_OF[figure] for figure in settings.judged_figures}
    judges = Judges.load(settings.judges, device or torch.device("cpu"), only=needed)
    for role in sorted(needed & judges.missing.keys()):
        raise TimbrelError(
            f"Validation needs judges.{role}. {judges.missing[role]} "
            "Or take its figure out of best_by and valid_judged."
        )
    return judges


class Jury:
    """What stays the same from one validation to the next is worked out once."""

    def __init__(self, settings: RunSettings, corpus: Corpus, device: torch.device) -> None:
        self._corpus, self._figures = corpus, settings.judged_figures
        self._judges = judges = check_judges(settings, device)
        items = validation_items(corpus, settings.valid_items)
        self._converts = converts = settings.trainer_class.converts
        chosen = validation_conversions(corpus, items) if converts else [(one, one.speaker) for one in items]
        self._conversions = chosen[: settings.valid_conversions]
        if not self._conversions:
            raise TimbrelError("Validation has nothing to convert. Give --sources a folder of others' speech.")
        if judges.asr is not None:
            self._languages, self._texts = self._expectations(judges.asr)
        if judges.speaker is not None:
            self._profiles = {
                target: centroid([judges.speaker.embed(self._real(item)) for item in self._profile_items(target)])
                for target in {target for _, target in self._conversions}
            }

    def figures(self, voice: Voice, should_stop: Callable[[], bool]) -> Mapping[str, float]:
        """The trainer must be in eval mode. A signal leaves it without figures."""
        judges, spectrum = self._judges, self._corpus.spectrum
        converted = []
        for item, target in self._conversions:
            example = self._corpus.example(item, ["content" if self._converts else "mel", "prosody"], seed=0)
            example = retarget(example, voice, target) if self._converts else example
            wave = voice.speak(collate([example], spectrum, self._corpus.content_clock))
            if should_stop():
                return {}
            if not np.isfinite(wave).all():
                return dict.fromkeys(self._figures, np.nan)
            converted.append(Audio(wave, spectrum.sample_rate))
        figures = {}
        if judges.asr is not None:
            readings = judges.asr.read(list(zip(converted, self._languages, strict=True)))
            for name, count in (("wer", word_errors), ("cer", character_errors)):
                figures[name] = _rate(list(map(count, self._texts, readings)))
        if should_stop():
            return {}
        if judges.speaker is not None:
            figures["similarity"] = fmean(
                float(judges.speaker.embed(audio) @ self._profiles[target])
                for audio, (_, target) in zip(converted, self._conversions, strict=True)
            )
        if judges.naturalness is not None:
            figures["naturalness"] = fmean(map(judges.naturalness.rate, converted))
        return {name: figures[name] for name in self._figures}

    def _expectations(self, asr: Whisper) -> tuple[list[str], list[str]]:
        """The language and the words of each source: its transcript, or else its reading."""
        sources, speech = [item for item, _ in self._conversions], defaultdict(list)
        for item in sources:
            speech[item.recording.speaker].append(self._real(item))
        spoken = asr.languages(speech)
        languages = [spoken[item.recording.speaker] for item in sources]
        return languages, [
            asr.normalise(self._transcript(item), language) or asr.read([(self._real(item), language)])[0]
            for item, language in zip(sources, languages, strict=True)
        ]

    def _real(self, item: Item) -> Audio:
        corpus = self._corpus
        batch = collate([corpus.example(item, ["wave"], seed=0)], corpus.spectrum, corpus.content_clock)
        return Audio(batch.wave[0].numpy(), corpus.spectrum.sample_rate)

    def _transcript(self, item: Item) -> str:
        """Empty for a part of a recording, which has only some of its words."""
        is_whole = item.frames == len(self._corpus.store.read(item.audio_hash, ["mel"])["mel"])
        return (item.recording.text or "") if is_whole else ""

    def _profile_items(self, speaker: int) -> list[Item]:
        items = [item for item in self._corpus.items["train"] if item.speaker == speaker]
        items.sort(key=lambda item: (item.audio_hash, item.start))
        seconds = np.cumsum([item.frames for item in items]) * self._corpus.spectrum.clock.period
        return items[: int(np.searchsorted(seconds, PROFILE_SECONDS)) + 1]


def _rate(counts: Sequence[tuple[int, int]]) -> float:
    errors, length = map(sum, zip(*counts, strict=True))
    return errors / length if length else np.nan
