"""The separator's trainer, which mixes the corpus's speech with music as it goes."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import AfterValidator
from torch import Tensor, nn

from dataset.layouts.folders import audio_files
from decoder.base import Setup, Step, Trainer
from decoder.layers.masking import masked, sample_mask
from model.separator.network import BINS, HOP, SeparatorNetwork, SeparatorSizes, spectrogram
from util.audio import rooms
from util.audio.core import RATE, SPEECH_LEVEL, Audio, to_16k
from util.audio.reader import read_audio
from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.config.settings import Settings
from util.errors import TimbrelError
from util.files import absolute_path
from util.seeds import derive_seed

_MUSIC_DB, _NOISE_DB, _LOUD_NOISE_DB = (0.0, 24.0), (15.0, 50.0), (5.0, 35.0)  # below the voice
_GAIN_DB = (-10.0, 6.0)
# Shares of the items. Drawn-out speech stands for the held vowels of a hesitation or a laugh.
_REVERBERANT, _DRAWN_OUT, _HIGH, _NARROWBAND = 0.35, 0.08, 0.1, 0.12
_NO_MUSIC, _TWO_PIECES, _RECORDED_NOISE = 0.25, 0.15, 0.5
_COMPRESSION = 0.4  # of a bin's power in its weight: weak consonants carry the words too

_Folder = Annotated[str, AfterValidator(absolute_path)] | None


class SeparatorSettings(Settings):
    network: SeparatorSizes = SeparatorSizes()
    music: _Folder = None  # both are held in memory
    noise: _Folder = None


class SeparatorTrainer(Trainer):
    """Learns the music's share of each bin's power. The voice's reverberation counts as voice, and noise as music."""

    settings_class = SeparatorSettings
    features = frozenset({"wave"})
    loss_weights = {"generator": {"mask": 1.0, "detection": 0.03}}
    output = "mask"
    converts = False

    def __init__(self, settings: SeparatorSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.network = settings, SeparatorNetwork(settings.network)
        self._sounds = dict[str, np.ndarray]()

    @classmethod
    def check(cls, settings: SeparatorSettings, spectrum: Spectrum) -> None:
        if (spectrum.sample_rate, spectrum.hop_length) != (RATE, HOP):
            raise TimbrelError(f"Bad setting spectrum: a separator takes sample_rate {RATE} and hop_length {HOP}.")

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        voice, rest, has_music = self._parts(batch)
        logits, detected = self.network(masked((voice + rest).abs().square(), batch.mask))
        total = voice.abs().square() + (wanted := rest.abs().square()) + 1e-12
        cross_entropy = partial(nn.functional.binary_cross_entropy_with_logits, reduction="none")
        errors = cross_entropy(logits.float(), wanted / total) * total**_COMPRESSION
        misses = cross_entropy(detected.float(), has_music[:, None].expand_as(detected))
        return {"mask": masked(errors, batch.mask).sum() / BINS, "detection": masked(misses, batch.mask[..., 0]).sum()}

    def synthesize(self, batch: Batch) -> Tensor:
        voice, rest, _ = self._parts(batch)
        return self.network((voice + rest).abs().square())[0].sigmoid()

    def _parts(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Draw the complex spectrograms (B, T, BINS) of the voice and of the rest, and whether (B,) that has music."""
        waves = masked(batch.wave, sample_mask(batch.mask, HOP)).cpu().numpy()
        randoms = [np.random.default_rng(derive_seed(seed, "mixture")) for seed in batch.seeds]
        has_music = [self.settings.music is not None and one.random() > _NO_MUSIC for one in randoms]
        parts = torch.stack(list(map(self._drawn, waves, has_music, randoms)), dim=1).to(batch.wave.device)
        return parts[0], parts[1], batch.wave.new_tensor(has_music)

    def _drawn(self, speech: np.ndarray, has_music: bool, random: np.random.Generator) -> Tensor:
        def below(bounds: tuple[float, float]) -> float:
            return SPEECH_LEVEL * 10 ** (-random.uniform(*bounds) / 20)

        length, frames = len(speech), len(speech) // HOP
        speed = random.uniform(1.2, 1.9) if random.random() < _HIGH else 2 ** random.uniform(-0.25, 0.25)
        voice = Audio(np.resize(Audio(speech, round(RATE * speed / 100) * 100).at_rate(RATE), length), RATE)
        if random.random() < (_REVERBERANT if has_music else 0.5):
            voice = rooms.reverberate(voice, rooms.random_room(RATE * int(random.integers(1, 3)), random))
        is_recorded = self.settings.noise is not None and random.random() < _RECORDED_NOISE
        noise = self._piece("noise", length, random) if is_recorded else rooms.random_noise(voice, 0, random)
        rest = noise * below(_NOISE_DB if has_music or random.random() < 0.3 else _LOUD_NOISE_DB)
        if has_music:
            pieces = [self._piece("music", length, random) for _ in range(1 + (random.random() < _TWO_PIECES))]
            rest = rest + np.sum(pieces, axis=0) * below(_MUSIC_DB)
        parts = spectrogram(torch.tensor(np.stack([voice.samples, rest]), dtype=torch.float32))[:, :frames]
        if random.random() < _DRAWN_OUT:
            parts[0] = parts[0, (torch.arange(frames) / random.uniform(1.5, 4)).long()]
        octaves = np.log2(np.arange(BINS).clip(6) / 6)
        gains = 10 ** (np.stack([np.interp(octaves, range(8), random.normal(0, 3, 8)) for _ in parts]) / 20)
        if random.random() < _NARROWBAND:
            gains /= 1 + (np.arange(BINS) / BINS / random.uniform(0.42, 0.9)) ** 40
        return parts * torch.tensor(gains * 10 ** (random.uniform(*_GAIN_DB) / 20), dtype=torch.float32)[:, None]

    def _piece(self, kind: str, length: int, random: np.random.Generator) -> np.ndarray:
        """Draw samples (N,) of music or noise at another speed, with a power of about 1."""
        if kind not in self._sounds:
            if not (paths := sorted(audio_files(folder := Path(getattr(self.settings, kind))))):
                raise TimbrelError(f"Bad setting decoder_params.{kind}: there is no audio in {folder}.")
            self._sounds[kind] = np.concatenate([to_16k(read_audio(path)).astype(np.float16) for path in paths])
        sounds, rate = self._sounds[kind], round(RATE * 2 ** random.uniform(-0.2, 0.6) / 100) * 100
        places = random.integers(len(sounds)) + np.arange(length * rate // RATE + 1)
        piece = Audio(sounds.take(places, mode="wrap").astype(np.float32), rate).at_rate(RATE)
        return np.resize(piece, length) / (piece.std() + SPEECH_LEVEL / 20)
