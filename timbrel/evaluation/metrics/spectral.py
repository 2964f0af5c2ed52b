"""Metrics of the spectrum: mel-cepstral distortion, and the power above 8 kHz."""

import numpy as np
import torch
from scipy.fft import dct

from util.audio.core import Audio, to_16k
from util.audio.spectrum import Spectrogram, Spectrum

_ANALYSIS = Spectrum(
    sample_rate=16000, hop_length=160, win_length=640, n_fft=1024, n_mels=80, fmin=0, fmax=None, log_floor=1e-5
)
_ORDER = 24
_SPEECH_RANGE_DB = 35  # frames further below the loudest are pauses, whose noise says nothing of the voice
_BAND_HZ = (8500, 16000)
_FLOOR_DB = -90.0


def speech_frames(audio: Audio) -> np.ndarray:
    """Return the log-mel frames (T, 80) of `audio` without its pauses."""
    log_mel = Spectrogram(_ANALYSIS).log_mel(torch.from_numpy(to_16k(audio))[None])[0]
    decibels = 10 * (2 * log_mel).logsumexp(dim=1) / np.log(10)
    return log_mel[decibels >= decibels.max() - _SPEECH_RANGE_DB].numpy()


def mel_cepstral_distortion(first: np.ndarray, second: np.ndarray) -> float:
    """Return the MCD in dB between the log-mel frames (T, M) and (U, M) of one sentence.

    It is the mean along the DTW path of (10 / ln 10) sqrt(2 sum d^2), where d runs over cepstra 1 to 24. They are
    scaled so that ln magnitude = c0 + sum of c_k cos(k w), so the value is the RMS difference of the smoothed spectra.
    """
    import librosa

    first, second = (dct(one.astype(float))[:, 1 : _ORDER + 1] / one.shape[1] for one in (first, second))
    _, path = librosa.sequence.dtw(first.T, second.T, metric="euclidean")
    distances = np.linalg.norm(first[path[:, 0]] - second[path[:, 1]], axis=1)
    return float(10 / np.log(10) * np.sqrt(2) * distances.mean())


def high_band_share(audio: Audio) -> float:
    """Return the share of the power between 8.5 and 16 kHz, in dB. Audio without that band gets -90."""
    power = np.square(np.abs(np.fft.rfft(audio.samples - audio.samples.mean())))
    hz = np.fft.rfftfreq(len(audio.samples), 1 / audio.rate)
    share = power[(hz >= _BAND_HZ[0]) & (hz <= _BAND_HZ[1])].sum() / max(power.sum(), 1e-30)
    return float(10 * np.log10(max(share, 10 ** (_FLOOR_DB / 10))))
