"""A decoder with all that it needs to synthesise speech, built from its settings and its training statistics."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor

from decoder.base import Setup, Trainer
from model.files.budget import SizeBudget
from model.settings import ModelSettings
from model.speaker.table import SpeakerTable, TableSettings
from model.speaker.vectors import FixedVectors
from model.vocoder.architecture import StoredVocoder
from model.vocoder.base import F0, Vocoder
from model.vocoder.neural import NeuralSettings, NeuralVocoder
from util.audio.pitch import PitchRange
from util.audio.spectrum import Spectrogram
from util.batch import Batch
from util.config.settings import Settings
from util.errors import TimbrelError, is_out_of_memory, name_choices
from util.text import nfc

_EMPTY_LEVEL = 3e-5  # as the RMS of white noise: little more than the rounding to 16 bits


class Statistics(Settings):
    """What was measured on the training set, and is needed to build the model."""

    speakers: tuple[str, ...]
    pitch_ranges: tuple[PitchRange | None, ...]  # one a speaker
    content_dim: int
    mel_mean: tuple[float, ...]
    mel_deviation: tuple[float, ...]
    inherited: tuple[str, ...] = ()  # the last of `speakers`: from the model that was fine-tuned, and not in the set
    speaker_vectors: tuple[tuple[float, ...], ...] = ()  # one a speaker, where they are given and not learnt
    units: tuple[tuple[float, ...], ...] = ()  # the centres to which content is rounded, if it is
    alphabet: str = ""  # of a recogniser
    content_mean: tuple[float, ...] = ()  # of each channel, where the encoder's are raw
    content_deviation: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.speakers)
        if not count or len(self.pitch_ranges) != count or len(self.speaker_vectors) not in (0, count):
            raise ValueError("each speaker needs a pitch range, and all or none a vector.")
        if len(set(map(len, self.speaker_vectors))) > 1 or set(map(len, self.units)) - {self.content_dim}:
            raise ValueError("its vectors differ in length.")
        if len(self.content_mean) not in (0, self.content_dim) or len(self.content_deviation) != len(self.content_mean):
            raise ValueError("its content statistics do not fit the content.")
        return self

    @property
    def own_speakers(self) -> tuple[str, ...]:
        return self.speakers[: len(self.speakers) - len(self.inherited)]

    def of_content(self) -> tuple[Tensor, Tensor] | None:
        return (torch.tensor(self.content_mean), torch.tensor(self.content_deviation)) if self.content_mean else None

    def with_speakers_of(self, other: "Statistics") -> "Statistics":
        """Append the speakers of a fine-tuned model that this training set lacks, as inherited ones."""
        ranges = dict(zip(other.speakers, other.pitch_ranges, strict=True))
        vectors = dict(zip(other.speakers, other.speaker_vectors, strict=False)) if self.speaker_vectors else {}
        more = tuple(name for name in other.speakers if name not in self.speakers)
        return self.model_copy(
            update={
                "speakers": self.speakers + more,
                "pitch_ranges": self.pitch_ranges + tuple(ranges[name] for name in more),
                "speaker_vectors": self.speaker_vectors + tuple(vectors[name] for name in more if name in vectors),
                "inherited": self.inherited + more,
            }
        )


@dataclass(frozen=True)
class Voice:
    """A trainer with its settings, its statistics and its vocoder."""

    settings: ModelSettings
    statistics: Statistics
    trainer: Trainer
    own_vocoder: StoredVocoder | None = None  # that of an exported file, in place of the settings'

    @cached_property
    def stored_vocoder(self) -> StoredVocoder | None:
        named = self.settings.vocoder
        return self.own_vocoder or (named.open() if isinstance(named, NeuralSettings) else None)

    @cached_property
    def vocoder(self) -> Vocoder:
        """The vocoder, which is loaded on first use onto the trainer's device at that time."""
        return self.vocoder_on(self.device)

    def vocoder_on(self, device: torch.device) -> Vocoder:
        if self.stored_vocoder is None:
            return self.settings.vocoder.build(self.settings.spectrum, device)
        return NeuralVocoder(self.stored_vocoder, self.settings.spectrum, device)

    @cached_property
    def top_hz(self) -> float:
        """The highest frequency at which the training speech had sound."""
        spectrum, hz = self.settings.spectrum, np.linspace(0, self.settings.spectrum.top_hz, 97)
        levels = np.exp(self.statistics.mel_mean) / spectrum.mel_of_noise().numpy()
        last = np.flatnonzero(levels > _EMPTY_LEVEL).max(initial=0)
        return float(hz[spectrum.band_at(hz) <= last + 1.5].max())

    @property
    def rate(self) -> int:
        """The sample rate of converted files, in Hz."""
        return self.trainer.output_rate(self.settings.spectrum.sample_rate, self.top_hz)

    def inference_weights(self) -> dict[str, Tensor]:
        """Return the state dict without the modules that only training needs, such as discriminators."""
        unused = {module for phase in self.trainer.phases().values() if not phase.averaged for module in phase.modules}
        prefixes = tuple(f"{name}." for name, module in self.trainer.named_modules() if module in unused)
        return {name: weight for name, weight in self.trainer.state_dict().items() if not name.startswith(prefixes)}

    @torch.no_grad()
    def blended(self, shares: Mapping[int, float]) -> np.ndarray:
        """Return the weighted mean (dim,) of the embeddings of the speakers with these indices."""
        table = next(one for one in self.trainer.modules() if isinstance(one, SpeakerTable | FixedVectors))
        vectors = table(torch.tensor(list(shares), device=self.device)).cpu().numpy()
        return np.average(vectors, axis=0, weights=list(shares.values()))

    @property
    def device(self) -> torch.device:
        return next(self.trainer.parameters()).device

    def speaker_index(self, name: str | None) -> int:
        """Find a speaker by name. A voice with one speaker needs no name."""
        speakers = self.statistics.speakers
        if name is None and len(speakers) == 1:
            return 0
        name = name if name is None or name in speakers else nfc(name)
        if name not in speakers:
            if name is None:
                remedy = f"Name the target with --speaker. {name_choices('', speakers)}"
                raise TimbrelError(f"This voice has {len(speakers)} speakers.", remedy, key="speaker")
            raise TimbrelError(f"This voice has no speaker '{name}'.", name_choices(name, speakers))
        return speakers.index(name)

    def to_mel(self, output: Tensor) -> Tensor:
        """Turn the output of `Trainer.synthesize` into log-mel (B, T, n_mels)."""
        if self.trainer.output == "mel":
            return output.float()
        return Spectrogram(self.settings.spectrum).to(output.device).log_mel(output)

    def to_wave(self, output: Tensor, batch: Batch | None) -> np.ndarray:
        """Turn the output for a batch of one into samples (T * hop_length,). Free timing has no `batch`."""
        if self.trainer.output == "wave":
            return output[0].float().cpu().numpy()
        if batch is None or "pitch" not in self.settings.prosody_inputs:
            return self.vocoder(output[0]).numpy()
        return self.vocoder(output[0], F0(batch.pitch[0], batch.voiced[0])).numpy()

    def speak(self, batch: Batch, freely: bool = False) -> np.ndarray:
        """Synthesise a batch of one item, and return its samples (T * hop_length,)."""
        return self.to_wave(self.synthesize(batch, freely), None if freely else batch)

    @torch.no_grad()
    def synthesize(self, batch: Batch, freely: bool = False) -> Tensor:
        return (self.trainer.synthesize_freely if freely else self.trainer.synthesize)(batch.to(self.device))


