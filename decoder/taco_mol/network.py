"""The Tacotron MoL network."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from decoder.base import Setup
from decoder.conditioning import Conditioning
from decoder.layers.masking import masked
from decoder.layers.mel import MelScale
from decoder.layers.tacotron import Lstm, LstmState, Postnet, Prenet, previous_frames
from decoder.taco_mol.attention import MolAttention
from decoder.taco_mol.encoder import DownsamplingEncoder
from decoder.taco_mol.settings import TacoMOLSettings
from decoder.taco_mol.unrolling import cell_step, cell_steps
from util.batch import Batch


class Decoded(NamedTuple):
    """The decoder's outputs for S steps."""

    frames: Tensor  # (B, S * frames_per_step, n_mels), standardised, before the postnet
    stop: Tensor  # (B, S, 1) logits that the step is the last
    alignment: Tensor  # (B, S, U)


class TacotronMOL(nn.Module):
    def __init__(self, settings: TacoMOLSettings, setup: Setup) -> None:
        super().__init__()
        width, self.n_mels = settings.width, setup.spectrum.n_mels
        self.reduction, self.downsampling = settings.frames_per_step, math.prod(settings.downsample_rates)
        self.conditioning = Conditioning(setup, width)
        self.encoder = DownsamplingEncoder(settings, setup.speaker_dim)
        self.prenet = Prenet(self.n_mels, settings.prenet)
        pace = self.reduction / self.downsampling
        self.attention = MolAttention(settings.prenet.channels[-1], width, pace, settings.attention)
        self.lstm = Lstm(settings.attention.channels + width, settings.decoder_channels)
        self.to_frames = nn.Linear(settings.decoder_channels + width, self.reduction * self.n_mels)
        self.to_stop = nn.Linear(settings.decoder_channels + width, 1)
        self.postnet = Postnet(self.n_mels, settings.postnet) if settings.postnet.layers else None
        self.scale = MelScale(setup)

    def forward(self, batch: Batch) -> Decoded:
        """Decode by teacher forcing: each step is fed the last real frame of the step before it."""
        memory = self._encode(batch)
        real = previous_frames(masked(self.scale.standardise(batch.mel), batch.mask))
        feedback = self.prenet(real[:, :: self.reduction], self.prenet.draw_gains(batch)[:, :: self.reduction])
        states = [self.attention.start(memory)]
        for cell in cell_steps(self.attention.cell, feedback):
            states.append(self.attention(cell, memory, states[-1]))
        frames, stop, _ = self._emit(torch.stack([state.output() for state in states[1:]], dim=1))
        return Decoded(frames, stop, torch.stack([state.weights for state in states[1:]], dim=1))

    def generate(self, batch: Batch, max_drift: int, keep_length: bool = True) -> Decoded:
        """Decode autoregressively, with attention within `max_drift` frames of an even pace.

        To keep the length, that leeway shrinks to nothing at each item's end. Otherwise there are steps to spare.
        """
        memory = self._encode(batch)
        gains = self.prenet.draw_gains(batch)[:, :: self.reduction].split(1, dim=1)
        state, lstm = self.attention.start(memory), None
        frames, steps = memory.new_zeros(len(memory), 1, self.n_mels), []
        lengths = batch.mask.sum(dim=1)
        for step in range(len(gains) + (0 if keep_length else math.ceil(max_drift / self.reduction))):
            frames_left = lengths - (step + 1) * self.reduction
            drift = (frames_left / 2).clamp(0, max_drift) if keep_length else torch.full_like(lengths, max_drift)
            fed = self.prenet(frames[:, -1:], gains[step % len(gains)])
            state = self.attention(cell_step(self.attention.cell, fed[:, 0]), memory, state, drift / self.downsampling)
            frames, stop, lstm = self._emit(state.output()[:, None], lstm)
            steps.append((frames, stop, state.weights[:, None]))
        return Decoded(*(torch.cat(parts, dim=1) for parts in zip(*steps, strict=True)))

    def log_mels(self, frames: Tensor, mask: Tensor) -> list[Tensor]:
        """Return `Decoded.frames` as log-mel of the mask's length, and then the postnet's if there is one."""
        stages = [frames[:, : mask.size(1)]]
        if self.postnet is not None:
            stages.append(self.postnet(stages[0], mask))
        return [self.scale.restore(stage) for stage in stages]

    def _encode(self, batch: Batch) -> Tensor:
        frames, speaker = self.conditioning(batch)
        return self.encoder(frames, batch.mask, speaker)

    def _emit(self, attended: Tensor, state: LstmState | None = None) -> tuple[Tensor, Tensor, LstmState]:
        """Return frames, stop logits and the LSTM's state for the attention's outputs (B, S, channels + width)."""
        hidden, after = self.lstm(attended, state)
        both = torch.cat([hidden, attended[..., self.attention.cell.hidden_size :]], dim=2)
        return self.to_frames(both).reshape(len(both), -1, self.n_mels), self.to_stop(both), after
