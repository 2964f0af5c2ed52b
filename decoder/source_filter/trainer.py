"""The source-filter decoder's trainer."""

from collections.abc import Mapping

import torch
from torch import Tensor

from decoder.base import Block, Setup, Step
from decoder.layers.masking import masked
from decoder.source_filter.filtering import FilterTrainer
from decoder.source_filter.network import SourceFilter
from decoder.source_filter.settings import SourceFilterSettings
from decoder.source_filter.synthesizer import Synthesizer
from util.batch import Batch

_USUAL_RATES = (16000, 24000)
_TOP_SLACK = 1.1  # the top band of a mel spectrogram is wide


class SourceFilterTrainer(FilterTrainer):
    settings_class = SourceFilterSettings

    def __init__(self, settings: SourceFilterSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.network = settings, SourceFilter(settings, setup)

    @property
    def synthesizer(self) -> Synthesizer:
        return self.network.synthesizer

    @property
    def sharpening(self) -> float | None:
        return None if self.settings.causal else self.settings.sampling.sharpening

    def load_base(self, weights: Mapping[str, Tensor], settings: SourceFilterSettings) -> None:
        """Keep the mean envelope of this run's own recordings, and fit the base's kernels to this causality."""
        super().load_base({**weights, "network.mean_envelope": self.network.mean_envelope}, settings)
        if settings.causal != self.settings.causal:
            self.network.shift_kernels()

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        return self.filter_losses(batch, *self.controls(batch))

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
        wave, rest = network.synthesizer(envelope, voicing, f0, block.phonation, block.noise, state[layers:])
        return wave, [*histories, *rest]

    def controls(self, batch: Batch) -> tuple[Tensor, Tensor]:
        network, content = self.network, masked(batch.content, batch.content_mask)
        inputs = content, batch.content_position, batch.pitch, batch.energy, self.speaker(batch.speaker)
        envelope, voicing, _ = network(*inputs, batch.mask, network.initial_histories(len(batch.lengths)))
        return envelope, voicing
