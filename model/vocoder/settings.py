"""A config's `vocoder`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from model.vocoder.griffin_lim import GriffinLimSettings
from model.vocoder.neural import NeuralSettings


def _expanded(given: Any) -> Any:
    """Expand a bare name, or a section without a type, into the whole section."""
    if isinstance(given, str):
        return vocoder_named(given).model_dump()
    if isinstance(given, dict) and "type" not in given:
        return {"type": "neural" if "name" in given else GriffinLimSettings().type, **given}
    return given


VocoderSettings = Annotated[
    GriffinLimSettings | NeuralSettings, Field(discriminator="type"), BeforeValidator(_expanded)
]


def vocoder_named(name: str) -> GriffinLimSettings | NeuralSettings:
    """Return the settings for a name as `--vocoder` takes it."""
    return GriffinLimSettings() if name == GriffinLimSettings().type else NeuralSettings(name=name)
