"""Running the encoder on audio that arrives in chunks."""

from typing import cast

import torch
from torch import Tensor

from model.recognizer.network import Block, Encoder
from util.audio.spectrum import Spectrogram


class EncoderStream:
    """Gives the frames of one pass over the whole, each as soon as its look-ahead has arrived."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, spectrum, like = encoder, encoder.spectrum, encoder.mel_mean
        self._spectrogram = Spectrogram(spectrum).to(like.device)
        self._blocks = cast(list[Block], list(encoder.blocks))
        self._received = self._framed = 0  # samples, and mel frames
        # What each stage still needs of its input. Before the start there is silence.
        self._samples = like.new_zeros(spectrum.n_fft // 2 - (spectrum.n_fft - spectrum.win_length) // 2)
        self._log_mel = like.new_zeros(0, spectrum.n_mels)
        self._contexts = [like.new_zeros(block.behind, encoder.settings.width) for block in self._blocks]

    @torch.inference_mode()
    def feed(self, samples: Tensor, is_last: bool = False) -> Tensor:
        """Any number of further samples (N,) to the frames (U, bottleneck) that they complete."""
        frames = self._stacked(self._mel_frames(samples, is_last), is_last)
        for layer, block in enumerate(self._blocks):
            context = torch.cat(
                [self._contexts[layer], frames, frames.new_zeros(is_last * block.ahead, frames.size(1))]
            )
            ready = max(0, len(context) - block.behind - block.ahead)
            frames, self._contexts[layer] = block.within(context[None])[0] if ready else context[:0], context[ready:]
        return self._encoder.end(frames)

    def _mel_frames(self, samples: Tensor, is_last: bool) -> Tensor:
        spectrum, spectrogram = self._encoder.spectrum, self._spectrogram
        window, hop = spectrum.win_length, spectrum.hop_length
        self._received += len(samples)
        held = torch.cat([self._samples, samples, samples.new_zeros(is_last * window)])
        count = min(max(0, (len(held) - window) // hop + 1), spectrum.frame_count(self._received) - self._framed)
        self._samples, self._framed = held[count * hop :], self._framed + count
        if not count:
            return self._log_mel[:0]
        return spectrogram.log_mel_of_windows(held.unfold(0, window, hop)[:count])

    def _stacked(self, log_mel: Tensor, is_last: bool) -> Tensor:
        held = torch.cat([self._log_mel, log_mel])
        count = len(held) if is_last else len(held) - len(held) % self._encoder.stride
        self._log_mel = held[count:]
        if not count:
            return self._contexts[0][:0]
        return self._encoder.begin(held[None, :count], held.new_ones(1, count, 1, dtype=torch.bool))[0][0]
