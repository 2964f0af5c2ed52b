"""The description of a neural vocoder, which is its architecture and its weights."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from util.audio.spectrum import Spectrum
from util.config.settings import Settings
from util.errors import TimbrelError

_MOST_WEIGHTS = 300_000_000  # the largest BigVGAN has 122 million
Width = Annotated[int, Field(ge=1, le=8192)]


class BaseArchitecture(Settings):
    """Describes a vocoder's network apart from its weights. An untrusted file may state it, so its size is limited."""

    takes_f0: ClassVar[bool] = False

    spectrum: Spectrum

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (count := self.rough_weight_count()) > _MOST_WEIGHTS:
            raise ValueError(f"the network would have about {count:,} weights, and the limit is {_MOST_WEIGHTS:,}.")
        return self

    @abstractmethod
    def rough_weight_count(self) -> int:
        """Count the weights of the large layers, without building them."""

    @abstractmethod
    def build(self) -> nn.Module:
        """Build an untrained network from log-mel frames (B, T, n_mels) to samples (B, T * hop_length).

        One that `takes_f0` also gets Hz and voicing (B, T, 2).
        """


@dataclass(frozen=True)
class StoredVocoder:
    """A neural vocoder that has been found, but whose weights are not yet loaded."""

    name: str  # on the hub, or an absolute path
    revision: str | None  # the hub's commit, or a digest of the files; a run of Timbrel's may train on, and has none
    architecture: BaseArchitecture
    weights: Callable[[], dict[str, Tensor]]  # the state dict of `architecture.build()`, downloaded if need be

    def check_fits(self, spectrum: Spectrum) -> None:
        if differences := spectrum.differences(self.architecture.spectrum):
            raise TimbrelError(
                f"The vocoder {self.name} was trained on other mel spectrogram settings than the decoder's:\n"
                + "".join(f"  spectrum.{line}\n" for line in differences)
                + "Train one of them with the other's values, or choose another vocoder, such as griffin_lim."
            )


class PublishedArchitecture(BaseArchitecture):
    """A published vocoder. Fields are named as in its makers' config, so that errors name what the user finds there."""

    # The makers' names for the file of weights, in order of preference. Without any, a pattern finds it.
    weight_files: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        """Turn the makers' config into unchecked fields. Raise KeyError for an absent key, or else ValueError."""

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rename the makers' weights for `build`'s network. Raise ValueError if they contradict the config."""
        return weights
