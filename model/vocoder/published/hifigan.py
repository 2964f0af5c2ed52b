"""HiFi-GAN (Kong et al., 2020), as its makers' code saves it."""

from typing import Any, Literal

from torch import nn

from model.vocoder.published.upsampling import Generator, UpsamplingArchitecture


class HifiGanArchitecture(UpsamplingArchitecture):
    type: Literal["hifigan"] = "hifigan"

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        fields = super().fields_from(config)
        # The makers' blocks ignore any further dilations, and some configs list more.
        used = 3 if fields["resblock"] == "1" else 2
        if isinstance(lists := fields["resblock_dilation_sizes"], list):
            fields["resblock_dilation_sizes"] = [one[:used] if isinstance(one, list) else one for one in lists]
        return fields

    def build(self) -> nn.Module:
        return HifiGan(self, slope=0.1)


class HifiGan(Generator):
    def __init__(self, sizes: UpsamplingArchitecture, slope: float) -> None:
        super().__init__(
            sizes,
            before_stages=nn.LeakyReLU(slope),
            in_blocks=lambda _: nn.LeakyReLU(slope),
            after_stages=lambda _: nn.LeakyReLU(0.01),  # whatever the others' slope
            limiter=nn.Tanh(),
        )
