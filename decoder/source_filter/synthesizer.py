"""The source-filter decoder's last stage, which turns each frame's spectral envelope and voicing into samples."""

import torch
from torch import Tensor

from decoder.waveform.synthesizer import HarmonicPlusNoise, Postfilter
from util.audio.spectrum import Spectrum

_LEAST_NOISE = 1e-3  # as a share of the power
_SUNG_NOISE = 0.1  # as a share of a spoken vowel's noise
_TUNING_OCTAVES, _TUNING_LOSS = 0.25, 0.5  # the width of a formant at the F0, and its log gain below the first one's
_POSTFILTER_REACH = 0.025


class Synthesizer(HarmonicPlusNoise):
    """A causal synthesizer that divides one envelope between pulses and noise according to the voicing."""

    band_hz: Tensor
    periodic_share: Tensor

    def __init__(self, spectrum: Spectrum, noise_above_hz: float, postfilter: float) -> None:
        super().__init__(spectrum, causal=True)
        self.postfilter, self._strength = Postfilter(spectrum, _POSTFILTER_REACH), postfilter
        self.register_buffer("band_hz", spectrum.band_hz(), persistent=False)
        periodic_share = (1 - _LEAST_NOISE) / (1 + (self.band_hz / noise_above_hz) ** 4)
        self.register_buffer("periodic_share", periodic_share, persistent=False)

    def shares(self, voicing: Tensor) -> Tensor:
        """Return the pulses' share of each band's power (B, T, n_mels).

        `voicing` is the logit (B, T, 1) of being voiced, which one for each band's periodicity may follow.
        """
        share = voicing[..., :1].sigmoid() * self.periodic_share
        return share if voicing.size(2) == 1 else share * voicing[..., 1:].sigmoid()

    def forward(
        self, envelope: Tensor, voicing: Tensor, f0: Tensor, phonation: Tensor, noise: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Synthesise samples (B, T * hop), which lag the frames by one hop, and return the next block's state.

        `envelope` (B, T, n_mels) is a log RMS, `voicing` is as in `shares`, and `f0` (B, T) is in Hz. `phonation`
        (B, T) is 1 in the voiced frames of a song, -1 in a whisper and else 0. `noise` (B, T, hop) is normal.
        """
        # A network that has heard only speech takes long or high notes for breath, and a whisper for speech.
        is_sung, envelope = phonation[..., None] > 0, self.postfilter(envelope, self._strength)
        spoken = self.shares(voicing) * (phonation[..., None] >= 0)
        share = torch.where(is_sung, 1 - _SUNG_NOISE * (1 - self.periodic_share), spoken).clamp_min(1e-6)
        envelope = torch.where(is_sung, self._tune_first_formant(envelope, f0), envelope)
        return self.stream(f0, noise, envelope[:, None] + torch.stack([share, 1 - share], dim=1).log() / 2, state)

    def _tune_first_formant(self, envelope: Tensor, f0: Tensor) -> Tensor:
        """Raise the first formant to a note that lies above it, as singers do, since no harmonic would excite it."""
        octaves = torch.log2(self.band_hz / f0[..., None])
        highest_below = torch.where(octaves < 0, envelope, -torch.inf).amax(dim=2, keepdim=True)
        return envelope.maximum(highest_below - _TUNING_LOSS - (octaves / _TUNING_OCTAVES).square())
