"""The config's `judges` section."""

from typing import Literal

from util.config.settings import Settings

NO_MODEL = "none"


class EvaluationModelSettings(Settings):
    asr: str = "openai/whisper-base"  # a Whisper model, on the hub or in a folder
    language: str | None = None  # with None, Whisper detects it in the sources
    speaker: str = "ge2e"  # or ecapa or wavlm, or such a model on the hub or in a folder
    naturalness: Literal["distill_mos", "utmos", "dnsmos", "none"] = "distill_mos"
