"""Any speaker model of the transformers library that has an x-vector head."""

from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
import torch

from model.speaker.base import ROLE, BaseSpeakerSettings, SpeakerEncoder, SpeakerNetwork
from util.audio.core import RATE, Audio, to_16k
from util.errors import TimbrelError
from util.hub import is_folder, pinned_place, read_model_config
from util.pretrained import first_line, load_network, quiet_transformers

_TRAINING_ONLY = ("objective.weight", "classifier.weight", "classifier.bias")
_ADVICE = "Choose ge2e, ecapa, or an x-vector model such as microsoft/wavlm-base-plus-sv."


class XVectorSettings(BaseSpeakerSettings):
    takes_references: ClassVar[bool] = True

    type: Literal["xvector"] = "xvector"
    name: str = "microsoft/wavlm-base-plus-sv"  # on the hub, or a folder
    revision: str | None = None

    def pinned(self) -> Self:
        return self.model_copy(update=pinned_place(self.name, self.revision, ROLE))

    def build(self, device: torch.device) -> SpeakerEncoder:
        exact = self.pinned()
        assert exact.revision is not None
        _check_head(exact.name, exact.revision)
        identity = {"version": 1, "type": self.type, "revision": exact.revision}
        return SpeakerEncoder(identity, partial(XVector, exact.name, exact.revision, device))


class XVector(SpeakerNetwork):
    def __init__(self, name: str, revision: str, device: torch.device) -> None:
        from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

        _check_head(name, revision)
        self.name, self.revision = name, revision
        commit = None if is_folder(name) else revision
        try:
            with quiet_transformers():
                self._processor = AutoFeatureExtractor.from_pretrained(name, revision=commit, trust_remote_code=False)
        except Exception as error:  # from the network, the hub client or a malformed file
            raise TimbrelError(f"Cannot load the preprocessor of '{name}': {first_line(error)} {_ADVICE}") from error
        network = load_network(AutoModelForAudioXVector, name, _ADVICE, _TRAINING_ONLY, revision=commit)
        self._network = network.to(device)

    @torch.inference_mode()
    def embed(self, audio: Audio) -> np.ndarray:
        """Return the x-vector at unit length."""
        wave = to_16k(audio)
        wave = np.resize(wave, max(len(wave), RATE))  # repeated, since its convolutions need a third of a second
        inputs = self._processor(wave, sampling_rate=RATE, return_attention_mask=False, return_tensors="pt")
        embedding = self._network(**inputs.to(self._network.device)).embeddings[0]
        return torch.nn.functional.normalize(embedding, dim=0).cpu().numpy()


def _check_head(name: str, revision: str) -> None:
    if "ForXVector" not in str(read_model_config(name, revision, ROLE).get("architectures")):
        raise TimbrelError(f"'{name}' has no x-vector head. {_ADVICE}")
