"""Mel-cepstral distortion between two utterances of one sentence."""

import numpy as np
import torch

from util.audio.core import Audio, to_16k
from util.audio.spectrum import Spectrogram, Spectrum

_ANALYSIS = Spectrum(
    sample_rate=16000, hop_length=160, win_length=640, n_fft=1024, n_mels=80, fmin=0, fmax=None, log_floor=1e-5
)
_ORDER = 24
_SPEECH_RANGE_DB = 35  # frames further below the loudest are pauses, whose noise says nothing of the voice


def speech_frames(audio: Audio) -> np.ndarray:
    """Log-mel (T, 80) without the pauses."""
    log_mel = Spectrogram(_ANALYSIS).log_mel(torch.from_numpy(to_16k(audio))[None])[0]
    decibels = 10 * (2 * log_mel).logsumexp(dim=1) / np.log(10)
    return log_mel[decibels >= decibels.max() - _SPEECH_RANGE_DB].numpy()


def mel_cepstral_distortion(first: np.ndarray, second: np.ndarray) -> float:
    """In dB, between log-mel frames (T, M) and (U, M): the mean along the DTW path of (10 / ln 10) sqrt(2 sum d^2).

    d runs over cepstra 1 to 24, scaled so that ln magnitude = c0 + sum of c_k cos(k w). The value is therefore the
    RMS difference of the two smoothed spectra, with their levels set aside.
    """
    import librosa

    bands = first.shape[1]
    cosines = 2 / bands * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(1, _ORDER + 1)))
    first, second = first @ cosines, second @ cosines
    _, path = librosa.sequence.dtw(first.T, second.T, metric="euclidean")
    distances = np.linalg.norm(first[path[:, 0]] - second[path[:, 1]], axis=1)
    return float(10 / np.log(10) * np.sqrt(2) * distances.mean())
