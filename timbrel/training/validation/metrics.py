"""Validation metrics that need an evaluation model: WER, speaker similarity and predicted MOS of a few sentences."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
import torch

from dataset.corpus import Corpus, Item
from model.voice import Voice
from timbrel.conversion.synthesis import NotFiniteError
from timbrel.evaluation.metrics.speaker import CENTROID_SECONDS, centroid
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.models.whisper import Whisper
from timbrel.evaluation.utterance import Scores, pooled
from timbrel.training.config.settings import RunSettings
from timbrel.training.validation.conversion import ValidationConverter
from timbrel.training.validation.items import batch_of, validation_conversions, validation_items
from util.audio.core import Audio
from util.errors import TimbrelError

HIGHER_IS_BETTER = ("similarity", "naturalness")
_ROLE_OF = {"wer": "asr", "cer": "asr", "similarity": "speaker", "naturalness": "naturalness"}


def load_evaluation_models(settings: RunSettings, device: torch.device | None = None) -> EvaluationModels:
    """Load the evaluation models that validation needs. Unlike a report, a run cannot do without one."""
    needed = {_ROLE_OF[metric] for metric in settings.model_metrics}
    models = EvaluationModels.load(settings.judges, device or torch.device("cpu"), only=needed)
    for role in sorted(needed & models.missing.keys()):
        raise TimbrelError(
            f"Validation needs judges.{role}. {models.missing[role]} "
            "Or take its metric out of best_by and valid_judged."
        )
    return models


class ValidationMetrics:
    """Scores a few conversions, or a vocoder's resyntheses. The real speech is transcribed and embedded only once."""

    def __init__(
        self, settings: RunSettings, corpus: Corpus, device: torch.device, converter: ValidationConverter
    ) -> None:
        self._corpus, self._metrics, self._converter = corpus, settings.model_metrics, converter
        self._models = models = load_evaluation_models(settings, device)
        items = validation_items(corpus, settings.valid_items)
        self._task = task = settings.task
        chosen = validation_conversions(corpus, items) if task.has_targets else [(one, one.speaker) for one in items]
        self._conversions = chosen[: settings.valid_conversions]
        if not self._conversions:
            raise TimbrelError(
                "Validation has nothing to convert.", "Give --sources a folder of others' speech.", "sources"
            )
        if models.asr is not None:
            self._languages, self._texts = self._expectations(models.asr)
        self._centroids = {}
        if models.speaker is not None:
            self._centroids = {
                corpus.speakers[target]: centroid(
                    [models.speaker.embed(self._real(item)) for item in self._centroid_items(target)]
                )
                for target in {target for _, target in self._conversions}
            }

    def metrics(self, voice: Voice, steps: int, should_stop: Callable[[], bool]) -> Mapping[str, float]:
        """Score the trainer, which must be in eval mode. The result is empty if `should_stop` comes true."""
        models, converted = self._models, []
        for item, target in self._conversions:
            audio = self._synthesised(voice, steps, item, target)
            if should_stop():
                return {}
            if audio is None:
                return dict.fromkeys(self._metrics, np.nan)
            converted.append(audio)
        utterances = [Scores(number) for number in range(len(converted))]
        if models.asr is not None:
            hypotheses = models.asr.read(list(zip(converted, self._languages, strict=True)))
            for scores, expected, hypothesis in zip(utterances, self._texts, hypotheses, strict=True):
                scores.add_text(expected, hypothesis)
        for scores, audio, (item, target) in zip(utterances, converted, self._conversions, strict=True):
            if should_stop():
                return {}
            scores.add_audio(audio, models, self._centroids, self._corpus.speakers[target], item.recording.speaker)
        return {name: pooled(utterances, name) for name in self._metrics}

    def _synthesised(self, voice: Voice, steps: int, item: Item, target: int) -> Audio | None:
        """Convert the item, or resynthesise it with a vocoder. The result is None if the output is not finite."""
        if not self._task.has_targets:
            wave = voice.speak(batch_of(self._corpus, item, self._task.inputs))
            return Audio(wave, self._corpus.spectrum.sample_rate) if np.isfinite(wave).all() else None
        try:
            return self._converter.convert(voice, steps, item, target)[0]
        except NotFiniteError:
            return None

    def _expectations(self, asr: Whisper) -> tuple[list[str], list[str]]:
        """Find the language and the words of each source, from its transcript or else from its ASR hypothesis."""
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
        return Audio(batch_of(self._corpus, item, ["wave"]).wave[0].numpy(), self._corpus.spectrum.sample_rate)

    def _transcript(self, item: Item) -> str:
        """Return the item's transcript. It is empty for a part of a recording, which has only some of the words."""
        is_whole = item.frames == len(self._corpus.store.read(item.audio_hash, ["mel"])["mel"])
        return (item.recording.text or "") if is_whole else ""

    def _centroid_items(self, speaker: int) -> list[Item]:
        items = [item for item in self._corpus.items["train"] if item.speaker == speaker]
        items.sort(key=lambda item: (item.audio_hash, item.start))
        seconds = np.cumsum([item.frames for item in items]) * self._corpus.spectrum.clock.period
        return items[: int(np.searchsorted(seconds, CENTROID_SECONDS)) + 1]
