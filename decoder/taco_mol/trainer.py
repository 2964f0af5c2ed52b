"""Tacotron MoL's losses, synthesis and alignment plot."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from decoder.base import Setup, Step, Trainer
from decoder.layers.masking import frame_l2, masked
from decoder.taco_mol.encoder import last_of
from decoder.taco_mol.network import Decoded, TacotronMOL
from decoder.taco_mol.settings import TacoMOLSettings
from util.batch import Batch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TacoMOLTrainer(Trainer):
    settings_class = TacoMOLSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"mel": 1.0, "postnet": 1.0, "stop": 1.0}}
    output = "mel"

    def __init__(self, settings: TacoMOLSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.sampling, self.frame_seconds = settings.sampling, setup.spectrum.clock.period
        self.network = TacotronMOL(settings, setup)
        self.decides_length = not settings.sampling.keep_length

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        decoded = self.network(batch)
        stages = zip(("mel", "postnet"), self.network.log_mels(decoded.frames, batch.mask), strict=False)
        steps = batch.mask[:, :: self.network.reduction]
        stop = nn.functional.binary_cross_entropy_with_logits(
            decoded.stop.float(), last_of(steps).float(), reduction="none"
        )
        return {name: frame_l2(mel, batch.mel, batch.mask) for name, mel in stages} | {
            "stop": masked(stop, steps).sum()
        }

    def loss_count(self, name: str, batch: Batch) -> int:
        return sum(map(self._steps_for, batch.lengths)) if name == "stop" else sum(batch.lengths)

    def synthesize(self, batch: Batch) -> Tensor:
        return self.network.log_mels(self.network.generate(batch, self.sampling.max_drift).frames, batch.mask)[-1]

    def synthesize_freely(self, batch: Batch) -> Tensor:
        decoded = self.network.generate(batch, self.sampling.max_drift, keep_length=False)
        frames = (self._last_step(decoded) + 1) * self.network.reduction
        return self.network.log_mels(decoded.frames, batch.mask.new_ones(1, frames, 1))[-1]

    def figures(self, batch: Batch) -> Mapping[str, "Figure"]:
        from util.plots import alignment_figure

        network = self.network
        weights = network.generate(batch, self.sampling.max_drift).alignment[0].cpu().numpy()
        seconds = (self.frame_seconds * network.reduction, self.frame_seconds * network.downsampling)
        return {"alignment": alignment_figure(weights, *seconds)}

    def _steps_for(self, frames: int) -> int:
        return -(-frames // self.network.reduction)

    def _last_step(self, decoded: Decoded) -> int:
        """Find the first step with attention at the end, at which the stop token fires or attention has left."""
        weights = decoded.alignment[0]
        at_end = weights.argmax(dim=1) >= weights.size(1) - 1
        stops = at_end & ((decoded.stop[0, :, 0].sigmoid() > self.sampling.stop_threshold) | (weights.sum(dim=1) < 0.1))
        return int(torch.where(stops, torch.arange(len(stops), device=stops.device), len(stops) - 1).min())
