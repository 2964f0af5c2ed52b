"""What every kind of published vocoder tells about itself."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from util.settings import Settings
from util.spectrum import Spectrum

_MOST_WEIGHTS = 300_000_000  # the largest BigVGAN has 122 million

Width = Annotated[int, Field(ge=1, le=8192)]


class BaseArchitecture(Settings):
    """All that a network needs besides its weights. A stranger's file may state one, so every size has a limit.

    Fields have the names of the makers' configs, so that a message names what the user can find there.
    """

    # The makers' names for the file of weights, in order of preference. Without any, it is found by its look.
    weight_files: ClassVar[tuple[str, ...]] = ()

    spectrum: Spectrum

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (count := self.rough_weight_count()) > _MOST_WEIGHTS:
            raise ValueError(f"the network would have about {count:,} weights, and the limit is {_MOST_WEIGHTS:,}.")
        return self

    @classmethod
    @abstractmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The makers' config as fields, not yet checked. Raises KeyError for an absent key, or else ValueError."""

    @abstractmethod
    def rough_weight_count(self) -> int:
        """Those of the large layers, worked out without building them."""

    @abstractmethod
    def build(self) -> nn.Module:
        """An untrained network from log-mel frames (B, T, n_mels) to samples (B, T * hop_length)."""

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The makers' weights under the names of `build`. Raises ValueError if they contradict the config."""
        return weights
