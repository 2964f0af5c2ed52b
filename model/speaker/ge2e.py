"""The GE2E speaker encoder, with the weights that its makers ship in the Resemblyzer package."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import nn
from torchaudio.transforms import MelSpectrogram

from model.speaker.base import ROLE, BaseSpeakerSettings, SpeakerEncoder, SpeakerNetwork
from util.audio.core import RATE, Audio, to_16k
from util.errors import TimbrelError
from util.hub import revision_of_files
from util.pretrained import packaged_weights

_HOP, _BANDS, _WIDTH = 160, 40, 256
_WINDOW_FRAMES, _STEP_FRAMES = 160, 80
_PAUSE_POWER_SHARE = 0.01  # of the mean power
_KEPT_AROUND_SPEECH = 10  # frames


class GE2ESettings(BaseSpeakerSettings):
    takes_references: ClassVar[bool] = True

    type: Literal["ge2e"] = "ge2e"
    revision: str | None = None

    def pinned(self) -> Self:
        path, _ = _weights()
        return self.model_copy(update={"revision": revision_of_files([path], str(path), self.revision, ROLE)})

    def build(self, device: torch.device) -> SpeakerEncoder:
        """Build the encoder on the CPU whatever the device, since it is small."""
        return SpeakerEncoder({"version": 1, **self.pinned().model_dump()}, GE2E)


def _weights() -> tuple[Path, str]:
    # Its own dependencies need a C compiler, and none of them is used here.
    return packaged_weights("resemblyzer", "pretrained.pt", "--no-deps resemblyzer")


class GE2E(SpeakerNetwork):
    """Resemblyzer's d-vector network. Its makers drop long pauses with a voice detector, and this does so by power."""

    name = "ge2e"

    def __init__(self) -> None:
        path, self.revision = _weights()
        self._lstm, self._linear = nn.LSTM(_BANDS, _WIDTH, 3, batch_first=True), nn.Linear(_WIDTH, _WIDTH)
        network = nn.ModuleDict({"lstm": self._lstm, "linear": self._linear})
        try:
            weights = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
            network.load_state_dict({key: weights[key] for key in network.state_dict()})
        except Exception as error:  # a damaged archive can raise almost anything
            raise TimbrelError(f"Cannot read {path}. Install resemblyzer again, with --no-deps.") from error
        self._mel_power = MelSpectrogram(
            RATE, n_fft=400, hop_length=_HOP, n_mels=_BANDS, pad_mode="constant", norm="slaney", mel_scale="slaney"
        )

    @torch.inference_mode()
    def embed(self, audio: Audio) -> np.ndarray:
        """Return a unit vector (256,), which is the mean over windows of 1.6 seconds."""
        mel = self._mel_power(torch.from_numpy(to_16k(audio))).T
        power = mel.sum(dim=1)
        is_speech = (power >= _PAUSE_POWER_SHARE * power.mean()).float()[None]
        mel = mel[nn.functional.max_pool1d(is_speech, 2 * _KEPT_AROUND_SPEECH + 1, 1, _KEPT_AROUND_SPEECH)[0] > 0]
        spare = max(0, len(mel) - _WINDOW_FRAMES)
        starts = np.linspace(0, spare, -(-spare // _STEP_FRAMES) + 1).round().astype(int)
        windows = self._embedded([mel[start : start + _WINDOW_FRAMES] for start in starts])
        return nn.functional.normalize(windows.mean(dim=0), dim=0).numpy()

    @torch.inference_mode()
    def embed_each(self, pieces: Sequence[Audio]) -> np.ndarray:
        return self._embedded([self._mel_power(torch.from_numpy(to_16k(one))).T for one in pieces]).numpy()

    def _embedded(self, mels: list[torch.Tensor]) -> torch.Tensor:
        states, _ = self._lstm(nn.utils.rnn.pad_sequence(mels, batch_first=True))
        last = states[range(len(mels)), [len(mel) - 1 for mel in mels]]
        return nn.functional.normalize(self._linear(last).relu(), dim=1)
