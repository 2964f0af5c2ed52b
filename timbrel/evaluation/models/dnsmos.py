"""DNSMOS P.808, which predicts listeners' rating of overall quality, with the weights in Microsoft's speechmos."""

import numpy as np
import torch

from util.audio.core import RATE, Audio, to_16k
from util.errors import TimbrelError
from util.pretrained import packaged_weights

_WINDOW = 9 * RATE


class Dnsmos:
    """The package's own function also runs its P.835 network, which takes many times as long."""

    name = "dnsmos"

    def __init__(self) -> None:
        import onnxruntime

        path, self.revision = packaged_weights("speechmos", "dnsmos_models/model_v8.onnx", "speechmos")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(torch.get_num_threads(), 4)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
        try:
            self._network = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base
            raise TimbrelError(f"Cannot read {path}. Install speechmos again.") from error

    def rate(self, audio: Audio) -> float:
        """From 1 to 5: the mean over nine-second windows a second apart. A shorter clip is repeated."""
        import librosa

        wave = to_16k(audio)
        wave = np.tile(wave, -(-_WINDOW // len(wave)))
        ratings = []
        for start in range(0, len(wave) - _WINDOW + 1, RATE):
            window = wave[start : start + _WINDOW]
            power = librosa.feature.melspectrogram(y=window, sr=RATE, n_fft=321, hop_length=160, n_mels=120)
            scaled = librosa.power_to_db(power, ref=power.max()) / 40 + 1
            ratings.append(self._network.run(None, {"input_1": scaled.T[None].astype(np.float32)})[0].item())
        return float(np.mean(ratings))
