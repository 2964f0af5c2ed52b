"""The band above 8 kHz, which the evaluation models do not hear."""

import numpy as np

from util.audio.core import Audio

_BAND_HZ = (8500, 16000)
_FLOOR_DB = -90.0


def high_band_share(audio: Audio) -> float:
    """The share of the power between 8.5 and 16 kHz, in dB. Audio that has no such band gets -90."""
    power = np.square(np.abs(np.fft.rfft(audio.samples - audio.samples.mean())))
    hz = np.fft.rfftfreq(len(audio.samples), 1 / audio.rate)
    share = power[(hz >= _BAND_HZ[0]) & (hz <= _BAND_HZ[1])].sum() / max(power.sum(), 1e-30)
    return float(10 * np.log10(max(share, 10 ** (_FLOOR_DB / 10))))
