"""Loading a speaker embedding network by the name that a user gives it."""

import torch

from model.speaker.base import SpeakerNetwork
from model.speaker.ecapa import Ecapa, EcapaSettings, is_ecapa
from model.speaker.ge2e import GE2E
from model.speaker.xvector import XVector, XVectorSettings

_ALIASES = {"ecapa": EcapaSettings().name, "wavlm": XVectorSettings().name}


def open_embedding(name: str, device: torch.device) -> SpeakerNetwork:
    """Load ge2e, ecapa or wavlm, or an ECAPA-TDNN or x-vector model by its hub name or folder."""
    if name.lower() == GE2E.name:
        return GE2E()
    place = _ALIASES.get(name.lower(), name)
    exact = (EcapaSettings if is_ecapa(place) else XVectorSettings)(name=place).pinned()
    assert exact.revision is not None
    return (Ecapa if isinstance(exact, EcapaSettings) else XVector)(exact.name, exact.revision, device)
