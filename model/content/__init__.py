"""Content encoders: what is said."""

from typing import Annotated

from pydantic import Field

from model.content.cepstral import CepstralSettings
from model.content.easyvc import EasyVCContentSettings
from model.content.huggingface import HuggingFaceSettings

ContentSettings = Annotated[HuggingFaceSettings | CepstralSettings | EasyVCContentSettings, Field(discriminator="type")]
