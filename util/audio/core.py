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
    """Average the mean squares (W,) of a recording's windows, leaving out the pauses."""
    return float(power[power >= _ACTIVE_POWER_SHARE * power.mean()].mean())


def choose_channel(powers: np.ndarray, power_of_mean: float) -> int | None:
    """Choose the loudest channel by `powers` (channels,) if their mean would cancel the voice, and else None."""
    return int(powers.argmax()) if power_of_mean < _CANCELLED_POWER_SHARE * powers.max() else None


def mix_down(channels: np.ndarray, channel: int | None) -> np.ndarray:
    """Mix (N, channels) down to (N,). It takes the `channel` that `choose_channel` gave, or for None the mean."""
    return channels.mean(axis=1) if channel is None else np.ascontiguousarray(channels[:, channel])


def resampled_length(samples: int, rate: int, new_rate: int) -> int:
    """Return the number of samples at `new_rate` that is nearest to this duration, and at least one."""
    return max(1, (2 * samples * new_rate + rate) // (2 * rate))


@dataclass(frozen=True, eq=False)
class Audio:
    """A mono recording. `samples` (N,) are float32 with full scale at 1, and `rate` is in Hz."""

    samples: np.ndarray
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def length_at(self, rate: int) -> int:
        return resampled_length(len(self.samples), self.rate, rate)

    def at_rate(self, rate: int) -> np.ndarray:
        """Resample to `rate`, giving exactly `length_at(rate)` samples."""
        if rate == self.rate:
            return self.samples
        length = self.length_at(rate)
        samples = soxr.resample(self.samples, self.rate, rate)[:length]
        return np.pad(samples, (0, length - len(samples)))

    def level(self) -> float:
        """Return the RMS level without the pauses, or 0 for silence."""
        window = min(len(self.samples), max(1, round(LEVEL_WINDOW_SECONDS * self.rate)))
        windows = self.samples[: len(self.samples) // window * window].reshape(-1, window)
        power = np.einsum("ij,ij->i", windows, windows, dtype=np.float64) / window
        level = float(np.sqrt(active_power(power)))
        return level if level > SILENT_LEVEL else 0.0

    def at_level(self, level: float) -> "Audio":
        """Scale the audio to the RMS `level`, or as near as it gets without clipping. Silence is left alone."""
        current = self.level()
        if current == 0:
            return self
        gain = min(level / current, PEAK_LIMIT / float(np.abs(self.samples).max()))
        return Audio(self.samples * np.float32(gain), self.rate)


def to_16k(audio: Audio) -> np.ndarray:
    """Return samples (N,) at 16 kHz and at the standard level."""
    return audio.at_level(SPEECH_LEVEL).at_rate(RATE)