def build_model(settings: ModelSettings, statistics: Statistics) -> Voice:
    """Build a model with fresh weights, on the CPU."""
    speakers = (
        SpeakerTable(settings.speaker, statistics.speakers)
        if isinstance(settings.speaker, TableSettings)
        else FixedVectors(statistics.speaker_vectors)
    )
    setup = Setup(
        spectrum=settings.spectrum,
        content_dim=statistics.content_dim,
        speaker_encoder=speakers,
        speaker_dim=speakers.vectors.size(1),
        mel_mean=torch.tensor(statistics.mel_mean),
        mel_deviation=torch.tensor(statistics.mel_deviation),
        prosody_inputs=settings.prosody_inputs,
        prosody_bins=settings.prosody_bins,
        units=torch.tensor(statistics.units) if statistics.units else None,
        alphabet=statistics.alphabet,
        content_statistics=statistics.of_content(),
    )
    trainer = settings.trainer_class(settings.decoder_settings(), setup)
    return Voice(settings, statistics, trainer)


def restore_model(settings: ModelSettings, statistics: Statistics, weights: Mapping[str, Tensor], name: str) -> Voice:
    """Build a model in eval mode with the weights of the file `name`, which may lack those only for training."""
    try:
        with SizeBudget(weights, name):
            voice = build_model(settings, statistics)
    except Exception as error:
        if is_out_of_memory(error):
            raise TimbrelError(f"The model in {name} is too large for this machine, or the file is damaged.") from error
        raise
    fresh, needed = voice.trainer.state_dict(), voice.inference_weights()
    try:
        voice.trainer.load_state_dict({**{key: fresh[key] for key in fresh.keys() - needed.keys()}, **weights})
    except RuntimeError as error:
        raise TimbrelError(
            f"The weights in {name} do not fit the {settings.trainer} that is installed here. {error}",
            "Install the version of its package that trained them.",
        ) from error
    voice.trainer.eval()
    return voice
