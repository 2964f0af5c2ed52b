"""The models by which the quality and peers stages score speech."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torchaudio.compliance.kaldi import fbank
from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.settings import EvaluationModelSettings
from util.audio.core import Audio, to_16k
from util.error_rates import word_errors
from util.errors import TimbrelError
from util.pretrained import load_network

_CTC = "facebook/wav2vec2-base-960h"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--asr", default="openai/whisper-base", help="(openai/whisper-base)")
    parser.add_argument(
        "--verifier", type=Path, help="a speaker verifier in ONNX, as WeSpeaker and 3D-Speaker export them, beside GE2E"
    )


class Judges:
    def __init__(self, given: argparse.Namespace, device: torch.device) -> None:
        models = EvaluationModels.load(EvaluationModelSettings(asr=given.asr), device)
        if models.asr is None or models.speaker is None or models.naturalness is None:
            raise TimbrelError(" ".join(models.missing.values()))
        self.whisper, self.mos = models.asr, models.naturalness.rate
        self.verifiers: dict[str, Callable[[Audio], np.ndarray]] = {"GE2E": models.speaker.embed}
        if given.verifier:
            self.verifiers = {given.verifier.stem: _onnx_verifier(given.verifier), **self.verifiers}
        self._ctc = load_network(Wav2Vec2ForCTC, _CTC, "Check the connection.").to(device)
        self._letters = Wav2Vec2CTCTokenizer.from_pretrained(_CTC)

    @torch.inference_mode()
    def read_ctc(self, audio: Audio) -> str:
        """Transcribe English with no language model, which would repair damaged words."""
        wave = torch.from_numpy(to_16k(audio)).to(self._ctc.device)
        logits = self._ctc(((wave - wave.mean()) / wave.std().clamp_min(1e-7))[None]).logits[0]
        return self.whisper.normalise(str(self._letters.decode(logits.argmax(dim=1))), "en")


def wer(expected: Sequence[str], readings: Sequence[str]) -> float:
    """Pool the word errors of some clips, in percent."""
    errors, words = np.sum([word_errors(*pair) for pair in zip(expected, readings, strict=True)], axis=0)
    return float(100 * errors / max(words, 1))


def _onnx_verifier(path: Path) -> Callable[[Audio], np.ndarray]:
    """Load a network from Kaldi's 80 filterbank energies (1, T, 80), less their mean, to an embedding (1, dim)."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def embed(audio: Audio) -> np.ndarray:
        frames = fbank(torch.from_numpy(to_16k(audio))[None], num_mel_bins=80).numpy()
        vector = session.run(None, {session.get_inputs()[0].name: (frames - frames.mean(axis=0))[None]})[0][0]
        return vector / np.linalg.norm(vector)

    return embed
