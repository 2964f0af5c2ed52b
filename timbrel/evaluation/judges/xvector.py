"""Any speaker model of the transformers library that has an x-vector head."""

import numpy as np
import torch

from timbrel.evaluation.judges.hearing import RATE, heard, open_model
from util.audio import Audio
from util.errors import TimbrelError
from util.pretrained import load_network

_TRAINING_ONLY = ("objective.weight", "classifier.weight", "classifier.bias")


class XVector:
    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

        self.name, self.revision, config, self._processor = open_model(name, AutoFeatureExtractor)
        advice = "Choose ge2e, or an x-vector model such as microsoft/wavlm-base-plus-sv."
        if not any(kind.endswith("ForXVector") for kind in config.architectures or ()):
            raise TimbrelError(f"'{name}' has no x-vector head. {advice}")
        self._network = load_network(AutoModelForAudioXVector, self.name, advice, _TRAINING_ONLY).to(device)

    @torch.inference_mode()
    def embed(self, audio: Audio) -> np.ndarray:
        """A unit vector."""
        wave = heard(audio)
        wave = np.resize(wave, max(len(wave), RATE))  # repeated, since its convolutions need a third of a second
        inputs = self._processor(wave, sampling_rate=RATE, return_attention_mask=False, return_tensors="pt")
        embedding = self._network(**inputs.to(self._network.device)).embeddings[0]
        return torch.nn.functional.normalize(embedding, dim=0).cpu().numpy()
