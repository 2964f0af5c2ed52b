"""FastSpeech2's `decoder_params`. The defaults are EasyVC's, and configs/paper/ has the published ones."""

from typing import Self

from pydantic import PositiveInt, model_validator

from decoder.layers.convolution import Kernel
from decoder.layers.tacotron import PostnetSettings
from decoder.layers.transformer import TransformerSettings
from util.config.settings import Settings


class FS2Settings(Settings):
    width: PositiveInt = 256
    content_kernel: Kernel = 3
    encoder: TransformerSettings = TransformerSettings()
    decoder: TransformerSettings = TransformerSettings()
    postnet: PostnetSettings = PostnetSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.encoder.check_width(self.width)
        self.decoder.check_width(self.width)
        return self
