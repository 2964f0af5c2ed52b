"""Made-up reverberation and room tone."""

import numpy as np

from util.audio import Audio

_DECAY = np.log(1000)  # 60 dB
_DIRECT_TO_REVERBERANT = 2.0  # as amplitudes: a microphone at arm's length
_CORNER_HZ = 100.0


def in_room(audio: Audio, decay_seconds: float, snr_db: float, random: np.random.Generator) -> Audio:
    """With an echo that falls by 60 dB in `decay_seconds`, and pink noise `snr_db` below the speech. Timing is kept."""
    from scipy.signal import fftconvolve  # late: every run would wait a second for it

    length, taps = len(audio.samples), round(decay_seconds * audio.rate)
    response = random.normal(size=taps) * np.exp(-_DECAY * np.arange(taps) / taps)
    response /= _DIRECT_TO_REVERBERANT * np.linalg.norm(response)
    response[0] = 1
    wet = Audio(fftconvolve(audio.samples, response)[:length].astype(np.float32), audio.rate)
    slope = np.maximum(np.fft.rfftfreq(length, 1 / audio.rate), _CORNER_HZ) ** -0.5
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=length)) * slope, length)
    noise *= wet.level() * 10 ** (-snr_db / 20) / np.sqrt(np.square(noise).mean())
    return Audio((wet.samples + noise).astype(np.float32), audio.rate)
