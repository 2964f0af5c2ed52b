"""The Tacotron AR network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from decoder.base import Setup
from decoder.conditioning import Conditioning
from decoder.layers.dropout import Dropout
from decoder.layers.masking import masked
from decoder.layers.mel import MelScale
from decoder.layers.tacotron import Lstm, LstmState, Prenet, SpeakerJoin, previous_frames
from decoder.taco_ar.encoder import Encoder
from decoder.taco_ar.settings import StackSettings, TacoARSettings
from util.batch import Batch


class TacotronAR(nn.Module):
    def __init__(self, settings: TacoARSettings, setup: Setup) -> None:
        super().__init__()
        width, n_mels, stack = settings.width, setup.spectrum.n_mels, settings.lstm
        encoder = Encoder(width, settings.encoder)
        self.conditioning = Conditioning(setup, width, encoder=encoder, encoder_width=settings.encoder.channels)
        self.join = SpeakerJoin(width, setup.speaker_dim, settings.speaker_join)
        self.prenet = Prenet(n_mels, settings.prenet) if settings.autoregressive else None
        first = width + (settings.prenet.channels[-1] if settings.autoregressive else 0)
        inputs = [first] + [stack.projection] * (stack.layers - 1)
        self.stack = nn.ModuleList(_ProjectedLstm(channels, stack) for channels in inputs)
        self.to_mel = nn.Linear(stack.projection + width, n_mels)
        self.scale = MelScale(setup)

    def forward(self, batch: Batch, own_share: float = 0.0) -> Tensor:
        """Predict log-mel (B, T, n_mels) by teacher forcing, with `own_share` of the frames fed from a first pass."""
        if self.prenet is None:
            return self.generate(batch)
        frames, gains = self._encode(batch), self.prenet.draw_gains(batch)
        fed = masked(self.scale.standardise(batch.mel), batch.mask)
        if own_share:
            with torch.no_grad():
                own, _ = self._decode(frames, self.prenet(previous_frames(fed), gains))
            torch.clear_autocast_cache()  # its copies of the weights were made without gradients
            fed = torch.where(torch.special.ndtr(batch.noise(1, "scheduled sampling")) < own_share, own, fed)
        return self.scale.restore(self._decode(frames, self.prenet(previous_frames(fed), gains))[0])

    def generate(self, batch: Batch) -> Tensor:
        """Generate log-mel (B, T, n_mels) autoregressively, each frame from the one before it."""
        frames = self._encode(batch)
        if self.prenet is None:
            return self.scale.restore(self._decode(frames)[0])
        made, states = [frames.new_zeros(len(frames), 1, self.to_mel.out_features)], None
        for frame, gains in zip(frames.split(1, dim=1), self.prenet.draw_gains(batch).split(1, dim=1), strict=True):
            mel, states = self._decode(frame, self.prenet(made[-1], gains), states)
            made.append(mel)
        return self.scale.restore(torch.cat(made[1:], dim=1))

    def _encode(self, batch: Batch) -> Tensor:
        return self.join(*self.conditioning(batch))

    def _decode(
        self, frames: Tensor, feedback: Tensor | None = None, states: Sequence[LstmState] | None = None
    ) -> tuple[Tensor, list[LstmState]]:
        """Return the standardised mel for any number of frames, and each layer's state after them."""
        hidden = frames if feedback is None else torch.cat([frames, feedback], dim=2)
        after = []
        for index, layer in enumerate(self.stack):
            hidden, state = layer(hidden, states[index] if states else None)
            after.append(state)
        return self.to_mel(torch.cat([hidden, frames], dim=2)), after


class _ProjectedLstm(nn.Module):
    def __init__(self, inputs: int, settings: StackSettings) -> None:
        super().__init__()
        self.lstm = Lstm(inputs, settings.channels)
        self.norm = nn.LayerNorm(settings.channels) if settings.layer_norm else nn.Identity()
        self.dropout = Dropout(settings.dropout)
        self.project = nn.Linear(settings.channels, settings.projection)

    def forward(self, frames: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
        hidden, after = self.lstm(frames, state)
        return self.project(self.dropout(self.norm(hidden))).tanh(), after
