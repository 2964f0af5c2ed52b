"""Pretraining the adaptive decoder on many speakers, and fitting it to new ones."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor, nn

from decoder.adaptive.network import AdaptiveFilter, Sums
from decoder.adaptive.projection import invariant_projection
from decoder.adaptive.settings import AdaptiveSettings
from decoder.base import Block, Setup, Step
from decoder.conditioning import align
from decoder.layers.masking import frame_l1, masked
from decoder.source_filter.filtering import FilterTrainer
from decoder.source_filter.network import interpolation
from decoder.source_filter.synthesizer import Synthesizer
from util.batch import Batch

_FOLDS = 4  # of an item in pretraining; each is decoded with the embedding of the others
_STREAMED_SHARE = 0.35  # of the items in training
_PROJECTION_ITEMS, _BANDWIDTH_ITEMS, _NO_HARMONICS_HZ = 600, 20, 5000.0
_DEEPEST_DIP = 1.5  # of the envelope below the measured one, in nepers
_MOST_FRAMES = 3000  # that an embedding's sums count as, so that it stays like those of pretraining
_WARP, _EQUALISER, _EQUALISER_POINTS = 0.12, 0.35, 9  # the first two are natural logarithms
_WIDENED_SHARE, _WIDENED_FROM_HZ = 0.35, 7000.0  # most speech to train on has nothing above 8 kHz
_LEAST_FALL, _MOST_FALL = 0.5, 3.0  # of the band that is added, in nepers an octave


class AdaptiveTrainer(FilterTrainer):
    settings_class = AdaptiveSettings
    loss_weights = {"generator": {**FilterTrainer.loss_weights["generator"], "estimate": 0.3, "dips": 1.0}}

    def __init__(self, settings: AdaptiveSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.network = settings, AdaptiveFilter(settings, setup)
        self._has_base = False
        for table in self.speaker.requires_grad_(not settings.pretraining).parameters():
            table.data *= 0.02  # so that a speaker who joins in fine-tuning starts near the average

    @property
    def synthesizer(self) -> Synthesizer:
        return self.network.synthesizer

    @property
    def sharpening(self) -> float:
        return self.settings.sampling.sharpening

    def load_base(self, weights: Mapping[str, Tensor], settings: AdaptiveSettings) -> None:
        super().load_base(weights, settings)
        self._has_base = True

    @torch.no_grad()
    def fit_to(self, batches: Iterable[Batch]) -> None:
        """Find the projection if there is no base, and else solve for each speaker's embedding."""
        network, table = self.network, self.speaker.get_parameter("vectors")
        table.zero_()
        if not self._has_base:
            items = [
                (int(batch.speaker[0]), network.standardised(batch.content[0]).half().cpu())
                for batch in islice(batches, _PROJECTION_ITEMS)
            ]
            network.projection.copy_(invariant_projection(items, network.projection.size(1)))
        elif not self.settings.pretraining:
            first = list(islice(batches := iter(batches), _BANDWIDTH_ITEMS))
            for speaker, sums in self.sums_by_speaker(chain(first, batches)).items():
                table[speaker] = self.embedding(sums)
            # The mean envelope falls at the base's own bandwidth, more steeply than an embedding's points can undo.
            errors = [self._measured_envelope(one) - self._decoded(one, self._encoded(one), None)[0] for one in first]
            is_high = self.synthesizer.band_hz > _NO_HARMONICS_HZ
            network.mean_envelope += torch.cat(errors, dim=1)[0].mean(dim=0) * is_high

    def sums_by_speaker(self, batches: Iterable[Batch]) -> dict[int, Sums]:
        totals: dict[int, Sums] = {}
        for batch in batches:
            sums = self.network.sums(self._encoded(batch), self._measured_envelope(batch), batch.mask)
            for speaker, *own in zip(batch.speaker.tolist(), *sums, strict=True):
                totals[speaker] = Sums(*map(torch.add, own, totals.get(speaker, (0, 0))))
        return totals

    def embedding(self, sums: Sums) -> Tensor:
        share = (_MOST_FRAMES / sums.gram[0, 0]).clamp_max(1)
        return self.network.embedding(Sums(share * sums.gram, share * sums.cross))

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        is_pretraining, encoded = self.settings.pretraining, self._encoded(batch)
        with torch.autocast(encoded.device.type, enabled=False):
            batch = self._as_other_speakers(batch) if is_pretraining and self.training else batch
            if is_pretraining:
                mask, pitch, voiced, mel = map(_folded, (batch.mask, batch.pitch, batch.voiced, batch.mel))
                batch, encoded = replace(batch, mask=mask, pitch=pitch, voiced=voiced, mel=mel), _folded(encoded)
            measured = self._measured_envelope(batch)
            speaker = self._of_other_folds(encoded, measured, batch.mask) if is_pretraining else None
        envelope, estimate, voicing = self._decoded(batch, encoded, speaker)
        # The other losses average power over neighbouring frames and bands, so they cannot see a narrow dip. The
        # postfilter would turn its edges into a whistle.
        dips = frame_l1(envelope.minimum(measured - _DEEPEST_DIP), measured - _DEEPEST_DIP, batch.mask)
        own = {"estimate": frame_l1(estimate, measured, batch.mask), "dips": dips}
        return self.filter_losses(batch, envelope, voicing) | own

    def controls(self, batch: Batch) -> tuple[Tensor, Tensor]:
        envelope, _, voicing = self._decoded(batch, self._encoded(batch), None)
        return envelope, self._more_periodic(voicing)

    @classmethod
    def can_stream(cls, settings: AdaptiveSettings) -> bool:
        return True

    def initial_state(self) -> list[Tensor]:
        network, settings = self.network, self.settings
        histories = network.initial_histories(1, settings.content_layers + settings.layers)
        return [histories[0][:, :1], *histories, *network.synthesizer.initial_state(1)]

    def stream(self, block: Block, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        network, f0, content = self.network, block.pitch, block.content[:, 1:]
        first, second = 1 + self.settings.content_layers, 1 + self.settings.content_layers + self.settings.layers
        zeros = torch.zeros_like(f0)
        encoded, of_content = network.encode(content, content[..., :1].isfinite(), zeros[:, 0], state[1:first])
        frames = align(torch.cat([state[0], encoded], dim=1), block.content_position, zeros[..., None] == 0)
        envelope, _, voicing, histories = network(frames, f0, block.speaker, state[first:second])
        controls = envelope, self._more_periodic(voicing), f0, block.phonation
        wave, rest = network.synthesizer(*controls, block.noise, state[second:])
        return wave, [encoded[:, -1:], *of_content, *histories, *rest]

    def _encoded(self, batch: Batch) -> Tensor:
        """Run the layers that do not know the speaker, and return their frames (B, T, width) at the mel's rate."""
        histories = self.network.initial_histories(len(batch.lengths), self.settings.content_layers)
        reads_ahead = (batch.uniform("streamed") >= _STREAMED_SHARE * self.training).float()
        content = masked(batch.content, batch.content_mask)
        encoded, _ = self.network.encode(content, batch.content_mask, reads_ahead, histories)
        return align(encoded, batch.content_position, batch.mask)

    def _decoded(self, batch: Batch, encoded: Tensor, speaker: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        f0, speaker = _pitch(batch), self.speaker(batch.speaker) if speaker is None else speaker
        return self.network(encoded, f0, speaker, self.network.initial_histories(len(f0), self.settings.layers))[:3]

    def _more_periodic(self, voicing: Tensor) -> Tensor:
        return torch.cat([voicing[..., :1], voicing[..., 1:] + self.settings.sampling.periodicity], dim=2)

    def _measured_envelope(self, batch: Batch) -> Tensor:
        """Estimate the log RMS envelope (B, T, n_mels) from the mel spectrogram, by dividing out the harmonics."""
        share = 0.95 * masked(batch.voiced[..., None], batch.mask) * self.network.synthesizer.periodic_share
        excitation = share * self.comb(batch) + 1 - share
        return ((self.real_power(batch) @ self.smoothing) / (excitation @ self.smoothing)).log() / 2

    def _of_other_folds(self, encoded: Tensor, measured: Tensor, mask: Tensor) -> Tensor:
        by_item = (one.unflatten(0, (-1, _FOLDS)) for one in self.network.sums(encoded, measured, mask))
        return self.network.embedding(Sums(*((one.sum(dim=1, keepdim=True) - one).flatten(0, 1) for one in by_item)))

    def _as_other_speakers(self, batch: Batch) -> Batch:
        """Give each item another vocal tract length, microphone and bandwidth, which its content says nothing of."""
        hz, bands, device = self.network.synthesizer.band_hz, batch.mel.size(2), batch.mel.device
        level = masked(batch.mel, batch.mask) - self.mel_of_noise
        fall = _LEAST_FALL + (_MOST_FALL - _LEAST_FALL) * batch.uniform("fall")[:, None, None]
        edge = level[..., hz < _WIDENED_FROM_HZ][..., -4:].mean(dim=2, keepdim=True)
        is_widened = (batch.uniform("widened") < _WIDENED_SHARE)[:, None, None] & (hz > _WIDENED_FROM_HZ)
        level = torch.where(is_widened, level.maximum(edge - fall * torch.log2(hz / _WIDENED_FROM_HZ)), level)
        ratio = (_WARP * (2 * batch.uniform("warp") - 1)).exp()[:, None]
        places = np.clip(self.spectrum.band_at((hz / ratio).cpu().numpy()), 0, bands - 1)
        warped = align(level.mT, hz.new_tensor(places), torch.ones(1, 1, 1, dtype=torch.bool, device=device)).mT
        gains = batch.noise(_EQUALISER_POINTS, "equaliser")[:, :1] @ interpolation(_EQUALISER_POINTS, bands).to(device)
        return replace(batch, mel=warped + _EQUALISER * gains + self.mel_of_noise, pitch=batch.pitch * ratio)


def _pitch(batch: Batch) -> Tensor:
    return torch.where(batch.mask[..., 0], batch.pitch, 100.0)


def _folded(frames: Tensor) -> Tensor:
    """Cut each item of (B, T, ...) into stretches (B * _FOLDS, ceil(T / _FOLDS), ...), padded with zeros."""
    padded = nn.functional.pad(frames, (0, 0) * (frames.ndim - 2) + (0, -frames.size(1) % _FOLDS))
    return padded.unflatten(1, (_FOLDS, -1)).flatten(0, 1)
