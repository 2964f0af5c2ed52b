"""A trained voice as a file holds it, whether that is a checkpoint or an exported one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from torch import Tensor

from model.build import restore_model
from model.checkpoint import Checkpoint
from model.files.frames import find_frames
from model.files.tensors import TensorFile
from model.settings import ModelSettings
from model.vocoder.architecture import StoredVocoder
from model.vocoder.settings import vocoder_named
from model.voice import Statistics, Voice
from util.errors import TimbrelError


@dataclass(frozen=True, eq=False)
class StoredVoice:
    path: Path
    config: Mapping[str, Any] | None  # all of its run's settings; an exported file has only the model's
    settings: ModelSettings
    statistics: Statistics
    weights: Mapping[str, Tensor]  # the averaged ones
    recordings: Mapping[str, Tensor]  # a SplitRecord's digests
    steps: int
    minutes: float
    versions: Mapping[str, str]
    find_frames: Callable[[], TensorFile | None]
    vocoder: StoredVocoder | None = None  # inside the file

    @classmethod
    def of_checkpoint(cls, path: Path) -> "StoredVoice":
        checkpoint = Checkpoint.load(path)
        settings = checkpoint.model_settings().with_encoder_near(path)
        if settings.trainer_class.output == "text":
            raise TimbrelError(
                f"{path} is a recogniser, and no voice. Read speech with `timbrel transcribe`, or train a decoder on "
                "it with content.type=recognizer and content.name."
            )
        if settings.trainer_class.output == "content":
            raise TimbrelError(f"{path} is an encoder, and no voice. Train one on it: -c live content.name={path}")
        if not settings.trainer_class.converts:
            raise TimbrelError(f"{path} is a vocoder, and no voice. Give a decoder's run, and this with --vocoder.")
        return cls(
            path=path,
            config=checkpoint.config,
            settings=settings,
            statistics=checkpoint.model_statistics(),
            weights={**checkpoint.model, **checkpoint.ema},
            recordings=checkpoint.recordings,
            steps=checkpoint.iters,
            minutes=checkpoint.training["position"]["seconds"] / 60,
            versions=checkpoint.versions,
            find_frames=partial(find_frames, path, checkpoint.run_id),
        )

    @cached_property
    def frames(self) -> TensorFile | None:
        """For retrieval. Nothing else fails with them."""
        return self.find_frames()

    def changed(self, sampling: Mapping[str, Any] | None, vocoder: str | None) -> "StoredVoice":
        """With other keys of `decoder_params.sampling`, and the vocoder of that name."""
        settings = self.settings.with_sampling(sampling or {})
        if vocoder is None:
            return replace(self, settings=settings)
        settings.check_takes_vocoder()
        return replace(self, settings=settings.model_copy(update={"vocoder": vocoder_named(vocoder)}), vocoder=None)

    def voice(self) -> Voice:
        """Ready to convert: on the CPU, in eval mode."""
        voice = restore_model(self.settings, self.statistics, self.weights, self.path.name)
        return replace(voice, own_vocoder=self.vocoder)
