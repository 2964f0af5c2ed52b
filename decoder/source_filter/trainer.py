"""The source-filter decoder's losses, which are taken at the frame rate: training renders no output."""

import math
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from decoder.base import Block, Setup, Step, Trainer
from decoder.layers.masking import blend_neighbours, frame_l1, hold_last, masked, sample_mask
from decoder.source_filter.network import SourceFilter
from decoder.source_filter.settings import SourceFilterSettings
from decoder.waveform.excitation import pulse_train
from util.audio.spectrum import Spectrogram
from util.batch import Batch

_SMOOTHING_HZ = 100.0  # as a deviation: enough to blur the harmonics of a speaking voice
_LOWEST_HZ, _OCTAVES, _COMBS_AN_OCTAVE = 40.0, 6, 72
_SPREAD = 0.4  # the share of a frame's power that ends up in the two beside it
_FLOOR = 1e-12  # of power
_USUAL_RATES = (16000, 24000)
_TOP_SLACK = 1.1  # the top band of a mel spectrogram is wide


class SourceFilterTrainer(Trainer):
    settings_class = SourceFilterSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"mel": 0.5, "envelope": 1.0, "voicing": 0.1}}
    output = "wave"
    takes_discrete_inputs = False

    mel_of_noise: Tensor
    smoothing: Tensor

    def __init__(self, settings: SourceFilterSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self._spectrum, spectrum = settings, setup.spectrum, setup.spectrum
        self.speaker, self.network = setup.speaker_encoder, SourceFilter(settings, setup)
        centres = spectrum.band_hz()
        distance = (centres[:, None] - centres) / _SMOOTHING_HZ
        weights = torch.exp(-distance.square() / 2) * (distance.abs() < 2.5)
        self.register_buffer("mel_of_noise", spectrum.mel_of_noise().log(), persistent=False)
        self.register_buffer("smoothing", weights / weights.sum(dim=0), persistent=False)

    def load_base(self, weights: Mapping[str, Tensor], settings: SourceFilterSettings) -> None:
        """Keep the mean envelope of this run's own recordings, and fit the base's kernels to this causality."""
        super().load_base({**weights, "network.mean_envelope": self.network.mean_envelope}, settings)
        if settings.causal != self.settings.causal:
            self.network.shift_kernels()

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        envelope, voicing = self._controls(batch)
        with torch.autocast(envelope.device.type, enabled=False):
            real = (2 * (masked(batch.mel, batch.mask) - self.mel_of_noise)).exp()
            predicted, voiced = (
                self._expected_power(batch, envelope, voicing),
                masked(batch.voiced[..., None], batch.mask),
            )
            wrong = nn.functional.binary_cross_entropy_with_logits(voicing, voiced, reduction="none")
            return {
                "mel": _log_distance(predicted, real, batch.mask),
                "envelope": _log_distance(predicted @ self.smoothing, real @ self.smoothing, batch.mask),
                "voicing": masked(wrong, batch.mask).sum(),
            }

    def synthesize(self, batch: Batch) -> Tensor:
        envelope, voicing = self._controls(batch)
        synthesizer, frames = self.network.synthesizer, batch.mask.size(1) + 1  # one more, for the synthesizer's lag
        with torch.autocast(envelope.device.type, enabled=False):
            envelope = self.network.sharpened(envelope, batch.mask)
            envelope, voicing, f0 = (
                hold_last(one, batch.mask, frames) for one in (envelope, voicing, batch.pitch[..., None])
            )
            if not self.settings.causal:  # a hop glides to its frame's F0, which is on time only for the next frame's
                f0 = torch.cat([f0[:, 1:], f0[:, -1:]], dim=1)
            sung = batch.voiced * (batch.sung if batch.sung.numel() else 0)
            sung = hold_last(sung[..., None], batch.mask, frames)[..., 0]
            noise = nn.functional.pad(batch.noise(synthesizer.hop, "source"), (0, 0, 0, 1))
            wave, _ = synthesizer(envelope, voicing, f0[..., 0], sung, noise, synthesizer.initial_state(len(f0)))
        return masked(wave[:, synthesizer.hop :], sample_mask(batch.mask, synthesizer.hop))

    def output_rate(self, rate: int, top_hz: float) -> int:
        """Choose the lowest usual rate that holds all that the training speech had."""
        return min([rate, *(usual for usual in _USUAL_RATES if top_hz <= _TOP_SLACK * usual / 2)])

    @classmethod
    def can_stream(cls, settings: SourceFilterSettings) -> bool:
        return settings.causal

    def initial_state(self) -> list[Tensor]:
        return [*self.network.initial_histories(1), *self.network.synthesizer.initial_state(1)]

    def stream(self, block: Block, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        network, f0, layers = self.network, block.pitch, self.settings.layers
        zeros, mask = torch.zeros_like(f0), torch.ones_like(f0, dtype=torch.bool)[..., None]
        inputs = block.content, block.content_position, f0, zeros, block.speaker
        envelope, voicing, histories = network(*inputs, mask, state[:layers])
        wave, rest = network.synthesizer(envelope, voicing, f0, zeros, block.noise, state[layers:])
        return wave, [*histories, *rest]

    def _controls(self, batch: Batch) -> tuple[Tensor, Tensor]:
        network, content = self.network, masked(batch.content, batch.content_mask)
        inputs = content, batch.content_position, batch.pitch, batch.energy, self.speaker(batch.speaker)
        envelope, voicing, _ = network(*inputs, batch.mask, network.initial_histories(len(batch.lengths)))
        return envelope, voicing

    def _expected_power(self, batch: Batch, envelope: Tensor, voicing: Tensor) -> Tensor:
        """Return the mean power (B, T, n_mels) that the output would have, relative to white noise."""
        octaves = torch.log2(masked(batch.pitch - _LOWEST_HZ, batch.mask[..., 0]) / _LOWEST_HZ + 1)
        self._combs = self._combs.to(envelope.device)  # once, since a copy waits for the GPU
        comb = self._combs[(octaves * _COMBS_AN_OCTAVE).round().long().clamp(0, len(self._combs) - 1)]
        share = self.network.synthesizer.shares(voicing)
        # The windows of synthesis and analysis spread each frame over its neighbours. The network learns to undo that.
        return blend_neighbours((2 * envelope).exp() * (share * comb + 1 - share), batch.mask, _SPREAD)

    @cached_property
    def _combs(self) -> Tensor:
        """The power in each mel band (F0s, n_mels) of the unfiltered pulses, relative to white noise."""
        spectrum, steps = self._spectrum, torch.arange(_OCTAVES * _COMBS_AN_OCTAVE + 1)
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
