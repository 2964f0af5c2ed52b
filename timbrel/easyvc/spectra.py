"""EasyVC's four kinds of spectrogram, and its dumped values as Timbrel's natural logarithms."""

import math

import numpy as np

from util.audio.spectrum import Spectrum

SAMPLE_RATE, HOP = 24000, 240
_SHARED = {"sample_rate": SAMPLE_RATE, "hop_length": HOP, "win_length": 1024, "n_fft": 1024}
_OWN: dict[str, dict[str, float]] = {
    "mel": {"n_fft": 2048, "win_length": 1200, "fmin": 80, "fmax": 7600, "log_floor": 1e-10},
    "ppgvc_mel": {"fmax": 8000},
    "bigvgan_mel": {"n_mels": 100},
    "vits_spec": {},  # linear; the mel bands are those of VITS's loss
}
SPECTRA = {name: Spectrum.model_validate({**_SHARED, **own, "convention": name}) for name, own in _OWN.items()}
_PPGVC_LOGS, _PPGVC_VALUES = (-12.0, 2.5), (-4.0, 4.0)


def as_log_mel(values: np.ndarray, name: str) -> np.ndarray:
    """Frames (T, n_mels) of the folder `name` as ln magnitudes. Nothing is lost: each map is linear."""
    if name == "mel":
        return values * math.log(10)
    return np.interp(values, _PPGVC_VALUES, _PPGVC_LOGS) if name == "ppgvc_mel" else values
