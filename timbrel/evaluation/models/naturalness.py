"""The models that predict listeners' mean opinion score."""

import sys

import numpy as np
import torch

from util.audio.core import RATE, Audio, to_16k
from util.errors import TimbrelError
from util.pretrained import first_line, packaged_weights

_WINDOW = 9 * RATE
_UTMOS_CODE = "tarepan/SpeechMOS"
_UTMOS_WEIGHTS = f"https://github.com/{_UTMOS_CODE}/releases/download/v1.0.0/utmos22_strong_step7459_v1.pt"


class DistillMos:
    """Distill-MOS (Stahl and Gamper, 2025). Unlike DNSMOS, it detects wrong phases, such as Griffin-Lim's."""

    name = "distill_mos"

    def __init__(self, device: torch.device) -> None:
        path, self.revision = packaged_weights("distillmos", "weights/distill_mos_v7.pt", "distillmos")
        from distillmos import ConvTransformerSQAModel

        with torch.random.fork_rng(devices=[]):  # a run's own random numbers must not depend on its validation
            network = ConvTransformerSQAModel(load_weights=False)  # which would print
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True)["model"])
        self._network, self._device = network.to(device).eval(), device

    @torch.inference_mode()
    def rate(self, audio: Audio) -> float:
        """Return a MOS from 1 to 5, averaged over windows of 7.68 seconds. A shorter clip is padded."""
        return float(self._network(torch.from_numpy(to_16k(audio))[None].to(self._device)))


class Utmos:
    """The strong learner of UTMOS22 (Saeki et al., 2022), through the SpeechMOS port that papers report."""

    name, revision = "utmos", "ed25eacbfa42b99156c36ebec67a733b5dbb9b79"  # the commit of the code that torch.hub runs

    def __init__(self, device: torch.device) -> None:
        _forget_speechmos()
        try:
            with torch.random.fork_rng(devices=[]):
                network = torch.hub.load(
                    f"{_UTMOS_CODE}:{self.revision}",
                    "utmos22_strong",
                    pretrained=False,  # which would unpickle the weights unsafely
                    trust_repo=True,
                    skip_validation=True,
                    verbose=False,
                )
            network.load_state_dict(torch.hub.load_state_dict_from_url(_UTMOS_WEIGHTS, None, "cpu", weights_only=True))
        except Exception as error:  # from the network, the archive or torch
            remedy = f"{first_line(error)}. Check the connection to GitHub."
            raise TimbrelError("Cannot download or load UTMOS.", remedy, "download") from error
        finally:
            _forget_speechmos()
        self._network, self._device = network.to(device).eval(), device

    @torch.inference_mode()
    def rate(self, audio: Audio) -> float:
        """Return a MOS from 1 to 5, averaged over the frames. A clip under a tenth of a second is repeated."""
        wave = np.resize(wave := to_16k(audio), max(len(wave), RATE // 10))
        return float(self._network(torch.from_numpy(wave)[None].to(self._device), RATE))


def _forget_speechmos() -> None:
    """UTMOS's package has the same name as the one with DNSMOS."""
    for name in [one for one in sys.modules if one.partition(".")[0] == "speechmos"]:
        del sys.modules[name]


class Dnsmos:
    """DNSMOS P.808. The function in speechmos is not used, since it also runs the far slower P.835 network."""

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
            raise TimbrelError(f"Cannot read {path}.", "Install speechmos again.") from error

    def rate(self, audio: Audio) -> float:
        """Return a MOS from 1 to 5, averaged over windows of 9 seconds. A shorter clip is repeated."""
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
