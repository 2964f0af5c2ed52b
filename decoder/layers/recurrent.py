"""An LSTM that takes a whole sequence in training and a frame at a time in synthesis."""

import torch
from torch import Tensor, nn

LstmState = tuple[Tensor, Tensor]  # hidden and cell, (B, channels) each


class Lstm(nn.Module):
    """One forward layer. Padding comes after an item's frames, so it cannot reach them."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, channels, batch_first=True)

    def forward(self, frames: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        """(B, T, inputs) to (B, T, channels), and the state from which a later call goes on."""
        if state is not None and frames.size(1) == 1:
            # The sequence kernel rearranges its weights at every call, which costs far more than one frame does.
            hidden, cell = torch.lstm_cell(frames[:, 0], state, *self.lstm.parameters())
            return hidden[:, None], (hidden, cell)
        # Not every CPU has this kernel in reduced precision. cuDNN's runs in float16 even under bfloat16 autocast,
        # where no loss scaling keeps its gradients from underflowing.
        with torch.autocast(frames.device.type, enabled=False):
            outputs, (hidden, cell) = self.lstm(frames.float(), state and (state[0][None], state[1][None]))
        return outputs, (hidden[0], cell[0])
