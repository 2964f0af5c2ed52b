"""Content from the causal encoder, as a live voice gets it."""

from typing import Any, Literal

import numpy as np
import torch

from model.causal.network import CENTRE, STRIDE, CausalEncoder
from model.causal.settings import LookAhead
from model.content.stored import CausalArchitecture, OwnEncoderSettings, StoredEncoder
from model.files.bases import FORMAT, BaseName, is_local, open_base
from model.files.tensors import format_of, is_tensor_file
from util.audio.core import RATE, Audio
from util.audio.features import FrameClock
from util.config.settings import Settings
from util.errors import TimbrelError
from util.files import user_path

_BLOCK_FRAMES = 200  # since attention costs the square of a block's length


class CausalContentSettings(OwnEncoderSettings):
    type: Literal["causal"] = "causal"
    name: BaseName = "causal_encoder"  # or a run of configs/causal_encoder.yaml
    look_ahead: LookAhead = 2

    def teacher(self) -> dict[str, Any] | None:
        """Return the `content` settings that the encoder was distilled from."""
        architecture = self.open().architecture
        return architecture.teacher if isinstance(architecture, CausalArchitecture) else None

    def imitates(self, content: Settings) -> bool:
        teacher, given = self.teacher() or {}, content.model_dump(mode="json")
        return all(teacher.get(key) == given.get(key) for key in ("type", "name", "layer"))

    def build(self, device: torch.device) -> "CausalContent":
        return CausalContent(self.open(), self.look_ahead, device)

    def _named(self) -> StoredEncoder:
        place = user_path(self.name)
        is_run = is_local(self.name) and not (is_tensor_file(place) and format_of(place) == FORMAT.name)
        return StoredEncoder.read(place) if is_run else StoredEncoder.of_base(open_base(self.name))


class CausalContent:
    """Extracts frames (U, dim) in the teacher's scale and with Whisper's timing."""

    clock = FrameClock(STRIDE / RATE)

    def __init__(self, stored: StoredEncoder, look_ahead: int, device: torch.device) -> None:
        if not isinstance(network := stored.network(), CausalEncoder):
            cause = f"{stored.path} is a recogniser, and no causal encoder."
            raise TimbrelError(cause, "Set content.type=recognizer.", key="content.type")
        self.network, self.look_ahead, self._device = network.to(device), look_ahead, device
        self.identity = {"version": 1, "type": "causal", "revision": stored.revision, "look_ahead": look_ahead}
        self.dim = len(network.content_mean)

    @torch.inference_mode()
    def __call__(self, audio: Audio) -> np.ndarray:
        wave, early = audio.at_rate(RATE), self.look_ahead + 1
        lead, length = STRIDE + CENTRE, (len(wave) // STRIDE + 1 + early) * STRIDE
        padded = torch.from_numpy(np.pad(wave, (lead, length - lead - len(wave)))).to(self._device)
        state, frames = self.network.initial_state(1, self.look_ahead), []
        for block in padded.split(_BLOCK_FRAMES * STRIDE):
            analysis, state = self.network(block[None], state)
            frames.append(self.network.as_teacher(analysis.content[0]).half().cpu())
        return torch.cat(frames)[early:].numpy()
