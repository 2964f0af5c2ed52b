"""A config's `vocoder`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from model.vocoder.griffin_lim import GriffinLimSettings
from model.vocoder.neural import NeuralSettings


def _spelt_out(given: Any) -> Any:
    """A bare name stands for the whole section."""
    if isinstance(given, str):
        return vocoder_named(given).model_dump()
    if isinstance(given, dict) and "type" not in given:
        return {"type": "neural" if "name" in given else GriffinLimSettings().type, **given}
    return given


VocoderSettings = Annotated[
    GriffinLimSettings | NeuralSettings, Field(discriminator="type"), BeforeValidator(_spelt_out)
]


def vocoder_named(name: str) -> GriffinLimSettings | NeuralSettings:
    """As --vocoder gives it."""
    return GriffinLimSettings() if name == GriffinLimSettings().type else NeuralSettings(name=name)
