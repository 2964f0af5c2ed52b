"""Detecting and separating music with a trained separator, at any sample rate."""

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from model.separator.network import BINS, FFT, HOP, SeparatorNetwork, spectrogram
from model.separator.trainer import SeparatorTrainer
from model.stored import StoredModel
from util.audio.core import RATE, Audio, to_16k
from util.errors import TimbrelError

# Added to the logits. A bin in doubt is left out of the music, so that no voice leaks, and stays in the voice.
_MUSIC_BIAS, _VOICE_BIAS = -0.5, -1.0
_TOP_BINS = slice(BINS * 5 // 8, BINS * 15 // 16)  # from 5 to 7.5 kHz, which decide for all that is higher


class MaskingSeparator:
    """Applies the masks of a separator's base, which has learnt speech and no singing."""

    def __init__(self, name: str, device: torch.device) -> None:
        stored = StoredModel.of_base(name)
        if not isinstance(trainer := stored.voice().trainer, SeparatorTrainer):
            raise TimbrelError(f"{name} is no separator.", "Give demucs, or a base of configs/separator.yaml.")
        self._network: SeparatorNetwork = trainer.network.to(device)
        self._device = device

    @torch.inference_mode()
    def music_probability(self, audio: Audio) -> float:
        return float(self._network(self._power(audio))[1].sigmoid().mean())

    @torch.inference_mode()
    def __call__(self, dialogue: Audio, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the voice (N,) in `dialogue`, and the music (N, C) in the `channels` (N, C) that it was mixed from."""
        power, hop = self._power(dialogue), next_fast_len(round(HOP * dialogue.rate / RATE), real=True)
        size, logits = hop * FFT // HOP, self._network(power)[0][0].cpu()
        waves, window = torch.from_numpy(np.vstack([dialogue.samples, channels.T])), torch.hann_window(size)
        spectra = torch.stft(waves, size, hop, window=window, pad_mode="constant", return_complex=True)
        top = power[0, :, _TOP_BINS].cpu() + 1e-12
        higher = ((logits[:, _TOP_BINS].sigmoid() * top).sum(dim=1) / top.sum(dim=1)).logit(1e-6)
        known = torch.cat([logits[:, : _TOP_BINS.stop], higher[:, None]], dim=1)
        frames = torch.arange(spectra.size(2)) * (hop * RATE / dialogue.rate / HOP)
        bins = torch.arange(spectra.size(1)) * (dialogue.rate / size * FFT / RATE)
        places = torch.cartesian_prod(bins / (known.size(1) - 1), frames / max(len(known) - 1, 1))
        logits = nn.functional.grid_sample(
            known[None, None], 2 * places[None, None] - 1, padding_mode="border", align_corners=True
        ).reshape(spectra.shape[1:])
        spectra[0] *= 1 - (logits + _VOICE_BIAS).sigmoid()
        spectra[1:] *= (logits + _MUSIC_BIAS).sigmoid()
        stems = torch.istft(spectra, size, hop, window=window, length=waves.size(1)).numpy()
        return stems[0], stems[1:].T

    def _power(self, audio: Audio) -> Tensor:
        return spectrogram(torch.from_numpy(to_16k(audio))[None].to(self._device)).abs().square()
