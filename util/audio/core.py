"""Mono audio in memory: its rate and its level."""

from dataclasses import dataclass

import numpy as np
import soxr

SPEECH_LEVEL = 0.05  # RMS of the active parts, -26 dBFS
PEAK_LIMIT = 0.99
LEVEL_WINDOW_SECONDS = 0.02
SILENT_LEVEL = 1e-5
_ACTIVE_POWER_SHARE = 0.05  # of the mean power: anything quieter is a pause
_CANCELLED_POWER_SHARE = 0.1

RATE = 16000


def active_power(power: np.ndarray) -> float:
    """The mean of windows' mean squares (W,), without the pauses."""
    return float(power[power >= _ACTIVE_POWER_SHARE * power.mean()].mean())


def choose_channel(powers: np.ndarray, power_of_mean: float) -> int | None:
    """None for the mean of the channels; the loudest of `powers` (channels,) where the mean would cancel the voice."""
    return int(powers.argmax()) if power_of_mean < _CANCELLED_POWER_SHARE * powers.max() else None


def mix_down(channels: np.ndarray, channel: int | None) -> np.ndarray:
    """(N,) from (N, channels), with what `choose_channel` gave."""
    return channels.mean(axis=1) if channel is None else np.ascontiguousarray(channels[:, channel])


def resampled_length(samples: int, rate: int, new_rate: int) -> int:
    """The number of samples at `new_rate` that is nearest to this duration, and at least one."""
    return max(1, (2 * samples * new_rate + rate) // (2 * rate))


@dataclass(frozen=True, eq=False)
class Audio:
    """`samples` (N,) are float32 with full scale at 1; `rate` is in Hz."""

    samples: np.ndarray
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def length_at(self, rate: int) -> int:
        return resampled_length(len(self.samples), self.rate, rate)

    def at_rate(self, rate: int) -> np.ndarray:
        """Exactly `length_at(rate)` samples."""
        if rate == self.rate:
            return self.samples
        length = self.length_at(rate)
        samples = soxr.resample(self.samples, self.rate, rate)[:length]
        return np.pad(samples, (0, length - len(samples)))

    def level(self) -> float:
        """RMS without the pauses; 0 for silence."""
        window = min(len(self.samples), max(1, round(LEVEL_WINDOW_SECONDS * self.rate)))
        windows = self.samples[: len(self.samples) // window * window].reshape(-1, window)
        power = np.einsum("ij,ij->i", windows, windows, dtype=np.float64) / window
        level = float(np.sqrt(active_power(power)))
        return level if level > SILENT_LEVEL else 0.0

    def at_level(self, level: float) -> "Audio":
        """Scaled to `level`, or as near as it gets without clipping. Silence is left alone."""
        current = self.level()
        if current == 0:
            return self
        gain = min(level / current, PEAK_LIMIT / float(np.abs(self.samples).max()))
        return Audio(self.samples * np.float32(gain), self.rate)


def to_16k(audio: Audio) -> np.ndarray:
    """Samples (N,) at RATE and at the standard level."""
    return audio.at_level(SPEECH_LEVEL).at_rate(RATE)
