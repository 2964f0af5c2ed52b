"""Converting validation items with the weights of the moment, by the pipeline that `Converter` uses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from dataset.batching import Example, collate
from dataset.corpus import Corpus, Item
from model.files.tensors import TensorFile
from model.voice import Voice
from timbrel.conversion.analysis.dumps import build_extractor
from timbrel.conversion.analysis.features import FeatureExtractor, FrameFeatures
from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.analysis.sources import Source
from timbrel.conversion.models.trained import TrainedModel
from timbrel.conversion.pipeline import Pipeline
from timbrel.training.config.settings import RunSettings
from util.audio.core import Audio

FindFrames = Callable[[], TensorFile | None]  # opens the run's frames for retrieval


class ValidationConverter:
    """Gives the audio that `Converter` would, with default options, from a checkpoint of the same weights.

    Each source is analysed and encoded once in a run, so later validations pay only for synthesis.
    """

    def __init__(self, settings: RunSettings, corpus: Corpus, find_frames: FindFrames) -> None:
        self._settings, self._corpus, self._find_frames = settings, corpus, find_frames
        self._sources: dict[Item, Source] = {}
        self._analyses: dict[Source, SourceAnalysis] = {}
        self._model_at: tuple[int, TrainedModel] | None = None

    def convert(self, voice: Voice, steps: int, item: Item, target: int) -> tuple[Audio, list[FrameFeatures]]:
        """Convert an item to the speaker of index `target`. Also return the decoder's input for each chunk."""
        if self._model_at is None or self._model_at[0] != steps:  # its residual correction depends on the weights
            self._model_at = steps, TrainedModel(voice, self._extractor, self._find_frames, Path("the run"))
        synthesizer, inputs = self._model_at[1].as_speakers(self._corpus.speakers[target], retrieval=None), []

        def synthesize(features: FrameFeatures) -> np.ndarray:
            inputs.append(features)
            return synthesizer.synthesize(features)

        if item not in self._sources:
            example = self._corpus.example(item, ["content", "prosody", "mel", "wave"], seed=0)
            audio = self._audio_of(example, voice)
            self._sources[item] = self._extractor.open_example(audio, example, self._corpus.content_clock)
        pipeline = Pipeline({"": replace(synthesizer, synthesize=synthesize)}, analyses=self._analyses)
        return Audio(*pipeline.to_array(self._sources[item])), inputs

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        """The run's extractor. It encodes each source only once, so it stays on the CPU to spare the GPU's memory."""
        config = self._settings.model_dump(mode="json")
        return build_extractor(self._settings, config, self._corpus.content_dim, torch.device("cpu"))

    def _audio_of(self, example: Example, voice: Voice) -> Audio:
        """Read an example's audio. For an EasyVC dump without any, the vocoded mel spectrogram stands in."""
        batch = collate([example], self._corpus.spectrum, self._corpus.content_clock)
        wave = batch.wave[0] if "wave" in example.features else voice.vocoder(batch.mel[0].to(voice.device))
        return Audio(wave.numpy(), self._corpus.spectrum.sample_rate)
