"""What every kind of published vocoder tells about itself."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor

from model.vocoder.architecture import BaseArchitecture

Width = Annotated[int, Field(ge=1, le=8192)]


class PublishedArchitecture(BaseArchitecture):
    """Fields have the names of the makers' configs, so that a message names what the user can find there."""

    # The makers' names for the file of weights, in order of preference. Without any, it is found by its look.
    weight_files: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The makers' config as fields, not yet checked. Raises KeyError for an absent key, or else ValueError."""

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The makers' weights under the names of `build`. Raises ValueError if they contradict the config."""
        return weights
