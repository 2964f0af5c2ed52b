"""The metrics of one utterance that need an evaluation model. Reports and validation both use them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from timbrel.evaluation.models import EvaluationModels
from util.audio.core import Audio
from util.error_rates import character_errors, word_errors


@dataclass
class Scores:
    """One system's result for one pair. A metric that does not apply is absent."""

    pair: int
    values: dict[str, float] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)  # a value's weight in a mean, such as its words; else 1
    impostors: list[float] = field(default_factory=list)  # cosines to every speaker but the target
    expected: str | None = None
    has_transcript: bool = False  # if not, `expected` is the ASR hypothesis for the source
    reading: str | None = None  # the ASR hypothesis

    def add_ratio(self, key: str, amount: float, total: float) -> None:
        if total > 0:
            self.values[key], self.weights[key] = amount / total, total

    def add_text(self, expected: str, hypothesis: str) -> None:
        """Add the WER and CER of two normalised texts."""
        self.expected, self.reading = expected, hypothesis
        if expected:
            self.add_ratio("wer", *word_errors(expected, hypothesis))
            self.add_ratio("cer", *character_errors(expected, hypothesis))

    def add_audio(
        self, audio: Audio, models: EvaluationModels, centroids: Mapping[str, np.ndarray], target: str, source: str
    ) -> None:
        """Add the predicted MOS, and the metrics that compare the speaker embedding with the speakers' `centroids`."""
        if models.speaker is not None:
            embedding = models.speaker.embed(audio)
            cosines = {speaker: float(embedding @ centroid) for speaker, centroid in centroids.items()}
            if source in cosines:
                self.values["leakage"] = cosines[source]
            if target in cosines:
                self.values["similarity"] = cosines.pop(target)
                self.impostors = list(cosines.values())
                if cosines:
                    self.values["identification"] = float(self.values["similarity"] > max(self.impostors))
        if models.naturalness is not None:
            self.values["naturalness"] = models.naturalness.rate(audio)


def pooled(utterances: Sequence[Scores], key: str) -> float:
    """Return a metric's weighted mean, or NaN. It is rounded, so that equal counts of errors give equal rates."""
    found = [one for one in utterances if key in one.values]
    values, weights = [one.values[key] for one in found], [one.weights.get(key, 1) for one in found]
    return round(fmean(values, weights), 12) if found else np.nan
