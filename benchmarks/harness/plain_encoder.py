"""The content encoder as it is usually run: transformers' own model, in float32, a recording at a time."""

from typing import Any

import numpy as np
import torch

from model.content import ContentSettings
from model.content.huggingface import HuggingFaceSettings
from util.audio.core import RATE, Audio
from util.errors import TimbrelError
from util.pretrained import load_network


class PlainEncoder:
    def __init__(self, settings: ContentSettings, device: torch.device, whole: bool) -> None:
        """Unless it is `whole`, it ends at the layer that is wanted."""
        from transformers import AutoModel

        if not isinstance(settings, HuggingFaceSettings):
            raise TimbrelError("This stage compares with a Hugging Face encoder. Leave out content.type.")
        options: dict[str, Any] = {} if whole else {"num_hidden_layers": settings.layer}
        self._network, self._layer = load_network(AutoModel, settings.name, "", **options).to(device), settings.layer

    @torch.inference_mode()
    def __call__(self, audio: Audio) -> np.ndarray:
        """Standardised frames (U, dim)."""
        wave = torch.from_numpy(audio.at_rate(RATE)).to(self._network.device)
        found = self._network(((wave - wave.mean()) / wave.std())[None], output_hidden_states=True)
        hidden = found.hidden_states[self._layer][0]
        return torch.nn.functional.layer_norm(hidden, hidden.shape[1:]).cpu().numpy()
