"""What the decoders that predict filters share. Their losses are taken at the frame rate, and render no output."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from decoder.base import Setup, Trainer
from decoder.layers.masking import blend_neighbours, frame_l1, hold_last, masked, sample_mask
from decoder.source_filter.synthesizer import Synthesizer
from decoder.waveform.excitation import pulse_train
from util.audio.spectrum import Spectrogram
from util.batch import Batch

_SMOOTHING_HZ = 100.0  # as a deviation: enough to blur the harmonics of a speaking voice
_LOWEST_HZ, _OCTAVES, _COMBS_AN_OCTAVE = 40.0, 6, 72
_SPREAD = 0.4  # the share of a frame's power that ends up in the two beside it
_WHISPER_SECONDS, _VOICED_IN_A_WHISPER = 0.3, 0.05  # on both sides; a share of those frames
_FLOOR = 1e-12  # of power


class FilterTrainer(Trainer):
    """A decoder whose network gives each frame's spectral envelope and voicing to a `Synthesizer`."""

    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"mel": 0.5, "envelope": 1.0, "voicing": 0.1}}
    output = "wave"
    takes_discrete_inputs = False

    mel_of_noise: Tensor
    smoothing: Tensor

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.speaker, self.spectrum, spectrum = setup.speaker_encoder, setup.spectrum, setup.spectrum
        centres = spectrum.band_hz()
        distance = (centres[:, None] - centres) / _SMOOTHING_HZ
        weights = torch.exp(-distance.square() / 2) * (distance.abs() < 2.5)
        self.register_buffer("mel_of_noise", spectrum.mel_of_noise().log(), persistent=False)
        self.register_buffer("smoothing", weights / weights.sum(dim=0), persistent=False)

    @property
    @abstractmethod
    def synthesizer(self) -> Synthesizer: ...

    @abstractmethod
    def controls(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the log RMS envelope (B, T, n_mels) and the voicing logits from which to synthesise a whole batch."""

    @property
    def sharpening(self) -> float | None:
        """How much steeper the envelope's changes are made. None reads no later frame, just as a stream does."""
        return None

    def filter_losses(self, batch: Batch, envelope: Tensor, voicing: Tensor) -> dict[str, Tensor]:
        with torch.autocast(envelope.device.type, enabled=False):
            real, share = self.real_power(batch), self.synthesizer.shares(voicing)
            power = (2 * envelope).exp() * (share * self.comb(batch) + 1 - share)
            # The windows of synthesis and analysis spread each frame over its neighbours, which training undoes.
            predicted, voiced = blend_neighbours(power, batch.mask, _SPREAD), masked(batch.voiced, batch.mask[..., 0])
            wrong = nn.functional.binary_cross_entropy_with_logits(voicing[..., 0], voiced, reduction="none")
            return {
                "mel": _log_distance(predicted, real, batch.mask),
                "envelope": _log_distance(predicted @ self.smoothing, real @ self.smoothing, batch.mask),
                "voicing": masked(wrong, batch.mask[..., 0]).sum(),
            }

    def synthesize(self, batch: Batch) -> Tensor:
        envelope, voicing = self.controls(batch)
        synthesizer, frames = self.synthesizer, batch.mask.size(1) + 1  # one more, for the synthesizer's lag
        with torch.autocast(envelope.device.type, enabled=False):
            if self.sharpening is not None:
                envelope = blend_neighbours(envelope, batch.mask, -self.sharpening / 2)
            envelope, voicing, f0 = (
                hold_last(one, batch.mask, frames) for one in (envelope, voicing, batch.pitch[..., None])
            )
            if self.sharpening is not None:  # a hop glides to its frame's F0, which is on time only for the next's
                f0 = torch.cat([f0[:, 1:], f0[:, -1:]], dim=1)
            phonation = hold_last(self._phonation(batch)[..., None], batch.mask, frames)[..., 0]
            noise = nn.functional.pad(batch.noise(synthesizer.hop, "source"), (0, 0, 0, 1))
            wave, _ = synthesizer(envelope, voicing, f0[..., 0], phonation, noise, synthesizer.initial_state(len(f0)))
        return masked(wave[:, synthesizer.hop :], sample_mask(batch.mask, synthesizer.hop))

    def _phonation(self, batch: Batch) -> Tensor:
        """Return (B, T) with 1 in the voiced frames of a song, and -1 where hardly a frame nearby has an F0."""
        voiced, reach = masked(batch.voiced, batch.mask[..., 0]), round(_WHISPER_SECONDS / self.spectrum.clock.period)
        is_whispered = nn.functional.avg_pool1d(voiced, 2 * reach + 1, 1, reach) < _VOICED_IN_A_WHISPER
        return voiced * (batch.sung if batch.sung.numel() else 0) - is_whispered.float()

    def real_power(self, batch: Batch) -> Tensor:
        """Return the power (B, T, n_mels) of the batch's speech, relative to white noise."""
        return (2 * (masked(batch.mel, batch.mask) - self.mel_of_noise)).exp()

    def comb(self, batch: Batch) -> Tensor:
        """Return the power (B, T, n_mels) of unfiltered pulses at the batch's F0, relative to white noise."""
        octaves = torch.log2(masked(batch.pitch - _LOWEST_HZ, batch.mask[..., 0]) / _LOWEST_HZ + 1)
        self._combs = self._combs.to(octaves.device)  # once, since a copy waits for the GPU
        return self._combs[(octaves * _COMBS_AN_OCTAVE).round().long().clamp(0, len(self._combs) - 1)]

    @cached_property
    def _combs(self) -> Tensor:
        """The power in each mel band (F0s, n_mels) of the unfiltered pulses, relative to white noise."""
        spectrum, steps = self.spectrum, torch.arange(_OCTAVES * _COMBS_AN_OCTAVE + 1)
        f0 = _LOWEST_HZ * 2 ** (steps[:, None] / _COMBS_AN_OCTAVE)
        turns = f0 * torch.arange(3 * spectrum.n_fft) / spectrum.sample_rate
        log_mel = Spectrogram(spectrum).log_mel(
            pulse_train(f0, 2 * math.pi * (turns - turns.round()), spectrum.sample_rate)
        )
        third = log_mel.size(1) // 3
        power = (2 * (log_mel[:, third : 2 * third + 1] - spectrum.mel_of_noise().log())).exp().mean(dim=1)
        # With those of its neighbours, since a tracked F0 is a little off.
        return torch.stack([power[(steps + step).clamp(0, len(steps) - 1)] for step in (-1, 0, 1)]).mean(dim=0)


def _log_distance(power: Tensor, real: Tensor, mask: Tensor) -> Tensor:
    return frame_l1((power + _FLOOR).log(), (real + _FLOOR).log(), mask) / 2
