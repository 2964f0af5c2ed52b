"""Speakers as the vectors of an ECAPA-TDNN that SpeechBrain has trained."""

import math
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from model.speaker.base import ROLE, BaseSpeakerSettings, SpeakerEncoder
from model.speaker.ecapa_network import EcapaNetwork
from util.audio import Audio
from util.errors import TimbrelError
from util.hearing import RATE, heard
from util.hub import is_folder, model_file, pinned_place

# Its hyperparams.yaml is never read: that format names Python code to run.
_ROLE = replace(ROLE, main_file="embedding_model.ckpt", suffixes=(".ckpt",))
_WINDOW, _HOP = 400, 160
_POWER_FLOOR, _RANGE_DB = 1e-10, 80.0
_LEAST_SAMPLES = RATE // 10  # the convolutions reflect a few frames at the ends
_MOST_BANDS = _WINDOW // 2


class EcapaSettings(BaseSpeakerSettings):
    takes_references: ClassVar[bool] = True

    type: Literal["ecapa"] = "ecapa"
    name: str = "speechbrain/spkrec-ecapa-voxceleb"  # on the hub, or a folder
    revision: str | None = None

    def pinned(self) -> Self:
        if is_folder(self.name):
            model_file(self.name, None, _ROLE)  # a wrong folder is refused before any features are extracted
        return self.model_copy(update=pinned_place(self.name, self.revision, _ROLE))

    def build(self, device: torch.device) -> SpeakerEncoder:
        exact = self.pinned()
        identity = {"version": 1, "type": self.type, "revision": exact.revision}
        return SpeakerEncoder(identity, partial(Ecapa, exact.name, exact.revision, device))


class Ecapa:
    def __init__(self, name: str, revision: str | None, device: torch.device) -> None:
        path, self._device = model_file(name, revision, _ROLE), device
        try:
            weights = torch.load(path, map_location="cpu", weights_only=True)
            # A view can claim any size, and the first use would allocate it.
            if not all(tensor.is_contiguous() for tensor in weights.values()):
                raise ValueError("a weight is a view")
            self._network = EcapaNetwork({key: tensor.float().to(device) for key, tensor in weights.items()})
            if self._network.bands > _MOST_BANDS or "blocks.4.tdnn1.conv.conv.weight" in weights:
                raise ValueError("another architecture")
            self.embed(Audio(np.zeros(1, np.float32), RATE))  # uses every weight
        except Exception as error:  # a damaged archive can raise almost anything
            raise TimbrelError(
                f"{path} is damaged, or is no ECAPA-TDNN in the layout of {EcapaSettings().name}. "
                "Get it again, or choose another speaker.name."
            ) from error

    @torch.inference_mode()
    def embed(self, audio: Audio) -> np.ndarray:
        wave = heard(audio)
        frames = filterbank(torch.from_numpy(np.resize(wave, max(len(wave), _LEAST_SAMPLES))), self._network.bands)
        vector = self._network((frames - frames.mean(dim=1, keepdim=True))[None].to(self._device))[0]
        return torch.nn.functional.normalize(vector, dim=0).cpu().numpy()


def filterbank(wave: Tensor, bands: int) -> Tensor:
    """Decibels (bands, T) of samples (N,). SpeechBrain's triangles are symmetric in Hz, unlike the usual mel ones."""
    window = torch.hamming_window(_WINDOW)
    power = torch.stft(wave, _WINDOW, _HOP, window=window, pad_mode="constant", return_complex=True).abs().square()
    hz = 700 * torch.linspace(0, math.log1p(RATE / 2 / 700), bands + 2).expm1()[:-1, None]
    distance = (torch.linspace(0, RATE / 2, len(power)) - hz[1:]).abs() / hz.diff(dim=0)
    decibels = 10 * ((1 - distance).clamp_min(0) @ power).clamp_min(_POWER_FLOOR).log10()
    return decibels.clamp_min(decibels.max() - _RANGE_DB)
