"""Speakers as the embeddings that one of EasyVC's encoders has dumped."""

from typing import Literal

from pydantic import PositiveInt

from model.speaker.base import BaseSpeakerSettings


class EasyVCSpeakerSettings(BaseSpeakerSettings):
    type: Literal["easyvc"] = "easyvc"
    name: str  # the feature's folder in the dump
    dim: PositiveInt
