"""The pretrained models that score speech. Each normalises the level of its input."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from model.speaker.base import SpeakerNetwork
from model.speaker.named import open_embedding
from timbrel.evaluation.models.naturalness import DistillMos, Dnsmos, Utmos
from timbrel.evaluation.models.whisper import Whisper
from timbrel.evaluation.settings import NO_MODEL, EvaluationModelSettings
from util.errors import TimbrelError

ROLES = ("asr", "speaker", "naturalness")


@dataclass
class EvaluationModels:
    asr: Whisper | None = None
    speaker: SpeakerNetwork | None = None
    naturalness: DistillMos | Dnsmos | Utmos | None = None
    missing: dict[str, str] = field(default_factory=dict)  # the reason, by role

    @classmethod
    def load(
        cls, settings: EvaluationModelSettings, device: torch.device, only: Collection[str] = ROLES
    ) -> "EvaluationModels":
        """Load the models for the roles in `only`. One that cannot load is left out, and `missing` says why."""
        predictor: Callable[..., object] = Utmos if settings.naturalness == Utmos.name else DistillMos
        loaders: dict[str, Callable[[], Any]] = {
            "asr": partial(Whisper, settings.asr, settings.language, device),
            "speaker": partial(open_embedding, settings.speaker, device),
            "naturalness": Dnsmos if settings.naturalness == Dnsmos.name else partial(predictor, device),
        }
        models = cls()
        for role in only:
            if getattr(settings, role) == NO_MODEL:
                models.missing[role] = "It is switched off."
                continue
            try:
                setattr(models, role, loaders[role]())
            except TimbrelError as error:
                models.missing[role] = str(error)
        return models

    def identities(self) -> dict[str, dict[str, str]]:
        """Return the name and revision of each loaded model, by role."""
        present = {role: model for role in ROLES if (model := getattr(self, role)) is not None}
        return {role: {"name": model.name, "revision": model.revision} for role, model in present.items()}
