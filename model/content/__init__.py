"""Content encoders, which describe what is said."""

from typing import Annotated

from pydantic import Field

from model.content.causal import CausalContentSettings
from model.content.cepstral import CepstralSettings
from model.content.easyvc import EasyVCContentSettings
from model.content.huggingface import HuggingFaceSettings, WhisperSettings
from model.content.recognizer import RecognizerContentSettings

ContentSettings = Annotated[
    HuggingFaceSettings
    | WhisperSettings
    | CepstralSettings
    | RecognizerContentSettings
    | CausalContentSettings
    | EasyVCContentSettings,
    Field(discriminator="type"),
]
