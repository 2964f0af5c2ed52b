"""A trainer with its optimisers and made-up batches, for timing steps without a corpus."""

import time
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from dataset.batching import Example, collate
from model import build_model
from model.voice import Statistics
from timbrel.training.config.settings import RunSettings
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import choose_hardware
from timbrel.training.progress import TrainingProgress
from timbrel.training.step import StepRunner
from util.audio.features import FrameClock
from util.batch import Batch

_LATE_STEP = 100_000  # every phase has started by then
_DEFAULT_CONTENT = FrameClock(0.02)


class Rig:
    def __init__(self, settings: RunSettings, content_dim: int = 768, clock: FrameClock = _DEFAULT_CONTENT) -> None:
        self._settings, self._content_dim, self._clock = settings, content_dim, clock
        self.hardware, bands = choose_hardware(settings), settings.spectrum.n_mels
        statistics = Statistics(
            speakers=("a",),
            pitch_ranges=(None,),
            content_dim=content_dim,
            mel_mean=(-5.0,) * bands,
            mel_deviation=(2.0,) * bands,
        )
        torch.manual_seed(0)
        self.device = self.hardware.current_device()
        self.trainer = build_model(settings, statistics).trainer.to(self.device)
        self._stepper = StepRunner(self.trainer, settings, self.hardware, Ranks())
        self._position = TrainingProgress(1, _LATE_STEP)

    def batch(self, lengths: Sequence[int]) -> Batch:
        """Noise with the scale of speech: zeros would be quicker to multiply."""
        spectrum, random, examples = self._settings.spectrum, np.random.default_rng(0), []
        for seed, frames in enumerate(lengths):
            content_frames = int(frames * spectrum.clock.period / self._clock.period) + 1
            features = {
                "content": random.normal(size=(content_frames, self._content_dim)),
                "prosody": random.uniform((100, 1, -5), (200, 1, -2), (frames, 3)),
                "mel": random.normal(-5, 2, (frames, spectrum.n_mels)),
                "wave": random.normal(0, 1600, frames * spectrum.hop_length),
            }
            examples.append(Example("noise", {key: features[key] for key in self.trainer.features}, 0, 0, frames, seed))
        batch = collate(examples, spectrum, self._clock)
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def seconds_of_steps(self, batches: Iterable[Batch]) -> list[float]:
        """Each from the copy to the device until the weights have changed."""
        seconds = []
        for batch in batches:
            began = time.perf_counter()
            result = self._stepper.step([batch.to(self.device)], self._position)
            result.timer.seconds()  # which waits for a GPU
            seconds.append(time.perf_counter() - began)
            if result.suspects:
                raise FloatingPointError(f"A step of {self._settings.trainer} was not finite.")
            self._position = self._position.after_step(0)
        return seconds
